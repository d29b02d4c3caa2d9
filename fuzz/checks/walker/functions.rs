//! Functions with each kind of unwind rule. They never run: `Stack` writes the frames that they would.

use std::arch::global_asm;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// Has no caller.
    Root,
    /// Pushes nothing.
    Leaf,
    /// Takes 24 bytes, and leaves `rbp` alone.
    Plain,
    /// Pushes `rbp` to use it for data, and takes 16 bytes more.
    SavesFp,
    /// Pushes `rbp`, makes it its frame pointer, and takes 16 bytes or more.
    UsesFp,
    /// Keeps the CFA just below where `rbp` points, as GCC does when it realigns.
    Realigned,
    /// Keeps the address of its return address at `rsp`.
    Indirect,
    /// As `Plain`, but by an expression, which fits in no rule.
    General,
    /// Pushes `rbp`, makes it its frame pointer, and moves to another stack.
    Switch,
    /// Starts a coroutine as corosensei does: `rbp` points to the resumer's stack pointer, and it is marked as a signal's.
    Coroutine,
    /// A signal's trampoline.
    Signal,
    /// Has no unwind information.
    Unknown,
    /// As `UsesFp`, but has no unwind information.
    Untabled,
}

use Function::*;

pub const CALLABLE: [Function; 19] = [
    Leaf, Leaf, Plain, Plain, Plain, SavesFp, SavesFp, SavesFp, UsesFp, UsesFp, UsesFp, Realigned, Indirect, General,
    Switch, Coroutine, Signal, Unknown, Untabled,
];

// In the order of `Function`, 32 bytes each, with calls that end at offsets 18 and 20.
global_asm!(
    r#"
    .macro fuzz_calls
        .balign 16, 0x90
        call rax
        call rax
        .balign 32, 0xcc
    .endm
    .macro fuzz_function first, second=""
        .cfi_startproc
        \first
        \second
        nop
        fuzz_calls
        .cfi_endproc
    .endm
    .pushsection .text.fuzz_functions, "ax"
    .balign 32
    .globl fuzz_functions
    .hidden fuzz_functions
fuzz_functions:
    fuzz_function ".cfi_undefined rip"
    fuzz_function ""
    fuzz_function ".cfi_def_cfa_offset 32"
    fuzz_function ".cfi_def_cfa_offset 32", ".cfi_offset rbp, -16"
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 16
    fuzz_calls
    .cfi_endproc
    // CFA = *(rbp - 8), and rbp is saved at rbp.
    fuzz_function ".cfi_escape 0x0f, 3, 0x76, 0x78, 0x06", ".cfi_escape 0x10, 6, 2, 0x76, 0"
    // CFA = *rsp + 8
    fuzz_function ".cfi_escape 0x0f, 5, 0x77, 0, 0x06, 0x23, 8"
    // CFA = rsp + 24 + 8
    fuzz_function ".cfi_escape 0x0f, 4, 0x77, 24, 0x23, 8"
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    mov rsp, rcx
    fuzz_calls
    .cfi_endproc
    .cfi_startproc
    .cfi_signal_frame
    // CFA = *rbp + 24
    .cfi_escape 0x0f, 5, 0x76, 0, 0x06, 0x23, 24
    .cfi_offset rip, -16
    .cfi_offset rbp, -24
    nop
    fuzz_calls
    .cfi_endproc
    .cfi_startproc
    .cfi_signal_frame
    .fill 16, 1, 0x90
    call rax
    mov eax, 15
    syscall
    .balign 32, 0xcc
    .cfi_endproc
    nop
    fuzz_calls
    push rbp
    mov rbp, rsp
    sub rsp, 16
    .balign 16, 0x90
    call rax
    call rax
    // A signal's frame points into a call, and from there this byte ends an instruction too.
    cld
    leave
    ret
    .balign 32, 0xcc
    .popsection
    "#
);

unsafe extern "C" {
    safe static fuzz_functions: u8;
}

impl Function {
    /// The last byte of its first or second call. A trampoline has only one.
    pub fn call(self, is_second: bool) -> u64 {
        &raw const fuzz_functions as u64 + 32 * self as u64 + if is_second && self != Signal { 19 } else { 17 }
    }
}
