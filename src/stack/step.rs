//! From a frame to its caller's: finds the rule, and follows it.

use super::cfi::Function;
use super::indirect::Indirect;
use super::modules::Placed;
use super::rule::{self, Kind, LOWEST_CODE, Rule};
use super::{Frame, Memory, UNKNOWN_FP, arch};
use crate::buffer::wire::Cut;
use crate::buffer::wire::stack::RELATIVE;
use crate::os::cpu::{Registers, without_signature};
use crate::os::loader;

const UNKNOWN: Rule = Rule::of(Kind::Unknown);

/// How a frame has come to stand still, which says what its `pc` points to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Halt {
    /// A signal has interrupted it, and `pc` is the start of an instruction.
    Interrupted,
    /// It is the leaf of an event or a wait. `pc` is the last byte of a call or a system call, unless it has faulted.
    Leaf,
    /// It has called a frame of one of those two kinds, and `pc` is the last byte of the call.
    CallsLeaf,
    /// It has called any other frame.
    Calls,
}

impl Halt {
    /// `callees` are the frames that have been unwound before it, from the leaf.
    pub(super) fn after(callees: &[Frame], memory: &impl Memory) -> Self {
        match callees {
            [] if memory.is_interrupted() => Self::Interrupted,
            [] => Self::Leaf,
            [.., callee] if callee.is_signal() => Self::Interrupted,
            [_] => Self::CallsLeaf,
            [.., signal, _] if signal.is_signal() => Self::CallsLeaf,
            _ => Self::Calls,
        }
    }
}

/// The code and rule of an address that is new, or in a late module. `late` is the one that this walk met last.
#[inline(never)]
pub(super) fn look_up(address: u64, late: &mut Option<Placed>, memory: &mut impl Memory) -> (u64, Rule) {
    if !late.as_ref().is_some_and(|module| module.image.addresses.contains(&address)) {
        *late = Placed::at(address, memory);
    }
    let Some(module) = late else { return (address, arch::recognise(address, None, memory).unwrap_or(Rule::UNTABLED)) };
    let code = module.code(address);
    let mut rule = rule::cached(code);
    if rule.is_none() {
        memory.with_room(&mut |memory| rule = derive(address, module, memory));
        rule.inspect(|&rule| rule::cache(code, rule));
    }
    (code, rule.unwrap_or(UNKNOWN))
}

/// `None` if the module's tables cannot be read just now.
fn derive(address: u64, module: &Placed, memory: &mut impl Memory) -> Option<Rule> {
    let tables = if module.image.eh_frame_hdr.is_empty() { None } else { Some(memory.tables(module)?) };
    let function = tables.and_then(|tables| Function::at(&tables, address));
    if function.is_none() && loader::is_entry_code(address) {
        return Some(Rule::of(Kind::Root));
    }
    let otherwise = if function.is_some() { UNKNOWN } else { Rule::UNTABLED };
    let (is_marked, rule) = function.map_or((false, None), |it| (it.entry.is_signal_trampoline(), it.rule(address)));
    // Coroutine libraries mark their frames as signal frames too, so the code has to show that it is the kernel's.
    if is_marked && arch::returns_from_signal(address, memory) {
        return Some(Rule::of(Kind::Signal));
    }
    Some(rule.or_else(|| arch::recognise(address, Some(module), memory)).unwrap_or(otherwise))
}

/// Whether `rule` needs a register that the kernel does not tell of a blocked thread.
#[inline(always)]
pub(super) fn lacks_register(at: Registers, rule: Rule) -> bool {
    let is_linked_by_fp = || rule.is(Kind::Indirect) && Indirect::unpack(rule).is_from_fp;
    (at.fp == UNKNOWN_FP && (rule.is(Kind::Fp) || rule.is(Kind::Realigned) || is_linked_by_fp()))
        || (rule.is(Kind::Sp) && rule.saved_ra() == 0 && at.link().is_none())
}

