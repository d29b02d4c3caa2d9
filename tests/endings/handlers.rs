//! The application's own handlers for faults, installed before ours or after.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};
use std::{mem, process, ptr};

use libc::{SIGABRT, SIGILL, SIGSEGV};
use profiler::Profile;
use support::{Child, Ending};

use crate::crashes::run_a_bad_instruction;
use crate::tools::system::{self, write_to_null};
use crate::tools::{OUTPUT, RAW, RECORDING, STEPS, case, config, defaults, dumped, files, recover, saved};
use crate::tools::{scenario, start_and_work, wait_until, work};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        an_earlier_handler_runs_after_the_recording_is_written,
        an_earlier_handler_that_repairs_the_fault_keeps_working,
        a_fault_that_is_repaired_once_is_no_crash,
        a_trap_in_generated_code_is_no_crash,
        a_fault_that_a_handler_jumps_out_of_is_no_crash,
        a_signal_that_the_program_outlives_is_no_crash,
        an_earlier_handler_that_hangs_keeps_the_recording,
        a_handler_that_leaves_its_signal_open_and_exits_has_crashed,
        an_earlier_handler_keeps_the_threads_stack,
        an_earlier_handler_that_never_returns_costs_no_later_ending,
        a_later_handler_that_passes_a_fault_on_still_crashes,
    ]
}

fn an_earlier_handler_runs_after_the_recording_is_written() {
    extern "C" fn report(signal: i32, info: &libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the signal is a fault, which has an address, and the path is a C string.
        let (address, written) = unsafe { (info.si_addr(), libc::access(c"p.json.gz.rec".as_ptr(), libc::F_OK) == 0) };
        system::exit_at_once(if signal == SIGSEGV && address.is_null() && !context.is_null() && written {
            9
        } else {
            1
        })
    }
    let child = Child::scenario(|| {
        system::handle(SIGSEGV, 0, report);
        start_and_work(config().output(OUTPUT));
        write_to_null();
    });
    assert_eq!(dumped(child.run().assert_code(9)).marker("Crash").data["signal"], "SIGSEGV");
}

static PAGE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

fn map_page(protection: i32) {
    // SAFETY: a new mapping changes no memory that is in use.
    let page = unsafe { libc::mmap(ptr::null_mut(), 4096, protection, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) };
    PAGE.store(page.cast(), Relaxed);
}

fn protect(protection: i32) {
    // SAFETY: the page is ours, and nothing refers to it.
    assert_eq!(unsafe { libc::mprotect(PAGE.load(Relaxed).cast(), 4096, protection) }, 0);
}

fn write_to_protected_page() {
    protect(libc::PROT_NONE);
    // SAFETY: the page is ours, and a handler makes it writable.
    unsafe { PAGE.load(Relaxed).write_volatile(1) };
}

/// As a garbage collector does. Any other fault goes to a crash reporter, which ends the process unseen.
extern "C" fn repair(_: i32, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the signal is a fault, which has an address.
    if unsafe { info.si_addr() } != PAGE.load(Relaxed).cast() {
        system::exit_at_once(9);
    }
    protect(libc::PROT_WRITE);
}

/// Asserts that the child has exited with a profile that neither shows nor counts a crash.
#[track_caller]
fn assert_no_crash(ending: &Ending) {
    let file = saved(ending.assert_success());
    let extra = file.json["meta"]["extra"][0]["entries"].as_array().unwrap();
    let kept = &extra.iter().find(|entry| entry["label"] == "Events kept").unwrap()["value"];
    assert!(file.markers("Crash").is_empty() && *kept == STEPS + 1, "{kept} events, {:?}", file.markers("Crash"));
}

/// Asserts that the child has left a recording whose only crash is in `function`.
#[track_caller]
fn assert_one_crash(ending: &Ending, function: &str) {
    let file = recover(ending.dir().join(RAW));
    crate::tools::assert_work(&file);
    assert!(file.marker("Crash").stack.has(function), "{:?}", file.marker("Crash"));
}

