//! The longest time that a thread stayed blocked in each place.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::Ns;
use crate::profile::timeline::names::is_standard;
use crate::profile::timeline::{FrameKind, NO_STACK, StackId, Stacks, State, Timeline, Track, milliseconds};

/// The modules in which the profiler waits for its own threads.
const OUR_WAITERS: [&str; 3] = ["::sampler::", "::control::", "::sinks::"];

#[derive(Serialize)]
pub(crate) struct Wait<'a> {
    pub start_ms: f64,
    pub duration_ms: f64,
    pub thread: String,
    /// The innermost function outside the standard libraries, and what it had called in them.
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

/// One for each place, or a pool of idle threads would fill the list.
pub(crate) fn longest<'a>(timeline: &'a Timeline, limit: usize) -> Vec<Wait<'a>> {
    let (mut by_place, mut places) = (BTreeMap::new(), FxHashMap::default());
    for track in &timeline.tracks {
        for run in runs(track) {
            let Some(place) = *places.entry(run.stack).or_insert_with(|| place(&timeline.stacks, run.stack)) else {
                continue;
            };
            let longest = by_place.entry(place).or_insert((track, run));
            if run.duration > longest.1.duration {
                *longest = (track, run);
            }
        }
    }
    let mut waits = Vec::from_iter(by_place.into_iter().map(|((function, call), (track, run))| Wait {
        start_ms: milliseconds(run.start),
        duration_ms: milliseconds(run.duration),
        thread: track.label(),
        function,
        call,
    }));
    waits.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
    waits.truncate(limit);
    waits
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
fn place(stacks: &Stacks, stack: StackId) -> Option<(&str, Option<&str>)> {
    let code = || stacks.walk(stack).filter(|frame| frame.kind == FrameKind::Code);
    // Our modules also call the program's hooks and handlers, whose waits are the program's.
    let mut ours = code().take_while(|frame| is_standard(stacks, frame) || frame.function.contains("profiler::"));
    if ours.any(|frame| OUR_WAITERS.iter().any(|module| frame.function.contains(module))) {
        return None;
    }
    match code().find(|frame| !is_standard(stacks, frame)) {
        Some(own) => {
            let call = code().take_while(|frame| is_standard(stacks, frame)).last();
            Some((own.function, call.map(|call| call.function)))
        }
        None if stacks.walk(stack).any(|frame| frame.kind == FrameKind::UnseenWait) => None,
        None => Some((code().next().map_or(NO_STACK, |leaf| leaf.function), None)),
    }
}
