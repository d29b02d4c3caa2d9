//! Decodes the few instructions that make calls and frames.

pub(super) const FP: u8 = 29;
pub(super) const LR: u8 = 30;
pub(super) const SP: u8 = 31;

/// Distances are in bytes from the instruction, and registers go by number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Instruction {
    Call(i64),
    CallIndirect,
    Jump(i64),
    JumpIndirect(u8),
    /// A conditional jump.
    Branch(i64),
    Return,
    /// `add`, `sub` or `mov`, with a constant.
    Add {
        to: u8,
        from: u8,
        amount: i64,
    },
    /// `and sp, from, #-alignment`
    Align {
        from: u8,
        alignment: u64,
    },
    /// `adrp`: a register is set to the start of a 4 KiB page, that far from this one's.
    Page {
        to: u8,
        distance: i64,
    },
    /// A load or store of one or two registers at `base + offset`, after which `base` has moved by `moves`. Only whole
    /// general registers are named.
    Transfer {
        is_load: bool,
        registers: [Option<u8>; 2],
        base: u8,
        offset: i64,
        moves: i64,
    },
    /// `nop`, `bti`, and the signing and checking of addresses.
    Hint,
    /// Any other calculation of `sp`.
    MovesSp,
    Other,
}

pub(super) fn decode(word: u32) -> Instruction {
    use Instruction::*;
    let field = |at: u32, bits: u32| word >> at & ((1 << bits) - 1);
    let signed = |at: u32, bits: u32| i64::from((word << (32 - at - bits)) as i32 >> (32 - bits));
    let is = |mask: u32, value: u32| word & mask == value;
    let (first, second) = (field(0, 5) as u8, field(5, 5) as u8);
    let is_general = field(26, 1) == 0;
    let transfer = |is_whole: bool, other: Option<u8>, offset: i64, (before, after): (bool, bool)| Transfer {
        is_load: field(22, 1) == 1,
        registers: if is_whole { [Some(first), other] } else { [None; 2] },
        base: second,
        offset: if after { 0 } else { offset },
        moves: if before || after { offset } else { 0 },
    };
    match () {
        _ if is(0xfc00_0000, 0x9400_0000) => Call(signed(0, 26) * 4),
        _ if is(0xfc00_0000, 0x1400_0000) => Jump(signed(0, 26) * 4),
        // These three with or without pointer authentication.
        _ if is(0xfeff_f000, 0xd63f_0000) => CallIndirect,
        _ if is(0xfeff_f000, 0xd61f_0000) => JumpIndirect(second),
        _ if is(0xffff_f000, 0xd65f_0000) => {
            if second >= LR {
                Return
            } else {
                JumpIndirect(second)
            }
        }
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Branch(signed(5, 19) * 4),
        _ if is(0x7e00_0000, 0x3600_0000) => Branch(signed(5, 14) * 4),
        _ if is(0xffff_f01f, 0xd503_201f) => Hint,
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = i64::from(field(10, 12)) << (12 * field(22, 1));
            Add { to: first, from: second, amount: if field(30, 1) == 1 { -amount } else { amount } }
        }
        _ if is(0xffc0_001f, 0x9240_001f) && field(16, 6) == field(10, 6) + 1 => {
            Align { from: second, alignment: 1 << (64 - field(16, 6)) }
        }
        _ if is(0x9f00_0000, 0x9000_0000) => {
            Page { to: first, distance: (signed(5, 19) << 2 | i64::from(field(29, 2))) << 12 }
        }
        // A pair.
        _ if is(0x3a00_0000, 0x2800_0000) => {
            let size = if is_general { 4 << field(31, 1) } else { 4 << field(30, 2) };
            let indexing = (field(23, 2) == 3, field(23, 2) == 1);
            transfer(is_general && size == 8, Some(field(10, 5) as u8), signed(15, 7) * size, indexing)
        }
        // One register, at a small signed offset.
        _ if is(0x3b20_0000, 0x3800_0000) => {
            transfer(is(0xc480_0000, 0xc000_0000), None, signed(12, 9), (field(10, 2) == 3, field(10, 2) == 1))
        }
        _ if is(0xff80_0000, 0xf900_0000) => transfer(true, None, i64::from(field(10, 12)) * 8, (false, false)),
        // A transfer of vector registers or memory tags that moves `sp` on.
        _ if is(0xbe80_03e0, 0x0c80_03e0) || is(0xff20_07e0, 0xd920_07e0) => MovesSp,
        // With a register, with a mask, or with the length of a vector.
        _ if is(0xbfe0_001f, 0x8b20_001f) || is(0xff80_001f, 0x9200_001f) || is(0xffa0_f01f, 0x0420_501f) => MovesSp,
        _ => Other,
    }
}

