//! Starts a background recording in each child of `fork` and `daemon`.
//!
//! To start one allocates. A fork handler could not, as the program's allocator may unlock itself in a later handler.

use std::ffi::c_int;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::control::{self, collector};
use crate::os::imports::{Call, Redirection, redirection};
use crate::os::process::keeping_errno;
use crate::os::shared_signals;
use crate::recording::session;
use crate::thread;

/// Whether we allocate with glibc's `malloc`. That works in the child whatever other threads were doing at the fork,
/// and on any thread of ours.
static ALLOCATOR_SURVIVES: AtomicBool = AtomicBool::new(false);

pub(super) fn redirections(allocator_survives: bool) -> [Redirection; 2] {
    ALLOCATOR_SURVIVES.store(allocator_survives, Relaxed);
    [redirection!(c"fork", follow), redirection!(c"daemon", follow)]
}

/// Both functions return 0 in the child.
fn follow(call: Call) -> usize {
    let is_followed = collector::is_collected()
        && !thread::holds_any_lock()
        && (ALLOCATOR_SURVIVES.load(Relaxed) || keeping_errno(has_one_thread));
    let result = call.make();
    if result as c_int == 0 && is_followed {
        // SAFETY: this thread, which is the only one now, was writing no event at the fork.
        unsafe { session::unmap_abandoned() };
        shared_signals::adopt_after_fork();
        keeping_errno(if ALLOCATOR_SURVIVES.load(Relaxed) {
            control::start_background_soon
        } else {
            control::start_background
        });
    }
    result
}

/// Whether the program has no thread but this one, beside ours.
fn has_one_thread() -> bool {
    // The folder has two links, and one for each thread.
    let ours = if collector::is_recording_here() { 2 } else { 0 };
    std::fs::metadata("/proc/self/task").is_ok_and(|folder| folder.nlink() <= 3 + ours)
}
