//! The markers of polls, waits and wakes.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::known_stacks::{Arms, KnownStacks};
use super::{Wait, for_each_wait};
use crate::buffer::tasks::{Cause as WakeCause, Poll};
use crate::profile::decode::markers::RecordedMarkers;
use crate::profile::records::Record;
use crate::profile::task_records::TaskNote;
use crate::profile::timeline::tasks::{Driver, key};
use crate::profile::timeline::{
    Cause, FieldType, Format, Id, Marker, MarkerType, Role, SummaryPart, Value, When, milliseconds,
};

/// The fields that these markers may have. One that has no value is left out of the marker's type.
const FIELDS: [(&str, Format); 11] = [
    (key::AT, Format::RepeatedText),
    (key::TASK_NAME, Format::RepeatedText),
    (key::TASK, Format::Integer),
    (key::IS_LAST, Format::PublicText),
    (key::WOKEN_BY, Format::RepeatedText),
    (key::QUEUED, Format::Duration),
    (key::WAKER, Format::Integer),
    (key::WAKER_THREAD, Format::Thread),
    (key::ENDED_HERE, Format::PublicText),
    (key::RESUMED_ON, Format::Thread),
    (key::CANCELLED, Format::PublicText),
];

/// One value for each of [`FIELDS`] after the first three.
#[derive(Default)]
struct Details<'a> {
    is_last: bool,
    woken_by: Option<&'a str>,
    queued: Option<f64>,
    waker: Option<u64>,
    waker_thread: Option<Id>,
    has_ended_here: bool,
    resumed_on: Option<Id>,
    is_cancelled: bool,
}

pub(in super::super) struct TaskMarkers {
    known: KnownStacks,
    /// By the role, and a bit for each field that is there.
    types: RefCell<FxHashMap<(u8, u16), Rc<MarkerType>>>,
}

/// The id of a task, and its site.
type Task = (u64, u32);

impl TaskMarkers {
    pub(in super::super) fn new(known: KnownStacks) -> Self {
        Self { known, types: RefCell::default() }
    }

    fn marker_type(&self, role: Role, present: u16) -> Rc<MarkerType> {
        let make = || {
            let fields = (0..).zip(FIELDS).filter(|(bit, _)| present >> bit & 1 != 0);
            let fields = Vec::from_iter(fields.map(|(_, (key, format))| FieldType::new(key, key, format)));
            // That is the place or, without one, the task's name.
            let summary = fields.first().map(|first| vec![SummaryPart::Field(first.key.clone())]);
            Rc::new(MarkerType { role, has_literal_name: true, fields, summary, ..MarkerType::default() })
        };
        self.types.borrow_mut().entry((role as u8, present)).or_insert_with(make).clone()
    }
}

