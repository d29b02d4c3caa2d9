//! The option `stack`, kept stacks, and stacks that cannot be whole. `builds` compares addresses with `backtrace`.

use std::arch::naked_asm;
use std::hint::black_box;

use profiler::{Stack, marker, scope};

use crate::tools::allocator::harmless;
use crate::tools::native::MappedStack;
use crate::tools::{assert_called_from, config, leaf, on_thread, read, record, start};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        the_leaf_is_the_line_of_the_call,
        inlined_functions_are_frames_with_their_own_lines,
        stack_takes_any_bool,
        a_kept_stack_is_the_one_at_its_capture,
        a_kept_stack_outlives_its_recording,
        a_stack_captured_while_off_has_no_frames,
        a_stack_reaches_the_root_past_a_large_frame,
        a_stack_beyond_the_depth_is_cut_and_counted,
        #[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
        code_without_unwind_tables_cuts_the_stack,
        unwind_tables_that_lie_cut_the_stack,
        coroutine_stacks_that_come_and_go,
    ]
}

fn the_leaf_is_the_line_of_the_call() {
    const LINE: u64 = line!() as u64;
    fn callee() {
        marker!("here", stack: true);
    }
    fn caller() {
        callee();
        black_box(());
    }
    let file = record(caller);
    let stack = &file.marker("here").stack;
    let prefix = concat!(module_path!(), "::the_leaf_is_the_line_of_the_call");
    assert_eq!(stack.names()[..2], [format!("{prefix}::callee"), format!("{prefix}::caller")]);
    assert_eq!([stack[0].line, stack[1].line], [Some(LINE + 2), Some(LINE + 5)]);
    assert!(stack[0].file.as_ref().unwrap().ends_with(file!()), "{:?}", stack[0]);
    let root = if cfg!(target_env = "musl") { "libc_start_main_stage2" } else { "_start" };
    assert!(stack.last().unwrap().is(root), "{stack:?}");
}

fn inlined_functions_are_frames_with_their_own_lines() {
    const LINE: u64 = line!() as u64;
    #[inline(always)]
    fn inner() {
        marker!("here", stack: true);
    }
    fn outer() {
        inner();
    }
    let file = record(outer);
    let stack = &file.marker("here").stack;
    assert!(stack[0].is("inner") && stack[1].is("outer"), "{stack:?}");
    assert_eq!([0, 1].map(|n| (stack[n].inline_depth, stack[n].line)), [(1, Some(LINE + 3)), (0, Some(LINE + 6))]);
}

fn stack_takes_any_bool() {
    let file = record(|| [true, false].into_iter().for_each(|wanted| marker!("maybe", stack: wanted)));
    assert_eq!(file.markers("maybe").iter().map(|marker| marker.stack.is_empty()).collect::<Vec<_>>(), [false, true]);
}

fn capture() -> Stack {
    Stack::capture()
}

fn a_kept_stack_is_the_one_at_its_capture() {
    fn capture_in_span() -> Stack {
        scope!("then");
        capture()
    }
    let file = record(|| {
        let kept = capture_in_span();
        scope!("now");
        marker!("kept", stack: &kept);
        drop(profiler::span!("kept", stack: &kept));
    });
    assert_eq!(file.markers("kept").len(), 2);
    for marker in file.markers("kept") {
        let stack = &marker.stack;
        assert_eq!(["capture", "then", "now"].map(|name| stack.position(name)), [Some(0), Some(1), None], "{stack:?}");
    }
}

fn a_kept_stack_outlives_its_recording() {
    start();
    let kept = capture();
    drop(profiler::stop().unwrap());
    let file = record(|| marker!("kept", stack: &kept));
    let stack = &file.marker("kept").stack;
    assert!(stack.position("capture") == Some(0) && stack.has("main"), "{stack:?}");
}

fn a_stack_captured_while_off_has_no_frames() {
    let kept = capture();
    let file = record(|| marker!("kept", stack: &kept));
    let stack = &file.marker("kept").stack;
    assert!(stack.len() == 1 && stack.is_cut(), "more than the reason why there is no stack: {stack:?}");
}

fn a_stack_reaches_the_root_past_a_large_frame() {
    fn large_frame() {
        let array = [0_u8; 256 << 10];
        larger_than_a_rule();
        black_box(&array);
    }
    fn larger_than_a_rule() {
        let array = [0_u8; 1100 << 10];
        leaf("below", 0);
        black_box(&array);
    }
    let file = record(|| {
        large_frame();
        on_thread("worker", large_frame);
    });
    assert_called_from(file.main_thread().marker("below"), "main");
    assert_called_from(file.thread("worker").marker("below"), "thread_start");
}

