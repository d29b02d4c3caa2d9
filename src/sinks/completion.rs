//! Lets a thread wait until another has saved a recording.
//!
//! # Protocol
//!
//! The thread that is going to save stores its id in `saver`. When it has finished or given up, it sets `is_done` with
//! a release store, and wakes those who sleep on that word.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::endings::service;
use crate::os::thread::OurThread;
use crate::os::{process, thread};

#[derive(Default)]
pub(super) struct Completion {
    /// 0 while the recording is running.
    saver: AtomicU32,
    /// 0, or the id of a thread that the saver waits for, as it does a part of the saving.
    helper: AtomicU32,
    is_done: AtomicU32,
}

impl Completion {
    /// The portable back end cannot see a thread's progress, and so has no use for this.
    #[cfg(not(portable))]
    pub(super) fn set_helper(&self, tid: u32) {
        self.helper.store(tid, Relaxed);
    }

    /// Says that the calling thread is going to save.
    pub(super) fn begin(&self) {
        self.saver.store(thread::tid(), Relaxed);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.saver.load(Relaxed) != 0
    }

    pub(super) fn finish(&self) {
        self.is_done.store(1, Release);
        process::wake(&self.is_done);
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Acquire) != 0
    }

    /// Waits for a save that another thread has begun.
    pub(super) fn wait(&self) {
        let saver = self.saver.load(Relaxed);
        if saver == 0 || saver == thread::tid() {
            return;
        }
        self.count_progress_during(|| {
            while !self.is_done() {
                process::wait(&self.is_done, 0, Duration::MAX);
            }
        });
    }

    /// Waits for the end of a thread that does a part of the saving.
    pub(super) fn wait_for_helper(&self, helper: OurThread) {
        #[cfg(not(portable))]
        self.set_helper(helper.tid());
        self.count_progress_during(|| helper.join());
    }

    /// Runs `wait`, which waits for the saver or its helper. An exit does not give up while either makes progress.
    fn count_progress_during(&self, wait: impl FnOnce()) {
        service::count_progress_of([&self.saver, &self.helper].map(|tid| tid.load(Relaxed)));
        wait();
        service::count_progress_of([0; 2]);
    }
}
