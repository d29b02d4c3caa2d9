//! Interposes on the C library's `sigaction` and `signal`, so that the program reads back the signal actions that it
//! has set, even where [`default_proxy`] or [`altstack_mask`] has changed them. If neither is active, each call is passed on
//! unchanged.
//!
//! Both symbols are weak, so a program or a sanitizer that defines one keeps its own. They take effect where this crate
//! is in a program that loads glibc dynamically; a `cdylib` does not export them. Fat LTO refuses a second
//! definition in Rust, even beside a weak one, so `--cfg profiler_no_interpose` leaves this module out.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::signal::Action;
use super::{altstack_mask, default_proxy};

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type Signal = unsafe extern "C" fn(c_int, libc::sighandler_t) -> libc::sighandler_t;

// These are glibc's aliases for the two functions. Nothing interposes on them, not even another copy of this module.
unsafe extern "C" {
    pub(super) fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    fn bsd_signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t;
}

static NEXT_SIGACTION: AtomicPtr<c_void> = AtomicPtr::new(__sigaction as *mut c_void);
static NEXT_SIGNAL: AtomicPtr<c_void> = AtomicPtr::new(bsd_signal as *mut c_void);

/// Defines a weak symbol, which stable Rust has no attribute for.
macro_rules! weak_alias {
    ($name:literal, $function:path) => {
        std::arch::global_asm!(
            // Link-time optimisation puts the assembly of two copies of this crate in one file.
            concat!(".ifndef .Lprofiler_", $name),
            concat!(".pushsection .text.profiler_", $name, ",\"ax\",%progbits"),
            concat!(".weak ", $name),
            concat!(".type ", $name, ",%function"),
            ".p2align 2",
            concat!(".Lprofiler_", $name, ":"),
            concat!($name, ":"),
            #[cfg(target_arch = "x86_64")]
            "endbr64; jmp {0}",
            #[cfg(target_arch = "aarch64")]
            "hint #34; b {0}",
            ".popsection",
            ".endif",
            sym $function,
        );
    };
}

weak_alias!("sigaction", programs_sigaction);
weak_alias!("signal", programs_signal);

/// Finds the functions that the program would have called without us, which a preloaded library may have replaced.
/// Called as our code is loaded.
pub(super) fn load() {
    for (name, next) in [(c"sigaction", &NEXT_SIGACTION), (c"signal", &NEXT_SIGNAL)] {
        // SAFETY: the name is a C string.
        let function = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        if !function.is_null() {
            next.store(function, Relaxed);
        }
    }
}

/// # Safety
/// As for `sigaction`.
unsafe fn next_sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    // SAFETY: the pointer is to a function of that type, and the caller vouches for the arguments.
    unsafe { std::mem::transmute::<*mut c_void, Sigaction>(NEXT_SIGACTION.load(Relaxed))(signal, new, old) }
}

/// The program's `sigaction`. It may run on a small signal stack, so a call that needs no change is passed on before
/// anything is copied.
unsafe extern "C" fn programs_sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the program passes what the C function takes.
    unsafe {
        if default_proxy::SIGNALS.contains(&signal)
            || altstack_mask::concerns(signal, new.as_ref().map(|new| new.sa_flags))
        {
            translate(signal, new, old)
        } else {
            next_sigaction(signal, new, old)
        }
    }
}

/// # Safety
/// As for `sigaction`.
#[inline(never)]
unsafe fn translate(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    let patch = altstack_mask::current_patch(signal);
    // SAFETY: each pointer is null or valid. They may be the same, so `new` is copied before `old` is written.
    unsafe {
        let new = new.as_ref().map(|&new| {
            altstack_mask::action_to_install(signal, default_proxy::action_to_install(signal, Action(new))).0
        });
        let result = next_sigaction(signal, new.as_ref().map_or(ptr::null(), ptr::from_ref), old);
        if result == 0 && !old.is_null() {
            *old = default_proxy::action_to_report(signal, patch.action_to_report(Action(*old))).0;
        }
        result
    }
}

unsafe extern "C" fn programs_signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the pointer is to a function of that type, and the program passes what it takes.
    let pass_on = || unsafe { std::mem::transmute::<*mut c_void, Signal>(NEXT_SIGNAL.load(Relaxed))(signal, handler) };
    if !default_proxy::SIGNALS.contains(&signal) {
        return pass_on();
    }
    let found = Action::of(signal);
    let proxy = default_proxy::action_to_install(signal, Action::default());
    if handler == libc::SIG_DFL && proxy.is_marked() {
        proxy.install(signal);
        return default_proxy::action_to_report(signal, found).address();
    }
    let old = pass_on();
    if found.is_marked() && old == found.address() { libc::SIG_DFL } else { old }
}
