//! Writes that the program must not notice: they never go to one of its files, and raise no signal.

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(windows)]
mod windows {
    pub(crate) use super::super::system::say;

    /// A file that the program opens never becomes its standard error by accident.
    pub(crate) fn load() {}

    /// No write raises a signal.
    pub(crate) fn without_write_signals<R>(write: impl FnOnce() -> R) -> R {
        write()
    }
}

#[cfg(unix)]
mod unix {
    use std::mem;
    use std::sync::OnceLock;

    use super::super::system::keeping_error;

    /// The device and the inode of what descriptor 2 was when our code was loaded.
    static ORIGINAL: OnceLock<(libc::dev_t, libc::ino_t)> = OnceLock::new();

    /// Called as our code is loaded, before the program can have closed the descriptor and opened a file in its place.
    pub(crate) fn load() {
        if let Some(found) = identity() {
            let _ = ORIGINAL.set(found);
        }
    }

    fn identity() -> Option<(libc::dev_t, libc::ino_t)> {
        // SAFETY: zeros are a valid `stat`, and it is writable.
        unsafe {
            let mut status: libc::stat = mem::zeroed();
            (libc::fstat(2, &mut status) == 0).then_some((status.st_dev, status.st_ino))
        }
    }

    /// Writes to stderr if that is still what it was, without Rust's lock on it, and without caring whether that works.
    pub(crate) fn say(text: &[u8]) {
        keeping_error(|| {
            if identity().as_ref() == ORIGINAL.get() {
                // SAFETY: the bytes are readable.
                without_write_signals(|| unsafe { libc::write(2, text.as_ptr().cast(), text.len()) });
            }
        });
    }

    /// Runs `write` with SIGPIPE and SIGXFSZ blocked on this thread, and takes those that it has raised.
    pub(crate) fn without_write_signals<R>(write: impl FnOnce() -> R) -> R {
        const SIGNALS: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
        // SAFETY: a `sigset_t` is plain integers, and each pointer is to a live value.
        unsafe {
            let (mut blocked, mut before, mut pending) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&mut blocked);
            SIGNALS.into_iter().for_each(|signal| _ = libc::sigaddset(&mut blocked, signal));
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
            let result = write();
            libc::sigpending(&mut pending);
            for signal in SIGNALS {
                if libc::sigismember(&pending, signal) == 1 && libc::sigismember(&before, signal) == 0 {
                    libc::sigwait(&blocked, &mut 0);
                }
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            result
        }
    }
}
