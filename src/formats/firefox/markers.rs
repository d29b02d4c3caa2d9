//! Writes one thread's table of markers. The `data` column is streamed, and the others follow from a compact log.

use rustc_hash::FxHashMap;

use super::json::Json;
use super::plumbing::without_plumbing;
use super::rows::{Rows, When};
use super::schemas::{Column, Schemas, Shape};
use super::stacks::{Node, Stacks};
use super::threads::Tid;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::wire::{Ending, kind, site};
use crate::profile::catalog::Site;
use crate::profile::graphs::name_of_point;
use crate::profile::records::{Field, Item, Record, Text};
use crate::profile::{Ns, Profile};

pub(super) struct Event<'a> {
    /// For an unfinished span, a record of no duration at its beginning.
    pub(super) record: Record<'a>,
    pub(super) is_unfinished: bool,
    pub(super) stack: Node,
    /// The thread that recorded it.
    pub(super) emitter: Tid,
}

/// What is the same for all events of a site.
struct Prepared<'a> {
    site: &'a Site,
    name: Option<u32>,
    category: u32,
    keys: Vec<u32>,
}

enum Value<'a> {
    /// With the format that its `#[derive(Marker)]` wishes for, and its place there.
    Field(Field<'a>, Option<(&'a str, u32)>),
    Flow(u64, &'static str),
    Emitter(Tid),
}

pub(super) struct Markers<'a> {
    profile: &'a Profile,
    budget: &'a Budget,
    pub(super) schemas: Schemas<'a>,
    sites: FxHashMap<u32, Prepared<'a>>,
    /// The rest belongs to the current thread.
    rows: Rows,
    /// The last `frame!` of each name.
    frames: FxHashMap<u32, Ns>,
    values: Vec<(u32, Value<'a>)>,
    shape: Shape,
}

impl<'a> Markers<'a> {
    pub(super) fn new(profile: &'a Profile, stacks: &mut Stacks, budget: &'a Budget) -> Result<Self, OutOfMemory> {
        let (mut schemas, mut sites, mut all) = (Schemas::new(budget), FxHashMap::default(), Vec::new());
        budget.reserve(&mut all, profile.catalog.sites.len())?;
        all.extend(&profile.catalog.sites);
        // So that a category has the same colour in each run.
        budget.sort_by_key(&mut all, |&(_, site)| &site.category);
        for (&index, site) in all {
            let name = site.name.as_deref().map(|name| stacks.frames.strings.index_of(name));
            let category = stacks.categories.index(if site.category.is_empty() { "Profiler" } else { &site.category });
            let mut keys = Vec::new();
            budget.reserve(&mut keys, site.keys.len())?;
            keys.extend(site.keys.iter().map(|key| schemas.key(&key.key)));
            budget.reserve_entry(&mut sites)?;
            sites.insert(index, Prepared { site, name, category, keys });
        }
        let (rows, frames, values, shape) = Default::default();
        Ok(Self { profile, budget, schemas, sites, rows, frames, values, shape })
    }

    /// `rows` calls [`row`](Self::row) and [`event`](Self::event).
    pub(super) fn table(&mut self, out: &mut Json, rows: impl FnOnce(&mut Self, &mut Json)) {
        self.frames.clear();
        out.key("markers").object(|out| {
            out.key("data").raw("[");
            rows(self, out);
            out.raw("]");
            if !self.budget.is_exhausted() {
                std::mem::take(&mut self.rows).write(out);
            }
        });
    }

    /// Adds a row, whose data the caller writes next.
    #[inline]
    pub(super) fn row(&mut self, out: &mut Json, name: u32, category: u32, when: When) {
        self.rows.push(name, category, when, self.budget);
        out.next();
    }

    /// Takes note of an event that is not in the profile, as the first frame that is may begin with it.
    pub(super) fn pass_over(&mut self, stacks: &mut Stacks, record: &Record<'a>) {
        let (profile, site) = (self.profile, self.sites[&record.site].site);
        let time = profile.clock().ns(record.time);
        // Up to the horizon, a later frame may have been overwritten.
        let is_usable = record.time > profile.contents.horizon && time <= profile.index().start;
        if site.kind == site::FRAME && is_usable && self.budget.reserve_entry(&mut self.frames).is_ok() {
            self.frames.insert(stacks.frames.strings.index_of(&name_of_point(site, record.items)), time);
        }
    }

