//! Notices that the process has been stopped: by a signal, a debugger or a freezer, or with its virtual machine.
//!
//! The sampler's thread stops with the others. So a stop is time that this thread has lost, and has spent neither in a
//! sleep of its own, nor on a CPU, nor waiting for one. It may also have been blocked in the kernel, as during a long
//! `fork`, but then another thread has gone on running.

use std::cell::Cell;

use crate::os::procfs::TaskFile;
use crate::os::{clock, thread, timers};

/// The shortest gap that counts as a stop. A hypervisor often takes a CPU away for less.
const SHORTEST: u64 = 50_000_000;
/// How often this thread's own totals are read. The time that it has been busy since then is deducted from a stop.
const READ_EVERY: u64 = 100_000_000;

#[derive(Clone, Copy, Default)]
struct Usage {
    time: u64,
    /// This thread's time on a CPU or waiting for one.
    busy: u64,
    /// The process's CPU time, and how many CPUs it has used since the reading before.
    process: u64,
    load: f64,
}

/// The sampler's clock, which also adds up the time for which the process has been stopped.
#[derive(Default)]
pub(super) struct Stops {
    /// The time by which the thread should next have read the clock.
    expected: Cell<u64>,
    usage: Cell<Usage>,
    file: Option<TaskFile>,
    total: Cell<u64>,
}

impl Stops {
    /// `file` is the thread's own `schedstat`, if it may be kept open.
    pub(super) fn new(file: Option<TaskFile>) -> Self {
        let stops = Self { file, expected: Cell::new(u64::MAX), ..Self::default() };
        stops.now();
        stops
    }

    /// The time. Any stop before it is then in the [`total`](Self::total).
    pub(super) fn now(&self) -> u64 {
        let now = clock::monotonic_ns();
        let (lost, before) = (now.saturating_sub(self.expected.replace(now)), self.usage.get());
        if lost < SHORTEST && now - before.time < READ_EVERY {
            return now;
        }
        self.usage.set(Usage { time: now, ..before });
        let Some((busy, process)) = self.read() else { return now };
        let mut stopped = lost.saturating_sub(busy.saturating_sub(before.busy));
        let (used, unstopped) =
            (process.saturating_sub(before.process) as f64, (now - before.time - stopped).max(1) as f64);
        // The load may have doubled meanwhile.
        if stopped < SHORTEST || used > 2.0 * before.load * unstopped + stopped as f64 / 2.0 {
            stopped = 0;
        }
        self.usage.set(Usage { time: now, busy, process, load: used / (now - before.time - stopped).max(1) as f64 });
        self.total.update(|total| total + stopped);
        now
    }

    /// Announces a sleep of at most `time`, so that it is not taken for a stop. Call it after [`now`](Self::now).
    pub(super) fn expect_sleep(&self, time: u64) {
        self.expected.update(|expected| expected.saturating_add(time));
    }

    pub(super) fn total(&self) -> u64 {
        self.total.get()
    }

    /// How many CPUs the process has lately kept busy.
    pub(super) fn load(&self) -> f64 {
        self.usage.get().load
    }

    /// Reads the values for `Usage::busy` and `Usage::process`.
    fn read(&self) -> Option<(u64, u64)> {
        let scheduling = match &self.file {
            Some(file) => file.scheduling(),
            None => TaskFile::open(thread::tid(), "schedstat").and_then(|file| file.scheduling()),
        };
        Some((timers::cpu_time(thread::tid())? + scheduling.ok()?.waited, timers::process_cpu_time()?))
    }
}
