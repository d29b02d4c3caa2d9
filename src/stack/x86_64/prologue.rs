//! Recovers a blocked thread's frame pointer, which the kernel does not tell.
//!
//! It is needed at the first frame that is unwound through `rbp`, unless a callee has saved it. That function's
//! prologue says how far `rsp` then lies below `rbp`. The result counts only if a call's return address lies above it:
//! a cut stack is better than a guessed one.

use super::derive;
use super::instruction::{ends_in_indirect_call, operand_len};
use crate::os::cpu::Registers;
use crate::stack::Memory;
use crate::stack::candidates::Candidates::{Many, One, Zero};
use crate::stack::indirect::Indirect;
use crate::stack::modules::Placed;

/// Room for arguments that were pushed after the prologue.
const PUSHED_ARGUMENTS: u64 = 64;

/// The largest closure that corosensei puts on a coroutine's stack.
const CLOSURE: u64 = 1024;

pub(super) fn recover_fp(at: Registers, memory: &mut impl Memory) -> Option<u64> {
    let module = Placed::at(at.pc, memory)?;
    let (function, set_up) = derive::frame_set_up(&memory.tables(&module)?, at.pc)?;
    let mut code = [0; 3 + 160];
    let code = &mut code[..3 + at.pc.checked_sub(set_up)?.min(160) as usize];
    if !memory.copy(set_up - 3, code) {
        return None;
    }
    let FrameLayout { size, alignment } = decode(code.strip_prefix(b"\x48\x89\xe5")?)?;

    let (mut sure, mut possible) = (Zero, Zero);
    let lowest = at.sp.checked_add(size)?;
    for fp in (lowest.checked_next_multiple_of(16)?..lowest.checked_add(alignment + PUSHED_ARGUMENTS)?).step_by(16) {
        match memory.word(fp + 8).and_then(|address| callee_before(address, memory)) {
            Some(callee) if callee == function => sure.push(fp),
            Some(_) if fp < lowest + alignment => possible.push(fp),
            _ => {}
        }
    }
    match (sure, possible) {
        // Where the prologue leaves no choice, what lies further up is older.
        (_, One(fp)) if alignment == 1 => Some(fp),
        (Many { first }, _) if alignment == 1 => Some(first),
        (One(fp), _) | (Zero, One(fp)) => Some(fp),
        _ => None,
    }
}

/// In a coroutine's first frame, `fp` points to the link to its resumer's stack. That lies at the top of its own, above
/// the coroutine's closure, and is the only word there that leads to a call's return address.
pub(super) fn recover_link(at: Registers, frame: Indirect, memory: &mut impl Memory) -> Option<u64> {
    let mut links = Zero;
    for fp in (at.sp.checked_next_multiple_of(16)?..at.sp.checked_add(CLOSURE + 64)?).step_by(16) {
        let caller = frame.step(Registers { fp, ..at }, memory);
        if caller.and_then(|caller| callee_before(caller.pc.wrapping_add(1), memory)).is_some() {
            links.push(fp);
        }
    }
    if let One(fp) = links { Some(fp) } else { None }
}

/// If `address` follows a call: whom that calls, or 0 if the instruction does not say.
fn callee_before(address: u64, memory: &mut impl Memory) -> Option<u64> {
    Placed::at(address, memory)?;
    let mut code = [0; 7];
    if !memory.copy(address - 7, &mut code) {
        return None;
    }
    let [.., a, b, c, d] = code;
    let relative = address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    match code {
        [_, _, 0xe8, ..] => Some(relative),
        [_, 0xff, 0x15, ..] => {
            let mut target = [0; 8];
            memory.copy(relative, &mut target).then(|| u64::from_ne_bytes(target))
        }
        _ => ends_in_indirect_call(&code).then_some(0),
    }
}

#[derive(Debug, PartialEq)]
struct FrameLayout {
    /// What the prologue takes from `rsp` after `mov rbp, rsp`.
    size: u64,
    /// What it then rounds `rsp` down to.
    alignment: u64,
}

