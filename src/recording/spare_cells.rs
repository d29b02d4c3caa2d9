//! A lane's spare cells: a short list between its spans and the recording's free cells, so that most spans begin and
//! end without touching anything that threads share.
//!
//! # Protocol
//!
//! Only the lane's holder uses the list. A cell goes to the lane that frees it, wherever it came from. A full list
//! gives half of its cells to the recording, and an empty one takes some from there, so a lane never withholds more
//! than [`limit`] cells, whether its thread is busy, parked or gone.
//!
//! A spare cell is empty, and already names the lane and its thread.

use super::eviction::evict_for_cell;
use super::open_spans::OpenSpans;
use crate::buffer::Pool;
use crate::buffer::cells::Cell;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::fence;
use crate::thread::registry;

const LARGEST_LIMIT: u32 = 32;

/// The most spare cells that a lane keeps. That falls as threads become many, so that at the default capacity even the
/// most threads that can be known leave cells over.
fn limit(pool: &Pool) -> u32 {
    let cells = pool.cell_limit(false);
    let share = cells / (8 * registry::slots().count().max(1));
    (cells / 1024).clamp(4, LARGEST_LIMIT as usize).min(share.max(2)) as u32
}

impl<'a> OpenSpans<'a> {
    /// The first spare cell, which stays spare until it is [taken](Self::take).
    #[inline(always)]
    pub(super) fn first_spare(&self) -> Option<(u32, &'a Cell)> {
        // A reader that sees any of the cell's next blob must also see that the last one has gone.
        fence(Release);
        let index = self.lists().spare.get();
        Some((index, self.pool.cell(index)?))
    }

    /// Takes the first spare cell off the list.
    #[inline(always)]
    pub(crate) fn take(&self, first: &Cell) {
        let lists = self.lists();
        lists.spare.set(first.next.load(Relaxed));
        lists.spare_room.set(lists.spare_room.get() + 1);
    }

    /// Adds bytes to a blob of the caller's, continuing it in spare cells. On failure it keeps its length.
    pub(super) fn append(&self, first: &Cell, bytes: &[u8]) -> Option<()> {
        self.pool.append_blob(first, bytes, || {
            // A crash's copy may already hold a spare cell as the start of a span.
            if self.pool.is_frozen() {
                return None;
            }
            let (index, cell) = self.first_spare().or_else(|| self.refill())?;
            self.take(cell);
            Some(index)
        })
    }

    /// Fills the empty list, and returns its first cell. Each time it asks for more, so that a lane which needs few
    /// cells gets few.
    #[cold]
    pub(super) fn refill(self) -> Option<(u32, &'a Cell)> {
        let (lists, limit) = (self.lists(), limit(self.pool));
        let wanted = lists.refill.get().min(limit / 2);
        lists.refill.set(wanted * 2);
        let take = || self.pool.take_cells(wanted, false);
        let first = take().or_else(|| evict_for_cell(self.session(), false, take))?;
        let mut count = 0;
        for (_, cell) in self.pool.list(first).take(wanted as usize) {
            self.adopt(cell);
            count += 1;
        }
        lists.spare.set(first);
        lists.spare_room.set(limit - count);
        self.first_spare()
    }

    /// Writes this lane and its thread into a cell that has no stamp. A reader that sees either also sees that the
    /// stamp is gone.
    #[inline(always)]
    pub(super) fn adopt(&self, cell: &Cell) {
        cell.set_home(self.lists().home.get());
        cell.thread.store(self.slot.serial(), Release);
    }

    #[inline(always)]
    pub(crate) fn has_spare_room(&self) -> bool {
        self.lists().spare_room.get() != 0
    }

    /// Whether the list can take a cell as it is.
    #[inline(always)]
    pub(crate) fn can_add_spare(&self, cell: &Cell) -> bool {
        self.has_spare_room() && cell.more.load(Relaxed) == 0
    }

    /// Puts an empty cell of this lane's on the list, which has room for it.
    #[inline(always)]
    pub(super) fn add_spare(&self, index: u32, cell: &Cell) {
        let lists = self.lists();
        // A sample that still found the cell among the open spans would follow this link.
        cell.next.store(lists.spare.replace(index), Release);
        lists.spare_room.set(lists.spare_room.get().wrapping_sub(1));
    }

    /// Frees a cell of this lane's that has no stamp and is in no list, and the cells that continue it.
    #[inline(always)]
    pub(crate) fn free(&self, index: u32, cell: &Cell) {
        cell.clear();
        if self.can_add_spare(cell) { self.add_spare(index, cell) } else { self.free_chain(index) }
    }

    #[inline(never)]
    fn free_chain(self, first: u32) {
        self.pool.take_apart(first, |index, cell| {
            if !self.has_spare_room() {
                self.give_spares(limit(self.pool) / 2);
            }
            self.adopt(cell);
            self.add_spare(index, cell);
        });
    }

    /// Gives up to `count` spare cells to the recording.
    #[cold]
    fn give_spares(self, count: u32) {
        let lists = self.lists();
        let first = lists.spare.get();
        if let Some((_, last)) = self.pool.list(first).take(count as usize).last() {
            lists.spare.set(last.next.load(Relaxed));
            self.pool.give_free_cells(first, last);
        }
        lists.spare_room.set((lists.spare_room.get() + count).min(limit(self.pool)));
        lists.until_sweep.set(lists.until_sweep.get().saturating_sub(count));
    }

    /// Gives all spare cells to the recording.
    pub(super) fn give_all_spares(&self) {
        self.give_spares(LARGEST_LIMIT);
        self.forget_spares();
    }

    /// Starts the list afresh.
    pub(super) fn forget_spares(&self) {
        let lists = self.lists();
        lists.spare.set(0);
        lists.spare_room.set(limit(self.pool));
        lists.refill.set(1);
    }
}
