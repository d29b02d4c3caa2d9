//! Reads where a call instruction leads.

use object::elf::{EM_AARCH64, EM_X86_64};

use super::elf::Elf;

/// The target of the direct call whose last byte is at `address`. On x86-64, other bytes may look like one.
pub(super) fn target(elf: &Elf, address: u32) -> Option<u32> {
    let next = address.checked_add(1)?;
    match (elf.machine()?, *elf.code(next.checked_sub(5)?, 5)?.first_chunk::<5>()?) {
        (EM_X86_64, [0xe8, distance @ ..]) => next.checked_add_signed(i32::from_le_bytes(distance)),
        // `bl` has its distance in instructions, in the low 26 bits.
        (EM_AARCH64, [_, word @ ..]) if word[3] >> 2 == 0x25 => {
            (next - 4).checked_add_signed(i32::from_le_bytes(word) << 6 >> 4)
        }
        _ => None,
    }
}
