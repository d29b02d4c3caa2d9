//! Walks a lane's stacks with our own unwinder.

use crate::os::cpu::Registers;
use crate::recording::entry::Entry;
use crate::stack::{Bounds, Memory, OwnStack, Walker};
use crate::sync::SAMPLE_LANE;
use crate::thread::Slot;

impl Entry {
    /// Walks this thread's stack from `leaf`, whose `pc` lies within its instruction.
    #[inline]
    pub(in super::super) fn walk(&self, leaf: Registers) -> Option<&Walker> {
        let is_on_side_stack = self.index == SAMPLE_LANE;
        // SAFETY: the bounds belong to the lane, which we hold, and are this thread's.
        let mut memory = unsafe { OwnStack::new(&mut *self.lane.bounds.get(), leaf.sp, is_on_side_stack) };
        self.walk_in(leaf, &mut memory)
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
        // SAFETY: we hold the lane, no walk is under way in it, and its walker is null or the session's.
        unsafe {
            self.lane.bounds.get().write(Bounds::default());
            if let Some(walker) = self.lane.walker.get().as_mut() {
                walker.forget();
            }
        }
    }
}

/// How many frames of the last walk lie outside the place `sp`, or hold it. `None` if its stack is not running.
#[inline(always)]
pub(in super::super) fn depth_of(sp: u64, thread: &Slot, walker: &Walker) -> Option<usize> {
    walker.depth_of(sp, move |address| thread.has_on_its_stack(address))
}
