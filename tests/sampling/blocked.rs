//! Stacks of blocked threads, and the labels in samples.

use std::arch::naked_asm;
use std::io::Read;
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use profiler::{Config, marker, scope};
use support::native::{Library, compile};
use support::{Child, ProfileFile, Stack};

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        every_kind_of_wait_has_its_whole_stack,
        waits_are_whole_for_an_ordinary_user,
        waits_are_whole_in_a_sandbox,
        a_wait_below_alloca_is_right_or_cut,
        a_wait_for_a_page_is_at_the_instruction_that_needs_it,
        #[cfg(target_arch = "x86_64")]
        a_wait_shows_the_function_that_has_ended_in_it,
        labels_lie_at_their_depth_running_and_blocked,
        a_long_hang_does_not_push_out_what_led_to_it,
        a_hang_outlasts_the_ring,
    ]
}

#[inline(never)]
fn call(wait: fn()) {
    std::hint::black_box(wait)();
    unreachable!("the wait ended");
}

/// Where the thread was blocked at the end.
#[track_caller]
fn blocked_stack(file: &ProfileFile, name: &str) -> Stack {
    let last = file.thread(name).samples.last().unwrap();
    assert!(last.stack[0].is(BLOCKED), "{name}: {}", summary(file.thread(name)));
    last.stack.clone()
}

fn every_kind_of_wait_has_its_whole_stack() {
    static HELD: Mutex<()> = Mutex::new(());
    let waits: [(&str, fn()); 7] = [
        ("sleep", || thread::sleep(Duration::from_secs(1000))),
        ("lock", || drop(HELD.lock())),
        ("wait", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap()))),
        ("recv", || mpsc::channel().1.recv().unwrap()),
        ("send", || mpsc::sync_channel(0).0.send(()).unwrap()),
        // SAFETY: there is room for one event.
        ("epoll", || _ = unsafe { libc::epoll_wait(libc::epoll_create1(0), &mut std::mem::zeroed(), 1, -1) }),
        ("read", || drop(std::io::pipe().unwrap().0.read(&mut [0]))),
    ];
    let _held = HELD.lock();
    start();
    waits.iter().for_each(|&(name, wait)| drop(spawn_blocked(name, move || call(wait))));
    let_sampler_run(80);
    let file = finish();
    for (name, _) in waits {
        let stack = blocked_stack(&file, name);
        let inner = stack.position("call").unwrap_or_else(|| panic!("{name}: {stack:?}"));
        assert!(stack[..inner].iter().any(|frame| frame.function.contains(name)), "{name}: {stack:?}");
        assert!(stack.has("thread_start") && !stack.is_cut(), "{name}: {stack:?}");
    }
    let is_whole = |stack: &Stack| stack.has("let_sampler_run") && stack.has("main") && !stack.is_cut();
    assert!(weight(file.main_thread(), |stack| stack.has(BLOCKED) && is_whole(stack)) > 0.0);
}

fn waits_are_whole_for_an_ordinary_user() {
    Child::scenario(every_kind_of_wait_has_its_whole_stack).ordinary_user().run().assert_success();
}

fn waits_are_whole_in_a_sandbox() {
    support::process::refuse(&[libc::SYS_perf_event_open, libc::SYS_process_vm_readv, libc::SYS_membarrier]);
    every_kind_of_wait_has_its_whole_stack();
}

/// The second call leaves the first one's return addresses in its frame.
fn a_wait_below_alloca_is_right_or_cut() {
    extern "C" fn nothing() {}
    let library = Library::open(&compile("frames.c", "frames", &[]));
    // SAFETY: this is the signature in frames.c, and the library is never unloaded.
    let with_alloca: extern "C" fn(usize, usize) = unsafe { library.function(c"with_alloca") };
    std::mem::forget(library);
    start();
    spawn_blocked("waiter", move || {
        with_alloca(16, nothing as *const () as usize);
        with_alloca(4000, libc::pause as *const () as usize);
    });
    let_sampler_run(80);
    let stack = blocked_stack(&finish(), "waiter");
    let callers = &stack[stack.position("with_alloca").unwrap() + 1..];
    assert!(if stack.is_cut() { callers.len() == 1 } else { stack.has("thread_start") }, "{stack:?}");
}

fn a_wait_for_a_page_is_at_the_instruction_that_needs_it() {
    // SAFETY: it keeps to the calling convention. The load has another unwind rule than the instruction before it.
    #[unsafe(naked)]
    extern "C" fn touch(address: usize) {
        #[cfg(target_arch = "x86_64")]
        naked_asm!(".cfi_startproc", "push 0", ".cfi_def_cfa_offset 16", "mov al, [rdi]", "ud2", ".cfi_endproc");
        #[cfg(target_arch = "aarch64")]
        naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            "ldrb w0, [x0]",
            "udf #0",
            ".cfi_endproc",
        );
    }
    let page = page_that_never_comes();
    start();
    spawn_blocked("waiter", move || touch(page));
    let_sampler_run(80);
    let stack = blocked_stack(&finish(), "waiter");
    assert!(stack[1].is("touch") && stack.has("thread_start") && !stack.is_cut(), "{stack:?}");
}

