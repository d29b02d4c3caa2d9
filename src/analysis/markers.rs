//! Markers as occurrences with a duration, and their statistics by name.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::Ns;
use crate::profile::timeline::{Marker, Timeline, Track, When, milliseconds};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Instant,
    Finished,
    /// It runs to an edge of the timeline, so its duration is a lower bound.
    Unfinished,
}

#[derive(Clone, Copy)]
pub(crate) struct Occurrence {
    /// How many of its track's markers come before it. For a start and an end, that is the start's.
    pub row: usize,
    pub start: Ns,
    pub end: Ns,
    pub extent: Extent,
}

/// Visits each marker of `track` for which `pick` gives something, along with that. Starts and ends pair by name, newest
/// first, as they do in the viewer.
pub(crate) fn for_each_occurrence<T>(
    timeline: &Timeline,
    track: &Track,
    mut pick: impl FnMut(&Marker) -> Option<T>,
    mut visit: impl FnMut(T, Occurrence),
) -> io::Result<()> {
    let (first, last) = (track.start.max(timeline.range.0), track.end.unwrap_or(timeline.range.1));
    let mut visit =
        |picked, row, start, end: Ns, extent| visit(picked, Occurrence { row, start, end: end.max(start), extent });
    let mut open: BTreeMap<String, Vec<(T, usize, Ns)>> = BTreeMap::new();
    let mut rows = 0..;
    timeline.for_each_marker(track, |marker| {
        let Some((row, picked)) = rows.next().zip(pick(marker)) else { return };
        match marker.when {
            When::At(time) => visit(picked, row, time, time, Extent::Instant),
            When::Between(start, end) => visit(picked, row, start, end, Extent::Finished),
            When::Began(start) => open.entry(marker.name.to_owned()).or_default().push((picked, row, start)),
            When::Ended(end) => match open.get_mut(marker.name).and_then(Vec::pop) {
                Some((picked, row, start)) => visit(picked, row, start, end, Extent::Finished),
                None => visit(picked, row, first, end, Extent::Unfinished),
            },
        }
    })?;
    for (picked, row, start) in open.into_values().flatten() {
        visit(picked, row, start, last, Extent::Unfinished);
    }
    Ok(())
}

/// The durations are those of finished intervals.
#[derive(Serialize)]
pub(crate) struct Statistics {
    pub name: String,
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
    durations: Vec<Ns>,
}

/// By falling total duration, then count. Only the program's own markers count.
pub(crate) fn statistics(timeline: &Timeline) -> io::Result<Vec<Statistics>> {
    let (mut numbers, mut tallies) = (FxHashMap::<String, usize>::default(), Vec::<Tally>::new());
    for track in &timeline.tracks {
        let number_of_name = |marker: &Marker| {
            if !marker.marker_type.role.is_programs() {
                return None;
            }
            let next = numbers.len();
            Some(
                numbers
                    .get(marker.name)
                    .copied()
                    .unwrap_or_else(|| *numbers.entry(marker.name.to_owned()).or_insert(next)),
            )
        };
        for_each_occurrence(timeline, track, number_of_name, |number, occurrence| {
            if number >= tallies.len() {
                tallies.resize_with(number + 1, Tally::default);
            }
            let tally = &mut tallies[number];
            tally.count += 1;
            match occurrence.extent {
                Extent::Instant => {}
                Extent::Finished => tally.durations.push(occurrence.end - occurrence.start),
                Extent::Unfinished => tally.unfinished += 1,
            }
        })?;
    }
    let mut all = Vec::from_iter(numbers.into_iter().map(|(name, number)| {
        let Tally { count, unfinished, mut durations } = std::mem::take(&mut tallies[number]);
        let total = durations.iter().map(|&ns| i128::from(ns)).reduce(|sum, ns| sum + ns);
        let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| percentile(&mut durations, percent));
        Statistics { name, count, unfinished, total_ms: total.map(|ns| ns as f64 / 1e6), p50_ms, p99_ms, max_ms }
    }));
    let total = |one: &Statistics| one.total_ms.unwrap_or(0.0);
    all.sort_unstable_by(|a, b| total(b).total_cmp(&total(a)).then(b.count.cmp(&a.count)).then(a.name.cmp(&b.name)));
    Ok(all)
}

/// By nearest rank, so always a duration that occurred.
fn percentile(durations: &mut [Ns], percent: usize) -> Option<f64> {
    let rank = (durations.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(milliseconds(*durations.select_nth_unstable(rank).1))
}
