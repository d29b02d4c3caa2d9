//! Steps from code that has no unwind tables, but may keep a frame pointer: that of a JIT, of Go, or written by hand.
//!
//! Such code saves `rbp` just below its return address, and points `rbp` to that pair, its *frame record*. But in a
//! prologue, an epilogue or a function without a frame, `rbp` points to an outer function's record, and following it
//! would silently skip a frame. In other code it is mere data. So a step needs one of three kinds of evidence:
//!
//! 1. The code from `pc` on shows how the function returns ([`search`]).
//! 2. The record's return address follows a call to a function that sets up a frame and then gets to `pc`.
//! 3. The code gives no cause for doubt, and no other return address lies between `rsp` and the record.
//!
//! In each case the return address must follow a call. Without evidence, the stack is cut.

mod finding;
mod path;
mod return_address;
mod search;

pub(crate) use finding::Finding;
use return_address::{Origin, Surroundings};
pub(crate) use search::{Question, search};

use crate::buffer::wire::Cut;
use crate::os::cpu::Registers;
use crate::stack::findings::{self, LINE};
use crate::stack::rule::Rule;
use crate::stack::step::{Halt, look_up};
use crate::stack::{Memory, UNKNOWN_FP};

/// A record that is further from `rsp` is taken to be on another stack.
const LARGEST_FRAME: u64 = 1 << 20;

/// The largest frame that is searched for return addresses. Each pointer in it costs system calls.
const LARGEST_SEARCHED_FRAME: u64 = 512;

/// How far before `pc` a prologue is looked for.
const FURTHEST_PROLOGUE: usize = 8 << 10;

/// The caller's registers; `None` at the root of a goroutine.
pub(in super::super) fn step_without_tables(
    at: Registers,
    _link: Option<u64>,
    halt: Halt,
    memory: &mut impl Memory,
) -> Result<Option<Registers>, Cut> {
    let next = at.pc + 1;
    if at.fp == 0 && halt != Halt::Interrupted && Surroundings::of(next, memory).origin() == Some(Origin::Goroutine) {
        return Ok(None);
    }
    let (pc, follows_call) = match halt {
        Halt::Interrupted => (at.pc, false),
        Halt::Leaf => match Surroundings::of(next, memory) {
            code if code.follows_system_call() => (next, false),
            code if code.origin().is_some() => (next, true),
            _ => (at.pc, false),
        },
        Halt::CallsLeaf | Halt::Calls => (next, true),
    };
    let mut frame = UntabledFrame { pc, sp: at.sp, fp: at.fp, halt, memory };
    frame.caller(follows_call).map(Some).ok_or(Cut::NoUnwindInfo)
}

struct UntabledFrame<'a, M> {
    /// The instruction that it will run next.
    pc: u64,
    sp: u64,
    fp: u64,
    halt: Halt,
    memory: &'a mut M,
}

