//! Finds where among a walk's frames a span was opened, from the stack pointer that it had.
//!
//! The frames may lie on several stacks, in any order, and nothing tells how large a coroutine's is. Nor need the span
//! be on any of them, as its coroutine may be suspended. So an address counts if it is near a frame, or on the thread's
//! own stack.

use super::Frame;

/// Addresses this close are taken to be on one stack: one that has less room left is about to overflow.
pub(crate) const NEAR: u64 = 4096;

/// How many of `frames`, which start at the root, lie outside the place `sp` or hold it. `None` if that is on a stack
/// that is not running.
#[inline(never)]
pub(super) fn depth_among(
    frames: &[Frame],
    is_cut: bool,
    sp: u64,
    is_on_threads_stack: impl Fn(u64) -> bool,
) -> Option<usize> {
    let Some(outermost) = frames.first() else { return Some(0) };
    if sp == outermost.sp {
        return Some(1);
    }
    // A frame reaches up to its caller's, unless that is on another stack.
    let holds = |caller: &Frame, frame: &Frame| sp.wrapping_sub(frame.sp) < caller.sp.wrapping_sub(frame.sp).min(NEAR);
    if let Some(caller) = frames.windows(2).position(|pair| holds(&pair[0], &pair[1])) {
        return Some(caller + 2);
    }
    // The function that opened the span has returned its guard, or lies beyond the cut.
    let outside = match frames.iter().rposition(|frame| frame.sp.wrapping_sub(sp) <= NEAR) {
        Some(just_above) => just_above + 1,
        None if sp.wrapping_sub(outermost.sp) <= NEAR => 0,
        None if !is_on_threads_stack(sp) => return None,
        None => frames.iter().take_while(|frame| frame.sp > sp && is_on_threads_stack(frame.sp)).count(),
    };
    // Where all the frames lie far above the span, they may be those of a coroutine whose stack is a local array.
    let is_far_below = outside == frames.len() && frames[outside - 1].sp.wrapping_sub(sp) > NEAR;
    Some(if is_cut && (outside == 0 || is_far_below) { 0 } else { (outside + 1).min(frames.len()) })
}
