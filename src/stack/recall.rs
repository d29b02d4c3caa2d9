//! Recognises stacks that a thread has had before, without walking them again.
//!
//! A walker remembers only its last walk, which does not help a thread that alternates between the stacks of awaits and
//! those of wakes. So for each such stack we keep the words that its walk has read. If the leaf is at the same place and
//! those words are unchanged, another walk would find the same frames.

use super::{Memory, Walker};
use crate::os::cpu::{Registers, without_signature};

const PLACES: usize = 256;
/// How many places a leaf may be in. Stacks of different tasks often end at the same depth in the same function.
const WAYS: usize = 8;
const CHECKS: usize = 1200;
const WORDS_PER_CHECK: usize = 4;

/// The values that some words must have, and how many words above the leaf each lies. A check takes several at once, as
/// a loop over single words would cost as much as reading them.
#[derive(Clone, Copy)]
struct Check {
    values: [u64; WORDS_PER_CHECK],
    distances: [u16; WORDS_PER_CHECK],
}

#[derive(Clone, Copy)]
struct Known {
    sp: u64,
    pc: u64,
    /// The leaf's frame pointer, or 0 if the walk did not depend on it.
    fp: u64,
    labels: u64,
    /// What the caller knows the stack by, or 0 if this place is free.
    number: u32,
    /// Its range of the checks.
    first: u16,
    end: u16,
}

/// All zeros is one that knows no stack.
#[repr(C)]
pub(crate) struct Recall {
    used_checks: usize,
    known: [Known; PLACES],
    checks: [Check; CHECKS],
}

#[inline(always)]
fn places(leaf: Registers, labels: u64) -> impl Iterator<Item = usize> {
    let first = (leaf.sp ^ labels).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    (0..WAYS).map(move |way| (first as usize + way) % PLACES)
}

impl Recall {
    /// The number of the stack that ends at `leaf`, if it is known. `labels` stands for the thread's open spans.
    ///
    /// # Safety
    /// Each stack since the last [`forget`](Self::forget) must have been remembered by the calling thread.
    #[inline]
    pub(crate) unsafe fn find(&self, leaf: Registers, labels: u64, memory: &impl Memory) -> Option<u32> {
        for place in places(leaf, labels) {
            let known = &self.known[place];
            if known.number == 0 {
                break;
            }
            if (known.sp, known.pc, known.labels) != (leaf.sp, leaf.pc, labels)
                || (known.fp != 0 && known.fp != leaf.fp)
            {
                continue;
            }
            // Nearly always every word is unchanged, so the loop has no early exit.
            let mut differences = 0;
            for check in &self.checks[known.first.into()..known.end.into()] {
                for (&distance, value) in check.distances.iter().zip(&check.values) {
                    // SAFETY: a walk of this thread has found the word on the thread's own stack.
                    let word = unsafe { memory.own_word(leaf.sp + u64::from(distance) * 8) };
                    differences |= without_signature(word) ^ value;
                }
            }
            if differences == 0 {
                return Some(known.number);
            }
        }
        None
    }

    /// Remembers the last walk of `walker`, which began at `leaf`, if that can be checked.
    pub(crate) fn remember(&mut self, walker: &Walker, leaf: Registers, labels: u64, number: u32) -> Option<()> {
        let words = walker.words_read()?;
        if self.used_checks + (2 * walker.frames().len()).div_ceil(WORDS_PER_CHECK) > CHECKS {
            self.forget();
        }
        let (first, mut end) = (self.used_checks, self.used_checks);
        for (index, (address, value)) in words.enumerate() {
            let distance = u16::try_from(address.checked_sub(leaf.sp)? / 8).ok()?;
            end = first + index / WORDS_PER_CHECK + 1;
            let check = self.checks.get_mut(end - 1)?;
            // The last word fills up the last check.
            check.values[index % WORDS_PER_CHECK..].fill(without_signature(value));
            check.distances[index % WORDS_PER_CHECK..].fill(distance);
        }
        self.used_checks = end;
        // If no place is free, the stacks take turns in all of them.
        let free = places(leaf, labels).find(|&place| self.known[place].number == 0);
        let place = free.or_else(|| places(leaf, labels).nth(number as usize % WAYS))?;
        let fp = if walker.needs_leafs_fp() { leaf.fp } else { 0 };
        self.known[place] =
            Known { sp: leaf.sp, pc: leaf.pc, fp, labels, number, first: first as u16, end: end as u16 };
        Some(())
    }

    pub(crate) fn forget(&mut self) {
        self.used_checks = 0;
        self.known.iter_mut().for_each(|known| known.number = 0);
    }
}
