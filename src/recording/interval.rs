//! Intervals that may end on another thread than they began on: of futures, `tracing` spans and waits.
//!
//! # Protocol
//!
//! An interval is a span's cell that is in no lane's list, so it labels no stack. Its owner, on any thread, touches the
//! cell only while holding a lane of the recording that it came from. At its end the cell becomes a spare one of the
//! lane that it ends in (`spare_cells`).
//!
//! A thread that adds fields takes the lock in the interval's cell. If it cannot get that soon, it drops the fields.

use super::entry::record_event;
use super::entry::{Entry, Purpose, Refusal, in_main_lane};
use super::field_writer::FieldWriter;
use super::links::Links;
use super::open_spans::main_spans;
use super::plain::{Item, Plain};
use super::record::{Record, SPAN_HEAD};
use crate::buffer::Counts;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::layout::Word;
use crate::buffer::wire::{Activity, Writer, kind, tag};
use crate::flow::Flow;
use crate::os::clock;
use crate::site::Site;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::value::Value;

/// What the record needs beyond the fields: its head, the items `OPENER`, `BEGAN` and `ACTIVITY`, its links, and the few
/// fields that its end may add.
const OVERHEAD: usize = SPAN_HEAD + 9 + 9 + 1 + Activity::MAX_LEN + Links::MAX_LEN + 64;

/// An open interval. It must be [ended](Self::end) once, or it shows as unfinished.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    /// The recording's id; 0 if the interval is not being recorded.
    pub(super) id: u32,
    pub(super) cell: u32,
}

impl Interval {
    pub(crate) const NONE: Self = Self { id: 0, cell: 0 };

    #[inline(always)]
    pub(crate) fn is_recorded(self) -> bool {
        self.id != 0
    }

    /// The id of its recording.
    #[inline(always)]
    pub(crate) fn recording(self) -> u32 {
        self.id
    }

    /// Whether its recording is taking events.
    pub(crate) fn is_current(self) -> bool {
        self.is_recorded() && self.id == super::session::active()
    }

    /// Makes an interval with the fields that `fill` gives. If not `begins`, it shows only once [`begin`](Self::begin)
    /// is called.
    #[inline]
    pub(crate) fn new(site: &Site, begins: bool, fill: impl FnOnce(&mut FieldWriter)) -> Self {
        let interval = record_event(site, |entry, site| {
            // The fields are encoded before a cell is taken, because their `Display` code may panic.
            let mut draft = Record::draft(entry, OVERHEAD);
            FieldWriter::fill(&mut draft, fill)?;
            if begins {
                draft.item(tag::OPENER, &opener(entry))?;
            }
            let spans = entry.spans();
            let (index, cell) = spans.lend(site)?;
            if draft.store_in(cell).is_none() {
                spans.take_back(index, cell);
                return None;
            }
            if begins {
                stamp(entry, cell);
            }
            Some(Self { id: entry.session().id, cell: index })
        });
        interval.unwrap_or(Self::NONE)
    }

    /// A quicker [`new`](Self::new) for an interval that does not begin yet, and whose values are
    /// [plain](super::plain). It encodes them and any `flow` straight into the cell. `None` if the slow way is needed.
    #[inline]
    pub(crate) fn plain(site: &Site, values: &[Value], flow: Option<Flow>) -> Option<Self> {
        in_main_lane(|slot, id| {
            let site = site.index_in(id)?;
            // SAFETY: the lane is held, and its lease is current.
            let spans = unsafe { main_spans(slot) };
            let (index, cell) = spans.ready_cell()?;
            cell.encode_with(|data| {
                let mut len = 0;
                for value in values.iter().chain(&flow.as_ref().map(Value::Flow)) {
                    let item = [Item::of(value)];
                    let item = Plain::new(&item)?;
                    len += item.encode(data.get_mut(len..len + item.max_len())?);
                }
                Some(len)
            })?;
            spans.take(cell);
            spans.mark_lent(cell, site);
            Some(Self { id, cell: index })
        })
    }

    /// Runs `work` if the interval's recording is still running.
    #[inline(always)]
    fn with_cell(self, refused: impl FnOnce(Refusal), work: impl FnOnce(&Entry, &Cell)) {
        if self.is_recorded()
            && let Ok(entry) = Entry::enter(Purpose::Upkeep).map_err(refused)
            && entry.session().id == self.id
            && let Some(cell) = entry.session().pool.cell(self.cell)
        {
            work(&entry, cell);
        }
    }

