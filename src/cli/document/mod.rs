//! A saved profile, in the Firefox Profiler's processed format.
//!
//! [`Text::parse`] checks every table and index, so the rest of the command can index without looking. Marker
//! payloads, which are most of a large file, stay unparsed slices of the text until someone asks.

mod check;
mod read;
mod rewrite;
mod shared;
mod upload;

use std::collections::HashMap;

use crate::viewer::Library;
use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub use read::{Reader, Text, parse_size};
pub use rewrite::{Edit, Rewritten, Tables};
pub use shared::{Frame, Shared, Symbol};

pub type Object = Map<String, Value>;

#[derive(Deserialize)]
pub struct Document<'a> {
    pub meta: Meta,
    pub libs: Vec<Library>,
    pub shared: Shared,
    #[serde(borrow)]
    pub threads: Vec<Thread<'a>>,
    #[serde(default)]
    pub counters: Vec<Counter>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub preprocessed_profile_version: u64,
    pub product: String,
    pub interval: f64,
    /// Milliseconds since 1970. All other times are milliseconds after this one.
    pub start_time: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiling_start_time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiling_end_time: Option<f64>,
    pub categories: Vec<Value>,
    pub marker_schema: Vec<Schema>,
    #[serde(default)]
    pub extra: Vec<Section>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_visible_threads: Option<Vec<usize>>,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Schema {
    pub name: String,
    #[serde(default)]
    pub fields: Vec<Field>,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Field {
    pub key: String,
    pub format: Value,
    #[serde(flatten)]
    pub rest: Object,
}

impl Field {
    /// Whether its values are indexes into the string table.
    pub fn is_interned(&self) -> bool {
        matches!(self.format.as_str(), Some("unique-string" | "flow-id" | "terminating-flow-id"))
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Section {
    pub label: String,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Entry {
    pub label: String,
    pub format: Value,
    pub value: Value,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Thread<'a> {
    pub name: String,
    pub pid: String,
    /// A number, or a string where the number was taken.
    pub tid: Value,
    pub samples: Samples,
    #[serde(borrow)]
    pub markers: Markers<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_allocations: Option<Samples>,
    #[serde(flatten)]
    pub rest: Object,
}

impl Thread<'_> {
    pub fn label(&self) -> String {
        format!("{} ({})", self.name, plain(&self.tid))
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Samples {
    pub length: usize,
    /// Filled in from `timeDeltas` if the file has those instead.
    #[serde(default)]
    pub time: Vec<f64>,
    #[serde(skip_serializing)]
    time_deltas: Option<Vec<f64>>,
    pub stack: Vec<Option<u32>>,
    pub weight: Option<Vec<f64>>,
    pub weight_type: String,
    #[serde(flatten)]
    pub rest: Object,
}

impl Samples {
    /// The time that a row stands for.
    pub fn milliseconds(&self, row: usize, interval: f64) -> f64 {
        let weight = self.weight.as_ref().map_or(1.0, |weights| weights[row]);
        if self.weight_type == "tracing-ms" { weight } else { weight * interval }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Markers<'a> {
    pub length: usize,
    pub name: Vec<u32>,
    pub phase: Vec<u8>,
    pub start_time: Vec<MarkerTime>,
    pub end_time: Vec<MarkerTime>,
    pub category: Vec<u32>,
    #[serde(borrow)]
    pub data: Vec<Payload<'a>>,
}

/// Milliseconds, or NaN for `null`, which is also how NaN is written. Half the size of an `Option`.
#[derive(Clone, Copy, Serialize)]
pub struct MarkerTime(pub f64);

impl MarkerTime {
    pub fn get(self) -> Option<f64> {
        (!self.0.is_nan()).then_some(self.0)
    }
}

impl<'de> Deserialize<'de> for MarkerTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(|ms| MarkerTime(ms.unwrap_or(f64::NAN)))
    }
}

/// The JSON text of a marker's `data`: an object, or `null`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Payload<'a> {
    Read(&'a RawValue),
    /// The thin pointer keeps a payload to two words.
    Edited(Box<Box<RawValue>>),
}

impl Payload<'_> {
    fn json(&self) -> &str {
        match self {
            Payload::Read(raw) => raw.get(),
            Payload::Edited(raw) => raw.get(),
        }
    }

    /// Whether it is a point of a gauge's graph.
    pub fn is_gauge(&self) -> bool {
        #[derive(Deserialize)]
        struct Typed<'a> {
            r#type: &'a str,
        }
        // The search spares nearly all other payloads from being parsed.
        self.json().contains("\"gauge")
            && serde_json::from_str(self.json()).is_ok_and(|data: Typed| data.r#type.starts_with("gauge"))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Payload<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(Payload::Read)
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counter {
    pub name: String,
    pub pid: String,
    pub main_thread_index: usize,
    pub samples: Object,
    #[serde(flatten)]
    pub rest: Object,
}

/// Marker schemas by name.
pub struct Schemas<'a>(HashMap<&'a str, &'a Schema>);

impl<'a> Schemas<'a> {
    pub fn new(schemas: &'a [Schema]) -> Self {
        Schemas(schemas.iter().map(|schema| (schema.name.as_str(), schema)).collect())
    }

    /// Parses a payload and looks up its interned strings. A `null` payload gives an empty object.
    pub fn decode(&self, payload: &Payload, shared: &Shared) -> Result<(Object, Option<&'a Schema>)> {
        let data: Option<Object> = serde_json::from_str(payload.json()).context("a marker's data is damaged")?;
        let mut data = data.unwrap_or_default();
        let schema = data.get("type").and_then(|name| self.0.get(name.as_str()?)).copied();
        for field in schema.iter().flat_map(|schema| &schema.fields).filter(|field| field.is_interned()) {
            if let Some(value) = data.get_mut(&field.key).filter(|value| !value.is_null()) {
                let text = value.as_u64().and_then(|index| shared.string_array.get(index as usize));
                let fault = || format!("the marker field {} is string {value}, which is out of range", field.key);
                *value = text.with_context(fault)?.as_str().into();
            }
        }
        Ok((data, schema))
    }
}

impl Document<'_> {
    /// The first and last time in the profile.
    pub fn range(&self) -> (f64, f64) {
        if let (Some(start), Some(end)) = (self.meta.profiling_start_time, self.meta.profiling_end_time) {
            return (start, end);
        }
        let times = self.threads.iter().flat_map(|Thread { samples, markers, .. }| {
            let marker_times = markers.start_time.iter().chain(&markers.end_time).filter_map(|time| time.get());
            samples.time.iter().copied().chain(marker_times)
        });
        times.map(|time| (time, time)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
    }
}

/// A value as text, without the quotes of a string.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