impl<M: Memory> UntabledFrame<'_, M> {
    fn caller(&mut self, follows_call: bool) -> Option<Registers> {
        let finding = findings::answer(Question::Exit { pc: self.pc, follows_call }, self.memory)?;
        if !M::KNOWS_REGISTERS && self.fp == UNKNOWN_FP {
            self.fp = self.expected_fp(finding).unwrap_or(UNKNOWN_FP);
        }
        self.by_exit(finding).or_else(|| self.by_entry()).or_else(|| self.by_stack(finding))
    }

    /// The first kind of evidence.
    fn by_exit(&mut self, finding: Finding) -> Option<Registers> {
        match finding {
            Finding::Framed { calls_first } => {
                if !self.is_fp_within(LARGEST_FRAME) {
                    return None;
                }
                // V8's baseline code calls a helper that sets up its frame. Until then, its return address is on top.
                // Elsewhere such a word is stale, which the function's own prologue can show.
                let may_be_early =
                    self.halt != Halt::Calls && return_address::lies_at(self.sp, self.memory).unwrap_or(calls_first);
                if may_be_early && self.expected_fp(finding) != Some(self.fp) {
                    return None;
                }
                self.caller_at(self.fp.checked_add(8)?, 8)
            }
            Finding::Returns { offset, saved_fp } => self.caller_at(self.above_sp(offset), saved_fp.into()),
            Finding::ReturnsAfterCall { offset } if self.fp == self.above_sp(offset - 8) => {
                self.caller_at(self.above_sp(offset), 8)
            }
            Finding::SetsUpFrame { offset } if self.memory.word(self.above_sp(offset - 8))? == self.fp => {
                self.caller_at(self.above_sp(offset), 0)
            }
            _ => None,
        }
    }

    /// The second kind. It also holds if the function has moved to another stack.
    fn by_entry(&mut self) -> Option<Registers> {
        let (caller, Origin::DirectCall(entry)) = self.possible_record()? else { return None };
        let finding = findings::answer(Question::Entry { entry, pc: self.pc }, self.memory)?;
        let Finding::Entered { depth } = finding else { return None };
        depth.is_none_or(|depth| self.fp == self.above_sp(depth)).then_some(caller)
    }

    /// The third kind. If the function has no frame, its own return address lies below the record.
    fn by_stack(&mut self, finding: Finding) -> Option<Registers> {
        if finding == Finding::JumpsAway && return_address::lies_at(self.sp, self.memory)? {
            return self.caller_at(self.sp, 0);
        }
        if !matches!(finding, Finding::JumpsAway | Finding::Nothing) || !self.is_fp_within(LARGEST_SEARCHED_FRAME) {
            return None;
        }
        let (caller, origin) = self.possible_record()?;
        // Then the record is that of a function which has tables.
        if let Origin::DirectCall(callee) = origin
            && look_up(callee, &mut None, self.memory).1 != Rule::UNTABLED
        {
            return None;
        }
        for place in (self.sp..self.fp).step_by(8) {
            if return_address::lies_at(place, self.memory)? {
                return None;
            }
        }
        Some(caller)
    }

    /// Where the code says that the record is. The `rbp` of a blocked thread is not known unless a callee has saved it.
    fn expected_fp(&mut self, finding: Finding) -> Option<u64> {
        let depth = match finding {
            Finding::ReturnsAfterCall { offset } => offset - 8,
            Finding::Framed { .. } | Finding::Nothing => {
                let entry = self.nearest_prologue()?;
                let finding = findings::answer(Question::Entry { entry, pc: self.pc }, self.memory)?;
                let Finding::Entered { depth } = finding else { return None };
                depth?
            }
            _ => return None,
        };
        Some(self.above_sp(depth))
    }

    /// The last `push rbp; mov rbp, rsp` before `pc`.
    fn nearest_prologue(&mut self) -> Option<u64> {
        let (mut line, mut following) = ([0; LINE], [0; 4]);
        let mut end = self.pc;
        for _ in 0..FURTHEST_PROLOGUE / LINE {
            let start = end.checked_sub(1)? & !(LINE as u64 - 1);
            let bytes = &mut line[..(end - start) as usize];
            if !self.memory.copy_code(start, bytes) {
                return None;
            }
            for (offset, &byte) in bytes.iter().enumerate().rev() {
                following = [byte, following[0], following[1], following[2]];
                if matches!(&following, b"\x55\x48\x89\xe5" | b"\x55\x48\x8b\xec") {
                    return Some(start + offset as u64);
                }
            }
            end = start;
        }
        None
    }

    fn above_sp(&self, offset: u32) -> u64 {
        self.sp.wrapping_add(offset.into())
    }

    fn is_fp_within(&self, size: u64) -> bool {
        self.fp.checked_sub(self.sp).is_some_and(|distance| distance <= size)
    }

    /// The caller and what has called from there, if `rbp`, which may be anything, points to what looks like a record.
    fn possible_record(&mut self) -> Option<(Registers, Origin)> {
        if !self.fp.is_multiple_of(8) {
            return None;
        }
        let place = self.fp.checked_add(8)?;
        let [fp, address] = [any_word(self.fp, self.memory)?, any_word(place, self.memory)?];
        let origin = Surroundings::of_any(address, self.memory)?.origin()?;
        Some((Registers::new(address - 1, place + 8, fp), origin))
    }

    /// The return address lies at `place`, and the caller's `rbp` that far below it or, for 0, in its register.
    fn caller_at(&mut self, place: u64, saved_fp: u64) -> Option<Registers> {
        if !place.is_multiple_of(8) {
            return None;
        }
        let fp = if saved_fp == 0 { self.fp } else { self.memory.word(place.wrapping_sub(saved_fp))? };
        let address = self.memory.word(place)?;
        Surroundings::of(address, self.memory).origin()?;
        Some(Registers::new(address - 1, place.checked_add(8)?, fp))
    }
}

fn any_word(address: u64, memory: &mut impl Memory) -> Option<u64> {
    if memory.is_on_own_stack(address) {
        return memory.word(address);
    }
    let mut bytes = [0; 8];
    memory.peek(address, &mut bytes)?.then(|| u64::from_ne_bytes(bytes))
}
