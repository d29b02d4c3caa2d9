//! Records a thread's time in slices, and reads its stack whenever it is found in a new wait.

use std::sync::atomic::Ordering::Relaxed;

use super::{MS, Moment, ThreadEnded, Watch};
use crate::buffer::layout::Word;
use crate::buffer::wire::Slice;
use crate::os::cpu::Registers;
use crate::os::procfs::{BlockedCall, TaskFile};
use crate::os::timers;
use crate::recording::Place;
use crate::recording::entry::{Entry, Purpose};
use crate::sampler::report::Warning;
use crate::sampler::slices::{Evidence, Slicer, ThreadState, Totals};
use crate::sampler::sources::Sources;
use crate::stack::{RemoteStack, UNKNOWN_FP};

/// While a thread runs, a slice is recorded this often; for one that keeps waiting for a CPU, less often.
const SLICE: u64 = 16 * MS;

/// The time between the last look and this one.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub(super) start: u64,
    /// The CPU time in it.
    pub(super) ran: u64,
    /// The time between two looks at this thread while it is active.
    pub(super) period: u64,
}

impl<'a> Watch<'a> {
    /// Records a slice if one is due, or if the thread has entered or left a wait.
    pub(super) fn account(
        &mut self,
        gap: Gap,
        is_flush: bool,
        sources: &'a Sources,
        stack: &mut RemoteStack,
    ) -> Result<(), ThreadEnded> {
        let Some(slicer) = &mut self.slicer else { return Ok(()) };
        let (elapsed, open_for) = (self.looked.ns - gap.start, self.looked.ns - slicer.recorded.time);
        let is_due = is_flush || open_for >= SLICE;
        let was_blocked = slicer.last_state.is_blocked();
        let is_settled = if !sources.settings.is_wall {
            !is_due || self.cpu == slicer.recorded.cpu
        } else if was_blocked && self.cpu == slicer.recorded.cpu {
            slicer.still = open_for;
            !is_flush || self.wait.is_some()
        } else {
            !was_blocked && !is_due && gap.ran + gap.ran / 32 >= elapsed
        };
        if is_settled {
            return Ok(());
        }
        let (slicer, Ok(entry)) = (*slicer, Entry::enter(Purpose::Upkeep)) else { return Ok(()) };
        if !sources.settings.is_wall {
            return self.record_slice(slicer, &entry, None, gap, sources);
        }

        let place = self.place(&entry, sources, stack)?;
        let is_unchanged = || timers::cpu_time(self.tid) == Some(self.cpu);
        let place = place.filter(|_| is_unchanged());
        self.seen = match &place {
            Some(place) => ThreadState::Blocked(place.fingerprint()),
            None if is_unchanged() => ThreadState::Waiting,
            None => ThreadState::OnCpu,
        };
        let is_due = is_flush || open_for >= if self.seen == ThreadState::Waiting { 3 * SLICE } else { SLICE };
        if is_due || was_blocked || place.is_some() {
            self.record_slice(slicer, &entry, place.as_ref(), gap, sources)
        } else {
            Ok(())
        }
    }

