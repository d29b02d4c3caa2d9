//! Registers, stack switching and raw system calls on x86-64.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

pub(crate) const LARGEST_PAGE: usize = 4 << 10;

/// The kernel's name for [`counter`] as a clock source.
pub(crate) const COUNTER_SOURCE: &[u8] = b"tsc\n";

/// The registers that unwinding needs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Registers {
    pub(crate) pc: u64,
    pub(crate) sp: u64,
    pub(crate) fp: u64,
}

impl Registers {
    #[inline(always)]
    pub(crate) fn new(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp }
    }

    /// The return address, if a register is known to hold it.
    #[inline(always)]
    pub(crate) fn link(&self) -> Option<u64> {
        None
    }

    pub(crate) fn in_context(context: &libc::mcontext_t) -> Self {
        let [pc, sp, fp] = SAVED.map(|index| context.gregs[index as usize] as u64);
        let has_left_vfork = result_of_last_call(context).is_some() && is_in_vfork(pc);
        Self { pc: if has_left_vfork { context.gregs[libc::REG_RDI as usize] as u64 } else { pc }, sp, fp }
    }

    /// Reads the registers that are saved in the signal frame at `sp`, the stack pointer of a signal trampoline.
    pub(crate) fn in_signal_frame(sp: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let all = sp.wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64);
        let [pc, sp, fp] = SAVED.map(|index| read(all.wrapping_add(8 * index as u64)));
        Some(Self { pc: pc?, sp: sp?, fp: fp? })
    }
}

const SAVED: [libc::c_int; 3] = [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP];

/// Whether `pc` is at the system call in glibc's `vfork`. The child may overwrite the stack, so the return address is
/// in `rdi` meanwhile, which a walk does not know. It starts in the caller instead.
pub(crate) fn is_in_vfork(pc: u64) -> bool {
    unsafe extern "C" {
        fn vfork() -> libc::pid_t;
    }
    cfg!(target_env = "gnu") && pc.wrapping_sub(vfork as *const () as u64) < 16
}

/// What a system call has returned, if the interrupted code is just back from one.
pub(crate) fn result_of_last_call(context: &libc::mcontext_t) -> Option<i64> {
    let register = |index: libc::c_int| context.gregs[index as usize];
    // The `syscall` instruction leaves its return address in `rcx`.
    (register(libc::REG_RCX) == register(libc::REG_RIP)).then(|| register(libc::REG_RAX))
}

/// Returns a saved return address unchanged, as x86-64 does not sign them.
#[inline(always)]
pub(crate) fn without_signature(address: u64) -> u64 {
    address
}

/// The caller's registers as they will be on return, so that a walk starts in the caller's own frame.
// SAFETY: the body follows the C convention for returning a struct through `rdi`.
#[unsafe(naked)]
pub extern "C" fn here() -> Registers {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rsp]",
        "mov [rdi], rax",
        "lea rax, [rsp + 8]",
        "mov [rdi + 8], rax",
        "mov [rdi + 16], rbp",
        "mov rax, rdi",
        "ret",
        ".cfi_endproc",
    )
}

/// The stack pointer and program counter of the function that this is inlined into.
#[inline(always)]
pub(crate) fn position() -> (u64, u64) {
    let (sp, pc);
    // SAFETY: the assembly only copies registers.
    unsafe {
        asm!("mov {}, rsp", "lea {}, [rip - 1]", out(reg) sp, out(reg) pc, options(nomem, nostack, preserves_flags));
    }
    (sp, pc)
}

#[inline(always)]
pub(crate) fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[inline(always)]
pub(crate) fn thread_pointer() -> usize {
    // SAFETY: the ABI keeps the thread pointer in the first word of the thread's control block.
    unsafe { thread_word(0) }
}

/// Reads the word `offset` bytes from the thread pointer.
///
/// # Safety
/// `offset` must lie in the thread's control block or static TLS.
#[inline(always)]
pub(crate) unsafe fn thread_word(offset: isize) -> usize {
    let word;
    // SAFETY: the caller guarantees that the address is readable.
    unsafe { asm!("mov {}, fs:[{}]", lateout(reg) word, in(reg) offset, options(nostack, readonly, preserves_flags)) };
    word
}

/// Reads a word of some function's frame. It uses assembly, as Rust and its sanitizers allow no such read.
///
/// # Safety
/// The word must be readable.
#[inline(always)]
pub(crate) unsafe fn load(address: u64) -> u64 {
    let word;
    // SAFETY: the caller guarantees that the address is readable.
    unsafe { asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags)) };
    word
}

/// # Safety
/// `from` must be readable for `to.len()` bytes.
pub(crate) unsafe fn copy(from: *const u8, to: &mut [u8]) {
    // SAFETY: both ranges are valid.
    unsafe {
        asm!(
            "rep movsb",
            inout("rsi") from => _, inout("rdi") to.as_mut_ptr() => _, inout("rcx") to.len() => _,
            options(nostack, preserves_flags),
        );
    }
}

// SAFETY: the body keeps the callee-saved registers, and describes its frame to unwinders.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_on_stack(work: &mut &mut dyn FnMut(), top: *mut u8) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rsi",
        "call {call}",
        "leave",
        ".cfi_def_cfa rsp, 8",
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
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") all[0], in("rsi") all[1], in("rdx") all[2], in("r10") all[3], in("r8") all[4], in("r9") all[5],
            lateout("rcx") _, lateout("r11") _,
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
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r9",
            "call {call}",
            "mov eax, {exit}",
            "xor edi, edi",
            "syscall",
            "ud2",
            "2:",
            call = sym super::call,
            exit = const libc::SYS_exit_group,
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") 0usize, in("r10") 0usize, in("r8") 0usize,
            in("r9") work,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    result
}
