//! A memory barrier on every thread of the process, so that writers need none of their own.

use super::cpu::syscall;

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { syscall(libc::SYS_membarrier, [command as usize]) }.is_ok()
}

/// Registers the process for barriers, and returns whether [`everywhere`] works. The first call may take some
/// milliseconds.
pub(crate) fn prepare() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && everywhere()
}

/// Acts as a sequentially consistent fence at some point of every thread's execution. False if refused.
#[must_use]
pub(crate) fn everywhere() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}
