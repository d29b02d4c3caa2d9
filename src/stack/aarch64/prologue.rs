//! Reads from a function's prologue how far `fp` lies above `sp` in its body.

use std::ops::RangeInclusive;

use super::instruction::{FP, Instruction, SP, decode};
use crate::stack::Memory;
use crate::stack::cfi::Function;
use crate::stack::modules::Placed;

/// How many instructions are read on each side of the place where the unwind tables switch to `fp`.
const REACH: u64 = 48;

/// For a frame at `address`. There are several answers if it is realigned, and `alloca` makes any of them wrong.
pub(super) fn fp_above_sp(address: u64, memory: &mut impl Memory) -> Option<RangeInclusive<u64>> {
    let module = Placed::at(address, memory)?;
    let (function, set_up) = {
        let function = Function::at(&memory.tables(&module)?, address)?;
        (function.entry.initial_address(), function.frame_set_up()?)
    };
    let start = function.max(set_up.saturating_sub(4 * REACH));
    let mut code = [0; 2 * REACH as usize];
    let code = super::calls::read_code(start..(set_up + 4 * REACH).min(address.max(set_up) & !3), &mut code, memory)?;
    let sets_fp = |word: &u32| matches!(decode(*word), Instruction::Add { to: FP, from: SP, .. });
    distance(&code[code.get(..(set_up - start) as usize / 4)?.iter().rposition(sets_fp)?..])
}

/// `code` starts with the instruction that sets `fp`.
fn distance(code: &[u32]) -> Option<RangeInclusive<u64>> {
    use Instruction::*;
    let (mut below_fp, mut slack) = (0, 0);
    // A register that holds a place on the stack, and how far that is below `fp`.
    let mut goal = None;
    let mut is_probing = false;
    for &word in code {
        match (decode(word), goal) {
            (Add { to: FP, from: SP, amount }, _) => below_fp = amount,
            (Add { to: SP, from: SP, amount: amount @ ..0 }, _) => {
                below_fp -= amount;
                is_probing = amount == -4096;
            }
            (Add { to: SP, from, amount }, Some((register, place))) if from == register => {
                below_fp = place - amount;
                break;
            }
            (Add { to: SP, from: SP | FP, .. }, _) => break,
            // The function moves to another stack.
            (Add { to: SP, .. }, _) => return None,
            (Add { to, from: SP, amount: amount @ ..0 }, _) => goal = Some((to, below_fp - amount)),
            (Add { to, from, amount }, Some((register, place))) if from == register && to == register => {
                goal = Some((to, place - amount));
            }
            (Align { from, alignment }, Some((register, place))) if from == register => {
                (below_fp, slack) = (place, alignment.saturating_sub(16));
                break;
            }
            (Transfer { base: SP, moves: moves @ ..0, .. }, _) => below_fp -= moves,
            // A loop that probes a large frame a page at a time, until `sp` is at its goal.
            (Branch(..0), Some((_, place))) if is_probing => (below_fp, goal) = (place, None),
            (Align { .. } | MovesSp, _) => return None,
            (Call(_) | CallIndirect | Jump(_) | JumpIndirect(_) | Branch(_) | Return, _) => break,
            _ => {}
        }
    }
    let least = u64::try_from(below_fp).ok()?;
    Some(least..=least + slack)
}

#[cfg(test)]
mod tests {
    use super::super::instruction::assemble;
    use super::*;

    #[test]
    fn prologues_give_their_frames() {
        let cases = [
            (assemble!("add x29, sp, #32", "mov x19, x0", "bl .", "sub sp, sp, #16"), Some(32..=32)),
            (
                assemble!("mov x29, sp", "sub sp, sp, #1, lsl #12", "str xzr, [sp]", "sub sp, sp, #48"),
                Some(4144..=4144),
            ),
            (assemble!("mov x29, sp", "sub x9, sp, #480", "and sp, x9, #-256"), Some(480..=720)),
            (
                assemble!(
                    "mov x29, sp",
                    "sub x9, sp, #64, lsl #12",
                    "2: sub sp, sp, #1, lsl #12",
                    "cmp sp, x9",
                    "str xzr, [sp]",
                    "b.ne 2b",
                    "sub sp, sp, #32",
                ),
                Some(262_176..=262_176),
            ),
            (assemble!("mov x29, sp", "sub sp, sp, x0"), None),
        ];
        for (code, expected) in cases {
            assert_eq!(distance(code), expected, "{code:x?}");
        }
    }
}
