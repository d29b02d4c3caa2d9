//! Unwinding on aarch64, where a function keeps its return address in the link register until it makes a call, and
//! then saves it anywhere in its frame, perhaps signed.

mod calls;
mod derive;
mod frame_pointers;
mod instruction;
mod lost_registers;
mod memo;
mod packing;
mod prologue;
mod untabled;

pub(super) use frame_pointers::{Finding, Question, search, step_without_tables};
pub(super) use lost_registers::{Findings, step_with_lost_registers};
pub(super) use untabled::{recognise, returns_from_signal};

use super::Memory;
use super::cfi::Function;
use super::modules::Placed;
use super::rule::{Kind, Rule};
use super::step::caller_at;
use crate::os::cpu::Registers;

pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

pub(super) const SP: gimli::Register = gimli::AArch64::SP;
pub(super) const FP: gimli::Register = gimli::AArch64::X29;
pub(super) const RA: gimli::Register = gimli::AArch64::X30;

pub(super) const WITH_MUSL: &str =
    "many stacks end in the C library, also those of blocked threads: musl has no unwind tables";

/// The caller's registers, for a frame whose layout fits in no rule.
pub(super) fn unusual_step(at: Registers, _: Rule, memory: &mut impl Memory) -> Option<Registers> {
    let mut layout = None;
    memory.with_room(&mut |memory| {
        let module = Placed::at(at.pc, memory);
        layout = module.and_then(|module| Function::at(&memory.tables(&module)?, at.pc)?.layout(at.pc));
    });
    let layout = layout?;
    let cfa = if layout.kind == Kind::Fp { at.fp } else { at.sp }.wrapping_add(layout.offset);
    caller_at(cfa, at, layout.saved_ra, layout.saved_fp, memory).filter(|caller| caller.sp > at.sp)
}
