//! Keeps the stack of a wait in cells for as long as it lasts, so that every window of the recording has it.
//!
//! The slice that opens a wait may be overwritten long before the wait ends. So its stack is also a blob, which is put
//! back in the ring beside the slice that ends the wait. Only the sampler's thread writes either.

use super::samples::Place;
use crate::buffer::Counts;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::layout::Word;
use crate::buffer::wire::{Identity, note};
use crate::recording::entry::Entry;
use crate::recording::record::{HEAD, Record};
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::fence;

/// The blob that holds a wait's stack. Its holder must [forget](Entry::forget_wait) it, once.
pub(crate) struct StoredWait {
    session: u32,
    first: u32,
}

impl Entry {
    /// Stores the stack of a wait. Readers see it only once it is [shown](Self::show_wait).
    pub(crate) fn store_wait(&self, who: &Identity, place: &Place) -> Option<StoredWait> {
        let (session, pool) = (self.session(), &self.session().pool);
        let mut draft = Record::draft(self, HEAD);
        draft.thread(who)?;
        draft.place(place)?;
        if place.is_cut() {
            // A cut stack is counted for the slice that has it too, so it must not count here.
            pool.header(Word::CutStacks).fetch_sub(1, Relaxed);
        }
        let first = pool.take_cells(1, false)?;
        let cell = pool.cell(first)?;
        cell.describe(blob::WAIT, 0);
        cell.thread.store(who.serial, Relaxed);
        if pool.append_blob(cell, draft.bytes(), || pool.take_cells(1, false)).is_none() {
            pool.free_blob(first);
            return None;
        }
        Some(StoredWait { session: session.id, first })
    }

    /// Lets readers see a stored wait. `since` is the time of the slice that opened it.
    pub(crate) fn show_wait(&self, wait: &StoredWait, since: u64) {
        if let Some(cell) = self.cell_of(wait) {
            cell.stamp.store(since, Release);
        }
    }

    /// Copies a stored wait into the ring. `until` is the time of the slice that ends it.
    pub(crate) fn recall_wait(&self, wait: &StoredWait, until: u64) {
        let Some(cell) = self.cell_of(wait) else { return };
        let len = cell.len.load(Relaxed) as usize;
        self.write(until, note::WAS_BLOCKED, Counts::Nothing, |record| {
            let len = self.session().pool.read_blob(cell, record.reserve(len)?);
            record.add(len);
            Some(())
        });
    }

    pub(crate) fn forget_wait(&self, wait: &StoredWait) {
        if let Some(cell) = self.cell_of(wait) {
            cell.stamp.store(0, Relaxed);
            fence(Release);
            self.session().pool.free_blob(wait.first);
        }
    }

    /// The wait's first cell, or `None` if it belongs to another recording. A sampler that `stop` has given up on may
    /// wake in a later one.
    fn cell_of(&self, wait: &StoredWait) -> Option<&Cell> {
        self.session().pool.cell(wait.first).filter(|_| self.session().id == wait.session)
    }
}
