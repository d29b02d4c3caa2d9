//! Follows the paths through a piece of code until one of them answers a question about its frame.
//!
//! All paths that a function can take must agree on where its return address is, so any one will do. Each instruction
//! is visited once, and calls are stepped over. A search needs about 16 KiB of stack.

use std::num::NonZeroU16;

use super::finding::Finding;
use super::path::{Fp, Path, Sp};
use crate::stack::Memory;
use crate::stack::arch::instruction::{Effect, LONGEST, decode};
use crate::stack::findings::{Excerpt, LINE, MAX_LINES};

#[derive(Clone, Copy, Hash)]
pub(crate) enum Question {
    /// How does the function return, if it goes on from `pc`?
    Exit { pc: u64, follows_call: bool },
    /// Does the function at `entry` set up a frame, and then get to `pc`?
    Entry { entry: u64, pc: u64 },
}

impl Question {
    pub(crate) fn start(self) -> u64 {
        match self {
            Self::Exit { pc, .. } => pc,
            Self::Entry { entry, .. } => entry,
        }
    }
}

/// A loop that pushes values or probes the stack is no longer than this.
const SHORT_LOOP: i64 = 64;

pub(crate) fn search(question: Question, excerpt: &mut Excerpt, memory: &mut impl Memory) -> Finding {
    match question {
        Question::Exit { pc, follows_call } => find_exit(&mut Paths::new(Path::new(pc, follows_call), excerpt), memory),
        Question::Entry { entry, pc } => find_way_to(pc, &mut Paths::new(Path::new(entry, false), excerpt), memory),
    }
}

fn find_exit(paths: &mut Paths, memory: &mut impl Memory) -> Finding {
    let (mut is_irregular, mut jumps_away, mut may_have_frame) = (false, false, false);
    let is_short_loop = |next: u64, target: u64| (-SHORT_LOOP..0).contains(&(target.wrapping_sub(next) as i64));
    while let Some((effect, path)) = paths.advance(is_short_loop, memory) {
        may_have_frame |= !path.is_balanced() || path.has_called();
        let leaves = matches!(effect, Effect::Return | Effect::IndirectJump) && path.sp != Sp::At(0);
        if path.fp == Fp::Unlinked || (path.fp == Fp::Followed && leaves) {
            return Finding::Framed { calls_first: path.has_called() };
        }
        let finding = match effect {
            Effect::Return => path.finding_at_return(),
            // With `rbp` restored, this is a tail call.
            Effect::IndirectJump if matches!(path.fp, Fp::LoadedFrom(_)) => path.finding_at_return(),
            Effect::FpFromSp(_) => path.finding_at_prologue(),
            Effect::IndirectJump => {
                jumps_away = true;
                is_irregular |= !path.has_called() && (path.has_popped() || path.sp == Sp::Lost);
                continue;
            }
            _ => {
                is_irregular |= matches!(path.fp, Fp::Followed | Fp::Lost);
                continue;
            }
        };
        match finding {
            Some(Finding::Returns { .. } | Finding::SetsUpFrame { .. }) if paths.has_varying_depth => {
                return Finding::Irregular;
            }
            Some(finding) => return finding,
            None if path.has_overrun() => paths.abandon(),
            None => is_irregular = true,
        }
    }
    if is_irregular {
        Finding::Irregular
    } else if jumps_away && !may_have_frame && paths.is_complete {
        Finding::JumpsAway
    } else {
        Finding::Nothing
    }
}

fn find_way_to(pc: u64, paths: &mut Paths, memory: &mut impl Memory) -> Finding {
    let is_closer = |next: u64, target: u64| (next..=pc).contains(&target);
    while let Some((_, path)) = paths.advance(is_closer, memory) {
        if path.pc == pc
            && let Some(finding) = path.finding_since_entry()
        {
            return if paths.has_varying_depth { Finding::Entered { depth: None } } else { finding };
        }
    }
    Finding::Nothing
}

struct Instruction {
    effect: Effect,
    /// The address of the next one.
    end: u64,
    /// Where its first byte is among all those of the excerpt.
    index: usize,
}

impl Instruction {
    /// `None` if it is unknown or unreadable, or the excerpt is full.
    fn at(address: u64, excerpt: &mut Excerpt, memory: &mut impl Memory) -> Option<Self> {
        let (index, rest) = excerpt.at(address, memory)?;
        let mut decoded = decode(rest);
        if decoded.is_none() && rest.len() < LONGEST {
            let (mut joined, len) = ([0; 2 * LONGEST], rest.len());
            joined[..len].copy_from_slice(rest);
            let (_, next) = excerpt.at(address.wrapping_add(len as u64), memory)?;
            joined[len..][..LONGEST].copy_from_slice(&next[..LONGEST]);
            decoded = decode(&joined[..LONGEST]);
        }
        let (effect, len) = decoded?;
        Some(Self { effect, end: address.wrapping_add(len as u64), index })
    }
}

