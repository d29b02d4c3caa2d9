//! The values of gauges and counters.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::cli::document::{Document, Schemas};
use crate::cli::terminal::{Page, bytes, duration, number, percent};

#[derive(Serialize)]
pub struct Graphs<'a> {
    gauges: Vec<Gauge<'a>>,
    omitted_gauges: usize,
    counters: Vec<Counter<'a>>,
    omitted_counters: usize,
    #[serde(skip)]
    has_several_processes: bool,
}

#[derive(Serialize)]
struct Gauge<'a> {
    name: &'a str,
    pid: &'a str,
    format: &'a str,
    count: usize,
    min: f64,
    max: f64,
    last: f64,
}

#[derive(Serialize)]
struct Counter<'a> {
    name: &'a str,
    pid: &'a str,
    format: &'a str,
    /// Since the recording began, which may be before the profile does. The rate is the profile's own.
    total: f64,
    per_second: f64,
}

pub fn summarize<'a>(document: &'a Document, limit: usize) -> Result<Graphs<'a>> {
    let (mut gauges, mut counters) = (gauges(document)?, counters(document));
    let (omitted_gauges, omitted_counters) = (gauges.len().saturating_sub(limit), counters.len().saturating_sub(limit));
    gauges.truncate(limit);
    counters.truncate(limit);
    let has_several_processes = document.threads.iter().any(|thread| thread.pid != document.threads[0].pid);
    Ok(Graphs { gauges, omitted_gauges, counters, omitted_counters, has_several_processes })
}

fn gauges<'a>(document: &'a Document) -> Result<Vec<Gauge<'a>>> {
    let (schemas, mut all) = (Schemas::new(&document.meta.marker_schema), BTreeMap::new());
    for thread in &document.threads {
        // A gauge's points are in order of time.
        for (row, payload) in thread.markers.data.iter().enumerate().filter(|(_, payload)| payload.is_gauge()) {
            let (data, schema) = schemas.decode(payload, &document.shared)?;
            let Some(value) = data.get("value").and_then(Value::as_f64) else { continue };
            let (name, pid) = (document.shared.string(thread.markers.name[row]), thread.pid.as_str());
            let format = schema.and_then(|schema| schema.fields.first()?.format.as_str()).unwrap_or("decimal");
            let first = Gauge { name, pid, format, count: 0, min: value, max: value, last: value };
            let gauge = all.entry((name, pid)).or_insert(first);
            gauge.count += 1;
            (gauge.min, gauge.max, gauge.last) = (gauge.min.min(value), gauge.max.max(value), value);
        }
    }
    Ok(all.into_values().collect())
}

fn counters<'a>(document: &'a Document) -> Vec<Counter<'a>> {
    let (start, end) = document.range();
    let all = document.counters.iter().map(|counter| {
        let amounts = counter.samples.get("count").and_then(Value::as_array).into_iter().flatten();
        // The viewer ignores the first row too.
        let total = amounts.skip(1).filter_map(Value::as_f64).fold(0.0, |sum, amount| sum + amount);
        let is_bytes = counter.rest.get("display").is_some_and(|display| display["unit"] == "bytes");
        let format = if is_bytes { "bytes" } else { "decimal" };
        let earlier = counter.rest.get("levelAtStart").and_then(Value::as_f64).unwrap_or(0.0);
        let per_second = (total - earlier) * 1e3 / (end - start);
        Counter { name: &counter.name, pid: &counter.pid, format, total, per_second }
    });
    all.collect()
}

fn formatted(value: f64, format: &str) -> String {
    match format {
        _ if !value.is_finite() => "-".into(),
        "bytes" => bytes(value),
        "duration" => duration(value),
        "percentage" => percent(value, 1.0),
        _ => number(value),
    }
}

impl Graphs<'_> {
    pub fn show(&self, page: &mut Page) {
        let label = |name: &str, pid| if self.has_several_processes { format!("{name} ({pid})") } else { name.into() };
        if !self.gauges.is_empty() {
            page.heading("Gauges");
            let rows = self.gauges.iter().map(|gauge| {
                let [min, max, last] = [gauge.min, gauge.max, gauge.last].map(|value| formatted(value, gauge.format));
                [gauge.count.to_string(), min, max, last, label(gauge.name, gauge.pid)]
            });
            page.table(["count", "min", "max", "last", "name"], rows);
            page.omitted(self.omitted_gauges);
        }
        if !self.counters.is_empty() {
            page.heading("Counters");
            let rows = self.counters.iter().map(|&Counter { name, pid, format, total, per_second }| {
                [formatted(total, format), formatted(per_second, format), label(name, pid)]
            });
            page.table(["total", "per second", "name"], rows);
            page.omitted(self.omitted_counters);
        }
    }
}
