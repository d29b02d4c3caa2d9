//! Keeps the name blobs of threads that have exited. A *name blob* is the `THREAD` blob that holds a thread's identity.
//! A task that began on such a thread may still be open, and the profile then needs the name.
//!
//! # Protocol
//!
//! The most recent blobs are kept in a ring. A blob is put in by an atomic swap, and whoever swaps one out frees it.

use super::Pool;
use crate::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicUsize};

const MOST: usize = 2048;

pub(super) struct ExitedThreadNames {
    /// The first cell of each name blob, or 0.
    ring: Box<[AtomicU32]>,
    added: AtomicUsize,
}

impl ExitedThreadNames {
    pub(super) fn new(blocks: usize) -> Self {
        Self { ring: (0..(2 * blocks).min(MOST)).map(|_| AtomicU32::new(0)).collect(), added: 0.into() }
    }
}

impl Pool {
    /// Takes ownership of the name blob that starts at cell `name_blob`. If the ring is full, the oldest one is freed.
    pub(crate) fn keep_exited_thread_name(&self, name_blob: u32) {
        let ExitedThreadNames { ring, added } = &self.exited_thread_names;
        let oldest = ring[added.fetch_add(1, Relaxed) % ring.len()].swap(name_blob, AcqRel);
        if let Some(cell) = self.cell(oldest) {
            cell.stamp.store(0, Release);
            self.free_blob(oldest);
        }
    }
}
