//! The longest time that a thread stayed blocked in each place.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::document::{Document, Thread};
use crate::cli::names::{is_standard, last_segment};
use crate::cli::samples::{self, BLOCKED, Time, UNSEEN_WAIT, off_cpu_label};
use crate::cli::terminal::{Page, duration};

/// The modules in which the profiler waits for its own threads.
const OUR_WAITERS: [&str; 3] = ["::sampler::", "::control::", "::sinks::"];

#[derive(Serialize)]
pub struct Wait<'a> {
    start_ms: f64,
    duration_ms: f64,
    thread: String,
    /// The innermost function outside the standard libraries, and what it had called in them.
    function: &'a str,
    call: Option<&'a str>,
}

/// Samples in a row that are blocked in one stack.
#[derive(Clone, Copy)]
struct Run {
    start: f64,
    ms: f64,
    stack: u32,
}

/// One for each place, or a pool of idle threads would fill the list.
pub fn longest<'a>(document: &'a Document, limit: usize) -> Vec<Wait<'a>> {
    let mut by_place = BTreeMap::new();
    for thread in &document.threads {
        for run in runs(document, thread) {
            let Some(place) = place(document, run.stack) else { continue };
            let longest = by_place.entry(place).or_insert((thread, run));
            if run.ms > longest.1.ms {
                *longest = (thread, run);
            }
        }
    }
    let mut waits = Vec::from_iter(by_place.into_iter().map(|((function, call), (thread, run))| Wait {
        start_ms: run.start,
        duration_ms: run.ms,
        thread: thread.label(),
        function,
        call,
    }));
    waits.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
    waits.truncate(limit);
    waits
}

fn runs(document: &Document, thread: &Thread) -> Vec<Run> {
    let (mut runs, mut previous) = (Vec::<Run>::new(), None);
    for sample in samples::of_thread(document, thread, Time::Wall) {
        let stack = sample.stack.filter(|_| off_cpu_label(&document.shared, sample.stack) == Some(BLOCKED));
        match (stack, runs.last_mut()) {
            (None, _) => {}
            (_, Some(run)) if stack == previous => run.ms += sample.ms,
            // A sample is at the end of the time that it stands for.
            (Some(stack), _) => runs.push(Run { start: (sample.at - sample.ms).max(0.0), ms: sample.ms, stack }),
        }
        previous = stack;
    }
    runs
}

/// `None` for time that is not known to be one wait, and for the profiler's own waits as it starts, stops or copies.
fn place<'a>(document: &'a Document, stack: u32) -> Option<(&'a str, Option<&'a str>)> {
    let code = || document.shared.walk(stack).filter(|frame| frame.address.is_some());
    // They also call the program's hooks and handlers, whose waits are the program's.
    let mut ours = code().take_while(|frame| is_standard(document, frame) || frame.function.contains("profiler::"));
    if ours.any(|frame| OUR_WAITERS.iter().any(|module| frame.function.contains(module))) {
        return None;
    }
    match code().find(|frame| !is_standard(document, frame)) {
        Some(own) => {
            let call = code().take_while(|frame| is_standard(document, frame)).last();
            Some((own.function, call.map(|call| call.function)))
        }
        None if document.shared.walk(stack).any(|frame| frame.function == UNSEEN_WAIT) => None,
        None => Some((code().next().map_or(samples::NO_STACK, |leaf| leaf.function), None)),
    }
}

pub fn show(waits: &[Wait], page: &mut Page) {
    if !waits.is_empty() {
        page.heading("Longest waits");
        let rows = waits.iter().map(|wait| {
            let call = wait.call.map_or("-", last_segment).into();
            [duration(wait.duration_ms), duration(wait.start_ms), wait.thread.clone(), call, wait.function.into()]
        });
        page.function_table(["blocked", "from", "thread", "in", "called by"], rows);
    }
}
