//! Reads the polls and suspensions of tasks, from the notes of those that have ended and the cells of the others.

use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::index::Index;
use super::records::{Chunk, Item, Items, Record};
use super::{Clock, Profile};
use crate::buffer::budget::Budget;
use crate::buffer::cells::blob;
use crate::buffer::copy::BlobCopy;
use crate::buffer::tasks::{Poll, State, Suspension};
use crate::buffer::wire::{Reader, kind, note};

#[derive(Clone, Copy)]
pub(crate) enum TaskNote {
    Poll(Poll),
    Suspension(Suspension),
}

impl TaskNote {
    #[inline]
    fn of(record: &Record) -> Option<Self> {
        match (record.kind, record.site) {
            (kind::NOTE, note::POLL) => Some(Self::Poll(Poll::from_numbers(record.items.numbers()))),
            (kind::NOTE, note::SUSPENSION) => Some(Self::Suspension(Suspension::from_numbers(record.items.numbers()))),
            _ => None,
        }
    }

    /// The id of its task, and the tick at which it began, given the one at which it ended.
    #[inline]
    pub(crate) fn task_and_start(self, end: u64) -> (u64, u64) {
        let (Self::Poll(Poll { task, ticks, .. }) | Self::Suspension(Suspension { task, ticks, .. })) = self;
        (task, end.saturating_sub(ticks))
    }
}

/// What a task was in the middle of when the recording was copied.
#[derive(Clone, Copy)]
pub(crate) struct Unfinished {
    pub(crate) task: u64,
    pub(crate) site: u32,
    /// In ticks.
    pub(crate) since: u64,
    pub(crate) state: State,
}

impl Unfinished {
    fn of(blob: &BlobCopy) -> Option<Self> {
        let state = State::unpack(blob.amount)?;
        let task = Items(Reader(&blob.bytes)).find_map(|item| if let Item::Id(id) = item { Some(id) } else { None })?;
        Some(Self { task, site: blob.index, since: blob.changed, state })
    }

    /// The serial number of the thread that is polling the task. It is higher than any other if the task is suspended.
    fn thread(&self) -> u64 {
        if let State::Polled { thread } = self.state { thread.into() } else { u64::MAX }
    }
}

impl Index {
    /// The poll or suspension in `record`, if it is one and reaches into the profile.
    #[inline]
    pub(crate) fn task_note(&self, record: &Record, clock: Clock) -> Option<TaskNote> {
        let note = TaskNote::of(record)?;
        (clock.ns(record.time) > self.after && note.task_and_start(record.time).1 <= self.until).then_some(note)
    }

    pub(crate) fn unfinished_polls_of(&self, serial: u32) -> &[Unfinished] {
        let rest = &self.unfinished_tasks[self.unfinished_tasks.partition_point(|it| it.thread() < serial.into())..];
        &rest[..rest.partition_point(|it| it.thread() == u64::from(serial))]
    }

    /// The blobs of known stacks, unless nothing in the profile can need them.
    pub(crate) fn known_stacks<'a>(&self, catalog: &'a Catalog) -> &'a [BlobCopy] {
        let has_tasks = !self.unfinished_tasks.is_empty() || self.chunks.iter().any(|chunk| chunk.has_task_notes);
        if has_tasks { &catalog.known_stacks } else { &[] }
    }

    /// Must follow the chunks and the open spans. What ended while the recording was being copied is both in a cell and
    /// in a note, and the note counts.
    pub(super) fn add_unfinished_tasks(&mut self, profile: &Profile, budget: &Budget) {
        let open = self.open_spans.iter().map(|&number| &profile.catalog.open_spans[number]);
        let cells = open.filter(|span| span.kind == blob::TASK).chain(&profile.catalog.late_tasks);
        let mut unfinished = FxHashMap::default();
        for it in cells.filter_map(Unfinished::of).filter(|it| it.since <= self.until) {
            if budget.reserve_entry(&mut unfinished).is_ok() {
                unfinished.insert(((it.task, it.since), matches!(it.state, State::Polled { .. })), it);
            }
        }
        if unfinished.is_empty() {
            return;
        }
        for entry in self.chunks.iter().filter(|entry| entry.has_task_notes) {
            for record in Chunk::open(profile.contents.chunk(entry.number as usize)).into_iter().flatten() {
                if let Some(note) = TaskNote::of(&record) {
                    unfinished.remove(&(note.task_and_start(record.time), matches!(note, TaskNote::Poll(_))));
                }
            }
        }
        for it in unfinished.into_values() {
            self.end = self.end.max(profile.clock().ns(it.since));
            if let Some(thread) = u32::try_from(it.thread()).ok().and_then(|serial| self.threads.get_mut(serial)) {
                (thread.is_involved, thread.has_own_events) = (true, true);
            }
            budget.push(&mut self.unfinished_tasks, it);
        }
        self.unfinished_tasks.sort_unstable_by_key(|it| (it.thread(), it.since, it.task));
    }
}
