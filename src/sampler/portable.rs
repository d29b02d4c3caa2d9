//! Replaces the rest of this folder on the portable back end, which has no sampler. Neither type can be constructed.

pub(crate) enum Sampler {}

impl Sampler {
    pub(crate) fn monitor(&self) -> Monitor {
        match *self {}
    }

    pub(crate) fn notice(&self) {}

    pub(crate) fn stop(self) {}
}

#[derive(Clone)]
pub(crate) enum Monitor {}

impl Monitor {
    pub(crate) fn check(&self) -> Option<(&'static str, f64)> {
        None
    }

    pub(crate) fn catch_up(&self) -> Option<u64> {
        None
    }

    pub(crate) fn is_at_work(&self) -> bool {
        false
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        std::iter::empty()
    }
}
