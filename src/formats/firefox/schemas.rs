//! Marker schemas: one for each call site and set of fields, as a field may be absent or change its type.

use serde_json::{Value, json};

use super::fields::is_number_format;
use super::json::Json;
use super::table::{Strings, Table};
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::profile::catalog::{Catalog, Key, Site};

/// Keys that mean something to the viewer.
const RESERVED: [&str; 3] = ["type", "cause", "innerWindowID"];

/// A field, as the schema knows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Column {
    pub(super) key: u32,
    pub(super) format: &'static str,
    /// Its place among the keys of the `data:` option's site.
    pub(super) in_data: Option<u32>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) site: u32,
    pub(super) data: Option<u32>,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Schemas<'a> {
    budget: &'a Budget,
    keys: Strings<'a>,
    /// Each key as it opens a member, under the same index.
    keys_json: Vec<String>,
    shapes: Table<'a, Shape>,
    /// The shape that was written last, and the member that names it.
    last: (u32, String),
    /// Those of the profiler's own markers, as JSON.
    ours: Vec<String>,
}

fn unreserved(key: &str) -> String {
    if RESERVED.contains(&key) { format!("{key}_") } else { key.to_owned() }
}

fn prefix(site: &Site) -> &'static str {
    if site.name.is_some() { "#" } else { "dyn#" }
}

impl<'a> Schemas<'a> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        let (keys_json, last, ours) = Default::default();
        Self { budget, keys: Strings::new(budget), keys_json, shapes: Table::new(budget), last, ours }
    }

    pub(super) fn add_ours(&mut self, schema: &Value) {
        let json = schema.to_string();
        if self.budget.take(json.capacity() + SMALL_ALLOCATION).is_ok() {
            self.budget.push(&mut self.ours, json);
        }
    }

    pub(super) fn key(&mut self, key: &str) -> u32 {
        if RESERVED.contains(&key) {
            return self.key(&unreserved(key));
        }
        let index = self.keys.index_of(key);
        if index as usize == self.keys_json.len() && self.budget.take(8 * key.len() + SMALL_ALLOCATION).is_ok() {
            self.budget.push(&mut self.keys_json, format!("{}:", Value::from(key)));
        }
        index
    }

    /// Empty if there was no memory for it.
    #[inline]
    pub(super) fn key_json(&self, key: u32) -> &str {
        self.keys_json.get(key as usize).map_or("", String::as_str)
    }

    /// For a key that is taken. `None` if memory has run out.
    pub(super) fn another_key(&mut self, key: u32) -> Option<u32> {
        let another = self.key(&format!("{}_", self.key_text(key)));
        self.budget.check().ok().map(|()| another)
    }

    fn key_text(&self, key: u32) -> &str {
        self.keys.get(key)
    }

    /// Writes the `type` of a marker's data.
    #[inline]
    pub(super) fn write_type(&mut self, out: &mut Json, shape: &Shape, site: &Site) {
        let (number, member) = &mut self.last;
        if self.shapes.rows.get(*number as usize) != Some(shape) {
            let known = self.shapes.rows.len();
            *number = self.shapes.index_of(shape);
            if self.shapes.rows.len() > known {
                let _ = self.budget.take(size_of_val(&*shape.columns) + SMALL_ALLOCATION);
            }
            member.clear();
            member.extend([r#""type":""#, prefix(site), itoa::Buffer::new().format(*number), "\""]);
        }
        out.next();
        out.raw(member);
    }

    /// One at a time, as keys that are made at run time may give each event a schema of its own.
    pub(super) fn write(&self, out: &mut Json, catalog: &Catalog) {
        out.raw("[");
        for (number, shape) in self.shapes.rows.iter().enumerate().take_while(|_| !self.budget.is_exhausted()) {
            // A field's JSON tree has a few small allocations.
            if self.budget.take(shape.columns.len() * 2 * SMALL_ALLOCATION).is_ok() {
                out.next();
                out.value(&self.schema(number, shape, catalog));
            }
        }
        for schema in &self.ours {
            out.next();
            out.raw(schema);
        }
        out.raw("]");
    }

    fn schema(&self, number: usize, shape: &Shape, catalog: &Catalog) -> Value {
        let (site, data) = (&catalog.sites[&shape.site], shape.data.map(|data| &catalog.sites[&data]));
        let settings = |column: &Column| -> Option<&Key> { data?.keys.get(column.in_data? as usize) };
        let (mut fields, mut graphs, mut summary) = (Vec::new(), Vec::new(), Vec::new());
        for column in &shape.columns {
            let key = self.key_text(column.key);
            let label = settings(column).map(|key| key.label.as_str()).filter(|label| !label.is_empty()).unwrap_or(key);
            fields.push(json!({"key": key, "label": label, "format": column.format}));
            if let Some(Key { graph, color, .. }) = settings(column).filter(|key| !key.graph.is_empty())
                && is_number_format(column.format)
            {
                graphs.push(json!({"key": key, "type": graph, "color": if color.is_empty() { "blue" } else { color }}));
            }
            // The viewer's templates have no escapes.
            if !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
                summary.push(format!("{key}={{marker.data.{key}}}"));
            }
        }
        let label = data.and_then(|data| data.name.as_deref()).filter(|label| !label.is_empty());
        let has_key = |key: &str| shape.columns.iter().any(|column| self.key_text(column.key) == key);
        let summary = label.map_or(summary.join("  "), |label| template(label, has_key));
        let mut schema = json!({
            "name": format!("{}{number}", prefix(site)),
            "description": format!("{}:{}", site.file, site.line),
            "display": ["marker-chart", "marker-table", "timeline-overview"],
            "fields": fields,
        });
        if !summary.is_empty() {
            schema["chartLabel"] = summary.as_str().into();
            schema["tableLabel"] = summary.into();
        }
        if !graphs.is_empty() {
            schema["graphs"] = graphs.into();
        }
        schema
    }
}

/// `{key}` becomes `{marker.data.key}`, or nothing if the field is absent.
fn template(label: &str, has_key: impl Fn(&str) -> bool) -> String {
    let mut parts = label.split('{');
    let mut template = parts.next().unwrap_or_default().to_owned();
    for (key, rest) in parts.filter_map(|part| part.split_once('}')) {
        let key = unreserved(key);
        if has_key(&key) {
            template += &format!("{{marker.data.{key}}}");
        }
        template += rest;
    }
    template
}
