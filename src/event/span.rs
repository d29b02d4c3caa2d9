//! Spans. An open one lives in a cell, where a snapshot or a crash finds it; its end writes one record.
//!
//! The record is committed before the cell is closed, so a reader finds at least one of them, and drops the cell if it
//! finds both.

use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::panic::RefUnwindSafe;

use crate::buffer::cells::{Cell, DATA, blob};
use crate::buffer::layout::Word;
use crate::buffer::wire::{kind, tag};
use crate::buffer::{Counts, Cursor};
use crate::os::{clock, cpu};
use crate::recording::entry::record_event;
use crate::recording::entry::{Entry, Purpose, in_main_lane};
use crate::recording::open_spans::{self, OpenSpans, main_spans};
use crate::recording::plain::{Item, Plain};
use crate::recording::record::{Record, SPAN_HEAD};
use crate::recording::shapes::{self, for_each_shape};
use crate::recording::span_items::revise;
use crate::site::Site;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{MAIN_LANE, OwnWord};
use crate::thread::lease;
use crate::value::{Field, Value};

/// What a span's record needs beyond its items: its head, and a `BEGAN` item.
const OVERHEAD: usize = SPAN_HEAD + 9;

/// No lease has this bit. So the one comparison that a span's end makes with the lease also tells that it is bare.
const HAS_ITEMS: u32 = lease::NEVER_SET;

/// An open span, from [`span!`](crate::span!). It ends when this is dropped.
#[must_use = "a span ends when it is dropped: bind it with `let _span = ...`, or use `scope!`"]
pub struct Span {
    /// The recording's id, with [`HAS_ITEMS`] if the span may have any.
    id: std::cell::Cell<u32>,
    /// `None` if the span is not being recorded.
    cell: Option<NonZeroU32>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// A panic cannot leave its flag half set.
impl RefUnwindSafe for Span {}

/// Opens a span that has nothing but its name.
#[inline(always)]
pub fn bare_span(site: &'static Site) -> Span {
    let (sp, pc) = cpu::position();
    open_bare(site, sp, pc)
}

/// Opens a span whose items are likely to be plain.
#[inline(always)]
pub fn plain_span(site: &'static Site, items: &[Item]) -> Span {
    type Opener = unsafe fn(&'static Site, u64, u64, &[Item]) -> Span;
    static OPENERS: [Opener; shapes::COUNT] = for_each_shape!(open_plain);
    let (sp, pc) = cpu::position();
    // SAFETY: this is the copy for their shape.
    unsafe { OPENERS[shapes::of(items)](site, sp, pc, items) }
}

/// Opens any span.
#[inline(always)]
pub fn span(site: &'static Site, values: &[Value]) -> Span {
    let (sp, pc) = cpu::position();
    open_with_values(site, sp, pc, values)
}

#[inline(never)]
fn open_bare(site: &'static Site, sp: u64, pc: u64) -> Span {
    open_quickly(site, (sp, pc), 0, |_| ()).unwrap_or_else(|| open_with_items(site, sp, pc, &[]))
}

/// Encodes the items straight into the span's cell.
///
/// # Safety
/// `SHAPE` must be that of the items.
unsafe fn open_plain<const SHAPE: usize>(site: &'static Site, sp: u64, pc: u64, items: &[Item]) -> Span {
    // SAFETY: the caller vouches for the shape.
    let (items, plain) = unsafe {
        let items = shapes::all::<SHAPE>(items);
        (items, Plain::<SHAPE>::with_shape(items))
    };
    let span = plain.filter(|plain| plain.max_len() <= DATA).and_then(|plain| {
        open_quickly(site, (sp, pc), HAS_ITEMS, |cell| _ = cell.encode_with(|data| Some(plain.encode(data))))
    });
    span.unwrap_or_else(|| open_with_items(site, sp, pc, items))
}

#[cfg_attr(not(unoptimized), inline(always))]
fn open_quickly(site: &Site, position: (u64, u64), flag: u32, fill: impl FnOnce(&Cell)) -> Option<Span> {
    in_main_lane(|slot, id| {
        let head = site.head_in(id)?;
        // SAFETY: the lane is held, and its lease is current.
        let spans = unsafe { main_spans(slot) };
        let (index, cell) = spans.ready_cell()?;
        spans.take(cell);
        cell.kind_and_index.store(head, Relaxed);
        // The items come last, when the fewest registers are in use.
        spans.open_described((index, cell), position, || {
            fill(cell);
            clock::tsc()
        });
        Some(Span::new((id | flag, index)))
    })
}

#[inline(never)]
fn open_with_items(site: &'static Site, sp: u64, pc: u64, items: &[Item]) -> Span {
    open_slowly(site, (sp, pc), items.iter().copied())
}

#[inline(never)]
fn open_with_values(site: &'static Site, sp: u64, pc: u64, values: &[Value]) -> Span {
    open_slowly(site, (sp, pc), values.iter().map(Item::of))
}

#[cfg_attr(not(unoptimized), inline(always))]
fn open_slowly<'a>(site: &Site, position: (u64, u64), mut items: impl ExactSizeIterator<Item = Item<'a>>) -> Span {
    let span = record_event(site, |entry, site| {
        let (spans, flag) = (entry.spans(), if items.len() == 0 { 0 } else { HAS_ITEMS });
        let cell = if flag == 0 {
            spans.take_cell()?
        } else {
            // The values come first, because their `Display` code may panic.
            let mut draft = Record::draft(entry, OVERHEAD);
            items.try_for_each(|item| draft.put(item))?;
            let (index, cell) = spans.take_cell()?;
            if draft.store_in(cell).is_none() {
                spans.free(index, cell);
                return None;
            }
            (index, cell)
        };
        spans.open(cell, site, position);
        Some((entry.session().id | flag, cell.0))
    });
    span.map_or(Span::NONE, Span::new)
}

impl Span {
    #[doc(hidden)]
    #[allow(clippy::declare_interior_mutable_const, reason = "each use is meant to be a span of its own")]
    pub const NONE: Self = Self::new((0, 0));

