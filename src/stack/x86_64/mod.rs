//! Unwinding on x86-64, where a call leaves the return address just below the CFA.

mod derive;
mod frame_pointers;
mod general;
mod instruction;
mod packing;
mod prologue;
mod untabled;

pub(super) use frame_pointers::{Finding, Question, search, step_without_tables};
pub(super) use untabled::{recognise, returns_from_signal};

use super::indirect::Indirect;
use super::rule::{Kind, Rule};
use super::step::{caller_at, step};
use super::{Memory, RemoteStack};
use crate::buffer::wire::Cut;
use crate::os::cpu::Registers;

pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

pub(super) const SP: gimli::Register = gimli::X86_64::RSP;
pub(super) const FP: gimli::Register = gimli::X86_64::RBP;
pub(super) const RA: gimli::Register = gimli::X86_64::RA;

pub(super) const WITH_MUSL: &str = "some stacks end in the C library: musl has no unwind tables";

/// The caller's registers, by a rule that is `Realigned` or `General`.
pub(super) fn unusual_step(at: Registers, rule: Rule, memory: &mut impl Memory) -> Option<Registers> {
    let caller = match rule.kind() {
        Kind::Realigned => {
            let (cfa, fp) = (memory.word(at.fp.wrapping_sub(rule.offset()))?, memory.word(at.fp)?);
            caller_at(cfa, Registers { fp, ..at }, 8, 0, memory)
        }
        _ => general::step(at, memory),
    };
    caller.filter(|caller| caller.sp > at.sp)
}

/// What [`step_with_lost_registers`] keeps between walks.
#[derive(Default)]
pub(super) struct Findings {}

pub(super) fn step_with_lost_registers(
    at: Registers,
    rule: Rule,
    _: &mut Findings,
    memory: &mut RemoteStack,
) -> Result<Option<Registers>, Cut> {
    let fp = match rule.kind() {
        Kind::Indirect => prologue::recover_link(at, Indirect::unpack(rule), memory),
        _ => prologue::recover_fp(at, memory),
    };
    step(Registers { fp: fp.ok_or(Cut::NoFramePointer)?, ..at }, rule, memory)
}
