//! A lane's open spans: a list of cells in the recording, newest first.
//!
//! # Protocol
//!
//! Only the lane's holder changes the list. It links a cell after filling it and unlinks with one store, so a signal
//! handler can follow the list at any moment. A span that ends out of order or in another lane is only *marked*, by
//! clearing its stamp and calling its lane untidy. That lane *sweeps* marked cells out of its list before it next opens
//! a span. As it may never open another, it also sweeps when a quarter of the spans that the last sweep left have
//! ended.
//!
//! Cells come from the lane's `spare_cells`, and go back there. One that is lent to an `interval` is in no list, and
//! goes to the lane in which the interval ends.

use std::ptr::NonNull;

use super::entry::session_of;
use super::session::Session;
use crate::buffer::Pool;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::wire::{Identity, Writer};
use crate::os::clock;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::fence;
use crate::sync::{LANES, MAIN_LANE, OwnWord};
use crate::thread::{Lane, Slot, Spans, lease, registry};

/// A lane's open spans and spare cells. Only the lane's holder may use this, and the lane must be attached to `pool`'s
/// session.
#[derive(Clone, Copy)]
pub(crate) struct OpenSpans<'a> {
    pub(crate) pool: &'a Pool,
    pub(super) slot: &'a Slot,
    pub(super) lane: &'a Lane,
}