impl RecordedMarkers<'_> {
    /// Visits the poll in `record`, if that is one.
    #[inline]
    pub(in super::super) fn visit_poll(&self, record: &Record, visit: &mut dyn FnMut(&Marker)) {
        let (index, clock) = (self.profile.index(), self.profile.clock());
        let Some(note @ TaskNote::Poll(Poll { site, is_last, .. })) = index.task_note(record, clock) else { return };
        let (task, start) = note.task_and_start(record.time);
        let (start, has_ended) = (clock.ns(start), record.time <= index.until);
        let when = if has_ended { When::Between(start, clock.ns(record.time).max(start)) } else { When::Began(start) };
        self.emit(
            Role::Poll,
            (task, site),
            when,
            Details { is_last: is_last && has_ended, ..Details::default() },
            None,
            visit,
        );
    }

    /// Visits the polls that the thread with this serial number was in the middle of.
    pub(in super::super) fn for_each_unfinished_poll(&self, serial: u32, visit: &mut dyn FnMut(&Marker)) {
        for it in self.profile.index().unfinished_polls_of(serial) {
            let when = When::Began(self.profile.clock().ns(it.since));
            self.emit(Role::Poll, (it.task, it.site), when, Details::default(), None, visit);
        }
    }

    /// Each wait is followed by its other arms, and then by its wake.
    pub(in super::super) fn for_each_task_wait(&self, visit: &mut dyn FnMut(&Marker)) {
        let (mut arms, mut woken_by) = (Arms::default(), String::new());
        for_each_wait(self.profile, |wait| {
            let task = (wait.task, wait.site);
            let when =
                wait.end.map_or(When::Began(wait.start), |end| When::Between(wait.start, end.time.max(wait.start)));
            let wake = wait.cause.and_then(|cause| self.tasks.known.of_wake(cause.stack));
            self.tasks.known.find_arms(&wait, &mut arms);
            let at = |stack| Cause { stack, time: Some(self.profile.shown(wait.start)), thread: None };

            woken_by.clear();
            wait.cause
                .inspect(|cause| self.name_waker(&wait, cause, wake.and_then(|(_, driver)| driver), &mut woken_by));
            let details = Details {
                woken_by: Some(woken_by.as_str()).filter(|text| !text.is_empty()),
                has_ended_here: arms.is_first_the_cause && arms.stacks.len() > 1,
                ..self.details_of(&wait)
            };
            let (thread, of_wake) =
                (details.waker_thread, Details { woken_by: details.woken_by, ..Details::default() });
            self.emit(Role::Await, task, when, details, arms.stacks.first().copied().map(at), visit);
            for &stack in arms.stacks.iter().skip(1) {
                self.emit(Role::OtherAwait, task, when, Details::default(), Some(at(stack)), visit);
            }
            if let Some((time, (stack, _))) = wait.woken.zip(wake) {
                let cause = Cause { stack, time: Some(self.profile.shown(time)), thread };
                self.emit(Role::Wake, task, When::At(time), of_wake, Some(cause), visit);
            }
        });
    }

    fn details_of(&self, wait: &Wait) -> Details<'static> {
        let end = wait.end.map_or(self.profile.index().end, |end| end.time);
        Details {
            queued: wait.woken.map(|woken| milliseconds((end - woken).max(0))),
            waker: wait.cause.map(|cause| cause.task).filter(|&task| task != 0),
            waker_thread: wait.cause.and_then(|cause| self.track_of(cause.thread)),
            resumed_on: wait.end.and_then(|end| self.track_of(end.resumed_on?)),
            is_cancelled: wait.end.is_some_and(|end| end.resumed_on.is_none()),
            ..Details::default()
        }
    }

    fn track_of(&self, serial: u32) -> Option<Id> {
        let thread = self.profile.index().threads.get(serial).filter(|thread| serial != 0 && thread.is_involved)?;
        Some(self.ids.of(self.profile, thread.serial))
    }

    fn name_waker(&self, wait: &Wait, cause: &WakeCause, driver: Option<Driver>, text: &mut String) {
        let thread = self.profile.index().threads.get(cause.thread).filter(|_| cause.thread != 0);
        match (driver, thread) {
            _ if cause.task == wait.task => text.push_str("itself"),
            _ if cause.task != 0 => text.extend(["task ", &self.name_of_site(cause.site)]),
            (Some(driver), _) => text.push_str(driver.name()),
            (None, Some(thread)) => text.extend(["thread ", &thread.name]),
            (None, None) => {}
        }
    }

    /// A task whose name was made at run time has that name only in its own interval.
    fn name_of_site(&self, site: u32) -> Cow<'_, str> {
        self.profile.catalog.sites.get(&site).map_or("".into(), |site| site.name_or_place())
    }

    fn emit(
        &self,
        role: Role,
        (task, site): Task,
        when: When,
        details: Details,
        cause: Option<Cause>,
        visit: &mut dyn FnMut(&Marker),
    ) {
        let flag = |is_set: bool| is_set.then_some(Value::Bool(true));
        let id = |id: u64| Value::Integer(id as i64);
        let all: [Option<Value>; FIELDS.len()] = [
            cause.and_then(|cause| self.tasks.known.place_of(cause.stack)).map(|place| Value::Text(place.into())),
            Some(Value::Text(self.name_of_site(site))),
            Some(id(task)),
            flag(details.is_last),
            details.woken_by.map(|text| Value::Text(text.into())),
            details.queued.map(Value::Float),
            details.waker.map(id),
            details.waker_thread.map(Value::Id),
            flag(details.has_ended_here),
            details.resumed_on.map(Value::Id),
            flag(details.is_cancelled),
        ];
        let (mut values, mut count, mut present) = ([const { Value::Null }; FIELDS.len()], 0, 0);
        for (bit, value) in (0..).zip(all).filter_map(|(bit, value)| Some((bit, value?))) {
            (values[count], count, present) = (value, count + 1, present | 1 << bit);
        }
        let name = match role {
            Role::Poll => "task poll",
            Role::Wake => "task wake",
            Role::OtherAwait => "task also awaits",
            _ => "task awaits",
        };
        let category = self.site_categories.get(&site).copied().unwrap_or(self.our_category);
        let (when, marker_type) = (when.map(|time| self.profile.shown(time)), &self.tasks.marker_type(role, present));
        visit(&Marker { name, when, category, marker_type, values: &values[..count], cause });
    }
}
