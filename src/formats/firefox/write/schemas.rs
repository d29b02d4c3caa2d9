//! Gives each marker type a schema, which tells the viewer how to show it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::json::Json;
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::formats::firefox::meanings::{ROLES, word_for};
use crate::profile::timeline::{FieldType, JsonObject, MarkerType, Role, SummaryPart};

/// A type that has been used, and the name of its schema.
struct Named {
    /// Holding the type also keeps its address from being used again.
    marker_type: Rc<MarkerType>,
    name: String,
    /// Types that come from the same schema of a file share their name, and only the first writes the schema.
    is_first: bool,
}

pub(super) struct Schemas {
    named: Vec<Named>,
    by_address: FxHashMap<*const MarkerType, u32>,
    /// The type that was asked for last. The next is likely to be the same.
    last: u32,
    /// For each name that a file had, the different schemas that it has stood for, each with its name now.
    stored: FxHashMap<String, Vec<(Option<Value>, String)>>,
    budget: Rc<Budget>,
}

impl Schemas {
    pub(super) fn new(budget: &Rc<Budget>) -> Self {
        let (named, by_address, last, stored) = Default::default();
        Self { named, by_address, last, stored, budget: budget.clone() }
    }

    /// `None` if the marker has nothing to put in its data, or if memory has run out.
    #[inline]
    pub(super) fn name_of(&mut self, marker_type: &Rc<MarkerType>, has_cause: bool) -> Option<&str> {
        let MarkerType { role, has_literal_name, description, fields, stored, .. } = &**marker_type;
        let has_meaning = *role != Role::Event || *has_literal_name || description.is_some() || stored.is_some();
        if !has_meaning && !has_cause && fields.is_empty() {
            return None;
        }
        if self.named.get(self.last as usize).is_none_or(|last| !Rc::ptr_eq(&last.marker_type, marker_type)) {
            self.last = self.by_address.get(&Rc::as_ptr(marker_type)).copied().or_else(|| self.add(marker_type))?;
        }
        Some(&self.named[self.last as usize].name)
    }

    fn add(&mut self, marker_type: &Rc<MarkerType>) -> Option<u32> {
        self.budget.take(SMALL_ALLOCATION).ok()?;
        self.budget.reserve_entry(&mut self.by_address).ok()?;
        self.budget.reserve(&mut self.named, 1).ok()?;
        let number = self.named.len() as u32;
        let numbered = format!("{}#{number}", name_prefix(marker_type));
        let (name, is_first) = match &marker_type.stored {
            Some(stored) => self.name_stored(&stored.name, schema(marker_type), numbered),
            None => (numbered, true),
        };
        self.by_address.insert(Rc::as_ptr(marker_type), number);
        self.named.push(Named { marker_type: marker_type.clone(), name, is_first });
        Some(number)
    }

    /// The viewer knows some types by their names, so a file's own name is kept unless it is taken or is one of our
    /// numbered ones. Also returns whether the schema is new.
    fn name_stored(&mut self, old_name: &str, schema: Option<Value>, numbered: String) -> (String, bool) {
        let known = self.stored.entry(old_name.to_owned()).or_default();
        if let Some((_, name)) = known.iter().find(|(its, _)| *its == schema) {
            return (name.clone(), false);
        }
        let name = if known.is_empty() && !old_name.contains('#') { old_name.to_owned() } else { numbered };
        known.push((schema, name.clone()));
        (name, true)
    }

    /// One at a time, as there may be one for each marker.
    pub(super) fn write(&self, out: &mut Json) {
        out.raw("[");
        for Named { marker_type, name, .. } in self.named.iter().filter(|named| named.is_first) {
            // A field's JSON tree has a few small allocations.
            if self.budget.take(marker_type.fields.len() * 2 * SMALL_ALLOCATION).is_ok()
                && let Some(mut schema) = schema(marker_type)
            {
                schema["name"] = name.as_str().into();
                out.next();
                out.value(&schema);
            }
        }
        out.raw("]");
    }
}

/// The `scrub` of release 0.1.0 goes by these, and would leave names from run time in a file without them.
fn name_prefix(marker_type: &MarkerType) -> &'static str {
    match marker_type {
        MarkerType { role: Role::GaugePoint, .. } => "gauge",
        MarkerType { has_literal_name: false, .. } => "dyn",
        _ => "",
    }
}

/// Without its name. The viewer's own types need none.
fn schema(marker_type: &MarkerType) -> Option<Value> {
    let mut schema = match &marker_type.stored {
        Some(stored) => stored.schema.clone()?,
        None => new_schema(marker_type),
    };
    schema.extend(marker_type.description.as_deref().map(|text| ("description".to_owned(), text.into())));
    let mut schema = Value::from(schema);
    schema["role"] = word_for(&ROLES, &marker_type.role).into();
    // A gauge's name counts as a literal only so that it keeps one index among the strings.
    schema["hasLiteralName"] = (marker_type.has_literal_name && marker_type.role != Role::GaugePoint).into();
    Some(schema)
}

fn new_schema(MarkerType { role, fields, summary, .. }: &MarkerType) -> JsonObject {
    let display: &[&str] = match role {
        Role::Event | Role::LockWait | Role::Task | Role::Await | Role::Crash | Role::Panic => {
            &["marker-chart", "marker-table", "timeline-overview"]
        }
        Role::OnCpu | Role::Poll | Role::OtherAwait | Role::Wake => &["marker-chart", "marker-table"],
        Role::Scheduling | Role::GaugePoint => &["marker-table"],
    };
    let describe = |FieldType { key, label, format, .. }: &FieldType| json!({"key": key, "label": label.as_deref().unwrap_or(key), "format": format.name()});
    let mut schema = JsonObject::new();
    schema.insert("display".into(), display.into());
    schema.insert("fields".into(), fields.iter().map(describe).collect());
    let label = summary.as_deref().map_or_else(|| list_of_fields(fields), template);
    if !label.is_empty() {
        schema.insert("chartLabel".into(), label.as_str().into());
        schema.insert("tableLabel".into(), label.into());
    }
    let graphs = Vec::from_iter(fields.iter().filter_map(|field| {
        let (shape, color) = field.graph.as_deref()?;
        Some(json!({"key": field.key, "type": shape, "color": color}))
    }));
    if !graphs.is_empty() {
        schema.insert("graphs".into(), graphs.into());
    }
    schema
}

fn template(summary: &[SummaryPart]) -> String {
    let spelled = summary.iter().map(|part| match part {
        SummaryPart::Text(text) => text.clone(),
        SummaryPart::Field(key) => format!("{{marker.data.{key}}}"),
    });
    spelled.collect()
}

fn list_of_fields(fields: &[FieldType]) -> String {
    // The viewer's templates have no escapes.
    let is_plain = |key: &&str| !key.is_empty() && key.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let keys = fields.iter().map(|field| field.key.as_str()).filter(is_plain);
    Vec::from_iter(keys.map(|key| format!("{key}={{marker.data.{key}}}"))).join("  ")
}
