//! Reads a saved profile into a timeline: one of ours, one that the viewer has saved, or samply's.
//!
//! The JSON is parsed once, as it is inflated, and never held whole. The markers' payloads are most of a large file, so
//! they go to a temporary file in a compact form, from which the timeline streams them. Every table and index is
//! checked, so that whoever uses the timeline can index without looking.

mod columns;
mod document;
mod earlier_releases;
mod facts;
mod graphs;
mod input;
mod marker_types;
mod markers;
mod payloads;
mod stacks;
mod tracks;

use std::io::Read;
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::WRITER;
use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::{Library, MAX_TIME, Role, Stacks, Timeline, milliseconds};
use document::{Document, Meta};
use markers::StoredMarkers;
use payloads::Payloads;
use stacks::StackReader;

/// The oldest is that of samply 0.13, and the newest the one that the viewer saves.
const VERSIONS: RangeInclusive<u64> = 49..=75;

/// Who wrote a file, which decides how its meanings are found.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// They are in the file, as [`meanings`](super::meanings) describes.
    WithMeanings,
    EarlierRelease,
    AnotherProgram,
}

impl Meta {
    fn origin(&self) -> Origin {
        match &self.imported_from {
            _ if self.has_meanings => Origin::WithMeanings,
            Some(writer) if writer.starts_with(WRITER) => Origin::EarlierRelease,
            _ => Origin::AnotherProgram,
        }
    }
}

/// `max_size` limits the bytes of JSON.
pub(crate) fn read(file: impl Read + Send + 'static, max_size: u64) -> Result<Timeline<'static>> {
    let budget = Rc::new(Budget::new());
    let (document, payloads) = document::parse(input::json_text(file, max_size)?, &budget)?;
    budget.check().map_err(std::io::Error::from)?;
    let timeline = to_timeline(document, payloads, &budget);
    budget.check().map_err(std::io::Error::from)?;
    timeline.context("the profile is damaged")
}

/// The JSON of a profile of any version, and its libraries, for a viewer that does the reading itself.
pub(crate) fn read_for_viewer(file: impl Read + Send + 'static, max_size: u64) -> Result<(Vec<u8>, Vec<Library>)> {
    #[derive(Deserialize)]
    struct Outline {
        meta: Option<Value>,
        #[serde(default)]
        libs: Value,
    }
    let mut json = Vec::new();
    input::json_text(file, max_size)?.read_to_end(&mut json)?;
    let Outline { meta, libs } = serde_json::from_slice(&json).map_err(document::explain)?;
    ensure!(meta.is_some(), document::NO_PROFILE);
    // Without libraries that we understand, the viewer still shows all but source and assembly.
    Ok((json, Vec::deserialize(libs).unwrap_or_default()))
}

fn to_timeline(document: Document, payloads: Payloads, budget: &Rc<Budget>) -> Result<Timeline<'static>> {
    let Document { meta, libs, shared, mut threads, counters, .. } = document;
    let mut meta = meta.context(document::NO_PROFILE)?;
    ensure!(!threads.is_empty(), "it has no threads");
    ensure!(meta.interval > 0.0, "meta.interval is not positive");
    let interval = nanoseconds(meta.interval).context("meta.interval is out of range")?.max(1);
    // No date is 30,000 years from 1970.
    ensure!(meta.start_time.abs() <= 1e15, "meta.startTime is out of range");

    let mut stacks = Stacks::new(budget);
    stacks.libraries = libs;
    if meta.origin() != Origin::WithMeanings {
        stacks.libraries.iter_mut().for_each(|library| library.is_main_program = library.name == meta.product);
    }
    let mut stack_reader = StackReader::new(&meta, &shared, &mut stacks)?;
    let mut stack_ids = Vec::new();
    for (index, thread) in threads.iter().enumerate() {
        stack_ids.push(stack_reader.of_thread(thread, &mut stacks).with_context(|| format!("threads[{index}]"))?);
    }
    let categories = stack_reader.finish();

    let (mut processes, tracks) = tracks::read(&meta, &mut threads, &stack_ids, &mut stacks, budget)?;
    let markers = StoredMarkers::new(&meta, shared.string_array, threads, stack_ids, categories, payloads)?;
    graphs::read_gauges(&markers, &tracks, &stacks, &mut processes, budget)?;
    graphs::read_counters(counters, &tracks, &mut processes, budget)?;

    let range = match (meta.profiling_start_time, meta.profiling_end_time) {
        (Some(start), Some(end)) => (time("meta", start)?, time("meta", end)?),
        _ => {
            let sample_times = tracks.iter().flat_map(|track| track.samples.iter()).map(|sample| sample.time);
            let times = sample_times.chain(markers.times()).map(|time| (time, time));
            times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
        }
    };
    ensure!(range.0 <= range.1, "meta.profilingEndTime is before its start");
    for pause in processes.iter_mut().flat_map(|process| &mut process.pauses) {
        *pause = (pause.0.max(range.0.min(pause.1)), pause.1.min(range.1.max(pause.0)));
    }
    Ok(Timeline {
        facts: facts::read(&mut meta, &stacks.libraries),
        program: meta.product,
        start_unix_ms: meta.start_time,
        range,
        interval,
        system: meta.oscpu,
        is_symbolicated: meta.symbolicated != Some(false),
        processes,
        tracks,
        stacks,
        other_facts: meta.other,
        markers: Box::new(move |key, wanted, visit| {
            markers.for_each(key, |role| role != Role::GaugePoint && wanted(role), visit)
        }),
        budget: budget.clone(),
    })
}

/// `None` if it is out of range.
fn nanoseconds(ms: f64) -> Option<Ns> {
    (ms.abs() <= milliseconds(MAX_TIME)).then(|| (ms * 1e6).round() as Ns)
}

/// `place` is where in the file the time stands.
fn time(place: &str, ms: f64) -> Result<Ns> {
    nanoseconds(ms).with_context(|| format!("{place} has the time {ms:?}, which is out of range"))
}

/// The item at `index`, which stands in the column `place`.
fn item<'a, T>(place: &str, items: &'a [T], index: u32) -> Result<&'a T> {
    check_index(place, index, items.len()).map(|()| &items[index as usize])
}

fn check_index(place: &str, index: u32, len: usize) -> Result<()> {
    if index as usize >= len {
        bail!("{place} has the index {index}, which is out of range (there are {len})");
    }
    Ok(())
}

/// `columns` are the lengths of those that the table has.
fn check_lengths(table: &str, length: usize, columns: impl IntoIterator<Item = usize>) -> Result<()> {
    match columns.into_iter().find(|&found| found != length) {
        Some(found) => bail!("{table} has the length {length}, but a column of {found}"),
        None => Ok(()),
    }
}
