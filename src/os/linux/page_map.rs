//! Which of this process's pages are in RAM, from the kernel's `pagemap`.

use std::ops::Range;

use super::memory::page_size;
use super::procfs::PolledFile;

/// How many pages are asked about in one call.
const BATCH: usize = 512;
/// The bit of a page's 64-bit entry that says that it is in RAM.
const PRESENT: u64 = 1 << 63;

pub(crate) struct PageMap(PolledFile<'static>);

impl PageMap {
    pub(crate) fn new(has_own_table: bool) -> Self {
        Self(PolledFile::new(c"/proc/thread-self/pagemap", has_own_table))
    }

    /// The bytes of the pages at these addresses that count as resident; `None` if the kernel does not tell.
    pub(crate) fn resident(&self, addresses: Range<usize>) -> Option<usize> {
        let page = page_size();
        let (mut pages, mut present) = (addresses.start / page..addresses.end.div_ceil(page), 0);
        let mut entries = [[0; 8]; BATCH];
        while !pages.is_empty() {
            let entries = &mut entries[..pages.len().min(BATCH)];
            let read = self.0.with(|file| file.read_at(entries.as_flattened_mut(), pages.start as u64 * 8)).ok()?;
            if read != size_of_val(entries) {
                return None;
            }
            present += entries.iter().filter(|entry| u64::from_ne_bytes(**entry) & PRESENT != 0).count();
            pages.start += entries.len();
        }
        Some(present * page)
    }
}
