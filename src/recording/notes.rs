//! Writes notes, which are the records that are not events: samples, and what happens to threads and to the recording.

use super::entry::Entry;
use super::record::{HEAD, Record};
use crate::buffer::Counts;
use crate::buffer::wire::kind;
use crate::os::clock;

impl Entry {
    pub(super) fn write_note(&self, which: u32, items: impl FnOnce(&mut Record) -> Option<()>) -> Option<()> {
        self.write(clock::now(), which, Counts::Nothing, items)
    }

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
