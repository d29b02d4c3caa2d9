//! Stops the reading of a recording before it runs the process out of memory.
//!
//! Rust aborts when an allocation fails, and a cgroup kills when a page is touched. So a reader tells a [`Budget`] of
//! memory before it takes it. That comes out of a small credit, and only when the credit is used up does the budget ask
//! the system's limits and the allocator for more. To overstate a small amount therefore costs only an earlier check.
//!
//! A refusal is final, so code that cannot return an error may carry on with its current record. The loop around it
//! then finds the budget [exhausted](Budget::is_exhausted), and stops.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::io;

use super::limits::{Limits, Need};

/// What is left to the program. A reader that has taken less than this leaves as much as it has taken.
const MARGIN: usize = 16 << 20;
const FIRST_CREDIT: usize = 32 << 10;
const MAX_CREDIT: usize = 2 << 20;
/// The most that a small allocation costs: glibc maps a page for each when it has no address space for another arena.
pub(crate) const SMALL_ALLOCATION: usize = 4096;
/// Larger vectors grow by an eighth, so that little of a limit goes to capacity that is never used.
const DOUBLE_UP_TO: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct OutOfMemory;

impl From<OutOfMemory> for io::Error {
    fn from(_: OutOfMemory) -> Self {
        io::ErrorKind::OutOfMemory.into()
    }
}

pub(crate) struct Budget {
    /// The bytes that may be taken before the next check.
    credit: Cell<usize>,
    /// All that has been granted so far.
    granted: Cell<usize>,
    is_exhausted: Cell<bool>,
    limits: OnceCell<Limits>,
}

impl Budget {
    pub(crate) fn new() -> Self {
        let (credit, granted) = (Cell::new(FIRST_CREDIT), Cell::new(FIRST_CREDIT));
        Self { credit, granted, is_exhausted: Cell::new(false), limits: OnceCell::new() }
    }

    /// A budget that refuses everything.
    pub(crate) fn exhausted() -> Self {
        let budget = Self::new();
        budget.refuse();
        budget
    }

