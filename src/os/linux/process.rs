//! The process as a whole: its forks, its exit and its death.

use std::ffi::c_int;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::cpu::syscall;
use super::signal::{self, Action};
use super::thread;

/// Runs `handler` in the child of every later `fork`. Not for the recording path.
pub(crate) fn after_fork_in_child(handler: extern "C" fn()) {
    // SAFETY: the C library forgets the handler if our code is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Runs `handler` when `main` returns or `exit` is called. Not for the recording path.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the C library runs or forgets the handler if our code is unloaded.
    unsafe { libc::atexit(handler) };
}

/// Whether the program runs with privileges that its caller lacks, as with setuid.
pub(crate) fn is_privileged() -> bool {
    auxiliary(libc::AT_SECURE) != 0
}

/// Whether the process can change its user to one with fewer rights. Not for the recording path.
pub(crate) fn can_drop_privileges() -> bool {
    // SAFETY: neither call takes arguments.
    unsafe { libc::geteuid() == 0 || libc::geteuid() != libc::getuid() }
}

/// The effective user's id. Not for the recording path.
pub(crate) fn user() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { libc::geteuid() }
}

/// A hash of this thread's capabilities, and of the flags that say whether it keeps them when its user changes.
pub(crate) fn capabilities() -> u64 {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: both pointers are to live values of the kernel's types, and `prctl` takes none.
    let flags = unsafe {
        let _ = syscall(libc::SYS_capget, [&raw mut header as usize, &raw mut sets as usize]);
        syscall(libc::SYS_prctl, [libc::PR_GET_SECUREBITS as usize]).unwrap_or(0)
    };
    FxBuildHasher.hash_one((sets, flags))
}

/// An entry of the vector that the kernel gives a new program; 0 if there is none.
pub(super) fn auxiliary(key: libc::c_ulong) -> u64 {
    // SAFETY: the call takes no pointers.
    keeping_errno(|| unsafe { libc::getauxval(key) })
}

pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the C library gives the address of this thread's `errno`.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}

/// Sends a signal to the calling thread.
pub(crate) fn raise(signal: c_int) {
    let _ = send_to_this_thread(signal);
}

fn send_to_this_thread(signal: c_int) -> std::io::Result<usize> {
    // SAFETY: the call takes no pointers.
    unsafe { syscall(libc::SYS_tgkill, [thread::pid() as usize, thread::tid() as usize, signal as usize]) }
}

/// Ends the process as `signal` does by default.
pub(crate) fn die_by(signal: c_int) {
    Action::default().install(signal);
    let is_sent = send_to_this_thread(signal).is_ok();
    signal::set_mask(!signal::bit(signal));
    if !is_sent {
        // A sandbox has refused. Where `kill` is refused too, the status is what a shell would have shown.
        // SAFETY: neither call takes a pointer.
        unsafe {
            let _ = syscall(libc::SYS_kill, [thread::pid() as usize, signal as usize]);
            let _ = syscall(libc::SYS_exit_group, [128 + signal as usize]);
        }
    }
}

/// Sends `signal` to the process once, after `delay`.
pub(crate) fn signal_later(signal: c_int, delay: Duration) {
    // SAFETY: zeros are a valid `sigevent`, and all pointers are to live values of the kernel's types.
    unsafe {
        let mut event: libc::sigevent = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        let (times, mut id): (_, c_int) =
            (libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(delay) }, 0);
        if syscall(
            libc::SYS_timer_create,
            [libc::CLOCK_MONOTONIC as usize, &raw const event as usize, &raw mut id as usize],
        )
        .is_ok()
        {
            let _ = syscall(libc::SYS_timer_settime, [id as usize, 0, &raw const times as usize]);
        }
    }
}

pub(super) fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs().min(1 << 32) as _, tv_nsec: time.subsec_nanos().into() }
}

/// Sleeps while `word` holds `value`, for at most `limit`. May return early.
pub(crate) fn wait(word: &AtomicU32, value: u32, limit: Duration) {
    let (operation, limit) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, timespec(limit));
    // SAFETY: both pointers are to live values.
    let _ = unsafe {
        syscall(
            libc::SYS_futex,
            [word.as_ptr() as usize, operation as usize, value as usize, &raw const limit as usize],
        )
    };
}

/// Wakes all who [`wait`] on `word`.
pub(crate) fn wake(word: &AtomicU32) {
    let operation = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word is live.
    let _ = unsafe { syscall(libc::SYS_futex, [word.as_ptr() as usize, operation as usize, i32::MAX as usize]) };
}
