//! Finds the rare task that would spin because its waker differs from the runtime's.
//!
//! Some resources have room for one waker, and wake the one that another replaces, as async-io's `poll_read` does. Two
//! futures in one of the runtime's tasks can share such a resource only because they have the same waker. If one of them
//! gets ours, they wake each other for ever.
//!
//! The sign of that is a wake from the very function that then clones the waker. Finding a function is slow, so only some
//! suspensions are checked. A task that shows the sign twice in a row is from then on polled with the runtime's waker.

use crate::os;
use crate::os::cpu::Registers;
use crate::recording::entry::Entry;
use crate::recording::links::Root;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicU64, AtomicUsize};

/// Of each run of this many suspensions, one is checked. The first is early, so that a spin from the start is short.
const PERIOD: u32 = 256;
const FIRST: u32 = 8;

/// No function begins at this address.
const SEEN: u64 = 1;

/// One check. All zeros is none.
#[derive(Default)]
pub(super) struct TugOfWar {
    /// The pointer of the thread that has polled the task, until that thread wakes it.
    watched_thread: AtomicUsize,
    /// The function that has woken it, and [`SEEN`] once that function has cloned the waker.
    function: AtomicU64,
}

impl TugOfWar {
    /// Ends the check of the last suspension, and may begin one for the next, whose number is `suspension`. `signs` counts
    /// the checks in a row that have shown the sign.
    #[inline]
    pub(super) fn next_suspension(&self, suspension: u32, signs: &mut u8) {
        *signs = if self.function.load(Relaxed) == SEEN { *signs + 1 } else { 0 };
        let is_due = *signs != 0 || suspension % PERIOD == FIRST;
        self.function.store(0, Relaxed);
        self.watched_thread.store(if is_due { os::thread::pointer() } else { 0 }, Relaxed);
    }

    #[inline]
    pub(super) fn note_wake(&self, entry: &Entry, here: &Registers, runtime_task: usize) {
        if self.watched_thread.load(Relaxed) == os::thread::pointer() {
            self.watched_thread.store(0, Relaxed);
            // Two of the runtime's tasks have different wakers without us too.
            let waker = Root::of(entry.slot);
            if waker.id == 0 || waker.runtime_task == runtime_task {
                self.function.store(entry.user_of_waker(here).unwrap_or(0), Relaxed);
            }
        }
    }

    #[inline]
    pub(super) fn note_clone(&self, entry: &Entry, here: &Registers) {
        let function = self.function.load(Relaxed);
        if function > SEEN && entry.user_of_waker(here) == Some(function) {
            self.function.store(SEEN, Relaxed);
        }
    }
}
