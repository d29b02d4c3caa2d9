//! The walk itself, and the reuse of the last one.
//!
//! A walk runs from the leaf until it meets a remembered frame with the same code and stack pointer. That alone proves
//! nothing, since another path may have led to the same place. So it checks every word that unwinding the outer frames
//! would read: each return address, and each saved frame pointer that one of them depends on. A frame without
//! unwind tables also depends on its code, which may be replaced, so only the frames outside it are reused.

use super::depth::{NEAR, depth_among};
use super::rule::{self, Kind, LOWEST_CODE, Rule};
use super::step::{Halt, lacks_register, look_up, step};
use super::{Memory, arch};
use crate::buffer::wire::Cut;
use crate::buffer::wire::stack::RELATIVE;
use crate::os::cpu::{Registers, without_signature};

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Frame {
    /// An address within the instruction that the frame is at, spelt as `wire::stack::RELATIVE` says.
    pub(crate) code: u64,
    pub(crate) sp: u64,
    fp: u64,
    rule: Rule,
    /// Whether this frame or an outer one is unwound through this frame's `fp`.
    needs_fp: bool,
    /// How far below the return address the caller's `fp` is saved, if the caller needs it; else 0.
    check_fp: u16,
}

impl Frame {
    pub(super) fn is_signal(&self) -> bool {
        self.rule.is(Kind::Signal)
    }
}

