//! Stands in for `request` without the engine.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

#[derive(Clone, Default)]
pub(super) struct Triggers(());

impl Triggers {
    pub(super) fn above(self, _: Duration) -> Self {
        self
    }

    pub(super) fn on_outliers(self) -> Self {
        self
    }
}

pub(super) struct Recorded;

impl Recorded {
    #[inline(always)]
    pub(super) fn new<Body>(_: &http::Request<Body>, _: &Triggers) -> Self {
        Self
    }

    #[inline(always)]
    pub(super) fn poll<F: Future>(&mut self, future: Pin<&mut F>, context: &mut Context<'_>) -> Poll<F::Output> {
        future.poll(context)
    }
}
