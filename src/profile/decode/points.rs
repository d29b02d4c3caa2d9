//! Reads one point of a graph: from a call site's event, or from a note of the sampler's.

use std::borrow::Cow;

use super::OUR_CATEGORY;
use super::graphs::Description;
use crate::buffer::cells::blob;
use crate::buffer::wire::{kind, note, site};
use crate::profile::Profile;
use crate::profile::catalog::{Level, Site};
use crate::profile::graphs::name_of_point;
use crate::profile::records::{Field, Item, Items, Moment, Record};
use crate::profile::timeline::Format;

/// A graph that the profiler draws of its own accord.
struct OurGraph {
    note: u32,
    name: &'static str,
    text: &'static str,
    format: Format,
    is_counter: bool,
    /// How many of the note's units make one of the graph's.
    divisor: f64,
}

const OUR_GRAPHS: &[OurGraph] = &[
    OurGraph {
        note: note::RESIDENT,
        name: "Resident memory",
        text: "The program's memory in RAM",
        format: Format::Bytes,
        is_counter: false,
        divisor: 1.0,
    },
    OurGraph {
        note: note::OUR_MEMORY,
        name: "Profiler memory",
        text: "The profiler's own memory in RAM, which Resident memory leaves out. It grows until the buffer is full",
        format: Format::Bytes,
        is_counter: false,
        divisor: 1.0,
    },
    OurGraph {
        note: note::THROTTLED,
        name: "CPU throttled (ms)",
        text: "Milliseconds for which the cgroup's CPU quota held the process back",
        format: Format::Decimal,
        is_counter: true,
        divisor: 1e6,
    },
];

#[derive(Clone, Copy)]
enum Source<'a> {
    Site(&'a Site),
    Note(&'static OurGraph),
}

/// The level at which a point found its graph, in the lane that recorded it.
pub(super) struct Checkpoint {
    pub(super) key: u64,
    pub(super) level: f64,
    /// When the level had last changed; `None` for its first point.
    pub(super) changed: Option<Moment>,
}

pub(super) struct Point<'a> {
    source: Source<'a>,
    pub(super) name: Cow<'a, str>,
    field: Field<'a>,
    pub(super) value: f64,
    pub(super) at: Option<Moment>,
    pub(super) checkpoint: Option<Checkpoint>,
}

impl<'a> Point<'a> {
    /// `None` for a record of any other kind.
    #[inline]
    pub(super) fn of_record(profile: &'a Profile, record: &Record<'a>) -> Option<Self> {
        Self::read(profile, record.kind == kind::NOTE, record.site, record.items)
    }

    /// The first point that counted towards a level.
    pub(super) fn of_level(profile: &'a Profile, level: &'a Level) -> Option<Self> {
        Self::read(profile, level.blob.kind == blob::NOTE_LEVEL, level.blob.index, level.first_point())
    }

    #[inline]
    fn read(profile: &'a Profile, is_note: bool, index: u32, items: Items<'a>) -> Option<Self> {
        let (source, name) = if is_note {
            let graph = OUR_GRAPHS.iter().find(|graph| graph.note == index)?;
            (Source::Note(graph), graph.name.into())
        } else {
            let site =
                profile.catalog.sites.get(&index).filter(|site| matches!(site.kind, site::GAUGE | site::COUNTER))?;
            (Source::Site(site), name_of_point(site, items))
        };
        let (mut fields, mut count, mut at, mut changed) = ([Field::None; 3], 0, None, None);
        for item in items {
            match item {
                Item::Field(field) if count < fields.len() => {
                    fields[count] = field;
                    count += 1;
                }
                Item::At(moment) => at = Some(moment),
                Item::Since(moment) => changed = Some(moment),
                _ => {}
            }
        }
        let checkpoint = match fields {
            [_, Field::Integer(false, key), Field::F64(level)] => Some(Checkpoint { key: key as u64, level, changed }),
            _ => None,
        };
        Some(Self { source, name, field: fields[0], value: fields[0].number()?, at, checkpoint })
    }

    pub(super) fn is_counter(&self) -> bool {
        match self.source {
            Source::Site(site) => site.kind == site::COUNTER,
            Source::Note(graph) => graph.is_counter,
        }
    }

    /// Only so many of the names that are made at run time get a graph.
    pub(super) fn has_graph(&self, profile: &Profile) -> bool {
        match self.source {
            Source::Site(site) => site.name.is_some() || profile.index().graphs.contains(site, &self.name),
            Source::Note(_) => true,
        }
    }

    /// A value or a level of this point's graph, as that shows it.
    pub(super) fn shown(&self, number: f64) -> f64 {
        match (self.source, self.field) {
            (Source::Note(graph), _) => number / graph.divisor,
            // A level holds an `f32` widened, which adds digits that the program never gave.
            (_, Field::F32(_)) if !self.is_counter() => Field::F32(number as f32).number().unwrap_or(number),
            _ => number,
        }
    }

    pub(super) fn describe(&self) -> Description {
        match self.source {
            Source::Site(site) => Description {
                category: site.category.clone(),
                text: format!("{}:{}", site.file, site.line),
                format: self.field.natural_format(),
            },
            Source::Note(graph) => {
                Description { category: OUR_CATEGORY.to_owned(), text: graph.text.to_owned(), format: graph.format }
            }
        }
    }
}
