//! Spans. An open one lives in a cell, where a snapshot or a crash finds it; its end writes one record.
//!
//! The record is committed before the cell is closed, so a reader finds at least one of them, and drops the cell if it
//! finds both.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;

use crate::buffer::Counts;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::layout::Word;
use crate::buffer::wire::{kind, tag};
use crate::os::{clock, cpu};
use crate::recording::entry::record_event;
use crate::recording::entry::{Entry, Purpose, in_main_lane};
use crate::recording::open_spans::{self, main_spans};
use crate::recording::record::{Record, SPAN_HEAD};
use crate::recording::span_items::{encode_plain, revise};
use crate::site::Site;
use crate::sync::MAIN_LANE;
use crate::sync::atomic::Ordering::Relaxed;
use crate::value::{Field, Value};

/// What a span's record needs beyond its items: its head, and a `BEGAN` item.
const OVERHEAD: usize = SPAN_HEAD + 9;

/// An open span, from [`span!`](crate::span!). It ends when this is dropped.
#[must_use = "a span ends when it is dropped: bind it with `let _span = ...`, or use `scope!`"]
pub struct Span {
    /// The recording's id.
    id: u32,
    /// `None` if the span is not being recorded.
    cell: Option<NonZeroU32>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// Opens a span that has nothing but its name.
#[inline(always)]
pub fn bare_span(site: &'static Site) -> Span {
    let (sp, pc) = cpu::position();
    open_bare(site, sp, pc)
}

/// Opens a span.
#[inline(always)]
pub fn span(site: &'static Site, values: &[Value]) -> Span {
    let (sp, pc) = cpu::position();
    open_plain(site, values, sp, pc)
}

#[inline(never)]
fn open_bare(site: &'static Site, sp: u64, pc: u64) -> Span {
    let span = in_main_lane(|slot, id| {
        let site = site.index_in(id)?;
        // SAFETY: the lane is held, and its lease is current.
        let spans = unsafe { main_spans(slot) };
        let cell = spans.ready_cell()?;
        spans.take(cell.1);
        spans.open_as(blob::SPAN, cell, site, (sp, pc), clock::tsc);
        Some((id, cell.0))
    });
    span.map_or_else(|| open(site, &[], sp, pc), Span::new)
}

/// Opens a span whose fields are a few numbers and short texts, by encoding them straight into its cell.
#[inline(never)]
fn open_plain(site: &'static Site, values: &[Value], sp: u64, pc: u64) -> Span {
    let span = in_main_lane(|slot, id| {
        let site = site.index_in(id)?;
        // SAFETY: the lane is held, and its lease is current.
        let spans = unsafe { main_spans(slot) };
        let cell = spans.ready_cell()?;
        cell.1.encode_with(|data| encode_plain(values, data))?;
        spans.take(cell.1);
        spans.open(cell, site, (sp, pc));
        Some((id, cell.0))
    });
    span.map_or_else(|| open(site, values, sp, pc), Span::new)
}

#[inline(never)]
fn open(site: &'static Site, values: &[Value], sp: u64, pc: u64) -> Span {
    let span = record_event(site, |entry, site| {
        let spans = entry.spans();
        let cell = if values.is_empty() {
            spans.take_cell()?
        } else {
            // The values come first, because their `Display` code may panic.
            let mut draft = Record::draft(entry, OVERHEAD);
            draft.values(values)?;
            let (index, cell) = spans.take_cell()?;
            if draft.store_in(cell).is_none() {
                spans.free(index, cell);
                return None;
            }
            (index, cell)
        };
        spans.open(cell, site, (sp, pc));
        Some((entry.session().id, cell.0))
    });
    span.map_or(Span::NONE, Span::new)
}

impl Span {
    #[doc(hidden)]
    pub const NONE: Self = Self::new((0, 0));

    #[inline(always)]
    const fn new((id, cell): (u32, u32)) -> Self {
        Self { id, cell: NonZeroU32::new(cell), _stays_on_its_thread: PhantomData }
    }

