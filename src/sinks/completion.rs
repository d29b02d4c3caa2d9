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
use crate::os::{process, thread};

#[derive(Default)]
pub(super) struct Completion {
    /// 0 while the recording is running.
    saver: AtomicU32,
    is_done: AtomicU32,
}

impl Completion {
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
        service::count_progress_of(saver);
        while !self.is_done() {
            process::wait(&self.is_done, 0, Duration::MAX);
        }
        service::count_progress_of(0);
    }
}
