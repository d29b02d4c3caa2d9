//! Registers, stack switching and raw system calls on aarch64.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

use crate::os::memory::is_readable;

/// A kernel is built for pages of 4, 16 or 64 KiB.
pub(crate) const LARGEST_PAGE: usize = 64 << 10;

/// The kernel's name for [`counter`] as a clock source.
pub(crate) const COUNTER_SOURCE: &[u8] = b"arch_sys_counter\n";

/// The registers that unwinding needs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Registers {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    pub(crate) fp: u64,
    /// 0 if it is not known, as in any frame that has made a call.
    pub(crate) lr: u64,
}

impl Registers {
    #[inline(always)]
    pub(crate) fn new(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, lr: 0 }
    }

    /// The return address, if a register is known to hold it.
    #[inline(always)]
    pub(crate) fn link(&self) -> Option<u64> {
        (self.lr != 0).then_some(self.lr)
    }

    pub(crate) fn in_context(context: &libc::mcontext_t) -> Self {
        Self { pc: context.pc, sp: context.sp, fp: context.regs[29], lr: context.regs[30] }
    }

    /// Reads the registers that are saved in the signal frame at `sp`, the stack pointer of a signal trampoline.
    pub(crate) fn in_signal_frame(sp: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        const X0: usize = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext.regs);
        // `sp` and `pc` follow `x30`.
        let [fp, lr, sp, pc] = [29, 30, 31, 32].map(|index| read(sp.wrapping_add(X0 as u64 + 8 * index)));
        Some(Self { pc: pc?, sp: sp?, fp: fp?, lr: lr? })
    }
}

/// What a system call has returned, if the interrupted code is just back from one.
pub(crate) fn result_of_last_call(context: &libc::mcontext_t) -> Option<i64> {
    const SVC: u32 = 0xd400_0001;
    let last = context.pc.wrapping_sub(4);
    // SAFETY: it has just been found readable, and is code that this thread is running.
    let is_after_call = is_readable(last & !7) && (unsafe { load(last & !7) } >> (last % 8 * 8)) as u32 == SVC;
    is_after_call.then_some(context.regs[0] as i64)
}

/// A saved return address, without the code that pointer authentication has put in its upper bits.
#[inline(always)]
pub(crate) fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only `lr`, and does nothing on a CPU that lacks the feature.
    unsafe { asm!("hint #7", inout("lr") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

/// The caller's registers as they will be on return, so that a walk starts in the caller's own frame.
// SAFETY: the body follows the C convention for returning a struct through `x8`.
#[unsafe(naked)]
pub extern "C" fn here() -> Registers {
    naked_asm!(
        ".cfi_startproc",
        "hint #34", // `bti c`: the linker may route a far call through a register.
        "mov x9, sp",
        "stp x30, x9, [x8]",
        "stp x29, xzr, [x8, #16]",
        "ret",
        ".cfi_endproc",
    )
}

/// The stack pointer and program counter of the function that this is inlined into.
#[inline(always)]
pub(crate) fn position() -> (u64, u64) {
    let (sp, pc);
    // SAFETY: the assembly only copies registers.
    unsafe { asm!("mov {}, sp", "adr {}, .", out(reg) sp, out(reg) pc, options(nomem, nostack, preserves_flags)) };
    (sp, pc)
}

#[inline(always)]
pub(crate) fn counter() -> u64 {
    let ticks;
    // Without the `isb`, the CPU may read the counter ahead of earlier instructions, even of an earlier such read.
    // SAFETY: Linux lets every process read the virtual counter, or emulates that.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the assembly only copies a register. It is not `pure`, as a coroutine may resume on another thread.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Reads the word `offset` bytes from the thread pointer.
///
/// # Safety
/// `offset` must lie in the thread's control block or static TLS.
#[inline(always)]
pub(crate) unsafe fn thread_word(offset: isize) -> usize {
    // SAFETY: the caller guarantees that the address is readable.
    unsafe { load(thread_pointer().wrapping_add_signed(offset) as u64) as usize }
}

/// Reads a word of some function's frame. It uses assembly, as Rust and its sanitizers allow no such read.
///
/// # Safety
/// The word must be readable.
#[inline(always)]
pub(crate) unsafe fn load(address: u64) -> u64 {
    let word;
    // SAFETY: the caller guarantees that the address is readable.
    unsafe { asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags)) };
    word
}

/// # Safety
/// `from` must be readable for `to.len()` bytes.
pub(crate) unsafe fn copy(from: *const u8, to: &mut [u8]) {
    // SAFETY: it copies 16 bytes at a time while that many are left, then single ones, so it stays in both ranges.
    unsafe {
        asm!(
            "b 3f",
            "2: ldp {a}, {b}, [{from}], #16",
            "stp {a}, {b}, [{to}], #16",
            "3: subs {left}, {left}, #16",
            "b.hs 2b",
            "adds {left}, {left}, #16",
            "b.eq 5f",
            "4: ldrb {a:w}, [{from}], #1",
            "strb {a:w}, [{to}], #1",
            "subs {left}, {left}, #1",
            "b.ne 4b",
            "5:",
            from = inout(reg) from => _, to = inout(reg) to.as_mut_ptr() => _, left = inout(reg) to.len() => _,
            a = out(reg) _, b = out(reg) _,
            options(nostack),
        );
    }
}

// SAFETY: the body keeps the callee-saved registers, and describes its frame to unwinders.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_on_stack(work: &mut &mut dyn FnMut(), top: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "hint #34",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x1",
        "bl {call}",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        call = sym super::call,
    )
}

#[inline(always)]
pub(super) unsafe fn syscall(number: libc::c_long, all: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller guarantees that the arguments are valid.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") all[0] => result,
            in("x1") all[1], in("x2") all[2], in("x3") all[3], in("x4") all[4], in("x5") all[5],
            options(nostack),
        );
    }
    result
}

pub(super) unsafe fn call_in_child(number: libc::c_long, arguments: [usize; 2], work: &mut &mut dyn FnMut()) -> isize {
    let result;
    // SAFETY: the child never leaves this block, and writes only below the stack pointer, where a block without
    // `nostack` may. This thread sleeps meanwhile, and keeps its own registers.
    unsafe {
        asm!(
            "svc #0",
            "cbnz x0, 2f",
            "mov x0, x9",
            "bl {call}",
            "mov x8, #{exit}",
            "mov x0, #0",
            "svc #0",
            "udf #0",
            "2:",
            call = sym super::call,
            exit = const libc::SYS_exit_group,
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") 0usize, in("x3") 0usize, in("x4") 0usize,
            in("x9") work,
        );
    }
    result
}