    /// Adds a field, or replaces the one with that key.
    ///
    /// ```
    /// let span = profiler::span!("query");
    /// let rows = 42;
    /// span.record("rows", rows);
    /// ```
    #[inline]
    pub fn record(&self, key: &str, value: impl Field) {
        if let Some(cell) = self.cell {
            add_values(self.id, cell.get(), &[Value::Key(key), value.value()]);
        }
    }
}

fn add_values(id: u32, cell: u32, values: &[Value]) {
    let entry = match Entry::enter(Purpose::Upkeep) {
        Ok(entry) => entry,
        Err(refusal) => return refusal.count_field(id),
    };
    let session = entry.session();
    let add = |cell| {
        let mut draft = Record::draft(&entry, OVERHEAD + Cell::fixed_len(cell));
        draft.values(values)?;
        revise(cell, draft, OVERHEAD)
    };
    if session.id == id && session.pool.cell(cell).and_then(add).is_none() {
        session.pool.count(Word::CutFields);
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(cell) = self.cell {
            close_bare(self.id, cell);
        }
    }
}

#[inline(never)]
fn close_bare(id: u32, cell: NonZeroU32) {
    let index = cell.get();
    let closed = in_main_lane(|slot, lease| {
        if lease != id {
            return None;
        }
        // SAFETY: the lane is held, and its lease is current.
        let spans = unsafe { main_spans(slot) };
        let cell = spans.pool.cell(index).filter(|cell| spans.is_bare(index, cell))?;
        let now = clock::tsc();
        let duration = u32::try_from(now.wrapping_sub(cell.stamp.load(Relaxed))).ok()?;
        // SAFETY: as above.
        unsafe { slot.lanes[MAIN_LANE].cursor.push(kind::SPAN, cell.index(), now, Some(duration)) }?;
        spans.close_bare(index, cell);
        Some(())
    });
    if closed.is_none() {
        close(id, cell);
    }
}

#[inline(never)]
fn close(id: u32, cell: NonZeroU32) {
    let index = cell.get();
    let entry = match Entry::enter(Purpose::Upkeep) {
        Ok(entry) => entry,
        Err(refusal) => {
            return refusal.count(|session| {
                if let Some(cell) = session.pool.cell(index).filter(|_| session.id == id) {
                    open_spans::mark_closed(cell);
                }
                session.id == id
            });
        }
    };
    let pool = &entry.session().pool;
    let Some(cell) = pool.cell(index).filter(|_| entry.session().id == id) else { return };
    if write_end(&entry, cell).is_none() {
        pool.count(Word::DroppedBufferFull);
    } else if entry.is_deferred() && open_spans::home_lane(cell) == MAIN_LANE {
        pool.count(Word::Deferred);
    }
    if !entry.spans().try_close_quickly(index, cell) {
        close_in_home_lane(&entry, index, cell);
    }
}

/// Closes a span in the lane that opened it, which may never be entered again to sweep. If this thread is in the middle
/// of another event there, the span is only marked.
#[inline(never)]
fn close_in_home_lane(entry: &Entry, index: u32, cell: &Cell) {
    let lane = open_spans::home_lane(cell);
    if lane == entry.index {
        entry.spans().close_slowly(index, cell);
    } else if !entry.slot.held.has_lane(lane)
        && let Ok(home) = Entry::enter_lane(entry.slot, lane, Purpose::Upkeep)
        && home.session().id == entry.session().id
    {
        home.spans().close_slowly(index, cell);
    } else {
        open_spans::mark_closed(cell);
    }
}

#[inline(always)]
fn write_end(entry: &Entry, cell: &Cell) -> Option<()> {
    let began = cell.stamp.load(Relaxed);
    let now = clock::now();
    let mut record = Record::begin(entry, now, SPAN_HEAD)?;
    record.load_from(cell)?;
    let duration = u32::try_from(now.wrapping_sub(began));
    if duration.is_err() {
        record.word(tag::BEGAN, began)?;
    }
    record.commit(kind::SPAN, cell.index(), Some(duration.unwrap_or(0)), Counts::Event)
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Span").field("is_recorded", &self.cell.is_some()).finish()
    }
}
