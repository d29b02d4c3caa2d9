//! Rules for the code that has no unwind tables on aarch64: signal trampolines, the linker's stubs, and the vDSO.

use super::instruction::{FP, Instruction, LR, SP, decode};
use super::packing::Layout;
use crate::os::loader;
use crate::stack::Memory;
use crate::stack::modules::Placed;
use crate::stack::rule::{Kind, Rule};

/// Reads an instruction.
type Code<'a> = &'a mut dyn FnMut(u64) -> Option<u32>;

/// The rule for code that no unwind table covers, if its instructions leave no doubt.
pub(in super::super) fn recognise(address: u64, module: Option<&Placed>, memory: &mut impl Memory) -> Option<Rule> {
    if returns_from_signal(address, memory) {
        return Some(Rule::of(Kind::Signal));
    }
    let code: Code = &mut |address| instruction_at(address, memory);
    // The instruction that runs next: `address` is one that was interrupted, or lies just before a return address.
    let next = address.next_multiple_of(4);
    if module?.image.addresses.contains(&loader::vdso()) {
        return run_to_return(next, code).map(Layout::rule);
    }
    stub(address, code).filter(|_| next == address).map(Layout::rule)
}

fn instruction_at(address: u64, memory: &mut impl Memory) -> Option<u32> {
    Some((memory.word(address & !7)? >> (address % 8 * 8)) as u32)
}

/// `mov x8, SYS_rt_sigreturn; svc 0`
pub(super) const RETURN_FROM_SIGNAL: [u32; 2] = [0xd280_1168, 0xd400_0001];

/// Whether `address` is in the code that a signal handler returns to.
pub(in super::super) fn returns_from_signal(address: u64, memory: &mut impl Memory) -> bool {
    let mut starts_at = |at| [at, at + 4].map(|at| instruction_at(at, memory)) == RETURN_FROM_SIGNAL.map(Some);
    starts_at(address.next_multiple_of(4)) || (address.is_multiple_of(4) && starts_at(address - 4))
}

/// A PLT stub or a veneer uses only `x16` and `x17`, and jumps through one. The PLT's first entry also pushes two words.
fn stub(address: u64, code: Code) -> Option<Layout> {
    use Instruction::*;
    const PUSH: Instruction =
        Transfer { is_load: false, registers: [Some(16), Some(LR)], base: SP, offset: -16, moves: -16 };
    // The first instruction that is not a stub's.
    let mut scan = |from: u64, step: i64| {
        (0..7).find_map(|n| match code(from.wrapping_add_signed(n * step)).map_or(Other, decode) {
            Hint | Page { to: 16, .. } | Add { to: 16, from: 16, .. } => None,
            Transfer { is_load: true, registers: [Some(17), None], base: 16, .. } => None,
            PUSH if step > 0 => None,
            other => Some(other),
        })
    };
    if !matches!(scan(address, 4)?, JumpIndirect(16 | 17)) {
        return None;
    }
    Some(Layout::leaf(if scan(address - 4, -4) == Some(PUSH) { 16 } else { 0 }))
}

/// Where the value in a register has come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// It was there at the start.
    Itself,
    /// The stack, that far above the starting `sp`.
    Stack(i64),
    Lost,
}

#[derive(Clone, Copy)]
struct Path {
    pc: u64,
    sp: i64,
    /// For `fp` and `lr`: its origin; and where on this path it has been saved, with its origin then.
    registers: [(Origin, Option<(i64, Origin)>); 2],
}

