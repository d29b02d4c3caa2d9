//! Keeps the id of a thread's CPU timer in its slot, where others find it if the sampler's thread dies.
//!
//! # Protocol
//!
//! `Sampling::timer` holds the id plus one, or 0. Whoever takes an id out deletes the timer, so it is deleted once. While
//! the sandbox forbids that, the id stays.

use std::sync::atomic::Ordering::Relaxed;

use crate::os::sandbox;
use crate::os::timers::CpuTimer;
use crate::thread::{Slot, registry};

/// Deletes the timer on drop, unless someone else has.
pub(super) struct SlotTimer {
    slot: &'static Slot,
    entry: u32,
}

impl SlotTimer {
    pub(super) fn new(slot: &'static Slot, timer: CpuTimer) -> Self {
        let entry = timer.into_id() + 1;
        // The slot's previous thread may have ended unnoticed.
        delete(slot.sampling.timer.swap(entry, Relaxed));
        Self { slot, entry }
    }
}

impl Drop for SlotTimer {
    fn drop(&mut self) {
        if may_delete() && self.slot.sampling.timer.compare_exchange(self.entry, 0, Relaxed, Relaxed).is_ok() {
            delete(self.entry);
        }
    }
}

pub(super) fn delete_all() {
    if may_delete() {
        registry::slots().iter().for_each(|slot| delete(slot.sampling.timer.swap(0, Relaxed)));
    }
}

fn may_delete() -> bool {
    sandbox::allows(libc::SYS_timer_delete)
}

fn delete(entry: u32) {
    if let Some(id) = entry.checked_sub(1) {
        drop(CpuTimer::from_id(id));
    }
}
