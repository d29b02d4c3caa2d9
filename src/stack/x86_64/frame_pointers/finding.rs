//! What following a piece of code has shown about its frame.

/// Offsets count from `rsp` at the place in question, and lead to the return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    /// The code goes on to take its frame down through `rbp`.
    Framed {
        calls_first: bool,
    },
    /// It returns without making a call. The caller's `rbp` is saved that far below the return address or, for 0, is
    /// still in its register.
    Returns {
        offset: u32,
        saved_fp: u16,
    },
    /// It restores `rbp` from just below the return address, and returns. The offset is in doubt, as there is a call on
    /// the way, which may pop arguments or never return.
    ReturnsAfterCall {
        offset: u32,
    },
    /// It is about to point `rbp` just below the return address, as a prologue does after saving it there.
    SetsUpFrame {
        offset: u32,
    },
    /// All paths end in indirect jumps or traps, and none makes a call or uses the stack. It has no frame if those
    /// jumps leave the function.
    JumpsAway,
    /// It may keep its return address in a register, or data in `rbp`.
    Irregular,
    /// A function's entry leads to the place, with `rbp` as its frame pointer. `depth` is how far `rsp` is then below
    /// `rbp`, if that is certain.
    Entered {
        depth: Option<u32>,
    },
    Nothing,
}

impl Finding {
    pub(crate) fn pack(self) -> u64 {
        let (kind, large, small) = match self {
            Self::Nothing => (0, 0, 0),
            Self::Framed { calls_first } => (1, 0, calls_first.into()),
            Self::Returns { offset, saved_fp } => (2, offset, saved_fp),
            Self::ReturnsAfterCall { offset } => (3, offset, 0),
            Self::SetsUpFrame { offset } => (4, offset, 0),
            Self::JumpsAway => (5, 0, 0),
            Self::Irregular => (6, 0, 0),
            Self::Entered { depth } => (7, depth.unwrap_or(0), depth.is_some().into()),
        };
        u64::from(large) << 32 | u64::from(small) << 16 | kind
    }

    pub(crate) fn unpack(word: u64) -> Self {
        let (large, small) = ((word >> 32) as u32, (word >> 16) as u16);
        match word as u16 {
            1 => Self::Framed { calls_first: small != 0 },
            2 => Self::Returns { offset: large, saved_fp: small },
            3 => Self::ReturnsAfterCall { offset: large },
            4 => Self::SetsUpFrame { offset: large },
            5 => Self::JumpsAway,
            6 => Self::Irregular,
            7 => Self::Entered { depth: (small != 0).then_some(large) },
            _ => Self::Nothing,
        }
    }
}
