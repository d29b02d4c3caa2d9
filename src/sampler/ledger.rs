//! Books a thread's time in slices: on a CPU, waiting for one, and blocked.
//!
//! The kernel's CPU time is exact at any moment, but it counts a wait for a CPU only once that is over. So for a thread
//! that is waiting, the time that is unaccounted for is booked as a wait in advance.

use crate::buffer::wire::Slice;
use crate::os::procfs::Scheduling;

/// A thread that has not been seen blocked for this long does not block: what it loses, the hypervisor has taken.
const NEVER_BLOCKS: u64 = 250_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seen {
    /// As always when only CPU time is sampled.
    NotAsked,
    OnCpu,
    Waiting,
    /// With the fingerprint of the place.
    Blocked(u64),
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
    /// The usual time between two.
    pub(super) period: u64,
    pub(super) is_switching: bool,
    /// The time since the thread said that it had left its wait.
    pub(super) awake_for: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Ledger {
    /// What has been booked. Its wait may be ahead of the kernel's, or behind.
    pub(super) booked: Totals,
    /// How the last slice ended.
    pub(super) left: Seen,
    /// For how long the thread has been seen to stay blocked there.
    pub(super) still: u64,
    pub(super) last_blocked: u64,
}

impl Ledger {
    pub(super) fn open(booked: Totals) -> Self {
        Self { booked, left: Seen::OnCpu, still: 0, last_blocked: booked.time }
    }

    /// The slice up to `now`, and the ledger after it.
    pub(super) fn close(self, now: Totals, seen: Seen) -> (Slice, Self) {
        let before = self.booked;
        let wall = now.time.saturating_sub(before.time);
        let on_cpu = now.cpu.saturating_sub(before.cpu).min(wall);
        let switches = now.scheduling.switches.saturating_sub(before.scheduling.switches);
        let is_blocked = |seen| matches!(seen, Seen::Blocked(_));
        let last_blocked = if is_blocked(seen) || is_blocked(self.left) { now.time } else { self.last_blocked };
        let has_not_blocked = last_blocked != now.time
            && seen != Seen::NotAsked
            && (seen == Seen::Waiting
                || now.time - last_blocked > NEVER_BLOCKS
                || (switches == 0 && now.scheduling.switches != 0));
        let counted = now.scheduling.waited.saturating_sub(before.scheduling.waited);
        // A stop wakes each thread that it concerns, and each loses all of it.
        let (stop, lost) = (now.stopped - before.stopped, (wall - on_cpu).saturating_sub(self.still + counted));
        let stopped = if on_cpu != 0 && lost >= stop - stop / 8 { stop.min(lost) } else { 0 };
        let off_cpu = wall - on_cpu - stopped;
        let waiting = if has_not_blocked { off_cpu } else { counted.min(off_cpu) };

        let mut booked = Totals { cpu: before.cpu + on_cpu, ..now };
        booked.scheduling.waited = before.scheduling.waited + waiting;
        match seen {
            Seen::Waiting => {}
            Seen::OnCpu | Seen::NotAsked => {
                booked.scheduling.waited = booked.scheduling.waited.min(now.scheduling.waited)
            }
            // A wait that found no room must not turn up in the middle of a sleep.
            Seen::Blocked(_) => booked.scheduling.waited = now.scheduling.waited,
        }
        let migrations = now.migrations.saturating_sub(before.migrations);
        let slice =
            Slice { wall, on_cpu, waiting, still: self.still, switches, migrations, stopped, ..Slice::default() };
        (slice, Self { booked, left: seen, still: 0, last_blocked })
    }

    /// Says in which waits the rest of a slice's blocked time was spent, or that this is not known. What it leaves is for
    /// a reader to share between the waits at the slice's two ends: half a period at most for each, unless waits are so
    /// many that a look is a fair sample of them.
    pub(super) fn place(self, slice: &mut Slice, seen: Seen, known: Evidence, has_unseen_waits: impl FnOnce() -> bool) {
        let (loose, period) = (slice.loose(), known.period);
        let (began_blocked, ends_blocked) = (matches!(self.left, Seen::Blocked(_)), matches!(seen, Seen::Blocked(_)));
        let was_left_alone = self.still > 4 * period;
        if known.is_switching || (!was_left_alone && slice.switches * 2 * period >= slice.wall) {
            return;
        }
        if !began_blocked && !ends_blocked {
            slice.unplaced = loose;
            return;
        }
        // Each switch ends a time off the CPU, which is a wait unless the thread was preempted.
        let may_have_more = slice.switches > u64::from(began_blocked);
        if may_have_more && loose <= period + period / 2 {
            return;
        }
        let are_all_seen = !may_have_more || !has_unseen_waits();
        match (began_blocked, ends_blocked, known.awake_for) {
            (true, false, _) if are_all_seen => slice.still += loose,
            (false, true, _) if are_all_seen => slice.arrived = loose,
            (true, true, Some(awake_for)) if are_all_seen => {
                slice.arrived = awake_for.saturating_sub(slice.on_cpu + slice.waiting).min(loose);
                slice.still += loose - slice.arrived;
            }
            _ if are_all_seen && self.left == seen => {}
            _ => slice.unplaced = loose.saturating_sub(period),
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
        let (first, ledger) = Ledger::open(totals(0, 0, 0, 1)).close(totals(100, 30, 0, 2), Seen::Waiting);
        assert_eq!((first.on_cpu, first.waiting), (30, 70));
        let (second, _) = ledger.close(totals(200, 50, 90, 3), Seen::Blocked(1));
        assert_eq!((second.wall, second.on_cpu, second.waiting), (100, 20, 20));
    }

    #[test]
    fn a_sleep_inherits_no_wait() {
        let (_, ledger) = Ledger::open(totals(0, 0, 0, 1)).close(totals(100, 30, 90, 2), Seen::Blocked(1));
        assert_eq!(ledger.close(totals(200, 30, 90, 2), Seen::Blocked(1)).0.waiting, 0);
    }

    #[test]
    fn a_thread_that_never_left_its_cpu_was_not_blocked() {
        let (slice, ledger) = Ledger::open(totals(0, 0, 5, 1)).close(totals(100, 96, 5, 1), Seen::OnCpu);
        assert_eq!((slice.on_cpu, slice.waiting), (96, 4));
        let (next, _) = ledger.close(totals(200, 146, 15, 2), Seen::Blocked(1));
        assert_eq!(next.waiting, 10, "time that the hypervisor took hides no later wait");
    }
}
