//! Hands out chunks and cells without locks, and reuses the oldest block when the mapping is full.
//!
//! # Protocol
//!
//! The blocks form a ring, and the *ring position* counts the attempts to claim one. A thread that needs a block
//! increments the position. The old value, its *ticket*, says which block to try. A *lap* is one pass over all blocks.
//!
//! ```text
//!              claimer: CAS                 claimer: generation + 1        claimer: release store
//! unpinned ───────────────────▶ pinned, ─────────────────────────▶ EMPTY ─────────────────────▶ in use, one
//!     ▲                         intact: tally what is lost         clear the headers            pin a chunk
//!     └────────────────────────── each writer releases its chunk ───────────────────────────────────┘
//! ```
//!
//! - A pinned block is skipped, so nobody waits for a claimer or a writer, and one that dies costs only its block.
//! - A block that was released less than three quarters of a lap ago is skipped too, because a slow writer's block may
//!   be old while its data is new.
//! - A block's chunks are allocated by CAS on its class's `next_piece` word. Those not yet allocated keep their pins.
//! - A claimer makes no system call until it has published its block in `next_piece`. Otherwise each thread that came
//!   meanwhile would claim another block, and a burst of threads would pin them all.
//! - A sparse file is the exception. A block gets its room on the disk before its first claim, as a write without that
//!   would raise SIGBUS. When the disk is full, the ring makes do with the blocks that it has.
//! - Readers take no part: they copy, then check that the generation is the same (see `copy`).
//! - Blocks of cells stay pinned for good, and may be half of all blocks. Their cells are reused (`free_cells`).
//!
//! The mapping may be replaced with zeros under a writer that is still running after its recording has stopped. So each
//! offset or index that is read from it is checked against its bounds.

use crossbeam_utils::CachePadded;

use super::exited_thread_names::ExitedThreadNames;
use super::layout::{CELL, Class, Commit, Geometry, MAGIC, State, VERSION, Word, entry};
use super::levels::Levels;
use crate::os::memory::Mapping;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

/// A recording's mapping, and the state of its allocator.
pub(crate) struct Pool {
    mapping: Mapping,
    geometry: Geometry,
    last_cell: u32,
    /// For each class, the offset of the next piece to allocate, or 0 if a new block is needed.
    next_piece: [CachePadded<AtomicUsize>; Class::CELLS.0 as usize],
    /// How many cells have been allocated from blocks.
    cells: AtomicUsize,
    /// The stack of those that have been given back: see `free_cells`.
    pub(super) free_cells: CachePadded<AtomicU64>,
    /// The next ticket whose block [`take_pressure`](Self::take_pressure) checks, half a lap after that ticket was
    /// drawn.
    next_pin_check: AtomicU64,
    /// How many of the checked blocks were still pinned by chunks, since pressure was last reported.
    still_pinned: AtomicUsize,
    /// How many callers have frozen the pool. Nothing is allocated unless it is 0.
    freeze_count: AtomicUsize,
    /// If the mapping is of a sparse file: how many blocks at its end the disk has had no room for.
    blocks_without_room: Option<AtomicUsize>,
    /// The blocks before this one need no populating by the writer that claims them.
    populated_until: AtomicUsize,
    pub(super) levels: Levels,
    pub(super) exited_thread_names: ExitedThreadNames,
    #[cfg_attr(all(portable, not(feature = "allocator")), allow(dead_code))]
    pub(crate) heap: CachePadded<HeapTally>,
}