    #[inline]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    /// Fails if anything has been refused.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), OutOfMemory> {
        if self.is_exhausted() { Err(OutOfMemory) } else { Ok(()) }
    }

    pub(crate) fn refuse(&self) -> OutOfMemory {
        self.is_exhausted.set(true);
        self.credit.set(0);
        OutOfMemory
    }

    /// Asks for `bytes` that the caller is about to allocate or touch.
    #[inline]
    pub(crate) fn take(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes >= self.credit.get() {
            return self.renew(Need::heap(bytes));
        }
        self.credit.set(self.credit.get() - bytes);
        Ok(())
    }

    /// What an allocation costs beyond its size. Unlike [`SMALL_ALLOCATION`] it is usually tiny, for callers that make
    /// thousands and must still succeed under a tight limit.
    pub(crate) fn overhead(&self) -> usize {
        if self.limits.get().is_none_or(Limits::bounds_address_space) { SMALL_ALLOCATION } else { 32 }
    }

    /// Checks that `need` and a new credit can be had.
    #[cold]
    pub(crate) fn renew(&self, need: Need) -> Result<(), OutOfMemory> {
        let credit = (self.granted.get() / 4).clamp(FIRST_CREDIT, MAX_CREDIT);
        let heap = need.heap.saturating_add(credit);
        if !self.has_room(Need { heap, ..need }) {
            return Err(self.refuse());
        }
        self.credit.set(credit);
        self.granted.set(self.granted.get().saturating_add(heap));
        Ok(())
    }

    /// For memory that the caller can do without: a no does not exhaust the budget.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        bytes < self.credit.get() || self.has_room(Need::heap(bytes))
    }

    pub(crate) fn has_room(&self, need: Need) -> bool {
        let margin = self.granted.get().saturating_add(need.heap).min(MARGIN);
        let with_margin = Need { heap: need.heap.saturating_add(margin), ..need };
        // The trial leaves half of the margin alone, as other threads may be allocating meanwhile.
        !self.is_exhausted()
            && self.limits.get_or_init(Limits::read).allow(with_margin)
            && can_allocate(need.heap.saturating_add(margin / 2))
    }

    /// Makes room for `more` elements. Spare capacity is paid for as it fills, since a cgroup counts it only then.
    #[inline]
    pub(crate) fn reserve<T>(&self, vector: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
        if vector.capacity() - vector.len() < more {
            self.grow(vector, more)?;
        }
        self.take(more * size_of::<T>())
    }

    /// As [`reserve`](Self::reserve), for `more` bytes of text.
    #[inline]
    pub(crate) fn reserve_text(&self, text: &mut String, more: usize) -> Result<(), OutOfMemory> {
        if text.capacity() - text.len() < more {
            text.try_reserve_exact(self.pay_for_growth::<u8>(text.len(), more)?).map_err(|_| self.refuse())?;
        }
        self.take(more)
    }

    #[cold]
    pub(crate) fn grow<T>(&self, vector: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
        vector.try_reserve_exact(self.pay_for_growth::<T>(vector.len(), more)?).map_err(|_| self.refuse())
    }

    /// Returns by how many elements a vector of `len` may grow, which is at least `more`.
    fn pay_for_growth<T>(&self, len: usize, more: usize) -> Result<usize, OutOfMemory> {
        let old_bytes = len * size_of::<T>();
        let is_small = old_bytes < DOUBLE_UP_TO;
        let more = more.max(if is_small { len } else { len / 8 });
        let new_bytes = more.saturating_mul(size_of::<T>());
        if is_small {
            self.take(new_bytes.saturating_add(old_bytes + self.overhead()))?;
        } else {
            // An allocator that cannot grow it in place holds two copies for a moment.
            self.renew(Need { resident: old_bytes, ..Need::heap(new_bytes) })?;
        }
        Ok(more)
    }

    /// Leaves the element out if there is no room for it.
    #[inline]
    pub(crate) fn push<T>(&self, vector: &mut Vec<T>, element: T) {
        if self.reserve(vector, 1).is_ok() {
            vector.push(element);
        }
    }

    /// Makes room for one more entry.
    #[inline]
    pub(crate) fn reserve_entry<K: Eq + Hash, V>(
        &self,
        map: &mut HashMap<K, V, impl BuildHasher>,
    ) -> Result<(), OutOfMemory> {
        if map.len() == map.capacity() {
            // The new table has twice the buckets, of which an eighth stay empty, and a control byte for each.
            self.take((map.len() + 4) * 7 / 3 * (size_of::<(K, V)>() + 1) + self.overhead())?;
            map.try_reserve(1).map_err(|_| self.refuse())?;
        }
        self.take(size_of::<(K, V)>())
    }

    /// A stable sort, which needs scratch space. Without room for that, the order stays as it is.
    pub(crate) fn sort_by_key<T, K: Ord>(&self, elements: &mut [T], key: impl Fn(&T) -> K) {
        // The standard library takes a full copy up to 8 MB, and half of one beyond that.
        let scratch = size_of_val(elements).min(8 << 20).max(size_of_val(elements) / 2);
        if !elements.is_sorted_by_key(&key) && self.take(scratch).is_ok() {
            elements.sort_by_key(key);
        }
    }
}

/// The only way to learn of an allocator's own cap. The memory is never touched.
fn can_allocate(bytes: usize) -> bool {
    let (mut trial, mut spare) = (Vec::<u8>::new(), Vec::<u8>::new());
    let is_granted = spare.try_reserve_exact(1).is_ok() && trial.try_reserve_exact(bytes).is_ok();
    // The optimiser would remove an allocation that is not used, and assume that it succeeds.
    std::hint::black_box((&mut trial, &mut spare));
    // Freeing a large block would raise glibc's threshold for mapping blocks, which fragments the program's heap. So
    // the block shrinks first, into the room that `spare` has kept.
    drop(spare);
    trial.shrink_to(1);
    is_granted
}
