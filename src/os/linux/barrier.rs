//! A memory barrier on every thread of the process, so that writers need none of their own.

use std::io;

use super::cpu::syscall;
use super::procfs::Tasks;
use super::sandbox;

fn membarrier(command: libc::c_int) -> io::Result<usize> {
    // SAFETY: the call takes no pointers.
    unsafe { syscall(libc::SYS_membarrier, [command as usize]) }
}

/// Registers the process for barriers, and returns whether [`everywhere`] works.
pub(crate) fn prepare() -> bool {
    register() && everywhere()
}

/// The slow part of [`prepare`], for a process whose sandbox is known to allow the rest.
pub(crate) fn register() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED).is_ok()
}

/// Whether [`prepare`] would wait for all CPUs, as it does the first time in a process that has several threads.
pub(crate) fn is_slow_to_prepare() -> bool {
    let is_unregistered = |error: io::Error| error.raw_os_error() == Some(libc::EPERM);
    sandbox::allows(libc::SYS_membarrier)
        && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_err_and(is_unregistered)
        && Tasks::new(false).count() != Some(1)
}

/// Acts as a sequentially consistent fence at some point of every thread's execution. False if refused.
#[must_use]
pub(crate) fn everywhere() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).is_ok()
}