/// Reads until the first instruction that a prologue would not have. `None` if the function moves to another stack.
fn decode(mut code: &[u8]) -> Option<FrameLayout> {
    let mut frame = FrameLayout { size: 0, alignment: 1 };
    let number = |bytes: [u8; 4]| u64::from(u32::from_le_bytes(bytes));
    loop {
        let (taken, len) = match *code {
            [0x50..=0x57, ..] => (8, 1),
            [0x41, 0x50..=0x57, ..] => (8, 2),
            [0x48, 0x83, 0xec, size @ 0..0x80, ..] => (size.into(), 4),
            [0x48, 0x83, 0xc4, 0x80, ..] => (128, 4),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => (number([a, b, c, d]), 7),
            [0x48, 0x83, 0xe4, mask @ 0x80..=0xff, ..] => {
                frame.alignment = u64::from(mask.wrapping_neg());
                (0, 4)
            }
            [0x48, 0x81, 0xe4, a, b @ 0xf0..=0xff, 0xff, 0xff, ..] => {
                frame.alignment = u64::from(u16::from_le_bytes([a, b]).wrapping_neg());
                (0, 7)
            }
            // A loop that probes a large frame: `sub r11, size`, then a page at a time until `rsp` is `r11`.
            [0x49, 0x89, 0xe3, 0x49, 0x81, 0xeb, a, b, c, d, ref rest @ ..] => {
                match rest.windows(4).take(24).position(|bytes| bytes == b"\x4c\x39\xdc\x75") {
                    Some(at) => (number([a, b, c, d]), 10 + at + 5),
                    None => return Some(frame),
                }
            }
            // `mov rsp, register`
            [0x48 | 0x4c, 0x89, operands, ..] if operands & 0xc7 == 0xc4 => return None,
            _ => match harmless_len(code) {
                Some(len) => (0, len),
                None => return Some(frame),
            },
        };
        frame.size += taken;
        code = code.get(len..).unwrap_or_default();
    }
}

/// The length of a move or a simple calculation, which compilers mix into prologues.
fn harmless_len(code: &[u8]) -> Option<usize> {
    let rex = code.first().copied().filter(|byte| byte & 0xf0 == 0x40);
    let (&opcode, rest) = code[usize::from(rex.is_some())..].split_first()?;
    let len = match opcode {
        0x01 | 0x29 | 0x31 | 0x39 | 0x63 | 0x85 | 0x88 | 0x89 | 0x8b | 0x8d => operand_len(rest)?,
        0x83 => operand_len(rest)? + 1,
        0xc7 => operand_len(rest)? + 4,
        0xb8..=0xbf if rex.is_some_and(|rex| rex & 8 != 0) => 8,
        0xb8..=0xbf => 4,
        _ => return None,
    };
    Some(code.len() - rest.len() + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prologues_give_their_frames() {
        let cases: [(&[u8], u64, u64); 5] = [
            // push r15; push rbx; sub rsp, 0x28; call
            (b"\x41\x57\x53\x48\x83\xec\x28\xe8\0\0\0\0\x53", 0x38, 1),
            // push r12; mov r12d, edi; push rbx; lea rbx, [rip + 0]; sub rsp, 0x100
            (b"\x41\x54\x41\x89\xfc\x53\x48\x8d\x1d\0\0\0\0\x48\x81\xec\0\x01\0\0", 0x110, 1),
            // push rbx; and rsp, -128; sub rsp, 0x200
            (b"\x53\x48\x83\xe4\x80\x48\x81\xec\0\x02\0\0", 0x208, 128),
            // sub rsp, 0x1000; mov qword [rsp], 0; sub rsp, 0x10
            (b"\x48\x81\xec\0\x10\0\0\x48\xc7\x04\x24\0\0\0\0\x48\x83\xec\x10", 0x1010, 1),
            // The same in a loop, for 0x40000 bytes.
            (
                b"\x49\x89\xe3\x49\x81\xeb\0\0\x04\0\x48\x81\xec\0\x10\0\0\x48\xc7\x04\x24\0\0\0\0\x4c\x39\xdc\x75\xec\x50",
                0x40008,
                1,
            ),
        ];
        for (code, size, alignment) in cases {
            assert_eq!(decode(code), Some(FrameLayout { size, alignment }));
        }
        // mov rsp, rcx; call rdx
        assert_eq!(decode(b"\x48\x89\xcc\xff\xd2"), None);
    }
}
