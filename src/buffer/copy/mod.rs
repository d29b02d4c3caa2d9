//! Copies a recording out of a mapping or a file, while its writers may still be at work.
//!
//! # Protocol
//!
//! The reader writes nothing. For each block it reads the state, then the commit words and the bytes that they cover,
//! then the state again, and starts over if the generation has changed. It goes in this order:
//!
//! 1. open spans, tasks, live allocations and levels, so that what ends or changes meanwhile is found among the records;
//! 2. chunks, oldest first, to stay ahead of the writers;
//! 3. the other blobs, so that every site and module that a record names is there.

mod blobs;

use std::fs::File;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::Pool;
use super::budget::{Budget, OutOfMemory};
use super::cells::blob;
use super::footprint::Footprint;
use super::layout::{Class, Commit, Geometry, HEADER_WORDS, MAGIC, State, VERSION, Word, entry};
use super::spill::{Spilled, Spilling};
use crate::os::memory;
use crate::sync::atomic::Ordering::Acquire;
use crate::sync::atomic::{AtomicU32, fence};
pub(crate) use blobs::BlobCopy;

/// The bytes of a recording. Reads take effect in the order in which they are made.
pub(crate) trait Source {
    fn len(&self) -> usize;

    /// Fills `out`, or fails because it reaches past the end.
    fn read(&self, offset: usize, out: &mut [u8]) -> Option<()>;

    fn word(&self, offset: usize) -> Option<u64> {
        let mut word = [0; 8];
        self.read(offset, &mut word).map(|()| u64::from_le_bytes(word))
    }

    fn half_word(&self, offset: usize) -> Option<u32> {
        let mut half = [0; 4];
        self.read(offset, &mut half).map(|()| u32::from_le_bytes(half))
    }
}

impl Source for Pool {
    fn len(&self) -> usize {
        self.mapping().len()
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        if offset.checked_add(out.len())? > self.len() {
            return None;
        }
        // SAFETY: the range was just found to lie in the mapping.
        unsafe { memory::copy_racy(self.mapping().start().add(offset), out) };
        fence(Acquire);
        Some(())
    }

    fn word(&self, offset: usize) -> Option<u64> {
        Some(Pool::word(self, offset).load(Acquire))
    }

    fn half_word(&self, offset: usize) -> Option<u32> {
        if !offset.is_multiple_of(4) || offset >= self.len() {
            return None;
        }
        // SAFETY: the offset was just found to be aligned, and to lie in the mapping.
        Some(unsafe { AtomicU32::from_ptr(self.mapping().start().add(offset).cast()) }.load(Acquire))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    Foreign,
    Version(u64),
    Header,
    OutOfMemory,
}

/// How a copy differs from a whole one in memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct CopyOptions<'a> {
    pub(crate) leave_out: Option<Older<'a>>,
    /// An empty file without a name, in which to keep the chunks if they are many.
    pub(crate) spill_to: Option<&'a File>,
}

/// The part of a recording that a copy leaves out. Its records are counted as overwritten.
#[derive(Clone, Copy)]
pub(crate) struct Older<'a> {
    /// A block is left out if all its chunks were finished before this tick.
    pub(crate) than: u64,
    /// Picks those of their chunks that are wanted all the same. With it, they all have to be read.
    pub(crate) except: Option<ChunkFilter<'a>>,
}

impl Older<'_> {
    /// Whether a block is left out, given its state and, read after that, its newest time.
    fn covers(self, state: State, newest: u64) -> bool {
        // Once a block has no pins, each writer has released its chunk and has noted its last time.
        state.pins == 0 && state.class.holds_chunks() && newest < self.than
    }
}

type ChunkFilter<'a> = &'a dyn Fn(&[u8]) -> bool;

/// What keeps a pool's mapping alive.
pub(crate) type PoolOwner = Arc<dyn AsRef<Pool> + Send + Sync>;

