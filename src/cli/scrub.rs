//! `profiler scrub`
//!
//! Works by keeping what is known to come from the program's code, so that text of a new kind is removed.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::cli::document::{Document, Edit, Frame, Meta, Object, Reader, Schema, Schemas, Tables, plain};
use crate::cli::output::Output;
use crate::cli::samples::{BLOCKED, STOPPED, UNSEEN_WAIT, WAITING};
use crate::cli::terminal::with_progress;

const SCRUBBED: &str = "[scrubbed]";
#[rustfmt::skip]
const KEPT_META: &[&str] = &[
    "version", "processType", "stackwalk", "symbolicated", "sampleUnits", "initialSelectedThreads",
    "keepProfileThreadOrder", "usesOnlyOneStackType", "sourceCodeIsNotOnSearchfox", "physicalCPUs", "logicalCPUs",
    "oscpu", "importedFrom",
];

/// Remove run-time strings, paths and sources, for sharing
///
/// Times, numbers, function names, and names that are literals in the program stay.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler scrub profile.json.gz -o public.json.gz")]
pub struct Scrub {
    /// The profile
    file: PathBuf,
    /// Where to write the result [default: NAME.scrubbed.json.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the names of threads, gauges and counters
    #[arg(long)]
    keep_track_names: bool,
    #[command(flatten)]
    reader: Reader,
}

impl Scrub {
    pub fn run(self) -> Result<()> {
        let output = Output::named_after(&self.file, "scrubbed.json.gz", self.output)?;
        let text = self.reader.read(&self.file)?;
        let mut document = text.parse()?;
        let scrubbed = with_progress("Scrubbing", || {
            let scrubber =
                Scrubber { literal_names: literal_names(&document)?, keep_track_names: self.keep_track_names };
            scrub_meta(&mut document.meta);
            for lib in &mut document.libs {
                for path in [&mut lib.name, &mut lib.debug_name, &mut lib.path, &mut lib.debug_path] {
                    *path = file_name(path).to_owned();
                }
            }
            if !self.keep_track_names {
                scrub_track_names(&mut document);
            }
            Tables::rewrite(document, &scrubber)
        })?;
        output.write_json(&scrubbed)
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

fn has_run_time_name(schema: Option<&Schema>) -> bool {
    schema.is_some_and(|schema| schema.name.starts_with("dyn"))
}

/// Whether a gauge's name is a literal is not recorded. Each has a schema of its own.
fn is_gauge(schema: &Schema) -> bool {
    schema.name.starts_with("gauge")
}

fn literal_names(document: &Document) -> Result<HashSet<String>> {
    let schemas = Schemas::new(&document.meta.marker_schema);
    let mut names = HashSet::new();
    for markers in document.threads.iter().map(|thread| &thread.markers) {
        for (&name, payload) in markers.name.iter().zip(&markers.data) {
            if names.contains(&name) {
                continue;
            }
            let (_, schema) = schemas.decode(payload, &document.shared)?;
            if !has_run_time_name(schema) && !schema.is_some_and(is_gauge) {
                names.insert(name);
            }
        }
    }
    Ok(names.into_iter().map(|name| document.shared.string(name).to_owned()).collect())
}

fn scrub_meta(meta: &mut Meta) {
    meta.product = file_name(&meta.product).to_owned();
    meta.rest.retain(|key, _| KEPT_META.contains(&key.as_str()));
    for schema in &mut meta.marker_schema {
        // It holds the call site's path.
        schema.rest.remove("description");
    }
    for section in &mut meta.extra {
        // The entry stays, so that a reader still sees that there was a warning.
        for entry in &mut section.entries {
            let is_own_text = section.label.starts_with("Sampler") && !plain(&entry.value).contains('/');
            if !is_own_text {
                scrub_text(&mut entry.value);
            }
        }
    }
}

fn scrub_track_names(document: &mut Document) {
    for (index, thread) in document.threads.iter_mut().enumerate() {
        let is_main = thread.rest.get("isMainThread") == Some(&Value::Bool(true));
        thread.name = if is_main { "main".into() } else { format!("thread {index}") };
        thread.rest.insert("processName".into(), format!("process {}", thread.pid).into());
    }
    for (index, counter) in document.counters.iter_mut().enumerate() {
        counter.name = format!("counter {index}");
        counter.rest.insert("description".into(), "".into());
        if let Some(display) = counter.rest.get_mut("display") {
            relabel(display, &counter.name);
        }
    }
}

fn relabel(value: &mut Value, name: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| relabel(item, name)),
        Value::Object(members) => members.iter_mut().for_each(|(key, member)| match key.as_str() {
            "label" => *member = name.into(),
            _ => relabel(member, name),
        }),
        _ => {}
    }
}

fn scrub_text(value: &mut Value) {
    match value {
        Value::String(text) => *text = SCRUBBED.into(),
        Value::Array(items) => items.iter_mut().for_each(scrub_text),
        Value::Object(_) => *value = SCRUBBED.into(),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

struct Scrubber {
    literal_names: HashSet<String>,
    keep_track_names: bool,
}

impl Edit for Scrubber {
    fn frame(&self, frame: Frame, emit: &mut dyn FnMut(Frame)) {
        let function = match frame.function {
            name if frame.address.is_some() || frame.lib.is_some() => name,
            name if [BLOCKED, WAITING, STOPPED, UNSEEN_WAIT, "[running, not sampled]"].contains(&name)
                || self.literal_names.contains(name) =>
            {
                name
            }
            name if name.starts_with("[stack cut") => "[stack cut]",
            _ => SCRUBBED,
        };
        emit(Frame { function, file: frame.file.map(file_name), source: None, ..frame });
    }

    fn marker(&self, name: &mut Cow<str>, data: &mut Object, schema: Option<&Schema>) {
        if has_run_time_name(schema) {
            *name = SCRUBBED.into();
        } else if let Some(gauge) = schema.filter(|schema| is_gauge(schema) && !self.keep_track_names) {
            *name = gauge.name.clone().into();
        }
        for (key, value) in data.iter_mut().filter(|(key, _)| !["type", "cause"].contains(&key.as_str())) {
            let field = schema.and_then(|schema| schema.fields.iter().find(|field| field.key == *key));
            let keep = match (field.and_then(|field| field.format.as_str()), value.as_str()) {
                (Some("flow-id" | "terminating-flow-id" | "tid" | "pid"), _) => true,
                (Some("string" | "unique-string" | "sanitized-string" | "file-path" | "url") | None, _) => false,
                // NaN and long integers are spelled out.
                (Some(_), text) => text.is_some_and(|text| text.parse::<f64>().is_ok()),
            };
            if !keep {
                scrub_text(value);
            }
        }
    }
}
