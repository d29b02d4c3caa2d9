//! The cards of threads that have ended. A task that began on such a thread may still be open, and needs its name.
//!
//! # Protocol
//!
//! The newest few are kept in a ring. A card goes in by a swap, and whoever swaps one out frees it.

use super::Pool;
use crate::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicUsize};

const MOST: usize = 2048;

pub(super) struct OldCards {
    /// The first cell of each card, or 0.
    ring: Box<[AtomicU32]>,
    added: AtomicUsize,
}

impl OldCards {
    pub(super) fn new(blocks: usize) -> Self {
        Self { ring: (0..(2 * blocks).min(MOST)).map(|_| AtomicU32::new(0)).collect(), added: 0.into() }
    }
}

impl Pool {
    /// Takes over the caller's card.
    pub(crate) fn keep_old_card(&self, card: u32) {
        let OldCards { ring, added } = &self.old_cards;
        let oldest = ring[added.fetch_add(1, Relaxed) % ring.len()].swap(card, AcqRel);
        if let Some(cell) = self.cell(oldest) {
            cell.stamp.store(0, Release);
            self.free_blob(oldest);
        }
    }
}
