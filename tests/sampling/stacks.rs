//! Samples on stacks that are hard to walk, or have no room.

use std::arch::naked_asm;
use std::hint::black_box;
use std::panic;
use std::time::Duration;

use support::Child;
use support::native::{MappedStack, handle, raise};
use support::process::{on_thread, with_background};

use crate::tools::allocator::harmless;
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_sample_neither_allocates_nor_changes_errno,
        #[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
        assembly_with_junk_in_the_frame_pointer_is_not_misread,
        #[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
        code_without_unwind_info_between_known_frames_cuts_the_stack,
        #[cfg(target_env = "gnu")]
        samples_in_and_below_code_with_only_frame_pointers_are_whole,
        #[cfg(target_env = "gnu")]
        waits_in_code_with_only_frame_pointers_are_whole,
        samples_in_the_vdso_and_in_stubs_are_whole,
        panics_are_caught_at_the_highest_rate,
        coroutine_stacks_come_and_go,
        a_thread_with_almost_no_stack_left_is_sampled,
        a_real_overflow_still_prints_rusts_message,
        the_applications_handler_fills_its_signal_stack,
        large_and_deep_stacks_are_whole_or_say_so,
    ]
}

fn a_sample_neither_allocates_nor_changes_errno() {
    profiler::start(fastest()).unwrap();
    on_thread("worker", || harmless(|| spin(80.0)));
    let file = finish();
    for sample in running_in(file.thread("worker"), "spin") {
        assert!(sample.stack.has("thread_start") && !sample.stack.is_cut(), "{:?}", sample.stack);
    }
}

// SAFETY: it restores the one register that it must.
#[unsafe(naked)]
extern "C" fn bare_loop(count: u64, junk: u64) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "mov rbp, rsi", "2: dec rdi", "jnz 2b", "pop rbp", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x9, x29", "mov x29, x1", "2: subs x0, x0, #1", "b.ne 2b", "mov x29, x9", "ret");
}

// SAFETY: as above, and the stack is aligned for the call.
#[unsafe(naked)]
extern "C" fn bare_call(callee: extern "C" fn()) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "mov rbp, 0x1234", "call rdi", "pop rbp", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("stp x29, x30, [sp, #-16]!", "mov x29, #0x1234", "blr x0", "ldp x29, x30, [sp], #16", "ret");
}

// With musl, the walker reads such code.
#[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
fn assembly_with_junk_in_the_frame_pointer_is_not_misread() {
    start();
    let local = [0x4141_4141_u64; 4];
    for junk in [0, 8, u64::MAX, 0xdead_beef_0000, local.as_ptr() as u64] {
        repeat_for(20.0, || bare_loop(300_000, junk));
    }
    let file = finish();
    for sample in running_in(file.main_thread(), "bare_loop") {
        let stack = &sample.stack;
        // On aarch64, the walker does not follow the frame pointer into another register.
        let is_whole = stack.has("repeat_for") && stack.has("main") && !stack.is_cut();
        let is_right = is_whole || (cfg!(target_arch = "aarch64") && stack.len() == 2 && stack.is_cut());
        assert!(stack[0].is("bare_loop") && is_right, "{sample:?}");
    }
}

extern "C" fn spin_and_sleep() {
    spin(50.0);
    let_sampler_run(10);
}

// With musl, the walker reads such code.
#[cfg(not(all(target_env = "musl", target_arch = "x86_64")))]
fn code_without_unwind_info_between_known_frames_cuts_the_stack() {
    start();
    bare_call(spin_and_sleep);
    let file = finish();
    running_in(file.main_thread(), "spin");
    assert!(weight(file.main_thread(), |stack| stack.has(BLOCKED) && stack.has("spin_and_sleep")) > 0.0);
    for stack in file.main_thread().samples.iter().map(|sample| &sample.stack) {
        if let Some(at) = stack.position("spin_and_sleep") {
            assert!(stack[at + 1].is("bare_call") && stack.len() == at + 3 && stack.is_cut(), "{stack:?}");
        }
    }
}

// SAFETY: it keeps to the calling convention.
#[cfg(target_env = "gnu")]
#[unsafe(naked)]
extern "C" fn framed_call(callee: extern "C" fn()) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "mov rbp, rsp", "call rdi", "pop rbp", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("stp x29, x30, [sp, #-32]!", "mov x29, sp", "blr x0", "ldp x29, x30, [sp], #32", "ret");
}

