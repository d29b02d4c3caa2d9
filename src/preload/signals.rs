//! The program's calls about signals, which show neither the sampler's handler nor its signals: see
//! `os::shared_signals`.

use std::ffi::c_int;

use super::foreign_buffer;
use crate::os::imports::{Call, Redirection, redirection};
use crate::os::shared_signals;
use crate::os::signal::{Action, FOR_SAMPLING, Sender};

pub(super) fn redirections() -> [Redirection; 8] {
    [
        redirection!(c"sigaction", sigaction),
        redirection!(c"signal", |call| signal(call, libc::SA_RESTART)),
        redirection!(c"bsd_signal", |call| signal(call, libc::SA_RESTART)),
        // This is what `signal` means in strict ISO C.
        redirection!(c"__sysv_signal", |call| signal(call, libc::SA_RESETHAND | libc::SA_NODEFER)),
        redirection!(c"sigaltstack", sigaltstack),
        redirection!(c"sigwaitinfo", wait_with_info),
        redirection!(c"sigtimedwait", wait_with_info),
        redirection!(c"sigwait", sigwait),
    ]
}

fn sigaction(call: Call) -> usize {
    let [signal, new, old, ..] = call.arguments;
    let (signal, new, old) = (signal as c_int, new as *const libc::sigaction, old as *mut libc::sigaction);
    if !FOR_SAMPLING.contains(&signal) {
        return call.make();
    }
    // SAFETY: the pointer is null or valid. It may be the same as `old`, so the action is copied first.
    let new = unsafe { new.as_ref() }.map(|&new| Action::from(new));
    if new.is_some_and(|new| new.is_of_a_sampler()) {
        foreign_buffer::move_to_collector();
    }
    let found = shared_signals::change(signal, new);
    if !old.is_null() {
        // SAFETY: the program has passed room for an action.
        unsafe { old.write(found.into()) };
    }
    0
}

fn signal(call: Call, flags: c_int) -> usize {
    let [signal, handler, ..] = call.arguments;
    if !FOR_SAMPLING.contains(&(signal as c_int)) || handler == libc::SIG_ERR {
        return call.make();
    }
    let mut action = libc::sigaction::from(Action::default());
    (action.sa_sigaction, action.sa_flags) = (handler, flags);
    shared_signals::change(signal as c_int, Some(action.into())).address()
}

/// Old programs give the size that a signal's frame had before AVX, and the kernel would kill them at the first sample.
fn sigaltstack(call: Call) -> usize {
    const ENOUGH: usize = 6 << 10;
    // SAFETY: the pointer is null or valid.
    let new = unsafe { (call.arguments[0] as *const libc::stack_t).as_ref() };
    if new.is_some_and(|stack| stack.ss_flags & libc::SS_DISABLE == 0 && stack.ss_size < ENOUGH) {
        shared_signals::avoid_alternate_stacks();
    }
    call.make()
}

/// A signal of ours is raised only while its thread runs, so it is pending before the wait. To wait again therefore
/// does not lengthen a time-out.
fn wait_with_info(mut call: Call) -> usize {
    // SAFETY: zeros are a valid `siginfo_t`.
    let mut own: libc::siginfo_t = unsafe { std::mem::zeroed() };
    if call.arguments[1] == 0 {
        call.arguments[1] = &raw mut own as usize;
    }
    loop {
        let result = call.make();
        // SAFETY: the call has returned a signal, and so has filled the info in.
        let sender = || Sender::of(unsafe { &*(call.arguments[1] as *const libc::siginfo_t) });
        if !FOR_SAMPLING.contains(&(result as c_int)) || sender() == Sender::Other {
            return result;
        }
    }
}

/// It does not say who has sent the signal, so `sigwaitinfo` takes its place.
fn sigwait(call: Call) -> usize {
    let [set, out, ..] = call.arguments;
    // SAFETY: zeros are a valid `siginfo_t`, and the program has passed a set and room for a number.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        loop {
            match libc::sigwaitinfo(set as *const libc::sigset_t, &mut info) {
                -1 if *libc::__errno_location() == libc::EINTR => {}
                -1 => return *libc::__errno_location() as usize,
                signal if FOR_SAMPLING.contains(&signal) && Sender::of(&info) != Sender::Other => {}
                signal => {
                    (out as *mut c_int).write(signal);
                    return 0;
                }
            }
        }
    }
}
