//! A *review* reads what seldom changes about a thread, and decides whether and how it is sampled.

use std::sync::atomic::Ordering::Relaxed;

use super::{MS, ThreadEnded, Watch};
use crate::os::procfs::{Stat, TaskFile};
use crate::os::timers::CpuTimer;
use crate::os::{OUR_PREFIX, signal};
use crate::recording::lifecycle;
use crate::sampler::STARTUP_CPU_TIME;
use crate::sampler::report::Warning;
use crate::sampler::slices::{Slicer, ThreadState, Totals};
use crate::sampler::sources::Sources;

/// How often an active thread's name, signal mask and migrations are read.
const REVIEW: u64 = 128 * MS;
/// The perf clock adds some 9 µs to each context switch, so above this many a second a thread does without.
const MOST_SWITCHES: u64 = 2500;
/// Once a thread has blocked our signal, this many reviews must find it unblocked before the thread is armed.
pub(super) const REVIEWS_UNTIL_ARMED: u8 = 8;

impl<'a> Watch<'a> {
    pub(super) fn review(&mut self, sources: &'a Sources) -> Result<(), ThreadEnded> {
        let Some(Stat { name, blocked_signals, is_zombie, .. }) = self.read("stat", TaskFile::stat)? else {
            self.reviewed.time = self.looked.ns;
            return Ok(());
        };
        self.rename(&name)?;
        let before = self.reviewed;
        if before.cpu == self.cpu
            && before.time != self.looked.ns
            && self.slicer.is_some()
            && self.reviews_until_armed == 0
        {
            self.reviewed.time = self.looked.ns;
        } else {
            self.reviewed = self.totals(sources)?;
            if let Some(sched_counts) = self.read("sched", TaskFile::sched_counts)? {
                self.reviewed.migrations = sched_counts.migrations;
                self.count_waits(sched_counts.waits);
            }
            self.review_in = (self.review_in * 2).min(REVIEW);
        }
        if is_zombie || self.is_ours || !sources.session.threads.admits_thread(&self.identity) {
            self.record_last_slice(sources);
            self.drop_sources(sources);
            return Ok(());
        }
        if self.slicer.is_none() {
            // If it is only now admitted, it has been where it is since it last ran.
            self.slicer = Some(Slicer::open(Totals { time: self.active, ..self.reviewed }));
            self.seen = if sources.settings.is_wall { ThreadState::OnCpu } else { ThreadState::NotRead };
        }
        self.choose_sources(before, blocked_signals, sources)
    }

    /// Updates the thread's identity. `name` is the kernel's name for it.
    fn rename(&mut self, name: &[u8]) -> Result<(), ThreadEnded> {
        let identity = self.slot.identity_or_named(name);
        if identity.serial != self.identity.serial {
            return Err(ThreadEnded);
        }
        // It may have no further slice to carry its new name.
        if self.slicer.is_some() && identity.name() != self.identity.name() {
            lifecycle::write_name(&identity);
        }
        (self.identity, self.is_ours) = (identity, name.starts_with(OUR_PREFIX.as_bytes()));
        Ok(())
    }

    fn choose_sources(
        &mut self,
        before: Totals,
        blocked_signals: u64,
        sources: &'a Sources,
    ) -> Result<(), ThreadEnded> {
        let now = self.reviewed;
        let switches = now.scheduling.switches.saturating_sub(before.scheduling.switches);
        let is_calm = switches <= 8 || switches * 1000 * MS < MOST_SWITCHES / 2 * (now.time - before.time);
        self.is_switching &= !is_calm;
        self.shed_perf_if_switching(before, now, sources);
        if let Some(armed) = &self.armed {
            if armed.perf.is_none() && is_calm && self.review_in == REVIEW && sources.uses_perf.get() {
                self.rearm(sources, true);
            }
        } else if sources.signal.get().is_some_and(|ours| blocked_signals & signal::bit(ours) != 0)
            || self.waits_with_signal_mask()?
        {
            self.reviews_until_armed = if now.cpu > STARTUP_CPU_TIME { REVIEWS_UNTIL_ARMED } else { 0 };
            if now.cpu - before.cpu > 10 * MS {
                sources.warn(Warning::SignalBlocked);
            }
        } else if self.reviews_until_armed != 0 {
            // On its way out of `ppoll`, a thread still has that call's mask, and the kernel no longer names the call.
            (self.reviews_until_armed, self.review_in) = (self.reviews_until_armed - 1, 2 * MS);
        } else {
            self.rearm(sources, is_calm);
        }
        Ok(())
    }

    pub(super) fn add_perf_if_awaited(&mut self, sources: &'a Sources) {
        let Some(armed) = self.armed.as_mut().filter(|armed| armed.awaits_perf) else { return };
        if sources.shared.is_perf_warming_up() {
            return;
        }
        armed.awaits_perf = false;
        // Under a filter that has come meanwhile, the thread keeps the timer that it has.
        sources.survey_sandbox();
        if CpuTimer::is_allowed() {
            self.rearm(sources, !self.is_switching);
        }
    }

    /// Stops the thread's perf clock if it switches context so often that the clock would slow it down.
    pub(super) fn shed_perf_if_switching(&mut self, before: Totals, now: Totals, sources: &'a Sources) {
        let switches = now.scheduling.switches.saturating_sub(before.scheduling.switches);
        self.is_switching |= switches > 32 && switches * 1000 * MS > MOST_SWITCHES * (now.time - before.time);
        if self.is_switching && self.armed.as_ref().is_some_and(|armed| armed.perf.is_some()) {
            self.rearm(sources, false);
        }
    }

    /// Whether the thread has been seen to wait in a way that our signal would disturb.
    fn waits_with_signal_mask(&self) -> Result<bool, ThreadEnded> {
        let waits_with_signal_mask =
            self.read("syscall", TaskFile::blocked)?.flatten().is_some_and(|blocked| blocked.waits_with_signal_mask());
        Ok(self.slot.sampling.waits_with_signal_mask.fetch_or(waits_with_signal_mask, Relaxed)
            || waits_with_signal_mask)
    }

    fn rearm(&mut self, sources: &'a Sources, wants_perf: bool) {
        self.check_pace(true, sources);
        self.drop_sources(sources);
        self.armed = sources.arm(self.slot, wants_perf);
        self.restart_pace();
        self.end_probe();
    }

    pub(super) fn drop_sources(&mut self, sources: &Sources) {
        if self.armed.is_some() {
            sources.survey_sandbox();
            self.armed = None;
        }
    }

    /// Stops the thread's sources, and has it armed anew at its next look.
    pub(in super::super) fn disarm(&mut self, sources: &Sources) {
        self.drop_sources(sources);
        self.review_in = MS / 2;
    }
}
