//! What the integrations and the endings need of the engine beyond the macros.
#![allow(dead_code, unused_imports, reason = "each integration uses a part")]

use super::entry::{Entry, Purpose, in_main_lane};
pub(crate) use super::interval::Interval;
use super::label::{Anchored, with_spans};
use super::marker::event;
use super::open_spans::{self, OpenSpans};
use super::record::{HEAD, Record};
use super::session::{self, Session};
pub(crate) use super::sink::Sink;
use super::span::main_spans;
use super::{Site, Value};
use crate::buffer::Counts;
use crate::buffer::cells::blob;
use crate::buffer::layout::Word;
use crate::buffer::wire::{kind, tag};
use crate::os::{clock, cpu};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::thread;

/// Records a marker with the values that `fill` gives, and returns whether it has.
#[inline]
pub(crate) fn marker_with(site: &Site, fill: impl FnOnce(&mut Sink)) -> bool {
    event(site, |entry, site| write_marker(entry, site, fill)).is_some()
}

#[inline(always)]
fn write_marker(entry: &Entry, site: u32, fill: impl FnOnce(&mut Sink)) -> Option<()> {
    let mut record = Record::begin(entry, clock::now(), HEAD)?;
    Sink::fill(&mut record, fill)?;
    record.commit(kind::MARKER, site, None, Counts::Event)
}

/// Whether events of that category are being recorded, on any thread.
pub(crate) fn takes(category: &str) -> bool {
    let is_admitted = |entry: Entry| entry.session().categories.admits_category(category);
    session::is_on() && Entry::enter(Purpose::Upkeep).map_or(true, is_admitted)
}

/// Counts an event for which an integration had no room.
#[cold]
pub(crate) fn count_dropped() {
    if let Ok(entry) = Entry::enter(Purpose::Event) {
        entry.session().pool.count(Word::DroppedBufferFull);
    }
}

/// Takes back the `Crash` markers so far.
pub(crate) fn withdraw_crashes() {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep) {
        entry.session().pool.header(Word::CrashesWithdrawn).store(clock::now(), Relaxed);
    }
}

/// Opens a label that [`close_label`] finds by `key`, which is not 0, and returns where it is.
///
/// The function that it belongs to has called through frames that are about to return. So the label goes before the
/// frame that holds `anchor` or, if that is not on the stack, right inside the enclosing span.
#[inline]
pub(crate) fn open_label(site: &Site, key: u32, anchor: u64) -> Option<u64> {
    let (sp, _) = cpu::position();
    with_spans(
        site,
        #[inline(always)]
        move |spans, id, index| {
            let cell = spans.take_cell()?;
            let place = Anchored::new(anchor, sp, spans.all().next().map(|(_, enclosing)| enclosing));
            cell.1.key_or_lock.store(key, Relaxed);
            spans.open_as(blob::LABEL, cell, index, place.position(), clock::now);
            Some(u64::from(id) << 32 | u64::from(cell.0))
        },
    )
}

/// Closes this thread's newest label with that key, and returns when it was opened.
#[inline]
pub(crate) fn close_label(key: u32) -> Option<u64> {
    #[inline(always)]
    fn close(spans: OpenSpans, key: u32) -> Option<u64> {
        let (index, cell) = spans.all().find(|(_, cell)| {
            cell.key_or_lock.load(Relaxed) == key && Anchored::in_cell(cell).is_some() && cell.stamp.load(Relaxed) != 0
        })?;
        let since = cell.stamp.load(Relaxed);
        spans.close(index, cell);
        Some(since)
    }
    #[inline(never)]
    fn slowly(key: u32) -> Option<u64> {
        let entry = Entry::enter(Purpose::Upkeep).ok()?;
        close(entry.spans(), key).or_else(|| {
            // It was opened at another level of nesting.
            let mut since = None;
            open_spans::of_thread(entry.slot, &entry.session().pool, entry.session().id, |cell| {
                if since.is_none() && cell.key_or_lock.load(Relaxed) == key && Anchored::in_cell(cell).is_some() {
                    since = Some(cell.stamp.load(Relaxed));
                    open_spans::mark_closed(cell);
                }
            });
            since
        })
    }
    // SAFETY: the lane is held, and its lease is current if it is not 0.
    in_main_lane(|slot, lease| (lease != 0).then(|| close(unsafe { main_spans(slot) }, key)))
        .unwrap_or_else(|| slowly(key))
}

/// Closes a label of any thread, if it is still in the `place` that [`open_label`] returned.
#[cold]
pub(crate) fn close_stray_label(key: u32, place: u64) -> Option<u64> {
    let entry = Entry::enter(Purpose::Upkeep).ok().filter(|entry| u64::from(entry.session().id) == place >> 32)?;
    let cell = entry.session().pool.cell(place as u32)?;
    let since = cell.stamp.load(Acquire);
    let is_it = since != 0 && cell.what.load(Relaxed) as u8 == blob::LABEL && cell.key_or_lock.load(Relaxed) == key;
    // A cell that has been reused meanwhile has another stamp.
    (is_it && cell.stamp.compare_exchange(since, 0, Release, Relaxed).is_ok()).then(|| {
        open_spans::ask_for_sweep(cell);
        since
    })
}

/// This thread's serial number, by which another's event can name it; 0 while nothing is being recorded.
#[inline(always)]
pub(crate) fn own_serial() -> u32 {
    #[inline(never)]
    fn introduce(active: u32) -> Option<u32> {
        let slot = thread::current()?;
        let token = u64::from(active) << 32 | u64::from(slot.serial());
        if slot.bridge.introduced.swap(token, Relaxed) != token {
            Entry::enter(Purpose::Upkeep).ok()?.spans().introduce_thread();
        }
        Some(slot.serial())
    }
    let active = session::active();
    if active == 0 {
        return 0;
    }
    if let Some(slot) = thread::current_if_cached()
        && let serial = slot.serial()
        && slot.bridge.introduced.load(Relaxed) == u64::from(active) << 32 | u64::from(serial)
    {
        return serial;
    }
    introduce(active).unwrap_or(0)
}

impl Sink<'_, '_> {
    /// Names the thread with this serial number as the holder of a lock.
    pub(crate) fn put_holder(&mut self, serial: u32) {
        self.has_room &= self.record.item(tag::HOLDER, &serial.to_le_bytes()).is_some();
    }
}
