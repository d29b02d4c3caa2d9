//! Decodes as much of an instruction as unwinding needs: its length, and what it does to `rsp`, `rbp` and the flow of
//! control.
//!
//! It knows the integer, x87, SSE and AVX instructions. Of the ways to overwrite `rbp`, it knows only the usual ones.

pub(super) const LONGEST: usize = 15;
pub(super) const RBP: u8 = 5;
const RSP: u8 = 4;

/// Distances are from the next instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    /// `None` through a register or memory.
    Call(Option<i64>),
    Jump(i64),
    /// A conditional jump.
    Branch(i64),
    /// A jump through a register or memory.
    IndirectJump,
    Return,
    /// Of this register, if it is one.
    Push(Option<u8>),
    /// Pushes `*(rsp + n)`.
    PushFromStack(i64),
    Pop(u8),
    AddToSp(i64),
    /// `rsp = rbp + n`
    SpFromFp(i64),
    /// Any other change to `rsp`.
    OverwriteSp,
    Leave,
    /// `rbp = *rbp`
    FollowFp,
    /// `rbp = rsp + n`
    FpFromSp(i64),
    /// `*(rsp + n) = rbp`
    StoreFp(i64),
    /// `rbp = *(rsp + n)`
    LoadFp(i64),
    /// Any other change to `rbp`.
    OverwriteFp,
    /// Nothing is meant to run after it.
    Trap,
    Other,
}

/// The effect and length of the instruction that `code` starts with.
pub(super) fn decode(code: &[u8]) -> Option<(Effect, usize)> {
    use Effect::*;
    let prefixes =
        code.iter().take_while(|byte| matches!(byte, 0x2e | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)).count();
    let rex = code.get(prefixes).copied().filter(|byte| byte & 0xf0 == 0x40).unwrap_or(0);
    let start = prefixes + usize::from(rex != 0);
    let full = if code[..prefixes].contains(&0x66) && rex & 8 == 0 { 2 } else { 4 };
    let (opcode, rest) = match code.get(start..)? {
        [0xc5, _, opcode, rest @ ..] => return other_in_map(1, *opcode, code, rest),
        [0xc4, map, _, opcode, rest @ ..] => return other_in_map(map & 31, *opcode, code, rest),
        [0x62, map, _, _, opcode, rest @ ..] => return other_in_map(map & 7, *opcode, code, rest),
        [0x0f, 0x38, opcode, rest @ ..] => return other_in_map(2, *opcode, code, rest),
        [0x0f, 0x3a, opcode, rest @ ..] => return other_in_map(3, *opcode, code, rest),
        [0x0f, opcode, rest @ ..] => (0xf00 | u16::from(*opcode), rest),
        [opcode, rest @ ..] => (u16::from(*opcode), rest),
        [] => return None,
    };
    let modrm = rest.first().copied().unwrap_or(0);
    let (group, low) = (modrm >> 3 & 7, opcode as u8 & 7 | (rex & 1) << 3);
    let (has_operand, immediate) = match opcode {
        ..0x40 => *[(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, full)].get(opcode as usize & 7)?,
        0x50..=0x5f
        | 0x90..=0x99
        | 0x9b..=0x9f
        | 0xa4..=0xa7
        | 0xaa..=0xaf
        | 0xc3
        | 0xc9
        | 0xcc
        | 0xf4
        | 0xfc
        | 0xfd => (false, 0),
        0xf05 | 0xf0b | 0xf31 | 0xfa2 | 0xfc8..=0xfcf => (false, 0),
        0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xeb => (false, 1),
        0xc2 => (false, 2),
        0x68 | 0xa9 => (false, full),
        0xa0..=0xa3 => (false, 8),
        0xb8..=0xbf => (false, if rex & 8 != 0 { 8 } else { full }),
        0xe8 | 0xe9 | 0xf80..=0xf8f => (false, 4),
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 | 0xf70..=0xf73 | 0xfa4 | 0xfac | 0xfba | 0xfc2 | 0xfc4..=0xfc6 => {
            (true, 1)
        }
        0x69 | 0x81 | 0xc7 => (true, full),
        0xf6 | 0xf7 if group == 0 => (true, if opcode == 0xf6 { 1 } else { full }),
        0x63 | 0x84..=0x8b | 0x8d | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff => (true, 0),
        0x8f if group == 0 => (true, 0),
        0xf01 | 0xf0d | 0xfc3 | 0xfc7 => (true, 0),
        0xf10..=0xf1f | 0xf28..=0xf2f | 0xf40..=0xf6f | 0xf74..=0xf76 | 0xf7e | 0xf7f | 0xf90..=0xf9f => (true, 0),
        0xfa3 | 0xfa5 | 0xfab | 0xfad..=0xfb1 | 0xfb3 | 0xfb6..=0xfb8 | 0xfbb..=0xfc1 | 0xfd0..=0xffe => (true, 0),
        _ => return None,
    };
    let operand = if has_operand { operand_len(rest)? } else { 0 };
    let number = signed(rest.get(operand..operand + immediate)?);
    let register = group | (rex & 4) << 1;
    let operand_register = (modrm >> 6 == 3).then_some(modrm & 7 | (rex & 1) << 3);
    let written = match (opcode, group) {
        (0x81 | 0x83, 7) => None,
        (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x81 | 0x83 | 0x89 | 0xc1 | 0xc7 | 0xd1 | 0xd3 | 0xff, _) => {
            operand_register
        }
        (0x87, _) if matches!(operand_register, Some(RSP | RBP)) => operand_register,
        (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x63 | 0x69 | 0x6b | 0x87 | 0x8b | 0x8d, _) => Some(register),
        (0xf40..=0xf4f | 0xfaf | 0xfb6 | 0xfb7 | 0xfbe | 0xfbf, _) => Some(register),
        (0x58..=0x5f | 0xb8..=0xbf, _) => Some(low),
        _ => None,
    };
    let otherwise = match written {
        Some(RSP) => OverwriteSp,
        Some(RBP) => OverwriteFp,
        _ => Other,
    };
    let effect = match (opcode, group) {
        (0xe8, _) => Call(Some(number)),
        (0xff, 2) => Call(None),
        (0xe9 | 0xeb, _) => Jump(number),
        (0x70..=0x7f | 0xf80..=0xf8f, _) => Branch(number),
        (0xff, 4) => IndirectJump,
        (0xc2 | 0xc3, _) => Return,
        (0x50..=0x57, _) => Push(Some(low)),
        (0xff, 6) => match stack_operand(rex, &rest[..operand]) {
            Some((RSP, offset)) => PushFromStack(offset),
            _ => Push(None),
        },
        (0x68 | 0x6a | 0x9c, _) => Push(None),
        (0x58..=0x5f, _) if low != RSP => Pop(low),
        (0x8f | 0x9d, _) => AddToSp(8),
        (0x81 | 0x83, 0) if written == Some(RSP) => AddToSp(number),
        (0x81 | 0x83, 5) if written == Some(RSP) => AddToSp(-number),
        (0xc9, _) => Leave,
        (0xcc | 0xf4 | 0xf0b, _) | (0xff, 3..) => Trap,
        (0x89 | 0x8b | 0x8d, _) => frame_move(opcode, rex, register, &rest[..operand]).unwrap_or(otherwise),
        _ => otherwise,
    };
    Some((effect, code.len() - rest.len() + operand + immediate))
}

