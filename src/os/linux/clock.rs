//! The clock of every event: the TSC where the kernel itself trusts it, else [`monotonic_ns`].
//!
//! On aarch64, "TSC" stands for the generic timer's virtual counter.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::cpu::{self, syscall};

const UNDECIDED: u8 = 0;
const TSC: u8 = 1;
const MONOTONIC: u8 = 2;

/// Which clock is in use. It is decided once, by CAS, so that all of a process's timestamps are comparable.
static SOURCE: AtomicU8 = AtomicU8::new(UNDECIDED);

/// The time, in ticks.
#[inline(always)]
pub(crate) fn now() -> u64 {
    if SOURCE.load(Relaxed) == TSC { cpu::counter() } else { now_without_tsc() }
}

/// Whether ticks are those of the TSC, so that [`tsc`] can stand in for [`now`].
pub(crate) fn is_tsc() -> bool {
    SOURCE.load(Relaxed) == TSC
}

/// Reads the TSC directly. Unlike [`now`] it has no slow path, so a caller that makes no other call needs no stack
/// frame.
#[inline(always)]
pub(crate) fn tsc() -> u64 {
    cpu::counter()
}

#[cold]
fn now_without_tsc() -> u64 {
    if SOURCE.load(Relaxed) == MONOTONIC {
        return monotonic_ns();
    }
    let source = if kernel_uses_tsc() { TSC } else { MONOTONIC };
    let _ = SOURCE.compare_exchange(UNDECIDED, source, Relaxed, Relaxed);
    now()
}

fn kernel_uses_tsc() -> bool {
    let path = c"/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
    let mut name = [0u8; 32];
    // SAFETY: the path is a C string, the buffer's length is its own, and we close only what we opened.
    unsafe {
        let Ok(file) = syscall(libc::SYS_openat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags]) else {
            return false;
        };
        let _ = syscall(libc::SYS_read, [file, name.as_mut_ptr() as usize, name.len()]);
        let _ = syscall(libc::SYS_close, [file]);
    }
    name.starts_with(cpu::COUNTER_SOURCE)
}

/// Nanoseconds at the hardware's own pace, like the kernel's CPU clocks. Unlike `Instant`, it is never slewed.
pub(crate) fn monotonic_ns() -> u64 {
    read(libc::CLOCK_MONOTONIC_RAW)
}

pub(super) fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. The call cannot fail for our clocks, so `errno` stays.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The most that a time daemon corrects for a crystal that runs fast or slow. Anything more is a slew.
const MOST_DRIFT: f64 = 500e-6;

/// Over less time than this, drift is lost in the noise of the readings.
const TIME_TO_SEE_DRIFT_NS: u64 = 1_000_000_000;

/// One moment in ticks and by [`monotonic_ns`].
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) ticks: u64,
    pub(crate) ns: u64,
    /// The same by the clock that a time daemon adjusts.
    adjusted_ns: u64,
}

impl Reading {
    pub(crate) fn take() -> Self {
        let (ticks, (ns, adjusted_ns)) = paired_with(|| (monotonic_ns(), read(libc::CLOCK_MONOTONIC)));
        Self { ticks, ns, adjusted_ns }
    }

    /// Nanoseconds a tick between `earlier` and this reading.
    ///
    /// It follows a correction for drift, so that a long recording keeps in step with the date, but not a slew.
    pub(crate) fn tick_length_since(self, earlier: Self) -> f64 {
        let ns = self.ns.saturating_sub(earlier.ns).max(1);
        let length = if is_tsc() { ns as f64 / self.ticks.saturating_sub(earlier.ticks).max(1) as f64 } else { 1.0 };
        let correction = self.adjusted_ns.saturating_sub(earlier.adjusted_ns) as f64 / ns as f64;
        if ns >= TIME_TO_SEE_DRIFT_NS && (correction - 1.0).abs() <= MOST_DRIFT { length * correction } else { length }
    }
}

/// Reads another clock, and returns the time in ticks at that moment too. It takes the quickest of three tries, since
/// any one may be preempted.
pub(crate) fn paired_with<T>(read: impl Fn() -> T) -> (u64, T) {
    let attempt = || {
        let (before, value, after) = (now(), read(), now());
        let width = after.wrapping_sub(before);
        (width, before.wrapping_add(width / 2), value)
    };
    let mut best = attempt();
    for _ in 0..2 {
        let next = attempt();
        if next.0 < best.0 {
            best = next;
        }
    }
    (best.1, best.2)
}
