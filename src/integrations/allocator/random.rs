//! A thread's random numbers, by wyrand.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Refers to the state, which only one thread uses.
#[derive(Clone, Copy)]
pub(super) struct Random<'a>(pub(super) &'a AtomicU64);

impl Random<'_> {
    /// A number above 0, and at most 1.
    pub(super) fn uniform(self) -> f64 {
        let state = self.0.load(Relaxed).wrapping_add(0x2d35_8dcc_aa6c_78a5);
        self.0.store(state, Relaxed);
        let product = u128::from(state) * u128::from(state ^ 0x8bb8_4b93_962e_acc9);
        (((product as u64 ^ (product >> 64) as u64) >> 11) + 1) as f64 / (1u64 << 53) as f64
    }
}
