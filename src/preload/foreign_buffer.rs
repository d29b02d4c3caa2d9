//! Collects the recording of a program that links a release which knows nothing of the collector, and calls `start`.
//!
//! Its buffer is an anonymous mapping in the format of a recording file. So a file in the collector's folder takes that
//! mapping's place. This happens as its sampler installs a handler: `start` waits for that, and takes no events until
//! then, so nothing writes to the buffer meanwhile.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::buffer::layout::{Geometry, MAGIC, Word};
use crate::control::collector;
use crate::os::memory::{MemoryReader, PAGE};
use crate::os::{self, thread};

/// Later versions are those of releases that put their recordings there by themselves.
const VERSION: u64 = 1;

pub(super) fn move_to_collector() {
    let (maps, memory) = (std::fs::read("/proc/self/maps").unwrap_or_default(), MemoryReader::new(false));
    let maps = String::from_utf8_lossy(&maps);
    for addresses in maps.lines().filter_map(anonymous_range) {
        if let Some(len) = len_of_new_buffer(&addresses, &memory) {
            replace_with_file(addresses.start, len, &memory);
        }
    }
}

fn anonymous_range(line: &str) -> Option<Range<u64>> {
    let [range, "rw-p", _, _, "0"] = Vec::from_iter(line.split_whitespace())[..] else { return None };
    let (start, end) = range.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

/// The size of the buffer at `addresses`, if there is one and its sampler has not made its first round.
fn len_of_new_buffer(addresses: &Range<u64>, memory: &MemoryReader) -> Option<usize> {
    let mut header = [[0; 8]; Word::Heartbeat as usize + 1];
    memory.read(addresses.start, header.as_flattened_mut());
    let word = |word: Word| u64::from_le_bytes(header[word as usize]);
    let found = [Word::Magic, Word::Version, Word::Pid, Word::StopTicks, Word::Heartbeat].map(word);
    let len = Geometry::checked(word(Word::BlockSize), word(Word::Blocks))?.len();
    (found == [MAGIC, VERSION, thread::pid().into(), 0, 0] && len as u64 <= addresses.end - addresses.start)
        .then_some(len)
}

fn replace_with_file(start: u64, len: usize, memory: &MemoryReader) {
    /// The header, the block table and the first blocks are all that a new buffer has written.
    fn pages(len: usize) -> impl Iterator<Item = u64> {
        (0..len.min(len / 512 + (1 << 20)) as u64).step_by(PAGE)
    }
    let moved = collector::create_file(|file| {
        let mapping = os::file::reserve_and_map(file, &[], len)?;
        for offset in pages(len) {
            let mut page = [0; PAGE];
            if memory.read(start + offset, &mut page) == PAGE && page != [0; PAGE] {
                file.write_all_at(&page, offset)?;
            }
        }
        // SAFETY: the file has the buffer's contents, and nothing writes to that just now. Its owner will unmap it.
        unsafe { mapping.move_to(start as usize) }
    });
    if let Some(mapping) = moved {
        mapping.leak();
    }
}
