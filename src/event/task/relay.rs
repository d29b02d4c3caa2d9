//! A *relay* stands behind the wakers that a task hands out, and passes each wake on to the runtime's waker.
//!
//! # Protocol
//!
//! One word counts the *holds*, which are the wakers that exist, and says whether the task has let go. Whoever brings it
//! to no holds and no task frees the relay. The word also counts the holds of each *generation*, so that a poll can pick
//! one that no older waker has.
//!
//! The relay has a clone of the runtime's waker only while it is held. Some runtimes drop a task when its last waker
//! goes, and a clone that the task itself kept would prevent that. Only the task's [`Owner`] raises the count from zero,
//! and it stores the clone first. A holder copies the clone before it lowers the count, and owns that copy if its hold
//! was the last. So the clone never changes under a holder, and a waker wakes the runtime's waker that it was made for.
//! If the runtime offers another while the relay is held, the task takes a new relay.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::task::{RawWakerVTable, Waker};

use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicPtr, AtomicU64};

/// The task has let go.
const ABANDONED: u64 = 1;
const HOLD: u64 = 2;
/// The bits that count all holds. So many wakers would fill 8 TiB.
const HOLDS: u64 = (1 << 40) - HOLD;
/// Above those, each generation but the mixed one has a byte. One that overflows only makes the choice of a generation
/// less exact.
const GENERATIONS_AT: u8 = 40;

/// A relay's address is a multiple of this, so that a waker has room for its tag in the low bits.
const TAGS: usize = 64;

/// Which of its poll's awaits a waker was cloned for, from 0 to 15, and that poll's generation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tag {
    pub(crate) arm: u8,
    pub(crate) generation: u8,
}

impl Tag {
    /// The generation of the polls that have found no other free.
    pub(crate) const MIXED: u8 = 3;

    #[inline(always)]
    pub(crate) fn bits(self) -> u8 {
        self.generation << 4 | self.arm
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u8) -> Self {
        Self { arm: bits & 15, generation: bits >> 4 & Self::MIXED }
    }

    /// What a hold with this tag adds to the relay's word.
    #[inline(always)]
    fn weight(self) -> u64 {
        HOLD | 1 << GENERATIONS_AT << (8 * self.generation)
    }
}

struct Relay<T> {
    state: AtomicU64,
    /// The two halves of the runtime's waker.
    data: AtomicPtr<()>,
    vtable: AtomicPtr<RawWakerVTable>,
    /// Where its allocation begins.
    block: *mut u8,
    shared: T,
}

impl<T> Relay<T> {
    /// It leaves room to align the relay by hand, which is much quicker than glibc's way to do that.
    const LAYOUT: Layout = match Layout::from_size_align(size_of::<Self>() + TAGS - 16, 16) {
        Ok(layout) if align_of::<Self>() <= TAGS => layout,
        _ => panic!("a relay cannot be aligned"),
    };

    /// A bitwise copy of the runtime's waker, which is valid while the caller has a hold.
    #[inline(always)]
    fn runtime_waker(&self) -> ManuallyDrop<Waker> {
        // SAFETY: callers have a hold, so both halves are those of the waker that the owner has stored.
        ManuallyDrop::new(unsafe { Waker::new(self.data.load(Relaxed), &*self.vtable.load(Relaxed)) })
    }
}

/// # Safety
/// The relay must have no holds and no owner.
unsafe fn free<T>(relay: NonNull<Relay<T>>) {
    // SAFETY: nobody else can reach it, and its block was allocated with that layout.
    unsafe {
        let block = relay.as_ref().block;
        relay.drop_in_place();
        alloc::dealloc(block, Relay::<T>::LAYOUT);
    }
}

/// The task's reference to its relay.
pub(crate) struct Owner<T>(NonNull<Relay<T>>);

// SAFETY: a relay is atomics, a `Waker` and a `T`, and any thread may use or drop it.
unsafe impl<T: Send + Sync> Send for Owner<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Owner<T> {}

impl<T> Owner<T> {
    /// `None` if the allocator has no memory, which must not end the program.
    pub(crate) fn new(shared: T) -> Option<Self> {
        // SAFETY: the layout is not empty.
        let block = NonNull::new(unsafe { alloc::alloc(Relay::<T>::LAYOUT) })?;
        let (data, vtable) = (AtomicPtr::new(std::ptr::null_mut()), AtomicPtr::new(std::ptr::null_mut()));
        // SAFETY: the block is ours, and has room for a relay from its first multiple of `TAGS` on.
        unsafe {
            let relay = block.add(block.addr().get().wrapping_neg() % TAGS).cast::<Relay<T>>();
            relay.write(Relay { state: AtomicU64::new(0), data, vtable, block: block.as_ptr(), shared });
            Some(Self(relay))
        }
    }

    #[inline(always)]
    fn relay(&self) -> &Relay<T> {
        // SAFETY: it is not freed while it has an owner.
        unsafe { self.0.as_ref() }
    }

    /// How many holds there are just now.
    #[inline(always)]
    pub(crate) fn holds(&self) -> u64 {
        (self.relay().state.load(Relaxed) & HOLDS) / HOLD
    }

    /// A generation that no hold has, if there is one.
    #[inline(always)]
    pub(crate) fn free_generation(&self) -> u8 {
        let counts = self.relay().state.load(Relaxed) >> GENERATIONS_AT;
        (0..Tag::MIXED).find(|generation| (counts >> (8 * generation)) as u8 == 0).unwrap_or(Tag::MIXED)
    }

