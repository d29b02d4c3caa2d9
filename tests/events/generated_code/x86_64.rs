//! The habits of code generators for x86-64.

use std::ffi::c_int;

use super::{CASE, Case, INNER, Pages, callback, markers_of};
use crate::tools::allocator::harmless;
use crate::tools::leaf;
use crate::tools::native::{TRAP_FLAG, with_trap_flag};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        stacks_are_whole_at_every_instruction,
        irregular_code_gives_no_wrong_stack_at_any_instruction,
        junk_in_the_frame_pointer_gives_no_wrong_stack,
        a_stack_continues_on_the_one_that_a_function_has_left,
        code_that_is_replaced_is_read_anew,
        a_goroutines_stack_is_whole,
    ]
}

/// The machine code of some lines of assembly, followed by a trap.
macro_rules! assemble {
    ($($line:literal),* $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: the lines are jumped over, and lie between the two labels.
        unsafe {
            std::arch::asm!(
                "lea {}, [rip + 8f]", "lea {}, [rip + 9f]", "jmp 9f", "8:", $($line,)* "int3", "9:",
                out(reg) start, out(reg) end,
            );
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}

/// Stacks are taken in this many bytes of a function. Its helpers lie beyond.
const STEPPED: u64 = 256;

pub const TRAP_BYTE: u8 = 0xcc;
/// The offset of the return address in the outer function.
pub const OUTER_RETURN: usize = 6;

pub fn outer_function() -> &'static [u8] {
    assemble!("push rbp; mov rbp, rsp", "call rdx", "pop rbp; ret")
}

#[inline(always)]
pub fn run_stepped(_: &[u8], run: impl Fn()) {
    with_trap_flag(TRAP_FLAG, run);
}

/// Takes the place of [`callback`] while stepping, as it would take long to step through an event.
extern "C" fn callback_at_full_speed() {
    callback();
    set_trap_flag();
}

// SAFETY: it changes only the trap flag, and SIGTRAP has a handler.
#[unsafe(naked)]
extern "C" fn set_trap_flag() {
    std::arch::naked_asm!("pushfq", "or qword ptr [rsp], {}", "popfq", "ret", const TRAP_FLAG)
}

pub extern "C" fn on_step(_: c_int, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    let pc = registers[libc::REG_RIP as usize] as u64;
    let offset = pc.wrapping_sub(INNER.get());
    if offset < STEPPED {
        harmless(|| leaf(CASE.get(), offset));
    } else if pc == callback as *const () as u64 {
        registers[libc::REG_RIP as usize] = callback_at_full_speed as *const () as i64;
        registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    }
}

fn stacks_are_whole_at_every_instruction() {
    let cases = [
        ("a frameless leaf", assemble!("mov ecx, 2", "2: dec ecx", "jnz 2b", "ret")),
        ("a leaf that uses rbp", assemble!("push rbp; push rbx", "mov rbp, 8", "pop rbx; pop rbp; ret")),
        ("the least frame", assemble!("push rbp; mov rbp, rsp", "call rdi", "pop rbp; ret")),
        (
            "as Cranelift",
            assemble!(
                "push rbp; mov rbp, rsp; sub rsp, 32; mov [rsp], rbx",
                "call rdi",
                "jmp 2f",
                "ud2",
                "2: test rsp, rsp",
                "jnz 3f",
                "vpshufd ymm0, [rsp + 8], 0xc3; vzeroupper",
                "3: mov rbx, [rsp]; add rsp, 32; mov rsp, rbp; pop rbp; ret",
            ),
        ),
        (
            "as Go before 1.21",
            assemble!(
                "sub rsp, 40; mov [rsp + 32], rbp; lea rbp, [rsp + 32]",
                "call rdi",
                "mov rbp, [rsp + 32]; add rsp, 40; ret",
            ),
        ),
        (
            "a realigned frame",
            assemble!(
                "push rbp; mov rbp, rsp; push rbx; and rsp, -64",
                "call rdi",
                "lea rsp, [rbp - 8]; pop rbx; pop rbp; ret"
            ),
        ),
        (
            "a loop that pushes",
            assemble!("push rbp; mov rbp, rsp; mov ecx, 4", "2: push 0; dec ecx; jnz 2b", "call rdi", "leave; ret"),
        ),
        (
            "a moved return address",
            assemble!("nop", "jmp 2f", ".fill 256, 1, 0xcc", "2: pop rcx; push 0; push rcx; ret 8"),
        ),
        ("a copied return address", assemble!("nop", "jmp 2f", ".fill 256, 1, 0xcc", "2: push [rsp]; ret 8")),
        (
            "an epilogue of V8",
            assemble!(
                "push rbp; mov rbp, rsp; push 0; push 0",
                "call rdi",
                "jmp 2f",
                ".fill 256, 1, 0xcc",
                "2: mov rbp, [rbp]; lea rax, [rip + 3f]; add rsp, 24; jmp rax",
                "3: ret"
            ),
        ),
        (
            "a stale return address on top",
            assemble!("push rbp; mov rbp, rsp; push 0; lea rax, [rip + 2f]; push rax", "call rdi", "2: leave; ret"),
        ),
        ("a bytecode handler", assemble!("lea rax, [rip + 2f]", "jmp rax", "int3", "2: ret")),
        (
            "a jump table in a frame",
            assemble!("push rbp; mov rbp, rsp; push rdi; push 0", "lea rax, [rip + 2f]", "jmp rax", "2: leave; ret"),
        ),
        (
            "a tail call",
            assemble!("push rbp; mov rbp, rsp", "call rdi", "lea rax, [rip + 2f]; pop rbp; jmp rax", "2: ret"),
        ),
    ];
    let pages = Pages::new();
    pages.step_through(&cases).iter().for_each(|marker| pages.assert_whole(marker));
}

/// A `call` to the next instruction leaves a word that passes for a return address, as earlier calls do in real frames.
fn irregular_code_gives_no_wrong_stack_at_any_instruction() {
    let cases = [
        ("no frame pointer", assemble!("sub rsp, 24", "call rdi", "add rsp, 24; ret")),
        (
            "no frame pointer, and no way out",
            assemble!("push 0", "call rdi", "lea rax, [rip + 2f]; jmp rax", "2: pop rax; ret"),
        ),
        ("a return address in a register", assemble!("pop rcx", "nop", "push rcx; ret")),
        ("a return through a register", assemble!("push 0", "pop rax; pop rcx", "nop", "push rcx; ret")),
        ("a stack pointer in a register", assemble!("mov rax, rsp; and rsp, -64; sub rsp, 64", "mov rsp, rax; ret")),
        (
            "a call that never returns, before another function",
            assemble!("call 2f", "2: test rsp, rsp; jnz 3f", "call rdi", "xor eax, eax; ret", "3: pop rax; ret"),
        ),
        ("a loop that pops", assemble!("call 2f", "2: call 3f", "3: mov ecx, 2", "4: pop rax; dec ecx; jnz 4b", "ret")),
        (
            "a helper that sets up the frame, as in V8's baseline code",
            assemble!(
                "call 2f",
                "leave; ret",
                ".fill 256, 1, 0xcc",
                "2: pop rcx; push rbp; mov rbp, rsp; push rcx; ret"
            ),
        ),
    ];
    let pages = Pages::new();
    pages.step_through(&cases).iter().for_each(|marker| pages.assert_right_or_cut(marker));
}

fn junk_in_the_frame_pointer_gives_no_wrong_stack() {
    let cases = [
        ("it is restored", assemble!("push rbp; mov rbp, rsi", "call rdi", "pop rbp; ret")),
        (
            "the code does not show that it is restored",
            assemble!("push rbp; mov rbp, rsi", "call rdi", "lea rax, [rip + 2f]; jmp rax", "2: pop rbp; ret"),
        ),
        (
            "within a frame",
            assemble!(
                "push rbp; mov rbp, rsp; push rbp; push 0; mov rbp, rsi",
                "call rdi",
                "pop rax; pop rbp; leave; ret"
            ),
        ),
    ];
    let pages = Pages::new();
    // This looks like a frame record, with the outer function's return address.
    let decoy = [0, pages.outer as u64 + 6];
    let unreadable = pages.outer as u64 - 16;
    let junk = [0, 1, 8, u64::MAX - 7, unreadable, decoy.as_ptr() as u64, decoy.as_ptr() as u64 + 1];
    let markers = markers_of(&cases, |case| junk.into_iter().for_each(|junk| pages.enter(case, junk, false)));
    markers.iter().for_each(|marker| pages.assert_right_or_cut(marker));
}

/// The two have their calls at the same address and the same depth, and differ only far from there.
fn code_that_is_replaced_is_read_anew() {
    let middle = assemble!(".fill 600, 1, 0x90", "call rdi", "jmp 2f", ".fill 1000, 1, 0xcc", "2:");
    let join = |parts: [&[u8]; 3]| parts.map(|part| &part[..part.len() - 1]).concat();
    let framed = join([assemble!("push rbp; mov rbp, rsp"), middle, assemble!("leave; ret")]);
    let frameless = join([assemble!("push rbp; mov rax, rsp"), middle, assemble!("pop rax; ret")]);
    let pages = Pages::new();
    let cases: [Case; 3] = [("first", &framed), ("frameless", &frameless), ("again", &framed)];
    let [first, frameless, again] = &markers_of(&cases, |case| pages.enter(case, 0, false))[..] else { panic!() };
    pages.assert_whole(first);
    pages.assert_right_or_cut(frameless);
    pages.assert_whole(again);
}

/// As Go's does when C calls it.
fn a_stack_continues_on_the_one_that_a_function_has_left() {
    let code = assemble!(
        "push rbp; mov rbp, rsp; call 2f; pop rbp; ret",
        "2: push rbp; mov rbp, rsp; push rbx; mov rbx, rsp; mov rsp, rsi",
        "call rdi",
        "mov rsp, rbx; pop rbx; pop rbp; ret",
    );
    let mut other_stack = vec![0u128; 16 << 10];
    let (pages, top) = (Pages::new(), other_stack.as_mut_ptr_range().end as u64);
    let stack = &markers_of(&[("switched", code)], |case| pages.enter(case, top, false))[0].stack;
    assert!(stack.position("enter") > stack.position("callback").map(|at| at + 3) && !stack.is_cut(), "{stack:?}");
}

fn a_goroutines_stack_is_whole() {
    let code = assemble!(
        // The goroutine starts without a frame pointer, as if called from just after the `nop` of `goexit`.
        "push rbp; push rbx; push rbx; lea rax, [rip + 3f]; push rax; xor ebp, ebp",
        "push rbp; mov rbp, rsp",
        "call rdi",
        "pop rbp; ret",
        "int3",
        "nop",
        "3: call 4f",
        "nop",
        "int3",
        "4: pop rax; pop rbx; pop rbx; pop rbp; ret",
    );
    let pages = Pages::new();
    let stack = &markers_of(&[("goroutine", code)], |case| pages.enter(case, 0, false))[0].stack;
    assert!(stack.position("callback") == Some(stack.len() - 3) && !stack.is_cut(), "{stack:?}");
}
