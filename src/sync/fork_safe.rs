//! A static mutex that a forked child can replace, since the thread that held it at the fork does not exist there.
//!
//! # Protocol
//!
//! The mutex is on the heap, behind an atomic pointer. Its first user installs it by CAS. Abandoning it stores null, so
//! that the next user installs a new one. No mutex is ever freed, so references to an old one stay valid.

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use parking_lot::Mutex;

/// A pointer to the current mutex, or null before its first use.
pub(crate) struct ForkSafe<T>(AtomicPtr<Mutex<T>>);

impl<T: Default + Send + 'static> ForkSafe<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub(crate) fn get(&self) -> &'static Mutex<T> {
        let mut mutex = self.0.load(Acquire);
        if mutex.is_null() {
            let new = Box::into_raw(Box::default());
            mutex = self.0.compare_exchange(null_mut(), new, AcqRel, Acquire).map_or_else(|other| other, |_| new);
        }
        // SAFETY: the pointer came from a box that is never freed.
        unsafe { &*mutex }
    }

    /// Replaces the mutex with an unlocked one that holds the default value.
    pub(crate) fn abandon(&self) {
        self.0.store(null_mut(), Release);
    }

    /// Abandons the mutex only if it is locked, since its value may then be half updated.
    pub(crate) fn abandon_if_locked(&self) {
        // SAFETY: the pointer is null, or came from a box that is never freed.
        if unsafe { self.0.load(Acquire).as_ref() }.is_some_and(Mutex::is_locked) {
            self.abandon();
        }
    }
}
