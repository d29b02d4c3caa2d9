//! Divides a thread's time into slices, and each slice into time on a CPU, waiting for one, and blocked.
//!
//! The kernel's CPU time is exact at any moment, but it counts a wait for a CPU only once that is over. So while a
//! thread is waiting for a CPU, its unexplained time is recorded as waiting in advance, and deducted from the kernel's
//! count later.

use crate::buffer::wire::Slice;
use crate::os::procfs::Scheduling;

/// A thread that has not been seen blocked for this long is assumed not to block. Time that it loses was then taken by
/// the hypervisor, and counts as waiting for a CPU.
const NEVER_BLOCKS: u64 = 250_000_000;

/// What a look has found a thread doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ThreadState {
    /// The state was not read, as is always the case when only CPU time is sampled.
    NotRead,
    OnCpu,
    /// It is runnable, but waits for a CPU.
    Waiting,
    /// It is blocked. The number is a fingerprint of its stack.
    Blocked(u64),
}

impl ThreadState {
    pub(super) fn is_blocked(self) -> bool {
        matches!(self, Self::Blocked(_))
    }
}

/// The kernel's totals for a thread, at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) time: u64,
    pub(super) cpu: u64,
    pub(super) scheduling: Scheduling,
    pub(super) migrations: u64,
    /// For how long the process has been stopped.
    pub(super) stopped: u64,
}

/// What else is known of the time between two looks.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// The usual time between two looks.
    pub(super) period: u64,
    /// Whether the budget has made that longer than was asked for.
    pub(super) is_late: bool,
    /// Whether the thread switches too often for each wait to be seen.
    pub(super) is_switching: bool,
    /// The time since the thread said that it had left its wait.
    pub(super) awake_for: Option<u64>,
}

/// Turns one thread's running totals into slices. It holds the state at the end of the last slice.
#[derive(Clone, Copy)]
pub(super) struct Slicer {
    /// The totals that slices have covered so far. Its time waiting for a CPU may be ahead of the kernel's count, or
    /// behind.
    pub(super) recorded: Totals,
    /// The thread's state at the end of the last slice.
    pub(super) last_state: ThreadState,
    /// For how long the thread has been seen to stay blocked there.
    pub(super) still: u64,
    /// The end of the last slice that began or ended with the thread blocked.
    pub(super) last_blocked: u64,
}

impl Slicer {
    pub(super) fn open(recorded: Totals) -> Self {
        Self { recorded, last_state: ThreadState::OnCpu, still: 0, last_blocked: recorded.time }
    }

    /// Returns the slice that ends at `now`, and the state to continue from if that slice gets recorded.
    pub(super) fn close(self, now: Totals, seen: ThreadState) -> (Slice, Self) {
        let before = self.recorded;
        let wall = now.time.saturating_sub(before.time);
        let on_cpu = now.cpu.saturating_sub(before.cpu).min(wall);
        let switches = now.scheduling.switches.saturating_sub(before.scheduling.switches);
        let last_blocked = if seen.is_blocked() || self.last_state.is_blocked() { now.time } else { self.last_blocked };
        let has_not_blocked = last_blocked != now.time
            && seen != ThreadState::NotRead
            && (seen == ThreadState::Waiting
                || now.time - last_blocked > NEVER_BLOCKS
                || (switches == 0 && now.scheduling.switches != 0));
        let counted = now.scheduling.waited.saturating_sub(before.scheduling.waited);
        // Stopping a process wakes each thread, and each loses the whole stop. So the stop counts only if this thread
        // has run, and has lost nearly that much time.
        let (stop, lost) = (now.stopped - before.stopped, (wall - on_cpu).saturating_sub(self.still + counted));
        let stopped = if on_cpu != 0 && lost >= stop - stop / 8 { stop.min(lost) } else { 0 };
        let off_cpu = wall - on_cpu - stopped;
        let waiting = if has_not_blocked { off_cpu } else { counted.min(off_cpu) };

        let mut recorded = Totals { cpu: before.cpu + on_cpu, ..now };
        recorded.scheduling.waited = before.scheduling.waited + waiting;
        match seen {
            ThreadState::Waiting => {}
            ThreadState::OnCpu | ThreadState::NotRead => {
                recorded.scheduling.waited = recorded.scheduling.waited.min(now.scheduling.waited)
            }
            // Waiting time that did not fit in this slice is dropped, or it would show up in the middle of a sleep.
            ThreadState::Blocked(_) => recorded.scheduling.waited = now.scheduling.waited,
        }
        let migrations = now.migrations.saturating_sub(before.migrations);
        let slice =
            Slice { wall, on_cpu, waiting, still: self.still, switches, migrations, stopped, ..Slice::default() };
        (slice, Self { recorded, last_state: seen, still: 0, last_blocked })
    }

