//! Finds a thread's slot, and reuses those of threads that have ended. Lock-free, and safe in a signal handler.
//!
//! # Protocol
//!
//! ```text
//!            the sampler              the thread: CAS          its exit notice
//! FREE ────────────────────▶ WATCHED ─────────────────▶ LIVE ─────────────────▶ EXITING
//!   ▲  └───────────────── the thread ───────────────────▶│                         │
//!   └──────────────── whoever finds that the kernel no longer has the thread ──────┘
//! ```
//!
//! - `by_tid` maps a tid to its slot. A slot is filled first and then entered there by CAS. If a thread, a signal
//!   handler that interrupts it and the sampler all try at once, one wins and the others give their slots back.
//! - A bit in `vacant` offers a slot for reuse, and whoever clears the bit owns the slot. A thread may still record
//!   after its *exit notice* (the call of our TLS destructor), so the new owner checks that the thread is gone, and
//!   otherwise sets the bit again.
//! - A thread that ends without notice is found by a sweep, each time the number of slots doubles.
//! - Slots are mapped a segment at a time. A segment is published, by CAS, before `taken` counts any slot of it.
//! - A forked child abandons the whole arena.

use std::ptr::null_mut;

use super::slot::{Slot, lease, state};
use crate::os::memory::Mapping;
use crate::os::{clock, thread};
use crate::sync::Held;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

const SLOTS: usize = 32 << 10;
const SEGMENT: usize = 256;
/// Linux's limit on thread ids. On other systems larger ids share entries, so `slot_at` checks the slot's own tid.
const TIDS: usize = 4 << 20;

type Segment = [Slot; SEGMENT];

/// All slots and their indexes. It is mapped on first use, and only the pages that get used cost memory.
#[repr(C)]
struct Arena {
    /// How many slots have ever been taken.
    taken: AtomicUsize,
    pid: AtomicU32,
    vacant: [AtomicU64; SLOTS / 64],
    first_segment: Segment,
    /// Each is null until one of its slots is needed.
    later_segments: [AtomicPtr<Segment>; SLOTS / SEGMENT - 1],
    /// For each tid, its slot's index plus one, or 0.
    by_tid: [AtomicU16; TIDS],
}

static ARENA: AtomicPtr<Arena> = AtomicPtr::new(null_mut());
static SERIAL: AtomicU32 = AtomicU32::new(0);

/// This thread's slot, if finding it is a matter of one load.
#[inline(always)]
pub(crate) fn current_if_cached() -> Option<&'static Slot> {
    // SAFETY: the word is null or this thread's slot, and slots are never freed.
    unsafe { (thread::word() as *const Slot).as_ref() }
}

/// Runs `work` with this thread's slot and its main lane taken, if the slot is cached and the thread holds nothing.
/// `work` must neither unwind nor run application code.
///
/// # Safety
/// `word_offset` must be `os::thread::word_offset`, or 0. On Linux, `work` is then skipped.
#[inline(always)]
pub(crate) unsafe fn with_idle_slot<R>(word_offset: isize, work: impl FnOnce(&'static Slot) -> Option<R>) -> Option<R> {
    const { assert!(std::mem::offset_of!(Slot, held) == 0) };
    // SAFETY: the address is that of this thread's slot, which begins with its held word and is never freed, or that of
    // a decoy. A decoy is never 0, so it is not taken for a slot.
    unsafe {
        let address = thread::word_or_decoy(word_offset);
        (*(address as *const Held)).if_empty(
            #[inline(always)]
            || work(&*(address as *const Slot)),
        )
    }
}

/// This thread's slot, which it gets now if it has none. `None` if memory or slots have run out.
#[inline]
pub(crate) fn current() -> Option<&'static Slot> {
    current_if_cached().or_else(register)
}

/// Like [`current`], for a thread that the sampler has signalled.
///
/// In a shared library, an ending thread passes for a new one with the same tid whenever no exit notice is pending, as
/// after its last destructor. But the sampler has [watched](watch) this thread, so a slot with its tid is its own,
/// unless the tids have wrapped around between that and the arming of its timer.
#[cfg(not(portable))]
#[inline]
pub(crate) fn current_when_sampled() -> Option<&'static Slot> {
    #[inline(never)]
    fn ending() -> Option<&'static Slot> {
        let slot = Arena::get()?.slot_of(thread::tid())?;
        (slot.state() == state::EXITING && slot.pointer.load(Relaxed) == thread::pointer()).then_some(slot)
    }
    current_if_cached().or_else(ending).or_else(register)
}

/// This thread's slot, if it has one.
pub(crate) fn current_if_known() -> Option<&'static Slot> {
    current_if_cached().or_else(|| {
        let slot = Arena::get()?.slot_of(thread::tid())?;
        is_ours(slot).then_some(slot)
    })
}

/// Whether a slot with our tid is ours, rather than that of an earlier thread.
fn is_ours(slot: &Slot) -> bool {
    slot.pointer.load(Relaxed) == thread::pointer()
        && match slot.state() {
            state::LIVE => true,
            state::EXITING => thread::wants_exit_notice(),
            _ => false,
        }
}

