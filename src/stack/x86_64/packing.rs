//! A rule's bits above its kind: 8 of saved-`fp` position and 17 of offset, both in words.

use crate::stack::rule::{Kind, Rule};

impl Rule {
    /// For code that has not touched the stack since it was called.
    pub(super) const LEAF: Self = Self(Kind::Sp as u32 | 1 << 11);

    /// `saved_fp` is how far below the CFA the caller's `fp` is saved; 0 if it is unchanged.
    pub(super) fn new(kind: Kind, offset: i64, saved_fp: i64) -> Option<Self> {
        let words = |bytes: i64, bits: u32| u32::try_from(bytes / 8).ok().filter(|n| bytes % 8 == 0 && *n < 1 << bits);
        Some(Self(kind as u32 | words(saved_fp, 8)? << 3 | words(offset, 17)? << 11))
    }

    #[inline(always)]
    pub(in super::super) fn offset(self) -> u64 {
        u64::from(self.0 >> 11) * 8
    }

    #[inline(always)]
    pub(in super::super) fn saved_fp(self) -> u64 {
        u64::from(self.0 >> 3 & 0xff) * 8
    }

    /// How far below the CFA the return address is saved.
    #[inline(always)]
    pub(in super::super) fn saved_ra(self) -> u64 {
        8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_do_not_fit_make_no_rule() {
        for (offset, saved_fp) in [(1 << 20, 0), (-8, 0), (12, 0), (16, 2048), (16, -16)] {
            assert_eq!(Rule::new(Kind::Sp, offset, saved_fp), None);
        }
    }
}
