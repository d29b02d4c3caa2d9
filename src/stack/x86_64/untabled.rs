//! Rules for code that has no unwind tables on x86-64: some linkers' PLT stubs, and all of musl.

use std::ops::Range;

use super::instruction::{Effect, LONGEST, RBP, decode};
use crate::os::loader;
use crate::stack::Memory;
use crate::stack::modules::Placed;
use crate::stack::rule::{Kind, Rule};

/// Reads a byte of code.
type Code<'a> = &'a mut dyn FnMut(u64) -> Option<u8>;

/// The rule for code that no unwind table covers, if its instructions leave no doubt.
pub(in super::super) fn recognise(address: u64, module: Option<&Placed>, memory: &mut impl Memory) -> Option<Rule> {
    let module = &module?.image.addresses;
    if is_plt_stub(memory.word(address & !7)?, address) {
        return Some(Rule::LEAF);
    }
    if returns_from_signal(address, memory) {
        return Some(Rule::of(Kind::Signal));
    }
    let code: Code = &mut |address| byte_at(address, memory);
    // Elsewhere, code without tables is seldom a compiler's, and need not keep to a compiler's habits.
    if cfg!(target_env = "musl") { compiled(address, module, code) } else { None }
}

/// Whether the thread is about to jump through the GOT.
fn is_plt_stub(word: u64, address: u64) -> bool {
    matches!(
        (address % 8, word.to_le_bytes()),
        (0, [0xff, 0x25, ..])
            | (0 | 4, [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, _])
    )
}

fn byte_at(address: u64, memory: &mut impl Memory) -> Option<u8> {
    Some(memory.word(address & !7)?.to_le_bytes()[address as usize % 8])
}

/// Whether `address` is in the code that a signal handler returns to.
pub(in super::super) fn returns_from_signal(address: u64, memory: &mut impl Memory) -> bool {
    // `mov rax, SYS_rt_sigreturn; syscall`, and the same with `eax`.
    [&b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05"[..], b"\xb8\x0f\0\0\0\x0f\x05"].into_iter().any(|code| {
        // A handler returns to it, or the thread is at one of the two instructions.
        let starts = [address + 1, address, address + 2 - code.len() as u64];
        starts.into_iter().any(|start| (start..).zip(code).all(|(at, &byte)| byte_at(at, memory) == Some(byte)))
    })
}

/// The effect of the instruction at `address`, and where the next one is.
fn instruction(address: u64, code: Code) -> Option<(Effect, u64)> {
    let mut bytes = [0; LONGEST];
    let len = bytes.iter_mut().zip(address..).map_while(|(byte, at)| code(at).map(|found| *byte = found)).count();
    decode(&bytes[..len]).map(|(effect, len)| (effect, address + len as u64))
}

/// `address` is that of an instruction, or of the last byte of a call or a system call.
fn compiled(address: u64, module: &Range<u64>, code: Code) -> Option<Rule> {
    let next = address + 1;
    if (code(address - 1), code(address)) == (Some(0x0f), Some(0x05)) {
        return run_to_return(next, false, code);
    }
    let call = (2..=7).find_map(|len| match instruction(next - len, code)? {
        (Effect::Call(to), end) if end == next && module.contains(&next.wrapping_add_signed(to.unwrap_or(0))) => {
            Some(to)
        }
        _ => None,
    });
    match call {
        None => run_to_return(address, false, code),
        Some(None) if exits_with_the_result(next, code) == Some(true) => Some(Rule::of(Kind::Root)),
        Some(_) => run_to_return(next, true, code),
    }
}

/// As the callers of `main` and of a thread's function do.
fn exits_with_the_result(address: u64, code: Code) -> Option<bool> {
    let (Effect::Other, call) = instruction(address, code)? else { return None };
    let (Effect::Call(to), end) = instruction(call, code)? else { return None };
    Some(loader::exits().contains(&end.wrapping_add_signed(to?)))
}

/// Places on the stack count from `rsp` at the start.
#[derive(Clone, Copy)]
struct Path {
    pc: u64,
    sp: i64,
    /// `sp` at the last call.
    called_at: Option<i64>,
    /// Where this path has pushed `rbp`, and from where it has popped an `rbp` that was there before.
    pushed_fp: Option<i64>,
    saved_fp: Option<i64>,
}

impl Path {
    /// The stack is aligned at each call, so a path on which it is not has run past a call that never returns.
    fn is_aligned(&self, sp: i64) -> bool {
        self.called_at.is_none_or(|called_at| (sp - called_at) % 16 == 0)
    }
}