    /// Time that a hypervisor takes from a running thread is in none of the kernel's totals, and so looks like a wait
    /// that no look has seen. It counts as waiting for a CPU, unless the thread has really blocked.
    pub(super) fn attribute_stolen_time(
        self,
        slice: &mut Slice,
        seen: ThreadState,
        known: Evidence,
        has_blocked: impl FnOnce() -> bool,
    ) {
        let was_seen_blocked = self.last_state.is_blocked() || seen.is_blocked();
        if !was_seen_blocked && !known.is_switching && slice.loose() > known.period / 4 && !has_blocked() {
            slice.waiting += slice.loose();
        }
    }

    /// Attributes a slice's remaining blocked time to the wait at its start, the wait at its end, or unknown waits.
    ///
    /// A reader splits any time that is left unattributed between the waits at the two ends. That is at most half a
    /// period for each, unless the thread waits so often that the looks are a fair sample of its waits.
    pub(super) fn attribute_blocked_time(
        self,
        slice: &mut Slice,
        seen: ThreadState,
        known: Evidence,
        has_unseen_waits: impl FnOnce() -> bool,
    ) {
        let (unattributed, period) = (slice.loose(), known.period);
        let (began_blocked, ends_blocked) = (self.last_state.is_blocked(), seen.is_blocked());
        let was_left_alone = self.still > 4 * period;
        // However late a look is, a single wake-up can still be placed.
        let waits_often = slice.switches * 2 * period >= slice.wall && (slice.switches > 1 || !known.is_late);
        if known.is_switching || (!was_left_alone && waits_often) {
            return;
        }
        if !began_blocked && !ends_blocked {
            slice.unplaced = unattributed;
            return;
        }
        // Each switch ends a time off the CPU, which is a wait unless the thread was preempted.
        let may_have_more = slice.switches > u64::from(began_blocked);
        if may_have_more && unattributed <= period + period / 2 {
            return;
        }
        let are_all_seen = !may_have_more || !has_unseen_waits();
        match (began_blocked, ends_blocked, known.awake_for) {
            (true, false, _) if are_all_seen => slice.still += unattributed,
            (false, true, _) if are_all_seen => slice.arrived = unattributed,
            (true, true, Some(awake_for)) if are_all_seen => {
                slice.arrived = awake_for.saturating_sub(slice.on_cpu + slice.waiting).min(unattributed);
                slice.still += unattributed - slice.arrived;
            }
            _ if are_all_seen && self.last_state == seen => {}
            _ => slice.unplaced = unattributed.saturating_sub(period),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(time: u64, cpu: u64, waited: u64, switches: u64) -> Totals {
        Totals { time, cpu, scheduling: Scheduling { waited, switches }, ..Totals::default() }
    }

    #[test]
    fn a_wait_in_progress_is_booked_once() {
        let (first, slicer) = Slicer::open(totals(0, 0, 0, 1)).close(totals(100, 30, 0, 2), ThreadState::Waiting);
        assert_eq!((first.on_cpu, first.waiting), (30, 70));
        let (second, _) = slicer.close(totals(200, 50, 90, 3), ThreadState::Blocked(1));
        assert_eq!((second.wall, second.on_cpu, second.waiting), (100, 20, 20));
    }

    #[test]
    fn a_sleep_inherits_no_wait() {
        let (_, slicer) = Slicer::open(totals(0, 0, 0, 1)).close(totals(100, 30, 90, 2), ThreadState::Blocked(1));
        assert_eq!(slicer.close(totals(200, 30, 90, 2), ThreadState::Blocked(1)).0.waiting, 0);
    }

    #[test]
    fn a_thread_that_never_left_its_cpu_was_not_blocked() {
        let (slice, slicer) = Slicer::open(totals(0, 0, 5, 1)).close(totals(100, 96, 5, 1), ThreadState::OnCpu);
        assert_eq!((slice.on_cpu, slice.waiting), (96, 4));
        let (next, _) = slicer.close(totals(200, 146, 15, 2), ThreadState::Blocked(1));
        assert_eq!(next.waiting, 10, "time that the hypervisor took hides no later wait");
    }

    #[test]
    fn a_thread_that_was_only_preempted_was_not_blocked() {
        let known = Evidence { period: 10, is_late: false, is_switching: false, awake_for: None };
        let slicer = Slicer::open(totals(0, 0, 0, 1));
        let waiting_and_blocked = |seen, has_blocked| {
            let (mut slice, _) = slicer.close(totals(100, 40, 15, 2), seen);
            slicer.attribute_stolen_time(&mut slice, seen, known, || has_blocked);
            (slice.waiting, slice.loose())
        };
        assert_eq!(waiting_and_blocked(ThreadState::OnCpu, false), (60, 0));
        assert_eq!(waiting_and_blocked(ThreadState::OnCpu, true), (15, 45));
        assert_eq!(waiting_and_blocked(ThreadState::Blocked(1), false), (15, 45));
    }
}