#[cfg(target_env = "gnu")]
fn samples_in_and_below_code_with_only_frame_pointers_are_whole() {
    // SAFETY: it changes only a scratch register. On x86-64, the bytes up to the start of its loop read as a call.
    #[unsafe(naked)]
    extern "C" fn frameless() {
        #[cfg(target_arch = "x86_64")]
        naked_asm!("mov ecx, 0x40e800", "nop", "2: dec ecx", "jnz 2b", "ret");
        #[cfg(target_arch = "aarch64")]
        naked_asm!("mov x9, #0x400000", "2: subs x9, x9, #1", "b.ne 2b", "ret");
    }
    start();
    repeat_for(50.0, || framed_call(frameless));
    framed_call(spin_and_sleep);
    let file = finish();
    assert!(weight(file.main_thread(), |stack| stack.has(BLOCKED) && stack.has("spin_and_sleep")) > 0.0);
    for callee in ["frameless", "spin_and_sleep"] {
        running_in(file.main_thread(), callee);
        for stack in file.main_thread().samples.iter().map(|sample| &sample.stack) {
            if let Some(at) = stack.position(callee) {
                assert!(stack[at + 1].is("framed_call") && stack.has("main") && !stack.is_cut(), "{stack:?}");
            }
        }
    }
}

/// Each makes the system call itself, so no callee has saved the frame pointer.
#[cfg(target_env = "gnu")]
fn waits_in_code_with_only_frame_pointers_are_whole() {
    macro_rules! waits {
        ($name:ident, $prologue:literal, $epilogue:literal) => {{
            // SAFETY: it keeps to the calling convention, and the call touches no memory.
            #[unsafe(naked)]
            extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!($prologue, "mov eax, {}", "syscall", $epilogue, "int3", const libc::SYS_pause);
                #[cfg(target_arch = "aarch64")]
                naked_asm!(
                    $prologue, "mov x0, #0; mov x1, #0; mov x2, #0; mov x3, #0; mov x8, #{}", "svc #0", $epilogue,
                    const libc::SYS_ppoll,
                );
            }
            (stringify!($name), $name as extern "C" fn())
        }};
    }
    #[cfg(target_arch = "aarch64")]
    let waits = [waits!(pops, "stp x29, x30, [sp, #-48]!; mov x29, sp", "ldp x29, x30, [sp], #48; ret")];
    #[cfg(target_arch = "x86_64")]
    let waits = [
        waits!(frameless, "", "ret"),
        waits!(pops, "push rbp; mov rbp, rsp; sub rsp, 32", "add rsp, 32; pop rbp; ret"),
        waits!(leaves, "push rbp; mov rbp, rsp; push rbx; sub rsp, 40", "leave; ret"),
        waits!(never_returns, "push rbp; mov rbp, rsp; sub rsp, 16; 2:", "jmp 2b"),
    ];
    start();
    for (name, wait) in waits {
        spawn_blocked(name, move || framed_call(wait));
    }
    let_sampler_run(80);
    let file = finish();
    for (name, _) in waits {
        let stacks = file.thread(name).samples.iter().map(|sample| &sample.stack);
        let found = Vec::from_iter(stacks.filter_map(|stack| Some((stack, stack.position(name)?))));
        assert!(!found.is_empty(), "{}", summary(file.thread(name)));
        for (stack, at) in found {
            assert!(stack[at + 1].is("framed_call") && stack.has("thread_start") && !stack.is_cut(), "{stack:?}");
        }
    }
}

/// On aarch64 neither has unwind tables.
fn samples_in_the_vdso_and_in_stubs_are_whole() {
    #[inline(never)]
    fn read_the_clock() {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        for _ in 0..1000 {
            // SAFETY: `time` is writable.
            unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
        }
    }
    profiler::start(fastest()).unwrap();
    repeat_for(200.0, read_the_clock);
    let file = finish();
    let samples = running_in(file.main_thread(), "read_the_clock");
    assert!(samples.iter().any(|sample| sample.stack[0].lib.as_ref().is_some_and(|lib| lib.contains("vdso"))));
    assert!(
        weight(file.main_thread(), |stack| is_running(stack) && stack.is_cut()) == 0.0,
        "{}",
        summary(file.main_thread())
    );
}

fn panics_are_caught_at_the_highest_rate() {
    #[inline(never)]
    fn throw_and_catch() {
        assert!(panic::catch_unwind(|| panic::resume_unwind(Box::new(black_box(7)))).is_err());
    }
    profiler::start(fastest()).unwrap();
    with_background(2, |_, _| throw_and_catch(), || repeat_for(400.0, throw_and_catch));
    running_in(finish().main_thread(), "throw_and_catch");
}

