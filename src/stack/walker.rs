//! The walk itself, and the reuse of the last one.
//!
//! A walk runs from the leaf until it meets a remembered frame with the same code and stack pointer. That alone proves
//! nothing, since another path may have led to the same place. So it checks every word that unwinding the outer frames
//! would read: each return address, and each saved frame pointer that one of them depends on. A frame without
//! unwind tables also depends on its code, which may be replaced, so only the frames outside it are reused.

use super::depth::{NEAR, depth_among};
use super::rule::{self, Kind, LOWEST_CODE, Rule};
use super::step::{Halt, lacks_register, look_up, ordinary_step, saves_within, step};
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
    /// How many words below the return address the caller's `fp` is saved, if the caller needs it; else 0.
    check_fp: u8,
    /// The index of the innermost frame with a `check_fp`, of this one and those outside it; 0 if there is none. Few
    /// frames have one, so this saves looking at the others.
    last_fp_check: u16,
}

impl Frame {
    #[inline(always)]
    fn new(code: u64, at: Registers, rule: Rule) -> Self {
        Self { code, sp: at.sp, fp: at.fp, rule, needs_fp: false, check_fp: 0, last_fp_check: 0 }
    }

    /// Where this frame has saved its return address.
    #[inline(always)]
    fn return_address_at(&self, caller: &Self) -> u64 {
        caller.sp - self.rule.saved_ra()
    }

    /// Where it has saved its caller's `fp`, if it has a `check_fp`.
    #[inline(always)]
    fn checked_fp_at(&self, caller: &Self) -> u64 {
        self.return_address_at(caller) - 8 * u64::from(self.check_fp)
    }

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
        let mut are_all_ordinary = true;
        let (kept, cut) = loop {
            at = self.unwind_ordinary(at, (&mut fresh, limit), &mut candidates, memory);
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
                continue;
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
            self.frames[half + fresh] = Frame::new(code, at, rule);
            are_all_ordinary = false;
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
        let same = self.graft(kept, fresh);
        self.reusable = if are_all_ordinary && kept != 0 { self.len } else { self.count_reusable(kept, memory) };
        same
    }

    /// Unwinds [ordinary](ordinary_step) frames up to one that is not, or that may be a remembered one. It leaves the
    /// `candidates` that lie no further in than that. Nothing here makes a call, so all stays in registers.
    #[inline(always)]
    fn unwind_ordinary(
        &mut self,
        mut at: Registers,
        (fresh, limit): (&mut usize, usize),
        candidates: &mut usize,
        memory: &impl Memory,
    ) -> Registers {
        let (last_walk, unwound) = self.frames.split_at_mut(self.frames.len() / 2);
        let (mut remembered, mut free) = (last_walk[..*candidates].iter(), unwound[*fresh..limit].iter_mut());
        loop {
            while remembered.as_slice().last().is_some_and(|old| old.sp < at.sp) {
                remembered.next_back();
            }
            if remembered.as_slice().last().is_some_and(|old| (old.sp, old.code) == (at.sp, at.pc)) {
                break;
            }
            let Some((rule, caller)) = ordinary_step(at, memory) else { break };
            let Some(frame) = free.next() else { break };
            (*frame, at) = (Frame::new(at.pc, at, rule), caller);
        }
        (*candidates, *fresh) = (remembered.len(), limit - free.len());
        at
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
            let fp = (callee.check_fp != 0).then(|| (callee.checked_fp_at(caller), caller.fp));
            [(callee.return_address_at(caller), caller.code + 1)].into_iter().chain(fp)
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
        // SAFETY: the words were found on the thread's own stack before the frames were made reusable.
        let word = |address| unsafe { memory.own_word(address) };
        let returns_to = |caller: &Frame, callee: &Frame| {
            without_signature(word(callee.return_address_at(caller))).wrapping_sub(1) == caller.code
        };
        // It looks at four frames at a time for as long as it can, which saves most of the loop's own instructions.
        let mut rest = &self.frames[..count];
        while let [a, b, c, d, e, ..] = rest
            && (returns_to(a, b) && returns_to(b, c) && returns_to(c, d) && returns_to(d, e))
        {
            rest = &rest[4..];
        }
        while let [a, b, ..] = rest
            && returns_to(a, b)
        {
            rest = &rest[1..];
        }
        let mut intact = count + 1 - rest.len();
        let mut index = usize::from(self.frames[intact - 1].last_fp_check);
        while index != 0 {
            let (caller, callee) = (&self.frames[index - 1], &self.frames[index]);
            if word(callee.checked_fp_at(caller)) != caller.fp {
                intact = index;
            }
            index = caller.last_fp_check.into();
        }
        intact
    }

    /// Puts the fresh frames behind the `kept` ones. Returns how many frames are the same as in the last walk.
    #[cfg_attr(not(unoptimized), inline(always))]
    fn graft(&mut self, kept: usize, fresh: usize) -> usize {
        let (frames, unwound) = self.frames.split_at_mut(self.frames.len() / 2);
        let (frames, fresh) = (&mut frames[..kept + fresh], unwound[..fresh].iter().rev());
        let (outer, inner) = frames.split_at_mut(kept);
        let remembered = inner.iter().take(self.len - kept);
        let same = kept + remembered.zip(fresh.clone()).take_while(|(old, new)| old.code == new.code).count();
        let (mut needs_fp, mut last_fp_check) = outer.last().map_or((false, 0), |it| (it.needs_fp, it.last_fp_check));
        for (index, (frame, &Frame { code, sp, fp, rule, .. })) in inner.iter_mut().zip(fresh).enumerate() {
            let mut check_fp = 0;
            if needs_fp && rule.saved_fp() != 0 {
                check_fp = (rule.saved_fp().saturating_sub(rule.saved_ra()) / 8) as u8;
                needs_fp = false;
                last_fp_check = if check_fp == 0 { last_fp_check } else { (kept + index) as u16 };
            }
            needs_fp |= rule.is(Kind::Fp);
            *frame = Frame { code, sp, fp, rule, needs_fp, check_fp, last_fp_check };
        }
        self.len = frames.len();
        same
    }

    /// How many frames, from the root, a later walk may take over. The first `kept` are among them.
    fn count_reusable(&self, kept: usize, memory: &impl Memory) -> usize {
        let frames = self.frames();
        let is_reusable = |&index: &usize| {
            let Frame { code, sp, rule, .. } = frames[index];
            let is_plain = match index.checked_sub(1) {
                None => rule.is(Kind::Root),
                Some(caller) => (rule.is(Kind::Sp) || rule.is(Kind::Fp)) && saves_within(rule, sp, frames[caller].sp),
            };
            // The same address may be another library's by the next walk.
            is_plain && code < RELATIVE && memory.is_on_own_stack(sp)
        };
        kept + (kept..frames.len()).take_while(is_reusable).count()
    }
}
