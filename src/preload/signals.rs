//! The program's `sigaction` and `signal`, which do not show the sampler's handler: see `os::shared_signals`.

use std::ffi::c_int;

use super::foreign_buffer;
use crate::os::imports::Redirection;
use crate::os::shared_signals;
use crate::os::signal::{Action, FOR_SAMPLING};

pub(super) fn redirections() -> [Redirection; 2] {
    [(c"sigaction", sigaction as *const () as usize), (c"signal", signal as *const () as usize)]
}

unsafe extern "C" fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int {
    if !FOR_SAMPLING.contains(&signal) {
        // SAFETY: the program passes what the C function takes.
        return unsafe { libc::sigaction(signal, new, old) };
    }
    // SAFETY: the pointer is null or valid. It may be the same as `old`, so the action is copied first.
    let new = unsafe { new.as_ref() }.map(|&new| Action::from(new));
    if new.is_some_and(|new| new.is_of_a_profiler()) {
        foreign_buffer::move_to_collector();
    }
    let found = shared_signals::change(signal, new);
    if !old.is_null() {
        // SAFETY: the program has passed room for an action.
        unsafe { old.write(found.into()) };
    }
    0
}

unsafe extern "C" fn signal(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    if !FOR_SAMPLING.contains(&signal) || handler == libc::SIG_ERR {
        // SAFETY: the program passes what the C function takes.
        return unsafe { libc::signal(signal, handler) };
    }
    let mut action = libc::sigaction::from(Action::default());
    (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
    shared_signals::change(signal, Some(action.into())).address()
}
