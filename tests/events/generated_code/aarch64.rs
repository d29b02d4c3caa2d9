//! The habits of code generators for aarch64.

use std::cell::Cell;
use std::ffi::c_int;

use super::{CASE, Case, INNER, Pages, install, markers_of};
use crate::tools::allocator::harmless;
use crate::tools::leaf;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        stacks_are_whole_at_every_instruction,
        irregular_code_gives_no_wrong_stack_at_any_instruction,
        junk_in_the_frame_pointer_gives_no_wrong_stack,
        code_that_is_replaced_is_read_anew,
        a_goroutines_stack_is_whole,
    ]
}

/// The machine code of some lines of assembly.
macro_rules! assemble {
    ($($line:literal),* $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: the lines are jumped over, and lie between the two labels.
        unsafe {
            std::arch::asm!("adr {}, 8f", "adr {}, 9f", "b 9f", "8:", $($line,)* "9:", out(reg) start, out(reg) end);
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}

unsafe extern "C" {
    pub fn __clear_cache(start: *mut u8, end: *mut u8);
}

pub const TRAP_BYTE: u8 = 0;
/// The offset of the return address in the outer function.
pub const OUTER_RETURN: usize = 12;

thread_local! {
    /// The function under test, without its breakpoint.
    static ORIGINAL: Cell<*const [u8]> = const { Cell::new(&[]) };
}

pub fn outer_function() -> &'static [u8] {
    assemble!("stp x29, x30, [sp, #-32]!; mov x29, sp", "blr x2", "ldp x29, x30, [sp], #32; ret")
}

/// A program cannot have this CPU step. So the function runs once for each instruction, with a breakpoint there.
#[inline(always)]
pub fn run_stepped(code: &[u8], run: impl Fn()) {
    ORIGINAL.set(code);
    for offset in (0..code.len()).step_by(4) {
        let mut with_breakpoint = code.to_vec();
        with_breakpoint[offset..][..4].copy_from_slice(assemble!("brk #0"));
        install(INNER.get() as *mut u8, &with_breakpoint);
        run();
    }
}

pub extern "C" fn on_step(_: c_int, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: `run_stepped`, which has borrowed the code, is still running.
    install(INNER.get() as *mut u8, unsafe { &*ORIGINAL.get() });
    harmless(|| leaf(CASE.get(), context.uc_mcontext.pc - INNER.get()));
}

/// The markers at breakpoints. One in a callback may stem from a run whose breakpoint is yet to come.
fn steps_of(pages: &Pages, cases: &[Case]) -> Vec<support::Marker> {
    let mut markers = pages.step_through(cases);
    markers.retain(|marker| !marker.stack.has("callback"));
    markers.extend(markers_of(cases, |case| {
        pages.enter(case, 0, false);
        leaf(case.0, 0);
    }));
    markers.retain(|marker| marker.stack.has("callback") || marker.stack.has("on_step"));
    markers
}

fn stacks_are_whole_at_every_instruction() {
    let cases = [
        ("a frameless leaf", assemble!("mov x9, #2", "2: subs x9, x9, #1", "b.ne 2b", "ret")),
        ("a leaf with room on the stack", assemble!("sub sp, sp, #32; str x0, [sp]", "add sp, sp, #32; ret")),
        (
            "as GCC, with the record at the bottom",
            assemble!(
                "hint #25; stp x29, x30, [sp, #-64]!; mov x29, sp; str x19, [sp, #16]",
                "mov x30, x0; blr x30",
                "ldr x19, [sp, #16]; ldp x29, x30, [sp], #64; hint #29; ret",
            ),
        ),
        (
            "as LLVM, with the record in the middle",
            assemble!(
                "sub sp, sp, #64; stp x29, x30, [sp, #32]; stp x20, x19, [sp, #48]; add x29, sp, #32",
                "mov x19, x0; blr x19; blr x19",
                "ldp x20, x19, [sp, #48]; ldp x29, x30, [sp, #32]; add sp, sp, #64; ret",
            ),
        ),
        (
            "as Cranelift",
            assemble!(
                "stp x29, x30, [sp, #-16]!; mov x29, sp; stp x19, x20, [sp, #-16]!; sub sp, sp, #32",
                "cbz x0, 2f; blr x0",
                "add sp, sp, #32; ldp x19, x20, [sp], #16; ldp x29, x30, [sp], #16; ret",
                "2: udf #0xc11f",
            ),
        ),
        (
            "a realigned frame",
            assemble!(
                "stp x29, x30, [sp, #-32]!; mov x29, sp; sub x9, sp, #64; and sp, x9, #-256",
                "blr x0",
                "mov sp, x29; ldp x29, x30, [sp], #32; ret",
            ),
        ),
        (
            "a frame that only some calls set up",
            assemble!(
                "cbnz x0, 2f; ret",
                "2: stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret"
            ),
        ),
        (
            "a direct tail call",
            assemble!(
                "stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; b 2f; udf #0",
                "2: ret"
            ),
        ),
    ];
    let pages = Pages::new();
    steps_of(&pages, &cases).iter().for_each(|marker| pages.assert_whole(marker));
}

fn irregular_code_gives_no_wrong_stack_at_any_instruction() {
    let cases = [
        ("no frame pointer", assemble!("str x30, [sp, #-16]!", "blr x0", "ldr x30, [sp], #16; ret")),
        ("a return address in another register", assemble!("mov x9, x30; bl 2f", "2: nop; mov x30, x9; ret")),
        ("a return through another register", assemble!("mov x9, x30; bl 2f", "2: nop; ret x9")),
        ("a return address in a vector register", assemble!("fmov d0, x30; bl 2f", "2: nop; fmov x30, d0; ret")),
        ("a return address in a lane", assemble!("mov v0.d[1], x30; bl 2f", "2: nop; mov x30, v0.d[1]; ret")),
        (
            "a tail call to a leaf that jumps through a table",
            assemble!(
                "stp x29, x30, [sp, #-64]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #64; b 2f; udf #0",
                "2: sub sp, sp, #32; adr x9, 3f; br x9",
                "3: add sp, sp, #32; ret",
            ),
        ),
        ("a stack pointer in a register", assemble!("mov x9, sp; sub sp, sp, #64", "mov sp, x9; ret")),
        (
            "a loop that pushes",
            assemble!("mov x9, #3", "2: stp x29, x30, [sp, #-32]!; subs x9, x9, #1; b.ne 2b", "add sp, sp, #96; ret"),
        ),
        (
            "a callee that pops its arguments",
            assemble!(
                "stp x29, x30, [sp, #-16]!; mov x29, sp; adr x9, 3f; stp x9, x9, [sp, #-16]!",
                "bl 2f",
                "3: ldp x29, x30, [sp], #16; ret",
                ".fill 8, 4, 0",
                "2: add sp, sp, #16; ret",
            ),
        ),
        (
            "a call that never returns, before another function",
            assemble!("mov x9, x30; bl 2f", "2: cbnz x9, 3f; blr x0", "mov x0, #0; ret", "3: ret x9"),
        ),
        (
            "a trap, before another function",
            assemble!("sub sp, sp, #32; cbnz x0, 2f; brk #1; ret", "2: add sp, sp, #32; ret"),
        ),
    ];
    let pages = Pages::new();
    // The helper that pops has a frame of its own above the function under test.
    let is_in_helper = |marker: &support::Marker| marker.name.contains("pops") && marker.data["n"].as_u64() >= Some(60);
    let markers = steps_of(&pages, &cases);
    markers.iter().filter(|marker| !is_in_helper(marker)).for_each(|marker| pages.assert_right_or_cut(marker));
}

fn junk_in_the_frame_pointer_gives_no_wrong_stack() {
    let cases = [
        (
            "it is restored",
            assemble!("stp x29, x30, [sp, #-16]!; mov x29, x1", "blr x0", "ldp x29, x30, [sp], #16; ret"),
        ),
        (
            "within a frame",
            assemble!(
                "stp x29, x30, [sp, #-16]!; mov x29, sp; str x29, [sp, #-16]!; mov x29, x1",
                "blr x0",
                "ldr x29, [sp]; mov sp, x29; ldp x29, x30, [sp], #16; ret",
            ),
        ),
    ];
    let pages = Pages::new();
    // This looks like a frame record, with the outer function's return address.
    let decoy = [0, pages.outer as u64 + OUTER_RETURN as u64];
    let unreadable = pages.outer as u64 - 16;
    let junk = [0, 1, 8, u64::MAX - 7, unreadable, decoy.as_ptr() as u64, decoy.as_ptr() as u64 + 1];
    let markers = markers_of(&cases, |case| junk.into_iter().for_each(|junk| pages.enter(case, junk, false)));
    markers.iter().for_each(|marker| pages.assert_right_or_cut(marker));
}

/// The two have their calls at the same address, and differ only far from there.
fn code_that_is_replaced_is_read_anew() {
    let middle = assemble!("mov x29, sp", ".fill 150, 4, 0xd503201f", "blr x0", "b 2f", ".fill 250, 4, 0", "2:");
    let small = [assemble!("stp x29, x30, [sp, #-16]!"), middle, assemble!("ldp x29, x30, [sp], #16; ret")].concat();
    let large = [assemble!("stp x29, x30, [sp, #-48]!"), middle, assemble!("ldp x29, x30, [sp], #48; ret")].concat();
    let pages = Pages::new();
    let cases: [Case; 3] = [("small", &small), ("large", &large), ("again", &small)];
    markers_of(&cases, |case| pages.enter(case, 0, false)).iter().for_each(|marker| pages.assert_whole(marker));
}

/// Go saves the return address at the bottom of a frame, and `fp` below that.
fn a_goroutines_stack_is_whole() {
    let code = assemble!(
        "stp x29, x30, [sp, #-32]!; mov x29, #0; adr x30, 3f",
        "str x30, [sp, #-48]!; stur x29, [sp, #-8]; sub x29, sp, #8",
        // It leaves room for that word when it calls C.
        "sub sp, sp, #16; blr x0; add sp, sp, #16",
        "ldp x29, x30, [sp, #-8]; add sp, sp, #48; ret",
        "mov x0, x0",
        "3: bl 4f",
        "4: ldp x29, x30, [sp], #32; ret",
    );
    let pages = Pages::new();
    let stack = &markers_of(&[("goroutine", code)], |case| pages.enter(case, 0, false))[0].stack;
    assert!(stack.position("callback") == Some(stack.len() - 3) && !stack.is_cut(), "{stack:?}");
}
