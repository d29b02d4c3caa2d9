//! Ids that tie events together.

/// Ties events together, across threads and processes: pass it as `flow:`, and last as `end_flow:`.
///
/// In the viewer, search for `flow:` and the id's 16 hexadecimal digits.
///
/// ```
/// let request = profiler::Flow::new();
/// profiler::marker!("queued", flow: request);
/// std::thread::spawn(move || profiler::marker!("served", end_flow: request)).join().unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow(u64);

impl Flow {
    /// A flow with a random id.
    #[allow(clippy::new_without_default, reason = "no two are alike, which a default should be")]
    #[inline]
    pub fn new() -> Self {
        Self(fresh_id())
    }

    /// The flow with this id, such as a request's, or one sent by another process.
    pub const fn from_id(id: u64) -> Self {
        Self(id)
    }

    /// Its id.
    pub const fn id(self) -> u64 {
        self.0
    }

    /// Different numbers give different flows, which look random.
    #[cfg(engine)]
    #[inline]
    pub(crate) fn scrambled(number: u64) -> Self {
        Self(scramble(number))
    }
}

#[cfg(engine)]
#[inline]
fn scramble(mut bits: u64) -> u64 {
    for _ in 0..2 {
        bits = (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    bits ^ bits >> 31
}

#[cfg(engine)]
fn fresh_id() -> u64 {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    static COUNT: AtomicU64 = AtomicU64::new(0);
    // The address tells processes apart, and the clock those that were forked.
    scramble(scramble(COUNT.fetch_add(1, Relaxed) ^ (&raw const COUNT as u64) << 16) ^ crate::os::clock::now())
}

#[cfg(not(engine))]
#[inline(always)]
fn fresh_id() -> u64 {
    0
}
