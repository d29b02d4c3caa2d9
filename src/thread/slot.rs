//! What the profiler keeps for one thread. All zeros is a valid, unused slot; slots are reused but never freed.
//!
//! Atomic fields may be read by any thread. A lane's other fields are touched only by the slot's thread, while it has
//! that lane's bit in [`Held`].

use std::cell::Cell;

use super::name::GivenName;
use crate::buffer::Cursor;
use crate::buffer::wire::Identity;
use crate::os;
use crate::stack::Walker;
#[cfg(not(portable))]
use crate::stack::{Bounds, Extent};
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use crate::sync::{Held, LANES};

/// All that an event needs, so that events at different levels of nesting share nothing.
#[repr(C)]
pub(crate) struct Lane {
    /// The recording that the other fields belong to, and flags: a [`lease`].
    pub(crate) lease: AtomicU32,
    /// The serial number of the thread that they belong to.
    pub(crate) owner: Cell<u32>,
    /// That recording's `Session`.
    pub(crate) session: Cell<*const ()>,
    pub(crate) cursor: Cursor,
    pub(crate) spans: Spans,
    /// One of that recording's walkers, or null before the lane's first walk in it.
    pub(crate) walker: Cell<*mut Walker>,
    #[cfg(not(portable))]
    pub(crate) bounds: std::cell::UnsafeCell<Bounds>,
    /// How many events the thread filter has refused.
    pub(crate) refusals: Cell<u32>,
}

/// A recording's id is a multiple of 16. A lane whose lease equals the active recording's id may write without more
/// ado; any flag sends it the slow way (`recording::entry`).
pub(crate) mod lease {
    /// Another thread wants the lane's chunk.
    pub(crate) const ASKED: u32 = 1;
    /// It has released the chunk.
    pub(crate) const TAKEN: u32 = 2;
    pub(crate) const SLOW: u32 = 4;
    pub(crate) const RENAMED: u32 = 8;
    pub(crate) const FLAGS: u32 = 15;
}

/// A lane's open spans and spare cells, by cell index; see `recording::open_spans` and `recording::spare_cells`.
#[repr(C)]
pub(crate) struct Spans {
    /// The newest open span.
    pub(crate) top: AtomicU32,
    /// The first spare cell.
    pub(crate) spare: Cell<u32>,
    /// How many more spare cells the lane may keep.
    pub(crate) spare_room: Cell<u32>,
    /// How many cells it asks for when it next runs out.
    pub(crate) refill: Cell<u32>,
    /// How many more spans may end before it sweeps out the cells of those that ended out of order.
    pub(crate) until_sweep: Cell<u32>,
    /// The lane's number among the lanes of all slots, by which its cells name it.
    pub(crate) home: Cell<u32>,
    /// The blob that names the thread, for spans that never end.
    pub(crate) name_blob: Cell<u32>,
    /// Whether the next span may skip housekeeping.
    pub(crate) is_tidy: AtomicBool,
    /// Whether something that may outlive the thread refers to its name blob.
    pub(crate) is_name_blob_referenced: Cell<bool>,
}

/// Shared by the sampler's thread and this thread's signal handler. A stale value costs at most one sample's weight.
#[cfg(not(portable))]
pub(crate) struct Sampling {
    pub(crate) has_perf_clock: AtomicBool,
    /// The sampler looks only now and then, and wants to hear if the thread runs.
    pub(crate) is_dozing: AtomicBool,
    /// When it did, until the sampler has heard of it; see `recording::linux::wakeup`.
    pub(crate) woke: AtomicU64,
    /// The thread waits in a way that a signal would disturb.
    pub(crate) listens: AtomicBool,
    /// The CPU time that samples have stood for so far, and the system time at the last timer sample.
    pub(crate) cpu_time: AtomicU64,
    pub(crate) system_time: AtomicU64,
    /// What a timer sample stands for among short threads.
    pub(crate) short_weight: AtomicU64,
    /// The clock less the thread's CPU time at the last timer signal, which grows only while it is off the CPU.
    pub(crate) away: AtomicU64,
    /// The stack pointer at the last sample.
    pub(crate) sp: AtomicU64,
    /// No sample of the perf clock is taken before this time.
    pub(crate) rested: AtomicU64,
    /// How long the last sample took.
    pub(crate) last_cost: AtomicU64,
    /// After slow samples, none of either kind is taken before this time.
    pub(crate) paused_until: AtomicU64,
    /// The time of the perf clock's ticks that fell into such a pause, which its next sample stands for.
    pub(crate) put_off: AtomicU64,
    pub(crate) samples: AtomicU64,
    /// The id of the thread's CPU timer plus one, or 0; see `sampler::timer`.
    pub(crate) timer: AtomicU32,
}

