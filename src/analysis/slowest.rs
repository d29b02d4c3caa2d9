//! The longest markers of one name, with their fields.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use serde_json::Value as JsonValue;

use super::markers::{Extent, Occurrence, for_each_occurrence};
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::{JsonObject, Marker, Timeline, Value, milliseconds};

#[derive(Serialize)]
pub(crate) struct Slowest<'a> {
    pub name: &'a str,
    /// Of all the markers with that name.
    pub count: usize,
    pub markers: Vec<SlowMarker<'a>>,
}

#[derive(Serialize)]
pub(crate) struct SlowMarker<'a> {
    pub start_ms: f64,
    pub duration_ms: f64,
    pub unfinished: bool,
    pub thread: String,
    pub fields: JsonObject,
    /// Leaf first.
    pub stack: Vec<&'a str>,
}

pub(crate) fn list<'a>(timeline: &'a Timeline, name: &'a str, limit: usize) -> io::Result<Slowest<'a>> {
    // The longest so far come first, and among equals the earliest found. Each has the index of its track.
    let (mut longest, mut count) = (BTreeMap::new(), 0);
    for (index, track) in timeline.tracks.iter().enumerate() {
        let pick = |marker: &Marker| (marker.name == name).then_some(());
        for_each_occurrence(timeline, track, pick, |(), occurrence| {
            let key = (Reverse(occurrence.end - occurrence.start), count);
            count += 1;
            if longest.len() < limit || longest.last_key_value().is_some_and(|(last, _)| key < *last) {
                longest.insert(key, (index, occurrence));
            }
            if longest.len() > limit {
                longest.pop_last();
            }
        })?;
    }

    let mut markers = Vec::new();
    // For each track, the place in `markers` of each row that is wanted.
    let mut wanted: BTreeMap<usize, BTreeMap<usize, usize>> = BTreeMap::new();
    for (track, Occurrence { row, start, end, extent }) in longest.into_values() {
        wanted.entry(track).or_default().insert(row, markers.len());
        markers.push(SlowMarker {
            start_ms: milliseconds(start),
            duration_ms: milliseconds(end - start),
            unfinished: extent == Extent::Unfinished,
            thread: timeline.tracks[track].label(),
            fields: JsonObject::new(),
            stack: Vec::new(),
        });
    }
    for (track, places) in wanted {
        let mut rows = 0..;
        timeline.for_each_marker(&timeline.tracks[track], |marker| {
            let Some(&place) = rows.next().and_then(|row| places.get(&row)) else { return };
            markers[place].fields = fields_of(marker);
            let frames = marker.cause.into_iter().flat_map(|cause| timeline.stacks.walk(cause.stack));
            markers[place].stack = frames.map(|frame| frame.function).collect();
        })?;
    }
    Ok(Slowest { name, count, markers })
}

/// Without the ids that tie markers together, which mean nothing to a reader.
pub(super) fn fields_of(marker: &Marker) -> JsonObject {
    let fields =
        marker.fields().filter(|(field, _)| ![key::ID, key::PARENT, key::TASK, key::WAKER].contains(&&*field.key));
    fields.map(|(field, value)| (field.key.clone(), to_json(value))).collect()
}

pub(super) fn to_json(value: &Value) -> JsonValue {
    match value {
        Value::Null => JsonValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Integer(number) => (*number).into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_ref().into(),
        Value::Flow(id) => format!("{id:016x}").into(),
        Value::Id(id) if id.suffix == 0 => id.number.into(),
        Value::Id(id) => id.to_string().into(),
        Value::Time(time) => milliseconds(*time).into(),
        Value::Json(text) => serde_json::from_str(text).unwrap_or_default(),
    }
}
