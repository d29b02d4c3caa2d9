//! `report --by thread` and `--by cpu`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::{Report, function_table};
use crate::cli::WrongCall;
use crate::cli::document::{Document, Schemas, Thread};
use crate::cli::markers::{self, ON_CPU};
use crate::cli::samples::{self, CallTree, FunctionTime, Time, Weights};
use crate::cli::terminal::{Page, Show, duration, percent};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum By {
    Thread,
    Cpu,
}

#[derive(Serialize)]
pub struct Groups<'a> {
    time: Time,
    total_ms: f64,
    groups: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    name: String,
    total_ms: f64,
    functions: Vec<FunctionTime<'a>>,
    omitted_functions: usize,
}

pub fn split<'a>(document: &'a Document, by: By, options: &Report) -> Result<Groups<'a>> {
    let weights = match by {
        By::Thread => by_thread(document, options.time),
        By::Cpu => {
            ensure!(options.time == Time::Cpu, WrongCall("only `--time cpu` can be split by CPU".into()));
            by_cpu(document)?
        }
    };
    let groups = Vec::from_iter(weights.into_iter().map(|(name, weights)| {
        let mut functions = CallTree::new(&document.shared, &weights).functions();
        Group { name, total_ms: weights.total(), omitted_functions: options.select(&mut functions), functions }
    }));
    Ok(Groups { time: options.time, total_ms: groups.iter().map(|group| group.total_ms).sum(), groups })
}

fn by_thread(document: &Document, time: Time) -> Vec<(String, Weights)> {
    let threads = document.threads.iter();
    let mut groups: Vec<(_, Weights)> =
        threads.map(|thread| (thread.label(), samples::of_thread(document, thread, time).collect())).collect();
    groups.sort_by(|(_, a), (_, b)| b.total().total_cmp(&a.total()));
    groups
}

fn by_cpu(document: &Document) -> Result<Vec<(String, Weights)>> {
    let (schemas, range) = (Schemas::new(&document.meta.marker_schema), document.range());
    let mut groups: BTreeMap<Option<u64>, Weights> = BTreeMap::new();
    for thread in &document.threads {
        let stays = stays(document, thread, &schemas, range)?;
        for sample in samples::of_thread(document, thread, Time::Cpu) {
            let stay = stays[..stays.partition_point(|stay| stay.start <= sample.at)].last();
            groups.entry(stay.filter(|stay| sample.at <= stay.end).map(|stay| stay.cpu)).or_default().add(sample);
        }
    }
    let unknown = groups.remove(&None).map(|weights| ("CPU unknown".to_owned(), weights));
    ensure!(!groups.is_empty(), "the profile has no samples with a known CPU; was sampling off?");
    let known = groups.into_iter().filter_map(|(cpu, weights)| Some((format!("CPU {}", cpu?), weights)));
    Ok(known.chain(unknown).collect())
}

/// A time that a thread spent on one CPU.
struct Stay {
    start: f64,
    end: f64,
    cpu: u64,
}

fn stays(document: &Document, thread: &Thread, schemas: &Schemas, range: (f64, f64)) -> Result<Vec<Stay>> {
    let mut found = Vec::new();
    markers::for_each(thread, range, |marker| {
        if document.shared.string(thread.markers.name[marker.row]) == ON_CPU {
            found.push(marker);
        }
    });
    let mut stays = Vec::new();
    for marker in found {
        let (data, _) = schemas.decode(&thread.markers.data[marker.row], &document.shared)?;
        let cpu = data.get("cpu").and_then(Value::as_u64);
        stays.extend(cpu.map(|cpu| Stay { start: marker.start, end: marker.end, cpu }));
    }
    stays.sort_by(|a, b| a.start.total_cmp(&b.start));
    Ok(stays)
}

impl Show for Groups<'_> {
    fn show(&self, page: &mut Page) {
        for Group { name, total_ms, functions, omitted_functions } in &self.groups {
            let (time, share) = (self.time.name(), percent(*total_ms, self.total_ms));
            if functions.is_empty() && *omitted_functions == 0 {
                page.heading(format_args!("{name}: no samples of {time}"));
                continue;
            }
            page.heading(format_args!("{name}: {} of {time} ({share})", duration(*total_ms)));
            function_table(page, functions, *total_ms);
            page.omitted(*omitted_functions);
        }
    }
}
