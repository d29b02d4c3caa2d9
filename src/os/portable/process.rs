//! The process as a whole: its files, its forks, its exit and its death.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[cfg(windows)]
pub(crate) use super::system::watch_console;
#[cfg(unix)]
pub(crate) use super::system::{TERMINATIONS, die_by, handler_of, set_handler};
pub(crate) use super::system::{after_fork_in_child, is_privileged, pin_ourselves, program_start};

/// Where the file that holds `address` is loaded, and its path. Not for the recording path.
pub(crate) fn file_at(address: u64) -> Option<(u64, PathBuf)> {
    let (start, path) = super::system::file_at(address)?;
    // The loader knows the main program only by the name that it was started with, which may be relative.
    let path = if start == program_start() { std::env::current_exe().unwrap_or(path) } else { path };
    Some((start, path))
}

/// Runs `handler` when `main` returns or C's `exit` is called. Not for the recording path.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    // SAFETY: the C library runs or forgets the handler if our code is unloaded.
    unsafe { atexit(handler) };
}

/// Sleeps while `word` holds `value`, for at most `limit`. Not for the recording path.
///
/// It polls, as `std` has no way to wake a thread that is sure to be safe in a signal handler.
pub(crate) fn wait(word: &AtomicU32, value: u32, limit: Duration) {
    const LONGEST_NAP: Duration = Duration::from_millis(25);
    let start = Instant::now();
    while word.load(Relaxed) == value
        && let Some(left) = limit.checked_sub(start.elapsed())
    {
        std::thread::sleep(start.elapsed().clamp(Duration::from_millis(1), LONGEST_NAP).min(left));
    }
}

/// Does nothing, as [`wait`] polls.
pub(crate) fn wake(_word: &AtomicU32) {}
