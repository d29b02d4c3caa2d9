//! The program's calls that our threads or our buffer would spoil. The background recording stops for them.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::control::{self, collector};
use crate::os::imports::{Arguments, Call, Redirection, redirection};
use crate::os::lifetime::has_threads_of_ours;
use crate::os::process::{capabilities, keeping_errno};

pub(super) fn redirections() -> Vec<Redirection> {
    CAPABILITIES.store(capabilities(), Relaxed);
    vec![
        redirection!(c"unshare", enter_namespace),
        redirection!(c"setns", enter_namespace),
        redirection!(c"prctl", prctl),
        redirection!(c"setrlimit", setrlimit),
        redirection!(c"setrlimit64", setrlimit),
        redirection!(c"prlimit", prlimit),
        redirection!(c"prlimit64", prlimit),
        redirection!(c"setuid", change_ids),
        redirection!(c"setgid", change_ids),
        redirection!(c"seteuid", change_ids),
        redirection!(c"setegid", change_ids),
        redirection!(c"setreuid", change_ids),
        redirection!(c"setregid", change_ids),
        redirection!(c"setresuid", change_ids),
        redirection!(c"setresgid", change_ids),
        redirection!(c"setgroups", change_ids),
        redirection!(c"initgroups", change_ids),
    ]
}

/// libseccomp and older programs make those calls through `syscall`.
#[cfg(feature = "cli")]
pub(super) fn of_syscall() -> Redirection {
    redirection!(c"syscall", syscall)
}

/// Any other call is a tail call, so that each wait on a futex does not show a frame of ours.
#[cfg(feature = "cli")]
#[inline(always)]
fn syscall(call: Call) -> usize {
    #[inline(never)]
    fn special(call: Call) -> usize {
        let [number, operation, flags, filter, ..] = call.arguments;
        match (number as libc::c_long, operation as u32) {
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT) if flags as u32 == 0 => enter_sandbox(call),
            (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER) if filter != 0 => enter_sandbox(call),
            (libc::SYS_seccomp, _) => call.make(),
            _ => enter_namespace(call),
        }
    }
    let is_special =
        matches!(call.arguments[0] as libc::c_long, libc::SYS_seccomp | libc::SYS_unshare | libc::SYS_setns);
    if is_special { special(call) } else { call.make() }
}

fn has_failed(result: usize) -> bool {
    result as c_int == -1
}

/// The kernel lets only a process with one thread enter some namespaces.
fn enter_namespace(call: Call) -> usize {
    let has_company = |result: usize| {
        has_failed(result) && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EINVAL | libc::EUSERS))
    };
    let mut result = call.make();
    if !has_company(result) || !keeping_errno(|| control::stop_background(None)) {
        return result;
    }
    // The kernel still counts a thread for a moment after it has been joined.
    for _ in 0..1000 {
        let is_alone = !has_threads_of_ours();
        result = call.make();
        if is_alone || !has_company(result) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    keeping_errno(control::start_background);
    result
}

fn without_recording(call: Call) -> usize {
    let was_recording = keeping_errno(|| control::stop_background(None));
    let result = call.make();
    if was_recording {
        keeping_errno(control::start_background);
    }
    result
}

fn setrlimit(call: Call) -> usize {
    let [resource, limit, ..]: Arguments = call.arguments;
    change_limit(call, resource, limit)
}

fn prlimit(call: Call) -> usize {
    let [_, resource, limit, ..]: Arguments = call.arguments;
    change_limit(call, resource, limit)
}

/// The buffer may take all of a new limit on address space. The next recording's is smaller.
fn change_limit(call: Call, resource: usize, limit: usize) -> usize {
    if resource as c_int == libc::RLIMIT_AS as c_int && limit != 0 { without_recording(call) } else { call.make() }
}

/// What our threads have inherited from the one that started them.
static CAPABILITIES: AtomicU64 = AtomicU64::new(0);

/// The C library repeats such a call on each thread, and aborts if it fails on only some. It would, once the program
/// has changed its capabilities, since those belong to one thread.
fn change_ids(call: Call) -> usize {
    if !collector::is_recording_here() {
        return call.make();
    }
    let result = if capabilities() == CAPABILITIES.load(Relaxed) { call.make() } else { without_recording(call) };
    CAPABILITIES.store(capabilities(), Relaxed);
    result
}

fn prctl(call: Call) -> usize {
    let [option, mode, filter, ..] = call.arguments;
    let is_filter = mode as u32 == libc::SECCOMP_MODE_FILTER && filter != 0;
    let installs = option as c_int == libc::PR_SET_SECCOMP && (is_filter || mode as u32 == libc::SECCOMP_MODE_STRICT);
    if installs { enter_sandbox(call) } else { call.make() }
}

/// A filter that the program writes for itself may kill it for any call of ours, and there is no safe way to ask.
fn enter_sandbox(call: Call) -> usize {
    const WARNING: &str = "the recording ended where the program installed a seccomp filter";
    let was_recording = keeping_errno(|| control::stop_background(Some(WARNING)));
    let result = call.make();
    if !has_failed(result) {
        collector::leave();
    } else if was_recording {
        keeping_errno(control::start_background);
    }
    result
}