/// Follows compiled code from `start` to a `ret`, to see what is undone on the way. All ways there must agree on
/// that, so any one will do.
fn run_to_return(start: u64, code: Code) -> Option<Layout> {
    use Instruction::*;
    let mut path = Path { pc: start, sp: 0, registers: [(Origin::Itself, None); 2] };
    let (mut untried, mut untried_len) = ([path; 32], 0);
    let (mut seen, mut seen_len) = ([0; 128], 0);
    for _ in 0..2048 {
        let (here, instruction) = (path.pc, decode(code(path.pc)?));
        path.pc += 4;
        let mut is_dead_end = false;
        if matches!(instruction, Jump(_) | Branch(_)) {
            is_dead_end = seen[..seen_len].contains(&here);
            *seen.get_mut(seen_len)? = here;
            seen_len += 1;
        }
        match instruction {
            _ if is_dead_end => {}
            Return => return path.layout(),
            Jump(distance) => path.pc = here.wrapping_add_signed(distance),
            Branch(distance) if untried_len < untried.len() => {
                untried[untried_len] = Path { pc: here.wrapping_add_signed(distance), ..path };
                untried_len += 1;
            }
            Call(_) | CallIndirect => path.registers[1].0 = Origin::Lost,
            Add { to: SP, from: SP, amount } => path.sp += amount,
            JumpIndirect(_) | Add { to: SP, .. } | Align { .. } | MovesSp => is_dead_end = true,
            Add { to: to @ (FP | LR), .. } => path.registers[usize::from(to - FP)].0 = Origin::Lost,
            Transfer { is_load, registers, base: SP, offset, moves } => {
                for (register, at) in registers.into_iter().zip([0, 8]) {
                    if let Some(register @ (FP | LR)) = register {
                        path.transfer(register, is_load, path.sp + offset + at);
                    }
                }
                path.sp += moves;
            }
            _ => {}
        }
        if is_dead_end {
            untried_len = untried_len.checked_sub(1)?;
            path = untried[untried_len];
        }
    }
    None
}

impl Path {
    fn transfer(&mut self, register: u8, is_load: bool, at: i64) {
        let (origin, saved) = &mut self.registers[usize::from(register - FP)];
        if is_load {
            *origin = saved.filter(|saved| saved.0 == at).map_or(Origin::Stack(at), |saved| saved.1);
        } else {
            *saved = Some((at, *origin));
        }
    }

    fn layout(&self) -> Option<Layout> {
        let [saved_fp, saved_ra] = self.registers.map(|(origin, _)| match origin {
            Origin::Itself => Some(0),
            Origin::Stack(at) => (0..self.sp).contains(&at).then_some((self.sp - at) as u64),
            Origin::Lost => None,
        });
        Some(Layout { kind: Kind::Sp, offset: self.sp.try_into().ok()?, saved_ra: saved_ra?, saved_fp: saved_fp? })
    }
}

#[cfg(test)]
mod tests {
    use super::super::instruction::assemble;
    use super::*;

    /// What `find` says at each instruction: the CFA's offset, and where the return address is.
    fn at_each(words: &[u32], find: fn(u64, Code) -> Option<Layout>) -> Vec<Option<(u64, u64)>> {
        let code: Code = &mut |address| words.get(address.checked_sub(4096)? as usize / 4).copied();
        (0..words.len() as u64).map(|n| find(4096 + 4 * n, code).map(|found| (found.offset, found.saved_ra))).collect()
    }

    #[test]
    fn a_frame_is_known_at_each_instruction_of_a_function() {
        let function = assemble!(
            "hint #25",
            "sub sp, sp, #48",
            "stp x29, x30, [sp, #16]",
            "add x29, sp, #16",
            "2: cbz x0, 3f",
            "bl .+4096",
            "b 2b",
            "3: ldp x29, x30, [sp, #16]",
            "add sp, sp, #48",
            "hint #29",
            "ret",
        );
        let expected =
            [(0, 0), (0, 0), (48, 0), (48, 24), (48, 24), (48, 24), (48, 24), (48, 24), (48, 0), (0, 0), (0, 0)];
        assert_eq!(at_each(function, run_to_return), expected.map(Some));
    }

    #[test]
    fn running_into_the_next_function_gives_no_frame() {
        let code = assemble!("bl .+4096", "stp x29, x30, [sp, #-16]!", "ldp x29, x30, [sp], #16", "ret");
        assert_eq!(at_each(code, run_to_return)[0], None);
    }

    #[test]
    fn stubs_have_no_frame_but_for_the_first() {
        let table = assemble!(
            "stp x16, x30, [sp, #-16]!",
            ".inst 0x90000010", // adrp x16, .
            "ldr x17, [x16, #16]",
            "add x16, x16, #16",
            "br x17",
            "nop",
            ".inst 0x90000010",
            "ldr x17, [x16, #24]",
            "add x16, x16, #24",
            "br x17",
            "add x0, x0, #1",
            "br x3",
        );
        let offsets: Vec<_> = at_each(table, stub).into_iter().map(|found| found.map(|found| found.0)).collect();
        assert_eq!(offsets, [&[0, 16, 16, 16, 16, 0, 0, 0, 0, 0].map(Some)[..], &[None; 2]].concat());
    }
}
