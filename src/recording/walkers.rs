//! A recording's stack walkers, each as large as its stack depth needs. A lane gets one when it first walks, and keeps
//! it for the rest of the recording, also when the lane passes to a new thread.
//!
//! ```text
//! slab = | header | walker | walker | ... |
//! ```
//!
//! # Protocol
//!
//! Walkers are dealt from the newest slab by adding to its count. Whoever finds it used up maps another and makes that
//! the newest by CAS, or unmaps it again if another thread was faster. No slab in the list is unmapped before the
//! recording is freed, so there is no ABA.

use std::ptr::null_mut;

use crate::buffer::footprint::Footprint;
use crate::os::memory::Mapping;
use crate::stack::Walker;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicPtr, AtomicUsize};

/// Enough that a thread which walks in all of its lanes takes well under one mapping.
const WALKERS_IN_A_SLAB: usize = 16;
/// Keeps the walkers of different threads out of each other's cache lines.
const ALIGNMENT: usize = 128;

/// What stacks of ordinary depth touch of a walker: a page at the start of each of its halves.
const RESIDENT_BYTES: usize = 8 << 10;

/// The header of a slab.
struct Slab {
    /// The mapping that starts with this header.
    mapping: Mapping,
    older: *mut Slab,
    /// How many walkers have been asked of it, which may be more than it has.
    asked: AtomicUsize,
}

const _: () = assert!(size_of::<Slab>() <= ALIGNMENT);

pub(super) struct Walkers {
    depth: usize,
    newest: AtomicPtr<Slab>,
    footprint: Footprint,
}

impl Walkers {
    pub(super) fn new(depth: usize) -> Self {
        Self { depth, newest: AtomicPtr::new(null_mut()), footprint: Footprint::default() }
    }

    /// Returns a walker that is the caller's until `self` is dropped, or `None` if the system refuses the memory.
    #[cold]
    pub(super) fn take(&self) -> Option<*mut Walker> {
        let stride = Walker::size(self.depth).next_multiple_of(ALIGNMENT);
        loop {
            let newest = self.newest.load(Acquire);
            // SAFETY: it is null, or a slab that stays mapped until `self` is dropped.
            if let Some(slab) = unsafe { newest.as_ref() }
                && let index @ ..WALKERS_IN_A_SLAB = slab.asked.fetch_add(1, Relaxed)
            {
                self.footprint.add(stride.min(RESIDENT_BYTES));
                return Some(Walker::at(slab.mapping.start().wrapping_add(ALIGNMENT + index * stride), self.depth));
            }
            let mapping = Mapping::anonymous(ALIGNMENT + WALKERS_IN_A_SLAB * stride).ok()?;
            let slab = mapping.start().cast::<Slab>();
            // SAFETY: the mapping is aligned, has room for the header, and is not shared yet.
            unsafe { slab.write(Slab { mapping, older: newest, asked: AtomicUsize::new(0) }) };
            if self.newest.compare_exchange(newest, slab, AcqRel, Relaxed).is_err() {
                // SAFETY: nobody else has seen the slab.
                drop(unsafe { slab.read() });
            }
        }
    }
}

impl Drop for Walkers {
    fn drop(&mut self) {
        let mut next = self.newest.load(Acquire);
        while !next.is_null() {
            // SAFETY: each slab is in the list once, and its walkers are no longer in use.
            let slab = unsafe { next.read() };
            next = slab.older;
        }
    }
}
