//! The markers of one name that lasted longest, or have the most in a field.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io;

use serde::Serialize;
use serde_json::Value as JsonValue;

use super::condition::as_number;
use super::markers::{Extent, Filter, Occurrence};
use crate::profile::timeline::places::Place;
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::{Format, JsonObject, Marker, Timeline, Value, milliseconds};

#[derive(Serialize)]
pub(crate) struct Slowest<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sorted_by: Option<&'a str>,
    /// Of all the markers that the filter lets through.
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
    /// The formats of the fields, by their keys.
    #[serde(skip)]
    pub formats: BTreeMap<String, Format>,
    /// The program's own innermost function in the stack.
    #[serde(skip)]
    pub function: Option<&'a str>,
}

/// What markers are sorted by. The greatest number comes first, then texts from A to Z, then markers without the field.
enum Rank {
    Number(f64),
    Text(String),
    Missing,
}

impl Rank {
    fn of(value: Option<&Value>) -> Self {
        match value.map(to_json) {
            None | Some(JsonValue::Null) => Self::Missing,
            Some(value) => as_number(&value).map_or_else(|| Self::Text(spell(&value)), Self::Number),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(one), Self::Number(other)) => other.total_cmp(one),
            (Self::Text(one), Self::Text(other)) => one.cmp(other),
            (Self::Missing, Self::Missing) => Ordering::Equal,
            (Self::Number(_), _) | (_, Self::Missing) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

/// Those named `name` among the markers that `filter` lets through, by the field `sorted_by` and then by duration.
pub(crate) fn list<'a>(
    timeline: &'a Timeline,
    (name, filter): (&'a str, &Filter),
    sorted_by: Option<&'a str>,
    limit: usize,
) -> io::Result<Slowest<'a>> {
    let filter = Filter { name: Some(name), ..filter.clone() };
    // Each has the index of its track. The sort is stable, so among equals the earliest found stays first.
    let (mut first, mut count) = (Vec::<(Rank, usize, Occurrence)>::new(), 0);
    let keep_first = |all: &mut Vec<(Rank, usize, Occurrence)>| {
        all.sort_by(|(a, _, one), (b, _, other)| {
            a.compare(b).then((other.end - other.start).cmp(&(one.end - one.start)))
        });
        all.truncate(limit);
    };
    for (index, track) in timeline.tracks.iter().enumerate() {
        let rank = |marker: &Marker| Rank::of(sorted_by.and_then(|key| marker.value(key)));
        filter.for_each(timeline, track, rank, |rank, occurrence| {
            count += 1;
            first.push((rank, index, occurrence));
            if first.len() > limit.saturating_mul(2) {
                keep_first(&mut first);
            }
        })?;
    }
    keep_first(&mut first);

    let mut markers = Vec::new();
    // For each track, the place in `markers` of each row that is wanted.
    let mut wanted: BTreeMap<usize, BTreeMap<usize, usize>> = BTreeMap::new();
    for (_, track, Occurrence { row, start, end, extent }) in first {
        wanted.entry(track).or_default().insert(row, markers.len());
        markers.push(SlowMarker {
            start_ms: milliseconds(start),
            duration_ms: milliseconds(end - start),
            unfinished: extent == Extent::Unfinished,
            thread: timeline.tracks[track].label(),
            fields: JsonObject::new(),
            stack: Vec::new(),
            formats: BTreeMap::new(),
            function: None,
        });
    }
    for (track, places) in wanted {
        let mut rows = 0..;
        timeline.for_each_marker(&timeline.tracks[track], |marker| {
            let Some(&place) = rows.next().and_then(|row| places.get(&row)) else { return };
            markers[place].fields = fields_of(marker);
            let frames = marker.cause.into_iter().flat_map(|cause| timeline.stacks.walk(cause.stack));
            markers[place].stack = frames.map(|frame| frame.function).collect();
            markers[place].formats = marker.fields().map(|(field, _)| (field.key.clone(), field.format)).collect();
            let own = marker.cause.and_then(|cause| Place::of(&timeline.stacks, cause.stack));
            markers[place].function = own.map(|own| own.function);
        })?;
    }
    Ok(Slowest { name, sorted_by, count, markers })
}

/// Without the ids that tie markers together, which mean nothing to a reader.
pub(crate) fn fields_of(marker: &Marker) -> JsonObject {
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

/// A text without its quotes, or else JSON.
pub(crate) fn spell(value: &JsonValue) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
