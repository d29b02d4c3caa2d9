//! Marker types: one for each call site and set of fields, as a field may be absent or change its format.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::buffer::budget::{Budget, OutOfMemory, SMALL_ALLOCATION};
use crate::buffer::wire::site::INTEGRATION;
use crate::profile::catalog::{Catalog, Site};
use crate::profile::timeline::table::{Strings, Table};
use crate::profile::timeline::{FieldType, Format, MarkerType, Role, SummaryPart};

/// Keys that no field may have, because the Firefox Profiler gives them a meaning.
const RESERVED: [&str; 3] = ["type", "cause", "innerWindowID"];

/// A field's key, as an index into the keys of [`MarkerTypes`].
pub(super) type KeyId = u32;

/// What tells one type from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) site: u32,
    pub(super) has_literal_name: bool,
    pub(super) is_task: bool,
    /// The site of the `data:` option's `#[derive(Marker)]`.
    pub(super) data_site: Option<u32>,
    pub(super) fields: Vec<FieldShape>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FieldShape {
    pub(super) key: KeyId,
    pub(super) format: Format,
    /// Its place among the keys of the data site, if it is one of those.
    pub(super) in_data: Option<u32>,
}

/// The keys of each site, with the format that a `#[derive(Marker)]` wishes for each.
pub(super) type SiteKeys = FxHashMap<u32, Vec<(KeyId, Option<Format>)>>;

pub(super) struct MarkerTypes<'a> {
    catalog: &'a Catalog,
    pub(super) site_keys: Rc<SiteKeys>,
    keys: Strings,
    shapes: Table<Shape>,
    /// The type of each shape.
    types: Vec<Rc<MarkerType>>,
    /// The shape that was asked for last. The next is likely to be the same.
    last: usize,
    budget: Rc<Budget>,
}

fn unreserved(key: &str) -> String {
    if RESERVED.contains(&key) { format!("{key}_") } else { key.to_owned() }
}

impl<'a> MarkerTypes<'a> {
    pub(super) fn new(catalog: &'a Catalog, budget: &Rc<Budget>) -> Result<Self, OutOfMemory> {
        let (keys, shapes, (site_keys, types, last)) = (Strings::new(budget), Table::new(budget), Default::default());
        let mut this = Self { catalog, site_keys, keys, shapes, types, last, budget: budget.clone() };
        let mut site_keys = SiteKeys::default();
        for (&number, site) in &catalog.sites {
            let mut keys = Vec::new();
            budget.reserve(&mut keys, site.keys.len())?;
            for key in &site.keys {
                keys.push((this.key(&key.key), (!key.format.is_empty()).then(|| Format::from_name(&key.format))));
            }
            budget.reserve_entry(&mut site_keys)?;
            site_keys.insert(number, keys);
        }
        Ok(Self { site_keys: site_keys.into(), ..this })
    }

    pub(super) fn key(&mut self, key: &str) -> KeyId {
        if RESERVED.contains(&key) { self.keys.index_of(&unreserved(key)) } else { self.keys.index_of(key) }
    }

    /// A key to use in place of one that is taken. It fails if memory has run out.
    pub(super) fn another_key(&mut self, key: KeyId) -> Option<KeyId> {
        let another = self.key(&format!("{}_", self.keys.get(key)));
        self.budget.check().ok().map(|()| another)
    }

    /// Fails if memory has run out.
    #[inline]
    pub(super) fn of_shape(&mut self, shape: &Shape) -> Option<&Rc<MarkerType>> {
        if self.shapes.rows().get(self.last) != Some(shape) {
            self.last = self.shapes.index_of(shape) as usize;
            if self.last == self.types.len() {
                self.budget.take((4 + 3 * shape.fields.len()) * self.budget.overhead() + SMALL_ALLOCATION).ok()?;
                let marker_type = Rc::new(self.describe(shape));
                self.budget.push(&mut self.types, marker_type);
            }
            self.budget.check().ok()?;
        }
        self.types.get(self.last)
    }

    fn describe(&self, shape: &Shape) -> MarkerType {
        let site = &self.catalog.sites[&shape.site];
        let data = shape.data_site.map(|data| &self.catalog.sites[&data]);
        let fields = Vec::from_iter(shape.fields.iter().map(|field| self.describe_field(field, data)));
        // The site of a `#[derive(Marker)]` has its label as its name.
        let label = data.and_then(|data| data.name.as_deref()).filter(|label| !label.is_empty());
        let previous = self.shapes.rows().iter().zip(&self.types).next_back();
        let same_site = previous.filter(|(its, _)| its.site == shape.site).and_then(|(_, its)| its.description.clone());
        MarkerType {
            role: if shape.is_task { Role::Task } else { role_of(site) },
            has_literal_name: shape.has_literal_name,
            description: Some(same_site.unwrap_or_else(|| format!("{}:{}", site.file, site.line).into())),
            summary: label.map(|label| summary(label, &fields)),
            fields,
            stored: None,
        }
    }

    fn describe_field(&self, field: &FieldShape, data: Option<&Site>) -> FieldType {
        let key = self.keys.get(field.key);
        let mut field_type = FieldType::new(key, key, field.format);
        if let Some(settings) = data.zip(field.in_data).and_then(|(data, place)| data.keys.get(place as usize)) {
            if !settings.label.is_empty() {
                field_type.label = Some(settings.label.as_str().into());
            }
            if !settings.graph.is_empty() && field.format.is_number() {
                let color = if settings.color.is_empty() { "blue" } else { &settings.color };
                field_type.graph = Some(Box::new((settings.graph.clone(), color.to_owned())));
            }
        }
        field_type
    }
}

fn role_of(site: &Site) -> Role {
    match site.name_if_profilers() {
        Some("Crash") => Role::Crash,
        Some("Panic") => Role::Panic,
        _ if site.kind == INTEGRATION && site.category == "Locks" => Role::LockWait,
        _ => Role::Event,
    }
}

/// In a label, `{key}` stands for that field's value, or for nothing if the field is absent.
fn summary(label: &str, fields: &[FieldType]) -> Vec<SummaryPart> {
    let mut pieces = label.split('{');
    let mut parts = vec![SummaryPart::Text(pieces.next().unwrap_or_default().to_owned())];
    for (key, rest) in pieces.filter_map(|piece| piece.split_once('}')) {
        let key = unreserved(key);
        if fields.iter().any(|field| field.key == key) {
            parts.push(SummaryPart::Field(key));
        }
        parts.push(SummaryPart::Text(rest.to_owned()));
    }
    parts
}
