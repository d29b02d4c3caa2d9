//! Stands in for the folder `linux` on the portable back end, which has no sampler and lists no modules.

use super::entry::Entry;
use super::session::Session;
use crate::os::cpu::Registers;
use crate::stack::Walker;
use crate::thread::Slot;

pub(super) fn free_idle_stacks() {}

impl Session {
    pub(super) fn publish_permanent_modules(&self) {}

    pub(super) fn publish_module_of(&self, _code: u64) {}

    pub(super) fn publish_late_modules(&self) {}
}

impl Entry {
    /// Walks this thread's stack from `leaf`, whose `pc` lies within its instruction.
    pub(super) fn walk(&self, leaf: Registers) -> Option<&Walker> {
        // SAFETY: it belongs to the lane, which we hold. Callers are done with one walk before they start the next.
        let walker = unsafe { &mut *self.walker()? };
        let same = walker.walk(leaf, self.session().stack_depth);
        self.lane.cursor.shared_frames.update(|shared| shared.min(same));
        Some(walker)
    }

    #[cfg(unoptimized)]
    pub(super) fn off_signal_stack<R>(&self, work: impl FnOnce() -> Option<R>) -> Option<R> {
        work()
    }

    pub(super) fn recall_stack(&self, _leaf: Registers, _labels: u64) -> Option<u32> {
        None
    }

    pub(super) fn remember_stack(&self, _: &Walker, _leaf: Registers, _labels: u64, _number: u32) {}

    pub(crate) fn callers<const N: usize>(&self, _here: &Registers) -> [u64; N] {
        [0; N]
    }

    pub(crate) fn function_around(&self, _here: &Registers, _caller: u64) -> Option<std::ops::Range<u64>> {
        None
    }

    pub(super) fn forget_stack(&self) {}

    pub(super) fn end_doze(&self) {}
}

pub(super) fn depth_of(sp: u64, _: &Slot, walker: &Walker) -> Option<usize> {
    walker.depth_of(sp)
}

/// Unwinding is too slow here to do it whenever a span is entered, so this visits no frame.
#[cfg(feature = "tracing")]
pub(super) fn holds_or_visit_callers(
    _: super::open_spans::OpenSpans,
    object: u64,
    leaf: Registers,
    _visit: impl FnMut(u64, u64) -> bool,
) -> bool {
    object.wrapping_sub(leaf.sp) < 16 * crate::stack::NEAR
}