#[inline(never)]
fn register() -> Option<&'static Slot> {
    if let Some(slot) = current_if_known() {
        return Some(slot);
    }
    let arena = Arena::get_or_map()?;
    // The state is tested first, since a signal handler may register this thread between the two tests.
    let slot = arena.find_or_insert(thread::tid(), |slot| slot.state() == state::WATCHED || is_ours(slot))?;
    slot.pointer.store(thread::pointer(), Relaxed);
    slot.change_state(slot.serial(), state::WATCHED, state::LIVE);
    thread::want_exit_notice();
    thread::set_word(std::ptr::from_ref(slot) as usize);
    Some(slot)
}

/// For the sampler: the slot of a thread that it has found, unless that thread is ending.
#[cfg(not(portable))]
pub(crate) fn watch(tid: u32) -> Option<&'static Slot> {
    /// A slot that has been ending for this many ticks is that of an earlier thread with the tid. That is a second or
    /// two on x86-64, and up to three minutes on aarch64.
    const LONG_AGO: u64 = 1 << 32;
    let is_ending = |slot: &Slot| slot.state() == state::EXITING;
    let is_current = |slot: &Slot| match slot.state() {
        state::EXITING => clock::now().saturating_sub(slot.retired.load(Relaxed)) < LONG_AGO,
        state => state != state::FREE,
    };
    Arena::get_or_map()?.find_or_insert(tid, is_current).filter(|slot| !is_ending(slot))
}

/// Called when the sampler stops watching a slot. If its thread has ended without notice, it is offered for reuse.
#[cfg(not(portable))]
pub(crate) fn unwatch(slot: &Slot, serial: u32) {
    if let Some(arena) = Arena::get() {
        arena.retire_if_ended(slot, serial);
    }
}

/// Every slot that has ever been used.
pub(crate) fn slots() -> Slots {
    Slots(Arena::get())
}

#[derive(Clone, Copy)]
pub(crate) struct Slots(Option<&'static Arena>);

impl Slots {
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static Slot> {
        self.0.into_iter().flat_map(Arena::used)
    }

    /// The most threads that have been known at once.
    pub(crate) fn count(self) -> usize {
        self.0.map_or(0, |arena| arena.taken.load(Relaxed))
    }

    /// The slot with that [index](Slot::index).
    pub(crate) fn get(self, index: usize) -> Option<&'static Slot> {
        self.0?.slot(index)
    }
}

/// Called each time that the C library runs a thread's TLS destructors. Returns the thread's slot the first time.
pub(crate) fn begin_exit() -> Option<&'static Slot> {
    // A shared library has no cached slot. It tells this thread from a later one with the same tid by its pending exit
    // notice, so it asks for another round of destructors. Other builds must not: ThreadSanitizer drops the thread's
    // state in the last round, and our code would crash after that.
    if current_if_cached().is_none() {
        thread::want_exit_notice();
    }
    let slot = current_if_known()?;
    Arena::get()?.retire(slot, slot.serial(), state::LIVE).then_some(slot)
}

/// Forgets all slots. This is for a forked child, in which the other threads do not exist and this one has a new tid.
pub(crate) extern "C" fn abandon() {
    ARENA.store(null_mut(), Release);
    thread::set_word(0);
}

