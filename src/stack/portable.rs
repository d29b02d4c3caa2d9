//! Stands in for the rest of this folder on the portable back end: walks with the system's unwinder.
//!
//! It does without the lock of the `backtrace` crate, whose holder may be looking up symbols for seconds, or waiting for
//! an allocator that is recording this very stack.

mod depth;

#[cfg(feature = "tracing")]
pub(crate) use depth::NEAR;

use crate::buffer::wire::Cut;
use crate::buffer::wire::stack::RELATIVE;
use crate::os::cpu::Registers;
use crate::os::thread::with_unwinder;

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// An address within the instruction that the frame is at.
    pub(crate) code: u64,
    pub(crate) sp: u64,
}

/// All zeros is a valid walker. Its frames cost only the pages that get used.
#[repr(C)]
pub(crate) struct Walker<Frames: ?Sized = [Frame]> {
    len: usize,
    cut: u8,
    /// The first half holds the last walk, from the root; the second, the frames unwound so far, from the leaf.
    frames: Frames,
}

impl Walker {
    /// The bytes that a walker for stacks of `depth` frames takes.
    pub(crate) fn size(depth: usize) -> usize {
        size_of::<Walker<[Frame; 0]>>() + 2 * depth * size_of::<Frame>()
    }

    /// The walker for stacks of `depth` frames that lies in [that many](Self::size) bytes from `start` on.
    pub(crate) fn at(start: *mut u8, depth: usize) -> *mut Self {
        std::ptr::slice_from_raw_parts_mut(start.cast::<Frame>(), 2 * depth) as *mut Self
    }

    pub(crate) fn frames(&self) -> &[Frame] {
        &self.frames[..self.len]
    }

    pub(crate) fn cut(&self) -> Option<Cut> {
        Cut::from_flags(self.cut)
    }

    /// How many frames lie outside the place `sp`, or hold it. `None` if it is on a stack that is not running.
    pub(crate) fn depth_of(&self, sp: u64) -> Option<usize> {
        /// Nothing tells how large the thread's stack is, but few are smaller than this.
        const STACK_SIZE: u64 = 512 << 10;
        let (frames, is_cut) = (self.frames(), self.cut != 0);
        let outermost = frames.first().map_or(0, |frame| frame.sp);
        let is_on_threads_stack = |at: u64| if at > outermost { is_cut } else { outermost - at < STACK_SIZE };
        depth::depth_among(frames, is_cut, sp, is_on_threads_stack)
    }

    /// Walks at most `limit` frames from `leaf`, whose `pc` lies within its instruction. Returns how many frames from
    /// the root are the same as in the last walk.
    pub(crate) fn walk(&mut self, leaf: Registers, limit: usize) -> usize {
        let (frames, fresh) = self.frames.split_at_mut(self.frames.len() / 2);
        let walked = with_unwinder(|| Self::unwind(leaf.sp, &mut fresh[..limit.min(frames.len())]));
        let (len, cut) = walked.unwrap_or((1, Some(Cut::Unreadable)));
        // The unwinder has the place of a later call, which may lie in inlined code of ours.
        fresh[0] = Frame { code: leaf.pc, sp: leaf.sp };
        let fresh = fresh[..len].iter().rev();
        let same = frames[..self.len].iter().zip(fresh.clone()).take_while(|(old, new)| old.code == new.code).count();
        frames.iter_mut().zip(fresh).for_each(|(old, new)| *old = *new);
        (self.len, self.cut) = (len, cut.map_or(0, |cut| cut as u8));
        same
    }

    /// Fills `fresh`, and returns how far.
    fn unwind(leaf: u64, fresh: &mut [Frame]) -> (usize, Option<Cut>) {
        let (mut len, mut cut, mut is_past_leaf) = (0, None, false);
        let visit = |frame: &backtrace::Frame| {
            let (pc, sp) = (frame.ip() as u64, frame.sp() as u64);
            // Until a frame lies above the leaf's place, each may be the leaf, and shows that the one before was ours.
            is_past_leaf |= sp > leaf;
            if !is_past_leaf {
                len = 0;
            }
            if pc == 0 {
                return false;
            } else if pc > RELATIVE {
                cut = Some(Cut::NoUnwindInfo);
            } else if len == fresh.len() {
                cut = Some(Cut::TooDeep);
            } else {
                fresh[len] = Frame { code: pc - 1, sp };
                len += 1;
            }
            cut.is_none()
        };
        // SAFETY: the lock is for dbghelp, which walks only on 32-bit Windows. These unwinders are thread-safe.
        unsafe { backtrace::trace_unsynchronized(visit) };
        if is_past_leaf { (len, cut) } else { (1, Some(Cut::NoUnwindInfo)) }
    }
}