    /// Where the thread is blocked, if it is.
    fn place<'e>(
        &mut self,
        entry: &'e Entry,
        sources: &'a Sources,
        stack: &mut RemoteStack,
    ) -> Result<Option<Place<'e>>, ThreadEnded> {
        let Some(blocked) = self.read("syscall", TaskFile::blocked)? else {
            let stat = self.read("stat", TaskFile::stat)?.filter(|stat| !stat.is_runnable);
            return Ok(stat.map(|_| {
                sources.warn(Warning::FilesUnreadable);
                Place::Unknown
            }));
        };
        if blocked.as_ref().is_some_and(|blocked| blocked.sp == 0) {
            // The main thread has ended before the others, and has no stack. The next review stops its slices.
            self.review_in = 1;
            return Ok(Some(Place::Unknown));
        }
        Ok(blocked
            .map(|BlockedCall { sp, pc, .. }| entry.walk_other(self.slot, Registers::new(pc, sp, UNKNOWN_FP), stack)))
    }

    /// Records the slice that ends at the last look. `place` is the stack of the wait that the thread is in, if any.
    fn record_slice(
        &mut self,
        slicer: Slicer,
        entry: &Entry,
        place: Option<&Place>,
        gap: Gap,
        sources: &'a Sources,
    ) -> Result<(), ThreadEnded> {
        let totals = self.totals(sources)?;
        let (mut slice, next) = slicer.close(totals, self.seen);
        self.known_waits += u64::from(place.is_some() && slice.on_cpu != 0);
        if sources.settings.is_wall {
            let woke = self.slot.sampling.woke_at.swap(0, Relaxed);
            let evidence = Evidence {
                period: gap.period,
                is_late: gap.period > sources.settings.period(),
                is_switching: self.is_switching,
                awake_for: (slicer.recorded.time..=totals.time).contains(&woke).then(|| totals.time - woke),
            };
            slicer.attribute_stolen_time(&mut slice, self.seen, evidence, || {
                // A review in the middle of the slice may have counted the wait already.
                self.has_unseen_waits() || self.found_unseen_waits > slicer.recorded.time
            });
            slicer.attribute_blocked_time(&mut slice, self.seen, evidence, || self.has_unseen_waits());
        }
        // The wait is stored first, so that the check that the thread has not run, which decides about the slice,
        // covers it too.
        let wait = place.and_then(|place| sources.keep_wait(|| entry.store_wait(&self.identity, place)));
        let is_unchanged = || place.is_none() || timers::cpu_time(self.tid) == Some(self.cpu);
        if entry.write_slice(self.looked.timestamp, &self.identity, slice, place, is_unchanged) {
            if let Some(wait) = &wait {
                entry.show_wait(&wait.resource, self.looked.timestamp);
            }
            self.end_wait(slice, entry);
            self.wait = wait.map(|wait| (wait, entry.session().pool.ring_position()));
            self.recorded_cpu += slice.on_cpu;
            self.slicer = Some(next);
        } else {
            if let Some(wait) = &wait {
                entry.forget_wait(&wait.resource);
            }
            self.seen = ThreadState::OnCpu;
        }
        self.shed_perf_if_switching(self.reviewed, totals, sources);
        Ok(())
    }

    /// Whether the thread has blocked more often lately than the looks have seen. This reads a file, so it is called
    /// only when the answer matters.
    fn has_unseen_waits(&mut self) -> bool {
        let Ok(Some(sched_counts)) = self.read("sched", TaskFile::sched_counts) else { return true };
        self.count_waits(sched_counts.waits)
    }

    /// Takes the kernel's count of the thread's waits, and returns whether any of them is news.
    pub(super) fn count_waits(&mut self, waits: u64) -> bool {
        let has_unseen = waits > std::mem::replace(&mut self.known_waits, waits);
        if has_unseen {
            self.found_unseen_waits = self.looked.ns;
        }
        has_unseen
    }

    /// Frees the stored wait, if there is one. Call it after writing the slice that ends that wait.
    fn end_wait(&mut self, slice: Slice, entry: &Entry) {
        let Some((wait, ring_position)) = self.wait.take() else { return };
        // The wait's stack is written again if the slice that began it may be overwritten long before this one. That is
        // so if the wait was long, or if the ring has advanced.
        if slice.wall >= SLICE || entry.session().pool.ring_position() != ring_position {
            entry.recall_wait(&wait.resource, self.looked.timestamp);
        }
        entry.forget_wait(&wait.resource);
    }

    /// At the end of the recording, leaves a wait open if the thread is still in it. A reader takes it to last until
    /// the end.
    pub(in super::super) fn leave_waiting(&mut self) {
        if let Some(slicer) = &self.slicer
            && slicer.last_state.is_blocked()
            && slicer.recorded.cpu == self.cpu
        {
            self.slicer = None;
        }
    }

    /// Records the time up to the last look or, if the thread has said when it left its wait, up to then.
    pub(super) fn record_last_slice(&mut self, sources: &Sources) {
        let (Some(mut slicer), Ok(entry)) = (self.slicer.take(), Entry::enter(Purpose::Upkeep)) else { return };
        let woke = if self.is_same_thread() { self.slot.sampling.woke_at.swap(0, Relaxed) } else { 0 };
        if woke > self.looked.ns && slicer.last_state.is_blocked() && self.cpu == slicer.recorded.cpu {
            let tick_length = f64::from_bits(sources.session.pool.header(Word::TickLength).load(Relaxed));
            let timestamp = self.looked.timestamp + ((woke - self.looked.ns) as f64 / tick_length) as u64;
            self.looked = Moment { ns: woke, timestamp };
            slicer.still = woke - slicer.recorded.time;
        }
        let totals =
            Totals { time: self.looked.ns, cpu: self.cpu, migrations: self.reviewed.migrations, ..slicer.recorded };
        let (slice, _) = slicer.close(totals, self.seen);
        if slice.wall != 0 || slicer.last_state.is_blocked() {
            entry.write_slice(self.looked.timestamp, &self.identity, slice, None, || true);
        }
        self.end_wait(slice, &entry);
        self.recorded_cpu += slice.on_cpu;
    }
}
