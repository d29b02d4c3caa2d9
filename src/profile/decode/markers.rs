//! Streams the markers of one track from the recording.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::gather::{MarkerElsewhere, Place, elsewhere_for, is_writers_marker};
use super::lanes::for_each_record;
use super::marker_types::{FieldShape, KeyId, MarkerTypes, Shape, SiteKeys};
use super::samples::{Scheduling, SchedulingTypes};
use super::tasks::{self, TaskMarkers};
use super::tracks::ThreadIds;
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Activity, Ending, Reader, kind, site};
use crate::profile::catalog::Site;
use crate::profile::graphs::name_of_point;
use crate::profile::index::ChunkEntry;
use crate::profile::records::{Chunk, Field, Item, Items, Record};
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::varints::Varints;
use crate::profile::timeline::{CategoryId, Cause, Format, Id, Marker, MarkerType, StackId, Value, When};
use crate::profile::{Ns, Profile};

/// A track's key is the position of its thread in the index.
pub(super) struct RecordedMarkers<'a> {
    pub(super) profile: &'a Profile,
    pub(super) ids: ThreadIds,
    pub(super) site_categories: FxHashMap<u32, CategoryId>,
    pub(super) our_category: CategoryId,
    pub(super) stacks_by_chunk: FxHashMap<u32, Varints>,
    pub(super) elsewhere: Vec<MarkerElsewhere>,
    pub(super) tasks: TaskMarkers,
    /// By the key of the track.
    pub(super) scheduling: FxHashMap<u32, Scheduling>,
    pub(super) scheduling_types: SchedulingTypes,
    pub(super) types: RefCell<MarkerTypes<'a>>,
    pub(super) budget: Rc<Budget>,
}

impl<'a> RecordedMarkers<'a> {
    pub(super) fn for_each(&self, key: u32, visit: &mut dyn FnMut(&Marker)) {
        if let Some(thread) = self.profile.index().threads.all().get(key as usize) {
            self.for_each_event(thread.serial, visit);
            self.for_each_unfinished_poll(thread.serial, visit);
        }
        if key == tasks::TRACK_KEY {
            self.for_each_task_wait(visit);
        }
        if let Some(scheduling) = self.scheduling.get(&key) {
            scheduling.for_each_marker(&self.scheduling_types, self.our_category, visit);
        }
        if key == self.ids.main_key() {
            self.for_each_gap(visit);
        }
    }

    fn for_each_event(&self, serial: u32, visit: &mut dyn FnMut(&Marker)) {
        let (profile, types) = (self.profile, &mut *self.types.borrow_mut());
        let (site_keys, track) = (types.site_keys.clone(), self.ids.of(profile, serial));
        let (last_site, last_frames, values, shape) = Default::default();
        let mut decoder =
            Decoder { source: self, site_keys: &site_keys, types, track, last_site, last_frames, values, shape };

        let begin = |entry: &ChunkEntry| (*entry, self.stacks_by_chunk.get(&entry.number).map(Varints::iter));
        let chunks = profile.index().chunks_of(serial).iter();
        let chunks = chunks.filter(|entry| entry.has_own_markers || entry.has_records_outside || entry.has_task_notes);
        for_each_record(profile, chunks, &self.budget, begin, |record, (entry, stacks)| {
            if is_writers_marker(profile, &record, entry) {
                let next_stack = || StackId::try_from(stacks.as_mut()?.next()?).ok();
                decoder.decode(&Event { record, is_unfinished: false, writer: track }, next_stack, visit);
            } else if record.kind == kind::MARKER {
                decoder.pass_over(&record);
            } else if entry.has_task_notes {
                self.visit_poll(&record, visit);
            }
        });
        for marker in elsewhere_for(&self.elsewhere, serial).iter().take_while(|_| !self.budget.is_exhausted()) {
            if let Some(event) = self.event_of(marker) {
                decoder.decode(&event, || marker.stack, visit);
            }
        }
    }

    fn event_of(&self, marker: &MarkerElsewhere) -> Option<Event<'a>> {
        let profile = self.profile;
        let (writer, record) = match marker.place {
            Place::Chunk { number, offset } => {
                let (writer, record) =
                    Chunk::record_at(profile.contents.chunk(number as usize), offset.into(), marker.time)?;
                (writer.serial, record)
            }
            Place::OpenSpan(number) => {
                let span = &profile.catalog.open_spans[number as usize];
                let items = Items(Reader(&span.bytes));
                (span.thread, Record { kind: kind::SPAN, site: span.index, time: span.stamp, duration: 0, items })
            }
        };
        let is_unfinished = matches!(marker.place, Place::OpenSpan(_));
        Some(Event { record, is_unfinished, writer: self.ids.of(profile, writer) })
    }

    /// Visits a marker for each stretch of time in which events are missing.
    fn for_each_gap(&self, visit: &mut dyn FnMut(&Marker)) {
        let index = self.profile.index();
        let marker_type = &Rc::new(MarkerType { has_literal_name: true, ..MarkerType::default() });
        let mut mark = |name, when: When| {
            let when = when.map(|time| self.profile.shown(time));
            visit(&Marker { name, when, category: self.our_category, marker_type, values: &[], cause: None });
        };
        for &(start, end) in &index.pauses {
            mark("Profiler paused", When::Between(start, end));
        }
        if index.stats.overwritten() != 0 || index.stats.overwritten_samples() != 0 {
            mark("Earlier events overwritten", When::At(index.start));
        }
    }
}

