//! `profiler merge`

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cli::document::{Document, Edit, Meta, Object, Reader, Rewritten, Schema, Tables, Text, plain};
use crate::cli::output::Output;
use crate::cli::terminal::with_progress;

/// Put several profiles on one timeline
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler merge client.json.gz server.json.gz -o both.json.gz")]
pub struct Merge {
    /// The profiles
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the result
    #[arg(short, long, value_name = "FILE", default_value = "merged.json.gz")]
    output: PathBuf,
    #[command(flatten)]
    reader: Reader,
}

impl Merge {
    pub fn run(self) -> Result<()> {
        let output = Output::new(self.output, &self.files)?;
        let texts = self.files.iter().map(|file| self.reader.read(file)).collect::<Result<Vec<_>>>()?;
        let documents = texts.iter().map(Text::parse).collect::<Result<_>>()?;
        output.write_json(&with_progress("Merging", || merge(documents))?)
    }
}

/// The first document names the result.
pub fn merge(documents: Vec<Document>) -> Result<Rewritten> {
    let first = &documents.first().context("there is nothing to merge")?.meta;
    let metas = || documents.iter().map(|document| &document.meta);
    let mut meta = Meta {
        start_time: metas().map(|meta| meta.start_time).fold(f64::MAX, f64::min),
        interval: metas().map(|meta| meta.interval).fold(f64::MAX, f64::min),
        profiling_start_time: None,
        profiling_end_time: None,
        marker_schema: Vec::new(),
        extra: Vec::new(),
        initial_visible_threads: None,
        ..first.clone()
    };
    let several = documents.len() > 1;
    let (mut tables, mut threads, mut counters) = (Tables::default(), Vec::new(), Vec::new());
    let (mut pids, mut tids, mut schemas) = (Ids::default(), Ids::default(), SchemaSet::default());
    for mut document in documents {
        let placement = Placement {
            shift: document.meta.start_time - meta.start_time,
            pids: pids.claim(document.threads.iter().map(|thread| thread.pid.clone())),
            tids: tids.claim(document.threads.iter().map(|thread| plain(&thread.tid))),
            schemas: document.meta.marker_schema.iter().map(|one| (one.name.clone(), schemas.add(one))).collect(),
        };
        let (start, end) = document.range();
        let (start, end) = (start + placement.shift, end + placement.shift);
        meta.profiling_start_time = Some(meta.profiling_start_time.map_or(start, |known| known.min(start)));
        meta.profiling_end_time = Some(meta.profiling_end_time.map_or(end, |known| known.max(end)));

        tables.absorb(&mut document, &placement)?;
        placement.move_tracks(&mut document, meta.interval, (start, end), several);

        let Document { meta: own, threads: own_threads, counters: own_counters, .. } = document;
        let visible = own.initial_visible_threads.unwrap_or_else(|| (0..own_threads.len()).collect());
        meta.initial_visible_threads.get_or_insert_default().extend(visible.iter().map(|index| index + threads.len()));
        for mut section in own.extra {
            if several {
                section.label = format!("{} ({} {})", section.label, own.product, own_threads[0].pid);
            }
            meta.extra.push(section);
        }
        for mut counter in own_counters {
            counter.main_thread_index += threads.len();
            counters.push(counter);
        }
        threads.extend(own_threads);
    }
    meta.marker_schema = schemas.all;
    Ok(tables.finish(meta, threads, counters))
}

/// Process or thread ids. They repeat across containers, machines and `exec`, but the viewer needs them unique.
#[derive(Default)]
struct Ids(HashSet<String>);

impl Ids {
    /// Gives new names to those ids of one profile that an earlier profile has.
    fn claim(&mut self, ids: impl Iterator<Item = String>) -> HashMap<String, String> {
        let (taken, free): (HashSet<_>, _) = ids.partition(|id| self.0.contains(id));
        self.0.extend(free);
        let mut rename =
            |id: String| (2..).map(|n| format!("{id}.{n}")).find(|new| self.0.insert(new.clone())).map(|new| (id, new));
        taken.into_iter().filter_map(&mut rename).collect()
    }
}

#[derive(Default)]
struct SchemaSet {
    all: Vec<Schema>,
    by_name: HashMap<String, usize>,
}