/// An instruction with a VEX or EVEX prefix, or a three-byte opcode. `rest` is what follows its opcode in `code`.
fn other_in_map(map: u8, opcode: u8, code: &[u8], rest: &[u8]) -> Option<(Effect, usize)> {
    let len = match (map, opcode) {
        (1, 0x77) => 0,
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => operand_len(rest)? + 1,
        (1 | 2, _) => operand_len(rest)?,
        _ => return None,
    };
    (len <= rest.len()).then(|| (Effect::Other, code.len() - rest.len() + len))
}

/// The effect of a `mov` or `lea` that has a part in setting up a frame, or in taking it down.
fn frame_move(opcode: u16, rex: u8, register: u8, operand: &[u8]) -> Option<Effect> {
    use Effect::*;
    const STORE: u16 = 0x89;
    const LOAD: u16 = 0x8b;
    const LEA: u16 = 0x8d;
    let is_64_bits = rex & 8 != 0;
    if !is_64_bits {
        return None;
    }
    if operand[0] >> 6 == 3 {
        return match (opcode, register, operand[0] & 7 | (rex & 1) << 3) {
            (STORE, RSP, RBP) | (LOAD, RBP, RSP) => Some(FpFromSp(0)),
            (STORE, RBP, RSP) | (LOAD, RSP, RBP) => Some(SpFromFp(0)),
            _ => None,
        };
    }
    let (base, number) = stack_operand(rex, operand)?;
    match (opcode, register, base) {
        (STORE, RBP, RSP) => Some(StoreFp(number)),
        (LOAD, RBP, RSP) => Some(LoadFp(number)),
        (LOAD, RBP, RBP) if number == 0 => Some(FollowFp),
        (LEA, RBP, RSP) => Some(FpFromSp(number)),
        (LEA, RSP, RBP) => Some(SpFromFp(number)),
        (LEA, RSP, RSP) => Some(AddToSp(number)),
        _ => None,
    }
}

/// The base and the displacement of an operand in memory, if it is `rsp` or `rbp` plus a constant.
fn stack_operand(rex: u8, operand: &[u8]) -> Option<(u8, i64)> {
    let (mode, base) = (operand[0] >> 6, operand[0] & 7 | (rex & 1) << 3);
    match (mode, base, &operand[1..]) {
        (0..3, RSP, [0x24, displacement @ ..]) if rex & 2 == 0 => Some((RSP, signed(displacement))),
        (1 | 2, RBP, displacement) => Some((RBP, signed(displacement))),
        _ => None,
    }
}

/// A number of one or four bytes. Any other is of no interest, and counts as 0.
fn signed(bytes: &[u8]) -> i64 {
    match *bytes {
        [byte] => i64::from(byte as i8),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
        _ => 0,
    }
}

/// Whether `code` may end in a call through a register or memory.
pub(super) fn ends_in_indirect_call(code: &[u8; 7]) -> bool {
    (0..6).any(|at| code[at] == 0xff && code[at + 1] >> 3 & 7 == 2 && operand_len(&code[at + 1..]) == Some(6 - at))
}

/// The length of a ModR/M byte and what belongs to it.
pub(super) fn operand_len(code: &[u8]) -> Option<usize> {
    let (mode, base) = (code.first()? >> 6, code[0] & 7);
    let has_index = mode != 3 && base == 4;
    let is_absolute = mode == 0 && if has_index { code.get(1)? & 7 == 5 } else { base == 5 };
    Some(1 + usize::from(has_index) + if mode == 2 || is_absolute { 4 } else { usize::from(mode == 1) })
}
