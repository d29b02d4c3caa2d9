//! How much of the process's resident memory is the profiler's.
//!
//! Most of it is the buffer. What has been written there is only a guess at that: huge pages and a file's read-ahead
//! bring in more, and the kernel may take pages away again. So the kernel is asked, but about a few parts of the buffer
//! at a time, and only while the process's memory is changing.

use std::ops::Range;

use crate::buffer::Pool;
use crate::buffer::footprint::Footprint;
use crate::os::mapped_vec::MappedVec;
use crate::os::page_map::PageMap;
use crate::thread::{Slot, registry};

/// The size of a part, which the kernel answers for in a few microseconds.
const PART: usize = 2 << 20;
/// Two readings that we have grown by more than this between do not belong together.
const TOLERANCE: usize = 256 << 10;

pub(super) struct OurMemory<'a> {
    pool: &'a Pool,
    page_map: PageMap,
    /// The resident bytes of each part that has been asked about, and their sum.
    parts: MappedVec<usize>,
    in_buffer: usize,
    /// The pool's hand and the process's resident bytes at the last reading.
    hand: u64,
    resident: u64,
    /// The part that is checked next for pages that have gone, and how many more are to be checked.
    next_check: usize,
    checks_left: usize,
}

impl<'a> OurMemory<'a> {
    pub(super) fn new(pool: &'a Pool, has_own_table: bool) -> Self {
        let (page_map, parts) = (PageMap::new(has_own_table), MappedVec::default());
        Self { pool, page_map, parts, in_buffer: 0, hand: 0, resident: 0, next_check: 0, checks_left: 0 }
    }

    /// The process's resident bytes, which `read_resident` gives, and how many of them are ours.
    pub(super) fn beside(&mut self, read_resident: impl FnOnce() -> Option<u64>) -> Option<(u64, u64)> {
        let (used, elsewhere) = (self.pool.used(), Footprint::total());
        self.follow_writers();
        self.check_one_part();
        let resident = read_resident()?;
        if std::mem::replace(&mut self.resident, resident) != resident {
            self.checks_left = self.parts.len();
        }
        if self.pool.used().abs_diff(used) + Footprint::total().abs_diff(elsewhere) > TOLERANCE {
            return None;
        }
        let ours = self.in_buffer + elsewhere + registry::slots().count() * size_of::<Slot>();
        Some((resident, resident.min(ours as u64)))
    }

    /// Asks about the parts that writers have come to since the last reading, unless those were all there already.
    fn follow_writers(&mut self) {
        let (geometry, hand) = (self.pool.geometry(), self.pool.ring_position());
        let blocks = geometry.blocks as u64;
        if hand == self.hand {
            return;
        }
        // A huge page may reach into the part after the last one in use.
        let wanted = (self.pool.used() + PART).min(geometry.len()).div_ceil(PART);
        let known = self.parts.len();
        while self.parts.len() < wanted && self.parts.push(0) {}
        (known..self.parts.len()).for_each(|part| self.ask_about(part));

        let part_at = |ticket: u64| geometry.block((ticket % blocks) as usize) / PART;
        let (first, last) = (part_at(self.hand.saturating_sub(1)), part_at(hand - 1) + 1);
        let has_wrapped = hand / blocks != self.hand / blocks;
        for part in if has_wrapped { 0..known } else { first..known.min(last + 1) } {
            if self.parts[part] < self.offsets_of(part).len() {
                self.ask_about(part);
            }
        }
        self.hand = hand;
    }

    fn check_one_part(&mut self) {
        if self.checks_left != 0 {
            self.checks_left -= 1;
            self.next_check = (self.next_check + 1) % self.parts.len();
            self.ask_about(self.next_check);
        }
    }

    fn offsets_of(&self, part: usize) -> Range<usize> {
        part * PART..((part + 1) * PART).min(self.pool.geometry().len())
    }

    fn ask_about(&mut self, part: usize) {
        let (offsets, start) = (self.offsets_of(part), self.pool.mapping().start().addr());
        let written = || self.pool.used().clamp(offsets.start, offsets.end) - offsets.start;
        let bytes = self.page_map.resident(start + offsets.start..start + offsets.end).unwrap_or_else(written);
        self.in_buffer = self.in_buffer + bytes - std::mem::replace(&mut self.parts[part], bytes);
    }
}
