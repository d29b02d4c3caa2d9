//! Makes one timeline of several recordings of one process, which may follow each other or overlap.

use std::mem;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::merge::{Ids, combine};
use super::rewrite::edit_samples_where;
use crate::profile::Ns;
use crate::profile::timeline::{Graph, Process, Samples, Timeline, Track};

/// The parts must be in the order of their starts.
pub(crate) fn join(mut parts: Vec<Timeline>) -> Result<Timeline> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    drop_samples_taken_twice(&mut parts);
    let mut joined = combine(parts, Ids::Shared)?;
    join_processes(&mut joined);
    join_tracks(&mut joined);
    Ok(joined)
}

/// Where two copies of the profiler have sampled at once, the later one's samples count. It is the program's own, so
/// its samples have the open spans.
fn drop_samples_taken_twice(parts: &mut [Timeline]) {
    let has_samples = |part: &Timeline| part.tracks.iter().any(|track| track.samples.iter().next().is_some());
    for earlier in 0..parts.len() {
        let (start, later) = (parts[earlier].start_unix_ms, parts[earlier + 1..].iter());
        let covered = Vec::from_iter(later.filter(|part| has_samples(part)).map(|part| {
            let shift = ((part.start_unix_ms - start) * 1e6) as Ns;
            part.range.0 + shift..part.range.1 + shift
        }));
        edit_samples_where(&mut parts[earlier], |sample| {
            (!covered.iter().any(|range| range.contains(&(sample.time - sample.weight / 2)))).then_some(sample)
        });
    }
}

fn join_processes(timeline: &mut Timeline) {
    let mut parts = mem::take(&mut timeline.processes).into_iter();
    let Some(mut whole) = parts.next() else { return };
    for (number, Process { end, pauses, graphs, allocations, .. }) in (1..).zip(parts) {
        whole.end = whole.end.zip(end).map(|(one, other)| one.max(other));
        whole.pauses.extend(pauses);
        // Each recording numbers its blocks from 1.
        whole.allocations.extend(allocations.into_iter().map(|mut allocation| {
            allocation.block ^= number << 48;
            allocation
        }));
        for graph in graphs {
            let is_same = |known: &&mut Graph| (known.kind, &known.name) == (graph.kind, &graph.name);
            match whole.graphs.iter_mut().find(is_same) {
                Some(known) => {
                    graph.level_and_points().for_each(|(time, value)| known.points.push(time, value, &timeline.budget));
                }
                None => whole.graphs.push(graph),
            }
        }
    }
    whole.allocations.sort_by_key(|allocation| allocation.time);
    timeline.processes.push(whole);
}

fn join_tracks(timeline: &mut Timeline) {
    // The parts of each thread, in the order in which threads first appear.
    let mut threads: Vec<Vec<Track>> = Vec::new();
    let mut positions = FxHashMap::default();
    for track in mem::take(&mut timeline.tracks) {
        let position = *positions.entry(track.tid).or_insert(threads.len());
        threads.resize_with(threads.len().max(position + 1), Vec::new);
        threads[position].push(track);
    }
    let keys = Vec::from_iter(threads.iter().map(|parts| Vec::from_iter(parts.iter().map(|part| part.marker_key))));
    for (marker_key, mut parts) in (0..).zip(threads) {
        let mut in_order = Vec::from_iter(parts.iter().flat_map(|part| part.samples.iter()));
        in_order.sort_by_key(|sample| sample.time);
        let mut samples = Samples::default();
        in_order.into_iter().for_each(|sample| samples.push(sample, &timeline.budget));
        let start = parts.iter().map(|part| part.start).min().unwrap_or(0);
        let end = parts.iter().filter_map(|part| part.end).max();
        let is_visible = parts.iter().any(|part| part.is_visible);
        let is_selected = parts.iter().any(|part| part.is_selected);
        // The last part has the thread's latest name.
        let whole = |last| Track { process: 0, start, end, is_visible, is_selected, samples, marker_key, ..last };
        timeline.tracks.extend(parts.pop().map(whole));
    }
    let source = mem::replace(&mut timeline.markers, Box::new(|_, _, _| Ok(())));
    timeline.markers =
        Box::new(move |key, wanted, visit| keys[key as usize].iter().try_for_each(|&key| source(key, wanted, visit)));
}
