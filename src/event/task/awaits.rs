//! Collects the places at which a poll waits, from the clones that its futures make of the waker.
//!
//! Each distinct stack is an *arm*, and each clone is [tagged](Tag) with its arm. A future that finishes in the same poll
//! drops its clone, so an arm counts only while one of its clones lives. Only the polling thread uses any of this.

use std::cell::Cell;

use super::relay::Tag;
use crate::buffer::tasks::UNKNOWN_ARM;
use crate::recording::entry::Entry;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The most that a count of live clones holds. One that gets there stays there.
const MANY: u64 = 15;

/// The known stack of each arm, up to the first that is 0.
#[derive(Default)]
pub(super) struct Arms([Cell<u32>; UNKNOWN_ARM as usize]);

/// What the held wakers need to know of the present poll.
#[derive(Default)]
pub(super) struct Clones {
    /// Four bits for each arm, which count its live clones.
    live: AtomicU64,
    /// That of the tags of the last probe's clones.
    generation: AtomicU8,
    /// How often the waker on offer has been cloned.
    count: AtomicU32,
    /// If that is a held one: the known stack for all of those clones, whose tags say nothing, and that of the last.
    untagged: AtomicU32,
    last_untagged: AtomicU32,
}

/// The arms at which a task has parked.
#[derive(Clone, Copy)]
pub(super) struct Parked {
    /// A bit for each.
    live: u16,
    generation: u8,
}

impl Parked {
    pub(super) const UNTAGGED: Self = Self { live: 0, generation: Tag::MIXED };

    /// The position among the recorded stacks of the arm that a waker with this tag belongs to.
    #[inline]
    pub(super) fn position_of(self, Tag { arm, generation }: Tag) -> u8 {
        let is_known = generation == self.generation && generation != Tag::MIXED && self.live >> arm & 1 != 0;
        if is_known { (self.live >> arm).count_ones() as u8 - 1 } else { UNKNOWN_ARM }
    }
}

impl Clones {
    /// A poll with a probe brings the generation for its clones.
    #[inline]
    pub(super) fn begin_poll(&self, generation: Option<u8>) {
        generation.inspect(|&generation| self.generation.store(generation, Relaxed));
        self.live.store(0, Relaxed);
        [&self.count, &self.untagged, &self.last_untagged].into_iter().for_each(|word| word.store(0, Relaxed));
    }

    #[inline(always)]
    pub(super) fn count(&self) -> u32 {
        self.count.load(Relaxed)
    }

    /// The tag of the first arm of the last probe.
    #[inline(always)]
    pub(super) fn first_tag(&self) -> Tag {
        Tag { arm: 0, generation: self.generation.load(Relaxed) }
    }

    /// Takes note of a clone of the probe, and returns its arm. `stack` is 0 if it is not known.
    #[inline]
    pub(super) fn add(&self, arms: &Arms, stack: u32) -> u8 {
        self.count.store(self.count().saturating_add(1), Relaxed);
        let place = arms.0.iter().position(|arm| arm.get() == stack || arm.get() == 0).filter(|_| stack != 0);
        let Some(arm) = place else { return UNKNOWN_ARM };
        arms.0[arm].set(stack);
        self.change_live(arm as u8, 1);
        arm as u8
    }

    /// Takes note of a clone of the held waker that is on offer.
    pub(super) fn add_untagged(&self, entry: &Entry, stack: u32) {
        self.count.store(self.count().saturating_add(1), Relaxed);
        if self.count() < UNKNOWN_ARM.into() && self.last_untagged.swap(stack, Relaxed) != stack {
            self.untagged.store(entry.known_pair(stack, self.untagged()), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn untagged(&self) -> u32 {
        self.untagged.load(Relaxed)
    }

    /// Takes note that a held waker has been cloned or dropped, which `change` tells by being 1 or -1.
    #[inline]
    pub(super) fn note_held(&self, tag: Tag, change: i64) {
        if tag.generation == self.generation.load(Relaxed) && tag.generation != Tag::MIXED {
            self.change_live(tag.arm, change);
        }
    }

    #[inline(always)]
    fn change_live(&self, arm: u8, change: i64) {
        let (all, shift) = (self.live.load(Relaxed), 4 * arm);
        let count = all >> shift & MANY;
        if count != MANY && (count != 0 || change > 0) {
            self.live.store(all.wrapping_add_signed(change << shift), Relaxed);
        }
    }

    /// The known stack for the arms that live at the end of a poll with a probe, or 0. The latest comes first, as an
    /// earlier one may be of a future that has finished but keeps its waker.
    #[inline]
    pub(super) fn finish(&self, arms: &Arms, entry: &Entry) -> (u32, Parked) {
        let (all, mut stacks, mut live) = (self.live.load(Relaxed), 0, 0);
        for (arm, stack) in arms.0.iter().map(Cell::get).enumerate().take_while(|&(_, stack)| stack != 0) {
            if all >> (4 * arm) & MANY != 0 {
                (stacks, live) = (entry.known_pair(stack, stacks), live | 1 << arm);
            }
        }
        (stacks, Parked { live, generation: self.generation.load(Relaxed) })
    }
}
