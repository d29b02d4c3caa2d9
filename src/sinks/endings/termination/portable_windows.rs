//! Ctrl-C, Ctrl-Break and a console that closes.
//!
//! There is no telling whether a handler of the application's will keep it alive. So ours saves what there is and lets
//! the recording go on. The system gives it a thread of its own, and ends the process only once it has returned.

use super::{group, is_hooked};
use crate::os::process::watch_console;

pub(super) fn install() {
    watch_console(|| {
        if is_hooked() {
            group::save_in_case_of_ending();
            group::wait_for_saves();
        }
    });
}

/// The handler stays, and does nothing without an output.
pub(super) fn uninstall() {}

/// The system ends the process, and sets the deadline for that.
pub(super) fn die_if_signalled() {}

pub(super) fn start_deadline() {}

pub(super) fn reset_after_fork() {}
