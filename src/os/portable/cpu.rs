//! Where on its stack a function is.

use std::arch::{asm, naked_asm};

/// A place in a function, whose frame is the leaf of a walk.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Registers {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
}

/// The caller's registers as they will be on return, so that a walk starts in the caller's own frame.
// SAFETY: this convention returns two words in `rax` and `rdx`, also on Windows.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub extern "sysv64" fn here() -> Registers {
    naked_asm!("mov rax, [rsp]", "lea rdx, [rsp + 8]", "ret")
}

/// The caller's registers as they will be on return, so that a walk starts in the caller's own frame.
// SAFETY: two words are returned in `x0` and `x1`.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub extern "C" fn here() -> Registers {
    naked_asm!("mov x0, x30", "mov x1, sp", "ret")
}

/// The stack pointer and program counter of the function that this is inlined into.
#[inline(always)]
pub(crate) fn position() -> (u64, u64) {
    let (sp, pc);
    // SAFETY: the assembly only copies registers. Without `nostack`, it comes after the function has made its frame.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, rsp", "lea {}, [rip - 1]", out(reg) sp, out(reg) pc, options(preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mov {}, sp", "adr {}, .", out(reg) sp, out(reg) pc, options(preserves_flags));
    }
    (sp, pc)
}
