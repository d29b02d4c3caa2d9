//! The clock of every event: `Instant`, in nanoseconds.
//!
//! That moves in steps, of 100 ns on Windows, but the engine orders events and tells spans apart by their times. So a
//! reading that is no later than the last one, of any thread, becomes a nanosecond later than that.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

static LAST: AtomicU64 = AtomicU64::new(0);

/// The time, in ticks. The first call, which the loader makes, must not be interrupted by another.
#[inline]
pub(crate) fn now() -> u64 {
    // Counted from the date, so that processes differ: flow ids depend on it.
    static ORIGIN: OnceLock<(Instant, u64)> = OnceLock::new();
    let date = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() % (1 << 32) * 1_000_000_000;
    let (origin, offset) = ORIGIN.get_or_init(|| (Instant::now(), date() + u64::from(std::process::id()) * 1_000_000));
    let ns = offset + origin.elapsed().as_nanos() as u64;
    // On Linux this back end only serves to test the other systems' code, so the clock is made as coarse as theirs.
    after(&LAST, if cfg!(target_os = "linux") { ns / 100 * 100 } else { ns })
}

fn after(last: &AtomicU64, reading: u64) -> u64 {
    if last.fetch_max(reading, Relaxed) < reading { reading } else { last.fetch_add(1, Relaxed) + 1 }
}

pub(crate) use {now as monotonic_ns, now as tsc};

pub(crate) fn is_tsc() -> bool {
    false
}

/// One moment on both clocks, which here are the same.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) ticks: u64,
    pub(crate) ns: u64,
}

impl Reading {
    pub(crate) fn take() -> Self {
        let ns = now();
        Self { ticks: ns, ns }
    }

    pub(crate) fn tick_length_since(self, _earlier: Self) -> f64 {
        1.0
    }
}

/// Reads another clock, and returns the time in ticks at that moment too. It takes the quickest of three tries, since
/// any one may be preempted.
pub(crate) fn paired_with<T>(read: impl Fn() -> T) -> (u64, T) {
    let [first, rest @ ..] = [(); 3].map(|()| (now(), read(), now()));
    let (before, value, after) =
        rest.into_iter().fold(first, |best, next| if next.2 - next.0 < best.2 - best.0 { next } else { best });
    (before.midpoint(after), value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_stands_still_gives_each_reader_another_time() {
        let last = AtomicU64::new(0);
        let read = || Vec::from_iter((0..1000).map(|_| after(&last, 5000)));
        let times = std::thread::scope(|scope| [scope.spawn(read), scope.spawn(read)].map(|one| one.join().unwrap()));
        assert!(times.iter().all(|times| times.is_sorted()));
        let mut all = times.concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(5000..7000));
        assert_eq!([6000, 9000].map(|reading| after(&last, reading)), [7000, 9000]);
    }
}
