//! Moments that an event can refer to.

use std::time::Instant;

use crate::os::clock;

/// A moment, for the options `since:` and `at:`. It can be taken while the profiler is off.
///
/// ```
/// let queued = profiler::Timestamp::now();
/// profiler::marker!("waited in queue", since: queued);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Timestamp(pub(super) Moment);

#[derive(Clone, Copy, Debug)]
pub(super) enum Moment {
    Ticks(u64),
    Instant(Instant),
}

impl Timestamp {
    /// Now. Cheaper than [`Instant::now`].
    #[inline]
    pub fn now() -> Self {
        Self::from_ticks(clock::now())
    }

    pub(crate) fn from_ticks(ticks: u64) -> Self {
        Self(Moment::Ticks(ticks))
    }
}

impl From<Instant> for Timestamp {
    fn from(instant: Instant) -> Self {
        Self(Moment::Instant(instant))
    }
}
