//! The file as it is written, in any of the versions that we read. A member that only some have is optional.

use std::io::{self, BufReader, Read};
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::VERSIONS;
use super::columns::{Index, NumberColumn, ParseState, StoredId, StringColumn, TimeColumn};
use super::payloads::{PayloadColumn, Payloads};
use crate::buffer::budget::Budget;
use crate::profile::timeline::{JsonObject, Library};

pub(super) const NO_PROFILE: &str = "it is JSON, but not a profile: meta.preprocessedProfileVersion is missing";
pub(super) const CONVERT_IN_VIEWER: &str =
    "load it at https://profiler.firefox.com, and use the file that its Download button saves";

pub(super) fn parse(json: impl Read, budget: &Rc<Budget>) -> Result<(Document, Payloads)> {
    let parse = || serde_json::from_reader::<_, Document>(BufReader::with_capacity(64 << 10, json));
    let (parsed, state) = ParseState::during(budget, parse);
    if let Some(reason) = state.refusal {
        bail!(reason);
    }
    let document = parsed.map_err(explain)?;
    if document.meta.is_none() {
        bail!(NO_PROFILE);
    }
    Ok((document, state.payloads))
}

pub(super) fn explain(error: serde_json::Error) -> anyhow::Error {
    use serde_json::error::Category;
    match error.classify() {
        Category::Io => io::Error::from(error).into(),
        Category::Eof => anyhow!("the file is cut short: its JSON ends early"),
        Category::Syntax => anyhow!("it is not valid JSON: {error}"),
        Category::Data => anyhow!("the profile is damaged: {error}"),
    }
}

/// Ends the parse of a file that is not for us. The rest of it would fail at whichever member differs first, which
/// would say little.
fn refuse<'de, D: Deserializer<'de>, T>(reason: String) -> Result<T, D::Error> {
    ParseState::with(|state| state.refusal = Some(reason));
    Err(D::Error::custom("refused"))
}

fn refuse_chrome_trace<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    refuse::<D, _>(format!("it is a Chrome trace; {CONVERT_IN_VIEWER}"))
}

