//! Who holds a lock, and the interval of a wait for it.
//!
//! # Protocol
//!
//! A thread writes its serial number after it has taken the lock, and clears it before it lets go. So a number that is
//! there is a holder's, and a waiter that finds none names none. A reader leaves another's number, so that brief
//! readers do not hide a long one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::{clock, cpu};
use crate::recording::Interval;
use crate::recording::is_wanted;
use crate::recording::lock_holders::own_serial;
use crate::site::{Key, Site, SiteKind};
use crate::thread;
use crate::value::Value;

/// About a microsecond. `parking_lot` would spin for longer before it parks.
const SPIN_TICKS: u64 = 2500;

const fn site(name: &'static str) -> Site {
    Site::new(SiteKind::Integration, Some(name), "Locks", (file!(), line!()), const { &[Key::new("lock")] })
}

pub(super) static MUTEX: Site = site("Mutex wait");
pub(super) static READ: Site = site("RwLock read wait");
pub(super) static WRITE: Site = site("RwLock write wait");

pub(super) struct Holder(AtomicU32);

impl Holder {
    pub(super) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Passes on the guard of a lock that this thread has just taken.
    #[inline(always)]
    pub(super) fn set<G>(&self, guard: G) -> G {
        self.0.store(own_serial(), Relaxed);
        guard
    }

    /// The same for a reader.
    #[inline(always)]
    pub(super) fn share<G>(&self, guard: G) -> G {
        if self.0.load(Relaxed) == 0 { self.set(guard) } else { guard }
    }

    #[inline(always)]
    pub(super) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// For a reader, who must leave another's number.
    #[inline(always)]
    pub(super) fn clear_own(&self) {
        if thread::current_if_cached().is_none_or(|slot| slot.serial() == self.0.load(Relaxed)) {
            self.clear();
        }
    }

    /// Takes the lock with `attempt` or, failing that, with `block`.
    #[inline(always)]
    pub(super) fn take<G>(&self, site: &'static Site, attempt: impl Fn() -> Option<G>, block: impl FnOnce() -> G) -> G {
        attempt().unwrap_or_else(|| self.contend(site, attempt, block))
    }

    /// Like [`take`](Self::take), for a `block` that may time out.
    #[inline]
    pub(super) fn try_take<G>(
        &self,
        site: &'static Site,
        attempt: impl Fn() -> Option<G>,
        block: impl FnOnce() -> Option<G>,
    ) -> Option<G> {
        attempt().or_else(|| self.contend(site, || attempt().map(Some), block))
    }

    #[cold]
    #[inline(never)]
    fn contend<R>(&self, site: &'static Site, attempt: impl Fn() -> Option<R>, block: impl FnOnce() -> R) -> R {
        if is_wanted(site) {
            let (start, backoff) = (clock::now(), crossbeam_utils::Backoff::new());
            while clock::now().wrapping_sub(start) < SPIN_TICKS {
                backoff.spin();
                if let Some(guard) = attempt() {
                    return guard;
                }
            }
        }
        self.wait(site, block)
    }

    /// The stack is taken before the wait, so that it holds nobody up, and a deadlock shows in a snapshot.
    pub(super) fn wait<R>(&self, site: &'static Site, block: impl FnOnce() -> R) -> R {
        if !is_wanted(site) {
            return block();
        }
        let here = cpu::here();
        let interval = Interval::new(site, true, |fields| {
            let holder = self.0.load(Relaxed);
            fields.put(Value::Display(&format_args!("{self:p}")));
            if holder != 0 {
                fields.put_holder(holder);
            }
            fields.put(Value::Stack(&here));
        });
        let result = block();
        interval.end(None);
        result
    }
}
