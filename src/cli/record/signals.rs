//! Waiting for the command, without dying of the signals that are meant for it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::{io, mem, ptr};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

const HELD: [i32; 7] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Signals are blocked and then waited for, so the command inherits the dispositions that we were given.
pub struct Signals {
    held: libc::sigset_t,
    original: libc::sigset_t,
    /// Whether we were told to end, and not just to interrupt the command.
    pub told_to_end: bool,
    /// Whether we were told to do either.
    pub is_interrupted: bool,
    has_had_ctrl_c: bool,
}

impl Signals {
    /// Must be called while this is the only thread.
    pub fn hold() -> Signals {
        // SAFETY: a `sigset_t` is plain integers, and each pointer is to a live one.
        unsafe {
            let (mut held, mut original) = (mem::zeroed(), mem::zeroed());
            libc::sigemptyset(&mut held);
            for signal in HELD {
                libc::sigaddset(&mut held, signal);
            }
            // If it is ignored, the kernel discards the command's exit status.
            libc::signal(SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut original);
            // Orphans become our children, so that we can tell whether a daemon is about to begin its recording.
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            Signals { held, original, told_to_end: false, is_interrupted: false, has_had_ctrl_c: false }
        }
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let original = self.original;
        // SAFETY: the hook makes one system call, on a set that it owns, which is allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &original, ptr::null_mut());
                Ok(())
            });
        }
        command.spawn()
    }

    /// Passes signals on to `child` until it ends.
    pub fn wait_for(&mut self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                // The terminal's signal may have ended the command before we have taken ours.
                self.drain();
                return Ok(status);
            }
            reap_orphans(Some(child.id()));
            let Some(info) = self.next(None) else { continue };
            // The terminal has sent its Ctrl-C to the command too, and many programs take a second one as "abort".
            let from_keyboard = info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
            if info.si_signo != SIGCHLD && !from_keyboard {
                // SAFETY: a plain system call. The child is not reaped, so the id is still its own.
                unsafe { libc::kill(child.id() as i32, info.si_signo) };
            }
        }
    }

    /// Takes the signals that came while we were busy.
    pub fn drain(&mut self) {
        while self.next(Some(&libc::timespec { tv_sec: 0, tv_nsec: 0 })).is_some() {}
    }

    /// Lets a new signal end this process while `work` runs.
    pub fn obeyed_during<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.drain();
        // SAFETY: the pointer is to a live set.
        let change = |how| unsafe { libc::pthread_sigmask(how, &self.held, ptr::null_mut()) };
        change(libc::SIG_UNBLOCK);
        let result = work();
        change(libc::SIG_BLOCK);
        result
    }

    pub fn wait_for_interrupt(&mut self) {
        while self.next(None).is_none_or(|info| info.si_signo == SIGCHLD) {
            reap_orphans(None);
        }
    }

    /// Dies of Ctrl-C if the command has. Only that makes a shell leave a loop or a script.
    pub fn end_as(&self, status: ExitStatus) {
        if self.has_had_ctrl_c && status.signal() == Some(SIGINT) {
            crate::os::process::die_by(SIGINT);
        }
    }

    fn next(&mut self, timeout: Option<&libc::timespec>) -> Option<libc::siginfo_t> {
        // SAFETY: a `siginfo_t` is plain integers, and the pointers are to live values or, for no timeout, null.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&self.held, &mut info, timeout.map_or(ptr::null(), ptr::from_ref)), info)
        };
        self.told_to_end |= matches!(signal, SIGTERM | SIGHUP);
        self.is_interrupted |= self.told_to_end || matches!(signal, SIGINT | SIGQUIT);
        self.has_had_ctrl_c |= (signal, info.si_code) == (SIGINT, libc::SI_KERNEL);
        (signal > 0).then_some(info)
    }
}

/// Whether any descendant of the command is still running, once the command itself has been waited for.
pub fn has_orphans() -> bool {
    reap_orphans(None)
}

/// Reaps the children that have ended, except for `command`. Returns whether there are any others.
fn reap_orphans(command: Option<u32>) -> bool {
    loop {
        // SAFETY: a `siginfo_t` is plain integers, and the pointers are to a live one or null.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            if libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) != 0 {
                return false;
            }
            if info.si_pid() == 0 || Some(info.si_pid() as u32) == command {
                return true;
            }
            libc::waitpid(info.si_pid(), ptr::null_mut(), 0);
        }
    }
}
