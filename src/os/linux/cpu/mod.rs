//! Registers, stack switching and raw system calls. Each architecture has the same items.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::io;

#[cfg(target_arch = "x86_64")]
pub(super) use arch::is_in_vfork;
pub(super) use arch::{COUNTER_SOURCE, copy, counter, result_of_last_call, thread_pointer, thread_word};
pub(crate) use arch::{LARGEST_PAGE, load, position, without_signature};
pub use arch::{Registers, here};

/// Runs `work` on the stack that ends at `top`.
///
/// # Safety
/// `top` must be 16-byte aligned and end a stack that is large enough and not in use. Signals must be blocked: the
/// kernel would take an alternate stack that we have left for free, and overwrite it.
pub(crate) unsafe fn on_stack(top: *mut u8, mut work: &mut dyn FnMut()) {
    // SAFETY: the caller vouches for the stack.
    unsafe { arch::call_on_stack(&mut work, top) }
}

extern "C" fn call(work: &mut &mut dyn FnMut()) {
    work();
}

/// A system call that leaves `errno` alone. Missing arguments are zero. One that the sandbox is known to forbid is not
/// made, and fails with `EPERM`.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub(super) unsafe fn syscall<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> io::Result<usize> {
    if !super::sandbox::allows(number) {
        return Err(io::Error::from_raw_os_error(libc::EPERM));
    }
    // SAFETY: the caller guarantees that the arguments are valid for the call.
    unsafe { ungated_syscall(number, arguments) }
}

/// Like [`syscall`], but makes the call even if it is thought to be forbidden. This is for probing the sandbox.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub(super) unsafe fn ungated_syscall<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> io::Result<usize> {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&arguments);
    // SAFETY: the caller guarantees that the arguments are valid for the call.
    outcome(unsafe { arch::syscall(number, all) })
}

/// Makes a child with `clone` or `clone3`, which runs `work` below this thread's stack pointer and then exits. Returns
/// its pid.
///
/// # Safety
/// The arguments must ask for `CLONE_VM | CLONE_VFORK` and no stack, and all signals must be blocked. `work` shares
/// this thread's memory and thread-local storage, and may be killed at any system call.
pub(super) unsafe fn in_child(
    number: libc::c_long,
    arguments: [usize; 2],
    mut work: &mut dyn FnMut(),
) -> io::Result<usize> {
    // SAFETY: the caller guarantees the flags and the blocked signals that sharing this stack requires.
    outcome(unsafe { arch::call_in_child(number, arguments, &mut work) })
}

#[inline(always)]
fn outcome(result: isize) -> io::Result<usize> {
    if (-4095..0).contains(&result) { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as usize) }
}
