//! Sampled allocations. Like an open span, a live one lies in cells with its stack, where any profile finds it however
//! old it is. Freeing it writes one record, which has its size, its stack and both of its times.
//!
//! # Protocol
//!
//! A sample has one owner at a time, which the allocator's table decides. Only the owner changes its weight or frees
//! its cells, and only while it holds a lane of the sample's recording. The record is committed before the cells are
//! freed, so a reader finds at least one of the two, and knows by the sample's number if it has found both.

use super::entry::record_event;
use super::entry::{Entry, Purpose};
use super::record::{Record, SPAN_HEAD};
use super::session::{self, Session};
use crate::buffer::cells::{Cell, blob, cells_for};
use crate::buffer::layout::Word;
use crate::buffer::wire::{kind, tag};
use crate::buffer::{Counts, Pool};
use crate::os::clock;
use crate::os::cpu::Registers;
use crate::site::{Key, Site, SiteKind};
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::value::Value;

const KEYS: &[Key] = &[Key::new("weight"), Key::new("number"), Key::new("size"), Key::new("serial"), Key::new("tid")];
pub(crate) static SITE: Site = Site::new(SiteKind::Allocation, Some("allocation"), "Memory", (file!(), line!()), KEYS);

/// What the record needs beyond the items in the cells: its head, the weight, and a `BEGAN` item.
const OVERHEAD: usize = SPAN_HEAD + 9 + 9;

/// A live sample. The high half is the id of its recording, and the low half the index of its first cell.
#[derive(Clone, Copy)]
pub(crate) struct Sample(pub(crate) u64);

impl Sample {
    fn recording(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn index(self) -> u32 {
        self.0 as u32
    }

    /// The sample's first cell, or `None` if it belongs to another recording.
    fn cell_in(self, session: &Session) -> Option<&Cell> {
        session.pool.cell(self.index()).filter(|_| session.id == self.recording())
    }

    /// Records that its block has been freed: also during a pause, and on a thread that is filtered out.
    pub(crate) fn end(self) {
        if !session::is_running() {
            return;
        }
        match Entry::enter(Purpose::Upkeep) {
            Ok(entry) => Heap(&entry).end(self),
            Err(refusal) => refusal.count(|session| {
                let Some(cell) = self.cell_in(session) else { return false };
                // The free cannot be recorded, but the sample must go, or it would look like a leak.
                session.pool.heap.cells.fetch_sub(cells_for(cell), Relaxed);
                cell.stamp.store(0, Release);
                session.pool.free_blob(self.index());
                true
            }),
        }
    }
}

/// Samples a block of `size` bytes that stands for `weight`, and hands the sample to `track`. If that returns false,
/// the sample counts as dropped.
pub(crate) fn record(size: usize, weight: u64, here: &Registers, track: impl FnOnce(Heap, Sample) -> bool) {
    record_event(&SITE, |entry, site| {
        let (heap, slot) = (Heap(entry), entry.slot);
        let number = heap.pool().heap.samples.fetch_add(1, Relaxed) + 1;
        let mut draft = Record::draft(entry, OVERHEAD);
        draft.values(&[number, size as u64, slot.serial().into(), slot.tid().into()].map(Value::Unsigned))?;
        draft.stack_here(here)?;
        let (index, cell) = entry.spans().lend(site)?;
        if draft.store_in(cell).is_none() {
            entry.spans().take_back(index, cell);
            return None;
        }
        heap.pool().heap.cells.fetch_add(cells_for(cell), Relaxed);
        cell.describe(blob::ALLOCATION, site);
        cell.amount().store(weight, Relaxed);
        cell.stamp.store(clock::now(), Release);
        let sample = Sample(u64::from(entry.session().id) << 32 | u64::from(index));
        if track(heap, sample) {
            return Some(());
        }
        heap.discard(sample);
        None
    });
}

/// The live samples of the recording in which this thread holds a lane.
#[derive(Clone, Copy)]
pub(crate) struct Heap<'a>(&'a Entry);

impl<'a> Heap<'a> {
    fn pool(self) -> &'a Pool {
        &self.0.session().pool
    }

    /// By how many cells the samples exceed their share, which is a quarter of all. The rest is left to open spans.
    pub(crate) fn excess(self) -> usize {
        self.pool().heap.cells.load(Relaxed).saturating_sub(self.pool().cell_limit(true) / 4)
    }

    /// Whether the recording of a sample has ended.
    pub(crate) fn is_stale(self, sample: Sample) -> bool {
        // This thread's own recording may have stopped since it took its lane, and the sample then belong to the next.
        sample.recording() != self.0.session().id && session::active() == self.0.session().id
    }

    /// The bytes that a sample stands for; `None` if it is another recording's. Only its owner can rely on the answer.
    pub(crate) fn weight(self, sample: Sample) -> Option<u64> {
        Some(sample.cell_in(self.0.session())?.amount().load(Relaxed))
    }

    /// Gives `sample` the weight of `other` too, and discards that one. The caller owns both.
    pub(crate) fn merge(self, sample: Sample, other: Sample) {
        let (session, added) = (self.0.session(), self.weight(other).unwrap_or(0));
        self.discard(other);
        if let Some(cell) = sample.cell_in(session) {
            cell.amount().store(cell.amount().load(Relaxed).saturating_add(added), Relaxed);
        }
        let has_merged = &session.pool.heap.has_merged;
        if !has_merged.load(Relaxed) && !has_merged.swap(true, Relaxed) {
            session
                .add_fact("Live allocations", "too many for the capacity, so fewer samples stand for the same bytes");
        }
    }

    /// Records the free of a sample that the caller owns.
    pub(crate) fn end(self, sample: Sample) {
        let Some(cell) = sample.cell_in(self.0.session()) else { return };
        if self.write_life(cell).is_none() {
            self.pool().count(Word::DroppedBufferFull);
        }
        self.discard(sample);
    }

    fn write_life(self, cell: &Cell) -> Option<()> {
        let mut record = Record::begin(self.0, clock::now(), SPAN_HEAD)?;
        record.values(&[Value::Unsigned(cell.amount().load(Relaxed))])?;
        record.word(tag::BEGAN, cell.stamp.load(Relaxed))?;
        record.load_from(cell)?;
        record.commit(kind::SPAN, cell.index(), Some(0), Counts::Event)
    }

    fn discard(self, sample: Sample) {
        if let Some(cell) = sample.cell_in(self.0.session()) {
            self.pool().heap.cells.fetch_sub(cells_for(cell), Relaxed);
            self.0.spans().take_back(sample.index(), cell);
        }
    }
}
