//! Labels that are closed by a key, for `tracing`, whose spans are entered and left by their id.

use super::anchored::Anchored;
use super::entry::{Entry, Purpose, in_main_lane};
use super::open_spans::{self, OpenSpans, main_spans};
use crate::buffer::cells::blob;
use crate::os::{clock, cpu};
use crate::site::Site;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::thread::lease;

/// Runs `work` on this thread's open spans, with the recording's id and the index of `site`.
#[inline(always)]
fn with_spans<R>(site: &Site, work: impl Fn(OpenSpans, u32, u32) -> Option<R> + Copy) -> Option<R> {
    #[inline(never)]
    fn slowly<R>(site: &Site, work: impl Fn(OpenSpans, u32, u32) -> Option<R>) -> Option<R> {
        let entry = Entry::enter(Purpose::Event).ok()?;
        work(entry.spans(), entry.session().id, entry.session().site_index(site).ok()?)
    }
    let done = in_main_lane(
        #[inline(always)]
        |slot, id| {
            let site = site.index_in(id)?;
            // SAFETY: the lane is held, and its lease is current.
            work(unsafe { main_spans(slot) }, id, site)
        },
    );
    done.or_else(|| slowly(site, work))
}

/// Opens a label that [`close_label`] finds by `key`, which must not be 0. Returns its place, for
/// [`close_stray_label`], and the id of the root task that the thread is polling, or 0.
///
/// The label belongs to a function further out, as the frames that have called us are about to return. `object` is an
/// address in the span, and `id` the span's [id](super::links) or 0.
#[inline(always)]
pub(crate) fn open_label(site: &Site, key: u32, object: u64, id: u64) -> Option<(u64, u64)> {
    let here = cpu::here();
    with_spans(
        site,
        #[inline(always)]
        move |spans, recording, index| {
            let cell = spans.take_cell()?;
            let place = Anchored::write(spans, cell.1, object, &here, id);
            cell.1.label_key().store(key, Relaxed);
            spans.open_as(blob::LABEL, cell, index, place.position(), clock::now);
            Some((u64::from(recording) << 32 | u64::from(cell.0), spans.slot.tasks.root.load(Relaxed)))
        },
    )
}

/// Closes this thread's newest label with that key, and returns when it was opened.
#[inline]
pub(crate) fn close_label(key: u32) -> Option<u64> {
    #[inline(always)]
    fn close(spans: OpenSpans, key: u32) -> Option<u64> {
        let (index, cell) = spans.all().find(|(_, cell)| {
            cell.label_key().load(Relaxed) == key && Anchored::in_cell(cell).is_some() && cell.stamp.load(Relaxed) != 0
        })?;
        let since = cell.stamp.load(Relaxed);
        spans.close(index, cell);
        Some(since)
    }
    #[inline(never)]
    fn slowly(key: u32) -> Option<u64> {
        let entry = Entry::enter(Purpose::Upkeep).ok()?;
        close(entry.spans(), key).or_else(|| {
            // The label may have been opened in another of this thread's lanes.
            let mut since = None;
            open_spans::of_thread(entry.slot, &entry.session().pool, entry.session().id, |cell| {
                if since.is_none() && cell.label_key().load(Relaxed) == key && Anchored::in_cell(cell).is_some() {
                    since = Some(cell.stamp.load(Relaxed));
                    open_spans::mark_closed(cell);
                }
            });
            since
        })
    }
    // SAFETY: the lane is held, and its lease is current if it has no flag.
    in_main_lane(|slot, lease| (lease & lease::FLAGS == 0).then(|| close(unsafe { main_spans(slot) }, key)))
        .unwrap_or_else(|| slowly(key))
}

/// Closes a label of any thread, if it is still in the `place` that [`open_label`] returned.
#[cold]
pub(crate) fn close_stray_label(key: u32, place: u64) -> Option<u64> {
    let entry = Entry::enter(Purpose::Upkeep).ok().filter(|entry| u64::from(entry.session().id) == place >> 32)?;
    let cell = entry.session().pool.cell(place as u32)?;
    let since = cell.stamp.load(Acquire);
    let is_that_label =
        since != 0 && cell.kind_and_index.load(Relaxed) as u8 == blob::LABEL && cell.label_key().load(Relaxed) == key;
    // A cell that has been reused meanwhile has another stamp.
    if !is_that_label || cell.stamp.compare_exchange(since, 0, Release, Relaxed).is_err() {
        return None;
    }
    open_spans::ask_for_sweep(cell);
    Some(since)
}
