//! Records the share of a thread's time whose samples may be biased, because it [runs in
//! step](crate::sampler::lockstep) with the ticks.

use std::sync::atomic::Ordering::Relaxed;

use super::{MS, Watch};
use crate::os::timers;
use crate::recording::entry::{Entry, Purpose};
use crate::sampler::lockstep::{Check, Pace};
use crate::sampler::report::Warning;
use crate::sampler::slices::ThreadState;
use crate::sampler::sources::Sources;

impl Watch<'_> {
    fn has_ticks_alone(&self) -> bool {
        self.is_same_thread() && self.armed.as_ref().is_some_and(|armed| armed.perf.is_none())
    }

    pub(in super::super) fn is_busy_on_ticks_alone(&self, now: u64) -> bool {
        self.has_ticks_alone() && now.saturating_sub(self.active) < 1000 * MS && self.samples() >= 8
    }

    pub(in super::super) fn was_runnable(&self) -> bool {
        match self.seen {
            ThreadState::OnCpu | ThreadState::Waiting => true,
            ThreadState::Blocked(_) => false,
            ThreadState::NotRead => self.active == self.looked.ns,
        }
    }

    pub(in super::super) fn last_sp(&self) -> u64 {
        self.slot.sampling.sp.load(Relaxed)
    }

    pub(in super::super) fn end_probe(&mut self) {
        self.probed = self.looked.timestamp;
    }

    pub(super) fn restart_pace(&mut self) {
        let (samples, ticked) = (self.slot.sampling.samples.load(Relaxed), timers::ticked_time(self.tid).unwrap_or(0));
        self.pace = Pace { since: self.looked.timestamp, samples, cpu: self.cpu, ticked };
    }

    /// Compares the number of samples with the CPU time, once there is enough of that. With `is_urgent`, it does so
    /// now.
    pub(super) fn check_pace(&mut self, is_urgent: bool, sources: &Sources) {
        let expected = (self.cpu - self.pace.cpu) / sources.timer_spacing();
        if !self.has_ticks_alone() || (expected < Pace::ENOUGH && !is_urgent) {
            return;
        }
        let samples = self.slot.sampling.samples.load(Relaxed).saturating_sub(self.pace.samples);
        // A long system call meets many ticks, and has one sample for all of them.
        let ticked = timers::ticked_time(self.tid).unwrap_or(0).saturating_sub(self.pace.ticked);
        let met = samples.max((ticked / sources.timer_spacing()).min(expected));
        self.record_bias(Check::Pace, self.pace.since, Pace::biased_share(expected, met), sources);
        if expected >= Pace::ENOUGH {
            self.restart_pace();
        }
    }

    /// Records a check's result for the time from `since`, a timestamp of `os::clock`. `share` is in thousandths.
    pub(in super::super) fn record_bias(&self, check: Check, since: u64, share: u64, sources: &Sources) {
        if share != 0 {
            self.has_found_bias.set(true);
            sources.warn(Warning::InStep);
        }
        // A result of 0 is recorded too if an earlier result was not, since it may replace that one.
        if self.has_found_bias.get()
            && let Ok(entry) = Entry::enter(Purpose::Upkeep)
        {
            entry.write_doubt(&self.identity, since, [share, check as u64]);
        }
    }
}
