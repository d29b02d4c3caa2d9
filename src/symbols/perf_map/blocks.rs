//! Reads a perf map in blocks of whole lines, and remembers roughly which addresses each block is about.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use super::lines::{Entry, entries};
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};

/// The most bytes in a block. A longer line is left out.
pub(super) const BLOCK: usize = 64 << 10;
/// What it takes to read a block: its bytes, and a range for each of the shortest possible lines.
const ROOM_FOR_BLOCK: usize = 8 * BLOCK;
const RANGES_PER_BLOCK: usize = 16;
/// So many of the bytes that were read last are kept, to notice a map that has been written anew.
const TAIL: usize = 1024;

#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    /// How much of the file has been read, and the bytes that this ends in.
    end: u64,
    tail: Vec<u8>,
}

struct Block {
    bytes: Range<u64>,
    /// They hold the code of all its entries, and some of the gaps between those.
    code: Box<[Range<u64>]>,
}

impl Blocks {
    pub fn are_still_in(&self, file: &File) -> bool {
        read(file, self.end - self.tail.len() as u64..self.end).is_ok_and(|tail| tail == self.tail)
    }

    /// Visits the entries of the known blocks that may be about any of `addresses`, which are in order.
    pub fn read_again(
        &self,
        file: &File,
        addresses: &[u64],
        budget: &Budget,
        mut visit: impl FnMut(&Entry),
    ) -> io::Result<()> {
        budget.take(BLOCK)?;
        let is_wanted = |code: &Range<u64>| {
            addresses.get(addresses.partition_point(|&address| address < code.start)).is_some_and(|it| *it < code.end)
        };
        for block in self.blocks.iter().filter(|block| block.code.iter().any(is_wanted)) {
            entries(&read(file, block.bytes.clone())?).for_each(|entry| visit(&entry));
        }
        Ok(())
    }

    /// Visits the entries that have not been read yet. A last line without its line feed is still being written.
    pub fn read_on(&mut self, file: &File, budget: &Budget, mut visit: impl FnMut(&Entry)) -> io::Result<()> {
        budget.take(ROOM_FOR_BLOCK)?;
        let size = file.metadata()?.len();
        while self.end < size {
            let mut bytes = read(file, self.end..size.min(self.end + BLOCK as u64))?;
            let is_within_a_line = self.tail.last().is_some_and(|&last| last != b'\n');
            let is_line_feed = |byte: &u8| *byte == b'\n';
            let last = if is_within_a_line {
                bytes.iter().position(is_line_feed)
            } else {
                bytes.iter().rposition(is_line_feed)
            };
            match last {
                Some(last) => bytes.truncate(last + 1),
                None if bytes.len() < BLOCK => break,
                None => {}
            }
            let end = self.end + bytes.len() as u64;
            if last.is_some() && !is_within_a_line {
                let code = entries(&bytes).inspect(&mut visit).map(|entry| entry.code).collect();
                budget.take(SMALL_ALLOCATION)?;
                budget.push(&mut self.blocks, Block { bytes: self.end..end, code: coarsen(code) });
            }
            self.end = end;
            self.tail.extend(&bytes[bytes.len().saturating_sub(TAIL)..]);
            self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        }
        Ok(())
    }
}

/// Returns fewer bytes if the file ends earlier.
fn read(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Joins ranges across ever wider gaps, until few are left.
fn coarsen(mut ranges: Vec<Range<u64>>) -> Box<[Range<u64>]> {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut gap = 64_u64;
    while ranges.len() > RANGES_PER_BLOCK {
        ranges.dedup_by(|later, earlier| {
            let is_near = later.start <= earlier.end.saturating_add(gap);
            if is_near {
                earlier.end = earlier.end.max(later.end);
            }
            is_near
        });
        gap = gap.saturating_mul(8);
    }
    ranges.as_slice().into()
}
