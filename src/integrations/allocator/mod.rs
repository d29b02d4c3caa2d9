//! A global allocator that samples.

#[cfg(all(engine, not(portable)))]
pub(crate) mod from_malloc;
#[cfg(engine)]
mod live;
#[cfg(engine)]
mod random;
#[cfg(engine)]
mod sampling;
#[cfg(engine)]
mod thinning;

use std::alloc::{GlobalAlloc, Layout, System};

/// Wraps a global allocator, and records a sample of its allocations with their stacks, and their frees.
///
/// Each byte has the same chance to be sampled, so a sample is weighted to give an unbiased estimate. The profile gets
/// a heap graph, and the viewer's allocated and retained views.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(std::alloc::System);
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct Allocator<A = System> {
    inner: A,
    rate: Rate,
}

/// Distances between samples are kept in fractions of the interval, so that allocators can share a thread's.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(engine), allow(dead_code))]
struct Rate {
    interval: usize,
    per_byte: u64,
}

impl Rate {
    /// The length of one interval.
    const WHOLE: u64 = 1 << 52;
    const USUAL: Self = Self::new(64 << 10);

    const fn new(interval: usize) -> Self {
        let per_byte = if interval == 0 { u64::MAX } else { Self::WHOLE / interval as u64 };
        Self { interval, per_byte }
    }
}

impl<A> Allocator<A> {
    /// Wraps `inner`, with a sample for every 64 KiB on average.
    pub const fn new(inner: A) -> Self {
        Self { inner, rate: Rate::USUAL }
    }

    /// Sets the mean number of bytes from one sample to the next. With 0, every allocation is sampled.
    #[must_use]
    pub const fn sample_every(mut self, bytes: usize) -> Self {
        self.rate = Rate::new(bytes);
        self
    }

    /// The wrapped allocator.
    pub const fn inner(&self) -> &A {
        &self.inner
    }

    #[inline(always)]
    fn allocated(&self, block: *mut u8, size: usize) -> *mut u8 {
        #[cfg(engine)]
        sampling::allocated(block.addr(), size, &self.rate);
        #[cfg(not(engine))]
        let _ = (size, self.rate);
        block
    }
}

// SAFETY: every call is passed on unchanged, and recording neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        self.allocated(unsafe { self.inner.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        self.allocated(unsafe { self.inner.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // First, because afterwards another thread may be given the address.
        #[cfg(engine)]
        if live::may_hold(block.addr()) {
            sampling::freeing(block.addr());
        }
        // SAFETY: the caller's contract is the same.
        unsafe { self.inner.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is the same.
        let realloc = || unsafe { self.inner.realloc(block, layout, size) };
        #[cfg(engine)]
        if live::may_hold(block.addr()) {
            return self.allocated(sampling::moving(block.addr(), realloc), size);
        }
        self.allocated(realloc(), size)
    }
}
