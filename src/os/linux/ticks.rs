//! The kernel's ticks: how far apart they are, and when the next one comes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where in its period a tick comes, plus one; 0 until that has been measured. Ticks keep their place on
/// `CLOCK_MONOTONIC` until the machine restarts.
static PHASE: AtomicU64 = AtomicU64::new(0);
/// The result of the last try to measure `PHASE`, in the same form.
static GUESS: AtomicU64 = AtomicU64::new(0);

/// Two tries agree if they are within this many nanoseconds. One that was preempted, or that met a late tick, is
/// unlikely to come this close to another.
const AGREEMENT: u64 = 20_000;

/// Calls `clock_gettime` or `clock_getres`. The vDSO answers both, so a seccomp filter does not see them.
fn query_clock(
    call: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int,
    clock: libc::clockid_t,
) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both callers pass a function that only writes `time`.
    unsafe { call(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn read(clock: libc::clockid_t) -> u64 {
    query_clock(libc::clock_gettime, clock)
}

/// The nanoseconds between two ticks, which is as often as a CPU timer can fire.
pub(crate) fn period() -> u64 {
    Some(query_clock(libc::clock_getres, libc::CLOCK_MONOTONIC_COARSE))
        .filter(|period| *period != 0)
        .unwrap_or(4_000_000)
}

#[derive(Clone, Copy)]
pub(crate) struct Ticks {
    pub(crate) period: u64,
    phase: u64,
}

impl Ticks {
    /// Measures when the ticks come, by spinning until the coarse clock moves. Returns `None` unless the previous try
    /// agrees with this one. After one success, the result is cached for the process.
    pub(crate) fn find(period: u64) -> Option<Self> {
        if PHASE.load(Relaxed) == 0 {
            let (start, coarse) = (read(libc::CLOCK_MONOTONIC), read(libc::CLOCK_MONOTONIC_COARSE));
            let (mut before, mut latest) = (start, start);
            while read(libc::CLOCK_MONOTONIC_COARSE) == coarse {
                before = std::mem::replace(&mut latest, read(libc::CLOCK_MONOTONIC));
                if latest - start >= 2 * period {
                    return None;
                }
            }
            let guess = before % period + 1;
            let last_guess = GUESS.swap(guess, Relaxed);
            let distance = last_guess.abs_diff(guess);
            if last_guess == 0 || distance.min(period - distance) >= AGREEMENT {
                return None;
            }
            PHASE.store(guess, Relaxed);
        }
        Some(Self { period, phase: PHASE.load(Relaxed) - 1 })
    }

    /// The nanoseconds from now to the next tick.
    pub(crate) fn until_next(self) -> u64 {
        self.period - (read(libc::CLOCK_MONOTONIC) + self.period - self.phase) % self.period
    }
}
