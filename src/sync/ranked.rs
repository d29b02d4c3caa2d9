//! A mutex with a lock order and a timeout, which returns an error where another would deadlock.
//!
//! It must not be used on the recording path, because `parking_lot` allocates under contention.
//!
//! # Protocol
//!
//! A thread sets the lock's bit in its [`Held`] word before it locks, and clears it after it unlocks. If that bit, a
//! lane's or that of a later [`Rank`] is set already, locking fails at once.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{ForkSafe, Held, Hold, Rank};

/// How long to wait for another thread. There is a limit because that thread may be waiting for one of the
/// application's locks, which this thread holds.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum LockError {
    /// This thread already holds the lock, a lane, or a lock that must be taken later.
    Reentrant,
    /// Another thread has held the lock for the whole timeout.
    Busy,
}

pub(crate) struct RankedMutex<T> {
    rank: Rank,
    mutex: ForkSafe<T>,
}

impl<T: Default + Send + 'static> RankedMutex<T> {
    pub(crate) const fn new(rank: Rank) -> Self {
        Self { rank, mutex: ForkSafe::new() }
    }

    /// Takes the lock. `held` must be the calling thread's word.
    pub(crate) fn lock<'a>(&self, held: &'a Held) -> Result<RankedGuard<'a, T>, LockError> {
        let hold = held.hold(self.rank).ok_or(LockError::Reentrant)?;
        let guard = self.mutex.get().try_lock_for(LOCK_TIMEOUT).ok_or(LockError::Busy)?;
        Ok(RankedGuard { guard, hold })
    }

    /// Replaces the mutex with an unlocked one that holds the default value. This is for a forked child.
    pub(crate) fn abandon(&self) {
        self.mutex.abandon();
    }
}

/// Fields drop in order: the lock is released before the thread's bit for it is cleared.
pub(crate) struct RankedGuard<'a, T: 'static> {
    guard: MutexGuard<'static, T>,
    hold: Hold<'a>,
}

impl<'a, T> RankedGuard<'a, T> {
    /// Lets other threads have the lock, but leaves this thread's bit for it set until the result is dropped. So its
    /// events are still deferred, and a signal handler still knows that it has interrupted the profiler.
    pub(crate) fn unlock_for_others(self) -> Hold<'a> {
        self.hold
    }
}

impl<T> Deref for RankedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for RankedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
