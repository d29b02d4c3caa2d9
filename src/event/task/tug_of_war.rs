//! Finds the rare task that would spin because its waker differs from the runtime's.
//!
//! Some resources have room for one waker, and wake the one that another replaces, as async-io's `poll_read` does. Two
//! futures in one of the runtime's tasks can share such a resource only because they have the same waker. If one of them
//! gets ours, they wake each other for ever.
//!
//! The sign of that is a wake from the very function that then clones the waker. Finding a function is slow, so only some
//! suspensions are checked. A task that shows the sign twice in a row is from then on polled with the runtime's waker.
//! The portable back end cannot find a function, and goes by a long run of very short waits instead.

use std::ops::Range;

use crate::os;
use crate::os::cpu::Registers;
use crate::recording::entry::Entry;
use crate::recording::links::Root;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

/// Of each run of this many suspensions, one is checked. The first is early, so that a spin from the start is short.
const PERIOD: u32 = 256;
const FIRST: u32 = 8;

const ENOUGH_SIGNS: u8 = if cfg!(portable) { 250 } else { 2 };
/// In ticks, which on the portable back end are about nanoseconds.
const LONGEST_WAIT: u64 = if cfg!(portable) { 100_000 } else { u64::MAX };

/// A function this small that clones a waker is `Waker::clone` itself, in a build without optimisation.
const SMALL_FUNCTION: u64 = 128;
/// How far out among a wake's callers the resource may be in such a build, which has frames for a `catch_unwind` too.
const WAKE_CALLERS: usize = 8;
const OPTIMISED_WAKE_CALLERS: usize = 2;

/// The steps of a check, after 0 for none.
const WATCHING: u8 = 1;
const WOKEN: u8 = 2;
const SEEN: u8 = 3;

/// One check. Only the thread that has polled the task last takes part in it.
#[derive(Default)]
pub(super) struct TugOfWar {
    step: AtomicU8,
    thread: AtomicUsize,
    /// The low halves of code addresses.
    wake_callers: [AtomicU32; WAKE_CALLERS],
}

/// What a task's checks have found.
pub(super) struct Signs {
    suspensions: u32,
    /// How many checks in a row have shown the sign.
    in_a_row: u8,
}

impl Signs {
    pub(super) const NONE: Self = Self { suspensions: 0, in_a_row: 0 };

    #[inline(always)]
    pub(super) fn are_enough(&self) -> bool {
        self.in_a_row == ENOUGH_SIGNS
    }

    #[inline(always)]
    pub(super) fn note_wait(&mut self, ticks: u64) {
        if ticks.saturating_sub(LONGEST_WAIT) != 0 && !self.are_enough() {
            self.in_a_row = 0;
        }
    }

    /// Ends the check of the last suspension, and may begin one for the next.
    #[inline]
    pub(super) fn review(&mut self, check: &TugOfWar) {
        if !self.are_enough() {
            self.in_a_row = if check.step.load(Relaxed) == SEEN { self.in_a_row + 1 } else { 0 };
            self.suspensions = self.suspensions.wrapping_add(1);
            let is_due = self.in_a_row != 0 || self.suspensions % PERIOD == FIRST;
            check.step.store(if is_due { WATCHING } else { 0 }, Relaxed);
            check.thread.store(os::thread::pointer(), Relaxed);
        }
    }
}

impl TugOfWar {
    #[inline]
    pub(super) fn note_wake(&self, entry: &Entry, here: &Registers, runtime_task: usize) {
        if self.step.load(Relaxed) == WATCHING && self.thread.load(Relaxed) == os::thread::pointer() {
            self.keep_callers(entry, here, runtime_task);
        }
    }

    #[cold]
    fn keep_callers(&self, entry: &Entry, here: &Registers, runtime_task: usize) {
        // Two of the runtime's tasks have different wakers without us too.
        let waker = Root::of(entry.slot);
        if waker.id == 0 || waker.runtime_task == runtime_task {
            let callers = entry.callers::<WAKE_CALLERS>(here);
            self.wake_callers.iter().zip(callers).for_each(|(place, caller)| place.store(caller as u32, Relaxed));
            self.step.store(WOKEN, Relaxed);
        }
    }

    #[inline]
    pub(super) fn note_clone(&self, entry: &Entry, here: &Registers) {
        if self.step.load(Relaxed) == WOKEN {
            self.compare_callers(entry, here);
        }
    }

    #[cold]
    fn compare_callers(&self, entry: &Entry, here: &Registers) {
        let [caller, callers_caller] = entry.callers(here);
        let (function, reach) = match entry.function_around(here, caller) {
            Some(it) if it.end - it.start < SMALL_FUNCTION => {
                (entry.function_around(here, callers_caller), WAKE_CALLERS)
            }
            function => (function, OPTIMISED_WAKE_CALLERS),
        };
        let has_woken = |function: Range<u64>| {
            let offset = |caller: &AtomicU32| u64::from(caller.load(Relaxed).wrapping_sub(function.start as u32));
            self.wake_callers[..reach].iter().any(|caller| offset(caller) < function.end - function.start)
        };
        if cfg!(portable) || function.is_some_and(has_woken) {
            self.step.store(SEEN, Relaxed);
        }
    }
}