/// Follows compiled code from `start` to a `ret`, to see what is undone on the way. All ways there must agree on
/// that, so any one will do.
fn run_to_return(start: u64, follows_a_call: bool, code: Code) -> Option<Rule> {
    use Effect::*;
    let mut path = Path { pc: start, sp: 0, called_at: follows_a_call.then_some(0), pushed_fp: None, saved_fp: None };
    let (mut untried, mut untried_len) = ([path; 64], 0);
    let (mut seen, mut seen_len) = ([0; 256], 0);
    for _ in 0..4096 {
        let (mut effect, next) = instruction(path.pc, code).unwrap_or((Trap, 0));
        if matches!(effect, Jump(_) | Branch(_)) {
            if seen[..seen_len].contains(&next) {
                effect = Trap;
            } else {
                *seen.get_mut(seen_len)? = next;
                seen_len += 1;
            }
        }
        path.pc = next;
        match effect {
            Return if path.sp >= 0 && path.is_aligned(path.sp + 8) => {
                return Rule::new(Kind::Sp, path.sp + 8, path.saved_fp.map_or(0, |at| path.sp + 8 - at));
            }
            Call(_) if path.is_aligned(path.sp) => path.called_at = Some(path.sp),
            Jump(distance) => path.pc = next.wrapping_add_signed(distance),
            Branch(distance) if untried_len < untried.len() => {
                untried[untried_len] = Path { pc: next.wrapping_add_signed(distance), ..path };
                untried_len += 1;
            }
            Push(register) => {
                path.sp -= 8;
                path.pushed_fp = path.pushed_fp.or((register == Some(RBP)).then_some(path.sp));
            }
            Pop(register) => {
                if register == RBP && path.pushed_fp.take_if(|at| *at == path.sp).is_none() && path.sp >= 0 {
                    path.saved_fp = Some(path.sp);
                }
                path.sp += 8;
            }
            PushFromStack(_) => path.sp -= 8,
            AddToSp(amount) => path.sp += amount,
            Branch(_) | FpFromSp(_) | StoreFp(_) | LoadFp(_) | FollowFp | OverwriteFp | Other => {}
            Return | Call(_) | IndirectJump | SpFromFp(_) | OverwriteSp | Leave | Trap => {
                untried_len = untried_len.checked_sub(1)?;
                path = untried[untried_len];
            }
        }
    }
    None
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;
    use crate::stack::cfi::Function;
    use crate::stack::{Tables, modules};

    /// glibc is compiled much as musl is, and has the tables to check against.
    #[test]
    fn rules_read_from_code_agree_with_the_c_librarys_tables() {
        crate::stack::prepare();
        let is_libc = |module: &&modules::Permanent| module.path.ends_with(b"/libc.so.6");
        let image = &modules::permanent().iter().find(is_libc).unwrap().image;
        // SAFETY: the C library is never unloaded.
        let tables = unsafe { Tables::in_place(image) }.unwrap();
        // SAFETY: nor has it holes between its headers and its tables, where its code is.
        let code: Code =
            &mut |at| (image.addresses.start..image.eh_frame.end).contains(&at).then(|| unsafe { *(at as *const u8) });
        let (mut right, mut wrong, mut unknown) = (0, 0, 0);
        for address in (image.addresses.start..image.eh_frame_hdr.start).step_by(499) {
            let Some(function) = Function::at(&tables, address) else { continue };
            let mut at = function.entry.initial_address();
            let found = std::iter::from_fn(|| {
                let (start, (effect, end)) = (at, instruction(at, code)?);
                at = end;
                Some((start, effect, end))
            });
            let Some((start, effect, end)) = { found }.find(|&(.., end)| end > address) else { continue };
            let place = if matches!(effect, Effect::Call(_)) { end - 1 } else { start };
            let is_padding = (start..start + 4).any(|at| (code(at), code(at + 1)) == (Some(0x0f), Some(0x1f)))
                || matches!((code(start), code(start + 1)), (Some(0x90), _) | (Some(0x66), Some(0x90)));
            let Some(truth) = function.rule(place).filter(|rule| rule.is(Kind::Sp) && !is_padding) else { continue };
            match compiled(place, &image.addresses, code) {
                // Tables go on naming the place of a register that has been popped.
                Some(rule) if rule.offset() == truth.offset() && [0, truth.saved_fp()].contains(&rule.saved_fp()) => {
                    right += 1;
                }
                Some(_) => wrong += 1,
                None => unknown += 1,
            }
        }
        // A few of its functions in assembly push registers without saying so.
        assert!(
            right > 1000 && wrong * 300 < right && unknown * 10 < right,
            "{right}, {wrong} wrong, {unknown} unknown"
        );
    }
}
