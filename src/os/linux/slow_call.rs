//! A system call for which the kernel may wait on all CPUs, some tens of milliseconds. It is made on a thread of its
//! own, so that `start` need not wait too.
//!
//! # Protocol
//!
//! The thread publishes its [`Progress`] in a futex word, and ends after the call. Its starter waits until the call is
//! about to be made. A seccomp filter that the program installs next can then come first only in a race of
//! microseconds, as it can with the sampler's calls.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use super::process::{wait, wake};
use super::thread::OurThread;

const CALLING: u32 = 1;
const OVER: u32 = 2;

/// A sandbox may kill or hold the thread, so nobody waits for it longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Progress(AtomicU32);

impl Progress {
    /// The thread says so just before its call.
    pub(crate) fn announce_call(&self) {
        self.advance_to(CALLING);
    }

    pub(crate) fn is_over(&self) -> bool {
        self.0.load(Acquire) == OVER
    }

    fn advance_to(&self, stage: u32) {
        self.0.store(stage, Release);
        wake(&self.0);
    }

    fn await_stage(&self, stage: u32, limit: Duration) {
        let start = Instant::now();
        while let (seen, Some(left)) = (self.0.load(Acquire), limit.checked_sub(start.elapsed()))
            && seen < stage
        {
            wait(&self.0, seen, left);
        }
    }
}

/// Dropping it waits for the end of the call.
pub(crate) struct SlowCall {
    /// `None` once it has been joined.
    thread: Option<OurThread>,
    pub(crate) progress: Arc<Progress>,
}

impl SlowCall {
    /// Runs `work`, and waits no longer than `patience` for the call that it announces.
    pub(crate) fn start(patience: Duration, work: impl FnOnce(&Progress) + Send + 'static) -> io::Result<Self> {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let thread = OurThread::spawn_unnamed("warm", move || {
            work(&shared);
            shared.advance_to(OVER);
        })?;
        let mut call = Self { thread: Some(thread), progress };
        call.progress.await_stage(CALLING, LONGEST_WAIT);
        call.join_within(patience);
        Ok(call)
    }

    fn join_within(&mut self, limit: Duration) {
        self.progress.await_stage(OVER, limit);
        if let Some(thread) = self.thread.take_if(|_| self.progress.is_over()) {
            thread.join();
        }
    }
}

impl Drop for SlowCall {
    fn drop(&mut self) {
        self.join_within(LONGEST_WAIT);
        if self.thread.is_some() {
            // The thread must not be the one that frees it, as it may have a descriptor table of its own.
            std::mem::forget(self.progress.clone());
        }
    }
}
