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
        let count = numbers.iter().rposition(|number| *number != 0).map_or(0, |last| last + 1);
        let (room, mut len) = (self.reserve(9 * N)?, 0);
        for number in &numbers[..count] {
            let bytes = 8 - number.leading_zeros() as usize / 8;
            let (first, rest) = room.get_mut(len..)?.split_first_mut()?;
            *first = tag::UNSIGNED + bytes as u8;
            *rest.first_chunk_mut()? = number.to_le_bytes();
            len += 1 + bytes;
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
