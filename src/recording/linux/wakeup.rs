//! The word that the sampler's thread sleeps on. A request wakes it, and so does an idle thread that runs again.
//!
//! # Protocol
//!
//! The sampler looks only rarely at a thread that has long been idle, and [lets it doze](Slot::let_doze): it sets
//! `is_dozing`, and sends the thread's next event the slow way. That event, or a sample, clears the flag, stores the
//! time and sets `WOKEN` in the word. It makes a system call only if the sampler has set `LONG_SLEEP`. A wakeup that is
//! lost to a race only delays the sampler's next look.

use std::time::Duration;

use crate::os::clock;
use crate::os::process::{wait, wake};
use crate::recording::entry::Entry;
use crate::sync::MAIN_LANE;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::thread::{Slot, lease};

const QUIET: u32 = 0;
const LONG_SLEEP: u32 = 1;
const WOKEN: u32 = 2;
const REQUESTED: u32 = 4;

#[derive(Default)]
pub(crate) struct Wakeup(AtomicU32);

impl Wakeup {
    /// Ends the sampler's sleep, or its next. It then sees what the caller has written.
    pub(crate) fn wake_for_request(&self) {
        self.0.fetch_or(REQUESTED, AcqRel);
        wake(&self.0);
    }

    /// Sleeps for at most `limit`. A thread that wakes cuts the sleep short only if it `is_long`. Returns whether any
    /// has woken since the last call.
    pub(crate) fn sleep(&self, limit: Duration, is_long: bool) -> bool {
        let state = if is_long { self.0.fetch_or(LONG_SLEEP, AcqRel) | LONG_SLEEP } else { self.0.load(Acquire) };
        if state & REQUESTED == 0 && state != LONG_SLEEP | WOKEN {
            wait(&self.0, state, limit);
        }
        self.0.swap(QUIET, AcqRel) & WOKEN != 0
    }

    fn wake_for_thread(&self) {
        if self.0.fetch_or(WOKEN, Relaxed) == LONG_SLEEP {
            wake(&self.0);
        }
    }
}

impl Slot {
    pub(crate) fn let_doze(&self) {
        if !self.sampling.is_dozing.swap(true, Relaxed) {
            self.lanes[MAIN_LANE].lease.fetch_or(lease::SLOW, Relaxed);
        }
    }
}

impl Entry {
    /// Tells the sampler that this thread runs again, if it was dozing. The lane must be attached.
    pub(crate) fn end_doze(&self) {
        let state = &self.slot.sampling;
        if state.is_dozing.load(Relaxed) && state.is_dozing.swap(false, Relaxed) {
            state.woke_at.store(clock::monotonic_ns(), Relaxed);
            self.session().wakeup.wake_for_thread();
        }
    }
}
