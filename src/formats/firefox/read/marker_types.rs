//! Makes a marker type of each shape of payload, with the help of its schema.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::document::Meta;
use super::payloads::Shape;
use super::{Origin, earlier_releases};
use crate::formats::firefox::meanings::{ROLES, meaning_of};
use crate::profile::timeline::{FieldType, Format, JsonObject, MarkerType, Role, StoredType};

/// In the order of the shapes.
pub(super) fn read(meta: &Meta, shapes: &[Shape]) -> Vec<Rc<MarkerType>> {
    let named = meta.marker_schema.iter().filter_map(|schema| Some((schema.get("name")?.as_str()?, schema)));
    let schemas = FxHashMap::from_iter(named);
    let marker_type = |shape: &Shape| {
        let name = shape.type_name.as_deref();
        let mut schema = name.and_then(|name| schemas.get(name)).map(|&schema| upgraded(schema.clone()));
        let mut take = |key: &str| schema.as_mut().and_then(|schema| schema.remove(key)).unwrap_or_default();
        let [_, description, role, has_literal_name] = ["name", "description", "role", "hasLiteralName"].map(&mut take);
        let (role, has_literal_name) = match meta.origin() {
            Origin::WithMeanings => (meaning_of(&ROLES, role.as_str()).unwrap_or_default(), has_literal_name == true),
            Origin::EarlierRelease => earlier_releases::meaning_of_type(name),
            Origin::AnotherProgram => (Role::Event, false),
        };
        Rc::new(MarkerType {
            role,
            has_literal_name,
            description: description.as_str().map(Rc::from),
            fields: shape.keys.iter().map(|key| field_type(key, schema.as_ref())).collect(),
            summary: None,
            stored: name.map(|name| Box::new(StoredType { name: name.to_owned(), schema })),
        })
    };
    shapes.iter().map(marker_type).collect()
}

/// Before version 55, the fields were called `data`, and could include a description.
fn upgraded(mut schema: JsonObject) -> JsonObject {
    if let Some(Value::Array(old)) = schema.remove("data") {
        let (fields, fixed): (Vec<Value>, _) = old.into_iter().partition(|field| field.get("key").is_some());
        let description = fixed.iter().find(|entry| entry["label"] == "Description");
        schema.extend(description.map(|entry| ("description".to_owned(), entry["value"].clone())));
        schema.insert("fields".to_owned(), fields.into());
    }
    schema
}

fn field_type(key: &str, schema: Option<&JsonObject>) -> FieldType {
    let fields = schema.and_then(|schema| schema.get("fields")?.as_array());
    let field = fields.into_iter().flatten().find(|field| field["key"] == key).unwrap_or(&Value::Null);
    let format = field["format"].as_str().map_or(Format::Other, Format::from_name);
    FieldType::new(key, field["label"].as_str().unwrap_or(key), format)
}
