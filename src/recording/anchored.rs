//! Places the label of a `tracing` span, which is opened by a call that returns at once.
//!
//! The stack pointer of that call does not tell which frame owns the label. If the span lies on the stack, its address
//! does. If it lies in the heap, as in a spawned future, the label keeps the frames nearest to the call. The innermost of
//! those that a later stack still has is the owner's caller.

use super::back_end::depth_of;
use crate::buffer::cells::{Cell, DATA};
use crate::stack::Walker;
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread::Slot;

/// The cell's first word is the span's id, and the others are frames, up to the first that is 0.
const FRAMES: usize = DATA / 8 - 1;
/// A frame has its code in this many bits, and above them its distance from `opened_at` in words.
const CODE_BITS: u32 = 49;

#[derive(Clone, Copy)]
pub(super) struct Anchored {
    /// Unless its frames say better, the label goes before the frame that holds this address.
    anchor: u64,
    /// The stack pointer at its opening, which tells whose stack it belongs to.
    opened_at: u64,
}

impl Anchored {
    /// Marks a cell whose `pc` holds `opened_at` and not code. No stack or code has so high an address.
    const MARK: u64 = 1 << 63;

    /// Fills the words of the cell of a label that is opened `here`, for the span at `object`.
    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub(super) fn write(
        spans: super::open_spans::OpenSpans,
        cell: &Cell,
        object: u64,
        here: &crate::os::cpu::Registers,
        id: u64,
    ) -> Self {
        use crate::os::cpu::Registers;
        use crate::stack::NEAR;

        /// Without optimisation, this many frames are always those of the layer and of `tracing`.
        const SKIPPED: usize = if cfg!(unoptimized) { 3 } else { 0 };
        let (opened_at, leaf) = (here.sp, Registers { pc: here.pc - 1, ..*here });
        let (mut is_on_stack, mut outermost) = (false, opened_at);
        cell.set_words(|[first, frames @ ..]| {
            (*first, frames[0]) = (id, 0);
            let mut count = 0;
            is_on_stack = super::back_end::holds_or_visit_callers(spans, object, leaf, |sp, code| {
                let distance = sp.wrapping_sub(opened_at) / 8;
                let fits = distance >> (64 - CODE_BITS) == 0;
                if fits && count >= SKIPPED {
                    (frames[count - SKIPPED], outermost) = (distance << CODE_BITS | code, sp);
                    frames.get_mut(count - SKIPPED + 1).into_iter().for_each(|next| *next = 0);
                }
                count += 1;
                fits && count < SKIPPED + FRAMES
            });
        });
        // A label never lies further out than the thread's newest span, unless that is far below, on another stack.
        let own = if is_on_stack { object } else { outermost };
        let limit = spans.all().next().map_or(u64::MAX, |(_, enclosing)| enclosing.span_sp().load(Relaxed));
        let is_elsewhere = limit < opened_at - NEAR && own - opened_at < 16 * NEAR;
        Self { anchor: if is_elsewhere { own } else { own.min(limit) }, opened_at }
    }

    /// What a cell keeps in place of a span's `sp` and `pc`.
    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub(super) fn position(self) -> (u64, u64) {
        (self.anchor, self.opened_at | Self::MARK)
    }

    #[inline(always)]
    pub(super) fn in_cell(cell: &Cell) -> Option<Self> {
        let pc = cell.label_opening_sp().load(Relaxed);
        (pc & Self::MARK != 0).then(|| Self { anchor: cell.label_anchor().load(Relaxed), opened_at: pc & !Self::MARK })
    }

    /// The id of the span whose label is in `cell`.
    #[inline(always)]
    pub(super) fn id(self, cell: &Cell) -> u64 {
        cell.words()[0]
    }

    /// How many of the walk's frames lie outside the label, and the code address at which it was opened. That is far
    /// from all code if it is not known. `None` if the label's stack is not running.
    #[inline(never)]
    pub(super) fn place(self, cell: &Cell, thread: &Slot, walker: &Walker) -> Option<(usize, u64)> {
        depth_of(self.opened_at, thread, walker)?;
        // An anchor that is on no stack puts the label at the root.
        let by_anchor = || (depth_of(self.anchor, thread, walker).unwrap_or(walker.cut().is_none().into()), Self::MARK);
        Some(self.place_by_frames(cell, walker).unwrap_or_else(by_anchor))
    }

    fn place_by_frames(self, cell: &Cell, walker: &Walker) -> Option<(usize, u64)> {
        let [_, kept @ ..]: [u64; 1 + FRAMES] = cell.words();
        let code = |frame: u64| frame % (1 << CODE_BITS);
        kept.windows(2).take_while(|pair| pair[0] != 0 && pair[1] != 0).find_map(|pair| {
            let caller = (self.opened_at + (pair[1] >> CODE_BITS) * 8, code(pair[1]));
            let position = walker.frames().iter().rposition(|frame| (frame.sp, frame.code) == caller)?;
            Some(((position + 2).min(walker.frames().len()), code(pair[0])))
        })
    }
}
