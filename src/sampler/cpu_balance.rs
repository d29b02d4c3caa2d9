//! Compares the process's CPU clock with the sum of the clocks of the threads that the sampler has looked at.
//!
//! The difference was used by threads that ended before they were watched, and by others after their last look.

use super::cpu_budget::own_cpu_time;
use crate::buffer::wire::{Balance, note};
use crate::os::{clock, thread, timers};
use crate::recording::entry::{Entry, Purpose};

/// How often the clocks are read at most, and how long the sampler may be off its CPU during a reading that counts.
const MOST_READINGS: usize = 4;
const LONGEST_BREAK: u64 = 100_000;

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
pub(super) struct Reading {
    time: u64,
    process: u64,
    left_over: i64,
    profiler_cpu: u64,
}

impl Reading {
    /// Reads the process's clock, right after those of its `threads`.
    pub(super) fn new(time: u64, threads: Clocks) -> Option<Self> {
        let (own, process) = timers::cpu_time(thread::tid()).zip(timers::process_cpu_time())?;
        let left_over = process.wrapping_sub(threads.all + own) as i64;
        Some(Self { time, process, left_over, profiler_cpu: threads.profiler_cpu + own })
    }

    /// Reads again if the sampler has lost its CPU meanwhile. What the threads used in that break would be on the
    /// process's clock and not on theirs.
    pub(super) fn unbroken(time: u64, mut read_threads: impl FnMut() -> Clocks) -> Option<Self> {
        let mut reading = None;
        for _ in 0..MOST_READINGS {
            let (cpu, wall) = (own_cpu_time(), clock::monotonic_ns());
            reading = Self::new(time, read_threads());
            if clock::monotonic_ns() - wall < own_cpu_time().saturating_sub(cpu) + LONGEST_BREAK {
                break;
            }
        }
        reading
    }
}

impl CpuBalance {
    /// Records a [`Balance`] for the time since the last reading. `signal_blocking_share` is in thousandths.
    pub(super) fn balance(&mut self, reading: Reading, signal_blocking_share: u64) {
        let Some(last) = self.last.replace(reading) else { return };
        let before = self.unseen;
        self.unseen += reading.left_over - last.left_over;
        self.process_cpu += reading.process.saturating_sub(last.process);
        let balance = Balance {
            wall: reading.time.saturating_sub(last.time),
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Which reading counts, from 1, if the thread loses its CPU during the first `broken` ones.
    fn reading_taken(broken: u64) -> u64 {
        const MARK: u64 = 1 << 50;
        let mut count = 0;
        let reading = Reading::unbroken(0, || {
            count += 1;
            if count <= broken {
                std::thread::sleep(Duration::from_millis(2));
            }
            Clocks { all: 0, profiler_cpu: count * MARK }
        });
        reading.unwrap().profiler_cpu / MARK
    }

    #[test]
    fn a_reading_with_a_break_is_taken_again_but_not_for_ever() {
        assert!(reading_taken(1) > 1);
        assert_eq!(reading_taken(u64::MAX), MOST_READINGS as u64);
    }
}
