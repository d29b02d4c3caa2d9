//! Keeps a large copy of a recording in a file, so that a process does not hold its buffer twice.
//!
//! The file is read through a mapping. The system can take its pages back when memory is short, and we give them back
//! as the reader moves on, so that they do not show as the process's memory either.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::{Budget, OutOfMemory};
use crate::os::shared_bytes::SharedBytes;
use crate::os::stderr::without_write_signals;

/// A copy that is smaller than this stays in memory.
const PIECE: usize = 4 << 20;
/// How many sixty-fourths of the file may have been read since its pages were last given back.
const MOST_PARTS_TOUCHED: u32 = 4;

/// The file while it is being filled. It has no name, and nobody else has it open.
pub(super) struct Spilling<'a> {
    file: &'a File,
    /// The bytes that are safely in it.
    len: usize,
    has_failed: bool,
}

impl<'a> Spilling<'a> {
    pub(super) fn new(file: &'a File) -> Self {
        Self { file, len: 0, has_failed: false }
    }

    /// Moves `bytes` to the end of the file if there are many, or if they are the last and others have gone before.
    /// After a failure, such as a full disk, all further ones stay where they are. Returns how many it has moved.
    pub(super) fn take_from(&mut self, bytes: &mut Vec<u8>, are_last: bool, budget: &Budget) -> usize {
        let is_due = bytes.len() >= PIECE || (are_last && self.len != 0);
        // A file in a tmpfs counts against a cgroup's limit.
        if self.has_failed || !is_due || budget.take(bytes.len()).is_err() {
            return 0;
        }
        self.has_failed = without_write_signals(|| self.file.write_all(bytes)).is_err();
        let moved = if self.has_failed { 0 } else { bytes.len() };
        bytes.drain(..moved);
        self.len += moved;
        moved
    }

    /// `None` if nothing has been moved.
    pub(super) fn finish(self) -> Result<Option<Spilled>, OutOfMemory> {
        if self.len == 0 {
            return Ok(None);
        }
        let bytes = SharedBytes::map(self.file).map_err(|_| OutOfMemory)?;
        Ok(Some(Spilled { bytes, parts_touched: AtomicU64::new(0) }))
    }
}

pub(super) struct Spilled {
    bytes: SharedBytes,
    /// A bit for each sixty-fourth of the file. If readers race for it, pages are only given back sooner or later.
    parts_touched: AtomicU64,
}

impl Spilled {
    pub(super) fn get(&self, range: Range<usize>) -> &[u8] {
        let part = 1 << (range.start / self.bytes.len().div_ceil(64));
        if (self.parts_touched.fetch_or(part, Relaxed) | part).count_ones() > MOST_PARTS_TOUCHED {
            self.bytes.release_pages();
            self.parts_touched.store(part, Relaxed);
        }
        &self.bytes[range]
    }
}