fn meta_of_known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Meta>, D::Error> {
    let meta = Value::deserialize(deserializer)?;
    let (first, last) = (VERSIONS.start(), VERSIONS.end());
    let unknown = |version: u64| format!("it has format version {version}, and this command reads {first} to {last}");
    match meta["preprocessedProfileVersion"].as_u64() {
        Some(version) if version < *first => refuse::<D, _>(format!("{}; {CONVERT_IN_VIEWER}", unknown(version))),
        Some(version) if version > *last => refuse::<D, _>(format!(
            "{}; install a newer release of the command or, if the viewer saved this file, use the original. \
             `profiler open` shows any version",
            unknown(version)
        )),
        None if meta["version"].is_u64() && meta["preprocessedProfileVersion"].is_null() => {
            refuse::<D, _>(format!("it is a Gecko profile; {CONVERT_IN_VIEWER}"))
        }
        None if meta["preprocessedProfileVersion"].is_null() => refuse::<D, _>(NO_PROFILE.to_owned()),
        _ => Meta::deserialize(meta).map(Some).map_err(|error| D::Error::custom(format!("meta: {error}"))),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Document {
    #[serde(deserialize_with = "meta_of_known_version")]
    pub meta: Option<Meta>,
    pub libs: Vec<Library>,
    pub shared: Shared,
    pub threads: Vec<Thread>,
    pub counters: Vec<Counter>,
    #[serde(rename = "traceEvents", deserialize_with = "refuse_chrome_trace")]
    _trace_events: (),
}

/// Times are milliseconds after `start_time`, which is in milliseconds since 1970.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Meta {
    #[serde(rename = "preprocessedProfileVersion")]
    _version: u64,
    pub product: String,
    pub interval: f64,
    pub start_time: f64,
    pub profiling_start_time: Option<f64>,
    pub profiling_end_time: Option<f64>,
    pub categories: Vec<Category>,
    #[serde(default)]
    pub marker_schema: Vec<JsonObject>,
    #[serde(default)]
    pub extra: Vec<Section>,
    pub initial_visible_threads: Option<Vec<u32>>,
    pub initial_selected_threads: Option<Vec<u32>>,
    pub sample_units: Option<Value>,
    pub symbolicated: Option<bool>,
    pub oscpu: Option<String>,
    pub imported_from: Option<String>,
    #[serde(default)]
    pub has_meanings: bool,
    #[serde(flatten)]
    pub other: JsonObject,
}

#[derive(Deserialize)]
pub(super) struct Category {
    pub name: String,
    pub color: Option<String>,
    #[serde(default)]
    pub subcategories: Vec<String>,
    #[serde(default)]
    pub meanings: JsonObject,
}

#[derive(Deserialize)]
pub(super) struct Section {
    pub label: String,
    pub process: Option<String>,
    pub entries: Vec<Entry>,
}

#[derive(Deserialize)]
pub(super) struct Entry {
    pub label: String,
    pub format: Value,
    pub value: Value,
    pub meaning: Option<String>,
    pub library: Option<String>,
}

/// The strings have been shared by all threads since version 56, the sources since 58, and the rest since 60.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Shared {
    pub string_array: Option<StringColumn>,
    pub sources: Sources,
    pub stack_table: Option<StackTable>,
    pub frame_table: FrameTable,
    pub func_table: FuncTable,
    pub resource_table: ResourceTable,
    pub native_symbols: NativeSymbols,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Thread {
    pub name: String,
    pub pid: StoredId,
    pub tid: StoredId,
    pub is_main_thread: bool,
    pub process_name: Option<String>,
    pub process_startup_time: Option<f64>,
    pub process_shutdown_time: Option<f64>,
    pub register_time: Option<f64>,
    pub unregister_time: Option<f64>,
    pub paused_ranges: Vec<PausedRange>,
    pub samples: Option<Box<Samples>>,
    pub native_allocations: Option<Box<Samples>>,
    pub markers: Markers,
    pub string_array: Option<StringColumn>,
    pub stack_table: Option<Box<StackTable>>,
    pub frame_table: Option<Box<FrameTable>>,
    pub func_table: Option<Box<FuncTable>>,
    pub resource_table: Option<Box<ResourceTable>>,
    pub native_symbols: Option<Box<NativeSymbols>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PausedRange {
    pub start_time: Option<f64>,
    pub end_time: Option<f64>,
}

/// The table of a thread's samples or allocations, or of a counter's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Samples {
    pub length: usize,
    /// It has one of these two.
    pub time: Option<TimeColumn>,
    pub time_deltas: Option<Vec<f64>>,
    pub stack: Vec<Index>,
    pub weight: Option<Vec<f64>>,
    pub weight_type: Option<String>,
    #[serde(rename = "threadCPUDelta")]
    pub cpu_delta: Option<Vec<Option<f64>>>,
    pub memory_address: Option<Vec<f64>>,
    pub thread_id: Option<Vec<StoredId>>,
    pub count: Vec<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Markers {
    pub length: usize,
    pub name: NumberColumn,
    pub phase: NumberColumn,
    pub category: NumberColumn,
    pub start_time: TimeColumn,
    pub end_time: TimeColumn,
    pub data: PayloadColumn,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Counter {
    pub name: String,
    #[serde(default)]
    pub category: String,
    #[serde(default)]
    pub description: String,
    pub main_thread_index: u32,
    pub samples: Samples,
    /// Since version 62.
    pub display: Option<JsonObject>,
    pub level_at_start: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StackTable {
    pub length: usize,
    pub frame: Vec<u32>,
    /// The second replaced the first in version 66.
    pub prefix: Option<Vec<Index>>,
    pub prefix_offset: Option<Vec<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FrameTable {
    pub length: usize,
    pub func: Vec<u32>,
    pub address: Vec<Index>,
    pub native_symbol: Vec<Index>,
    pub category: Vec<Index>,
    pub subcategory: Vec<Index>,
    pub line: Vec<Index>,
    /// Since version 70. Before that, a frame's library is that of its function's resource.
    pub lib: Option<Vec<Index>>,
    /// The second replaced the first in version 71. It also says which of the other columns hold a value.
    pub inline_depth: Option<Vec<u32>>,
    pub flags: Option<Vec<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FuncTable {
    pub length: usize,
    pub name: Vec<u32>,
    pub resource: Vec<Index>,
    /// The second replaced the first in version 58.
    pub file_name: Option<Vec<Index>>,
    pub source: Option<Vec<Index>>,
    /// Since version 75, it says which of the other columns hold a value.
    pub flags: Option<Vec<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ResourceTable {
    pub lib: Vec<Index>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NativeSymbols {
    pub length: usize,
    pub address: Vec<Index>,
    pub name: Vec<u32>,
    pub function_size: Vec<Index>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Sources {
    pub length: usize,
    pub filename: Vec<u32>,
    /// Since version 64.
    pub content: Option<Vec<Option<String>>>,
}
