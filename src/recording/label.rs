//! Labels: open spans that write no record. They name the stacks that are taken during a poll, or while a `tracing`
//! span is entered.

use super::entry::{Entry, Purpose, in_main_lane};
use super::interval::Interval;
use super::open_spans::main_spans;
use super::open_spans::{self, OpenSpans};
use crate::buffer::cells::{Cell, blob};
use crate::os::clock;
use crate::site::Site;
use crate::sync::atomic::Ordering::Relaxed;

/// The bytes of a name made at run time that a label holds, including the item's tag and length.
const NAME_ITEM: usize = 124;

/// An open label. It must be [closed](Self::close) by the thread that opened it.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    /// The recording's id; 0 if there is no label.
    id: u32,
    cell: u32,
    /// When it was opened.
    pub(crate) since: u64,
}

impl Label {
    pub(crate) const NONE: Self = Self { id: 0, cell: 0, since: 0 };

    /// Opens a label for the site with this index. If the site has no name, the label takes that of `interval`.
    #[inline(always)]
    pub(crate) fn open(
        entry: &Entry,
        (site, index): (&Site, u32),
        interval: Interval,
        position: (u64, u64),
    ) -> Option<Self> {
        let (spans, id) = (entry.spans(), entry.session().id);
        let cell = match site.name {
            Some(_) => spans.take_cell()?,
            None if interval.id == id => take_named_cell(spans, interval)?,
            None => return None,
        };
        // The cell may still hold the key of an earlier label, by which `keyed_labels` would close this one.
        cell.1.label_key().store(0, Relaxed);
        Some(Self { id, cell: cell.0, since: spans.open_as(blob::LABEL, cell, index, position, clock::now) })
    }

    /// Like [`close`](Self::close), for a caller that holds a lane.
    #[inline(always)]
    pub(crate) fn close_in(self, entry: &Entry) {
        if let Some(cell) = entry.session().pool.cell(self.cell).filter(|_| entry.session().id == self.id) {
            entry.spans().close(self.cell, cell);
        }
    }

    #[inline(always)]
    pub(crate) fn close(self) {
        if self.id == 0 {
            return;
        }
        let closed = in_main_lane(|slot, lease| {
            if lease != self.id {
                return None;
            }
            // SAFETY: the lane is held, and its lease is current.
            let spans = unsafe { main_spans(slot) };
            spans.pool.cell(self.cell).map(|cell| spans.close(self.cell, cell))
        });
        if closed.is_none() {
            close_slowly(self.id, self.cell);
        }
    }
}

/// Takes a cell, and copies the name of an interval to it.
#[inline(never)]
fn take_named_cell(spans: OpenSpans<'_>, from: Interval) -> Option<(u32, &Cell)> {
    let mut name = [0; NAME_ITEM];
    let len = spans.pool.read_blob(spans.pool.cell(from.cell)?, &mut name);
    let (index, cell) = spans.take_cell()?;
    if spans.append(cell, &name[..len]).is_none() {
        spans.free(index, cell);
        return None;
    }
    Some((index, cell))
}

#[inline(never)]
fn close_slowly(id: u32, index: u32) {
    match Entry::enter(Purpose::Upkeep) {
        Ok(entry) => Label { id, cell: index, since: 0 }.close_in(&entry),
        Err(refusal) => refusal.count(|session| {
            if let Some(cell) = session.pool.cell(index).filter(|_| session.id == id) {
                open_spans::mark_closed(cell);
            }
            session.id == id
        }),
    }
}