/// The caller's registers, with `pc` within its instruction; `None` at the root.
#[inline(always)]
pub(super) fn step(at: Registers, rule: Rule, memory: &mut impl Memory) -> Result<Option<Registers>, Cut> {
    let cfa = if rule.is(Kind::Sp) {
        at.sp.wrapping_add(rule.offset())
    } else if rule.is(Kind::Fp) {
        at.fp.wrapping_add(rule.offset())
    } else if rule.is(Kind::Root) {
        return Ok(None);
    } else {
        return unusual_step(at, rule, memory).map(Some);
    };
    if rule.saved_ra() == 0 {
        // Such a function may have no frame at all. This cannot loop, as its caller's link register is not known.
        at.link().ok_or(Cut::NoUnwindInfo)?;
    } else if cfa <= at.sp && (rule.is(Kind::Sp) || cfa == at.sp) {
        // Only through a frame pointer can the caller be on another stack, below this one.
        return Err(Cut::Unreadable);
    }
    caller_at(cfa, at, rule.saved_ra(), rule.saved_fp(), memory).map(Some).ok_or(Cut::Unreadable)
}

/// Like [`step`] for an *ordinary* frame, with its rule; `None` for any other. Such a frame is of code that stays
/// loaded, has a cached rule of the two commonest kinds, and lies on the thread's own stack with all that it has saved.
#[inline(always)]
pub(super) fn ordinary_step(at: Registers, memory: &impl Memory) -> Option<(Rule, Registers)> {
    if !(LOWEST_CODE..RELATIVE).contains(&at.pc) || !memory.is_on_own_stack(at.sp) {
        return None;
    }
    let rule = rule::cached(at.pc).filter(|rule| rule.is(Kind::Sp) || rule.is(Kind::Fp))?;
    let cfa = if rule.is(Kind::Sp) { at.sp } else { at.fp }.wrapping_add(rule.offset());
    if !cfa.is_multiple_of(8) || !saves_within(rule, at.sp, cfa) || !memory.is_on_own_stack(cfa) {
        return None;
    }
    // SAFETY: the words lie between two addresses on the thread's own stack. If `fp` is not saved, the word at the CFA
    // is read in vain, which is cheaper than a branch.
    let (address, fp) = unsafe { (memory.own_word(cfa - rule.saved_ra()), memory.own_word(cfa - rule.saved_fp())) };
    let fp = std::hint::select_unpredictable(rule.saved_fp() == 0, at.fp, fp);
    Some((rule, Registers::new(without_signature(address).wrapping_sub(1), cfa, fp)))
}

/// Whether the frame's return address and any saved `fp` lie between `sp` and `cfa`, and so on the stack that both are
/// on.
#[inline(always)]
pub(super) fn saves_within(rule: Rule, sp: u64, cfa: u64) -> bool {
    rule.saved_ra() != 0 && sp.wrapping_add(rule.saved_fp().max(rule.saved_ra())) <= cfa
}

/// The return address and `fp` are saved that far below the CFA or, for 0, still in their registers.
#[inline(always)]
pub(super) fn caller_at(
    cfa: u64,
    at: Registers,
    saved_ra: u64,
    saved_fp: u64,
    memory: &mut impl Memory,
) -> Option<Registers> {
    let fp = if saved_fp == 0 { at.fp } else { memory.word(cfa.wrapping_sub(saved_fp))? };
    let address = if saved_ra == 0 { at.link()? } else { memory.word(cfa.wrapping_sub(saved_ra))? };
    Some(Registers::new(without_signature(address).wrapping_sub(1), cfa, fp))
}

#[inline(never)]
fn unusual_step(at: Registers, rule: Rule, memory: &mut impl Memory) -> Result<Registers, Cut> {
    match rule.kind() {
        Kind::Signal => Registers::in_signal_frame(at.sp, |address| memory.word(address)).ok_or(Cut::Unreadable),
        Kind::Indirect => Indirect::unpack(rule).step(at, memory).ok_or(Cut::Unreadable),
        Kind::Realigned | Kind::General => arch::unusual_step(at, rule, memory).ok_or(Cut::Unreadable),
        Kind::Unknown | Kind::Sp | Kind::Fp | Kind::Root => Err(Cut::NoUnwindInfo),
    }
}
