//! Puts several timelines on one, aligned by their wall clocks.

use std::io;

use anyhow::{Context, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rewrite::{edit_markers, edit_samples, move_stacks};
use crate::profile::Ns;
use crate::profile::timeline::{
    Cause, Format, Id, MAX_TIME, Marker, Points, Sample, Stacks, Timeline, Value, milliseconds,
};

/// The first timeline names the result. Equal frames become one, so that processes share their functions.
pub(crate) fn merge(parts: Vec<Timeline>) -> Result<Timeline> {
    combine(parts, Ids::Unique)
}

/// What it means if two parts have the same process or thread id.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ids {
    /// They are different ones, and the later gets a new id.
    Unique,
    /// They are the same, and the caller joins them.
    Shared,
}

pub(super) fn combine(mut parts: Vec<Timeline>, ids: Ids) -> Result<Timeline> {
    let first = parts.first().context("there is nothing to merge")?;
    let mut merged = Timeline {
        program: first.program.clone(),
        start_unix_ms: parts.iter().map(|part| part.start_unix_ms).fold(f64::MAX, f64::min),
        range: (Ns::MAX, Ns::MIN),
        interval: parts.iter().map(|part| part.interval).fold(Ns::MAX, Ns::min),
        system: first.system.clone(),
        is_symbolicated: true,
        processes: Vec::new(),
        tracks: Vec::new(),
        stacks: Stacks::new(&first.budget),
        facts: Vec::new(),
        other_facts: first.other_facts.clone(),
        markers: Box::new(|_, _, _| Ok(())),
        budget: first.budget.clone(),
    };
    let are_several = parts.len() > 1;
    let (mut pids, mut tids) = (TakenIds::default(), TakenIds::default());
    // For each track of the result, its part and the key that it had there.
    let mut marker_keys = Vec::new();
    for (index, part) in parts.iter_mut().enumerate() {
        let shift_ms = part.start_unix_ms - merged.start_unix_ms;
        ensure!(shift_ms < milliseconds(MAX_TIME), "the profiles begin more than 70 years apart");
        let mut placement = Placement { shift: (shift_ms * 1e6).round() as Ns, ..Placement::default() };
        if ids == Ids::Unique {
            placement.pids = pids.claim(part.processes.iter().map(|process| process.pid));
            placement.tids = tids.claim(part.tracks.iter().map(|track| track.tid));
        }
        placement.apply(part);
        move_stacks(part, &mut merged.stacks, |frame, emit| emit(frame));
        part.budget.check().map_err(io::Error::from)?;
        if are_several {
            keep_apart(part, ids);
        }

        merged.range = (merged.range.0.min(part.range.0), merged.range.1.max(part.range.1));
        for mut track in part.tracks.drain(..) {
            marker_keys.push((index, track.marker_key));
            track.marker_key = merged.tracks.len() as u32;
            track.process += merged.processes.len() as u32;
            track.is_selected &= index == 0;
            merged.tracks.push(track);
        }
        merged.processes.append(&mut part.processes);
        merged.facts.append(&mut part.facts);
    }
    let sources = Vec::from_iter(parts.into_iter().map(|part| (part.markers, part.budget)));
    merged.markers = Box::new(move |key, wanted, visit| {
        let (part, key) = marker_keys[key as usize];
        let (source, budget) = &sources[part];
        source(key, wanted, visit)?;
        Ok(budget.check()?)
    });
    Ok(merged)
}

/// Marks what would otherwise seem to be true of the other parts too.
fn keep_apart(part: &mut Timeline, ids: Ids) {
    // Without an end, a thread's unfinished spans would last as long as the other processes.
    for track in &mut part.tracks {
        track.end.get_or_insert(part.range.1.max(track.start));
    }
    let process = part
        .processes
        .first()
        .filter(|_| ids == Ids::Unique)
        .map(|process| format!("{} {}", part.program, process.pid));
    for fact in part.facts.iter_mut().filter(|fact| fact.process.is_none()) {
        fact.process.clone_from(&process);
    }
}

/// Process or thread ids. They repeat across containers, machines and `exec`, but a timeline needs them unique.
#[derive(Default)]
struct TakenIds(FxHashSet<Id>);

impl TakenIds {
    /// Takes the ids of one part, and returns new ones for those that an earlier part has.
    fn claim(&mut self, ids: impl Iterator<Item = Id>) -> FxHashMap<Id, Id> {
        let (taken, free): (FxHashSet<_>, FxHashSet<_>) = ids.partition(|id| self.0.contains(id));
        self.0.extend(free);
        let mut replace = |id: Id| (2..).map(|suffix| Id { suffix, ..id }).find(|new| self.0.insert(*new));
        taken.into_iter().filter_map(|id| Some((id, replace(id)?))).collect()
    }
}

/// Where one part goes in the merged timeline.
#[derive(Default)]
struct Placement {
    shift: Ns,
    pids: FxHashMap<Id, Id>,
    tids: FxHashMap<Id, Id>,
}

impl Placement {
    fn time(&self, time: Ns) -> Ns {
        (time + self.shift).min(MAX_TIME)
    }

    fn pid(&self, pid: Id) -> Id {
        self.pids.get(&pid).copied().unwrap_or(pid)
    }

    fn tid(&self, tid: Id) -> Id {
        self.tids.get(&tid).copied().unwrap_or(tid)
    }

    fn apply(self, part: &mut Timeline) {
        let shift = |time: &mut Ns| *time = self.time(*time);
        part.range = (self.time(part.range.0), self.time(part.range.1));
        edit_samples(part, |sample| Sample { time: self.time(sample.time), ..sample });
        for track in &mut part.tracks {
            track.tid = self.tid(track.tid);
            track.end.iter_mut().chain([&mut track.start]).for_each(shift);
        }
        for process in &mut part.processes {
            process.pid = self.pid(process.pid);
            process.end.iter_mut().chain([&mut process.start]).for_each(shift);
            process.pauses.iter_mut().flat_map(|(start, end)| [start, end]).for_each(shift);
            for allocation in &mut process.allocations {
                (allocation.time, allocation.thread) = (self.time(allocation.time), self.tid(allocation.thread));
            }
            for graph in &mut process.graphs {
                let mut points = Points::default();
                graph.points.iter().for_each(|(time, value)| points.push(self.time(time), value, &part.budget));
                (graph.start, graph.points) = (self.time(graph.start), points);
            }
        }
        edit_markers(part, move |marker, emit| self.place_marker(marker, emit));
    }

    fn place_marker(&self, marker: &Marker, emit: &mut dyn FnMut(&Marker)) {
        let values = Vec::from_iter(marker.fields().map(|(field, value)| match *value {
            Value::Time(time) => Value::Time(self.time(time)),
            Value::Id(id) => Value::Id(if field.format == Format::Process { self.pid(id) } else { self.tid(id) }),
            _ => value.clone(),
        }));
        let cause = marker.cause.map(|Cause { stack, time, thread }| Cause {
            stack,
            time: time.map(|time| self.time(time)),
            thread: thread.map(|thread| self.tid(thread)),
        });
        emit(&Marker { when: marker.when.map(|time| self.time(time)), values: &values, cause, ..*marker });
    }
}
