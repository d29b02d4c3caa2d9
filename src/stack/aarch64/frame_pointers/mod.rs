//! Steps from code that has no unwind tables, but may keep a frame pointer: that of a JIT, of Go, or written by hand.
//!
//! Such code saves `fp` and its return address side by side, and points `fp` to that pair, its *frame record*. A record
//! may lie anywhere in its frame, so it does not tell the caller's `sp`, which the caller's unwind tables need. And in a
//! prologue, an epilogue or a function without a frame, `fp` points to an outer function's record.
//!
//! So a step follows the code to a return ([`search`]), which shows both the return address and the caller's `sp`. If
//! the function has set up a record, `fp` must point to it, and the return address must follow a call. Otherwise the
//! stack is cut.

mod finding;
mod path;
mod search;

use finding::Base;
pub(crate) use finding::Finding;
pub(crate) use search::{Question, search};

use super::instruction::{Instruction, decode};
use super::untabled::RETURN_FROM_SIGNAL;
use crate::buffer::wire::Cut;
use crate::buffer::wire::stack::RELATIVE;
use crate::os::cpu::Registers;
use crate::stack::rule::LOWEST_CODE;
use crate::stack::step::{Halt, caller_at};
use crate::stack::{Memory, UNKNOWN_FP, findings};

/// A record that is further from `sp` is taken to be on another stack.
const LARGEST_FRAME: u64 = 1 << 20;

/// The caller's registers; `None` at the root of a goroutine. `link` is the link register, if that is known.
pub(in super::super) fn step_without_tables(
    at: Registers,
    link: Option<u64>,
    _: Halt,
    memory: &mut impl Memory,
) -> Result<Option<Registers>, Cut> {
    // An instruction that was interrupted is aligned. Any other `pc` lies just before the one that runs next.
    let next = at.pc.next_multiple_of(4);
    if at.fp == 0 && next != at.pc && ends_goroutine(next, memory) {
        return Ok(None);
    }
    caller(Registers { pc: next, lr: link.unwrap_or(0), ..at }, memory).map(Some).ok_or(Cut::NoUnwindInfo)
}

fn caller(at: Registers, memory: &mut impl Memory) -> Option<Registers> {
    let Finding::Returns(frame) = findings::answer(Question { pc: at.pc }, memory)? else { return None };
    let base = match frame.base {
        Base::Sp => at.sp,
        Base::Fp => Some(at.fp).filter(|fp| fp.checked_sub(at.sp).is_some_and(|size| size <= LARGEST_FRAME))?,
    };
    let cfa = base.checked_add(frame.offset.into()).filter(|cfa| cfa.is_multiple_of(16))?;
    let saved_ra = u64::from(frame.saved_ra);
    let saved_fp = if frame.has_saved_fp { saved_ra + 8 } else { 0 };
    // The `fp` of a blocked thread is not known unless a callee has saved it.
    let is_confirmed = if at.fp == UNKNOWN_FP { !frame.is_in_doubt } else { at.fp == cfa.wrapping_sub(saved_fp) };
    if frame.is_linked && !is_confirmed {
        return None;
    }
    caller_at(cfa, at, saved_ra, saved_fp, memory).filter(|caller| is_return_address(caller.pc.wrapping_add(1), memory))
}

fn instruction_at(address: u64, memory: &mut impl Memory) -> Option<u32> {
    let mut bytes = [0; 4];
    let may_be_code = address.is_multiple_of(4) && (LOWEST_CODE..RELATIVE).contains(&address);
    (may_be_code && memory.copy_code(address, &mut bytes)).then(|| u32::from_le_bytes(bytes))
}

fn is_return_address(address: u64, memory: &mut impl Memory) -> bool {
    let before = instruction_at(address.wrapping_sub(4), memory).map(decode);
    matches!(before, Some(Instruction::Call(_) | Instruction::CallIndirect))
        || [0, 4].map(|offset| instruction_at(address.wrapping_add(offset), memory)) == RETURN_FROM_SIGNAL.map(Some)
        || ends_goroutine(address, memory)
}

/// Go starts a goroutine as if from within `runtime.goexit`, which is `mov x0, x0` and then a call.
fn ends_goroutine(address: u64, memory: &mut impl Memory) -> bool {
    instruction_at(address.wrapping_sub(4), memory) == Some(0xaa00_03e0)
        && matches!(instruction_at(address, memory).map(decode), Some(Instruction::Call(_)))
}
