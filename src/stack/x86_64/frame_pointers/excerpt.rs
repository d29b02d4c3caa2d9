//! A copy of the code that one search has read. Its size bounds the search, and its contents alone decide the result.

use crate::stack::Memory;
use crate::stack::arch::instruction::{Effect, LONGEST, decode};

/// Code is copied in aligned lines of this many bytes.
pub(super) const LINE: usize = 256;
pub(super) const MAX_LINES: usize = 16;

pub(super) struct Excerpt {
    len: usize,
    addresses: [u64; MAX_LINES],
    lines: [[u8; LINE]; MAX_LINES],
}

pub(super) struct Instruction {
    pub(super) effect: Effect,
    /// The address of the next one.
    pub(super) end: u64,
    /// Where its first byte is among all those of the excerpt.
    pub(super) index: usize,
}

impl Excerpt {
    pub(super) fn new() -> Self {
        Self { len: 0, addresses: [0; _], lines: [[0; _]; _] }
    }

    /// The address and the bytes of each line.
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, &[u8; LINE])> {
        self.addresses[..self.len].iter().copied().zip(&self.lines)
    }

    /// `None` if the instruction is unknown or unreadable, or the excerpt is full.
    pub(super) fn instruction(&mut self, address: u64, memory: &mut impl Memory) -> Option<Instruction> {
        let (line, offset) = (self.line_of(address, memory)?, address as usize % LINE);
        let rest = &self.lines[line][offset..];
        let mut decoded = decode(rest);
        if decoded.is_none() && rest.len() < LONGEST {
            let (mut joined, len) = ([0; 2 * LONGEST], rest.len());
            joined[..len].copy_from_slice(rest);
            let next = self.line_of(address.wrapping_add(len as u64), memory)?;
            joined[len..][..LONGEST].copy_from_slice(&self.lines[next][..LONGEST]);
            decoded = decode(&joined[..LONGEST]);
        }
        let (effect, len) = decoded?;
        Some(Instruction { effect, end: address.wrapping_add(len as u64), index: line * LINE + offset })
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
