//! Frames that keep their caller's stack pointer in memory.
//!
//! The first frame on a coroutine's stack is one, as the coroutine may be resumed from anywhere. So is hand-written
//! assembly that realigns its stack.

use gimli::{CfaRule, Operation, RegisterRule, UnwindTableRow};

use super::cfi::{Function, OnStack};
use super::rule::{Kind, Rule};
use super::step::caller_at;
use super::{Memory, arch};
use crate::os::cpu::Registers;

/// CFA = `*(base + slot) + addend`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Indirect {
    /// Otherwise the base is `sp`.
    pub(super) is_from_fp: bool,
    slot: u64,
    addend: u64,
    /// How far below the CFA each is saved; 0 if it is still in its register.
    saved_ra: u64,
    saved_fp: u64,
}

/// Above its kind, a rule has a bit for the base. Then come the four numbers, in words: the lowest bit and the width of each.
const FROM_FP: u32 = 1 << 3;
const FIELDS: [(u32, u32); 4] = [(4, 11), (15, 5), (20, 3), (23, 5)];

impl Indirect {
    /// `None` if `row` describes another kind of frame.
    pub(super) fn in_row(function: &Function, row: &UnwindTableRow<usize, OnStack>) -> Option<Self> {
        let CfaRule::Expression(cfa) = *row.cfa() else { return None };
        let [base, Some(Operation::Deref { size: 8, .. }), last, None, ..] = function.operations(cfa)? else {
            return None;
        };
        let (base, slot) = match base? {
            Operation::RegisterOffset { register, offset, .. } => (register, offset.try_into().ok()?),
            // DWARF does not allow this here, but unwinders accept it, and Wasmtime's fibers rely on that.
            Operation::Register { register } => (register, 0),
            _ => return None,
        };
        let addend = match last {
            Some(Operation::PlusConstant { value }) => value,
            Some(_) => return None,
            None => 0,
        };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset @ ..0)) => Some(offset.unsigned_abs()),
            Some(_) => None,
        };
        let (saved_ra, saved_fp) = (saved(arch::RA).filter(|&below| below != 0)?, saved(arch::FP)?);
        let is_from_fp = base == arch::FP;
        (is_from_fp || base == arch::SP).then_some(Self { is_from_fp, slot, addend, saved_ra, saved_fp })
    }

    /// `None` if a number does not fit.
    pub(super) fn pack(self) -> Option<Rule> {
        let mut rule = Kind::Indirect as u32 | if self.is_from_fp { FROM_FP } else { 0 };
        for (bytes, (lowest, width)) in [self.slot, self.addend, self.saved_ra, self.saved_fp].into_iter().zip(FIELDS) {
            if !bytes.is_multiple_of(8) || bytes / 8 >= 1 << width {
                return None;
            }
            rule |= (bytes as u32 / 8) << lowest;
        }
        Some(Rule(rule))
    }

    pub(super) fn unpack(rule: Rule) -> Self {
        let [slot, addend, saved_ra, saved_fp] =
            FIELDS.map(|(lowest, width)| u64::from((rule.0 >> lowest) % (1 << width)) * 8);
        Self { is_from_fp: rule.0 & FROM_FP != 0, slot, addend, saved_ra, saved_fp }
    }

    /// The caller's registers. It may be on another stack, above or below this one.
    pub(super) fn step(self, at: Registers, memory: &mut impl Memory) -> Option<Registers> {
        let base = if self.is_from_fp { at.fp } else { at.sp };
        let cfa = memory.word(base.wrapping_add(self.slot))?.wrapping_add(self.addend);
        caller_at(cfa, at, self.saved_ra, self.saved_fp, memory).filter(|caller| caller.sp != at.sp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_holds_each_number_up_to_its_limit() {
        let largest = Indirect { is_from_fp: true, slot: 16_376, addend: 248, saved_ra: 56, saved_fp: 248 };
        for frame in [largest, Indirect { is_from_fp: false, slot: 8, addend: 160, saved_ra: 24, saved_fp: 0 }] {
            let rule = frame.pack().unwrap();
            assert!(rule.is(Kind::Indirect) && rule.0 < 1 << 28);
            assert_eq!(Indirect::unpack(rule), frame);
        }
        assert_eq!([16_384, 4].map(|slot| Indirect { slot, ..largest }.pack()), [None; 2]);
    }
}
