//! Streams a thread's markers from its columns and its stored payloads.

use std::borrow::Cow;
use std::io;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::columns::{StringColumn, id_from_text};
use super::document::{Markers, Meta, Thread};
use super::payloads::Payloads;
use super::stacks::StackIds;
use super::{Origin, check_index, check_lengths, earlier_releases, marker_types, nanoseconds};
use crate::profile::Ns;
use crate::profile::timeline::table::StringList;
use crate::profile::timeline::{CategoryId, Cause, FieldType, Format, Id, Marker, MarkerType, Role, Value, When};

struct ThreadMarkers {
    columns: Markers,
    strings: Rc<StringList>,
    stack_ids: StackIds,
}

pub(super) struct StoredMarkers {
    threads: Vec<ThreadMarkers>,
    payloads: Payloads,
    /// By shape.
    types: Vec<Rc<MarkerType>>,
    /// The timeline's id for each of the file's categories.
    categories: Vec<CategoryId>,
    /// In a file of an earlier release, the category whose markers have a role by their name.
    category_of_roles: Option<u32>,
}

/// `None` if a time that the phase needs is missing.
fn when(phase: u32, start: Option<Ns>, end: Option<Ns>) -> Option<When> {
    Some(match phase {
        0 => When::At(start?),
        // Another program's markers may end before they start.
        1 => When::Between(start?, end?.max(start?)),
        2 => When::Began(start?),
        3 => When::Ended(end?),
        _ => return None,
    })
}

impl ThreadMarkers {
    fn whens(&self) -> impl Iterator<Item = Option<When>> {
        let times = self.columns.start_time.iter().zip(self.columns.end_time.iter());
        self.columns.phase.numbers.iter().zip(times).map(|(phase, (start, end))| when(phase, start, end))
    }

    fn check(&self, categories: usize) -> Result<()> {
        let Markers { length, name, phase, category, start_time, end_time, data } = &self.columns;
        check_lengths("markers", *length, [name.len, phase.len, category.len, start_time.len, end_time.len, data.len])?;
        for (place, max, len) in [
            ("markers.name", name.max, self.strings.len()),
            ("markers.category", category.max, categories),
            ("a marker's cause.stack", data.max_stack, self.stack_ids.len()),
        ] {
            max.map_or(Ok(()), |max| check_index(place, max, len))?;
        }
        start_time.check("markers").and(end_time.check("markers"))?;
        let incomplete = self.whens().position(|when| when.is_none());
        ensure!(incomplete.is_none(), "marker {} lacks a time for its phase", incomplete.unwrap_or(0));
        Ok(())
    }
}

impl StoredMarkers {
    pub(super) fn new(
        meta: &Meta,
        shared_strings: Option<StringColumn>,
        threads: Vec<Thread>,
        stack_ids: Vec<StackIds>,
        categories: Vec<CategoryId>,
        payloads: Payloads,
    ) -> Result<Self> {
        let (shared_strings, mut all) = (shared_strings.unwrap_or_default().0, Vec::new());
        for (index, (thread, stack_ids)) in threads.into_iter().zip(stack_ids).enumerate() {
            let strings = thread.string_array.map_or_else(|| shared_strings.clone(), |own| own.0);
            let markers = ThreadMarkers { columns: thread.markers, strings, stack_ids };
            markers.check(categories.len()).with_context(|| format!("threads[{index}]"))?;
            all.push(markers);
        }
        let ours = meta.categories.iter().position(|category| category.name == earlier_releases::OUR_CATEGORY);
        let category_of_roles = ours.filter(|_| meta.origin() == Origin::EarlierRelease).map(|index| index as u32);
        Ok(Self {
            threads: all,
            types: marker_types::read(meta, &payloads.shapes),
            payloads,
            categories,
            category_of_roles,
        })
    }

    /// Each time that a marker names.
    pub(super) fn times(&self) -> impl Iterator<Item = Ns> {
        self.threads.iter().flat_map(ThreadMarkers::whens).flatten().flat_map(|when| match when {
            When::Between(start, end) => [start, end],
            _ => [when.time(); 2],
        })
    }

    /// Visits those markers of a thread whose role is `wanted`.
    pub(super) fn for_each(
        &self,
        thread: u32,
        wanted: impl Fn(Role) -> bool,
        visit: &mut dyn FnMut(&Marker),
    ) -> io::Result<()> {
        let thread = &self.threads[thread as usize];
        let Markers { name, category, data, .. } = &thread.columns;
        let may_have_roles_by_name = self.category_of_roles.is_some();
        if !may_have_roles_by_name && !data.shapes.iter().any(|&shape| wanted(self.types[shape as usize].role)) {
            return Ok(());
        }
        let mut rows = name.numbers.iter().zip(category.numbers.iter()).zip(thread.whens());
        let mut types_with_roles: Vec<(u32, Rc<MarkerType>)> = Vec::new();
        self.payloads.for_each_block(data, |payloads| {
            let mut values = Vec::new();
            for (payload, ((name, category), when)) in payloads.zip(&mut rows) {
                let (name, mut marker_type) = (thread.strings.get(name), &self.types[payload.shape as usize]);
                if Some(category) == self.category_of_roles
                    && marker_type.role == Role::Event
                    && let Some(role) = earlier_releases::role_of_marker(name)
                {
                    marker_type = with_role(marker_type, payload.shape, role, &mut types_with_roles);
                }
                let Some(when) = when.filter(|_| wanted(marker_type.role)) else { continue };
                let cause = payload.decode(&mut values);
                for (field, value) in marker_type.fields.iter().zip(&mut values) {
                    interpret(field, value, &thread.strings)?;
                }
                let cause = cause.map(|cause| Cause { stack: thread.stack_ids[cause.stack as usize], ..cause });
                let category = self.categories[category as usize];
                visit(&Marker { name, when, category, marker_type, values: &values, cause });
            }
            Ok(())
        })
    }
}

/// The type of a shape with another role. `known` has those that have been made so far.
fn with_role<'a>(
    marker_type: &MarkerType,
    shape: u32,
    role: Role,
    known: &'a mut Vec<(u32, Rc<MarkerType>)>,
) -> &'a Rc<MarkerType> {
    let position = known.iter().position(|(its_shape, known)| (*its_shape, known.role) == (shape, role));
    let position = position.unwrap_or_else(|| {
        known.push((shape, Rc::new(MarkerType { role, ..marker_type.clone() })));
        known.len() - 1
    });
    &known[position].1
}

/// Gives a value the meaning that its field's format says it has.
#[inline]
fn interpret<'a>(field: &FieldType, value: &mut Value<'a>, strings: &'a StringList) -> io::Result<()> {
    *value = match (field.format, &*value) {
        (Format::RepeatedText | Format::Flow | Format::EndOfFlow, &Value::Integer(index)) => {
            if !(0..strings.len() as i64).contains(&index) {
                let key = &field.key;
                return Err(io::Error::other(format!(
                    "the marker field {key} is string {index}, which is out of range"
                )));
            }
            Value::Text(Cow::Borrowed(strings.get(index as u32)))
        }
        (Format::Thread | Format::Process, &Value::Integer(number @ 0..)) => {
            Value::Id(Id { number: number as u64, suffix: 0 })
        }
        (Format::Thread | Format::Process, Value::Text(text)) => Value::Id(id_from_text(text)),
        (Format::Time, number) => match number.as_f64().and_then(nanoseconds) {
            Some(time) => Value::Time(time),
            None => return Ok(()),
        },
        _ => return Ok(()),
    };
    Ok(())
}