/// What `recording::heap` counts of a recording's sampled allocations.
#[derive(Default)]
#[cfg_attr(all(portable, not(feature = "allocator")), allow(dead_code))]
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
            next_piece: Default::default(),
            cells: 0.into(),
            free_cells: Default::default(),
            next_pin_check: 0.into(),
            still_pinned: 0.into(),
            freeze_count: 0.into(),
            blocks_without_room: None,
            populated_until: 0.into(),
            levels: Levels::new(geometry.blocks),
            exited_thread_names: ExitedThreadNames::new(geometry.blocks),
            heap: Default::default(),
        };
        pool.header(Word::Version).store(VERSION, Relaxed);
        pool.header(Word::BlockSize).store(geometry.block_size as u64, Relaxed);
        pool.header(Word::Blocks).store(geometry.blocks as u64, Relaxed);
        pool.header(Word::Magic).store(MAGIC, Release);
        pool
    }

    /// For the mapping of a file whose blocks have no room on the disk yet.
    pub(crate) fn sparse(mapping: Mapping, geometry: Geometry) -> Self {
        Self { blocks_without_room: Some(0.into()), ..Self::new(mapping, geometry) }
    }

    /// Whether a full disk has kept the ring from growing to its capacity.
    #[cfg(not(portable))]
    pub(crate) fn is_short_of_disk(&self) -> bool {
        self.blocks_without_room.as_ref().is_some_and(|count| count.load(Relaxed) != 0)
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The highest index of a cell that lies in the mapping.
    #[inline]
    pub(crate) fn last_cell(&self) -> u32 {
        self.last_cell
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
        // SAFETY: the assertion shows that the word is aligned and lies within the mapping.
        unsafe { AtomicU64::from_ptr(self.mapping.start().add(offset).cast()) }
    }

    fn entry(&self, block: usize, word: usize) -> &AtomicU64 {
        self.word(self.geometry.entry(block, word))
    }

    /// How many blocks have been tried for reuse so far. It only grows, so it also serves as a clock for a chunk's age.
    pub(crate) fn ring_position(&self) -> u64 {
        self.header(Word::RingPosition).load(Relaxed)
    }

    /// How much of the mapping has ever been used.
    pub(crate) fn used(&self) -> usize {
        self.geometry.block((self.ring_position() as usize).min(self.geometry.blocks))
    }

    /// The same with the blocks that have been [populated ahead](Self::populate_ahead).
    #[cfg(not(portable))]
    pub(crate) fn touched(&self) -> usize {
        self.used().max(self.geometry.block(self.populated_until.load(Relaxed)))
    }

    /// The offset of a chunk that is the caller's until it releases it.
    pub(super) fn take_chunk(&self, class: Class) -> Option<usize> {
        self.allocate_piece(class)
    }

    /// Gives a chunk back, so that its block can be reused. `newest` is the time of the chunk's last record.
    pub(crate) fn release_chunk(&self, offset: usize, newest: u64) {
        let block = self.geometry.block_of(offset);
        self.entry(block, entry::NEWEST).fetch_max(newest, Relaxed);
        self.unpin(block, 1);
    }

    fn unpin(&self, block: usize, pins: usize) {
        self.entry(block, entry::RELEASED).fetch_max(self.ring_position(), Relaxed);
        self.entry(block, entry::STATE).fetch_sub(pins as u64, Release);
    }

    /// Takes between one and `most` empty cells, and returns the first. They are linked, and the last link is 0.
    pub(crate) fn take_cells(&self, most: u32, essential: bool) -> Option<u32> {
        self.take_free_cells(most).or_else(|| self.allocate_cell(essential))
    }

    fn allocate_cell(&self, essential: bool) -> Option<u32> {
        if !self.may_allocate_cell(essential) {
            return None;
        }
        let offset = self.allocate_piece(Class::CELLS)?;
        self.cells.fetch_add(1, Relaxed);
        Some((offset / CELL) as u32)
    }

    /// Whether the limit on cells allows one more. Allocating it may still fail for lack of a block.
    pub(crate) fn may_allocate_cell(&self, essential: bool) -> bool {
        self.cells.load(Relaxed) < self.cell_limit(essential)
    }

    /// How many cells there may be. Only `essential` ones get the last quarter.
    pub(crate) fn cell_limit(&self, essential: bool) -> usize {
        let all = self.geometry.blocks / 2 * (self.geometry.block_size / CELL);
        if essential { all } else { all / 4 * 3 }
    }

    /// How many blocks the ring must advance before a chunk may be taken from its writer: just over half a lap.
    pub(crate) fn eviction_age(&self) -> u64 {
        self.geometry.blocks as u64 / 2 + 1
    }

    /// Returns whether so many blocks stay pinned that idle writers should be evicted, and if so resets the count. It
    /// reports that a quarter of a lap before the ring needs those blocks, so that other writers find room meanwhile.
    pub(crate) fn take_pressure(&self) -> bool {
        let (blocks, limit) = (self.geometry.blocks as u64, self.geometry.blocks / 4);
        let end = self.ring_position().saturating_sub(self.eviction_age());
        if end <= self.next_pin_check.load(Relaxed) {
            return false;
        }
        let tickets = self.next_pin_check.fetch_max(end, Relaxed).max(end.saturating_sub(blocks))..end;
        let found = tickets
            .map(|ticket| State::unpack(self.entry((ticket % blocks) as usize, entry::STATE).load(Relaxed)))
            .filter(|state| state.pins != 0 && state.class != Class::CELLS)
            .count();
        found != 0
            && self.still_pinned.fetch_add(found, Relaxed) + found > limit
            && self.still_pinned.swap(0, Relaxed) > limit
    }

    /// Runs `work` while nothing is handed out, so that a plain copy of the mapping has no gaps. It is told how much of
    /// the mapping has ever been used.
    pub(crate) fn frozen<R>(&self, work: impl FnOnce(usize) -> R) -> R {
        self.freeze_count.fetch_add(1, AcqRel);
        let result = work(self.used());
        self.freeze_count.fetch_sub(1, Release);
        result
    }

    /// From now on nothing is handed out, and so no block is reused.
    pub(crate) fn freeze_for_good(&self) {
        self.freeze_count.fetch_add(1, AcqRel);
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.freeze_count.load(Relaxed) != 0
    }

    /// Allocates a chunk or a cell, and returns its offset. Claims a new block if the class's current one is used up.
    fn allocate_piece(&self, class: Class) -> Option<usize> {
        if self.is_frozen() {
            return None;
        }
        let size = self.geometry.piece_size(class);
        let next_piece = &self.next_piece[usize::from(class.0 - 1)];
        let first = self.geometry.block(0);
        let after = |offset: usize| {
            if (offset + size - first).is_multiple_of(self.geometry.block_size) { 0 } else { offset + size }
        };
        let next = || next_piece.fetch_update(AcqRel, Acquire, |offset| (offset != 0).then(|| after(offset))).ok();
        if let Some(offset) = next() {
            return Some(offset);
        }
        let pieces = self.geometry.block_size / size;
        let Some((block, is_fresh)) = self.claim(class, pieces) else { return next() };
        let start = self.geometry.block(block);
        let offset = loop {
            if pieces == 1 || next_piece.compare_exchange(0, after(start), AcqRel, Relaxed).is_ok() {
                break start;
            }
            // Another thread has opened a block meanwhile, so ours goes back unused.
            if let Some(offset) = next() {
                self.unpin(block, pieces);
                break offset;
            }
        };
        if is_fresh && self.blocks_without_room.is_none() && block >= self.populated_until.load(Relaxed) {
            self.populate(block);
        }
        Some(offset)
    }

    /// Populates the next `count` blocks that have never been used. Only one thread may call it. A sparse file is left
    /// alone, as its blocks should take room on the disk only when they are needed.
    #[cfg(not(portable))]
    pub(crate) fn populate_ahead(&self, count: usize) {
        if self.blocks_without_room.is_some() {
            return;
        }
        let next = self.ring_position().min(self.geometry.blocks as u64) as usize;
        // A call for each block, because the program cannot map or unmap memory during one.
        for block in next.max(self.populated_until.load(Relaxed))..(next + count).min(self.geometry.blocks) {
            self.populate(block);
            self.populated_until.store(block + 1, Relaxed);
        }
    }

    fn populate(&self, block: usize) -> bool {
        self.mapping.populate(self.geometry.block(block)..self.geometry.block(block + 1))
    }

    /// Whether a block that has never been used can be written.
    fn has_room_on_disk(&self, block: usize) -> bool {
        let Some(blocks_without_room) = &self.blocks_without_room else { return true };
        let from_here_on = self.geometry.blocks - block;
        let has_room = from_here_on > blocks_without_room.load(Relaxed) && self.populate(block);
        if !has_room {
            blocks_without_room.fetch_max(from_here_on, Relaxed);
        }
        has_room
    }

    /// Claims the next reusable block. Returns its index, and whether this is its first use.
    fn claim(&self, class: Class, pins: usize) -> Option<(usize, bool)> {
        let blocks = self.geometry.blocks as u64;
        // One lap ages every block enough, and the next finds it. The third allows for competing claimers.
        for _ in 0..3 * blocks {
            let ticket = self.header(Word::RingPosition).fetch_add(1, Relaxed);
            let block = (ticket % blocks) as usize;
            let word = self.entry(block, entry::STATE).load(Acquire);
            let old = State::unpack(word);
            if old.pins != 0 || (old.generation == 0 && !self.has_room_on_disk(block)) {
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

    /// Counts a claimed block's records as lost, starts its next generation, and clears it for `class`.
    fn recycle(&self, block: usize, old: State, class: Class, pins: u16) {
        // On overflow the generation goes to 2, so that its parity still alternates and 0 still means never used.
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