struct Event<'a> {
    /// For an unfinished span, a record of no duration at its beginning.
    record: Record<'a>,
    is_unfinished: bool,
    /// The thread that recorded it.
    writer: Id,
}

/// What is the same for all events of a site.
#[derive(Clone, Copy)]
struct KnownSite<'s, 'a> {
    number: u32,
    site: &'a Site,
    category: CategoryId,
    keys: &'s [(KeyId, Option<Format>)],
}

/// Turns the events of one track into markers.
struct Decoder<'s, 'a> {
    source: &'s RecordedMarkers<'a>,
    site_keys: &'s SiteKeys,
    types: &'s mut MarkerTypes<'a>,
    track: Id,
    last_site: Option<KnownSite<'s, 'a>>,
    /// The time of the last `frame!` of each name.
    last_frames: FxHashMap<Cow<'a, str>, Ns>,
    /// Scratch space for the current event: a value for each field of the shape.
    values: Vec<Value<'a>>,
    shape: Shape,
}

impl<'s, 'a> Decoder<'s, 'a> {
    #[inline(always)]
    fn site(&mut self, number: u32) -> KnownSite<'s, 'a> {
        if let Some(known) = self.last_site.filter(|known| known.number == number) {
            return known;
        }
        let (site, category) = (&self.source.profile.catalog.sites[&number], self.source.site_categories[&number]);
        *self.last_site.insert(KnownSite { number, site, category, keys: &self.site_keys[&number] })
    }

    /// Takes note of an event that is not in the profile, as the first frame that is may begin with it.
    fn pass_over(&mut self, record: &Record<'a>) {
        let (profile, site) = (self.source.profile, self.site(record.site).site);
        let time = profile.clock().ns(record.time);
        // Up to the horizon, a later frame may have been overwritten.
        let is_usable = record.time > profile.contents.horizon && time <= profile.index().start;
        if site.kind == site::FRAME && is_usable && self.source.budget.reserve_entry(&mut self.last_frames).is_ok() {
            self.last_frames.insert(name_of_point(site, record.items), time);
        }
    }

    /// `next_stack` is called once if the event has a stack.
    #[inline]
    fn decode(
        &mut self,
        event: &Event<'a>,
        next_stack: impl FnOnce() -> Option<StackId>,
        visit: &mut dyn FnMut(&Marker),
    ) {
        let (profile, record) = (self.source.profile, &event.record);
        let KnownSite { site, category, mut keys, .. } = self.site(record.site);
        let clock = profile.clock();
        let (began, now) = (clock.ns(record.began()), clock.ns(record.time));
        let mut when = if record.kind == kind::SPAN { When::Between(began.min(now), now) } else { When::At(now) };
        let mut name = Cow::Borrowed(site.name.as_deref().unwrap_or_default());
        // Where and when the stack was taken, if that was apart from the event.
        let (mut has_stack, mut stack_origin, mut stack_thread) = (false, None, event.writer);

        self.values.clear();
        self.shape.fields.clear();
        (self.shape.site, self.shape.data_site, self.shape.is_task) = (record.site, None, false);
        self.shape.has_literal_name = site.name.is_some();
        let (mut position, mut given_key) = (0, None);
        for item in record.items {
            match item {
                Item::Field(field) => match given_key.take() {
                    Some(key) => self.replace_field(key, field),
                    None => {
                        if let Some(&(key, wished)) = keys.get(position) {
                            let in_data = self.shape.data_site.map(|_| position as u32);
                            let (value, format) = field.shown(wished.filter(|_| in_data.is_some()));
                            self.add_field(FieldShape { key, format, in_data }, value);
                        }
                        position += 1;
                    }
                },
                Item::Name(text) => (name, self.shape.has_literal_name) = (text.to_str(), false),
                Item::Key(text) => given_key = Some(self.types.key(&text.to_str())),
                Item::Data(data) => (keys, position, self.shape.data_site) = (&self.site_keys[&data], 0, Some(data)),
                Item::Since(start) => when = When::Between(start.ns(clock).min(now), now),
                Item::At(time) => when = When::At(time.ns(clock)),
                Item::Flow(id) => self.add_option("flow", Format::Flow, Value::Flow(id)),
                Item::EndFlow(id) => self.add_option("end_flow", Format::EndOfFlow, Value::Flow(id)),
                Item::Thread(_) => self.add_option("emitter", Format::Thread, Value::Id(event.writer)),
                Item::Origin { tid, time } => {
                    let known = [event.writer, self.track].into_iter().find(|known| known.number == u64::from(tid));
                    stack_origin = Some((known.unwrap_or(tid.into()), clock.ns(time)));
                }
                Item::Opener { tid, .. } if event.writer.number != u64::from(tid) => {
                    self.add_option(key::ENDED_ON, Format::Thread, Value::Id(event.writer));
                    stack_thread = self.track;
                }
                Item::Activity(activity) => {
                    let busy = clock.ns(record.began().saturating_add(activity.busy)).min(now) - began;
                    self.add_activity(activity, busy.max(0));
                }
                Item::Holder(serial) => self.add_holder(serial),
                Item::Id(id) => {
                    // The only other intervals with an id are those of an integration.
                    self.shape.is_task = site.kind != site::INTEGRATION;
                    self.set_link(key::ID, id);
                }
                Item::Parent(id) => self.set_link(key::PARENT, id),
                Item::Task(id) => self.set_link(key::TASK, id),
                Item::Stack(_) => has_stack = true,
                Item::Began(_) | Item::Opener { .. } => {}
            }
        }
        let stack = if has_stack { next_stack() } else { None };

        if event.is_unfinished {
            when = When::Began(when.time());
        } else if site.kind == site::FRAME {
            let Some(last) = self.last_frame(name.clone(), now) else { return };
            when = When::Between(last.min(now), now);
        }
        while self.take_field(|_, value| matches!(value, Value::Null)).is_some() {}
        let Some(marker_type) = self.types.of_shape(&self.shape) else { return };
        let (thread, time) = stack_origin.unwrap_or((stack_thread, began));
        let cause = stack.map(|stack| Cause { stack, time: Some(profile.shown(time)), thread: Some(thread) });
        let when = when.map(|time| profile.shown(time));
        visit(&Marker { name: &name, when, category, marker_type, values: &self.values, cause });
    }

