//! Picks allocations by a Poisson process over each thread's bytes, and records them and their frees.

use std::sync::atomic::Ordering::Relaxed;

use super::random::Random;
use super::{Rate, live, thinning};
use crate::buffer::wire::sample_weight;
use crate::os::{self, clock, cpu};
use crate::recording::{heap, is_on, is_wanted};
use crate::thread::{self, Slot};

#[inline(always)]
pub(super) fn allocated(address: usize, size: usize, rate: &Rate) {
    if is_on() {
        allocated_on(thread::current_if_cached(), address, size, rate);
    }
}

/// `slot` is this thread's, if that is at hand.
#[inline(always)]
pub(super) fn allocated_on(slot: Option<&Slot>, address: usize, size: usize, rate: &Rate) {
    if !slot.is_some_and(|slot| passes(slot, size, rate)) {
        sample(address, size, rate);
    }
}

/// Counts `size` bytes, unless the next sample lies among them.
#[inline(always)]
fn passes(slot: &Slot, size: usize, rate: &Rate) -> bool {
    let left = slot.integrations.to_next_sample.load(Relaxed).checked_sub(rate.per_byte.saturating_mul(size as u64));
    left.map(|left| slot.integrations.to_next_sample.store(left, Relaxed)).is_some()
}

/// Draws the distance to the next sample.
fn draw(slot: &Slot) {
    // The number is never 0, for which `ln` would set `errno`.
    let distance = -Random(&slot.integrations.random).uniform().ln();
    slot.integrations.to_next_sample.store((distance * Rate::WHOLE as f64) as u64, Relaxed);
}

/// Our threads' memory is not the program's heap. Its samples would take the program's room, and each window would have
/// to look up the stacks of the one before. A thread's name is read only once.
fn is_our_thread(slot: &Slot) -> bool {
    let known = &slot.integrations.known_threads;
    if known.iter().all(|serial| serial.load(Relaxed) != slot.serial()) {
        let is_ours = os::thread::name().starts_with(os::OUR_PREFIX.as_bytes());
        known[usize::from(is_ours)].store(slot.serial(), Relaxed);
    }
    known[1].load(Relaxed) == slot.serial()
}

#[cold]
#[inline(never)]
fn sample(address: usize, size: usize, rate: &Rate) {
    let Some(slot) = thread::current() else { return };
    if slot.integrations.random.load(Relaxed) == 0 {
        slot.integrations.random.store(clock::now() ^ u64::from(slot.serial()) << 48, Relaxed);
        draw(slot);
    }
    if passes(slot, size, rate) {
        return;
    }
    draw(slot);
    let is_counted = address == slot.integrations.last_from_malloc.load(Relaxed);
    if address != 0 && !is_counted && is_wanted(&heap::SITE) && !is_our_thread(slot) {
        let (weight, random) = (sample_weight(size as u64, rate.interval as u64), Random(&slot.integrations.random));
        heap::record(size, weight, &cpu::here(), |heap, sample| thinning::admit(heap, address, sample, random));
    }
}

#[cold]
#[inline(never)]
pub(super) fn freeing(address: usize) {
    if let Some(sample) = live::remove(address) {
        sample.end();
    }
}

/// The block leaves the table before the call, after which another thread may be given its address. It counts as freed
/// only if the call succeeds.
#[cold]
#[inline(never)]
pub(super) fn moving(address: usize, realloc: impl FnOnce() -> *mut u8) -> *mut u8 {
    let sample = live::remove(address);
    let block = realloc();
    match sample {
        Some(sample) if block.is_null() && live::insert(address, sample) => {}
        Some(sample) => sample.end(),
        None => {}
    }
    block
}