impl<'a> OpenSpans<'a> {
    #[inline(always)]
    pub(super) fn lists(&self) -> &'a Spans {
        &self.lane.spans
    }

    pub(super) fn session(&self) -> &'a Session {
        // SAFETY: the lane is held and attached.
        unsafe { session_of(self.lane) }
    }

    /// A spare cell, if one is at hand. It stays spare until it is [taken](Self::take).
    #[inline(always)]
    pub(crate) fn ready_cell(&self) -> Option<(u32, &'a Cell)> {
        // A reader that sees any of the cell's next blob must also see that the last one has gone.
        fence(Release);
        let index = self.lists().spare.get();
        // One comparison rules out 0, what lies beyond the mapping, and an untidy lane.
        let is_ready = (index as usize).wrapping_sub(1) < self.lists().last_cell_if_tidy.load(Relaxed) as usize;
        // SAFETY: so the index is valid.
        is_ready.then(|| (index, unsafe { self.cell_unchecked(index) }))
    }

    /// Like [`Pool::cell`], without a look at the pool.
    ///
    /// # Safety
    /// `index` must be that of one of the pool's cells.
    #[inline(always)]
    pub(crate) unsafe fn cell_unchecked(&self, index: u32) -> &'a Cell {
        // SAFETY: the lane is attached, so the pointer is to its pool's mapping. Any bytes are a valid `Cell`.
        unsafe { NonNull::new_unchecked(self.lists().first_cell.get()).add(index as usize - 1).as_ref() }
    }

    #[inline(always)]
    fn is_tidy(&self) -> bool {
        self.lists().last_cell_if_tidy.load(Relaxed) != 0
    }

    /// Takes a cell for the caller to open, lend or free. Fails only if the recording is out of cells.
    #[inline(always)]
    pub(crate) fn take_cell(&self) -> Option<(u32, &'a Cell)> {
        let (index, cell) = self.ready_cell().or_else(|| self.tidy())?;
        self.take(cell);
        Some((index, cell))
    }

    /// Makes sure that the recording has this thread's name blob.
    #[inline(always)]
    pub(super) fn introduce_thread(&self) {
        self.lists().is_name_blob_referenced.set(true);
        if !self.is_tidy() {
            self.tidy();
        }
    }

    /// Sweeps the list and writes the thread's name blob, if either is due. Returns the first spare cell.
    #[cold]
    fn tidy(self) -> Option<(u32, &'a Cell)> {
        let lists = self.lists();
        // The sweep comes first, as the name blob may need the cells that it frees.
        if !self.is_tidy() {
            self.sweep();
        }
        let has_name_blob = self
            .pool
            .cell(lists.name_blob.get())
            .is_some_and(|name_blob| name_blob.thread.load(Relaxed) == self.slot.serial());
        if !has_name_blob && self.write_name_blob().is_none() {
            lists.last_cell_if_tidy.store(0, Relaxed);
            return None;
        }
        self.first_spare().or_else(|| self.refill())
    }

    /// Opens a span in a cell that the caller has taken.
    #[inline(always)]
    pub(crate) fn open(&self, cell: (u32, &Cell), site: u32, position: (u64, u64)) {
        self.open_as(blob::SPAN, cell, site, position, clock::now);
    }

    /// Opens a span or a label, and returns the time.
    #[inline(always)]
    pub(crate) fn open_as(
        &self,
        kind: u8,
        cell: (u32, &Cell),
        site: u32,
        position: (u64, u64),
        clock: impl FnOnce() -> u64,
    ) -> u64 {
        cell.1.describe(kind, site);
        self.open_described(cell, position, clock)
    }

    /// The same for a cell that has its kind and its site.
    #[inline(always)]
    pub(crate) fn open_described(
        &self,
        (index, cell): (u32, &Cell),
        (sp, pc): (u64, u64),
        clock: impl FnOnce() -> u64,
    ) -> u64 {
        let lists = self.lists();
        cell.span_sp().store(sp, Relaxed);
        cell.span_pc().store(pc, Relaxed);
        cell.next.store(lists.top.load(Relaxed), Relaxed);
        let now = clock();
        cell.stamp.store(now, Release);
        lists.top.store(index, Release);
        now
    }

    /// Takes a cell for an interval or an allocation. Readers ignore it until the caller stamps it.
    #[inline(always)]
    pub(super) fn lend(&self, site: u32) -> Option<(u32, &'a Cell)> {
        self.take_cell().inspect(|(_, cell)| self.mark_lent(cell, site))
    }

    /// The rest of [`lend`](Self::lend), for a cell that the caller has taken.
    #[inline(always)]
    pub(super) fn mark_lent(&self, cell: &Cell, site: u32) {
        self.lists().is_name_blob_referenced.set(true);
        cell.fields_lock().store(0, Relaxed);
        cell.describe(blob::SPAN, site);
    }

    /// Frees a cell that any lane has lent.
    #[inline(always)]
    pub(super) fn take_back(&self, index: u32, cell: &Cell) {
        cell.stamp.store(0, Release);
        self.adopt(cell);
        self.free(index, cell);
    }

    /// The list of open spans, newest first, with those that are only marked as closed.
    #[inline(always)]
    pub(super) fn all(&self) -> impl Iterator<Item = (u32, &'a Cell)> + use<'a> {
        self.pool.list(self.lists().top.load(Relaxed))
    }

    /// Closes any open span of this thread.
    #[inline(always)]
    pub(super) fn close(&self, index: u32, cell: &Cell) {
        if !self.try_close_quickly(index, cell) {
            self.close_slowly(index, cell);
        }
    }

    /// Closes a span if it is the newest, and its cell can become a spare one as it is.
    #[inline(always)]
    pub(crate) fn try_close_quickly(&self, index: u32, cell: &Cell) -> bool {
        let is_quick = self.is_newest(index) && self.can_add_spare(cell);
        if is_quick {
            self.close_newest(index, cell);
        }
        is_quick
    }

    #[inline(always)]
    pub(crate) fn is_newest(&self, index: u32) -> bool {
        // SAFETY: only the lane's holder writes it.
        unsafe { self.lists().top.read_own() == index }
    }

    /// Closes the newest span, whose cell [can become a spare one](Self::can_add_spare).
    #[inline(always)]
    pub(crate) fn close_newest(&self, index: u32, cell: &Cell) {
        self.unlink_newest(cell);
        cell.clear();
        self.add_spare(index, cell);
    }

    /// The same for one that has no items.
    #[inline(always)]
    pub(crate) fn close_bare(&self, index: u32, cell: &Cell) {
        self.unlink_newest(cell);
        cell.count_reuse();
        self.add_spare(index, cell);
    }

    #[inline(always)]
    fn unlink_newest(&self, cell: &Cell) {
        cell.stamp.store(0, Release);
        self.lists().top.store(cell.next.load(Relaxed), Release);
    }

    /// The general case of [`close`](Self::close).
    #[cold]
    #[inline(never)]
    pub(crate) fn close_slowly(self, index: u32, cell: &Cell) {
        let lists = self.lists();
        if self.is_newest(index) {
            self.unlink_newest(cell);
            self.free(index, cell);
        } else {
            mark_closed(cell);
            lists.until_sweep.set(lists.until_sweep.get().saturating_sub(1));
        }
        if lists.until_sweep.get() == 0 && !self.is_tidy() {
            self.tidy();
        }
    }

    /// Takes the cells that are marked as closed out of the list, and frees them.
    fn sweep(&self) {
        let lists = self.lists();
        // A mark that the sweep misses makes the lane untidy again.
        lists.last_cell_if_tidy.swap(self.pool.last_cell(), Acquire);
        let (mut link, mut still_open) = (&lists.top, 0);
        while let Some(cell) = self.pool.cell(link.load(Relaxed)) {
            if cell.stamp.load(Acquire) == 0 {
                self.free(link.swap(cell.next.load(Relaxed), Release), cell);
            } else {
                link = &cell.next;
                still_open += 1;
            }
        }
        lists.until_sweep.set(still_open / 4);
    }

    /// Writes the thread's name blob. That names it for a span that is still open when all of the thread's chunks have
    /// been overwritten.
    fn write_name_blob(&self) -> Option<()> {
        let lists = self.lists();
        if lists.name_blob.get() == 0 {
            let (index, cell) = self.first_spare().or_else(|| self.refill())?;
            self.take(cell);
            lists.name_blob.set(index);
        }
        let name_blob = self.pool.cell(lists.name_blob.get())?;
        name_blob.stamp.store(0, Release);
        name_blob.clear();
        fence(Release);
        // Until the name blob is whole, it names no thread, so that `tidy` tries again.
        name_blob.thread.store(0, Relaxed);
        let mut bytes = [0; Identity::MAX_LEN];
        let mut out = Writer::new(&mut bytes);
        self.slot.own_identity().write(&mut out);
        let len = out.len();
        self.append(name_blob, &bytes[..len])?;
        name_blob.describe(blob::THREAD, 0);
        name_blob.thread.store(self.slot.serial(), Relaxed);
        name_blob.stamp.store(clock::now(), Release);
        Some(())
    }

    pub(super) fn rename(&self) {
        if self.lists().name_blob.get() != 0 {
            self.write_name_blob();
        }
    }

    /// Gives the recording all of the lane's cells that hold no open span and no name blob.
    pub(super) fn give_up_cells(&self) {
        self.sweep();
        self.give_all_spares();
        self.lists().last_cell_if_tidy.store(0, Relaxed);
    }

    /// Hands the lane to a new thread. Spans that the previous one leaked stay open, so its name blob is left in place
    /// for them. Intervals that it began may be open too, but they are not counted, so the pool then keeps the blob
    /// among those of exited threads.
    pub(super) fn change_owner(&self) {
        // The spare cells are given up because they name the previous thread.
        self.give_up_cells();
        let lists = self.lists();
        let is_name_blob_referenced = lists.is_name_blob_referenced.replace(false);
        if lists.top.swap(0, Release) != 0 {
            lists.name_blob.set(0);
        } else if is_name_blob_referenced && lists.name_blob.get() != 0 {
            self.pool.keep_exited_thread_name(lists.name_blob.replace(0));
        }
    }

    /// Empties the lists, as the lane has passed to a new recording. `index` is the lane's index in its slot.
    pub(super) fn forget(&self, index: usize) {
        let lists = self.lists();
        lists.top.store(0, Release);
        lists.last_cell_if_tidy.store(0, Relaxed);
        lists.first_cell.set(self.pool.mapping().start().cast::<Cell>().wrapping_add(1));
        lists.name_blob.set(0);
        lists.home.set(self.slot.index() * LANES as u32 + index as u32);
        self.forget_spares();
    }
}

