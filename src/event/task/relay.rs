//! A *relay* stands behind the wakers that a task hands out, and passes each wake on to the runtime's waker.
//!
//! # Protocol
//!
//! One word counts the *holds*, which are the wakers that exist, and says whether the task has let go. Whoever brings it
//! to no holds and no task frees the relay.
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
use crate::sync::atomic::{AtomicPtr, AtomicUsize};

/// The task has let go.
const ABANDONED: usize = 1;
const HOLD: usize = 2;

/// The low bits of a relay's address are free for a tag.
pub(crate) const TAGS: usize = 16;

#[repr(align(16))]
pub(crate) struct Relay<T> {
    state: AtomicUsize,
    /// The two halves of the runtime's waker.
    data: AtomicPtr<()>,
    vtable: AtomicPtr<RawWakerVTable>,
    shared: T,
}

impl<T> Relay<T> {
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
    // SAFETY: it was allocated as a box is, and nobody else can reach it.
    drop(unsafe { Box::from_raw(relay.as_ptr()) });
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
        let relay = NonNull::new(unsafe { alloc::alloc(Layout::new::<Relay<T>>()) })?.cast::<Relay<T>>();
        let (data, vtable) = (AtomicPtr::new(std::ptr::null_mut()), AtomicPtr::new(std::ptr::null_mut()));
        // SAFETY: the memory is ours, and has the layout of a relay.
        unsafe { relay.write(Relay { state: AtomicUsize::new(0), data, vtable, shared }) };
        Some(Self(relay))
    }

    #[inline(always)]
    fn relay(&self) -> &Relay<T> {
        // SAFETY: it is not freed while it has an owner.
        unsafe { self.0.as_ref() }
    }

    /// How many holds there are just now.
    #[inline(always)]
    pub(crate) fn holds(&self) -> usize {
        self.relay().state.load(Relaxed) / HOLD
    }

    /// A hold that wakes `runtime`. It fails if the relay is being held for another waker.
    #[inline]
    pub(crate) fn hold(&mut self, runtime: &Waker) -> Option<Hold<T>> {
        let Some(hold) = self.hold_if_held() else {
            let (relay, clone) = (self.relay(), ManuallyDrop::new(runtime.clone()));
            relay.data.store(clone.data().cast_mut(), Relaxed);
            relay.vtable.store(std::ptr::from_ref(clone.vtable()).cast_mut(), Relaxed);
            // Without a holder, nobody else touches the word. Whatever passes the hold to a thread also publishes it.
            relay.state.store(HOLD, Relaxed);
            return Some(Hold(self.0));
        };
        hold.wakes(runtime).then_some(hold)
    }

    /// One more hold, if there is any. It wakes what they do.
    #[inline]
    pub(crate) fn hold_if_held(&mut self) -> Option<Hold<T>> {
        let more = |state: usize| (state >= HOLD).then_some(state + HOLD);
        self.relay().state.fetch_update(Acquire, Acquire, more).ok().map(|_| Hold(self.0))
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
        if self.relay().state.fetch_or(ABANDONED, AcqRel) == 0 {
            // SAFETY: it had no holds, and now has no owner.
            unsafe { free(self.0) };
        }
    }
}

/// A waker's reference to its relay.
pub(crate) struct Hold<T>(NonNull<Relay<T>>);

impl<T> Hold<T> {
    /// An address for a `RawWaker`, with a tag below [`TAGS`].
    #[inline(always)]
    pub(crate) fn into_raw(self, tag: u8) -> *const () {
        ManuallyDrop::new(self).as_raw(tag)
    }

    /// The same, for a waker that only borrows this hold.
    #[inline(always)]
    pub(crate) fn as_raw(&self, tag: u8) -> *const () {
        self.0.as_ptr().cast_const().cast::<()>().map_addr(|address| address | (usize::from(tag) % TAGS))
    }

    /// Returns the hold and the tag.
    ///
    /// # Safety
    /// `raw` must come from a hold that is still there. The result may be dropped only if that is the caller's.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(raw: *const ()) -> (ManuallyDrop<Self>, u8) {
        // SAFETY: without its tag, it is the address of a relay.
        let relay = unsafe { NonNull::new_unchecked(raw.map_addr(|address| address & !(TAGS - 1)).cast_mut().cast()) };
        (ManuallyDrop::new(Self(relay)), (raw.addr() % TAGS) as u8)
    }

    #[inline(always)]
    fn relay(&self) -> &Relay<T> {
        // SAFETY: it is not freed while it is held.
        unsafe { self.0.as_ref() }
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
        if self.relay().state.compare_exchange(HOLD, 0, AcqRel, Relaxed).is_ok() {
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
        self.relay().state.fetch_add(HOLD, Relaxed);
        Self(self.0)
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
        let before = self.relay().state.fetch_sub(HOLD, AcqRel);
        if before == HOLD | ABANDONED {
            // SAFETY: this was its last hold, and it has no owner.
            unsafe { free(self.0) };
        }
        if before / HOLD == 1 {
            drop(ManuallyDrop::into_inner(runtime));
        }
    }
}