fn an_earlier_handler_that_repairs_the_fault_keeps_working() {
    fn run(ending: &str) -> Ending {
        let child = scenario(ending, || {
            map_page(libc::PROT_NONE);
            system::handle(SIGSEGV, 0, repair);
            profiler::start(defaults().capacity(4 << 20).output(OUTPUT).recording_file(RECORDING)).unwrap();
            (0..100).for_each(|_| write_to_protected_page());
            assert_eq!(files("."), [RECORDING]);
            assert_eq!(Profile::recover(RECORDING).unwrap().stats().recorded(), 0);
            work();
            if case() == "crash" {
                write_to_null();
            }
        });
        child.run()
    }
    let ending = run("exit");
    assert_no_crash(&ending);
    assert_eq!(ending.stderr, "");
    assert_one_crash(run("crash").assert_code(9), "write_to_null");
}

fn a_fault_that_is_repaired_once_is_no_crash() {
    let child = Child::scenario(|| {
        map_page(libc::PROT_NONE);
        system::handle(SIGSEGV, libc::SA_RESETHAND, repair);
        start_and_work(defaults().output(OUTPUT));
        write_to_protected_page();
    });
    assert_no_crash(&child.run());
}

/// As a WebAssembly engine does, whose handler may be installed before ours or after.
fn a_trap_in_generated_code_is_no_crash() {
    /// An undefined instruction, and a return at offset 4.
    #[cfg(target_arch = "x86_64")]
    const CODE: [u32; 2] = [0x0b0f, 0xc3];
    #[cfg(target_arch = "aarch64")]
    const CODE: [u32; 2] = [0, 0xd65f_03c0];
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn resume(signal: i32, info: &libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel has filled the context in. What was found is the default action or the profiler's handler.
        unsafe {
            let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
            #[cfg(target_arch = "x86_64")]
            let pc = &mut registers.gregs[libc::REG_RIP as usize];
            #[cfg(target_arch = "aarch64")]
            let pc = &mut registers.pc;
            match FOUND.load(Relaxed) {
                _ if *pc as usize == PAGE.load(Relaxed).addr() => *pc += 4,
                libc::SIG_DFL => system::restore_default(signal),
                found => mem::transmute::<usize, system::Handler>(found)(signal, info, context),
            }
        }
    }
    let run = |case: String| {
        let child = scenario(case, || {
            let install = || {
                FOUND.store(system::handler_of(SIGILL), Relaxed);
                system::handle(SIGILL, libc::SA_NODEFER, resume);
            };
            let is_earlier = self::case().starts_with("earlier");
            is_earlier.then(install);
            start_and_work(defaults().output(OUTPUT));
            (!is_earlier).then(install);
            map_page(libc::PROT_WRITE);
            // SAFETY: the page is ours. Its code is a function, once the handler has skipped the trap.
            unsafe {
                PAGE.load(Relaxed).cast::<[u32; 2]>().write(CODE);
                protect(libc::PROT_READ | libc::PROT_EXEC);
                mem::transmute::<*mut u8, extern "C" fn()>(PAGE.load(Relaxed))();
            }
            assert_eq!(files("."), [""; 0]);
            if self::case().ends_with("crash") {
                run_a_bad_instruction();
            }
        });
        child.run()
    };
    for order in ["earlier", "later"] {
        let ending = run(format!("{order} exit"));
        assert_no_crash(&ending);
        assert_eq!(ending.stderr, "");
        assert_one_crash(run(format!("{order} crash")).assert_signal(SIGILL), "run_a_bad_instruction");
    }
}

/// The handler lets its signal in again and goes on, which to the profiler is the same as `siglongjmp`.
fn a_fault_that_a_handler_jumps_out_of_is_no_crash() {
    extern "C" fn go_on(_: i32, _: &libc::siginfo_t, _: *mut c_void) {
        // SAFETY: zeros are an empty set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
        match case().as_str() {
            "waits" => wait_until(|| files(".").is_empty()),
            "crashes" => process::abort(),
            _ => {}
        }
        process::exit(0)
    }
    let run = |case| {
        let child = scenario(case, || {
            system::handle(SIGILL, 0, go_on);
            start_and_work(defaults().output(OUTPUT));
            run_a_bad_instruction();
        });
        child.run()
    };
    assert_no_crash(&run("exits"));
    assert_no_crash(&run("waits"));
    assert_one_crash(run("crashes").assert_signal(SIGABRT), "go_on");
}

