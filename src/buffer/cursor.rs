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
use crate::sync::OwnWord;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};

/// The most that an event without items takes: its first word and a duration.
const LONGEST_HEAD: usize = 8 + 4;

/// The length of a record's first word, and of a span's duration.
#[inline(always)]
fn head_len(began: Option<u64>) -> usize {
    if began.is_some() { LONGEST_HEAD } else { 8 }
}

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
    /// The time that the next record counts from.
    time: AtomicU64,
    /// The chunk's size. It is 0 without a chunk, so that nothing fits.
    size: Cell<usize>,
    /// While the committed length is below this, there is room for [`LONGEST_HEAD`].
    head_limit: Cell<usize>,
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
        self.time.store(time, Relaxed);
        // SAFETY: the caller vouches for it.
        unsafe { self.publish(self.chunk.get(), len, counts) };
    }

    /// # Safety
    /// As for [`commit`](Self::commit), and `chunk` must be the cursor's.
    #[inline(always)]
    unsafe fn publish(&self, chunk: *mut u8, len: usize, counts: Counts) {
        let commit = self.commit.get() + len as u64 + counts as u64;
        self.commit.set(commit);
        // SAFETY: a chunk starts with its aligned commit word.
        unsafe { AtomicU64::from_ptr(chunk.cast()) }.store(commit, Release);
    }

    /// Writes an event without items, if it fits and needs no `CLOCK` record. `kind_and_site` is the low half of its
    /// [head](wire::head). A span also has the time at which it `began`.
    ///
    /// # Safety
    /// The cursor and its chunk, if it has one, must be the caller's.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, kind_and_site: u32, time: u64, began: Option<u64>) -> Option<()> {
        let (chunk, used) = (self.chunk.get(), Commit(self.commit.get()).len());
        if used >= self.head_limit.get() {
            return None;
        }
        // SAFETY: the caller vouches for the chunk, which has room for any head.
        unsafe {
            self.write_head(chunk.add(used), kind_and_site, time, began)?;
            self.publish(chunk, head_len(began), Counts::Event);
        }
        Some(())
    }

    /// The same with items. `write_items` gets `room` bytes for them, and returns how many it has used. It comes last,
    /// when nothing can fail any more and the fewest registers are in use.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) unsafe fn push_with_items(
        &self,
        kind_and_site: u32,
        (time, began): (u64, Option<u64>),
        room: usize,
        write_items: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<()> {
        let (used, head) = (Commit(self.commit.get()).len(), head_len(began) + 2);
        if used + head + room > self.size.get() {
            return None;
        }
        // SAFETY: the caller vouches for the chunk, which has room for the head and the items.
        unsafe {
            let start = self.chunk.get().add(used);
            self.write_head(start, kind_and_site | u32::from(wire::kind::ITEMS), time, began)?;
            let len = write_items(std::slice::from_raw_parts_mut(start.add(head), room));
            start.add(head - 2).cast::<u16>().write_unaligned((len as u16).to_le());
            self.publish(self.chunk.get(), head + len, Counts::Event);
        }
        Some(())
    }

    /// Writes an event's head, unless its times do not fit there. The caller must then publish the event.
    ///
    /// # Safety
    /// The cursor must be the caller's, and `start` writable for [`head_len`] bytes.
    #[inline(always)]
    unsafe fn write_head(&self, start: *mut u8, kind_and_site: u32, time: u64, began: Option<u64>) -> Option<()> {
        // SAFETY: only the cursor's holder writes its time.
        let delta = time.wrapping_sub(unsafe { self.time.read_own() });
        let duration = began.map(|began| time.wrapping_sub(began));
        // SAFETY: the caller vouches for the room.
        unsafe {
            start.cast::<[u32; 2]>().write_unaligned([kind_and_site.to_le(), (delta as u32).to_le()]);
            if let Some(duration) = duration {
                start.add(8).cast::<u32>().write_unaligned((duration as u32).to_le());
            }
        }
        // A comparison with 31 bits takes one instruction less than one with 32.
        if delta | duration.unwrap_or(0) > i32::MAX as u64 {
            return None;
        }
        // This makes it `time`, which then needs no register of its own.
        self.time.store(self.time.load(Relaxed).wrapping_add(delta), Relaxed);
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
        self.head_limit.set(self.size.get() - LONGEST_HEAD + 1);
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

    pub(crate) fn has_largest_chunk(&self) -> bool {
        self.class.get() == Class::LARGEST.0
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
        self.head_limit.set(0);
        self.class.set(0);
        self.shared_frames.set(0);
        self.labels.set(0);
    }
}
