//! Markers as occurrences with a duration, and their statistics.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::condition::Condition;
use super::slowest::{spell, to_json};
use crate::profile::Ns;
use crate::profile::timeline::{Marker, Timeline, Track, Value, When, milliseconds};

/// The group of the markers that lack the field.
const NO_VALUE: &str = "(none)";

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
                None => visit(picked, row, first.min(end), end, Extent::Unfinished),
            },
        }
    })?;
    for (picked, row, start) in open.into_values().flatten() {
        visit(picked, row, start, last, Extent::Unfinished);
    }
    Ok(())
}

/// Which markers count.
#[derive(Clone)]
pub(crate) struct Filter<'a> {
    /// Without one, all of the program's own markers do.
    pub name: Option<&'a str>,
    pub conditions: &'a [Condition],
    /// A marker that reaches into them counts whole.
    pub times: RangeInclusive<Ns>,
}

impl Filter<'_> {
    pub const ALL: Self = Self { name: None, conditions: &[], times: Ns::MIN..=Ns::MAX };

    /// Visits each occurrence on `track` that counts, along with what `read` makes of its marker.
    pub fn for_each<T>(
        &self,
        timeline: &Timeline,
        track: &Track,
        mut read: impl FnMut(&Marker) -> T,
        mut visit: impl FnMut(T, Occurrence),
    ) -> io::Result<()> {
        // Starts and ends must be paired before any is left out, as only the start has the fields.
        let pick = |marker: &Marker| {
            let has_name = self.name.map_or(marker.marker_type.role.is_programs(), |name| marker.name == name);
            let meets = |it: &Condition| marker.value(&it.key).is_some_and(|value| it.accepts(value));
            has_name.then(|| self.conditions.iter().all(meets).then(|| read(marker)))
        };
        for_each_occurrence(timeline, track, pick, |read, occurrence| {
            if let Some(read) = read
                && occurrence.start <= *self.times.end()
                && occurrence.end >= *self.times.start()
            {
                visit(read, occurrence);
            }
        })
    }
}

/// The durations are those of finished intervals.
#[derive(Serialize)]
pub(crate) struct Statistics {
    pub name: String,
    /// The value of the field that the markers are grouped by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub count: usize,
    pub unfinished: usize,
    pub total_ms: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    #[serde(skip)]
    pub finished: usize,
    /// The standard error of the median, going by how the durations near it are spread.
    #[serde(skip)]
    pub p50_error_ms: f64,
}

#[derive(Default)]
struct Tally {
    count: usize,
    unfinished: usize,
    durations: Vec<Ns>,
}

/// For each name, or each name and value of the field `group_by`. By falling total duration, then count.
pub(crate) fn statistics(timeline: &Timeline, filter: &Filter, group_by: Option<&str>) -> io::Result<Vec<Statistics>> {
    // For each name and each value, the index of its tally.
    let mut numbers = FxHashMap::<String, FxHashMap<Option<String>, usize>>::default();
    let (mut count, mut tallies) = (0, Vec::<Tally>::new());
    for track in &timeline.tracks {
        let number_of_group = |marker: &Marker| {
            let value = group_by.map(|key| match marker.value(key) {
                None | Some(Value::Null) => NO_VALUE.to_owned(),
                Some(value) => spell(&to_json(value)),
            });
            if let Some(&number) = numbers.get(marker.name).and_then(|values| values.get(&value)) {
                return number;
            }
            numbers.entry(marker.name.to_owned()).or_default().insert(value, count);
            count += 1;
            count - 1
        };
        filter.for_each(timeline, track, number_of_group, |number, occurrence| {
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
    let mut all = Vec::new();
    for (name, values) in numbers {
        // A name that never has the field would only repeat its row of the usual table.
        if values.keys().all(|value| value.as_deref() == Some(NO_VALUE)) {
            continue;
        }
        for (value, number) in values {
            let tally = tallies.get_mut(number).map(std::mem::take).filter(|tally| tally.count != 0);
            all.extend(tally.map(|tally| tally.sum_up(name.clone(), value)));
        }
    }
    let total = |one: &Statistics| one.total_ms.unwrap_or(0.0);
    all.sort_unstable_by(|a, b| {
        total(b).total_cmp(&total(a)).then(b.count.cmp(&a.count)).then((&a.name, &a.value).cmp(&(&b.name, &b.value)))
    });
    Ok(all)
}

impl Tally {
    fn sum_up(self, name: String, value: Option<String>) -> Statistics {
        let Self { count, unfinished, mut durations } = self;
        let total_ms = durations.iter().map(|&ns| i128::from(ns)).reduce(|sum, ns| sum + ns).map(|ns| ns as f64 / 1e6);
        let finished = durations.len();
        let mut at_rank = |rank: usize| {
            (finished != 0).then(|| milliseconds(*durations.select_nth_unstable(rank.clamp(1, finished) - 1).1))
        };
        // Percentiles are by nearest rank, so each is a duration that occurred.
        let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| at_rank((finished * percent).div_ceil(100)));
        // The median's rank is binomial, with a standard deviation of √n / 2. These ranks are two of those away.
        let (middle, reach) = (finished.div_ceil(2), finished.isqrt());
        let spread = at_rank(middle + reach).zip(at_rank(middle.saturating_sub(reach))).map(|(high, low)| high - low);
        let p50_error_ms = spread.unwrap_or(0.0) / 4.0;
        Statistics { name, value, count, unfinished, total_ms, p50_ms, p99_ms, max_ms, finished, p50_error_ms }
    }
}
