//! A rule's bits above its kind.
//!
//! | Bits | |
//! |---|---|
//! | 2 | what is saved: the return address alone, or with `fp` one or two words below it; or `fp` alone |
//! | 1 | whether its place counts up from the base register, as suits GCC, or down from the CFA, as suits LLVM |
//! | 6 | that place, in words |
//! | 16 | the CFA's offset, in words |

use crate::stack::rule::{Kind, Rule};

/// A frame, in full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Layout {
    /// `Sp`, `Fp` or `Root`.
    pub(super) kind: Kind,
    pub(super) offset: u64,
    /// How far below the CFA each is saved; 0 if it is still in its register.
    pub(super) saved_ra: u64,
    pub(super) saved_fp: u64,
}

const FP_ALONE: u32 = 3;
const FROM_BASE: u32 = 1 << 5;

impl Layout {
    /// For code that has saved nothing, and taken `offset` bytes of stack.
    pub(super) fn leaf(offset: u64) -> Self {
        Self { kind: Kind::Sp, offset, saved_ra: 0, saved_fp: 0 }
    }

    pub(super) fn rule(self) -> Rule {
        self.pack().unwrap_or(Rule::of(Kind::General))
    }

    fn pack(self) -> Option<Rule> {
        let words =
            |bytes: u64, bits: u32| (bytes.is_multiple_of(8) && bytes / 8 < 1 << bits).then_some(bytes as u32 / 8);
        let (what, below_cfa) = match (self.saved_ra, self.saved_fp) {
            (ra, 0) => (0, ra),
            (0, fp) => (FP_ALONE, fp),
            (ra, fp) => (words(fp.checked_sub(ra)?, 2).filter(|gap| (1..FP_ALONE).contains(gap))?, ra),
        };
        let place = match words(below_cfa, 6) {
            Some(place) => place << 6,
            None => words(self.offset.checked_sub(below_cfa)?, 6)? << 6 | FROM_BASE,
        };
        Some(Rule(self.kind as u32 | what << 3 | place | words(self.offset, 16)? << 12))
    }
}

impl Rule {
    #[inline(always)]
    pub(in super::super) fn offset(self) -> u64 {
        u64::from(self.0 >> 12) * 8
    }

    #[inline(always)]
    fn below_cfa(self) -> u64 {
        let place = u64::from(self.0 >> 6 & 0x3f) * 8;
        // It may wrap for a kind of rule whose bits mean something else, and then goes unused.
        if self.0 & FROM_BASE == 0 { place } else { self.offset().wrapping_sub(place) }
    }

    /// How far below the CFA the return address is saved; 0 if it is in the link register.
    #[inline(always)]
    pub(in super::super) fn saved_ra(self) -> u64 {
        if self.0 >> 3 & 3 == FP_ALONE { 0 } else { self.below_cfa() }
    }

    #[inline(always)]
    pub(in super::super) fn saved_fp(self) -> u64 {
        match self.0 >> 3 & 3 {
            0 => 0,
            FP_ALONE => self.below_cfa(),
            gap => self.below_cfa().wrapping_add(u64::from(gap) * 8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout((kind, offset, saved_ra, saved_fp): (Kind, u64, u64, u64)) -> Layout {
        Layout { kind, offset, saved_ra, saved_fp }
    }

    #[test]
    fn the_frames_of_both_compilers_fit_in_a_rule() {
        let frames = [
            (Kind::Sp, 0, 0, 0),
            (Kind::Fp, 24, 8, 16),
            (Kind::Sp, 4128, 16, 32),
            (Kind::Sp, 4112, 0, 16),
            (Kind::Sp, 16, 16, 0),
            (Kind::Sp, 500_000, 499_960, 499_968),
        ];
        for frame in frames {
            let rule = layout(frame).rule();
            assert_eq!((rule.kind(), rule.offset(), rule.saved_ra(), rule.saved_fp()), frame);
            assert!(rule.0 < 1 << 28);
        }
    }

    #[test]
    fn other_frames_are_general() {
        for (offset, saved_ra, saved_fp) in [(1 << 19, 8, 16), (4096, 2048, 2056), (32, 16, 8), (48, 8, 32), (20, 8, 0)]
        {
            assert_eq!(layout((Kind::Sp, offset, saved_ra, saved_fp)).rule(), Rule::of(Kind::General));
        }
    }
}