    /// Begins an interval that did not begin when it was made. Returns whether that has succeeded.
    pub(crate) fn begin(self, links: impl FnOnce(&Entry) -> Links) -> bool {
        let mut has_begun = false;
        self.with_cell(drop, |entry, cell| {
            let mut items = [tag::OPENER; 9 + Links::MAX_LEN];
            items[1..9].copy_from_slice(&opener(entry));
            let len = 9 + items.last_chunk_mut().map_or(0, |room| links(entry).write(room));
            entry.spans().introduce_thread();
            has_begun = entry.spans().append(cell, &items[..len]).is_some();
            if has_begun { stamp(entry, cell) } else { entry.session().pool.count(Word::DroppedBufferFull) }
        });
        has_begun
    }

    /// Adds or replaces keyed fields. Threads may do so at the same time.
    #[cfg(feature = "tracing")]
    pub(crate) fn add(self, fill: impl FnOnce(&mut FieldWriter)) {
        let refused = |refusal: Refusal| refusal.count_field(self.id);
        self.with_cell(refused, |entry, cell| {
            let pool = &entry.session().pool;
            let mut draft = Record::draft(entry, OVERHEAD);
            let added = FieldWriter::fill(&mut draft, fill).and_then(|()| {
                if !try_lock(cell) {
                    return None;
                }
                let added = super::span_items::revise(cell, draft, OVERHEAD);
                cell.fields_lock().store(0, Release);
                added
            });
            if added.is_none() {
                pool.count(Word::CutFields);
            }
        });
    }

    /// Writes its record, if it has begun, and frees its cell.
    #[inline]
    pub(crate) fn end(self, activity: Option<Activity>) {
        self.end_with(activity, |_| ());
    }

    /// The same, with a few more fields or links from `fill`.
    #[inline]
    pub(crate) fn end_with(self, activity: Option<Activity>, fill: impl FnOnce(&mut FieldWriter)) {
        if !self.is_recorded() {
            return;
        }
        let entry = match Entry::enter(Purpose::Upkeep) {
            Ok(entry) => entry,
            Err(refusal) => {
                return refusal.count(|session| {
                    if let Some(cell) = session.pool.cell(self.cell).filter(|_| session.id == self.id) {
                        cell.stamp.store(0, Release);
                        session.pool.free_blob(self.cell);
                    }
                    session.id == self.id
                });
            }
        };
        let pool = &entry.session().pool;
        let Some(cell) = pool.cell(self.cell).filter(|_| entry.session().id == self.id) else { return };
        let has_record = cell.stamp.load(Acquire) != 0 && cell.kind_and_index.load(Relaxed) as u8 != blob::LATE_TASK;
        if has_record && write_end(&entry, cell, activity, fill).is_none() {
            pool.count(Word::DroppedBufferFull);
        }
        entry.spans().take_back(self.cell, cell);
    }

    /// Packs it into a word, so that it can be kept in an atomic.
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.id) << 32 | u64::from(self.cell)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { id: (bits >> 32) as u32, cell: bits as u32 }
    }
}

/// Takes the cell's lock for adding fields. It gives up soon, as the holder may be the code that we have interrupted.
#[cfg(feature = "tracing")]
fn try_lock(cell: &Cell) -> bool {
    for attempt in 0..16 {
        if cell.fields_lock().swap(1, Acquire) == 0 {
            return true;
        }
        (0..1 << attempt.min(6)).for_each(|_| std::hint::spin_loop());
    }
    false
}

#[inline(always)]
fn opener(entry: &Entry) -> [u8; 8] {
    (u64::from(entry.slot.tid()) << 32 | u64::from(entry.slot.serial())).to_le_bytes()
}

#[inline(always)]
fn stamp(entry: &Entry, cell: &Cell) {
    cell.thread.store(entry.slot.serial(), Relaxed);
    cell.stamp.store(clock::now(), Release);
}

#[inline(always)]
fn write_end(
    entry: &Entry,
    cell: &Cell,
    activity: Option<Activity>,
    fill: impl FnOnce(&mut FieldWriter),
) -> Option<()> {
    let began = cell.stamp.load(Relaxed);
    let now = clock::now();
    let mut record = Record::begin(entry, now, SPAN_HEAD)?;
    record.load_from(cell)?;
    FieldWriter::fill(&mut record, fill)?;
    if let Some(activity) = activity {
        let mut out = Writer::new(record.reserve(1 + Activity::MAX_LEN)?);
        out.byte(tag::ACTIVITY);
        activity.write(&mut out);
        let len = out.len();
        record.add(len);
    }
    let duration = u32::try_from(now.wrapping_sub(began));
    if duration.is_err() {
        record.word(tag::BEGAN, began)?;
    }
    record.commit(kind::SPAN, cell.index(), Some(duration.unwrap_or(0)), Counts::Event)
}
