//! The kernel's ticks: how far apart they are, and when the next one comes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where in its period a tick comes, plus one; 0 until that has been measured. Ticks keep their place on
/// `CLOCK_MONOTONIC` until the machine restarts.
static PHASE: AtomicU64 = AtomicU64::new(0);
/// The same for the last try.
static GUESS: AtomicU64 = AtomicU64::new(0);

/// A try that was preempted, or that met a late tick, is unlikely to come this close to another.
const AGREEMENT: u64 = 20_000;

/// The vDSO answers these calls, so no sandbox has a say.
fn ask(call: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int, clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both callers pass a function that only writes `time`.
    unsafe { call(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn read(clock: libc::clockid_t) -> u64 {
    ask(libc::clock_gettime, clock)
}

/// The nanoseconds between two ticks, which is as often as a CPU timer can fire.
pub(crate) fn period() -> u64 {
    Some(ask(libc::clock_getres, libc::CLOCK_MONOTONIC_COARSE)).filter(|period| *period != 0).unwrap_or(4_000_000)
}

#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    pub(crate) period: u64,
    phase: u64,
}

impl Ticks {
    /// Each try spins until the coarse clock moves, and gives `None` unless the one before agrees with it. After that the
    /// process has no need to try again.
    pub(crate) fn find(period: u64) -> Option<Self> {
        if PHASE.load(Relaxed) == 0 {
            let (start, coarse) = (read(libc::CLOCK_MONOTONIC), read(libc::CLOCK_MONOTONIC_COARSE));
            let (mut before, mut latest) = (start, start);
            while read(libc::CLOCK_MONOTONIC_COARSE) == coarse {
                before = std::mem::replace(&mut latest, read(libc::CLOCK_MONOTONIC));
                (latest - start < 2 * period).then_some(())?;
            }
            let guess = before % period + 1;
            let distance = Some(GUESS.swap(guess, Relaxed)).filter(|last| *last != 0)?.abs_diff(guess);
            (distance.min(period - distance) < AGREEMENT).then(|| PHASE.store(guess, Relaxed))?;
        }
        Some(Self { period, phase: PHASE.load(Relaxed) - 1 })
    }

    /// Nanoseconds from now.
    pub(crate) fn until_next(self) -> u64 {
        self.period - (read(libc::CLOCK_MONOTONIC) + self.period - self.phase) % self.period
    }
}
