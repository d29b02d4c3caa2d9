//! Books a thread's time in slices, and reads its stack whenever it is found in a new wait.

use std::sync::atomic::Ordering::Relaxed;

use super::{Gone, MS, Watch};
use crate::buffer::layout::Word;
use crate::buffer::wire::Slice;
use crate::os::cpu::Registers;
use crate::os::procfs::{Blocked, TaskFile};
use crate::os::timers;
use crate::recording::Place;
use crate::recording::entry::{Entry, Purpose};
use crate::sampler::ledger::{Evidence, Ledger, Seen, Totals};
use crate::sampler::report::Warning;
use crate::sampler::sources::Sources;
use crate::stack::{RemoteStack, UNKNOWN_FP};

/// While a thread runs, a slice is booked this often; for one that keeps waiting for a CPU, less often.
const SLICE: u64 = 16 * MS;

/// The time between the last look and this one.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub(super) start: u64,
    /// The CPU time in it.
    pub(super) ran: u64,
}

impl<'a> Watch<'a> {
    pub(super) fn account(
        &mut self,
        gap: Gap,
        is_thorough: bool,
        sources: &'a Sources,
        stack: &mut RemoteStack,
    ) -> Result<(), Gone> {
        let Some(ledger) = &mut self.ledger else { return Ok(()) };
        let (elapsed, open_for) = (self.looked.0 - gap.start, self.looked.0 - ledger.booked.time);
        let is_due = is_thorough || open_for >= SLICE;
        let was_blocked = matches!(ledger.left, Seen::Blocked(_));
        let is_settled = if !sources.settings.is_wall {
            !is_due || self.cpu == ledger.booked.cpu
        } else if was_blocked && self.cpu == ledger.booked.cpu {
            ledger.still = open_for;
            !is_thorough || self.wait.is_some()
        } else {
            !was_blocked && !is_due && gap.ran + gap.ran / 32 >= elapsed
        };
        if is_settled {
            return Ok(());
        }
        let (ledger, Ok(entry)) = (*ledger, Entry::enter(Purpose::Upkeep)) else { return Ok(()) };
        if !sources.settings.is_wall {
            return self.book(ledger, &entry, None, sources);
        }

        let is_unchanged = || timers::cpu_time(self.tid) == Some(self.cpu);
        let place = self.place(&entry, sources, stack)?.filter(|_| is_unchanged());
        self.seen = match &place {
            Some(place) => Seen::Blocked(place.fingerprint()),
            None if is_unchanged() => Seen::Waiting,
            None => Seen::OnCpu,
        };
        let is_due = is_thorough || open_for >= if self.seen == Seen::Waiting { 3 * SLICE } else { SLICE };
        if is_due || was_blocked || place.is_some() {
            self.book(ledger, &entry, place.as_ref(), sources)
        } else {
            Ok(())
        }
    }

    /// Where the thread is blocked, if it is.
    fn place<'e>(
        &self,
        entry: &'e Entry,
        sources: &'a Sources,
        stack: &mut RemoteStack,
    ) -> Result<Option<Place<'e>>, Gone> {
        let Some(blocked) = self.read("syscall", TaskFile::blocked)? else {
            let stat = self.read("stat", TaskFile::stat)?.filter(|stat| !stat.is_runnable);
            return Ok(stat.map(|_| {
                sources.warn(Warning::FilesUnreadable);
                Place::Unknown
            }));
        };
        Ok(blocked.map(|Blocked { sp, pc, .. }| entry.walk_other(self.slot, Registers::new(pc, sp, UNKNOWN_FP), stack)))
    }

    fn book(&mut self, ledger: Ledger, entry: &Entry, place: Option<&Place>, sources: &'a Sources) -> Result<(), Gone> {
        let totals = self.totals(sources)?;
        let (mut slice, next) = ledger.close(totals, self.seen);
        self.known_waits += u64::from(place.is_some() && slice.on_cpu != 0);
        if sources.settings.is_wall {
            let woke = self.slot.sampling.woke_at.swap(0, Relaxed);
            let evidence = Evidence {
                period: sources.settings.period(),
                is_switching: self.is_switching,
                awake_for: (ledger.booked.time..=totals.time).contains(&woke).then(|| totals.time - woke),
            };
            ledger.place(&mut slice, self.seen, evidence, || self.has_unseen_waits());
        }
        // Before the slice, which is left out if the thread has run meanwhile.
        let wait = place.and_then(|place| sources.keep_wait(|| entry.store_wait(&self.identity, place)));
        let is_unchanged = || place.is_none() || timers::cpu_time(self.tid) == Some(self.cpu);
        if entry.write_slice(self.looked.1, &self.identity, slice, place, is_unchanged) {
            wait.iter().for_each(|wait| entry.show_wait(&wait.thing, self.looked.1));
            self.end_wait(slice, entry);
            self.wait = wait.map(|wait| (wait, entry.session().pool.ring_position()));
            self.booked_cpu += slice.on_cpu;
            self.ledger = Some(next);
        } else {
            wait.iter().for_each(|wait| entry.forget_wait(&wait.thing));
            self.seen = Seen::OnCpu;
        }
        self.shed_perf_if_switching(self.reviewed, totals, sources);
        Ok(())
    }

    /// Whether it has blocked more often lately than it has been seen to. It reads a file, so it is asked only in doubt.
    fn has_unseen_waits(&mut self) -> bool {
        let Ok(Some(moves)) = self.read("sched", TaskFile::moves) else { return true };
        moves.waits > std::mem::replace(&mut self.known_waits, moves.waits)
    }

    /// Call after the slice that ends the last wait, if there is one.
    fn end_wait(&mut self, slice: Slice, entry: &Entry) {
        let Some((wait, hand)) = self.wait.take() else { return };
        // The slice that opened a short wait is overwritten only just before this one, unless the ring turns fast.
        if slice.wall >= SLICE || entry.session().pool.ring_position() != hand {
            entry.recall_wait(&wait.thing, self.looked.1);
        }
        entry.forget_wait(&wait.thing);
    }

    /// For the end of the recording, to which a reader takes a wait to last if nothing ends it.
    pub(in super::super) fn leave_waiting(&mut self) {
        self.ledger.take_if(|ledger| matches!(ledger.left, Seen::Blocked(_)) && ledger.booked.cpu == self.cpu);
    }

    /// Books the time up to the last look or, if the thread has said when it left its wait, up to then.
    pub(super) fn close_ledger(&mut self, sources: &Sources) {
        let (Some(mut ledger), Ok(entry)) = (self.ledger.take(), Entry::enter(Purpose::Upkeep)) else { return };
        let woke = if self.is_same_thread() { self.slot.sampling.woke_at.swap(0, Relaxed) } else { 0 };
        if woke > self.looked.0 && matches!(ledger.left, Seen::Blocked(_)) && self.cpu == ledger.booked.cpu {
            let tick_length = f64::from_bits(sources.session.pool.header(Word::TickLength).load(Relaxed));
            self.looked = (woke, self.looked.1 + ((woke - self.looked.0) as f64 / tick_length) as u64);
            ledger.still = woke - ledger.booked.time;
        }
        let totals =
            Totals { time: self.looked.0, cpu: self.cpu, migrations: self.reviewed.migrations, ..ledger.booked };
        let (slice, _) = ledger.close(totals, self.seen);
        if slice.wall != 0 || matches!(ledger.left, Seen::Blocked(_)) {
            entry.write_slice(self.looked.1, &self.identity, slice, None, || true);
        }
        self.end_wait(slice, &entry);
        self.booked_cpu += slice.on_cpu;
    }
}