/// Rust's own handler swallows one SIGSEGV that is no fault, and so may a later one that passes signals on.
fn a_signal_that_the_program_outlives_is_no_crash() {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn pass_on(signal: i32, info: &libc::siginfo_t, context: *mut c_void) {
        // SAFETY: it is the address of the profiler's handler, which takes these arguments.
        unsafe { mem::transmute::<usize, system::Handler>(FOUND.load(Relaxed))(signal, info, context) };
    }
    let child = Child::scenario(|| {
        start_and_work(defaults().output(OUTPUT));
        system::raise(SIGSEGV);
        FOUND.store(system::handler_of(SIGILL), Relaxed);
        system::handle(SIGILL, 0, pass_on);
        system::raise(SIGILL);
        assert_eq!(files("."), [""; 0]);
    });
    assert_no_crash(&child.run());
}

fn an_earlier_handler_that_hangs_keeps_the_recording() {
    extern "C" fn report(_: i32, _: &libc::siginfo_t, _: *mut c_void) {
        // A snapshot has the profiler look whether the fault is over.
        std::thread::spawn(|| drop(profiler::snapshot())).join().unwrap();
        system::raise(libc::SIGKILL);
    }
    let child = Child::scenario(|| {
        system::handle(SIGILL, 0, report);
        start_and_work(defaults().output(OUTPUT));
        run_a_bad_instruction();
    });
    assert_one_crash(child.run().assert_signal(libc::SIGKILL), "run_a_bad_instruction");
}

fn a_handler_that_leaves_its_signal_open_and_exits_has_crashed() {
    extern "C" fn report(_: i32, _: &libc::siginfo_t, _: *mut c_void) {
        process::exit(9)
    }
    let child = Child::scenario(|| {
        system::handle(SIGILL, libc::SA_NODEFER, report);
        start_and_work(defaults().output(OUTPUT));
        run_a_bad_instruction();
    });
    let file = support::ProfileFile::read(child.run().assert_code(9).dir().join(OUTPUT));
    assert!(file.marker("Crash").stack.has("run_a_bad_instruction"));
}

/// Rust's signal stack is far too small for it.
fn an_earlier_handler_keeps_the_threads_stack() {
    extern "C" fn report(_: i32, _: &libc::siginfo_t, _: *mut c_void) {
        system::exit_at_once(black_box([9u8; 512 << 10])[0].into())
    }
    let child = Child::scenario(|| {
        system::handle(SIGILL, 0, report);
        start_and_work(config().output(OUTPUT));
        run_a_bad_instruction();
    });
    dumped(child.run().assert_code(9));
}

fn an_earlier_handler_that_never_returns_costs_no_later_ending() {
    extern "C" fn go_on(_: i32, _: &libc::siginfo_t, _: *mut c_void) {
        work();
        if case() == "abort" { process::abort() } else { process::exit(0) }
    }
    let run = |ending| {
        let child = scenario(ending, || {
            system::handle(SIGILL, 0, go_on);
            profiler::start(config().output(OUTPUT)).unwrap();
            run_a_bad_instruction();
        });
        child.run()
    };
    saved(run("exit").assert_success());
    crate::tools::assert_work(&recover(run("abort").assert_signal(SIGABRT).dir().join(RAW)));
}

/// As a runtime does with a fault that is not its own: it calls the handler that it found, or restores the default.
fn a_later_handler_that_passes_a_fault_on_still_crashes() {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn pass_on(signal: i32, info: &libc::siginfo_t, context: *mut c_void) {
        if CALLS.fetch_add(1, Relaxed) > 10 {
            system::exit_at_once(1);
        }
        // SAFETY: it is the address of the profiler's handler, which takes these arguments.
        unsafe { mem::transmute::<usize, system::Handler>(FOUND.load(Relaxed))(signal, info, context) };
    }
    for when in ["running", "stopped"] {
        let child = scenario(when, || {
            start_and_work(config().output(OUTPUT));
            FOUND.store(system::handler_of(SIGILL), Relaxed);
            system::handle(SIGILL, 0, pass_on);
            if case() == "stopped" {
                drop(profiler::stop().unwrap());
            }
            run_a_bad_instruction();
        });
        let check = if when == "stopped" { saved } else { dumped };
        check(child.run().assert_signal(SIGILL));
    }
}
