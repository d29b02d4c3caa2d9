//! Carries the description of a task's first wake from the thread that wakes it to the one that polls it next.
//!
//! # Protocol
//!
//! ```text
//!        a waker: CAS            the same, having filled it in
//! EMPTY ──────────────▶ CLAIMED ───────────────────────────────▶ FULL
//!   ▲                                                              │
//!   └────────────────── the poller, having read it ────────────────┘
//! ```
//!
//! Nobody waits. A waker that finds it taken describes nothing, and a poller that finds it claimed leaves it for the next
//! poll. That poll is sure to come, as the waker wakes the task only after it has filled the mailbox.

use crate::buffer::tasks::Cause;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64};

const EMPTY: u32 = 0;
const CLAIMED: u32 = 1;
const FULL: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wake {
    /// The id of the recording that the cause's numbers belong to.
    pub(crate) recording: u32,
    pub(crate) time: u64,
    /// Its arm has the bits of the waker's tag.
    pub(crate) cause: Cause,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    state: AtomicU32,
    recording: AtomicU32,
    time: AtomicU64,
    task: AtomicU64,
    stack: AtomicU32,
    thread: AtomicU32,
    /// The arm is the low byte.
    site_and_arm: AtomicU32,
}

impl Mailbox {
    /// A hint that spares a waker the work of describing its wake.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.state.load(Relaxed) == EMPTY
    }

    /// Leaves `wake` for the poller, unless an earlier one is there. Returns whether it has.
    #[inline]
    pub(crate) fn post(&self, Wake { recording, time, cause }: Wake) -> bool {
        if self.state.compare_exchange(EMPTY, CLAIMED, Acquire, Relaxed).is_err() {
            return false;
        }
        self.recording.store(recording, Relaxed);
        self.time.store(time, Relaxed);
        self.task.store(cause.task, Relaxed);
        self.stack.store(cause.stack, Relaxed);
        self.thread.store(cause.thread, Relaxed);
        self.site_and_arm.store(cause.site << 8 | u32::from(cause.arm), Relaxed);
        self.state.store(FULL, Release);
        true
    }

    /// Takes a wake that had happened by `now`. A later one belongs to the next wait. Only the poller may call this.
    #[inline]
    pub(crate) fn take(&self, now: u64) -> Option<Wake> {
        if self.state.load(Acquire) != FULL || self.time.load(Relaxed) > now {
            return None;
        }
        let site_and_arm = self.site_and_arm.load(Relaxed);
        let cause = Cause {
            arm: site_and_arm as u8,
            stack: self.stack.load(Relaxed),
            thread: self.thread.load(Relaxed),
            task: self.task.load(Relaxed),
            site: site_and_arm >> 8,
        };
        let wake = Wake { recording: self.recording.load(Relaxed), time: self.time.load(Relaxed), cause };
        self.state.store(EMPTY, Release);
        Some(wake)
    }
}