fn a_stack_beyond_the_depth_is_cut_and_counted() {
    #[inline(never)]
    fn recurse(depth: u64) {
        if depth == 0 {
            harmless(|| leaf("deep", 0))
        } else {
            recurse(depth - 1)
        }
        black_box(depth);
    }
    for (config, limit) in [(config(), 512), (config().stack_depth(64), 64), (config().stack_depth(4096), 4096)] {
        profiler::start(config).unwrap();
        [5000, 5000, limit - 40, 5000].into_iter().for_each(recurse);
        let profile = profiler::stop().unwrap();
        let file = read(&profile);
        let markers = file.markers("deep");
        assert_eq!(markers.iter().map(|marker| marker.stack.is_cut()).collect::<Vec<_>>(), [true, true, false, true]);
        assert_eq!(profile.stats().cut_stacks(), 3);
        for marker in markers {
            let stack = &marker.stack;
            let native = stack.iter().filter(|frame| frame.address.is_some() && frame.inline_depth == 0).count() as u64;
            assert_eq!(stack.position("leaf"), Some(0));
            assert!(if stack.is_cut() { native == limit } else { stack.has("main") }, "{native} frames of {limit}");
        }
    }
}

extern "C" fn known() {
    harmless(|| leaf("below", 0));
}

/// Asserts that the frames up to `last` are there, and that nothing is made up beyond it.
fn assert_cut_after(last: &str, fp_values: &[usize], call: extern "C" fn(usize, extern "C" fn())) {
    start();
    fp_values.iter().for_each(|&fp| call(fp, known));
    let profile = profiler::stop().unwrap();
    let file = read(&profile);
    assert_eq!(file.markers("below").len(), fp_values.len());
    for marker in file.markers("below") {
        let stack = &marker.stack;
        assert!(stack.position("leaf") == Some(0) && stack.has("known") && stack.is_cut(), "{stack:?}");
        assert_eq!(stack.position(last), Some(stack.len() - 2), "{stack:?}");
    }
    assert_eq!(profile.stats().cut_stacks(), fp_values.len() as u64);
}

const UNREADABLE: [usize; 6] = [0, 8, 0x1001, 0x7fff_ffff_f000, 0xdead_beef_dead_beef, usize::MAX - 7];

// With musl, the walker reads such code.
#[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
fn code_without_unwind_tables_cuts_the_stack() {
    // SAFETY: it keeps to the calling convention: the frame pointer is restored, and the stack is aligned at the call.
    #[unsafe(naked)]
    extern "C" fn no_tables(fp: usize, callee: extern "C" fn()) {
        #[cfg(target_arch = "x86_64")]
        naked_asm!("push rbp", "mov rbp, rdi", "call rsi", "pop rbp", "ret");
        #[cfg(target_arch = "aarch64")]
        naked_asm!("stp x29, x30, [sp, #-16]!", "mov x29, x0", "blr x1", "ldp x29, x30, [sp], #16", "ret");
    }
    // What a walker that trusts the frame pointer would take for a caller's frame.
    let decoy = [0, capture as fn() -> Stack as usize + 8];
    assert_cut_after("no_tables", &[&UNREADABLE[..], &[decoy.as_ptr().addr()]].concat(), no_tables);
}

fn unwind_tables_that_lie_cut_the_stack() {
    // SAFETY: as `no_tables`. Nothing unwinds through it.
    #[unsafe(naked)]
    extern "C" fn wrong_tables(fp: usize, callee: extern "C" fn()) {
        #[cfg(target_arch = "aarch64")]
        naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-16]!",
            "mov x29, x0",
            ".cfi_def_cfa x29, 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "blr x1",
            "ldp x29, x30, [sp], #16",
            "ret",
            ".cfi_endproc",
        );
        #[cfg(target_arch = "x86_64")]
        naked_asm!(
            ".cfi_startproc",
            "push rbp",
            "mov rbp, rdi",
            ".cfi_def_cfa rbp, 16",
            ".cfi_offset rbp, -16",
            "call rsi",
            "pop rbp",
            "ret",
            ".cfi_endproc",
        );
    }
    assert_cut_after("wrong_tables", &UNREADABLE, wrong_tables);
}

fn coroutine_stacks_that_come_and_go() {
    let file = record(|| {
        on_thread("worker", || {
            for round in 0..100 {
                // The kernel maps each where the last one was, so the guard pages move through it.
                MappedStack::new((32 + round % 5 * 8) << 10).run(known);
                leaf("on the thread's stack", 0);
            }
        });
    });
    assert_eq!(file.markers("below").len(), 100);
    for marker in file.markers("below") {
        let stack = &marker.stack;
        assert!(stack.position("leaf") == Some(0) && stack.has("known"), "{stack:?}");
        // With musl, the stack is switched by a function that keeps a frame pointer, which may lead back.
        assert!(!stack.has("run") || cfg!(target_env = "musl"), "{stack:?}");
    }
    file.markers("on the thread's stack").iter().for_each(|marker| assert_called_from(marker, "thread_start"));
}
