//! Unwinding on aarch64, where a function keeps its return address in the link register until it makes a call, and
//! then saves it anywhere in its frame, perhaps signed.

mod calls;
mod derive;
mod instruction;
mod lost_registers;
mod memo;
mod packing;
mod prologue;
mod untabled;

pub(super) use lost_registers::{Findings, step_with_lost_registers};
pub(super) use untabled::{recognise, returns_from_signal};

use super::Memory;
use super::cfi::Function;
use super::modules::Placed;
use super::rule::{Kind, Rule};
use super::step::{Halt, caller_at};
use crate::buffer::wire::Cut;
use crate::os::cpu::Registers;

pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

pub(super) const SP: gimli::Register = gimli::AArch64::SP;
pub(super) const FP: gimli::Register = gimli::AArch64::X29;
pub(super) const RA: gimli::Register = gimli::AArch64::X30;

pub(super) const WITH_MUSL: &str =
    "stacks end in the C library, also those of blocked threads: musl has no unwind tables";

/// Frame pointers are not followed here. A frame record may lie anywhere in its frame, so it does not tell the caller's
/// `sp`, which the caller's unwind tables need.
pub(super) fn step_without_tables(_: Registers, _: Halt, _: &mut impl Memory) -> Result<Option<Registers>, Cut> {
    Err(Cut::NoUnwindInfo)
}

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
