//! Tells a return address from any other word, by the code around the place that it points to.

use crate::buffer::wire::stack::RELATIVE;
use crate::os::memory::PAGE;
use crate::stack::arch::instruction::ends_in_indirect_call;
use crate::stack::rule::LOWEST_CODE;
use crate::stack::{Memory, modules};

/// What has put a return address on the stack.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// A call to this address.
    DirectCall(u64),
    IndirectCall,
    /// The kernel, for a signal handler.
    Signal,
    /// Go, which starts a goroutine as if `runtime.goexit` had called it.
    Goroutine,
}

/// The code around an address. What cannot be read is zero.
pub(super) struct Surroundings {
    address: u64,
    before: [u8; 7],
    after: [u8; 9],
}

impl Surroundings {
    /// For an address that should be one of code.
    pub(super) fn of(address: u64, memory: &mut impl Memory) -> Self {
        Self::read(address, |at, out| {
            memory.copy_code(at, out);
        })
    }

    /// For a number that may be anything. `None` if there is no safe way to look.
    pub(super) fn of_any(address: u64, memory: &mut impl Memory) -> Option<Self> {
        if modules::permanent().iter().any(|module| module.image.addresses.contains(&address)) {
            return Some(Self::of(address, memory));
        }
        let mut is_known = true;
        let surroundings = Self::read(address, |at, out| is_known &= memory.peek(at, out).is_some());
        is_known.then_some(surroundings)
    }

    /// `copy` is called once for each page.
    fn read(address: u64, mut copy: impl FnMut(u64, &mut [u8])) -> Self {
        let mut bytes = [0; 16];
        if (LOWEST_CODE..RELATIVE).contains(&address) {
            let start = address - 7;
            let (first, second) = bytes.split_at_mut((PAGE - start as usize % PAGE).min(16));
            copy(start, first);
            if !second.is_empty() {
                copy(start + first.len() as u64, second);
            }
        }
        let [a, b, c, d, e, f, g, after @ ..] = bytes;
        Self { address, before: [a, b, c, d, e, f, g], after }
    }

    pub(super) fn follows_system_call(&self) -> bool {
        self.before.ends_with(b"\x0f\x05")
    }

    /// `None` if the address is no return address.
    pub(super) fn origin(&self) -> Option<Origin> {
        match (self.before, self.after) {
            // `mov rax, SYS_rt_sigreturn; syscall`
            (_, [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05]) => Some(Origin::Signal),
            // Padding, and then all of a function that is `nop; call; nop`.
            ([.., 0xcc, 0x90], [0xe8, _, _, _, _, 0x90, 0xcc, ..]) => Some(Origin::Goroutine),
            ([_, _, 0xe8, a, b, c, d], _) => {
                Some(Origin::DirectCall(self.address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
            }
            _ => ends_in_indirect_call(&self.before).then_some(Origin::IndirectCall),
        }
    }
}

/// Whether the word at `place` on the stack, which may be anything, is a return address. `None` if there is no telling.
pub(super) fn lies_at(place: u64, memory: &mut impl Memory) -> Option<bool> {
    let word = memory.word(place)?;
    // Many words point into the same stack, and need no look.
    if word.abs_diff(place) < PAGE as u64 || memory.is_on_own_stack(word) {
        return Some(false);
    }
    Some(Surroundings::of_any(word, memory)?.origin().is_some())
}
