//! Sums over all the samples or allocations of a timeline.

use serde::Serialize;

use super::idle::Idle;
use crate::profile::Ns;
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

/// When the most bytes were in use, how many those were, and how many were at the end.
pub(crate) fn peak_of_heap(timeline: &Timeline) -> Option<(Ns, f64, f64)> {
    let mut all = Vec::from_iter(timeline.processes.iter().flat_map(|process| &process.allocations));
    all.sort_by_key(|allocation| allocation.time);
    let (mut peak, mut bytes) = (None::<(Ns, f64)>, 0.0);
    // What is allocated and freed in the same moment, as all is in a window, was never seen to be in use.
    for moment in all.chunk_by(|one, other| one.time == other.time) {
        bytes += moment.iter().map(|allocation| allocation.bytes as f64).sum::<f64>();
        if peak.is_none_or(|(_, most)| bytes > most) {
            peak = Some((moment[0].time, bytes));
        }
    }
    peak.map(|(time, most)| (time, most, bytes))
}
