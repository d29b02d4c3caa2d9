//! Zeroed pieces of memory of one size, such as a recording's stack walkers. A lane gets one when it first needs it, and
//! keeps it for the rest of the recording, also when the lane passes to a new thread.
//!
//! ```text
//! slab = | header | piece | piece | ... |
//! ```
//!
//! # Protocol
//!
//! Pieces are dealt from the newest slab by adding to its count. Whoever finds it used up maps another and makes that
//! the newest by CAS, or unmaps it again if another thread was faster. No slab in the list is unmapped before the
//! recording is freed, so there is no ABA.

use std::ptr::null_mut;

use crate::buffer::footprint::Footprint;
use crate::os::memory::Mapping;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::atomic::{AtomicPtr, AtomicUsize};

/// Enough that a thread which walks in all of its lanes takes well under one mapping.
const PIECES_IN_A_SLAB: usize = 16;
/// Keeps the pieces of different threads out of each other's cache lines.
const ALIGNMENT: usize = 128;

/// The header of a slab.
struct Slab {
    /// The mapping that starts with this header.
    mapping: Mapping,
    older: *mut Slab,
    /// How many pieces have been asked of it, which may be more than it has.
    asked: AtomicUsize,
}

const _: () = assert!(size_of::<Slab>() <= ALIGNMENT);

pub(super) struct Slabs {
    size: usize,
    /// How much of a piece is usually touched.
    resident: usize,
    newest: AtomicPtr<Slab>,
    footprint: Footprint,
}

impl Slabs {
    pub(super) fn new(size: usize, resident: usize) -> Self {
        Self { size, resident, newest: AtomicPtr::new(null_mut()), footprint: Footprint::default() }
    }

    /// Returns a piece that is the caller's until `self` is dropped, or `None` if the system refuses the memory.
    #[cold]
    pub(super) fn take(&self) -> Option<*mut u8> {
        let stride = self.size.next_multiple_of(ALIGNMENT);
        loop {
            let newest = self.newest.load(Acquire);
            // SAFETY: it is null, or a slab that stays mapped until `self` is dropped.
            if let Some(slab) = unsafe { newest.as_ref() }
                && let index @ ..PIECES_IN_A_SLAB = slab.asked.fetch_add(1, Relaxed)
            {
                self.footprint.add(stride.min(self.resident));
                return Some(slab.mapping.start().wrapping_add(ALIGNMENT + index * stride));
            }
            let mapping = Mapping::anonymous(ALIGNMENT + PIECES_IN_A_SLAB * stride).ok()?;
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

impl Drop for Slabs {
    fn drop(&mut self) {
        let mut next = self.newest.load(Acquire);
        while !next.is_null() {
            // SAFETY: each slab is in the list once, and its pieces are no longer in use.
            let slab = unsafe { next.read() };
            next = slab.older;
        }
    }
}