    /// Notes a `frame!`, and returns the time of the one before it.
    fn last_frame(&mut self, name: Cow<'a, str>, now: Ns) -> Option<Ns> {
        self.source.budget.reserve_entry(&mut self.last_frames).ok()?;
        let last = self.last_frames.insert(name, now)?;
        // Frames that fell in a pause were not recorded, so the one before the pause is not the one before this.
        let was_paused = self.source.profile.index().pauses.iter().any(|pause| (last..now).contains(&pause.0));
        (!was_paused).then_some(last)
    }

    /// A key that is taken gets an underscore, so that no value is lost.
    #[inline(always)]
    fn add_field(&mut self, mut field: FieldShape, value: Value<'a>) {
        self.values.push(value);
        while self.shape.fields.iter().any(|taken| taken.key == field.key) {
            let Some(another) = self.types.another_key(field.key) else { return drop(self.values.pop()) };
            field.key = another;
        }
        self.shape.fields.push(field);
    }

    /// Removes the first field that `is_chosen`, and returns it.
    #[inline(always)]
    fn take_field(&mut self, is_chosen: impl Fn(KeyId, &Value) -> bool) -> Option<(FieldShape, Value<'a>)> {
        let mut fields = self.shape.fields.iter().zip(&self.values);
        let index = fields.position(|(field, value)| is_chosen(field.key, value))?;
        Some((self.shape.fields.remove(index), self.values.remove(index)))
    }

    /// For a field that was given to a span after it began, which takes the place of an earlier one with that key.
    fn replace_field(&mut self, key: KeyId, field: Field<'a>) {
        self.take_field(|old, value| old == key && !matches!(value, Value::Flow(_) | Value::Id(_)));
        let (value, format) = field.shown(None);
        self.add_field(FieldShape { key, format, in_data: None }, value);
    }

    /// An option's key is fixed, so a field with that key gives way.
    fn add_option(&mut self, key: &str, format: Format, value: Value<'a>) {
        let key = self.types.key(key);
        let displaced = self.take_field(|taken, _| taken == key);
        self.add_field(FieldShape { key, format, in_data: None }, value);
        if let Some((field, value)) = displaced {
            self.add_field(field, value);
        }
    }

    fn set_link(&mut self, key: &str, id: u64) {
        let key = self.types.key(key);
        self.take_field(|old, _| old == key);
        self.add_field(FieldShape { key, format: Format::Integer, in_data: None }, Value::Integer(id as i64));
    }

    fn add_activity(&mut self, activity: Activity, busy: Ns) {
        self.add_option(key::BUSY, Format::Duration, Value::Float(busy as f64 / 1e6));
        let (count, format) = Field::Integer(false, activity.count.into()).shown(None);
        if activity.ending == Ending::Closed {
            self.add_option(key::ENTERED, format, count);
        } else {
            self.add_option(key::POLLS, format, count);
            self.add_option("cancelled", Format::PublicText, Value::Bool(activity.ending == Ending::Cancelled));
        }
    }

    /// Names the thread that held a lock.
    fn add_holder(&mut self, serial: u32) {
        if let Some(holder) = self.source.profile.index().threads.get(serial) {
            self.add_option("holder", Format::PrivateText, Value::Text(Cow::Borrowed(&holder.name)));
            self.add_option(key::HOLDER_TID, Format::Integer, Value::Integer(holder.tid.into()));
        }
    }
}
