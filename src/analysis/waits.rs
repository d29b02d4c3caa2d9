//! The longest time that a thread stayed blocked in each place, and the places at which threads were idle.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::idle::Idle;
use super::paths::Origins;
use crate::profile::Ns;
use crate::profile::timeline::origin::Origin;
use crate::profile::timeline::{FrameKind, NO_STACK, StackId, State, Timeline, Track, milliseconds};

/// The modules in which the profiler waits for its own threads.
const OUR_WAITERS: [&str; 3] = ["::sampler::", "::control::", "::sinks::"];

#[derive(Serialize)]
pub(crate) struct Wait<'a> {
    pub start_ms: f64,
    pub duration_ms: f64,
    pub thread: String,
    /// Of all the waits at this place.
    pub total_ms: f64,
    /// The program's own innermost function, or else a dependency's, and what it had called in a library.
    pub function: &'a str,
    pub call: Option<&'a str>,
}

/// All the idle time at one place.
#[derive(Serialize)]
pub(crate) struct Parking<'a> {
    pub total_ms: f64,
    pub threads: usize,
    /// The name of the first of those.
    pub thread: &'a str,
    pub function: &'a str,
    pub call: Option<&'a str>,
}

/// Samples in a row that are blocked in one stack.
#[derive(Clone, Copy)]
struct Run {
    start: Ns,
    duration: Ns,
    stack: StackId,
}

/// One for each place, or the threads of a pool would fill the list.
pub(crate) fn longest<'a>(timeline: &'a Timeline, origins: &Origins<'a>, idle: &Idle, limit: usize) -> Vec<Wait<'a>> {
    let mut by_place = BTreeMap::new();
    let is_wait = |stack| !idle.holds(Some(stack));
    for_each_run(timeline, origins, is_wait, |track, run, place| {
        let (longest, total_ms) = by_place.entry(place).or_insert(((track, run), 0.0));
        if run.duration > longest.1.duration {
            *longest = (track, run);
        }
        *total_ms += milliseconds(run.duration);
    });
    let mut waits = Vec::from_iter(by_place.into_iter().map(|((function, call), ((track, run), total_ms))| Wait {
        start_ms: milliseconds(run.start),
        duration_ms: milliseconds(run.duration),
        thread: timeline.tracks[track].label(),
        total_ms,
        function,
        call,
    }));
    waits.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
    // A contended lock has very many short waits, and must not be missing for that.
    let most = (0..waits.len()).max_by(|&a, &b| waits[a].total_ms.total_cmp(&waits[b].total_ms));
    if let Some(most) = most.filter(|&most| most >= limit && limit > 1) {
        waits.swap(limit - 1, most);
    }
    waits.truncate(limit);
    waits
}

/// By falling time.
pub(crate) fn parkings<'a>(timeline: &'a Timeline, origins: &Origins<'a>, idle: &Idle) -> Vec<Parking<'a>> {
    let (mut by_place, mut seen) = (BTreeMap::new(), BTreeSet::new());
    let is_idle = |stack| idle.holds(Some(stack));
    for_each_run(timeline, origins, is_idle, |track, run, (function, call)| {
        let first = Parking { total_ms: 0.0, threads: 0, thread: &timeline.tracks[track].name, function, call };
        let parking = by_place.entry(function).or_insert(first);
        parking.total_ms += milliseconds(run.duration);
        parking.threads += usize::from(seen.insert((track, function)));
    });
    let mut parkings = Vec::from_iter(by_place.into_values());
    parkings.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    parkings
}

/// Visits each run whose stack is `wanted` and has a place, with the index of its track and that place.
fn for_each_run<'a>(
    timeline: &Timeline,
    origins: &Origins<'a>,
    wanted: impl Fn(StackId) -> bool,
    mut visit: impl FnMut(usize, Run, (&'a str, Option<&'a str>)),
) {
    let mut places = FxHashMap::default();
    for (index, track) in timeline.tracks.iter().enumerate() {
        for run in runs(track).into_iter().filter(|run| wanted(run.stack)) {
            if let Some(place) = *places.entry(run.stack).or_insert_with(|| place(origins, run.stack)) {
                visit(index, run, place);
            }
        }
    }
}

fn runs(track: &Track) -> Vec<Run> {
    let (mut runs, mut previous) = (Vec::<Run>::new(), None);
    for sample in track.samples.iter() {
        let stack = sample.stack.filter(|_| sample.state == State::Blocked);
        match (stack, runs.last_mut()) {
            (None, _) => {}
            (_, Some(run)) if stack == previous => run.duration = run.duration.saturating_add(sample.weight),
            (Some(stack), _) => {
                runs.push(Run { start: (sample.time - sample.weight).max(0), duration: sample.weight, stack })
            }
        }
        previous = stack;
    }
    runs
}

/// `None` for time that is not known to be one wait, and for the profiler's own waits as it starts, stops or copies.
fn place<'a>(origins: &Origins<'a>, stack: StackId) -> Option<(&'a str, Option<&'a str>)> {
    let code = || origins.walk(stack).filter(|(frame, _)| frame.kind == FrameKind::Code);
    // Our modules also call the program's hooks and handlers, whose waits are the program's.
    let mut ours = code().take_while(|(frame, it)| *it == Origin::Standard || frame.function.contains("profiler::"));
    if ours.any(|(frame, _)| OUR_WAITERS.iter().any(|module| frame.function.contains(module))) {
        return None;
    }
    let own = code().position(|(_, origin)| origin == Origin::Own);
    let name_at = |position| code().nth(position).map(|(frame, _)| frame.function);
    match own.or_else(|| code().position(|(_, origin)| origin != Origin::Standard)) {
        Some(caller) => Some((name_at(caller)?, caller.checked_sub(1).and_then(name_at))),
        None if origins.walk(stack).any(|(frame, _)| frame.kind == FrameKind::UnseenWait) => None,
        None => Some((name_at(0).unwrap_or(NO_STACK), None)),
    }
}
