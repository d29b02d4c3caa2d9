//! A copy of the code that one search has read. Its size bounds the search, and its contents alone decide the result.

use crate::stack::Memory;

/// Code is copied in aligned lines of this many bytes.
pub(crate) const LINE: usize = 256;
pub(crate) const MAX_LINES: usize = 16;

pub(crate) struct Excerpt {
    len: usize,
    addresses: [u64; MAX_LINES],
    lines: [[u8; LINE]; MAX_LINES],
}

impl Excerpt {
    pub(crate) fn new() -> Self {
        Self { len: 0, addresses: [0; _], lines: [[0; _]; _] }
    }

    /// The address and the bytes of each line.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8; LINE])> {
        self.addresses[..self.len].iter().copied().zip(&self.lines)
    }

    /// Where the byte at `address` is among all those of the excerpt, and the bytes from there to the end of its line.
    /// `None` if they are unreadable, or the excerpt is full.
    pub(crate) fn at(&mut self, address: u64, memory: &mut impl Memory) -> Option<(usize, &[u8])> {
        let (line, offset) = (self.line_of(address, memory)?, address as usize % LINE);
        Some((line * LINE + offset, &self.lines[line][offset..]))
    }

    fn line_of(&mut self, address: u64, memory: &mut impl Memory) -> Option<usize> {
        let start = address & !(LINE as u64 - 1);
        if let Some(line) = self.addresses[..self.len].iter().rposition(|&known| known == start) {
            return Some(line);
        }
        if !memory.copy_code(start, self.lines.get_mut(self.len)?) {
            return None;
        }
        self.addresses[self.len] = start;
        self.len += 1;
        Some(self.len - 1)
    }
}
