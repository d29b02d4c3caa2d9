//! Samples the blocks of `malloc` and its relatives, for `profiler record --memory`.

use std::sync::atomic::Ordering::Relaxed;

use super::{Rate, live, sampling};
use crate::recording::is_on;
use crate::thread;

#[inline(always)]
pub(crate) fn allocated(address: usize, size: usize) {
    if is_on()
        && let Some(slot) = thread::current()
    {
        // An `Allocator` that has called `malloc` is told of this block too, and must not count it again.
        slot.integrations.last_from_malloc.store(0, Relaxed);
        sampling::allocated_on(Some(slot), address, size, &Rate::USUAL);
        slot.integrations.last_from_malloc.store(address, Relaxed);
    }
}

#[inline(always)]
pub(crate) fn freeing(address: usize) {
    if live::may_hold(address) {
        sampling::freeing(address);
    }
}

#[inline(always)]
pub(crate) fn reallocate(address: usize, size: usize, realloc: impl FnOnce() -> *mut u8) -> *mut u8 {
    // With a size of 0 it frees the block, although it returns null as it does when it fails.
    if size == 0 {
        freeing(address);
    }
    let block = if live::may_hold(address) { sampling::moving(address, realloc) } else { realloc() };
    allocated(block.addr(), size);
    block
}
