//! SIGTERM, SIGINT and SIGHUP, where they would have killed the process.
//!
//! A program that handles one itself ends by exiting, which saves the profile. So our handler only
//! [stands in](default_proxy) for the default action, and does nothing if a later one merely passes the signal on.
//!
//! # Protocol
//!
//! The first signal sets the [directory](copies)'s `first_signal`, and has every copy of the crate save. Each copy's
//! service thread starts a timer, saves, waits for the others, and dies by the signal. If the timer or an impatient
//! user sends the signal again first, the handler has the raw recordings kept, and dies.

mod copies;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::raw;
use super::service::{self, Request};
use crate::os::default_proxy::{self, SIGNALS};
use crate::os::signal::{Action, Delivery};
use crate::os::{clock, process, sandbox, thread};
use copies::{Member, directory};

/// Supervisors commonly wait ten seconds before they kill.
const DEADLINE: Duration = Duration::from_secs(8);
/// How long the timer's signal may take to end the process.
const GRACE: Duration = Duration::from_secs(1);
/// A shell and a wrapper may each pass on the same Ctrl-C.
const ECHO: Duration = Duration::from_secs(1);

static HAS_TIMER: AtomicBool = AtomicBool::new(false);

static THIS_COPY: Member = {
    extern "C" fn save() {
        service::request(Request::Finish);
    }
    extern "C" fn give_up() {
        raw::keep_all();
    }
    Member { unsaved_in: AtomicU32::new(0), save, give_up }
};

pub(super) fn install() {
    // Signals without a handler do not reach the first process of a container at all.
    if thread::pid() == 1 {
        return;
    }
    let found = SIGNALS.into_iter().find_map(default_proxy::of);
    copies::join(&THIS_COPY, found);
    THIS_COPY.unsaved_in.store(thread::pid(), SeqCst);
    SIGNALS.into_iter().for_each(|signal| default_proxy::set(signal, found.or(Some(on_signal))));
    if first_signal().is_some() {
        (THIS_COPY.save)();
    }
}

pub(super) fn uninstall() {
    if THIS_COPY.unsaved_in.swap(0, SeqCst) != 0 && directory().unsaved().next().is_none() {
        SIGNALS.into_iter().for_each(|signal| default_proxy::set(signal, None));
    }
}

/// Forgets the parent's signal and output, in a forked child. The handler stays, and acts as the default does.
pub(super) fn reset_after_fork() {
    directory().first_signal.store(0, Relaxed);
    HAS_TIMER.store(false, Relaxed);
    THIS_COPY.unsaved_in.store(0, Relaxed);
}

/// The signal that has told the process to end, and how long ago.
fn first_signal() -> Option<(c_int, Duration)> {
    let first = directory().first_signal.load(SeqCst);
    (first != 0).then(|| ((first as u8).into(), Duration::from_nanos(clock::monotonic_ns().saturating_sub(first))))
}

/// Says that this copy of the crate has saved all that it is going to. If a signal has told the process to end, it dies
/// as soon as the other copies have saved too.
pub(super) fn die_if_signalled() {
    THIS_COPY.unsaved_in.store(0, SeqCst);
    wait_for_death();
}

fn wait_for_death() {
    while let Some((signal, since)) = first_signal() {
        if directory().unsaved().next().is_none() || since > DEADLINE + GRACE {
            return give_up_and_die(signal);
        }
        process::wait(&AtomicU32::new(0), 0, Duration::from_millis(20));
    }
}

fn give_up_and_die(signal: c_int) {
    directory().unsaved().for_each(|copy| (copy.give_up)());
    process::die_by(signal);
}

/// Starts a timer that sends the signal again at the deadline, if one has told the process to end. Only our own threads
/// call this: the one that took the signal may have a seccomp filter, and no room on its stack to find that out.
pub(crate) fn start_deadline() {
    if let Some((signal, since)) = first_signal()
        && !HAS_TIMER.swap(true, Relaxed)
    {
        sandbox::survey_for_sampling();
        process::signal_later(signal, DEADLINE.saturating_sub(since).max(Duration::from_millis(1)));
    }
}

/// The signal that should have ended the process by now. The keeper sees to that if the timer has not: there may be
/// none, or no thread that takes its signal.
pub(crate) fn overdue() -> Option<c_int> {
    first_signal().filter(|&(_, since)| since > DEADLINE + GRACE).map(|(signal, _)| signal)
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if signal == copies::ASK_FOR_DIRECTORY {
        // SAFETY: this is that call.
        return unsafe { copies::tell_directory(info) };
    }
    let installed = Action::of(signal);
    if !installed.is_marked() && !installed.is_default() {
        return;
    }
    match first_signal() {
        None if directory().unsaved().next().is_none() => return process::die_by(signal),
        None => begin_ending(signal),
        Some((first, since)) if since > ECHO => return give_up_and_die(first),
        Some(_) => {}
    }
    // SAFETY: these are our arguments.
    let delivery = unsafe { Delivery::new(signal, info, context) };
    if must_not_go_on(&delivery) || directory().unsaved().next().is_none() {
        delivery.restore_mask(0);
        wait_for_death();
    }
}

/// Whether the interrupted thread must wait in the handler until the process dies. The program must not see an error
/// that it would never have lived to see, nor a return from `raise`. Any other thread goes on, since it may hold the
/// allocator's lock. So does one that holds a lock of ours, or is saving.
fn must_not_go_on(delivery: &Delivery) -> bool {
    (delivery.has_interrupted_a_call() || delivery.was_raised()) && !crate::thread::holds_any_lock()
}

fn begin_ending(signal: c_int) {
    if directory()
        .first_signal
        .compare_exchange(0, clock::monotonic_ns() & !0xff | signal as u64, SeqCst, SeqCst)
        .is_ok()
    {
        directory().unsaved().for_each(|copy| (copy.save)());
    }
}
