//! Builds a record in the spare room of a lane's chunk, and moves it to a new chunk if it outgrows that.

use super::entry::Entry;
use super::eviction::evict_idle_writers;
use crate::buffer::wire::{self, Identity, kind};
use crate::buffer::{Counts, Cursor};
use crate::os::{self, clock};
use crate::sync::MAIN_LANE;
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread::lease;

/// The length of a record's head, and of the length of its items.
pub(crate) const HEAD: usize = 8 + 2;
/// The same for a span, which has a duration.
pub(crate) const SPAN_HEAD: usize = HEAD + 4;

/// A record that is being built. Readers see nothing of it until [`commit`](Self::commit). A `None` from any method
/// means that there was no room.
pub(crate) struct Record<'a> {
    pub(super) entry: &'a Entry,
    time: u64,
    start: *mut u8,
    len: usize,
    room: usize,
    /// Room that will be needed when the items are copied to their final record.
    pub(super) set_aside: usize,
}

impl<'a> Record<'a> {
    /// Begins a record, and leaves `head` bytes for its head.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn begin(entry: &'a Entry, time: u64, head: usize) -> Option<Self> {
        let cursor = &entry.lane.cursor;
        if cursor.delta(time).is_none() {
            set_time(entry, time)?;
        }
        let (start, room) = cursor.spare();
        let mut record = Self { entry, time, start, len: 0, room, set_aside: 0 };
        record.reserve(head)?;
        record.len = head;
        Some(record)
    }

    /// Begins a draft, which is never committed: its items are copied to a cell, and later to a record. `set_aside`
    /// more bytes must fit that record.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn draft(entry: &'a Entry, set_aside: usize) -> Self {
        let (start, room) = entry.lane.cursor.spare();
        Self { entry, time: 0, start, len: 0, room, set_aside }
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn is_draft(&self) -> bool {
        self.set_aside != 0
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many more bytes the record can take, in this chunk or another.
    pub(super) fn budget(&self) -> usize {
        Cursor::max_record(&self.entry.session().pool).saturating_sub(self.len + self.set_aside)
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn has_room(&self, len: usize) -> bool {
        self.len + len <= self.room
    }

    /// Returns the next `len` bytes, for the caller to fill and then [`add`](Self::add).
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if !self.has_room(len) {
            let time = if self.is_draft() { clock::now() } else { self.time };
            (self.start, self.room) = change_chunk(self.entry, time, self.len + len, self.len)?;
        }
        // SAFETY: those bytes are spare room in the lane's chunk, which is ours while the entry lasts.
        Some(unsafe { std::slice::from_raw_parts_mut(self.start.add(self.len), len) })
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn add(&mut self, len: usize) {
        self.len = (self.len + len).min(self.room);
    }

    /// What has been written so far.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        if self.len == 0 {
            return &mut [];
        }
        // SAFETY: as for `reserve`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    /// Empties the record, which is then not to be committed. The next stack must not build on one that it held.
    #[cfg(not(portable))]
    pub(super) fn abandon(&mut self) {
        self.len = 0;
        self.entry.lane.cursor.shared_frames.set(0);
        self.entry.lane.cursor.labels.set(u64::MAX);
    }

    /// Publishes the record. It has a `duration` if it began with [`SPAN_HEAD`], and none if with [`HEAD`].
    #[cfg_attr(not(unoptimized), inline(always))]
    pub(crate) fn commit(mut self, kind: u8, site: u32, duration: Option<u32>, counts: Counts) -> Option<()> {
        let cursor = &self.entry.lane.cursor;
        let delta = cursor.delta(self.time)?;
        let head = if duration.is_some() { SPAN_HEAD } else { HEAD };
        let (head, items) = self.bytes().split_at_mut_checked(head)?;
        let (fixed, length) = head.split_last_chunk_mut()?;
        let (word, rest) = fixed.split_first_chunk_mut()?;
        *word = wire::head(if items.is_empty() { kind } else { kind | kind::ITEMS }, site, delta).to_le_bytes();
        if let Some(duration) = duration {
            rest.copy_from_slice(&duration.to_le_bytes());
        }
        *length = (items.len() as u16).to_le_bytes();
        let len = if items.is_empty() { self.len - 2 } else { self.len };
        // SAFETY: the chunk is ours, and the record is whole.
        unsafe { cursor.commit(len, self.time, counts) };
        Some(())
    }
}

#[cold]
fn set_time(entry: &Entry, time: u64) -> Option<()> {
    entry.session().calibrate_if_due(time);
    // SAFETY: the lane's chunk is ours while the entry lasts.
    unsafe { entry.lane.cursor.set_time(time) }.or_else(|| change_chunk(entry, time, 0, 0).map(drop))
}

/// Moves the lane to a new chunk, and returns its spare room. That has at least `room` bytes, of which the first
/// `carry` are copied from the old chunk.
#[cold]
#[inline(never)]
fn change_chunk(entry: &Entry, time: u64, room: usize, carry: usize) -> Option<(*mut u8, usize)> {
    let (session, cursor) = (entry.session(), &entry.lane.cursor);
    if room > Cursor::max_record(&session.pool) {
        return None;
    }
    session.calibrate_if_due(time);
    let who = identity_for_chunk(entry, time);
    if !session.threads.is_open() && !session.threads.admits_thread(&who) {
        entry.lane.lease.fetch_or(lease::RENAMED, Relaxed);
    }
    // SAFETY: the lane's chunk is ours while the entry lasts, and `carry` is part of both its spare room and `room`.
    let advance = || unsafe { cursor.advance(&session.pool, &who, time, room, carry) };
    let advanced = advance();
    if session.pool.take_pressure() || advanced.is_none() {
        evict_idle_writers(session);
    }
    advanced.or_else(advance)?;
    cursor.moved_at.set(clock::now());
    Some(cursor.spare())
}

/// The identity that a new chunk begins with. To ask the kernel for the name is most of what a change of chunk costs,
/// so a thread that fills the largest chunks within a moment asks only now and then.
fn identity_for_chunk(entry: &Entry, time: u64) -> Identity {
    const MOMENT_NS: f64 = 2e6;
    if entry.index != MAIN_LANE {
        return entry.slot.own_identity();
    }
    let (mut name, read_at) = entry.slot.recent_name.get();
    let is_recent = time.wrapping_sub(read_at) as f64 * entry.session().tick_length() < MOMENT_NS;
    if !is_recent || !entry.lane.cursor.has_largest_chunk() {
        name = os::thread::name();
        entry.slot.recent_name.set((name, time));
    }
    entry.slot.identity_or_named(&name)
}