/// A recording's contents, at rest.
#[derive(Default)]
pub(crate) struct Contents {
    header: [u64; HEADER_WORDS],
    /// The committed bytes of all chunks. One allocation, so that freeing it gives the memory back to the system.
    bytes: Vec<u8>,
    /// The first of those bytes, if they have moved to a file, and how many they are.
    spilled: Option<Spilled>,
    spilled_len: usize,
    footprint: Footprint,
    /// The pool in which the chunks still lie, if they are not in `bytes`. It is only read, so a panic cannot harm it.
    in_place: Option<AssertUnwindSafe<PoolOwner>>,
    /// Where each chunk is, in the one or the other.
    chunks: Vec<Range<usize>>,
    /// Oldest first.
    pub(crate) blobs: Vec<BlobCopy>,
    pub(crate) overwritten_events: u64,
    pub(crate) overwritten_samples: u64,
    /// No record after this time has been overwritten.
    pub(crate) horizon: u64,
    /// No record after this time has been left out of the copy.
    left_out_until: u64,
    /// Chunks and blobs that are cut off or make no sense.
    pub(crate) damaged: u64,
}

impl Contents {
    pub(crate) fn header(&self, word: Word) -> u64 {
        self.header[word as usize]
    }

    /// No record after this tick is missing, whether overwritten or left out of the copy.
    pub(crate) fn whole_after(&self) -> u64 {
        self.horizon.max(self.left_out_until)
    }

    pub(crate) fn chunk(&self, number: usize) -> &[u8] {
        let range = self.chunks[number].clone();
        if let Some(spilled) = self.spilled.as_ref().filter(|_| range.start < self.spilled_len) {
            return spilled.get(range);
        }
        let Some(AssertUnwindSafe(owner)) = &self.in_place else {
            return &self.bytes[range.start - self.spilled_len..range.end - self.spilled_len];
        };
        let mapping = (**owner).as_ref().mapping();
        // SAFETY: the range lies in a block of the mapping, which `owner` keeps alive. The caller of `take` has promised
        // that nothing writes to it.
        unsafe { std::slice::from_raw_parts(mapping.start().add(range.start), range.len()) }
    }

