//! One word for each thread, which says which of the profiler's locks it holds and which of its lanes it is writing.
//!
//! # Protocol
//!
//! Only the thread itself changes its word. A signal handler leaves the word as it found it, so a plain load and store
//! are a safe update. A bit is set before the lock is taken and cleared after it is released. So code that interrupts
//! the thread in between sees the bit, and *defers* its event: it writes to another lane instead of waiting.
//!
//! A lane's bit is that lane's lock, and also tells other threads that the recording may be in use. Setting it needs no
//! hardware fence, because the other side pays: a thread that wants to rely on a clear bit first revokes the writer's
//! lease, then makes every thread pass a barrier (`os::barrier`), and only then reads the bit.

use std::ops::Range;

use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use super::atomic::{AtomicUsize, compiler_fence};
use crate::sync::OwnWord;

/// How many lanes (`thread::Lane`) each thread has.
pub(crate) const LANES: usize = 6;
/// The lane for events of a thread that holds no lock and no other lane.
pub(crate) const MAIN_LANE: usize = 0;
/// For all other events, one lane for each level of nesting.
pub(crate) const DEFERRED_LANES: Range<usize> = 1..5;
/// For the sampling signal's handler, which nothing interrupts.
#[cfg(not(portable))]
pub(crate) const SAMPLE_LANE: usize = 5;

const ANY_LANE: usize = (1 << LANES) - 1;

/// The locks that run application code, in the only order in which they may be taken.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Rank {
    Control = LANES as isize + 2,
    Registry = LANES as isize + 1,
    Thread = LANES as isize,
}

/// One thread's word. The low bits stand for its lanes, and those above for the locks, by [`Rank`].
#[repr(transparent)]
pub(crate) struct Held(AtomicUsize);

impl Held {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub(crate) fn has(&self, rank: Rank) -> bool {
        self.0.load(Relaxed) & 1 << rank as u32 != 0
    }

    /// Whether the thread holds the lane. If not, the caller sees all that the thread has written to it.
    pub(crate) fn has_lane(&self, lane: usize) -> bool {
        self.0.load(Acquire) & 1 << lane != 0
    }

    /// Whether the thread has any lane.
    pub(crate) fn is_writing(&self) -> bool {
        self.0.load(Acquire) & ANY_LANE != 0
    }

    /// Sets the bit of a lock, unless the thread holds it already, or one that must be taken later.
    pub(crate) fn hold(&self, rank: Rank) -> Option<Hold<'_>> {
        let bit = 1 << rank as u32;
        (self.0.load(Relaxed) & (bit | (bit - 1)) == 0).then(|| self.set(bit))
    }

    /// Takes a lane that the thread does not hold.
    #[inline(always)]
    pub(crate) fn hold_lane(&self, lane: usize) -> Hold<'_> {
        debug_assert!(!self.has_lane(lane), "lane {lane} taken twice");
        self.set(1 << lane)
    }

    /// Runs `work` with the main lane taken, if the thread holds nothing. Saves the loads that a [`Hold`] needs, so
    /// `work` must neither unwind nor run application code.
    ///
    /// # Safety
    /// `self` must be the calling thread's word, or any that is never 0 and never changes.
    #[inline(always)]
    pub(crate) unsafe fn if_empty<R>(&self, work: impl FnOnce() -> Option<R>) -> Option<R> {
        // SAFETY: only this thread changes its word.
        if unsafe { self.0.read_own() } != 0 {
            return None;
        }
        self.0.store(1 << MAIN_LANE, Relaxed);
        compiler_fence(SeqCst);
        let result = work();
        self.0.store(0, Release);
        result
    }

    #[inline(always)]
    fn set(&self, bit: usize) -> Hold<'_> {
        self.0.store(self.0.load(Relaxed) | bit, Relaxed);
        compiler_fence(SeqCst);
        Hold { held: self, bit }
    }

    /// Clears the bits that a dead thread left, and acquires what it wrote to its lanes. The kernel has already ordered
    /// those writes, but neither the memory model nor ThreadSanitizer knows that.
    pub(crate) fn reset(&self) {
        self.0.swap(0, AcqRel);
    }
}

/// A set bit, cleared on drop.
pub(crate) struct Hold<'a> {
    held: &'a Held,
    bit: usize,
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let (held, bit) = (self.held.0.load(Relaxed), self.bit);
        debug_assert!(
            bit & ANY_LANE != 0 || held & (bit - 1) & !ANY_LANE == 0,
            "a lock released before one of a later rank"
        );
        self.held.0.store(held & !bit, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_are_taken_in_rank_and_once() {
        let ranks = [Rank::Control, Rank::Registry, Rank::Thread];
        for (i, first) in ranks.into_iter().enumerate() {
            for (j, second) in ranks.into_iter().enumerate() {
                let held = Held(AtomicUsize::new(0));
                let outer = held.hold(first).unwrap();
                assert_eq!(held.hold(second).is_some(), j > i, "{first:?} then {second:?}");
                drop(outer);
                assert!(held.is_empty());
            }
        }
    }

    #[test]
    fn no_lock_is_taken_inside_an_event() {
        let held = Held(AtomicUsize::new(0));
        let _lane = held.hold_lane(DEFERRED_LANES.start);
        assert!(held.is_writing());
        assert!(held.hold(Rank::Thread).is_none() && held.hold(Rank::Control).is_none());
    }
}
