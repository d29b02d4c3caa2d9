//! `report --slowest`

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;

use super::some_of;
use crate::cli::document::{Document, Object, Schemas, Thread};
use crate::cli::markers::{self, Extent, Occurrence};
use crate::cli::terminal::{Page, Show, duration};

#[derive(Serialize)]
pub struct Slowest<'a> {
    name: &'a str,
    count: usize,
    markers: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    start_ms: f64,
    duration_ms: f64,
    unfinished: bool,
    thread: String,
    fields: Object,
    /// Leaf first.
    stack: Vec<&'a str>,
}

pub fn list<'a>(document: &'a Document, name: &'a str, limit: usize) -> Result<Slowest<'a>> {
    let (shared, range) = (&document.shared, document.range());
    let mut found: Vec<(&Thread, Occurrence)> = Vec::new();
    for thread in &document.threads {
        markers::for_each(thread, range, |marker| {
            if shared.string(thread.markers.name[marker.row]) == name {
                found.push((thread, marker));
            }
        });
    }
    if found.is_empty() {
        match &Vec::from_iter(markers::statistics(document).into_iter().map(|one| one.name))[..] {
            [] => bail!("the profile has no markers"),
            names => bail!("no marker is named {name}; there are {}", some_of(names)),
        }
    }
    found.sort_by(|(_, a), (_, b)| (b.end - b.start).total_cmp(&(a.end - a.start)));

    let schemas = Schemas::new(&document.meta.marker_schema);
    let rows = found.iter().take(limit).map(|(thread, marker)| {
        let (mut fields, _) = schemas.decode(&thread.markers.data[marker.row], shared)?;
        fields.remove("type");
        let stack = fields.remove("cause").as_ref().and_then(|cause| cause.get("stack")).and_then(Value::as_u64);
        Ok(Row {
            start_ms: marker.start,
            duration_ms: marker.end - marker.start,
            unfinished: marker.extent == Extent::Unfinished,
            thread: thread.label(),
            fields,
            stack: stack.into_iter().flat_map(|stack| shared.walk(stack as u32)).map(|frame| frame.function).collect(),
        })
    });
    Ok(Slowest { name, count: found.len(), markers: rows.collect::<Result<_>>()? })
}

impl Show for Slowest<'_> {
    fn show(&self, page: &mut Page) {
        page.line(format_args!("The slowest {} of {} markers named {}", self.markers.len(), self.count, self.name));
        let rows = self.markers.iter().map(|row| {
            let mut details = Vec::from_iter(row.fields.iter().map(|(key, value)| format!("{key}={value}")));
            details.extend(row.stack.first().map(|leaf| format!("in {leaf}")));
            details.extend(row.unfinished.then(|| "(unfinished)".into()));
            [duration(row.duration_ms), format!("{:.6} s", row.start_ms / 1e3), row.thread.clone(), details.join(" ")]
        });
        page.table(["duration", "start", "thread", "fields"], rows);
    }
}