    /// Frees the room that a copy takes on disk. Returns false if it takes none, or if there is no memory for it.
    pub(crate) fn move_into_memory(&mut self) -> bool {
        let Some(spilled) = &self.spilled else { return false };
        let mut bytes = Vec::new();
        if Budget::new().reserve(&mut bytes, self.spilled_len + self.bytes.len()).is_err() {
            return false;
        }
        bytes.extend_from_slice(spilled.get(0..self.spilled_len));
        bytes.extend_from_slice(&self.bytes);
        self.footprint.grow_to(bytes.len());
        (self.bytes, self.spilled, self.spilled_len) = (bytes, None, 0);
        true
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.chunks.len()).map(|number| self.chunk(number))
    }

    pub(crate) fn of(pool: &Pool) -> Result<Self, OutOfMemory> {
        Self::copy(pool, CopyOptions::default())
    }

    pub(crate) fn copy(pool: &Pool, options: CopyOptions) -> Result<Self, OutOfMemory> {
        Self::default().fill(pool, pool.geometry(), options, &Budget::new())
    }

    /// Only the header and the call sites.
    pub(crate) fn sites_of(pool: &Pool) -> Result<Self, OutOfMemory> {
        let mut contents = Self::default();
        contents.copy_header(pool);
        contents.copy_blobs(pool, pool.geometry(), &Budget::new(), |kind| kind == blob::SITE).map(|()| contents)
    }

    /// The contents of a pool whose writers have left. Its chunks are moved out if memory is plentiful, and `done_with`
    /// is told the offset of each block that has been emptied. Otherwise they are read in place, and `owner` is kept.
    ///
    /// # Safety
    /// From now on only `done_with` may change the pool's blocks, and only the block that it is told of.
    pub(crate) unsafe fn take(owner: PoolOwner, done_with: &mut dyn FnMut(usize)) -> Result<Self, OutOfMemory> {
        let (pool, budget) = ((*owner).as_ref(), Budget::new());
        let geometry = pool.geometry();
        let in_place = Some(AssertUnwindSafe(owner.clone()));
        let mut contents =
            Self { in_place, ..Self::default() }.fill(pool, geometry, CopyOptions::default(), &budget)?;
        let (len, mut bytes) = (contents.chunks.iter().map(Range::len).sum::<usize>(), Vec::new());
        // A copy must not take the room that the export needs, which may be twice as much again.
        if !budget.has_room_for(3 * len) || bytes.try_reserve_exact(len).is_err() {
            return Ok(contents);
        }
        for number in 0..contents.chunks.len() {
            let block_of = |chunk: &Range<usize>| geometry.block_of(chunk.start);
            let (block, start) = (block_of(&contents.chunks[number]), bytes.len());
            bytes.extend_from_slice(contents.chunk(number));
            contents.chunks[number] = start..bytes.len();
            if contents.chunks.get(number + 1).map(block_of) != Some(block) {
                done_with(geometry.block(block));
            }
        }
        contents.footprint.grow_to(bytes.len());
        Ok(Self { bytes, in_place: None, ..contents })
    }

    /// For bytes that may be anything.
    pub(crate) fn read(source: &dyn Source) -> Result<Self, Unreadable> {
        let word = |word: Word| source.word(word as usize * 8).ok_or(Unreadable::Header);
        if word(Word::Magic) != Ok(MAGIC) {
            return Err(Unreadable::Foreign);
        }
        // Later versions have only added to what a recording may hold.
        if !(1..=VERSION).contains(&word(Word::Version)?) {
            return Err(Unreadable::Version(word(Word::Version)?));
        }
        let geometry = Geometry::checked(word(Word::BlockSize)?, word(Word::Blocks)?);
        let geometry = geometry.filter(|geometry| geometry.block(0) <= source.len()).ok_or(Unreadable::Header)?;
        Self::default()
            .fill(source, geometry, CopyOptions::default(), &Budget::new())
            .map_err(|OutOfMemory| Unreadable::OutOfMemory)
    }

    fn fill(
        mut self,
        source: &dyn Source,
        geometry: Geometry,
        CopyOptions { leave_out: older, spill_to }: CopyOptions,
        budget: &Budget,
    ) -> Result<Self, OutOfMemory> {
        self.copy_header(source);
        let is_state =
            |kind: u8| matches!(kind, blob::SPAN | blob::WAIT) || blob::has_amount(kind) || blob::has_task_state(kind);
        self.copy_blobs(source, geometry, budget, is_state)?;
        let used_blocks = (self.header(Word::RingPosition) as usize).saturating_add(16).min(geometry.blocks);
        let is_wanted = |&block: &usize| {
            let word = |word: usize| source.word(geometry.entry(block, word)).unwrap_or(0);
            older.is_none_or(|older| !older.covers(State::unpack(word(entry::STATE)), word(entry::NEWEST)))
        };
        let wanted = ((0..used_blocks).filter(is_wanted).count() * geometry.block_size).min(source.len());
        // A copy that grows is moved, and leaves its earlier places resident in the program's heap. But if this much
        // cannot be had at once, less may do, as chunks need not be full.
        if self.in_place.is_none() && spill_to.is_none() && budget.has_room_for(wanted) {
            let _ = self.bytes.try_reserve_exact(wanted);
        }
        let oldest = (self.header(Word::RingPosition) % geometry.blocks as u64) as usize;
        let mut spilling = spill_to.map(Spilling::new);
        for block in (oldest..geometry.blocks).chain(0..oldest) {
            self.copy_block(source, geometry, block, older, budget);
            self.footprint.grow_to(self.bytes.len());
            self.spilled_len += spilling.as_mut().map_or(0, |file| file.take_from(&mut self.bytes, false, budget));
            budget.check()?;
        }
        if let Some(mut file) = spilling {
            self.spilled_len += file.take_from(&mut self.bytes, true, budget);
            self.spilled = file.finish()?;
        }
        self.copy_blobs(source, geometry, budget, |kind| !is_state(kind))?;
        // Unused capacity would count against a limit while the profile is saved.
        if self.bytes.len() < self.bytes.capacity() / 2 && budget.has_room_for(self.bytes.len()) {
            self.bytes.shrink_to_fit();
        }
        budget.sort_by_key(&mut self.blobs, |blob| blob.stamp);
        self.copy_header(source);
        budget.check().map(|()| self)
    }

    fn copy_header(&mut self, source: &dyn Source) {
        self.header = std::array::from_fn(|index| source.word(index * 8).unwrap_or(0));
    }

    fn copy_block(
        &mut self,
        source: &dyn Source,
        geometry: Geometry,
        block: usize,
        older: Option<Older>,
        budget: &Budget,
    ) -> Option<()> {
        let word = |word: usize| source.word(geometry.entry(block, word));
        let (chunks, damaged) = (self.chunks.len(), self.damaged);
        // A second try fails only if the writers go a whole lap meanwhile.
        for _ in 0..100 {
            let state = State::unpack(word(entry::STATE)?);
            let [events, samples, newest_lost] = entry::losses(state.generation).map(word);
            let newest = word(entry::NEWEST)?;
            let older = older.filter(|older| older.covers(state, newest));
            let (mut events_left_out, mut samples_left_out) = (0, 0);
            if state.class.holds_chunks() {
                let size = geometry.piece_size(state.class);
                for chunk in geometry.pieces(block, state.class) {
                    match self.copy_unless_older(source, chunk, size, older, budget) {
                        Some(left_out) => {
                            events_left_out += left_out.events();
                            samples_left_out += left_out.samples();
                        }
                        None => self.damaged += 1,
                    }
                }
            } else if state.class.0 > Class::CELLS.0
                || (state.class == Class::CELLS && geometry.block(block + 1) > source.len())
            {
                self.damaged += 1;
            }
            if State::unpack(word(entry::STATE)?).generation == state.generation {
                self.overwritten_events =
                    self.overwritten_events.saturating_add(events?).saturating_add(events_left_out);
                self.overwritten_samples =
                    self.overwritten_samples.saturating_add(samples?).saturating_add(samples_left_out);
                self.horizon = self.horizon.max(newest_lost?);
                if older.is_some() {
                    self.left_out_until = self.left_out_until.max(newest);
                }
                return Some(());
            }
            self.chunks.truncate(chunks);
            self.damaged = damaged;
        }
        self.damaged += 1;
        None
    }

    /// `older` is given for a chunk that is too old. Returns the counts of the records that have been left out.
    fn copy_unless_older(
        &mut self,
        source: &dyn Source,
        offset: usize,
        size: usize,
        older: Option<Older>,
        budget: &Budget,
    ) -> Option<Commit> {
        if let Some(Older { except, .. }) = older {
            let commit = Commit(source.word(offset)?);
            let is_wanted = except.is_some_and(|is_wanted| {
                let mut chunk = vec![0; commit.len().min(size)];
                source.read(offset, &mut chunk).is_some() && is_wanted(&chunk)
            });
            if !is_wanted {
                return Some(commit);
            }
        }
        self.copy_chunk(source, offset, size, budget).map(|()| Commit(0))
    }

    fn copy_chunk(&mut self, source: &dyn Source, offset: usize, size: usize, budget: &Budget) -> Option<()> {
        let commit = Commit(source.word(offset)?);
        if commit.0 == 0 {
            return Some(());
        }
        if !(8..=size).contains(&commit.len()) {
            return None;
        }
        let mut start = offset;
        if self.in_place.is_none() {
            // Whatever lies beyond the last chunk is left over from a try that has failed.
            start = self.chunks.last().map_or(0, |last| last.end).max(self.spilled_len);
            let at = start - self.spilled_len;
            self.bytes.truncate(at);
            budget.reserve(&mut self.bytes, commit.len()).ok()?;
            self.bytes.resize(at + commit.len(), 0);
            self.bytes[at..][..8].copy_from_slice(&commit.0.to_le_bytes());
            source.read(offset + 8, &mut self.bytes[at + 8..])?;
        }
        budget.push(&mut self.chunks, start..start + commit.len());
        Some(())
    }
}
