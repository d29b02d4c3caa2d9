//! Compares the process's CPU clock with the sum of the clocks of the threads that the sampler has looked at.
//!
//! The difference was used by threads that ended before they were watched, and by others after their last look.

use super::sources::Sources;
use crate::buffer::wire::{Balance, note};
use crate::os::{thread, timers};
use crate::recording::entry::{Entry, Purpose};

/// Sums of threads' CPU clocks, each as of the thread's last look.
#[derive(Clone, Copy, Default)]
pub(super) struct Clocks {
    pub(super) all: u64,
    /// The part of `all` that the profiler's other threads have used.
    pub(super) profiler_cpu: u64,
}

#[derive(Default)]
pub(super) struct CpuBalance {
    /// `None` before the first reading, and in a pause.
    last: Option<Reading>,
    /// The CPU time in this recording that no thread accounts for. It falls when a look finds that a thread used some.
    unseen: i64,
    /// The process's CPU time in this recording, without its pauses.
    process_cpu: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    time: u64,
    process: u64,
    left_over: i64,
    profiler_cpu: u64,
}

impl CpuBalance {
    /// Records a [`Balance`] for the time since the last call. `signal_blocking_share` is in thousandths.
    pub(super) fn balance(&mut self, now: u64, threads: Clocks, signal_blocking_share: u64, sources: &Sources) {
        // With a filter, there is no telling whether an unseen thread was wanted.
        if !sources.session.threads.is_open() {
            return;
        }
        let Some((own, process)) = timers::cpu_time(thread::tid()).zip(timers::process_cpu_time()) else { return };
        let left_over = process.wrapping_sub(threads.all + own) as i64;
        let reading = Reading { time: now, process, left_over, profiler_cpu: threads.profiler_cpu + own };
        let Some(last) = self.last.replace(reading) else { return };
        let before = self.unseen;
        self.unseen += left_over - last.left_over;
        self.process_cpu += process.saturating_sub(last.process);
        let balance = Balance {
            wall: now.saturating_sub(last.time),
            unseen_before: before.max(0) as u64,
            unseen: self.unseen.max(0) as u64,
            profiler_cpu: reading.profiler_cpu.saturating_sub(last.profiler_cpu),
            signal_blocking_share,
            process_cpu: self.process_cpu,
        };
        if let Ok(entry) = Entry::enter(Purpose::Upkeep) {
            entry.write_numbers(note::BALANCE, None, balance.numbers());
        }
    }

    pub(super) fn pause(&mut self) {
        self.last = None;
    }
}