/// The lane that a span was opened in.
pub(crate) fn home_lane(cell: &Cell) -> usize {
    cell.home() as usize % LANES
}

/// Marks a span as closed, for its lane to sweep out later. Any thread or lane may do this.
pub(crate) fn mark_closed(cell: &Cell) {
    cell.stamp.store(0, Release);
    ask_for_sweep(cell);
}

pub(super) fn ask_for_sweep(cell: &Cell) {
    let (slot, lane) = (cell.home() as usize / LANES, home_lane(cell));
    if let Some(slot) = registry::slots().get(slot) {
        slot.lanes[lane].spans.last_cell_if_tidy.store(0, Release);
    }
}

/// Whether any lane of the thread lists a span, which may be of an earlier recording.
#[inline(always)]
pub(super) fn has_any(slot: &Slot) -> bool {
    slot.lanes.iter().fold(0, |tops, lane| tops | lane.spans.top.load(Relaxed)) != 0
}

/// Visits a thread's open spans in the recording `id`, newest first. If it is another thread, that must be blocked.
#[inline]
pub(super) fn of_thread<'a>(slot: &'a Slot, pool: &'a Pool, id: u32, mut visit: impl FnMut(&'a Cell)) {
    /// Bounds the work if the list does change.
    const MOST: usize = 8192;
    for lane in slot.lanes.iter().rev() {
        let top = lane.spans.top.load(Acquire);
        if top != 0 && lane.lease.load(Acquire) & !lease::FLAGS == id {
            let all = std::iter::successors(pool.cell(top), |cell| pool.cell(cell.next.load(Relaxed))).take(MOST);
            all.filter(|cell| cell.stamp.load(Acquire) != 0 && cell.thread.load(Relaxed) == slot.serial())
                .for_each(&mut visit);
        }
    }
}

/// The open spans of the main lane.
///
/// # Safety
/// As for [`session_of`].
#[inline(always)]
pub(crate) unsafe fn main_spans(slot: &Slot) -> OpenSpans<'_> {
    let lane = &slot.lanes[MAIN_LANE];
    // SAFETY: the caller vouches for it.
    OpenSpans { pool: &unsafe { session_of(lane) }.pool, slot, lane }
}
