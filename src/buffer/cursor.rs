//! One writer's position in its *chunk*: the piece of a block that it alone appends records to.
//!
//! # Protocol
//!
//! The writer puts a record after the committed bytes, then publishes it with one release store of the chunk's commit
//! word. So a reader sees only whole records, even after a crash.
//!
//! The atomic fields are also read by a thread that takes an idle writer's chunk away (`recording::eviction`), which then
//! tells the writer to [`forget`](Cursor::forget) it.

use std::cell::Cell;

use super::Pool;
use super::layout::{Class, Commit};
use super::wire::{self, Identity, Writer};
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};

/// Which of a chunk's counts a record adds to.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Counts {
    Nothing = 0,
    Event = Commit::EVENT,
    #[cfg(not(portable))]
    Sample = Commit::SAMPLE,
}

/// A writer's chunk and its position there. All zeros is a cursor without a chunk.
#[repr(C)]
pub(crate) struct Cursor {
    chunk: Cell<*mut u8>,
    /// The writer's copy of the chunk's [`Commit`] word.
    commit: Cell<u64>,
    /// The chunk's size. It is 0 without a chunk, so that nothing fits.
    size: Cell<usize>,
    /// The time that the next record counts from.
    time: AtomicU64,
    /// The chunk's offset in the mapping, or 0 without a chunk.
    offset: AtomicUsize,
    /// The pool's ring position when the chunk was taken.
    taken_at_position: AtomicU64,
    class: Cell<u8>,
    /// How many frames of the writer's last walk the chunk's last stack also has.
    pub(crate) shared_frames: Cell<usize>,
    /// A hash of the labels of the chunk's last stack; 0 for none.
    pub(crate) labels: Cell<u64>,
    /// When the writer moved to the chunk. The chunk's first record may be dated earlier, as the sampler's are.
    pub(crate) moved_at: Cell<u64>,
}

impl Cursor {
    /// The start and the length of the free space after the committed bytes.
    #[inline(always)]
    pub(crate) fn spare(&self) -> (*mut u8, usize) {
        let len = Commit(self.commit.get()).len();
        (self.chunk.get().wrapping_add(len), self.size.get() - len)
    }

    /// The time delta to store in a record at `time`. `None` if it does not fit, so that a `CLOCK` record must come
    /// first.
    #[inline(always)]
    pub(crate) fn delta(&self, time: u64) -> Option<u32> {
        u32::try_from(time.wrapping_sub(self.time.load(Relaxed))).ok()
    }

    /// Publishes a record.
    ///
    /// # Safety
    /// The chunk must be the caller's, and `len` bytes of its spare room written.
    #[inline(always)]
    pub(crate) unsafe fn commit(&self, len: usize, time: u64, counts: Counts) {
        let commit = self.commit.get() + len as u64 + counts as u64;
        self.commit.set(commit);
        self.time.store(time, Relaxed);
        // SAFETY: a chunk starts with its aligned commit word.
        unsafe { AtomicU64::from_ptr(self.chunk.get().cast()) }.store(commit, Release);
    }

