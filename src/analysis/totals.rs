//! Sums over all the samples of a timeline.

use serde::Serialize;

use super::idle::Idle;
use crate::profile::timeline::{FrameKind, Meaning, Stacks, State, Timeline, Weights};

#[derive(Serialize)]
pub(crate) struct Totals {
    /// How many were taken.
    pub samples: usize,
    pub cpu_ms: f64,
    pub blocked_ms: f64,
    /// The part of `blocked_ms` in which threads were parked until there was work.
    pub idle_ms: f64,
    pub waiting_for_cpu_ms: f64,
    pub stopped_ms: f64,
}

pub(crate) fn totals(timeline: &Timeline, idle: &Idle) -> Totals {
    let (mut rows, [mut cpu, mut blocked, mut parked, mut waiting, mut stopped]) = (0, [0_i128; 5]);
    for sample in timeline.tracks.iter().flat_map(|track| track.samples.iter()) {
        let sum = match sample.state {
            State::Running | State::Unsampled => &mut cpu,
            State::Blocked if idle.holds(sample.stack) => &mut parked,
            State::Blocked => &mut blocked,
            State::WaitingForCpu => &mut waiting,
            State::Stopped => &mut stopped,
            State::Awaiting | State::Queued => continue,
        };
        *sum += i128::from(sample.weight);
        rows += 1;
    }
    // A long wait is taken once, but is many samples in a timeline. So those are counted only for lack of a figure.
    let counts = timeline.facts.iter().filter(|fact| fact.meaning == Meaning::SamplesKept);
    let samples =
        counts.filter_map(|fact| fact.value.as_u64()).reduce(u64::saturating_add).map_or(rows, |count| count as usize);
    let [cpu_ms, blocked_ms, idle_ms, waiting_for_cpu_ms, stopped_ms] =
        [cpu, blocked + parked, parked, waiting, stopped].map(|ns| ns as f64 / 1e6);
    Totals { samples, cpu_ms, blocked_ms, idle_ms, waiting_for_cpu_ms, stopped_ms }
}

/// The part of `weights` whose stacks lack their outer frames.
pub(crate) fn in_cut_stacks(stacks: &Stacks, weights: &Weights) -> f64 {
    let is_cut = |stack| stacks.ancestry(stack).any(|stack| stacks.kind_of(stacks.leaf_id(stack)) == FrameKind::Cut);
    weights.amounts().filter(|(stack, _)| stack.is_some_and(is_cut)).fold(0.0, |sum, (_, ms)| sum + ms)
}
