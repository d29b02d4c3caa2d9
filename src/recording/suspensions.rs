//! Writes the polls and suspensions of tasks, and keeps each task's present state in its cell.
//!
//! # Protocol
//!
//! A record is written when its poll or suspension ends, and only then does the cell get the next state. So a reader,
//! who copies cells before chunks, finds each in one or the other.
//!
//! The task's poller clears the state, stores the time, and then stores the new state. A reader takes the two as a pair
//! if the state is the same before and after it has read the time. A waker may be on any thread, and the task may have
//! ended and freed its cell. So a waker changes only the very word that the task was parked with, by CAS.

use super::entry::Entry;
use super::interval::Interval;
use super::links::{Links, Root};
use crate::buffer::Counts;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::layout::Word;
use crate::buffer::tasks::{Cause, Poll, State, Suspension};
use crate::buffer::wire::note;
use crate::os::clock;
use crate::os::cpu::Registers;
use crate::sync::atomic::Ordering::{Relaxed, Release};

impl Entry {
    #[inline]
    pub(crate) fn write_poll(&self, now: u64, poll: Poll) {
        self.write_task_note(now, note::POLL, poll.numbers());
    }

    #[inline]
    pub(crate) fn write_suspension(&self, now: u64, suspension: Suspension) {
        self.write_task_note(now, note::SUSPENSION, suspension.numbers());
    }

    #[inline(always)]
    fn write_task_note<const N: usize>(&self, now: u64, which: u32, numbers: [u64; N]) {
        if self.write(now, which, Counts::Nothing, |record| record.numbers(numbers)).is_none() {
            self.session().pool.count(Word::DroppedBufferFull);
        }
    }

    #[inline(always)]
    fn cell_of_task(&self, task: Interval) -> Option<&Cell> {
        self.session().pool.cell(task.cell).filter(|_| task.id == self.session().id)
    }

    /// Has the cell of a task's interval hold its state too. Returns false if the interval is not of this recording.
    pub(crate) fn keep_state_in(&self, task: Interval) -> bool {
        let Some(cell) = self.cell_of_task(task) else { return false };
        cell.task_state().store(0, Relaxed);
        cell.kind_and_index.store(u32::from(blob::TASK) | cell.index() << 8, Release);
        true
    }

    /// A cell for the state of a task that has no interval in this recording. Ending it writes no record.
    #[cold]
    pub(crate) fn late_task(&self, id: u64, site: u32) -> Interval {
        let Some((index, cell)) = self.spans().lend(site) else { return Interval::NONE };
        cell.describe(blob::LATE_TASK, site);
        cell.task_state().store(0, Relaxed);
        cell.encode_with(|data| Some(Links { id, ..Links::default() }.write(data.first_chunk_mut()?)));
        cell.stamp.store(clock::now(), Release);
        Interval { id: self.session().id, cell: index }
    }

    /// Only the task's poller may call this. `state` is a [packed](State::pack) one, or 0 if it is not known.
    #[inline]
    pub(crate) fn set_task_state(&self, task: Interval, state: u64, since: u64) {
        if let Some(cell) = self.cell_of_task(task) {
            cell.task_state().store(0, Relaxed);
            cell.changed().store(since, Release);
            cell.task_state().store(state, Release);
        }
    }

    /// Marks a task as woken, if it is still in the state `parked`.
    #[inline]
    pub(crate) fn mark_woken(&self, task: Interval, parked: u64, now: u64) {
        if let (Some(cell), Some(State::Parked { stacks })) = (self.cell_of_task(task), State::unpack(parked)) {
            let after = now.saturating_sub(cell.changed().load(Relaxed)) as f32;
            let _ =
                cell.task_state().compare_exchange(parked, State::Woken { stacks, after }.pack(now), Relaxed, Relaxed);
        }
    }

    /// Describes a wake by this thread at `here`. Of a thread that is filtered out, it says nothing.
    #[inline]
    pub(crate) fn cause_of_wake(&self, arm: u8, here: &Registers) -> Cause {
        if !self.is_admitted() {
            return Cause { arm, ..Cause::default() };
        }
        self.spans().introduce_thread();
        // A poll may last from one recording into the next.
        let root = Some(Root::of(self.slot)).filter(|root| root.recording == self.session().id);
        let Root { id: task, site, .. } = root.unwrap_or_default();
        Cause { arm, stack: self.known_stack(here), thread: self.slot.serial(), task, site }
    }
}