impl Arena {
    fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a mapping that is never unmapped and for which zeros are valid.
        unsafe { ARENA.load(Acquire).as_ref() }
    }

    fn get_or_map() -> Option<&'static Self> {
        if Self::get().is_none() {
            let mapping = Mapping::anonymous(size_of::<Self>()).ok()?;
            let arena = mapping.start().cast::<Self>();
            // SAFETY: zeros are a valid arena.
            unsafe { (*arena).pid.store(thread::pid(), Relaxed) };
            if ARENA.compare_exchange(null_mut(), arena, AcqRel, Acquire).is_ok() {
                mapping.leak();
            }
        }
        Self::get()
    }

    fn used(&self) -> impl Iterator<Item = &Slot> {
        (0..self.taken.load(Acquire)).filter_map(|index| self.slot(index))
    }

    /// `None` if its segment is not mapped.
    fn slot(&self, index: usize) -> Option<&Slot> {
        let segment = match (index / SEGMENT).checked_sub(1) {
            None => &self.first_segment,
            // SAFETY: the pointer is null, or to a mapping that is never unmapped and for which zeros are valid.
            Some(later) => unsafe { self.later_segments.get(later)?.load(Acquire).as_ref() }?,
        };
        Some(&segment[index % SEGMENT])
    }

    /// Maps the slot's segment if need be. `None` if memory or slots have run out.
    fn slot_or_map(&self, index: usize) -> Option<&Slot> {
        self.slot(index).or_else(|| {
            let segment = self.later_segments.get(index / SEGMENT - 1)?;
            let mapping = Mapping::anonymous(size_of::<Segment>()).ok()?;
            if segment.compare_exchange(null_mut(), mapping.start().cast(), AcqRel, Acquire).is_ok() {
                mapping.leak();
            }
            self.slot(index)
        })
    }

    fn slot_of(&self, tid: u32) -> Option<&Slot> {
        self.slot_at(self.by_tid[tid as usize % TIDS].load(Acquire), tid)
    }

    /// The slot that an entry of `by_tid` names, if it is still that of `tid`. A stale entry may name another thread's.
    fn slot_at(&self, entry: u16, tid: u32) -> Option<&Slot> {
        self.slot(usize::from(entry).checked_sub(1)?).filter(|slot| slot.tid() == tid)
    }

    /// Returns the slot of `tid` if `is_current` accepts it. Otherwise registers a new one, in the state `WATCHED`.
    fn find_or_insert(&self, tid: u32, is_current: impl Fn(&Slot) -> bool) -> Option<&Slot> {
        let entry = &self.by_tid[tid as usize % TIDS];
        loop {
            let seen = entry.load(Acquire);
            if let Some(slot) = self.slot_at(seen, tid).filter(|slot| is_current(slot)) {
                return Some(slot);
            }
            // The stale entry is cleared first. Otherwise it could become valid for a slot that we are still filling.
            if seen != 0 {
                let _ = entry.compare_exchange(seen, 0, AcqRel, Acquire);
                continue;
            }
            let slot = self.take()?;
            slot.assign(tid);
            if entry.compare_exchange(0, slot.index() as u16 + 1, AcqRel, Acquire).is_ok() {
                return Some(slot);
            }
            slot.state.store(state::FREE, Release);
            self.offer(slot);
        }
    }

    fn take(&self) -> Option<&Slot> {
        let used = self.taken.load(Acquire);
        let mut reused = self.take_vacant();
        if reused.is_none() && used >= 64 && used.is_power_of_two() {
            self.sweep();
            reused = self.take_vacant();
        }
        reused.or_else(|| self.take_new())
    }

    fn take_new(&self) -> Option<&Slot> {
        let index =
            self.taken.fetch_update(AcqRel, Acquire, |taken| self.slot_or_map(taken).map(|_| taken + 1)).ok()?;
        let slot = self.slot(index)?;
        slot.index.store(index as u32, Relaxed);
        Some(slot)
    }

    fn take_vacant(&self) -> Option<&Slot> {
        for (word, first) in self.vacant.iter().zip((0..self.taken.load(Acquire)).step_by(64)) {
            let mut offered = word.load(Relaxed);
            while offered != 0 {
                let bit = offered & offered.wrapping_neg();
                offered ^= bit;
                if let Some(slot) = self.slot(first + bit.trailing_zeros() as usize)
                    && word.fetch_and(!bit, Acquire) & bit != 0
                {
                    if slot.state() == state::FREE || self.has_ended(slot) {
                        slot.state.store(state::FREE, Release);
                        return Some(slot);
                    }
                    self.offer(slot);
                }
            }
        }
        None
    }

    fn has_ended(&self, slot: &Slot) -> bool {
        // If the tid has a newer slot, it is alive but belongs to another thread. That counts only if the new thread
        // has registered itself, because the sampler merely guesses that a tid has been reused.
        let is_replaced =
            self.slot_of(slot.tid()).is_some_and(|now| !std::ptr::eq(now, slot) && now.pointer.load(Relaxed) != 0);
        is_replaced || thread::is_gone(self.pid.load(Relaxed), slot.tid())
    }

    fn sweep(&self) {
        self.used().for_each(|slot| self.retire_if_ended(slot, slot.serial()));
    }

    fn retire_if_ended(&self, slot: &Slot, serial: u32) {
        let state = slot.state();
        if matches!(state, state::WATCHED | state::LIVE) && slot.serial() == serial && self.has_ended(slot) {
            self.retire(slot, serial, state);
        }
    }

    /// Moves a slot to `EXITING` and offers it for reuse. Returns false if its state or its thread has changed
    /// meanwhile.
    fn retire(&self, slot: &Slot, serial: u32, from: u32) -> bool {
        slot.retired.store(clock::now(), Relaxed);
        let retired = slot.change_state(serial, from, state::EXITING);
        if retired {
            self.offer(slot);
        }
        retired
    }

    fn offer(&self, slot: &Slot) {
        self.vacant[slot.index() as usize / 64].fetch_or(1 << (slot.index() % 64), Release);
    }
}

impl Slot {
    /// Prepares the slot for a new thread, which gets a new serial number.
    fn assign(&self, tid: u32) {
        self.held.reset();
        self.name.clear();
        self.sampling.reset();
        for lane in &self.lanes {
            lane.lease.fetch_or(lease::SLOW, Relaxed);
        }
        let serial = SERIAL.fetch_add(1, Relaxed).wrapping_add(1).max(1);
        self.serial.store(serial, Relaxed);
        self.born.store(clock::now(), Relaxed);
        self.pointer.store(0, Relaxed);
        self.tid.store(tid, Relaxed);
        self.state.store(serial << 2 | state::WATCHED, Release);
    }
}