fn coroutine_stacks_come_and_go() {
    extern "C" fn coroutine() {
        count_down(1_000_000);
        std::thread::sleep(Duration::from_micros(300));
    }
    profiler::start(fastest()).unwrap();
    let run = || MappedStack::new(16 << 10).run(coroutine);
    with_background(1, |_, _| run(), || repeat_for(200.0, run));
    let file = finish();
    running_in(file.main_thread(), "coroutine");
    let blocked = weight(file.main_thread(), |stack| stack.has(BLOCKED) && stack.has("coroutine"));
    assert!(blocked > 0.0, "{}", summary(file.main_thread()));
}

/// Runs `body` with less than `room` bytes of stack left above `bottom`.
#[inline(never)]
fn descend(bottom: usize, room: usize, body: fn()) {
    let pad = black_box([0u8; 64]);
    if (&raw const pad).addr() - bottom > room {
        descend(bottom, room, body)
    } else {
        body()
    }
    black_box(&pad);
}

fn a_thread_with_almost_no_stack_left_is_sampled() {
    #[inline(never)]
    fn at_the_bottom() {
        count_down(400_000_000);
    }
    start();
    let work = || {
        let (mut bottom, mut size) = (std::ptr::null_mut(), 0);
        // SAFETY: the first call fills in the attributes, and all pointers are to live values.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_getattr_np(libc::pthread_self(), &mut attributes);
            libc::pthread_attr_getstack(&attributes, &mut bottom, &mut size);
        }
        descend(bottom.addr(), 512, at_the_bottom);
    };
    std::thread::Builder::new().name("full".into()).stack_size(64 << 10).spawn(work).unwrap().join().unwrap();
    running_in(finish().thread("full"), "at_the_bottom");
}

fn a_real_overflow_still_prints_rusts_message() {
    let scenario = || {
        profiler::start(fastest()).unwrap();
        on_thread("deep", || (spin(50.0), descend(0, 0, || ())));
    };
    let ending = Child::scenario(scenario).run();
    assert!(ending.assert_signal(libc::SIGABRT).stderr.contains("has overflowed its stack"), "{ending}");
}

/// The handler leaves 2 KiB, which is less than the kernel needs for another signal's frame.
fn the_applications_handler_fills_its_signal_stack() {
    #[inline(never)]
    fn in_handler() {
        count_down(200_000_000);
    }
    extern "C" fn handler(_: i32, _: &libc::siginfo_t, context: &mut libc::ucontext_t) {
        descend(context.uc_stack.ss_sp.addr(), 2048, in_handler);
    }
    handle(libc::SIGUSR1, libc::SA_ONSTACK, handler);
    start();
    on_thread("with Rust's stack", || (spin(30.0), raise(libc::SIGUSR1)));
    handle(libc::SIGUSR2, libc::SA_ONSTACK, handler);
    let_sampler_run(150);
    on_thread("with its own", || {
        MappedStack::new(32 << 10).use_for_signals();
        spin(30.0);
        raise(libc::SIGUSR2);
    });
    running_in(finish().thread("with its own"), "spin");
    for signal in [libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: zeros are a valid action, which the first call fills in.
        let is_masked = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            libc::sigismember(&action.sa_mask, libc::SIGURG) == 1
        };
        assert!(!is_masked, "the handler of signal {signal} is not as it was");
    }
}

fn large_and_deep_stacks_are_whole_or_say_so() {
    #[inline(never)]
    fn below_array() {
        let array = [0u8; 256 << 10];
        black_box(&array);
        spin_and_sleep();
        black_box(&array);
    }
    #[inline(never)]
    fn recurse(depth: u32) {
        if depth == 0 {
            spin_and_sleep()
        } else {
            recurse(depth - 1)
        }
        black_box(depth);
    }
    start();
    below_array();
    recurse(5000);
    let file = finish();
    for (caller, is_cut) in [("below_array", false), ("recurse", true)] {
        running_in(file.main_thread(), caller);
        assert!(weight(file.main_thread(), |stack| stack.has(BLOCKED) && stack.has(caller)) > 0.0, "{caller}");
        let stacks = file.main_thread().samples.iter().map(|sample| &sample.stack);
        for stack in stacks.filter(|stack| stack.has("spin_and_sleep") && stack.has(caller)) {
            assert!(stack.is_cut() == is_cut && stack.has("main") != is_cut, "{stack:?}");
        }
    }
}