    /// Adds an event to the track of thread `track`.
    pub(super) fn event(&mut self, out: &mut Json, stacks: &mut Stacks, event: &Event<'a>, track: Tid) {
        let (record, clock) = (&event.record, self.profile.clock());
        if self.profile.is_withdrawn(record) {
            return;
        }
        let prepared = &self.sites[&record.site];
        let (site, category, mut name) = (prepared.site, prepared.category, prepared.name);
        let (began, now) = (clock.ns(record.began()), clock.ns(record.time));
        let mut when = if record.kind == kind::SPAN { When::Between(began.min(now), now) } else { When::At(now) };
        let (mut origin, mut is_kept) = ((event.emitter, began), false);

        let (values, schemas) = (&mut self.values, &mut self.schemas);
        values.clear();
        self.shape.data = None;
        let (mut keys, mut position, mut given_key) = (prepared, 0, None);
        for item in record.items {
            match item {
                Item::Field(field) => match given_key.take() {
                    Some(key) => {
                        values.retain(|(old, value)| *old != key || !matches!(value, Value::Field(..)));
                        add_value(values, schemas, key, Value::Field(field, None));
                    }
                    None => {
                        if let Some((&key, settings)) = keys.keys.get(position).zip(keys.site.keys.get(position)) {
                            let settings = self.shape.data.map(|_| (settings.format.as_str(), position as u32));
                            add_value(values, schemas, key, Value::Field(field, settings));
                        }
                        position += 1;
                    }
                },
                Item::Name(text) => name = Some(stacks.frames.strings.index_of(&text.to_str())),
                Item::Key(text) => given_key = Some(schemas.key(&text.to_str())),
                Item::Data(data) => (keys, position, self.shape.data) = (&self.sites[&data], 0, Some(data)),
                Item::Since(start) => when = When::Between(start.ns(clock).min(now), now),
                Item::At(time) => when = When::At(time.ns(clock)),
                Item::Flow(id) => add_ours(values, schemas, "flow", Value::Flow(id, "flow-id")),
                Item::EndFlow(id) => add_ours(values, schemas, "end_flow", Value::Flow(id, "terminating-flow-id")),
                Item::Thread(_) => add_ours(values, schemas, "emitter", Value::Emitter(event.emitter)),
                Item::Origin { tid, time } => {
                    let known = [event.emitter, track].into_iter().find(|known| known.number == tid);
                    (origin, is_kept) = ((known.unwrap_or(Tid::first(tid)), clock.ns(time)), true);
                }
                Item::Opener { tid, .. } if tid != event.emitter.number => {
                    add_ours(values, schemas, "ended_on", Value::Emitter(event.emitter));
                    origin.0 = if is_kept { origin.0 } else { track };
                }
                Item::Activity(activity) => {
                    let busy = clock.ns(record.began().saturating_add(activity.busy)).min(now) - began;
                    let mut add = |key, field| add_ours(values, schemas, key, Value::Field(field, None));
                    let count = Field::Integer(false, activity.count.into());
                    add("busy", Field::Milliseconds(busy.max(0) as f64 / 1e6));
                    if activity.ending == Ending::Closed {
                        add("entered", count);
                    } else {
                        add("polls", count);
                        add("cancelled", Field::Bool(activity.ending == Ending::Cancelled));
                    }
                }
                Item::Holder(serial) => {
                    let Some(holder) = self.profile.index().threads.get(&serial) else { continue };
                    let name = Field::Text(Text { bytes: holder.identity.name(), is_cut: false });
                    add_ours(values, schemas, "holder", Value::Field(name, None));
                    let tid = Field::Integer(false, holder.identity.tid.into());
                    add_ours(values, schemas, "holder_tid", Value::Field(tid, None));
                }
                Item::Began(_) | Item::Opener { .. } | Item::Stack(_) => {}
            }
        }

        let name = name.unwrap_or_else(|| stacks.frames.strings.index_of(""));
        if event.is_unfinished {
            when = When::Unfinished(when.start());
        } else if site.kind == site::FRAME {
            // Frames that fell in a pause were not recorded, so the last one that was is not the last one.
            let is_unbroken =
                |last: &Ns| !self.profile.index().pauses.iter().any(|pause| (*last..now).contains(&pause.0));
            let Ok(()) = self.budget.reserve_entry(&mut self.frames) else { return };
            let Some(last) = self.frames.insert(name, now).filter(is_unbroken) else { return };
            when = When::Between(last.min(now), now);
        }
        self.row(out, name, category, when);
        self.shape.site = record.site;
        let stack = if site.kind == site::BRIDGED { without_plumbing(stacks, event.stack) } else { event.stack };
        out.object(|out| {
            self.write_values(out, stacks);
            if let Some(stack) = stack {
                out.next();
                out.raw(r#""cause":{"stack":"#);
                out.integer(stack);
                out.raw(r#","time":"#);
                out.time(origin.1);
                out.raw(r#","tid":"#);
                origin.0.write(out);
                out.raw("}");
            }
            self.schemas.write_type(out, &self.shape, site);
        });
    }

    #[inline]
    fn write_values(&mut self, out: &mut Json, stacks: &mut Stacks) {
        self.shape.columns.clear();
        for (key, value) in self.values.iter().filter(|(_, value)| !matches!(value, Value::Field(Field::None, _))) {
            out.next();
            out.raw(self.schemas.key_json(*key));
            let (format, in_data) = match *value {
                Value::Field(field, settings) => (
                    field.write(out, settings.map_or("", |(format, _)| format)),
                    settings.map(|(_, position)| position),
                ),
                Value::Flow(id, format) => {
                    let digits = hexadecimal(id);
                    out.integer(stacks.frames.strings.index_of(str::from_utf8(&digits).unwrap_or_default()));
                    (format, None)
                }
                Value::Emitter(tid) => {
                    tid.write(out);
                    ("tid", None)
                }
            };
            self.shape.columns.push(Column { key: *key, format, in_data });
        }
    }
}

/// Of fixed width, and without an allocation for each event.
fn hexadecimal(number: u64) -> [u8; 16] {
    std::array::from_fn(|place| b"0123456789abcdef"[(number >> (60 - 4 * place) & 15) as usize])
}

/// A key that is taken gets an underscore, so that no value is lost.
#[inline]
fn add_value<'a>(values: &mut Vec<(u32, Value<'a>)>, schemas: &mut Schemas, mut key: u32, value: Value<'a>) {
    while values.iter().any(|(taken, _)| *taken == key) {
        let Some(another) = schemas.another_key(key) else { return };
        key = another;
    }
    values.push((key, value));
}

/// An option's key is fixed, so it is a field with that key that gives way.
fn add_ours<'a>(values: &mut Vec<(u32, Value<'a>)>, schemas: &mut Schemas, key: &str, value: Value<'a>) {
    let key = schemas.key(key);
    let displaced = values.iter().position(|(taken, _)| *taken == key).map(|index| values.remove(index));
    values.push((key, value));
    if let Some((key, field)) = displaced {
        add_value(values, schemas, key, field);
    }
}
