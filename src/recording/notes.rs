//! Writes notes, which are the records that are not events: samples, and what happens to threads and to the recording.

use super::entry::Entry;
use super::record::{HEAD, Record};
use crate::buffer::Counts;
use crate::buffer::wire::{kind, tag};
use crate::os::clock;

impl Record<'_> {
    /// Adds numbers. Zeros at the end are left out, as a reader takes missing numbers for zeros.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn numbers<const N: usize>(&mut self, numbers: [u64; N]) -> Option<()> {
        let (room, mut end, mut len) = (self.reserve(9 * N)?.as_mut_ptr(), 0, 0);
        for number in numbers {
            let bytes = (71 - number.leading_zeros() as usize) / 8;
            // SAFETY: each number takes at most 9 bytes, and there is room for as many.
            unsafe {
                room.add(end).write(tag::UNSIGNED + bytes as u8);
                room.add(end + 1).cast::<u64>().write_unaligned(number.to_le());
            }
            end += 1 + bytes;
            len = if number == 0 { len } else { end };
        }
        self.add(len);
        Some(())
    }
}

impl Entry {
    pub(super) fn write_note(&self, which: u32, items: impl FnOnce(&mut Record) -> Option<()>) -> Option<()> {
        self.write(clock::now(), which, Counts::Nothing, items)
    }

    #[inline]
    pub(super) fn write(
        &self,
        time: u64,
        which: u32,
        counts: Counts,
        items: impl FnOnce(&mut Record) -> Option<()>,
    ) -> Option<()> {
        let mut record = Record::begin(self, time, HEAD)?;
        items(&mut record)?;
        if record.len() == 0 { Some(()) } else { record.commit(kind::NOTE, which, None, counts) }
    }
}
