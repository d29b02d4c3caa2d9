//! A lock that a signal handler may take.
//!
//! # Protocol
//!
//! The word is 0, or the holder's tid. The holder has all signals blocked, so only a fault can bring its thread here
//! again, and then it goes without. Others wait, but not for ever, as the holder may be stuck in the file system.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::os::signal::Blocked;
use crate::os::{clock, process, thread};

/// How long the holder may take to write a raw recording.
pub(super) const PATIENCE_NS: u64 = 30_000_000_000;

pub(super) struct SignalSafeLock(AtomicU32);

impl SignalSafeLock {
    pub(super) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Runs `work` under the lock, unless that cannot be had.
    pub(super) fn with<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let (_blocked, tid, start) = (Blocked::all(), thread::tid(), clock::monotonic_ns());
        while let Err(holder) = self.0.compare_exchange(0, tid, Acquire, Relaxed) {
            if holder == tid || clock::monotonic_ns() - start > PATIENCE_NS {
                return None;
            }
            process::wait(&self.0, holder, Duration::from_secs(1));
        }
        let result = work();
        self.0.store(0, Release);
        process::wake(&self.0);
        Some(result)
    }

    /// For a forked child, in which the holder does not exist.
    pub(super) fn reset_after_fork(&self) {
        self.0.store(0, Relaxed);
    }
}