    /// Writes a record without items, if it fits and needs no `CLOCK` record.
    ///
    /// # Safety
    /// The cursor's chunk, if it has one, must be the caller's.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, kind: u8, site: u32, time: u64, duration: Option<u32>) -> Option<()> {
        let len = if duration.is_some() { 12 } else { 8 };
        let (at, room) = self.spare();
        if room < len {
            return None;
        }
        let head = wire::head(kind, site, self.delta(time)?);
        // SAFETY: there is room for `len` bytes.
        unsafe {
            at.cast::<u64>().write_unaligned(head.to_le());
            if let Some(duration) = duration {
                at.add(8).cast::<u32>().write_unaligned(duration.to_le());
            }
            self.commit(len, time, Counts::Event);
        }
        Some(())
    }

    /// Writes a `CLOCK` record, if it fits.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    pub(crate) unsafe fn set_time(&self, time: u64) -> Option<()> {
        let (at, room) = self.spare();
        if room < 16 {
            return None;
        }
        // SAFETY: there is room for both words.
        unsafe {
            at.cast::<[u64; 2]>().write_unaligned([wire::head(wire::kind::CLOCK, 0, 0).to_le(), time.to_le()]);
            self.commit(16, time, Counts::Nothing);
        }
        Some(())
    }

    /// The longest record that any chunk of `pool` holds.
    pub(crate) fn max_record(pool: &Pool) -> usize {
        pool.geometry().block_size - wire::CHUNK_HEADER
    }

    /// Moves to a chunk with `room` spare bytes, taking along the first `carry` spare bytes of this one. On failure
    /// nothing changes.
    ///
    /// # Safety
    /// The cursor's chunk, if it has one, must be the caller's and from `pool`, and `carry` must fit both chunks.
    pub(crate) unsafe fn advance(
        &self,
        pool: &Pool,
        who: &Identity,
        time: u64,
        room: usize,
        carry: usize,
    ) -> Option<()> {
        let class = self.next_class(pool, room)?;
        let offset = pool.take_chunk(class)?;
        let chunk = pool.mapping().start().wrapping_add(offset);
        // SAFETY: the chunk is ours, and larger than its header. Readers look no further than its commit word says.
        let mut header = Writer::new(unsafe { std::slice::from_raw_parts_mut(chunk.add(8), wire::CHUNK_HEADER - 8) });
        header.bytes(&time.to_le_bytes());
        who.write(&mut header);
        let len = 8 + header.len();
        if carry != 0 {
            // SAFETY: the caller vouches for `carry`. The chunks may overlap if the mapping has turned to zeros.
            unsafe { chunk.add(len).copy_from(self.spare().0, carry) };
        }
        self.release(pool);
        self.chunk.set(chunk);
        self.size.set(pool.geometry().piece_size(class));
        self.class.set(class.0);
        self.taken_at_position.store(pool.ring_position(), Relaxed);
        self.offset.store(offset, Relaxed);
        // SAFETY: the header is written.
        unsafe { self.commit(len, time, Counts::Nothing) };
        Some(())
    }

    /// Chooses the size of the next chunk. Fast writers get large chunks, so that they seldom need a new one. Slow
    /// writers get small chunks, so that they pin little memory.
    fn next_class(&self, pool: &Pool, room: usize) -> Option<Class> {
        let (blocks, lifetime) = (pool.geometry().blocks as u64, self.age(pool));
        let wanted = match self.class.get() {
            0 => Class::SMALLEST.0,
            class if lifetime <= blocks / 16 + 2 => (class + 1).min(Class::LARGEST.0),
            class if lifetime > blocks / 2 + 2 => (class - 1).max(Class::SMALLEST.0),
            class => class,
        };
        (wanted..=Class::LARGEST.0)
            .map(Class)
            .find(|&class| pool.geometry().piece_size(class) >= wire::CHUNK_HEADER + room)
    }

    /// How many blocks the ring has advanced since the chunk was taken.
    pub(crate) fn age(&self, pool: &Pool) -> u64 {
        pool.ring_position().saturating_sub(self.taken_at_position.load(Relaxed))
    }

    /// The chunk's offset and the time of its newest record, which [`Pool::release_chunk`] takes. `None` without a
    /// chunk.
    pub(crate) fn held_chunk(&self) -> Option<(usize, u64)> {
        let offset = self.offset.load(Relaxed);
        (offset != 0).then(|| (offset, self.time.load(Relaxed)))
    }

    /// Gives the chunk back to `pool`, where it came from.
    pub(crate) fn release(&self, pool: &Pool) {
        if let Some((offset, newest)) = self.held_chunk() {
            pool.release_chunk(offset, newest);
        }
        self.forget();
    }

    /// Resets the cursor without releasing its chunk, for when that has been released already.
    pub(crate) fn forget(&self) {
        self.offset.store(0, Relaxed);
        self.commit.set(0);
        self.size.set(0);
        self.class.set(0);
        self.shared_frames.set(0);
        self.labels.set(0);
    }
}
