//! Levels: the current value of each graph, kept in cells so that it survives when the graph's points are overwritten.
//!
//! A level is a gauge's last value or a counter's total. Each lane has a level of its own for each graph, so that
//! threads which add points to one graph share no cache line. A reader puts the lanes' levels together.
//!
//! # Protocol
//!
//! Levels are found by key in a hash table, whose lists run through `Cell::next`. A level is filled in, then put at the
//! head of its list by CAS, and never leaves it. A key names a lane, and only that lane's holder adds or changes the
//! level. So no key is added twice, and a change needs no atomic update.

use super::Pool;
use super::cells::{Cell, blob, cells_for};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

const MOST_LISTS: usize = 4096;

/// The part of the table that lies outside the mapping.
pub(super) struct Levels {
    /// The first cell of each list. Their number is a power of two.
    lists: Box<[AtomicU32]>,
    /// How many cells the levels take.
    cells: AtomicUsize,
    is_incomplete: AtomicBool,
}

impl Levels {
    pub(super) fn new(blocks: usize) -> Self {
        let lists = (0..(4 * blocks).next_power_of_two().min(MOST_LISTS)).map(|_| AtomicU32::new(0)).collect();
        Self { lists, cells: 0.into(), is_incomplete: false.into() }
    }

    #[inline(always)]
    fn list_of(&self, key: u64) -> &AtomicU32 {
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - MOST_LISTS.ilog2());
        &self.lists[hash as usize & (self.lists.len() - 1)]
    }
}

impl Pool {
    #[inline(always)]
    pub(crate) fn level(&self, key: u64) -> Option<&Cell> {
        let mut cells = self.list(self.levels.list_of(key).load(Acquire)).map(|(_, cell)| cell);
        cells.find(|cell| cell.data().starts_with(&key.to_le_bytes()))
    }

    /// Whether levels may take more cells. They get an eighth of all cells. There may be any number of names that are
    /// made at run time, so those may fill only three quarters of that share.
    pub(crate) fn has_room_for_level(&self, is_named_at_run_time: bool) -> bool {
        let share = self.cell_limit(true) / 8;
        self.levels.cells.load(Relaxed) < if is_named_at_run_time { share / 4 * 3 } else { share }
    }

    /// Adds a level of zero, given the time and the items of its first point. Those tell a reader the graph's name and unit.
    pub(crate) fn add_level(&self, kind: u8, index: u32, key: u64, (time, items): (u64, &[u8])) -> Option<&Cell> {
        let take_cell = || self.take_cells(1, false);
        let first = take_cell()?;
        let cell = self.cell(first)?;
        let append = |bytes| self.append_blob(cell, bytes, take_cell);
        if append(&key.to_le_bytes()).and_then(|()| append(items)).is_none() {
            self.free_blob(first);
            return None;
        }
        self.levels.cells.fetch_add(cells_for(cell), Relaxed);
        cell.describe(kind, index);
        cell.amount().store(0f64.to_bits(), Relaxed);
        cell.changed().store(0, Relaxed);
        cell.stamp.store(time, Release);
        let _ = self.levels.list_of(key).fetch_update(Release, Relaxed, |next| {
            cell.next.store(next, Relaxed);
            Some(first)
        });
        Some(cell)
    }

    /// Tells readers that from now on some points count towards no level.
    pub(crate) fn note_missing_level(&self) {
        let is_noted = &self.levels.is_incomplete;
        if !is_noted.load(Relaxed) && self.publish(blob::LEVELS_MISSING, 0, |_| Some(())).is_some() {
            is_noted.store(true, Relaxed);
        }
    }
}