impl SchemaSet {
    /// Returns the schema's name in the merged profile, which differs if another schema has its own.
    fn add(&mut self, schema: &Schema) -> String {
        let mut schema = schema.clone();
        let (original, mut attempt) = (schema.name.clone(), 1);
        while let Some(&known) = self.by_name.get(&schema.name) {
            if self.all[known] == schema {
                return schema.name;
            }
            attempt += 1;
            schema.name = format!("{original}-{attempt}");
        }
        self.by_name.insert(schema.name.clone(), self.all.len());
        self.all.push(schema.clone());
        schema.name
    }
}

/// Where one profile goes in the merged one.
struct Placement {
    shift: f64,
    pids: HashMap<String, String>,
    tids: HashMap<String, String>,
    schemas: HashMap<String, String>,
}

fn rename(value: Option<&mut Value>, names: &HashMap<String, String>) {
    if let Some(value) = value
        && let Some(new) = names.get(&plain(value))
    {
        *value = new.as_str().into();
    }
}

impl Placement {
    fn shift(&self, time: Option<&mut Value>) {
        if let Some(time) = time
            && let Some(ms) = time.as_f64()
        {
            *time = (ms + self.shift).into();
        }
    }

    fn move_tracks(&self, document: &mut Document, interval: f64, (start, end): (f64, f64), several: bool) {
        let new_pid = |pid: &String| self.pids.get(pid).unwrap_or(pid).clone();
        for thread in &mut document.threads {
            thread.pid = new_pid(&thread.pid);
            rename(Some(&mut thread.tid), &self.tids);

            let (samples, markers) = (&mut thread.samples, &mut thread.markers);
            if samples.weight_type == "samples" && document.meta.interval != interval {
                let weights = (0..samples.length).map(|row| samples.milliseconds(row, document.meta.interval));
                (samples.weight, samples.weight_type) = (Some(weights.collect()), "tracing-ms".into());
            }
            let sample_times = thread.native_allocations.iter_mut().chain([samples]).flat_map(|table| &mut table.time);
            let marker_times = markers.start_time.iter_mut().chain(&mut markers.end_time).map(|time| &mut time.0);
            sample_times.chain(marker_times).for_each(|time| *time += self.shift);

            for key in ["processStartupTime", "processShutdownTime", "registerTime", "unregisterTime"] {
                self.shift(thread.rest.get_mut(key));
            }
            // Or its unfinished spans would seem to last as long as the other processes.
            if several && thread.rest.get("unregisterTime").is_none_or(Value::is_null) {
                let registered = thread.rest.get("registerTime").and_then(Value::as_f64).unwrap_or(start);
                thread.rest.insert("unregisterTime".into(), end.max(registered).into());
            }
            for range in thread.rest.get_mut("pausedRanges").and_then(Value::as_array_mut).into_iter().flatten() {
                self.shift(range.get_mut("startTime"));
                self.shift(range.get_mut("endTime"));
            }
            let allocators = thread.native_allocations.as_mut().and_then(|table| table.rest.get_mut("threadId"));
            for tid in allocators.and_then(Value::as_array_mut).into_iter().flatten() {
                rename(Some(tid), &self.tids);
            }
        }
        for counter in &mut document.counters {
            counter.pid = new_pid(&counter.pid);
            self.shift(counter.samples.get_mut("timeDeltas").and_then(|deltas| deltas.get_mut(0)));
            for time in counter.samples.get_mut("time").and_then(Value::as_array_mut).into_iter().flatten() {
                self.shift(Some(time));
            }
        }
    }
}

impl Edit for Placement {
    fn marker(&self, _name: &mut Cow<str>, data: &mut Object, schema: Option<&Schema>) {
        rename(data.get_mut("type"), &self.schemas);
        if let Some(cause) = data.get_mut("cause") {
            self.shift(cause.get_mut("time"));
            rename(cause.get_mut("tid"), &self.tids);
        }
        for field in schema.iter().flat_map(|schema| &schema.fields) {
            let value = data.get_mut(&field.key);
            match field.format.as_str() {
                Some("time") => self.shift(value),
                Some("tid") => rename(value, &self.tids),
                Some("pid") => rename(value, &self.pids),
                _ => {}
            }
        }
    }
}