    #[inline(always)]
    const fn new((id, cell): (u32, u32)) -> Self {
        Self { id: std::cell::Cell::new(id), cell: NonZeroU32::new(cell), _stays_on_its_thread: PhantomData }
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
            self.id.set(self.id.get() | HAS_ITEMS);
            add_values(self.id.get() & !HAS_ITEMS, cell.get(), &[Value::Key(key), value.value()]);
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
            close_bare(self.id.get(), cell);
        }
    }
}

#[inline(never)]
fn close_bare(id: u32, index: NonZeroU32) {
    let closed = close_quickly(id, index.get(), |spans, cursor, cell| {
        // SAFETY: the cursor is the held lane's, and nobody else writes to the cell of an open span.
        unsafe { cursor.push(record_head(cell), clock::tsc(), Some(cell.stamp.read_own())) }?;
        spans.close_bare(index.get(), cell);
        Some(())
    });
    if closed.is_none() {
        close_with_items(id & !HAS_ITEMS, index);
    }
}

/// Closes a span whose items lie in one cell. All of that is copied, as a fixed size needs no call and no loop.
#[inline(never)]
fn close_with_items(id: u32, index: NonZeroU32) {
    let closed = close_quickly(id, index.get(), |spans, cursor, cell| {
        let len = cell.len.load(Relaxed) as usize;
        if !(1..=DATA).contains(&len) || !spans.can_add_spare(cell) {
            return None;
        }
        let copy_items = |room: &mut [u8]| {
            room.copy_from_slice(&cell.data());
            len
        };
        let times = (clock::tsc(), Some(cell.stamp.load(Relaxed)));
        // SAFETY: the cursor is the held lane's.
        unsafe { cursor.push_with_items(record_head(cell), times, DATA, copy_items) }?;
        spans.close_newest(index.get(), cell);
        Some(())
    });
    if closed.is_none() {
        close(id, index);
    }
}

/// Runs `close` if the span is the newest of the main lane, and that has room for another spare cell.
#[cfg_attr(not(unoptimized), inline(always))]
fn close_quickly(id: u32, index: u32, close: impl FnOnce(OpenSpans, &Cursor, &Cell) -> Option<()>) -> Option<()> {
    in_main_lane(|slot, lease| {
        if lease != id {
            return None;
        }
        // SAFETY: the lane is held, and its lease is current.
        let spans = unsafe { main_spans(slot) };
        if !spans.is_newest(index) || !spans.has_spare_room() {
            return None;
        }
        // SAFETY: the span has got its cell from this recording.
        close(spans, &slot.lanes[MAIN_LANE].cursor, unsafe { spans.cell_unchecked(index) })
    })
}

/// The kind and the site of the record that ends a span.
#[inline(always)]
fn record_head(cell: &Cell) -> u32 {
    cell.kind_and_index.load(Relaxed).wrapping_sub(u32::from(blob::SPAN - kind::SPAN))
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