    /// A hold that wakes `runtime`. It fails if the relay is being held for another waker.
    #[inline]
    pub(crate) fn hold(&mut self, runtime: &Waker, tag: Tag) -> Option<Hold<T>> {
        let Some(hold) = self.hold_if_held(tag) else {
            let (relay, clone) = (self.relay(), ManuallyDrop::new(runtime.clone()));
            relay.data.store(clone.data().cast_mut(), Relaxed);
            relay.vtable.store(std::ptr::from_ref(clone.vtable()).cast_mut(), Relaxed);
            // Without a holder, nobody else touches the word. Whatever passes the hold to a thread also publishes it.
            relay.state.store(tag.weight(), Relaxed);
            return Some(Hold { relay: self.0, tag });
        };
        hold.wakes(runtime).then_some(hold)
    }

    /// One more hold, if there is any. It wakes what they do.
    #[inline]
    pub(crate) fn hold_if_held(&mut self, tag: Tag) -> Option<Hold<T>> {
        let more = |state: u64| (state & HOLDS != 0).then_some(state.wrapping_add(tag.weight()));
        self.relay().state.fetch_update(Acquire, Acquire, more).ok().map(|_| Hold { relay: self.0, tag })
    }
}

impl<T> Deref for Owner<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.relay().shared
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        let state = &self.relay().state;
        // Without a hold, nobody else can change the word.
        if state.load(Acquire) == 0 || state.fetch_or(ABANDONED, AcqRel) == 0 {
            // SAFETY: it had no holds, and now has no owner.
            unsafe { free(self.0) };
        }
    }
}

/// A waker's reference to its relay.
pub(crate) struct Hold<T> {
    relay: NonNull<Relay<T>>,
    tag: Tag,
}

// SAFETY: as for `Owner`.
unsafe impl<T: Send + Sync> Send for Hold<T> {}

impl<T> Hold<T> {
    #[inline(always)]
    pub(crate) fn tag(&self) -> Tag {
        self.tag
    }

    #[inline(always)]
    pub(crate) fn for_arm(mut self, arm: u8) -> Self {
        self.tag.arm = arm % 16;
        self
    }

    /// An address for a `RawWaker`.
    #[inline(always)]
    pub(crate) fn into_raw(self) -> *const () {
        ManuallyDrop::new(self).as_raw()
    }

    /// The same, for a waker that only borrows this hold.
    #[inline(always)]
    pub(crate) fn as_raw(&self) -> *const () {
        self.relay.as_ptr().cast_const().cast::<()>().map_addr(|address| address | usize::from(self.tag.bits()))
    }

    /// # Safety
    /// `raw` must come from a hold that is still there. The result may be dropped only if that is the caller's.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(raw: *const ()) -> ManuallyDrop<Self> {
        // SAFETY: without its tag, it is the address of a relay.
        let relay = unsafe { NonNull::new_unchecked(raw.map_addr(|address| address & !(TAGS - 1)).cast_mut().cast()) };
        ManuallyDrop::new(Self { relay, tag: Tag::from_bits(raw.addr() as u8) })
    }

    #[inline(always)]
    fn relay(&self) -> &Relay<T> {
        // SAFETY: it is not freed while it is held.
        unsafe { self.relay.as_ref() }
    }

    /// The address in the runtime's waker.
    #[inline(always)]
    pub(crate) fn runtime_task(&self) -> usize {
        self.relay().data.load(Relaxed).addr()
    }

    /// Whether it wakes what `runtime` does. Some wakers differ from their own clones, so a clone is compared too.
    #[inline]
    pub(crate) fn wakes(&self, runtime: &Waker) -> bool {
        let ours = self.relay().runtime_waker();
        ours.will_wake(runtime) || ours.will_wake(&runtime.clone())
    }

    #[inline]
    pub(crate) fn wake_by_ref(&self) {
        self.relay().runtime_waker().wake_by_ref();
    }

    /// The last hold gives up the runtime's waker as it wakes, which costs the runtime less.
    #[inline]
    pub(crate) fn wake(self) {
        let runtime = self.relay().runtime_waker();
        if self.relay().state.compare_exchange(self.tag.weight(), 0, AcqRel, Relaxed).is_ok() {
            std::mem::forget(self);
            ManuallyDrop::into_inner(runtime).wake();
        } else {
            runtime.wake_by_ref();
        }
    }
}

impl<T> Clone for Hold<T> {
    #[inline]
    fn clone(&self) -> Self {
        // As with an `Arc`, only a program that leaks clones without end can get so far.
        if self.relay().state.fetch_add(self.tag.weight(), Relaxed) & HOLDS > HOLDS / 2 {
            std::process::abort();
        }
        Self { relay: self.relay, tag: self.tag }
    }
}

impl<T> Deref for Hold<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.relay().shared
    }
}

impl<T> Drop for Hold<T> {
    #[inline]
    fn drop(&mut self) {
        let runtime = self.relay().runtime_waker();
        let after = self.relay().state.fetch_sub(self.tag.weight(), AcqRel).wrapping_sub(self.tag.weight());
        if after == ABANDONED {
            // SAFETY: this was its last hold, and it has no owner.
            unsafe { free(self.relay) };
        }
        if after & HOLDS == 0 {
            drop(ManuallyDrop::into_inner(runtime));
        }
    }
}
