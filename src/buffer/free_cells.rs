//! The cells that have been given back to a recording, for any thread to take.
//!
//! # Protocol
//!
//! They form a lock-free stack, linked by `Cell::next`. One word holds the index of its first cell and, in the bits
//! above, a count of its changes. Pushing and popping any number of cells each take one CAS on that word, so a thread
//! that is interrupted or dies blocks no other.
//!
//! A thread that pops follows links before its CAS, while another may already be reusing those cells. The count then
//! makes the CAS fail, even if the same cell is first again (the ABA problem). The count has 45 bits at the default
//! capacity, and never fewer than 32.
//!
//! The word is not part of the mapping. To a reader, a free cell is just a cell without a stamp.

use super::Pool;
use super::cells::Cell;
use super::layout::CELL;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::fence;

impl Pool {
    /// The bits of the word that hold the index.
    fn index_mask(&self) -> u64 {
        (self.mapping().len() / CELL).next_power_of_two() as u64 - 1
    }

    /// The word that follows `old`, with `first` as the first cell.
    fn next_word(&self, old: u64, first: u32) -> u64 {
        (old | self.index_mask()).wrapping_add(1) | u64::from(first) & self.index_mask()
    }

    /// Gives back the caller's empty cells, which are linked from `first` to `last`.
    pub(crate) fn give_free_cells(&self, first: u32, last: &Cell) {
        let _ = self.free_cells.fetch_update(Release, Relaxed, |old| {
            last.next.store((old & self.index_mask()) as u32, Relaxed);
            Some(self.next_word(old, first))
        });
    }

    /// Takes between one and `most` empty cells, and returns the first. They are linked, and the last link is 0.
    pub(crate) fn take_free_cells(&self, most: u32) -> Option<u32> {
        if self.is_frozen() {
            return None;
        }
        let mut old = self.free_cells.load(Acquire);
        loop {
            let first = (old & self.index_mask()) as u32;
            let (_, last) = self.list(first).take(most as usize).last()?;
            let new = self.next_word(old, last.next.load(Relaxed));
            match self.free_cells.compare_exchange(old, new, AcqRel, Acquire) {
                Ok(_) => {
                    // A reader that sees what these cells hold next must also see that their last blobs have gone.
                    fence(Release);
                    last.next.store(0, Relaxed);
                    return Some(first);
                }
                Err(found) => old = found,
            }
        }
    }
}
