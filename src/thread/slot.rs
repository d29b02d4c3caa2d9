//! A *slot* is what the profiler keeps for one thread. All zeros is a valid, unused slot. Slots are reused but never
//! freed.
//!
//! # Protocol
//!
//! Atomic fields may be read by any thread. A lane's other fields are touched only by the slot's thread, while it has
//! that lane's bit in [`Held`].

use std::cell::Cell;

use super::name::GivenName;
use crate::buffer::wire::Identity;
use crate::buffer::{Cursor, cells};
use crate::os;
use crate::os::thread::KernelName;
use crate::stack::Walker;
#[cfg(not(portable))]
use crate::stack::{Bounds, Extent, Recall};
#[cfg(not(portable))]
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use crate::sync::{Held, LANES};

/// A *lane* is all that a thread needs to write an event: a chunk, open spans and a stack walker. A thread has several,
/// so that an event can interrupt another without sharing any state with it.
///
/// What the quick ways use comes first, so that in the main lane it lies within two cache lines.
#[repr(C)]
pub(crate) struct Lane {
    /// The id of the recording that the other fields belong to, plus flags; see [`lease`].
    pub(crate) lease: AtomicU32,
    /// The serial number of the thread that they belong to.
    pub(crate) owner: Cell<u32>,
    pub(crate) cursor: Cursor,
    pub(crate) spans: Spans,
    /// That recording's `Session`.
    pub(crate) session: Cell<*const ()>,
    /// One of that recording's walkers, or null before the lane's first walk in it.
    pub(crate) walker: Cell<*mut Walker>,
    #[cfg(not(portable))]
    pub(crate) bounds: std::cell::UnsafeCell<Bounds>,
    /// One of that recording's, or null before the lane's first await or wake in it.
    #[cfg(not(portable))]
    pub(crate) recall: Cell<*mut Recall>,
    /// How many events the thread filter has refused.
    pub(crate) refusals: Cell<u32>,
}

/// A *lease* is the word that says which recording a lane may write to: that recording's id, which is a multiple of 16,
/// plus these flags. Any flag sends the lane's next event the slow way (`recording::entry`).
pub(crate) mod lease {
    /// Another thread wants to evict the lane's chunk.
    pub(crate) const ASKED: u32 = 1;
    /// That thread has released the chunk, so the lane must forget it.
    pub(crate) const TAKEN: u32 = 2;
    /// The lane's next event must take the slow path, for a reason that has no flag of its own.
    pub(crate) const SLOW: u32 = 4;
    /// The thread has a new name, which the lane has yet to record.
    pub(crate) const RENAMED: u32 = 8;
    pub(crate) const FLAGS: u32 = 15;
    /// No lease and no id has this bit. A word that is compared with a lease can use it to say that they must differ.
    pub(crate) const NEVER_SET: u32 = 1 << 31;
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
    /// The highest index of a cell while the lane is *tidy*, so that the next span may skip the sweep and the check of
    /// the name blob. Otherwise it is 0, and the test of the spare cell's index fails. Other threads clear it to ask
    /// for a sweep.
    pub(crate) last_cell_if_tidy: AtomicU32,
    /// The recording's cell with the index 1.
    pub(crate) first_cell: Cell<*mut cells::Cell>,
    /// How many cells it asks for when it next runs out.
    pub(crate) refill: Cell<u32>,
    /// How many more spans may end before it sweeps out the cells of those that ended out of order.
    pub(crate) until_sweep: Cell<u32>,
    /// The lane's number among the lanes of all slots, by which its cells name it.
    pub(crate) home: Cell<u32>,
    /// The first cell of the blob that holds the thread's identity, or 0. It names the thread for spans that are still
    /// open when the thread's chunks have been overwritten.
    pub(crate) name_blob: Cell<u32>,
    /// Whether something that may outlive the thread refers to its name blob.
    pub(crate) is_name_blob_referenced: Cell<bool>,
}

/// Shared by the sampler's thread and this thread's signal handler. A stale value costs at most one sample's weight.
#[cfg(not(portable))]
pub(crate) struct Sampling {
    pub(crate) has_perf_clock: AtomicBool,
    /// Whether the thread is *dozing*: it has been idle for so long that the sampler seldom looks at it, and so it must
    /// wake the sampler when it runs again.
    pub(crate) is_dozing: AtomicBool,
    /// When the dozing thread ran again, or 0 once the sampler has read that; see `recording::linux::wakeup`.
    pub(crate) woke_at: AtomicU64,
    /// Whether the thread has been seen to wait for signals, or with a temporary mask. Our signal would end such a
    /// wait.
    pub(crate) waits_with_signal_mask: AtomicBool,
    /// The thread's CPU time that samples have accounted for so far.
    pub(crate) cpu_time: AtomicU64,
    /// Its system time at the last timer sample.
    pub(crate) system_time: AtomicU64,
    /// The CPU time of all short threads that one of its timer samples stands for.
    pub(crate) short_weight: AtomicU64,
    /// The wall clock minus the thread's CPU time at the last timer signal. It grows only while the thread is off the
    /// CPU.
    pub(crate) off_cpu_time: AtomicU64,
    /// The stack pointer at the last sample.
    pub(crate) sp: AtomicU64,
    /// No sample of the perf clock is taken before this time.
    pub(crate) next_perf_sample_at: AtomicU64,
    /// How long the last sample took.
    pub(crate) last_cost: AtomicU64,
    /// After slow samples, none of either kind is taken before this time.
    pub(crate) paused_until: AtomicU64,
    /// The weight of the perf clock's samples that such a pause has skipped, which is added to its next sample.
    pub(crate) postponed_weight: AtomicU64,
    /// How many samples with a weight the slot's threads have taken.
    pub(crate) samples: AtomicU64,
    /// The id of the thread's CPU timer plus one, or 0; see `sampler::timer`.
    pub(crate) timer: AtomicU32,
}

