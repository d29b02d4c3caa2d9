//! Walks a lane's stacks with our own unwinder.

use std::ops::Range;

use crate::os::cpu::Registers;
use crate::recording::entry::Entry;
use crate::stack::{Bounds, Memory, OwnStack, Recall, Walker, for_each_caller, function_around};
use crate::sync::SAMPLE_LANE;
use crate::thread::Slot;

impl Entry {
    /// Walks this thread's stack from `leaf`, whose `pc` lies within its instruction.
    #[inline]
    pub(in super::super) fn walk(&self, leaf: Registers) -> Option<&Walker> {
        self.with_own_stack(leaf, |memory| self.walk_in(leaf, memory))
    }

    /// `work` must not call this again.
    #[inline(always)]
    fn with_own_stack<R>(&self, leaf: Registers, work: impl FnOnce(&mut OwnStack) -> R) -> R {
        // A sample is taken on a side stack.
        let is_sample = self.index == SAMPLE_LANE;
        // SAFETY: the bounds belong to the lane, which we hold, and are this thread's.
        let mut memory = unsafe { OwnStack::new(&mut *self.lane.bounds.get(), leaf.sp, is_sample) };
        memory.set_interrupted(is_sample);
        work(&mut memory)
    }

    /// The number that the stack from `leaf` has been [remembered](Self::remember_stack) by.
    #[inline]
    pub(in super::super) fn recall_stack(&self, leaf: Registers, labels: u64) -> Option<u32> {
        // SAFETY: it is null or the session's, and belongs to the lane, which we hold.
        let recall = unsafe { self.lane.recall.get().as_ref() }?;
        // SAFETY: `forget_stack` has emptied it when the lane passed to this thread.
        self.with_own_stack(leaf, |memory| unsafe { recall.find(leaf, labels, memory) })
    }

    /// Remembers the lane's last walk, which began at `leaf`.
    pub(in super::super) fn remember_stack(&self, walker: &Walker, leaf: Registers, labels: u64, number: u32) {
        if self.lane.recall.get().is_null()
            && let Some(piece) = self.session().known_stacks.as_ref().and_then(|known| known.recalls.take())
        {
            self.lane.recall.set(piece.cast::<Recall>());
        }
        // SAFETY: it is null or the session's, and belongs to the lane, which we hold. Zeros are valid for it.
        if let Some(recall) = unsafe { self.lane.recall.get().as_mut() } {
            recall.remember(walker, leaf, labels, number);
        }
    }

    /// A code address in each of the innermost `N` callers of the function that is `here`, or 0 if that is not known.
    pub(crate) fn callers<const N: usize>(&self, here: &Registers) -> [u64; N] {
        let (leaf, mut callers) = (Registers { pc: here.pc - 1, ..*here }, [0; N]);
        let mut depth = 0_usize;
        let visit = |at: Registers, _| {
            if let Some(index) = depth.checked_sub(1) {
                callers[index] = at.pc;
            }
            depth += 1;
            depth <= N
        };
        self.with_own_stack(leaf, |memory| for_each_caller(leaf, memory, visit));
        callers
    }

    /// The addresses of the function that holds one of those. This is slow.
    pub(crate) fn function_around(&self, here: &Registers, caller: u64) -> Option<Range<u64>> {
        self.with_own_stack(*here, |memory| function_around(caller, memory))
    }

    #[inline]
    pub(in super::super) fn walk_in(&self, leaf: Registers, memory: &mut impl Memory) -> Option<&Walker> {
        // SAFETY: it belongs to the lane, which we hold. Callers are done with one walk before they start the next.
        let walker = unsafe { &mut *self.walker()? };
        let same = walker.walk(leaf, self.session().stack_depth, memory);
        let shared = &self.lane.cursor.shared_frames;
        shared.set(shared.get().min(same));
        Some(walker)
    }

    /// Runs `work` on a side stack if we are on the alternate signal stack. Without optimisation, an event needs more
    /// room than Rust's has left.
    #[cfg(unoptimized)]
    pub(in super::super) fn off_signal_stack<R>(&self, work: impl FnOnce() -> Option<R>) -> Option<R> {
        use crate::os::signal;
        use crate::stack::SideStack;

        if !signal::is_on_alternate_stack() {
            return work();
        }
        let _blocked = signal::Blocked::all();
        let Some(mut stack) = SideStack::take() else { return work() };
        let (mut work, mut result) = (Some(work), None);
        // SAFETY: signals are blocked.
        unsafe { stack.run(&mut || result = work.take().and_then(|work| work())) };
        result
    }

    /// Clears the cached stack bounds and last walk, which belonged to the slot's previous thread.
    pub(in super::super) fn forget_stack(&self) {
        // SAFETY: we hold the lane, no walk is under way in it, and its walker and recall are null or the session's.
        unsafe {
            self.lane.bounds.get().write(Bounds::default());
            if let Some(walker) = self.lane.walker.get().as_mut() {
                walker.forget();
            }
            if let Some(recall) = self.lane.recall.get().as_mut() {
                recall.forget();
            }
        }
    }
}

/// How many frames of the last walk lie outside the place `sp`, or hold it. `None` if its stack is not running.
#[inline(always)]
pub(in super::super) fn depth_of(sp: u64, thread: &Slot, walker: &Walker) -> Option<usize> {
    walker.depth_of(sp, move |address| thread.has_on_its_stack(address))
}

/// Visits the stack pointer and the code of the frames from `leaf` outwards, for as long as `visit` returns true. It
/// visits none if `object` lies in one of the stack's frames, and returns whether it does.
#[cfg(feature = "tracing")]
#[inline(always)]
pub(in super::super) fn holds_or_visit_callers(
    spans: crate::recording::open_spans::OpenSpans,
    object: u64,
    leaf: Registers,
    mut visit: impl FnMut(u64, u64) -> bool,
) -> bool {
    // SAFETY: the bounds belong to the lane, which the owner of `spans` holds, and are this thread's.
    let mut memory = unsafe { OwnStack::new(&mut *spans.lane.bounds.get(), leaf.sp, false) };
    // Nothing tells where a coroutine's stack ends.
    let is_near = !memory.is_on_own_stack(leaf.sp) && object.wrapping_sub(leaf.sp) < 16 * crate::stack::NEAR;
    let holds = object > leaf.sp && (memory.is_on_own_stack(object) || is_near);
    if !holds {
        for_each_caller(leaf, &mut memory, |at, code| visit(at.sp, code));
    }
    holds
}