/// Whether an [`Other`](Instruction::Other) is `udf`, `brk` or `hlt`.
pub(super) fn is_trap(word: u32) -> bool {
    word >> 16 == 0 || matches!(word >> 21, 0x6a1 | 0x6a2)
}

/// The general register that an [`Other`](Instruction::Other) may write. All name it in their lowest bits.
pub(super) fn register_overwritten_by(word: u32) -> Option<u8> {
    // `fmov` and `umov` can move from a vector register to a general one.
    let is_to_general = word & 0xffff_fc00 == 0x9e66_0000 || word & 0xbfe0_fc00 == 0x0e00_3c00;
    let is_for_vectors = word >> 26 & 3 == 3 && !is_to_general;
    (!is_for_vectors).then_some(word as u8 % 32)
}

/// The machine code of some lines of assembly, for tests.
#[cfg(test)]
macro_rules! assemble {
    ($($line:literal),* $(,)?) => {{
        let (start, end): (*const u32, *const u32);
        // SAFETY: the lines are jumped over, and lie between the two labels.
        unsafe {
            std::arch::asm!(
                "adr {start}, 88f", "adr {end}, 99f", "b 99f", "88:", $($line,)* "99:",
                start = out(reg) start, end = out(reg) end,
            );
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}

#[cfg(test)]
pub(super) use assemble;

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    #[test]
    fn what_the_assembler_writes_is_read_back() {
        let transfer = |is_load, registers, base, offset, moves| Transfer { is_load, registers, base, offset, moves };
        let cases = [
            (assemble!("bl .-8"), Call(-8)),
            (assemble!("blr x3"), CallIndirect),
            (assemble!("b .+4096"), Jump(4096)),
            (assemble!("br x17"), JumpIndirect(17)),
            (assemble!("b.ne .-12"), Branch(-12)),
            (assemble!("cbz w1, .+8"), Branch(8)),
            (assemble!("tbnz x1, #40, .-4"), Branch(-4)),
            (assemble!("ret"), Return),
            (assemble!("ret x9"), JumpIndirect(9)),
            (assemble!("hint #25"), Hint),
            (assemble!("mov x29, sp"), Add { to: FP, from: SP, amount: 0 }),
            (assemble!("sub sp, sp, #3, lsl #12"), Add { to: SP, from: SP, amount: -12288 }),
            (assemble!("and sp, x9, #-256"), Align { from: 9, alignment: 256 }),
            (assemble!("stp x29, x30, [sp, #-48]!"), transfer(false, [Some(FP), Some(LR)], SP, -48, -48)),
            (assemble!("ldp x29, x30, [sp], #32"), transfer(true, [Some(FP), Some(LR)], SP, 0, 32)),
            (assemble!("stp q0, q1, [sp, #-64]!"), transfer(false, [None; 2], SP, -64, -64)),
            (assemble!("str d8, [sp, #-32]!"), transfer(false, [None; 2], SP, -32, -32)),
            (assemble!("ldr x30, [sp], #16"), transfer(true, [Some(LR), None], SP, 0, 16)),
            (assemble!("ldr x17, [x16, #4088]"), transfer(true, [Some(17), None], 16, 4088, 0)),
            (assemble!("sub sp, sp, x12"), MovesSp),
            (assemble!("ld1 {{v0.2d}}, [sp], #16"), MovesSp),
            (assemble!(".arch_extension memtag", "st2g sp, [sp], #32"), MovesSp),
            (assemble!("cmp sp, #16"), Other),
            (assemble!("and xzr, x1, x2"), Other),
        ];
        for (code, instruction) in cases {
            assert_eq!(decode(code[0]), instruction, "{:#x}", code[0]);
        }
    }
}