/// A depth-first search.
struct Paths<'a> {
    excerpt: &'a mut Excerpt,
    current: Option<Path>,
    untried: [Path; 48],
    untried_len: usize,
    /// For each instruction that has been visited, the low bits of `rsp` there.
    visited: [Option<NonZeroU16>; MAX_LINES * LINE],
    /// Whether two paths have met with different `rsp`, as they do in a loop that pushes.
    has_varying_depth: bool,
    /// Whether no path has been given up for lack of room, or at an unknown instruction.
    is_complete: bool,
}

impl<'a> Paths<'a> {
    fn new(start: Path, excerpt: &'a mut Excerpt) -> Self {
        Self {
            excerpt,
            current: Some(start),
            untried: [start; _],
            untried_len: 0,
            visited: [None; _],
            has_varying_depth: false,
            is_complete: true,
        }
    }

    /// Takes one more instruction, and returns its effect and the path after it. At a branch, `goes_first` is given the
    /// next address and the target, and says whether to try the target first.
    fn advance(&mut self, goes_first: impl Fn(u64, u64) -> bool, memory: &mut impl Memory) -> Option<(Effect, Path)> {
        let (mut path, Instruction { effect, end, .. }) = self.next_unvisited(memory)?;
        path.apply(effect);
        path.pc = end;
        match effect {
            Effect::Return | Effect::IndirectJump | Effect::Trap => return Some((effect, path)),
            Effect::Jump(distance) => path.pc = end.wrapping_add_signed(distance),
            Effect::Branch(distance) => {
                let mut other = path;
                other.pc = end.wrapping_add_signed(distance);
                if goes_first(end, other.pc) {
                    std::mem::swap(&mut path, &mut other);
                }
                self.put_off(other);
            }
            _ => {}
        }
        self.current = Some(path);
        Some((effect, path))
    }

    /// Gives up the path that has advanced last.
    fn abandon(&mut self) {
        self.current = None;
    }

    fn put_off(&mut self, path: Path) {
        if self.untried_len == self.untried.len() {
            // The newest paths have come furthest.
            self.untried.copy_within(1.., 0);
            self.untried_len -= 1;
            self.is_complete = false;
        }
        self.untried[self.untried_len] = path;
        self.untried_len += 1;
    }

    fn next_unvisited(&mut self, memory: &mut impl Memory) -> Option<(Path, Instruction)> {
        loop {
            let path = self.current.take().or_else(|| {
                self.untried_len = self.untried_len.checked_sub(1)?;
                Some(self.untried[self.untried_len])
            })?;
            let Some(instruction) = Instruction::at(path.pc, self.excerpt, memory) else {
                self.is_complete = false;
                continue;
            };
            let mark = NonZeroU16::MIN | if let Sp::At(sp) = path.sp { (sp >> 1) as u16 & !3 } else { 2 };
            match self.visited[instruction.index].replace(mark) {
                None => return Some((path, instruction)),
                Some(earlier) => self.has_varying_depth |= earlier != mark && !path.has_called(),
            }
        }
    }
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;
    use crate::os::cpu;
    use crate::stack::cfi::Function;
    use crate::stack::rule::Kind;
    use crate::stack::{Bounds, OwnStack, Tables, modules};

    /// It has compiled and hand-written code, with and without frame pointers, and the tables to check against.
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
        let (mut right, mut wrong) = (0, Vec::new());
        for address in (image.addresses.start..image.eh_frame_hdr.start).step_by(997) {
            let Some(function) = Function::at(&tables, address) else { continue };
            // The first place after `address` that a path from the function's entry gets to.
            let mut excerpt = Excerpt::new();
            let mut paths = Paths::new(Path::new(function.entry.initial_address(), false), &mut excerpt);
            let mut steps = std::iter::from_fn(|| paths.advance(|next, to| (next..=address).contains(&to), memory));
            let is_near = |pc: u64| (address..function.entry.end_address()).contains(&pc);
            let Some((effect, Path { pc, .. })) = steps.find(|(effect, path)| {
                is_near(path.pc) && !matches!(effect, Effect::Return | Effect::IndirectJump | Effect::Trap)
            }) else {
                continue;
            };
            let follows_call = matches!(effect, Effect::Call(_));
            let Some(truth) = function.rule(pc - u64::from(follows_call)) else { continue };
            let is_right = match search(Question::Exit { pc, follows_call }, &mut Excerpt::new(), memory) {
                Finding::Framed { .. } => truth.is(Kind::Fp),
                Finding::Returns { offset, .. } | Finding::ReturnsAfterCall { offset } if truth.is(Kind::Sp) => {
                    u64::from(offset) + 8 == truth.offset()
                }
                _ => continue,
            };
            if is_right { right += 1 } else { wrong.push(pc - image.addresses.start) }
        }
        // A few of its functions in assembly push registers without saying so.
        assert!(right > 300 && wrong.len() * 100 < right, "{right} right, and wrong at {wrong:x?}");
    }
}