#[cfg(not(portable))]
impl Sampling {
    /// Clears the flags that the slot's previous thread may have left.
    pub(super) fn reset(&self) {
        self.listens.store(false, Relaxed);
        self.is_dozing.store(false, Relaxed);
    }
}

/// The portable back end has no sampler.
#[cfg(portable)]
pub(crate) struct Sampling;

#[cfg(portable)]
impl Sampling {
    pub(super) fn reset(&self) {}
}

/// For the integrations. Only the slot's thread uses it, and any values will do for the next thread.
#[allow(dead_code, reason = "each integration uses a part")]
pub(crate) struct IntegrationState {
    /// The allocator's distance to its next sample, and its random state, which is 0 at first.
    pub(crate) to_next_sample: AtomicU64,
    pub(crate) random: AtomicU64,
    /// The last recording that was told the thread's name for a lock's sake, above the thread's serial number.
    pub(crate) introduced: AtomicU64,
}

pub(super) mod state {
    /// The rest of the word is from the thread's serial number, so that a late CAS misses the slot's next thread.
    pub(crate) const BITS: u32 = 3;
    pub(crate) const FREE: u32 = 0;
    /// Found by the sampler; the thread itself has not been here.
    pub(crate) const WATCHED: u32 = 1;
    pub(crate) const LIVE: u32 = 2;
    /// Its exit notice has come, but it may record until the kernel says that it is gone.
    pub(crate) const EXITING: u32 = 3;
}

#[repr(C, align(128))]
pub(crate) struct Slot {
    pub(crate) held: Held,
    pub(super) serial: AtomicU32,
    pub(crate) lanes: [Lane; LANES],
    pub(super) state: AtomicU32,
    pub(super) tid: AtomicU32,
    pub(super) index: AtomicU32,
    pub(super) born: AtomicU64,
    pub(super) retired: AtomicU64,
    /// The thread's pointer, once it has been here.
    pub(super) pointer: AtomicUsize,
    pub(crate) name: GivenName,
    pub(crate) sampling: Sampling,
    pub(crate) integrations: IntegrationState,
    #[cfg(not(portable))]
    stack: Extent,
}

// SAFETY: see the module's comment.
unsafe impl Sync for Slot {}

impl Slot {
    #[inline(always)]
    pub(crate) fn serial(&self) -> u32 {
        self.serial.load(Relaxed)
    }

    pub(crate) fn tid(&self) -> u32 {
        self.tid.load(Relaxed)
    }

    /// Its place in the registry.
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.index.load(Relaxed)
    }

    pub(super) fn state(&self) -> u32 {
        self.state.load(Acquire) & state::BITS
    }

    /// Changes the state, if the slot is still that of thread `serial`.
    pub(super) fn change_state(&self, serial: u32, from: u32, to: u32) -> bool {
        self.state.compare_exchange(serial << 2 | from, serial << 2 | to, AcqRel, Acquire).is_ok()
    }

    /// Whether `address` is on the thread's own stack, rather than a coroutine's. The thread must have been here.
    #[cfg(not(portable))]
    pub(crate) fn has_on_its_stack(&self, address: u64) -> bool {
        self.stack.holds(address, self.serial(), self.tid(), self.pointer.load(Relaxed))
    }

    /// For the slot's own thread.
    pub(crate) fn own_identity(&self) -> Identity {
        self.identity_or_named(&os::thread::name())
    }

    /// For other threads; `None` if the slot's thread has ended. Not for the recording path.
    pub(crate) fn identity(&self) -> Option<Identity> {
        let is_running = || matches!(self.state(), state::WATCHED | state::LIVE);
        is_running().then_some(())?;
        let serial = self.serial();
        let identity = self.identity_or_named(&os::thread::name_of(self.tid()).unwrap_or_default());
        let has_ended = os::thread::is_gone(os::thread::pid(), identity.tid);
        (is_running() && self.serial() == serial && !has_ended).then_some(identity)
    }

    /// `name` is the kernel's, for a thread that has been given none.
    pub(crate) fn identity_or_named(&self, name: &[u8]) -> Identity {
        let given = self.name.get();
        Identity::new(self.serial(), self.tid(), self.born.load(Relaxed), given.as_ref().map_or(name, |given| given))
    }
}
