//! Hands one trigger at a time from the thread that pulls it to the thread that saves it.
//!
//! # Protocol
//!
//! ```text
//!       saver            an event: CAS           the same, having filled in time and reason
//! SHUT ───────▶ ARMED ─────────────────▶ TAKEN ────────────────────────────────────────────▶ PULLED
//!                 ▲                                                                            │
//!                 └──────────────────────── the saver, after the gap ──────────────────────────┘
//! ```
//!
//! `SHUT` is 0. `ENDING` may be added in any state, and stays. The saver sleeps on `state`.

use crate::os;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

#[derive(Default)]
pub(crate) struct Trigger {
    state: AtomicU32,
    time: AtomicU64,
    reason: [AtomicU8; 32],
}

const ARMED: u32 = 1;
const TAKEN: u32 = 2;
const PULLED: u32 = 3;
const ENDING: u32 = 4;

impl Trigger {
    pub(super) fn pull(&self, time: u64, reason: &str) {
        if self.state.load(Relaxed) == ARMED && self.state.compare_exchange(ARMED, TAKEN, Acquire, Relaxed).is_ok() {
            self.time.store(time, Relaxed);
            let padded = reason.bytes().chain(std::iter::repeat(b' '));
            self.reason.iter().zip(padded).for_each(|(to, byte)| to.store(byte, Relaxed));
            self.state.fetch_or(PULLED, Release);
            os::process::wake(&self.state);
        }
    }

    /// Lets the next trigger through. The state must be `SHUT` or `PULLED`.
    pub(crate) fn arm(&self) {
        let _ = self.state.fetch_update(Release, Relaxed, |state| Some(state & ENDING | ARMED));
    }

    pub(crate) fn end(&self) {
        self.state.fetch_or(ENDING, Release);
        os::process::wake(&self.state);
    }

    /// Waits for a trigger, and returns its time and the start of its reason; `None` if the recording ends first.
    pub(crate) fn next(&self) -> Option<(u64, [u8; 32])> {
        loop {
            match self.state.load(Acquire) {
                state if state & PULLED == PULLED => {
                    return Some((self.time.load(Relaxed), self.reason.each_ref().map(|byte| byte.load(Relaxed))));
                }
                state if state & ENDING != 0 => return None,
                state => os::process::wait(&self.state, state, std::time::Duration::MAX),
            }
        }
    }

    /// Sleeps for `time`, or until the recording ends. It must follow [`next`](Self::next).
    pub(crate) fn sleep(&self, time: std::time::Duration) {
        let start = os::clock::monotonic_ns();
        let left = || time.saturating_sub(std::time::Duration::from_nanos(os::clock::monotonic_ns() - start));
        while self.state.load(Acquire) == PULLED && !left().is_zero() {
            os::process::wait(&self.state, PULLED, left());
        }
    }
}
