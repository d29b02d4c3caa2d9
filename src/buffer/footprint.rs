//! Counts the memory that the profiler holds outside its buffer, so that it is not reported as the program's.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// A number of resident bytes, which count towards the total until this is dropped.
#[derive(Default)]
pub(crate) struct Footprint(AtomicUsize);

impl Footprint {
    /// The bytes of all footprints in the process.
    #[cfg(not(portable))]
    pub(crate) fn total() -> usize {
        TOTAL.load(Relaxed)
    }

    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
        TOTAL.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn grow_to(&mut self, bytes: usize) {
        self.add(bytes.saturating_sub(self.0.load(Relaxed)));
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        TOTAL.fetch_sub(*self.0.get_mut(), Relaxed);
    }
}
