//! Looks at the few frames nearest to a leaf, for those who need no whole stack.

use std::ops::Range;

use super::Memory;
use super::cfi::Function;
use super::modules::Placed;
use super::rule::{self, LOWEST_CODE};
use super::step::{look_up, step};
use crate::buffer::wire::stack::RELATIVE;
use crate::os::cpu::Registers;

/// Visits the frames from `leaf` outwards for as long as `visit` returns true. It gets a frame's registers and its
/// [code](super::Frame::code).
#[inline]
pub(crate) fn for_each_caller(
    leaf: Registers,
    memory: &mut impl Memory,
    mut visit: impl FnMut(Registers, u64) -> bool,
) {
    let (mut at, mut late) = (leaf, None);
    while (LOWEST_CODE..RELATIVE).contains(&at.pc) {
        let (code, rule) = match rule::cached(at.pc) {
            Some(rule) => (at.pc, rule),
            None => look_up(at.pc, &mut late, memory),
        };
        if !visit(at, code) {
            return;
        }
        let Ok(Some(caller)) = step(at, rule, memory) else { return };
        at = caller;
    }
}

/// The addresses of the function that holds `address`, which must be on the stack. It reads the unwind tables, and is slow.
pub(crate) fn function_around(address: u64, memory: &mut impl Memory) -> Option<Range<u64>> {
    let (module, mut bounds) = (Placed::at(address, memory)?, None);
    memory.with_room(&mut |memory| {
        let tables = memory.tables(&module);
        let entry = tables.and_then(|tables| Some(Function::at(&tables, address)?.entry));
        bounds = entry.map(|entry| entry.initial_address()..entry.end_address());
    });
    bounds
}
