//! Narrows a timeline to some of its threads, or to a part of its time.

use rustc_hash::FxHashSet;

use super::rewrite::edit_samples_where;
use crate::profile::Ns;
use crate::profile::timeline::{Allocation, GraphKind, Meaning, Points, Process, Sample, State, Timeline, Track};

pub(crate) fn to_threads(timeline: &mut Timeline, keeps: impl Fn(&Track) -> bool) {
    timeline.tracks.retain(keeps);
    let threads = FxHashSet::from_iter(timeline.tracks.iter().map(|track| (track.process, track.tid)));
    for (index, process) in (0..).zip(&mut timeline.processes) {
        keep_blocks(process, |allocation| threads.contains(&(index, allocation.thread)));
    }
    recount_samples(timeline);
}

/// Markers stay as they are, since one that reaches into the range counts with its whole duration. Their analyses take
/// the range in a [`Filter`](super::markers::Filter).
pub(crate) fn to_range(timeline: &mut Timeline, (from, to): (Ns, Ns)) {
    edit_samples_where(timeline, |sample| {
        let (start, end) = ((sample.time - sample.weight).max(from), sample.time.min(to));
        let cpu_time = i128::from(sample.cpu_time) * i128::from(end - start) / i128::from(sample.weight.max(1));
        (start < end).then_some(Sample { time: end, weight: end - start, cpu_time: cpu_time as Ns, ..sample })
    });
    let keeps_start = from == timeline.range.0;
    for process in &mut timeline.processes {
        process.allocations.retain(|allocation| allocation.time <= to);
        keep_blocks(process, |allocation| keeps_start || allocation.time > from);
        for graph in &mut process.graphs {
            let mut points = Points::default();
            for (time, value) in graph.points.iter().take_while(|&(time, _)| time <= to) {
                match graph.kind {
                    _ if time >= from => points.push(time, value, &timeline.budget),
                    GraphKind::Gauge => graph.level = Some(value),
                    GraphKind::Counter => *graph.level.get_or_insert(0.0) += value,
                }
            }
            (graph.start, graph.points) = (graph.start.max(from), points);
        }
    }
    timeline.range = (from, to);
    recount_samples(timeline);
}

/// Keeps the allocations that `keeps` picks, and their frees.
fn keep_blocks(process: &mut Process, keeps: impl Fn(&Allocation) -> bool) {
    let mut live = FxHashSet::default();
    process.allocations.retain(|allocation| {
        if allocation.bytes < 0 {
            return live.remove(&allocation.block);
        }
        let is_kept = keeps(allocation);
        live.extend(is_kept.then_some(allocation.block));
        is_kept
    });
}

/// The recording's own count is of all of it. A long wait is taken once, however many rows it is spread over.
fn recount_samples(timeline: &mut Timeline) {
    let mut count = 0_u64;
    for track in &timeline.tracks {
        let mut previous = None;
        for Sample { state, stack, .. } in track.samples.iter() {
            count += u64::from(state == State::Running || (state == State::Blocked && stack != previous));
            previous = stack;
        }
    }
    for fact in timeline.facts.iter_mut().filter(|fact| fact.meaning == Meaning::SamplesKept) {
        fact.value = std::mem::take(&mut count).into();
    }
}
