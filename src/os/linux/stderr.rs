//! Writes to stderr that the program must not notice. They never go to a file that it has opened in stderr's place,
//! raise no signal, and do not block it for long.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::cpu::syscall;
use super::descriptor::status_at;
use super::process::timespec;
use super::signal::{self, Blocked, bit};

const STDERR: usize = 2;

/// The device and the inode of what descriptor 2 was when our code was loaded; zeros if it was closed.
static ORIGINAL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];

/// A reader that lags gets this long to make room for a message.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// Called as our code is loaded, before the program can have closed the descriptor and opened a file in its place.
pub(crate) fn load() {
    for (word, value) in ORIGINAL.iter().zip(identity().unwrap_or_default()) {
        word.store(value, Relaxed);
    }
}

fn identity() -> Option<[u64; 2]> {
    status_at(STDERR, c"", libc::AT_EMPTY_PATH).ok().map(|status| [status.st_dev, status.st_ino])
}

/// Writes to stderr if that is still what it was, without Rust's lock on it, and without caring whether that works.
pub(crate) fn say(text: &[u8]) {
    if identity() != Some(ORIGINAL.each_ref().map(|word| word.load(Relaxed))) {
        return;
    }
    // A pipe that is writable at all has room for `PIPE_BUF` bytes, so such a write does not block.
    for piece in text.chunks(libc::PIPE_BUF) {
        // SAFETY: the bytes are readable.
        let write = || unsafe { syscall(libc::SYS_write, [STDERR, piece.as_ptr() as usize, piece.len()]) };
        if !has_room() || without_write_signals(write).is_err() {
            return;
        }
    }
}

fn has_room() -> bool {
    let (mut wanted, mut limit) = (libc::pollfd { fd: 2, events: libc::POLLOUT, revents: 0 }, timespec(WRITE_TIMEOUT));
    loop {
        // SAFETY: both pointers are to live values, and there is no mask. The kernel leaves in `limit` what is left.
        match unsafe { syscall(libc::SYS_ppoll, [&raw mut wanted as usize, 1, &raw mut limit as usize]) } {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            ready => return !matches!(ready, Ok(0)),
        }
    }
}

/// Runs `write` so that a closed pipe or a limit on the size of files is only an error, and a terminal does not stop a
/// process that is in the background.
pub(crate) fn without_write_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    const RAISED_BY_FAILURE: u64 = bit(libc::SIGPIPE) | bit(libc::SIGXFSZ);
    let _blocked = Blocked::also(RAISED_BY_FAILURE | bit(libc::SIGTTOU));
    let already_pending = signal::pending();
    write().inspect_err(|_| signal::discard(RAISED_BY_FAILURE & !already_pending))
}
