//! Notices that the process has been stopped: by a signal, a debugger or a freezer, or with its virtual machine.
//!
//! The sampler's thread stops with the others. So a stop is time that this thread has lost, and has spent neither in a
//! sleep of its own, nor on a CPU, nor waiting for one.

use std::cell::Cell;

use crate::os::procfs::TaskFile;
use crate::os::{clock, thread, timers};

/// A hypervisor often takes a CPU away for less.
const SHORTEST: u64 = 50_000_000;
/// How often the thread's own accounts are read. What it has used since then is taken off a stop.
const READ_EVERY: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Stops {
    /// The time by which the thread should next have read the clock.
    expected: Cell<u64>,
    /// When its accounts were last read, and its time on a CPU or waiting for one by then.
    busy: Cell<(u64, u64)>,
    file: Option<TaskFile>,
    total: Cell<u64>,
}

impl Stops {
    /// `file` is the thread's own `schedstat`, if it may be kept open.
    pub(super) fn new(file: Option<TaskFile>) -> Self {
        let stops = Self { file, ..Self::default() };
        stops.expected.set(clock::monotonic_ns());
        stops.newly_busy(stops.expected.get());
        stops
    }

    /// The time. Any stop before it is then in the [`total`](Self::total).
    pub(super) fn now(&self) -> u64 {
        let now = clock::monotonic_ns();
        let lost = now.saturating_sub(self.expected.replace(now));
        if lost >= SHORTEST || now - self.busy.get().0 >= READ_EVERY {
            let stopped = self.newly_busy(now).map_or(0, |busy| lost.saturating_sub(busy));
            if stopped >= SHORTEST {
                self.total.update(|total| total + stopped);
            }
        }
        now
    }

    /// Call after `now`, before a sleep of at most `time`.
    pub(super) fn allow(&self, time: u64) {
        self.expected.update(|expected| expected.saturating_add(time));
    }

    pub(super) fn total(&self) -> u64 {
        self.total.get()
    }

    /// The thread's time on a CPU or waiting for one, since the last call.
    fn newly_busy(&self, now: u64) -> Option<u64> {
        let (_, before) = self.busy.get();
        self.busy.set((now, before));
        let scheduling = match &self.file {
            Some(file) => file.scheduling(),
            None => TaskFile::open(thread::tid(), "schedstat").and_then(|file| file.scheduling()),
        };
        let busy = timers::cpu_time(thread::tid())? + scheduling.ok()?.waited;
        self.busy.set((now, busy));
        Some(busy.saturating_sub(before))
    }
}