/// Its faults go to a `userfaultfd` that nobody reads.
fn page_that_never_comes() -> usize {
    const USER_MODE_ONLY: i32 = 1;
    const API: u32 = 0xc018_aa3f;
    const REGISTER: u32 = 0xc020_aa00;
    let len = support::target::page_size();
    // SAFETY: the mapping is new, and the arrays have the layouts of `uffdio_api` and `uffdio_register`.
    unsafe {
        let file = libc::syscall(libc::SYS_userfaultfd, USER_MODE_ONLY) as i32;
        if file < 0 {
            support::skip("userfaultfd is refused here");
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ, flags, -1, 0).addr();
        assert_eq!(libc::ioctl(file, API as _, &mut [0xaa_usize, 0, 0]), 0);
        assert_eq!(libc::ioctl(file, REGISTER as _, &mut [page, len, 1, 0]), 0);
        page
    }
}

#[cfg(target_arch = "x86_64")]
fn a_wait_shows_the_function_that_has_ended_in_it() {
    /// What an optimised `fn nap() { pause() }` is.
    #[unsafe(naked)]
    extern "C" fn nap() {
        naked_asm!(".cfi_startproc", "jmp [rip + {}@GOTPCREL]", ".cfi_endproc", sym libc::pause)
    }
    #[unsafe(naked)]
    extern "C" fn rest() {
        naked_asm!(".cfi_startproc", "push rax", ".cfi_adjust_cfa_offset 8", "call {}", "ud2", ".cfi_endproc", sym nap)
    }
    start();
    spawn_blocked("tail", || rest());
    let_sampler_run(3);
    let stack = blocked_stack(&finish(), "tail");
    assert!(stack.position("nap").is_some_and(|nap| Some(nap + 1) == stack.position("rest")), "{stack:?}");
}

fn labels_lie_at_their_depth_running_and_blocked() {
    #[inline(never)]
    fn outer() {
        scope!("outer label");
        inner();
    }
    #[inline(never)]
    fn inner() {
        scope!("inner label");
        spin(60.0);
        hang();
    }
    start();
    spawn_blocked("worker", || {
        scope!("another thread's label");
        hang();
    });
    let ran = spawn("labelled", outer);
    let has_hung = || {
        read(&profiler::snapshot().unwrap()).threads.iter().any(|thread| {
            thread.name == ran.thread().name().unwrap() && weight(thread, |stack| stack.has("hang")) > 0.0
        })
    };
    wait_until("the wait is seen", || {
        let_sampler_run(150);
        has_hung()
    });
    let file = finish();
    let running = running_in(file.thread("labelled"), "spin").into_iter().map(|sample| ("spin", sample.stack.clone()));
    for (leaf, stack) in running.chain([("hang", blocked_stack(&file, "labelled"))]) {
        let at = stack.position(leaf).unwrap();
        let expected = ["inner label", "inner", "outer label", "outer"];
        assert!(stack[at + 1..].iter().zip(expected).all(|(frame, name)| frame.is(name)), "{stack:?}");
        assert!(!stack.has("another thread's label"), "{stack:?}");
    }
}

fn a_long_hang_does_not_push_out_what_led_to_it() {
    profiler::start(fastest().capacity(256 << 10)).unwrap();
    marker!("the cause");
    (0..50).for_each(|_| drop(spawn_blocked("hung", hang)));
    let_sampler_run(400);
    let (before, began) = (profiler::snapshot().unwrap().stats().samples(), Instant::now());
    thread::sleep(Duration::from_secs(1));
    let (hung_for, profile) = (since(began), profiler::stop().unwrap());
    // One to close each thread's account, and a few of this thread. Uncollapsed, they would be 500,000.
    assert!(profile.stats().samples() - before < 300, "{before} samples, then {:?}", profile.stats());
    let file = read(&profile);
    file.marker("the cause");
    let hung = file.threads.iter().filter(|thread| thread.name == "hung");
    assert_eq!(hung.filter(|thread| weight(thread, |stack| stack.has("hang")) >= hung_for).count(), 50);
}

fn a_hang_outlasts_the_ring() {
    profiler::start(Config::default().capacity(256 << 10)).unwrap();
    spawn_blocked("hung", hang);
    let_sampler_run(40);
    (0..100_000).for_each(|n| marker!("filler", n));
    let_sampler_run(400);
    let profile = profiler::stop().unwrap();
    assert!(profile.stats().overwritten_samples() > 0);
    assert!(blocked_stack(&read(&profile), "hung").has("hang"));
}
