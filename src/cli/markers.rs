//! Markers as occurrences with a duration, and their statistics by name.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::cli::document::{Document, Thread};

/// The sampler's record of where a thread ran.
pub const ON_CPU: &str = "On CPU";
/// The sampler's markers, in the category `Profiler`. Their durations say nothing about the program.
const SAMPLERS_OWN: [&str; 2] = [ON_CPU, "Scheduling"];

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Instant,
    Finished,
    /// It runs to an edge of the profile, so its duration is a lower bound.
    Unfinished,
}

#[derive(Clone, Copy)]
pub struct Occurrence {
    /// In the thread's marker table.
    pub row: usize,
    pub start: f64,
    pub end: f64,
    pub extent: Extent,
}

/// Whether the profiler recorded the marker, rather than the program.
pub fn is_ours(document: &Document, thread: &Thread, row: usize) -> bool {
    document.meta.categories[thread.markers.category[row] as usize]["name"] == "Profiler"
}

/// Visits each marker of `thread`. Starts and ends pair by name, newest first, as they do in the viewer.
pub fn for_each(thread: &Thread, (first, last): (f64, f64), mut visit: impl FnMut(Occurrence)) {
    let lifetime = |key| thread.rest.get(key).and_then(serde_json::Value::as_f64);
    let (first, last) =
        (lifetime("registerTime").unwrap_or(first).max(first), lifetime("unregisterTime").unwrap_or(last));
    // Another program's markers may end before they start.
    let mut visit = |marker: Occurrence| visit(Occurrence { end: marker.end.max(marker.start), ..marker });
    let markers = &thread.markers;
    let mut open: BTreeMap<u32, Vec<Occurrence>> = BTreeMap::new();
    for row in 0..markers.length {
        let (start, end) =
            (markers.start_time[row].get().unwrap_or(first), markers.end_time[row].get().unwrap_or(last));
        let unfinished = |start, end| Occurrence { row, start, end, extent: Extent::Unfinished };
        match markers.phase[row] {
            0 => visit(Occurrence { row, start, end: start, extent: Extent::Instant }),
            1 => visit(Occurrence { row, start, end, extent: Extent::Finished }),
            2 => open.entry(markers.name[row]).or_default().push(unfinished(start, last)),
            _ => visit(match open.get_mut(&markers.name[row]).and_then(Vec::pop) {
                Some(started) => Occurrence { end, extent: Extent::Finished, ..started },
                None => unfinished(first, end),
            }),
        }
    }
    open.into_values().flatten().for_each(visit);
}

/// The durations are those of finished intervals.
#[derive(Serialize)]
pub struct Statistics<'a> {
    pub name: &'a str,
    pub count: usize,
    pub unfinished: usize,
    pub total_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
}

#[derive(Default)]
struct Tally {
    count: usize,
    unfinished: usize,
    durations: Vec<f64>,
}

/// By falling total duration, then count.
pub fn statistics<'a>(document: &'a Document) -> Vec<Statistics<'a>> {
    let range = document.range();
    let mut tallies: HashMap<&str, Tally> = HashMap::new();
    for thread in &document.threads {
        for_each(thread, range, |marker| {
            let name = document.shared.string(thread.markers.name[marker.row]);
            let is_samplers = SAMPLERS_OWN.contains(&name) && is_ours(document, thread, marker.row);
            if is_samplers || (marker.extent == Extent::Instant && thread.markers.data[marker.row].is_gauge()) {
                return;
            }
            let tally = tallies.entry(name).or_default();
            tally.count += 1;
            match marker.extent {
                Extent::Instant => {}
                Extent::Finished => tally.durations.push(marker.end - marker.start),
                Extent::Unfinished => tally.unfinished += 1,
            }
        });
    }
    let mut all = Vec::from_iter(tallies.into_iter().map(|(name, Tally { count, unfinished, mut durations })| {
        let total_ms = durations.iter().copied().reduce(|sum, ms| sum + ms);
        let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| percentile(&mut durations, percent));
        Statistics { name, count, unfinished, total_ms, p50_ms, p99_ms, max_ms }
    }));
    let total = |one: &Statistics| one.total_ms.unwrap_or(0.0);
    all.sort_by(|a, b| total(b).total_cmp(&total(a)).then(b.count.cmp(&a.count)).then(a.name.cmp(b.name)));
    all
}

/// By nearest rank, so always a duration that occurred.
fn percentile(values: &mut [f64], percent: usize) -> Option<f64> {
    let rank = (values.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(*values.select_nth_unstable_by(rank, f64::total_cmp).1)
}
