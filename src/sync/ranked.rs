//! A mutex that knows its rank, never deadlocks on its own thread, and waits for others only so long.
//!
//! Never on the recording path: `parking_lot` allocates under contention.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{ForkSafe, Held, Hold, Rank};

/// The holder may be waiting for a lock of the application's that we hold.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) enum LockError {
    Reentrant,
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

    /// `held` is the calling thread's.
    pub(crate) fn lock<'a>(&self, held: &'a Held) -> Result<RankedGuard<'a, T>, LockError> {
        let hold = held.hold(self.rank).ok_or(LockError::Reentrant)?;
        let guard = self.mutex.get().try_lock_for(PATIENCE).ok_or(LockError::Busy)?;
        Ok(RankedGuard { guard, hold })
    }

    /// Starts again, unlocked, from the default value.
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
