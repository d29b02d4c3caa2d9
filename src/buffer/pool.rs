//! Hands out chunks and cells without locks, and reuses the oldest block when the mapping is full.
//!
//! # Protocol
//!
//! A hand goes round the blocks. Whoever needs one takes the hand's next ticket and tries that block:
//!
//! ```text
//!              claimer: CAS                 claimer: generation + 1        claimer: release store
//! unpinned ───────────────────▶ pinned, ─────────────────────────▶ EMPTY ─────────────────────▶ in use, one
//!     ▲                         intact: tally what is lost         clear the headers            pin a chunk
//!     └────────────────────────── each writer releases its chunk ───────────────────────────────────┘
//! ```
//!
//! - A pinned block is skipped, so nobody waits for a claimer or a writer, and one that dies costs only its block.
//! - So is a block released less than three quarters of a lap ago: a slow writer's block may be old and its data new.
//! - The chunks of a block are dealt out by CAS on its class's `open` word. Chunks not yet dealt keep their pins.
//! - A claimer makes no system call until it has opened its block. Otherwise each thread that came meanwhile would claim
//!   another, and a burst of them would pin all.
//! - Readers take no part: they copy, then check that the generation is the same (see `copy`).
//! - Blocks of cells stay pinned for good, and may be half of all blocks. Their cells are reused (`free_cells`).
//!
//! The mapping may turn to zeros under a writer that outstays its recording. Nothing read from it is trusted further
//! than a bounds check.

use crossbeam_utils::CachePadded;

use super::layout::{CELL, Class, Commit, Geometry, MAGIC, State, VERSION, Word, entry};
use super::levels::Levels;
use super::old_cards::OldCards;
use crate::os::memory::Mapping;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

pub(crate) struct Pool {
    mapping: Mapping,
    geometry: Geometry,
    /// The highest index of a cell that lies in the mapping.
    pub(super) last_cell: u32,
    /// By class, the offset of the next piece to deal; 0 if a new block is needed.
    open: [CachePadded<AtomicUsize>; Class::CELLS.0 as usize],
    /// How many cells have been dealt from blocks.
    cells: AtomicUsize,
    /// The stack of those that have been given back: see `free_cells`.
    pub(super) free_cells: CachePadded<AtomicU64>,
    /// The next ticket whose block is looked at, half a lap after its turn, and how many were still pinned by chunks.
    looked: AtomicU64,
    lingering: AtomicUsize,
    /// How many have frozen it.
    freezers: AtomicUsize,
    pub(super) levels: Levels,
    pub(super) old_cards: OldCards,
    #[cfg_attr(not(feature = "allocator"), allow(dead_code))]
    pub(crate) heap: CachePadded<HeapTally>,
}

/// What `recording::heap` counts of a recording's sampled allocations.
#[derive(Default)]
#[cfg_attr(not(feature = "allocator"), allow(dead_code))]
pub(crate) struct HeapTally {
    /// How many have been taken.
    pub(crate) samples: AtomicU64,
    /// How many cells the live ones take.
    pub(crate) cells: AtomicUsize,
    pub(crate) has_merged: AtomicBool,
}