#[cfg(not(portable))]
impl Sampling {
    /// Clears the flags that the slot's previous thread may have left.
    pub(super) fn reset(&self) {
        self.waits_with_signal_mask.store(false, Relaxed);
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

/// The integrations' state for one thread. Only that thread uses it, and it needs no reset for the slot's next thread.
#[allow(dead_code, reason = "each integration uses a part")]
pub(crate) struct IntegrationState {
    /// The distance to the allocator's next sample, in fractions of its interval.
    pub(crate) to_next_sample: AtomicU64,
    /// The state of the allocator's random number generator, or 0 until it is seeded.
    pub(crate) random: AtomicU64,
    /// Under `profiler record --memory`, the block that `malloc` has last given to this thread.
    pub(crate) last_from_malloc: AtomicUsize,
    /// The serial number of the last thread that the allocator has found to be one of the program's, and of the last
    /// that it has found to be one of ours.
    pub(crate) known_threads: [AtomicU32; 2],
    /// High half: the last recording to which this thread gave its name as a lock's holder. Low half: the thread's
    /// serial number.
    pub(crate) named_in_recording: AtomicU64,
}

/// The tasks that a thread is polling; see `recording::links`. Only that thread uses it.
pub(crate) struct Tasks {
    /// The next id to give out. A multiple of the block size means that the thread has none left.
    pub(crate) next_id: AtomicU64,
    /// The id of the innermost task, or 0.
    pub(crate) innermost: AtomicU64,
    /// The id of the task whose waker is on offer, or 0. The rest is about that task.
    pub(crate) root: AtomicU64,
    pub(crate) root_recording: AtomicU32,
    pub(crate) root_site: AtomicU32,
    pub(crate) runtime_task: AtomicUsize,
}

pub(super) mod state {
    /// The bits that hold the state. The others hold the thread's serial number, so that a late CAS fails once the slot
    /// has passed to another thread.
    pub(crate) const BITS: u32 = 3;
    pub(crate) const FREE: u32 = 0;
    /// The sampler has found the thread, which has not registered itself yet.
    pub(crate) const WATCHED: u32 = 1;
    pub(crate) const LIVE: u32 = 2;
    /// Its exit notice has come, but it may record until the kernel says that it is gone.
    pub(crate) const EXITING: u32 = 3;
}

/// The profiler's state for one thread.
#[repr(C, align(128))]
pub(crate) struct Slot {
    pub(crate) held: Held,
    pub(crate) lanes: [Lane; LANES],
    /// A number for the thread that, unlike its tid, is not reused.
    pub(super) serial: AtomicU32,
    pub(super) state: AtomicU32,
    pub(super) tid: AtomicU32,
    pub(super) index: AtomicU32,
    /// When the slot was assigned to the thread, in ticks.
    pub(super) born: AtomicU64,
    /// When the thread was found to be exiting, in ticks.
    pub(super) retired: AtomicU64,
    /// The thread's `os::thread::pointer`, or 0 until it has registered itself.
    pub(super) pointer: AtomicUsize,
    pub(crate) name: GivenName,
    /// The kernel's name for the thread, and when that was read. It belongs to the main lane.
    pub(crate) recent_name: Cell<(KernelName, u64)>,
    pub(crate) sampling: Sampling,
    pub(crate) integrations: IntegrationState,
    pub(crate) tasks: Tasks,
    #[cfg(not(portable))]
    stack: Extent,
}

// SAFETY: other threads use only the atomic fields. The rest are used by the slot's thread while it holds their lane.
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

    /// Whether `address` is on the thread's own stack, rather than a coroutine's. The thread must have registered
    /// itself.
    #[cfg(not(portable))]
    pub(crate) fn has_on_its_stack(&self, address: u64) -> bool {
        self.stack.holds(address, self.serial(), self.tid(), self.pointer.load(Relaxed))
    }

    /// The thread's identity. Only the slot's own thread may call this.
    pub(crate) fn own_identity(&self) -> Identity {
        self.identity_or_named(&os::thread::name())
    }

    /// The thread's identity, for other threads. `None` if it has ended. Not for the recording path.
    pub(crate) fn identity(&self) -> Option<Identity> {
        let is_running = || matches!(self.state(), state::WATCHED | state::LIVE);
        if !is_running() {
            return None;
        }
        let serial = self.serial();
        let identity = self.identity_or_named(&os::thread::name_of(self.tid()).unwrap_or_default());
        let has_ended = os::thread::is_gone(os::thread::pid(), identity.tid);
        (is_running() && self.serial() == serial && !has_ended).then_some(identity)
    }

    /// The thread's identity, with `name`, the kernel's name for it, unless the application has given it one.
    pub(crate) fn identity_or_named(&self, name: &[u8]) -> Identity {
        let given = self.name.get();
        Identity::new(self.serial(), self.tid(), self.born.load(Relaxed), given.as_ref().map_or(name, |given| given))
    }
}
