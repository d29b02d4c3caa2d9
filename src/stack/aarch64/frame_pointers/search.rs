//! Follows the paths through a piece of code until one of them returns.
//!
//! All paths that a function can take must agree on its frame, so any one will do. Each instruction is visited once,
//! and calls are stepped over. A path that runs past a call that never returns has lost the link register, so it finds
//! nothing in a function that begins there.

use super::finding::{Base, Finding};
use super::path::{Path, Place};
use crate::stack::Memory;
use crate::stack::arch::instruction::{Instruction, decode, is_trap, register_overwritten_by};
use crate::stack::findings::{Excerpt, LINE, MAX_LINES};

/// How does the function return, if it goes on from `pc`?
#[derive(Clone, Copy, Hash)]
pub(crate) struct Question {
    pub(super) pc: u64,
}

impl Question {
    pub(crate) fn start(self) -> u64 {
        self.pc
    }
}

/// How many branches may wait for their turn.
const MOST_UNTRIED: usize = 48;

pub(crate) fn search(question: Question, excerpt: &mut Excerpt, memory: &mut impl Memory) -> Finding {
    use Instruction::*;
    let (mut untried, mut untried_len) = ([Path::new(question.pc); MOST_UNTRIED], 1);
    // For each instruction that has been visited, the depth of the stack there.
    let mut visited = [None; MAX_LINES * LINE / 4];
    let mut has_varying_depth = false;
    while untried_len != 0 {
        untried_len -= 1;
        let mut path = untried[untried_len];
        while let Some((index, &[a, b, c, d, ..])) = excerpt.at(path.pc, memory) {
            let depth = depth_of(path.sp);
            if let Some(earlier) = visited[index / 4].replace(depth) {
                has_varying_depth |= earlier != depth;
                break;
            }
            let word = u32::from_le_bytes([a, b, c, d]);
            let (here, instruction) = (path.pc, decode(word));
            path.pc = here.wrapping_add(4);
            path.apply(instruction);
            match instruction {
                Return | JumpIndirect(_) => {
                    if (instruction == Return || path.has_left_frame())
                        && let Some(frame) = path.frame_at_return(has_varying_depth)
                    {
                        return Finding::Returns(frame);
                    }
                    break;
                }
                Other if is_trap(word) => break,
                Other => register_overwritten_by(word).into_iter().for_each(|number| path.overwrite(number)),
                Jump(distance) => path.pc = here.wrapping_add_signed(distance),
                Branch(distance) if untried_len < MOST_UNTRIED => {
                    let mut other = path;
                    other.pc = here.wrapping_add_signed(distance);
                    // A loop is gone round first, to see whether it moves `sp`.
                    if distance < 0 {
                        std::mem::swap(&mut path, &mut other);
                    }
                    untried[untried_len] = other;
                    untried_len += 1;
                }
                _ => {}
            }
        }
    }
    Finding::Nothing
}

/// The low bits of `sp`, which are enough to tell two rounds of a loop apart.
fn depth_of(sp: Option<Place>) -> u16 {
    match sp {
        Some(Place { base: Base::Sp, offset }) => (offset >> 3) as u16,
        _ => u16::MAX,
    }
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;
    use crate::os::cpu;
    use crate::stack::cfi::Function;
    use crate::stack::rule::Kind;
    use crate::stack::{Bounds, OwnStack, Tables, modules};

    /// It has compiled and hand-written code, and the tables to check against.
    #[test]
    fn findings_agree_with_the_c_librarys_tables() {
        crate::stack::prepare();
        let is_libc = |module: &&modules::Permanent| module.path.ends_with(b"/libc.so.6");
        let image = &modules::permanent().iter().find(is_libc).unwrap().image;
        // SAFETY: the C library is never unloaded.
        let tables = unsafe { Tables::in_place(image) }.unwrap();
        let mut bounds = Bounds::default();
        // SAFETY: the bounds are new.
        let memory = &mut unsafe { OwnStack::new(&mut bounds, cpu::position().0, true) };
        let (mut right, mut unknown, mut wrong) = (0, 0, Vec::new());
        for pc in (image.addresses.start..image.eh_frame_hdr.start).step_by(4 * 7) {
            let Some(truth) = Function::at(&tables, pc).and_then(|function| function.layout(pc)) else { continue };
            let is_padding = matches!(Excerpt::new().at(pc, memory), Some((_, [0x1f, 0x20, 0x03, 0xd5, ..])));
            if truth.kind != Kind::Sp || is_padding {
                continue;
            }
            match search(Question { pc }, &mut Excerpt::new(), memory) {
                // Around a save or a load, the register and the stack both hold the return address.
                Finding::Returns(frame)
                    if (frame.base, frame.offset.into()) == (Base::Sp, truth.offset)
                        && (truth.saved_ra == 0 || [0, truth.saved_ra].contains(&frame.saved_ra.into())) =>
                {
                    right += 1;
                }
                Finding::Returns(frame) if frame.base == Base::Sp => wrong.push(pc - image.addresses.start),
                _ => unknown += 1,
            }
        }
        println!("{right} right, {unknown} unknown, and wrong at {wrong:x?}");
        assert!(right > 10_000 && unknown * 5 < right && wrong.is_empty());
    }
}
