//! From what the sampler has recorded to a track's samples.
//!
//! The sampler records stacks of running threads, and *slices*: the kernel's account of how a thread spent a stretch of
//! time. [`observations`] sorts both by thread, and [`layout`] joins them into rows that add up to that thread's time.

mod interruptions;
mod layout;
mod observations;
mod observed;
mod scheduling;
mod short_threads;

pub(super) use layout::{Grain, Row};
pub(super) use observations::Observations;
pub(super) use observed::Observed;
pub(super) use scheduling::{Scheduling, SchedulingTypes};

use crate::buffer::budget::Budget;
use crate::profile::timeline::{Frame, Sample, Samples, StackId, Stacks, State};
use crate::profile::{Ns, Profile};

/// The CPU time in a profile, and how much of it has no stack.
#[derive(Default)]
pub(super) struct Coverage {
    on_cpu: f64,
    pub(super) unsampled: f64,
}

impl Coverage {
    /// Returns the CPU time in `rows`.
    pub(super) fn add(&mut self, rows: &[Row]) -> Ns {
        let time_in = |state| rows.iter().filter(|row| row.state == state).map(|row| row.weight as f64).sum::<f64>();
        let unsampled = time_in(State::Unsampled);
        let on_cpu = unsampled + time_in(State::Running);
        self.unsampled += unsampled;
        self.on_cpu += on_cpu;
        on_cpu as Ns
    }

    /// Every thread has a moment at its start and its end that no sample reaches, so a little is no cause for a warning.
    pub(super) fn warning(&self, interval: Ns) -> Option<String> {
        let (milliseconds, percent) = (self.unsampled / 1e6, 100.0 * self.unsampled / self.on_cpu);
        let name = Frame::of_state(State::Unsampled)?.function;
        (self.unsampled >= 20.0 * interval as f64 && percent >= 2.0)
            .then(|| format!("samples missed {milliseconds:.0} ms of CPU time ({percent:.0}%), which shows as {name}"))
    }
}

/// A long wait becomes many samples, so that any part of it can be selected.
pub(super) fn from_rows(
    profile: &Profile,
    rows: &[Row],
    grain: Grain,
    stacks: &mut Stacks,
    budget: &Budget,
) -> Samples {
    let mut samples = Samples::default();
    for row @ &Row { end, weight, state, .. } in rows.iter().take_while(|_| !budget.is_exhausted()) {
        let (stack, cpu_time) = (stack_with_state(row, stacks), if state.is_on_cpu() { weight } else { 0 });
        let parts = if state == State::Running || grain.is_summed { 1 } else { (weight / grain.row_length).max(1) };
        samples.push_spread(Sample { time: profile.shown(end), weight, cpu_time, state, stack }, parts, budget);
    }
    samples
}

fn stack_with_state(row: &Row, stacks: &mut Stacks) -> Option<StackId> {
    let Some(leaf) = Frame::of_state(row.state) else { return row.stack };
    let caller = match (row.state, row.stack) {
        (State::Unsampled, _) => None,
        (State::Blocked, None) => Some(stacks.add_call(None, Frame::UNSEEN_WAIT)),
        (_, stack) => stack,
    };
    Some(stacks.add_call(caller, leaf))
}