impl Pool {
    /// `mapping` holds zeros, and at least `geometry.len()` of them.
    pub(crate) fn new(mapping: Mapping, geometry: Geometry) -> Self {
        assert!(mapping.len() >= geometry.len());
        let pool = Self {
            last_cell: u32::try_from(mapping.len() / CELL - 1).unwrap_or(u32::MAX),
            mapping,
            geometry,
            open: Default::default(),
            cells: 0.into(),
            free_cells: Default::default(),
            looked: 0.into(),
            lingering: 0.into(),
            freezers: 0.into(),
            levels: Levels::new(geometry.blocks),
            old_cards: OldCards::new(geometry.blocks),
            heap: Default::default(),
        };
        pool.header(Word::Version).store(VERSION, Relaxed);
        pool.header(Word::BlockSize).store(geometry.block_size as u64, Relaxed);
        pool.header(Word::Blocks).store(geometry.blocks as u64, Relaxed);
        pool.header(Word::Magic).store(MAGIC, Release);
        pool
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub(crate) fn header(&self, word: Word) -> &AtomicU64 {
        self.word(word as usize * 8)
    }

    /// Adds one to a counter in the header.
    pub(crate) fn count(&self, word: Word) {
        self.header(word).fetch_add(1, Relaxed);
    }

    pub(super) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < self.mapping.len());
        // SAFETY: in bounds and aligned.
        unsafe { AtomicU64::from_ptr(self.mapping.start().add(offset).cast()) }
    }

    fn entry(&self, block: usize, word: usize) -> &AtomicU64 {
        self.word(self.geometry.entry(block, word))
    }

    pub(crate) fn hand(&self) -> u64 {
        self.header(Word::Hand).load(Relaxed)
    }

    /// How much of the mapping has ever been used.
    pub(crate) fn used(&self) -> usize {
        self.geometry.block((self.hand() as usize).min(self.geometry.blocks))
    }

    /// The offset of a chunk that is the caller's until it releases it.
    pub(super) fn take_chunk(&self, class: Class) -> Option<usize> {
        self.deal(class)
    }

    /// `newest` is the time of the chunk's last record.
    pub(crate) fn release_chunk(&self, offset: usize, newest: u64) {
        let block = self.geometry.block_of(offset);
        self.entry(block, entry::NEWEST).fetch_max(newest, Relaxed);
        self.unpin(block, 1);
    }

    fn unpin(&self, block: usize, pins: usize) {
        self.entry(block, entry::RELEASED).fetch_max(self.hand(), Relaxed);
        self.entry(block, entry::STATE).fetch_sub(pins as u64, Release);
    }

    /// Takes between one and `most` empty cells, and returns the first. They are linked, and the last link is 0.
    pub(crate) fn take_cells(&self, most: u32, essential: bool) -> Option<u32> {
        self.take_free_cells(most).or_else(|| self.deal_cell(essential))
    }

    fn deal_cell(&self, essential: bool) -> Option<u32> {
        if !self.may_deal_cell(essential) {
            return None;
        }
        let offset = self.deal(Class::CELLS)?;
        self.cells.fetch_add(1, Relaxed);
        Some((offset / CELL) as u32)
    }

    /// Whether a new cell may be had, given a block for it.
    pub(crate) fn may_deal_cell(&self, essential: bool) -> bool {
        self.cells.load(Relaxed) < self.cell_limit(essential)
    }

    /// How many cells there may be. Only `essential` ones get the last quarter.
    pub(crate) fn cell_limit(&self, essential: bool) -> usize {
        let all = self.geometry.blocks / 2 * (self.geometry.block_size / CELL);
        if essential { all } else { all / 4 * 3 }
    }

    /// How many blocks the hand must pass before a chunk may be taken from its writer: just over half a lap.
    pub(crate) fn eviction_age(&self) -> u64 {
        self.geometry.blocks as u64 / 2 + 1
    }

    /// Whether so many blocks stay pinned that idle writers should give theirs up. Says so once, and a quarter of a lap
    /// before the hand needs them, so that other writers find room meanwhile.
    pub(crate) fn take_pressure(&self) -> bool {
        let (blocks, limit) = (self.geometry.blocks as u64, self.geometry.blocks / 4);
        let end = self.hand().saturating_sub(self.eviction_age());
        if end <= self.looked.load(Relaxed) {
            return false;
        }
        let tickets = self.looked.fetch_max(end, Relaxed).max(end.saturating_sub(blocks))..end;
        let found = tickets
            .map(|ticket| State::unpack(self.entry((ticket % blocks) as usize, entry::STATE).load(Relaxed)))
            .filter(|state| state.pins != 0 && state.class != Class::CELLS)
            .count();
        found != 0
            && self.lingering.fetch_add(found, Relaxed) + found > limit
            && self.lingering.swap(0, Relaxed) > limit
    }

    /// Runs `work` while nothing is handed out, so that a plain copy of the mapping has no gaps. It is told how much of
    /// the mapping has ever been used.
    pub(crate) fn frozen<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        self.freezers.fetch_add(1, AcqRel);
        let result = work(self.used());
        self.freezers.fetch_sub(1, Release);
        result
    }

    /// From now on nothing is handed out, and so no block is reused.
    pub(crate) fn freeze_for_good(&self) {
        self.freezers.fetch_add(1, AcqRel);
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.freezers.load(Relaxed) != 0
    }

    fn deal(&self, class: Class) -> Option<usize> {
        if self.is_frozen() {
            return None;
        }
        let size = self.geometry.piece_size(class);
        let open = &self.open[usize::from(class.0 - 1)];
        let first = self.geometry.block(0);
        let after = |offset: usize| {
            if (offset + size - first).is_multiple_of(self.geometry.block_size) { 0 } else { offset + size }
        };
        let next = || open.fetch_update(AcqRel, Acquire, |offset| (offset != 0).then(|| after(offset))).ok();
        if let Some(offset) = next() {
            return Some(offset);
        }
        let pieces = self.geometry.block_size / size;
        let Some((block, is_fresh)) = self.claim(class, pieces) else { return next() };
        let start = self.geometry.block(block);
        let offset = loop {
            if pieces == 1 || open.compare_exchange(0, after(start), AcqRel, Relaxed).is_ok() {
                break start;
            }
            // Another thread has opened a block meanwhile, so ours goes back unused.
            if let Some(offset) = next() {
                self.unpin(block, pieces);
                break offset;
            }
        };
        if is_fresh {
            self.mapping.populate(start..start + self.geometry.block_size);
        }
        Some(offset)
    }

    /// A block, and whether this is its first use.
    fn claim(&self, class: Class, pins: usize) -> Option<(usize, bool)> {
        let blocks = self.geometry.blocks as u64;
        // One lap ages every block enough, and the next finds it. The third allows for competing claimers.
        for _ in 0..3 * blocks {
            let ticket = self.header(Word::Hand).fetch_add(1, Relaxed);
            let block = (ticket % blocks) as usize;
            let word = self.entry(block, entry::STATE).load(Acquire);
            let old = State::unpack(word);
            if old.pins != 0 {
                continue;
            }
            let age = ticket.saturating_sub(self.entry(block, entry::RELEASED).load(Relaxed));
            if (old.generation == 0 || age >= blocks * 3 / 4)
                && self.entry(block, entry::STATE).compare_exchange(word, word + 1, Acquire, Relaxed).is_ok()
            {
                self.recycle(block, old, class, pins as u16);
                return Some((block, old.generation == 0));
            }
        }
        None
    }

    fn recycle(&self, block: usize, old: State, class: Class, pins: u16) {
        // Skipping to 2 keeps the parity, and 0 for unused blocks.
        let generation = old.generation.checked_add(1).unwrap_or(2);
        let [mut events, mut samples, _] = entry::losses(old.generation).map(|at| self.entry(block, at).load(Relaxed));
        if old.class.holds_chunks() {
            for chunk in self.geometry.pieces(block, old.class) {
                let commit = Commit(self.word(chunk).load(Relaxed));
                events += commit.events();
                samples += commit.samples();
            }
        }
        let newest = self.entry(block, entry::NEWEST).load(Relaxed);
        for (at, value) in entry::losses(generation).into_iter().zip([events, samples, newest]) {
            self.entry(block, at).store(value, Release);
        }
        let state = self.entry(block, entry::STATE);
        state.store(State { generation, class: Class::EMPTY, pins }.pack(), Release);
        // A reader that sees any of the new contents must also see the new generation.
        fence(Release);
        if old.generation != 0 {
            self.clear(block, class);
        }
        state.store(State { generation, class, pins }.pack(), Release);
    }

    fn clear(&self, block: usize, class: Class) {
        if class == Class::CELLS {
            // SAFETY: the block is in the mapping, and ours alone.
            unsafe { self.mapping.start().add(self.geometry.block(block)).write_bytes(0, self.geometry.block_size) };
        } else {
            self.geometry.pieces(block, class).for_each(|chunk| self.word(chunk).store(0, Relaxed));
        }
    }
}
