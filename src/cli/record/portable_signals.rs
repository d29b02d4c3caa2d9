//! Waiting for the command on macOS and Windows, which lack `sigtimedwait`.

use std::ffi::c_int;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

#[cfg(unix)]
const HELD: [c_int; 6] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];
#[cfg(windows)]
const HELD: [c_int; 1] = [libc::SIGINT];

const NAP: Duration = Duration::from_millis(20);

/// A bit for each signal that has come.
static PENDING: AtomicU32 = AtomicU32::new(0);

/// Handlers are not inherited, so the command has the dispositions that we were given.
pub struct Signals {
    /// Whether we were told to end, and not just to interrupt the command.
    pub told_to_end: bool,
    /// Whether we were told to do either.
    pub is_interrupted: bool,
}

extern "C" fn note(signal: c_int) {
    PENDING.fetch_or(1 << signal, Relaxed);
    // Windows has put the default back.
    catch(signal);
}

fn catch(signal: c_int) {
    // SAFETY: the handler has the right type, and does only what is safe in one.
    unsafe {
        if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

impl Signals {
    pub fn hold() -> Signals {
        HELD.into_iter().for_each(catch);
        Signals { told_to_end: false, is_interrupted: false }
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    /// Passes signals on to `child` until it ends. The keyboard's reach it without us.
    pub fn wait_for(&mut self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            #[cfg(unix)]
            for signal in self.take().filter(|&signal| !may_be_from_keyboard(signal)) {
                // SAFETY: a plain system call. The child is not reaped, so the id is still its own.
                unsafe { libc::kill(child.id() as i32, signal) };
            }
            std::thread::sleep(NAP);
        }
    }

    /// Takes the signals that came while we were busy.
    pub fn drain(&mut self) {
        self.take().for_each(drop);
    }

    /// Here the exit status alone tells of Ctrl-C.
    pub fn end_as(&self, _: ExitStatus) {}

    /// Here they stay caught, and only time limits end `work`.
    pub fn obeyed_during<R>(&mut self, work: impl FnOnce() -> R) -> R {
        work()
    }

    pub fn wait_for_interrupt(&mut self) {
        while self.take().next().is_none() {
            std::thread::sleep(NAP);
        }
    }

    fn take(&mut self) -> impl Iterator<Item = c_int> + use<> {
        let pending = PENDING.swap(0, Relaxed);
        let signals = HELD.into_iter().filter(move |signal| pending & 1 << signal != 0);
        self.told_to_end |= signals.clone().any(is_request_to_end);
        self.is_interrupted |= self.told_to_end || pending & 1 << libc::SIGINT != 0;
        signals
    }
}

#[cfg(unix)]
fn may_be_from_keyboard(signal: c_int) -> bool {
    use std::os::fd::AsRawFd;

    // SAFETY: plain system calls, on an open descriptor.
    let is_ours = |terminal: std::fs::File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() };
    matches!(signal, libc::SIGINT | libc::SIGQUIT) && std::fs::File::open("/dev/tty").is_ok_and(is_ours)
}

fn is_request_to_end(signal: c_int) -> bool {
    #[cfg(unix)]
    return matches!(signal, libc::SIGTERM | libc::SIGHUP);
    #[cfg(windows)]
    return signal == libc::SIGTERM;
}

/// Here only a process's files tell of it.
pub fn has_orphans() -> bool {
    false
}
