//! What following a piece of code has shown about its frame.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    Returns(Frame),
    Nothing,
}

/// The register that a place on the stack counts from, as it is where the search begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Base {
    Sp,
    Fp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Frame {
    /// The caller's `sp`, the CFA, lies `offset` above that register.
    pub(super) base: Base,
    pub(super) offset: u32,
    /// How far below the CFA the return address is saved; 0 if it is in the link register.
    pub(super) saved_ra: u32,
    /// Whether the caller's `fp` is saved just below the return address. Otherwise it is in its register.
    pub(super) has_saved_fp: bool,
    /// Whether `fp` must point to those two. In a prologue it does not yet.
    pub(super) is_linked: bool,
    /// Whether `sp` may move unseen on the way to the return, so that only `fp` can confirm the offset.
    pub(super) is_in_doubt: bool,
}

/// Both distances fit in this many bits.
pub(super) const DISTANCE_BITS: u32 = 28;

impl Finding {
    pub(crate) fn pack(self) -> u64 {
        let Self::Returns(frame) = self else { return 0 };
        let flags = [true, frame.base == Base::Fp, frame.has_saved_fp, frame.is_linked, frame.is_in_doubt];
        let distances = u64::from(frame.offset) << DISTANCE_BITS | u64::from(frame.saved_ra);
        flags.into_iter().fold(distances, |word, flag| word << 1 | u64::from(flag))
    }

    pub(crate) fn unpack(word: u64) -> Self {
        let [returns, is_from_fp, has_saved_fp, is_linked, is_in_doubt] = [16, 8, 4, 2, 1].map(|bit| word & bit != 0);
        let [offset, saved_ra] = [5 + DISTANCE_BITS, 5].map(|shift| (word >> shift) as u32 % (1 << DISTANCE_BITS));
        let base = if is_from_fp { Base::Fp } else { Base::Sp };
        let frame = Frame { base, offset, saved_ra, has_saved_fp, is_linked, is_in_doubt };
        if returns { Self::Returns(frame) } else { Self::Nothing }
    }
}
