//! How much of the process's resident memory is the profiler's.
//!
//! Most of it is the buffer. The number of bytes written there is only an estimate of what is resident: huge pages and
//! a file's read-ahead bring in more, and the kernel may reclaim pages. So the kernel's `pagemap` is read, but only for
//! a few parts of the buffer at a time, and only while the process's memory is changing.

use std::ops::Range;

use crate::buffer::Pool;
use crate::buffer::footprint::Footprint;
use crate::os::mapped_vec::MappedVec;
use crate::os::page_map::PageMap;
use crate::thread::{Slot, registry};

/// The buffer is measured in parts of this size, each of which takes the kernel a few microseconds.
const PART: usize = 2 << 20;
/// If the profiler's memory changes by more than this during a measurement, the measurement is dropped as inconsistent.
const TOLERANCE: usize = 256 << 10;

pub(super) struct OurMemory<'a> {
    pool: &'a Pool,
    page_map: PageMap,
    /// The resident bytes of each part that has been asked about, and their sum.
    parts: MappedVec<usize>,
    in_buffer: usize,
    /// The pool's ring position, how much of it had been touched, and the process's resident bytes at the last reading.
    ring_position: u64,
    touched: usize,
    resident: u64,
    /// The part that is checked next for pages that have gone, and how many more are to be checked.
    next_check: usize,
    checks_left: usize,
}

impl<'a> OurMemory<'a> {
    pub(super) fn new(pool: &'a Pool, has_own_table: bool) -> Self {
        let (page_map, parts) = (PageMap::new(has_own_table), MappedVec::default());
        Self {
            pool,
            page_map,
            parts,
            in_buffer: 0,
            ring_position: 0,
            touched: 0,
            resident: 0,
            next_check: 0,
            checks_left: 0,
        }
    }

    /// The process's resident bytes, which `read_resident` gives, and how many of them are ours.
    pub(super) fn measure(&mut self, read_resident: impl FnOnce() -> Option<u64>) -> Option<(u64, u64)> {
        let (touched, elsewhere) = (self.pool.touched(), Footprint::total());
        self.follow_writers();
        self.check_one_part();
        let resident = read_resident()?;
        if std::mem::replace(&mut self.resident, resident) != resident {
            self.checks_left = self.parts.len();
        }
        if self.pool.touched().abs_diff(touched) + Footprint::total().abs_diff(elsewhere) > TOLERANCE {
            return None;
        }
        let ours = self.in_buffer + elsewhere + registry::slots().count() * size_of::<Slot>();
        Some((resident, resident.min(ours as u64)))
    }

    /// Measures the parts that writers have reached since the last reading, except those that were fully resident
    /// already.
    fn follow_writers(&mut self) {
        let (geometry, ring_position) = (self.pool.geometry(), self.pool.ring_position());
        let blocks = geometry.blocks as u64;
        let touched = self.pool.touched();
        let was_touched = std::mem::replace(&mut self.touched, touched);
        if ring_position == self.ring_position && touched == was_touched {
            return;
        }
        // A huge page may reach into the part after the last one in use.
        let wanted = (touched + PART).min(geometry.len()).div_ceil(PART);
        let known = self.parts.len();
        while self.parts.len() < wanted {
            if !self.parts.push(0) {
                break;
            }
        }
        (known..self.parts.len()).for_each(|part| self.measure_part(part));

        let part_at = |ticket: u64| geometry.block((ticket % blocks) as usize) / PART;
        let (first, last) =
            (part_at(self.ring_position.saturating_sub(1)), part_at(ring_position.saturating_sub(1)) + 1);
        let has_wrapped = ring_position / blocks != self.ring_position / blocks;
        let end = if touched == was_touched { known.min(last + 1) } else { known };
        for part in if has_wrapped { 0..known } else { first..end } {
            if self.parts[part] < self.offsets_of(part).len() {
                self.measure_part(part);
            }
        }
        self.ring_position = ring_position;
    }

    fn check_one_part(&mut self) {
        if self.checks_left != 0 {
            self.checks_left -= 1;
            self.next_check = (self.next_check + 1) % self.parts.len();
            self.measure_part(self.next_check);
        }
    }

    fn offsets_of(&self, part: usize) -> Range<usize> {
        part * PART..((part + 1) * PART).min(self.pool.geometry().len())
    }

    fn measure_part(&mut self, part: usize) {
        let (offsets, start) = (self.offsets_of(part), self.pool.mapping().start().addr());
        let written = || self.pool.touched().clamp(offsets.start, offsets.end) - offsets.start;
        let bytes = self.page_map.resident(start + offsets.start..start + offsets.end).unwrap_or_else(written);
        self.in_buffer = self.in_buffer + bytes - std::mem::replace(&mut self.parts[part], bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::layout::Geometry;
    use crate::os::memory::Mapping;

    #[test]
    fn blocks_that_are_populated_ahead_are_ours() {
        let geometry = Geometry::within(64 << 20);
        let pool = Pool::new(Mapping::anonymous(geometry.len()).unwrap(), geometry);
        let mut ours = OurMemory::new(&pool, false);
        for blocks in [2, 128] {
            pool.populate_ahead(blocks);
            ours.follow_writers();
            assert!(ours.in_buffer >= blocks * geometry.block_size, "{} for {blocks}", ours.in_buffer);
        }
    }
}