/// All zeros is a walker that remembers nothing. Its frames cost only the pages that get used.
#[repr(C)]
pub(crate) struct Walker<Frames: ?Sized = [Frame]> {
    len: usize,
    /// How many frames, from the root, a later walk may take over.
    reusable: usize,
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
        if self.cut == 0 { None } else { Cut::from_flags(self.cut) }
    }

    /// Makes the walker fit for another thread.
    pub(crate) fn forget(&mut self) {
        self.reusable = 0;
    }

    /// How many frames lie outside the place `sp`, or hold it. `None` if it is on a stack that is not running.
    #[inline(always)]
    pub(crate) fn depth_of(&self, sp: u64, is_on_threads_stack: impl Fn(u64) -> bool) -> Option<usize> {
        let frames = self.frames();
        if self.reusable == self.len {
            // The frames are in order, on the thread's own stack.
            let outside = frames.partition_point(|frame| frame.sp > sp);
            if outside != 0 && outside < frames.len() {
                return Some(outside + 1);
            } else if frames.last().is_some_and(|leaf| leaf.sp.wrapping_sub(sp) <= NEAR) {
                return Some(frames.len());
            }
        }
        depth_among(frames, self.cut != 0, sp, is_on_threads_stack)
    }

    /// Walks at most `limit` frames from `leaf`, whose `pc` lies within its instruction. Returns how many frames from
    /// the root are the same as in the last walk.
    #[inline]
    pub(crate) fn walk<M: Memory>(&mut self, leaf: Registers, limit: usize, memory: &mut M) -> usize {
        let half = self.frames.len() / 2;
        let limit = limit.min(half);
        let mut at = leaf;
        let mut late = None;
        let (mut fresh, mut candidates, mut is_checked) = (0, self.reusable, false);
        let (kept, cut) = loop {
            while candidates > 0 && self.frames[candidates - 1].sp < at.sp {
                candidates -= 1;
            }
            if let Some(old) = self.frames[..candidates].last()
                && (old.sp, old.code) == (at.sp, at.pc)
                && (!old.needs_fp || old.fp == at.fp)
                && fresh + candidates <= limit
            {
                let intact = if is_checked { candidates } else { self.intact(candidates, memory) };
                if intact == candidates {
                    break (intact, None);
                }
                (candidates, is_checked) = (intact, true);
            }
            if fresh == limit {
                break (0, Some(Cut::TooDeep));
            }
            if !(LOWEST_CODE..RELATIVE).contains(&at.pc) {
                break (0, Some(Cut::NoUnwindInfo));
            }
            let (code, rule) = match rule::cached(at.pc) {
                Some(rule) => (at.pc, rule),
                None => look_up(at.pc, &mut late, memory),
            };
            self.frames[half + fresh] = Frame { code, sp: at.sp, fp: at.fp, rule, needs_fp: false, check_fp: 0 };
            fresh += 1;
            let is_incomplete = !M::KNOWS_REGISTERS && lacks_register(at, rule);
            match if is_incomplete { memory.step_with_lost_registers(at, rule) } else { step(at, rule, memory) } {
                Ok(Some(caller)) => at = caller,
                Ok(None) => break (0, None),
                Err(cut) => match self.step_without_rule(at.pc, at.link(), fresh, cut, memory) {
                    Ok(Some(caller)) => at = caller,
                    end => break (0, end.err()),
                },
            }
        };
        self.cut = cut.map_or(0, |cut| cut as u8);
        self.graft(kept, fresh, memory)
    }

    /// Tries another way from the last of the `fresh` frames, whose rule has led to `cut`. It reads that frame's `sp`
    /// and `fp` back, so that the loop over ordinary frames need not keep them.
    #[cold]
    #[inline(never)]
    fn step_without_rule(
        &self,
        pc: u64,
        link: Option<u64>,
        fresh: usize,
        cut: Cut,
        memory: &mut impl Memory,
    ) -> Result<Option<Registers>, Cut> {
        match &self.frames[self.frames.len() / 2..][..fresh] {
            [callees @ .., frame] if frame.rule == Rule::UNTABLED => {
                let halt = Halt::after(callees, memory);
                arch::step_without_tables(Registers::new(pc, frame.sp, frame.fp), link, halt, memory)
            }
            _ => Err(cut),
        }
    }

    /// The address and value of each word that the last walk depends on, from the leaf. `None` unless they alone decide
    /// its frames, and all lie on the thread's own stack.
    pub(super) fn words_read(&self) -> Option<impl Iterator<Item = (u64, u64)>> {
        let frames = self.frames();
        let words = frames.windows(2).rev().flat_map(|pair| {
            let (caller, callee) = (&pair[0], &pair[1]);
            let saved_at = caller.sp - callee.rule.saved_ra();
            let fp = (callee.check_fp != 0).then(|| (saved_at - u64::from(callee.check_fp), caller.fp));
            [(saved_at, caller.code + 1)].into_iter().chain(fp)
        });
        (self.reusable == self.len && !frames.is_empty()).then_some(words)
    }

    /// Whether the last walk also depends on the frame pointer that it began with.
    pub(super) fn needs_leafs_fp(&self) -> bool {
        self.frames().last().is_some_and(|leaf| leaf.needs_fp)
    }

    /// How many of the first `count` remembered frames are still on the stack.
    #[inline]
    fn intact(&self, count: usize, memory: &impl Memory) -> usize {
        for (index, pair) in self.frames[..count].windows(2).enumerate() {
            let (caller, callee) = (&pair[0], &pair[1]);
            let saved_at = caller.sp - callee.rule.saved_ra();
            // SAFETY: `graft` found both words on the thread's own stack before it made the frames reusable.
            let is_intact = unsafe {
                without_signature(memory.own_word(saved_at)) == caller.code + 1
                    && (callee.check_fp == 0 || memory.own_word(saved_at - u64::from(callee.check_fp)) == caller.fp)
            };
            if !is_intact {
                return index + 1;
            }
        }
        count
    }

    /// Puts the fresh frames behind the `kept` ones.
    #[inline]
    fn graft(&mut self, kept: usize, fresh: usize, memory: &impl Memory) -> usize {
        let (frames, unwound) = self.frames.split_at_mut(self.frames.len() / 2);
        let (frames, fresh) = (&mut frames[..kept + fresh], unwound[..fresh].iter().rev());
        let (outer, inner) = frames.split_at_mut(kept);
        let remembered = inner.iter().take(self.len - kept);
        let same = kept + remembered.zip(fresh.clone()).take_while(|(old, new)| old.code == new.code).count();
        let mut caller = outer.last().map(|frame| (frame.sp, frame.needs_fp));
        let (mut reusable, mut is_reusable) = (kept, true);
        for (frame, unwound) in inner.iter_mut().zip(fresh) {
            *frame = *unwound;
            let is_plain = match caller {
                None => frame.rule.is(Kind::Root),
                Some((caller_sp, caller_needs_fp)) => {
                    let (saved_fp, saved_ra) = (frame.rule.saved_fp(), frame.rule.saved_ra());
                    frame.needs_fp = frame.rule.is(Kind::Fp) || (saved_fp == 0 && caller_needs_fp);
                    frame.check_fp = if caller_needs_fp { saved_fp.saturating_sub(saved_ra) as u16 } else { 0 };
                    (frame.rule.is(Kind::Sp) || frame.rule.is(Kind::Fp))
                        && saved_ra != 0
                        // The saved words lie between the two frames, and so on the stack that both are on.
                        && frame.sp.wrapping_add(saved_fp.max(saved_ra)) <= caller_sp
                }
            };
            // The same address may be another library's by the next walk.
            is_reusable = is_reusable && is_plain && frame.code < RELATIVE && memory.is_on_own_stack(frame.sp);
            reusable += usize::from(is_reusable);
            caller = Some((frame.sp, frame.needs_fp));
        }
        (self.len, self.reusable) = (frames.len(), reusable);
        same
    }
}
