//! The program's `unshare` and `setns`. The kernel lets only a process with one thread enter some namespaces, so our
//! threads make way.

use std::ffi::{c_int, c_long};
use std::io;
use std::time::Duration;

use crate::control;
use crate::os::imports::Redirection;
use crate::os::process::keeping_errno;

pub(super) fn redirections() -> [Redirection; 2] {
    [(c"unshare", unshare as *const () as usize), (c"setns", setns as *const () as usize)]
}

extern "C" fn unshare(flags: c_int) -> c_int {
    // SAFETY: the call takes no pointers, and is the one that the program has asked for.
    alone_if_need_be(|| unsafe { libc::syscall(libc::SYS_unshare, flags) })
}

extern "C" fn setns(descriptor: c_int, kind: c_int) -> c_int {
    // SAFETY: as above.
    alone_if_need_be(|| unsafe { libc::syscall(libc::SYS_setns, descriptor, kind) })
}

fn alone_if_need_be(call: impl Fn() -> c_long) -> c_int {
    let has_company = |result: c_long| {
        result != 0 && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EINVAL | libc::EUSERS))
    };
    let mut result = call();
    if !has_company(result) || !keeping_errno(control::stop_background) {
        return result as c_int;
    }
    // The kernel still counts a thread for a moment after it has been joined.
    for _ in 0..1000 {
        let is_alone = !crate::os::lifetime::has_threads_of_ours();
        result = call();
        if is_alone || !has_company(result) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    keeping_errno(control::start_background);
    result as c_int
}
