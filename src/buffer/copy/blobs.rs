//! Copies blobs out of their chains of cells, while writers may free those and use them again.
//!
//! # Protocol
//!
//! The reader writes nothing. It reads the stamp and the count of reuses in a chain's first cell, then the bytes, and
//! then both again. If either has changed, the blob has been freed meanwhile, and is left out.

use std::mem::offset_of;

use rustc_hash::FxHashMap;

use super::{Contents, Source};
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::cells::{Cell, DATA, blob};
use crate::buffer::layout::{CELL, Class, Geometry, State, entry};

pub(crate) struct BlobCopy {
    pub(crate) kind: u8,
    pub(crate) index: u32,
    pub(crate) stamp: u64,
    pub(crate) thread: u32,
    /// The cell's words of these names, if its kind has them.
    pub(crate) amount: u64,
    pub(crate) changed: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Contents {
    pub(super) fn copy_blobs(
        &mut self,
        source: &dyn Source,
        geometry: Geometry,
        budget: &Budget,
        wanted: impl Fn(u8) -> bool,
    ) -> Result<(), OutOfMemory> {
        let mut cells = Cells { source, geometry, budget, taken: FxHashMap::default() };
        for block in 0..geometry.blocks {
            if cells.are_in(block) {
                for first in geometry.pieces(block, Class::CELLS) {
                    self.copy_blob(&mut cells, first, &wanted);
                }
                budget.check()?;
            }
        }
        Ok(())
    }

    fn copy_blob(&mut self, cells: &mut Cells, first: usize, wanted: impl Fn(u8) -> bool) -> Option<()> {
        let source = cells.source;
        let field = |at: usize| source.half_word(first + at);
        let reuses = field(offset_of!(Cell, home_and_reuses))?;
        let began = source.word(first + offset_of!(Cell, stamp)).filter(|&stamp| stamp != 0)?;
        let what = field(offset_of!(Cell, kind_and_index)).filter(|&what| wanted(what as u8))?;
        let thread = field(offset_of!(Cell, thread))?;
        let (edits, len) = (field(offset_of!(Cell, edits))?, field(offset_of!(Cell, len))?);
        let (amount, changed) = amount_and_change(source, first, what as u8)?;
        let chain = Chain { first, stamp: began, reuses };
        let bytes = cells.take_chain(chain, len as usize);
        let len = Cell::steady_len(len, edits, field(offset_of!(Cell, edits))?);
        if !chain.is_current(source) {
            return None;
        }
        let Some(mut bytes) = bytes else {
            self.damaged += 1;
            return None;
        };
        bytes.truncate(len as usize);
        let blob = BlobCopy { kind: what as u8, index: what >> 8, stamp: began, thread, amount, changed, bytes };
        cells.budget.push(&mut self.blobs, blob);
        Some(())
    }
}

/// The words `amount` and `changed` of the cell at `first`, or zeros if its kind has none.
fn amount_and_change(source: &dyn Source, first: usize, kind: u8) -> Option<(u64, u64)> {
    let amount = || source.word(first + offset_of!(Cell, sp_or_amount));
    let both = || Some((amount()?, source.word(first + offset_of!(Cell, pc_or_changed))?));
    if blob::has_task_state(kind) {
        // A state and its time belong together if the state is the same afterwards. A task that keeps changing it
        // writes records too, which will be found instead.
        return (0..3).find_map(|_| both().filter(|&(state, _)| amount() == Some(state))).or(Some((0, 0)));
    }
    if blob::has_amount(kind) { both() } else { Some((0, 0)) }
}

/// One use of a chain of cells.
#[derive(Clone, Copy)]
struct Chain {
    first: usize,
    stamp: u64,
    reuses: u32,
}

impl Chain {
    fn is_current(self, source: &dyn Source) -> bool {
        source.word(self.first + offset_of!(Cell, stamp)) == Some(self.stamp)
            && source.half_word(self.first + offset_of!(Cell, home_and_reuses)) == Some(self.reuses)
    }
}

struct Cells<'a> {
    source: &'a dyn Source,
    geometry: Geometry,
    budget: &'a Budget,
    /// Each cell is taken once, so damaged links can neither loop nor multiply the bytes. But a chain that has been
    /// freed since it was copied may have passed its cells on.
    taken: FxHashMap<usize, Chain>,
}

impl Cells<'_> {
    /// Whether a block is cut into cells.
    fn are_in(&self, block: usize) -> bool {
        let state = self.source.word(self.geometry.entry(block, entry::STATE));
        state.is_some_and(|state| State::unpack(state).class == Class::CELLS)
    }

    fn take_chain(&mut self, chain: Chain, len: usize) -> Option<Vec<u8>> {
        let (mut cell, mut bytes) = (chain.first, Vec::new());
        while bytes.len() < len {
            if !bytes.is_empty() {
                cell = self.source.half_word(cell + offset_of!(Cell, more))? as usize * CELL;
                let is_in_a_block = (self.geometry.block(0)..self.geometry.len()).contains(&cell);
                if !is_in_a_block || !self.are_in(self.geometry.block_of(cell)) {
                    return None;
                }
            }
            self.budget.reserve_entry(&mut self.taken).ok()?;
            if self.taken.insert(cell, chain).is_some_and(|taker| taker.is_current(self.source)) {
                return None;
            }
            let (start, end) = (bytes.len(), len.min(bytes.len() + DATA));
            self.budget.reserve(&mut bytes, end - start).ok()?;
            bytes.resize(end, 0);
            self.source.read(cell + offset_of!(Cell, data), &mut bytes[start..])?;
        }
        Some(bytes)
    }
}
