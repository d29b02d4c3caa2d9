//! SIGTERM, SIGINT and SIGHUP, where they would have killed the process.
//!
//! A program that handles one itself ends by exiting, which saves the profile. So our handler only
//! [stands in](stand_in) for the default action, and does nothing if a later one merely passes the signal on.
//!
//! # Protocol
//!
//! The first signal sets the [roll](copies)'s `told`, and has every copy of the crate save. Each copy's service thread
//! starts a timer, saves, waits for the others, and dies by the signal. If the timer or an impatient user sends the
//! signal again first, the handler has the raw recordings kept, and dies.

mod copies;

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::raw;
use super::service::{self, Request};
use crate::os::signal::{Action, Delivery};
use crate::os::stand_in::{self, SIGNALS};
use crate::os::{clock, process, sandbox, thread};
use copies::{Member, roll};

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
    let found = SIGNALS.into_iter().find_map(stand_in::of);
    copies::join(&THIS_COPY, found);
    THIS_COPY.unsaved_in.store(thread::pid(), SeqCst);
    SIGNALS.into_iter().for_each(|signal| stand_in::set(signal, found.or(Some(on_signal))));
    if told().is_some() {
        (THIS_COPY.save)();
    }
}

pub(super) fn uninstall() {
    if THIS_COPY.unsaved_in.swap(0, SeqCst) != 0 && roll().unsaved().next().is_none() {
        SIGNALS.into_iter().for_each(|signal| stand_in::set(signal, None));
    }
}

/// For a forked child. The handler stays, and acts as the default does.
pub(super) fn reset_after_fork() {
    roll().told.store(0, Relaxed);
    HAS_TIMER.store(false, Relaxed);
    THIS_COPY.unsaved_in.store(0, Relaxed);
}

/// The signal that has told the process to end, and how long ago.
fn told() -> Option<(c_int, Duration)> {
    let told = roll().told.load(SeqCst);
    (told != 0).then(|| ((told as u8).into(), Duration::from_nanos(clock::monotonic_ns().saturating_sub(told))))
}

/// This copy has saved all that it is going to. If the process has been told to end, it does so once the others have.
pub(super) fn die_if_signalled() {
    THIS_COPY.unsaved_in.store(0, SeqCst);
    wait_for_death();
}

fn wait_for_death() {
    while let Some((signal, since)) = told() {
        if roll().unsaved().next().is_none() || since > DEADLINE + GRACE {
            return give_up_and_die(signal);
        }
        process::wait(&AtomicU32::new(0), 0, Duration::from_millis(20));
    }
}

fn give_up_and_die(signal: c_int) {
    roll().unsaved().for_each(|copy| (copy.give_up)());
    process::die_by(signal);
}

/// Has the signal come again at the deadline, if the process has been told to end. For our own threads: the one that took
/// the signal may have a seccomp filter, and no room on its stack to find that out.
pub(crate) fn start_deadline() {
    if let Some((signal, since)) = told()
        && !HAS_TIMER.swap(true, Relaxed)
    {
        sandbox::survey_for_sampling();
        process::signal_later(signal, DEADLINE.saturating_sub(since).max(Duration::from_millis(1)));
    }
}

/// The signal that should have ended the process by now. The keeper sees to that if the timer has not: there may be
/// none, or no thread that takes its signal.
pub(crate) fn overdue() -> Option<c_int> {
    told().filter(|&(_, since)| since > DEADLINE + GRACE).map(|(signal, _)| signal)
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if signal == copies::ASK_FOR_ROLL {
        // SAFETY: this is that call.
        return unsafe { copies::tell_roll(info) };
    }
    let installed = Action::of(signal);
    if !installed.is_marked() && !installed.is_default() {
        return;
    }
    match told() {
        None if roll().unsaved().next().is_none() => return process::die_by(signal),
        None => tell(signal),
        Some((first, since)) if since > ECHO => return give_up_and_die(first),
        Some(_) => {}
    }
    // SAFETY: these are our arguments.
    let delivery = unsafe { Delivery::new(signal, info, context) };
    if must_not_go_on(&delivery) || roll().unsaved().next().is_none() {
        delivery.restore_mask(0);
        wait_for_death();
    }
}

/// The program must not see an error that it would never have lived to see, nor `raise` return. Any other thread goes
/// on, since it may hold the allocator's lock, and so does one that holds a lock of ours.
fn must_not_go_on(delivery: &Delivery) -> bool {
    (delivery.has_interrupted_a_call() || delivery.was_raised()) && !crate::thread::holds_any_lock()
}

fn tell(signal: c_int) {
    if roll().told.compare_exchange(0, clock::monotonic_ns() & !0xff | signal as u64, SeqCst, SeqCst).is_ok() {
        roll().unsaved().for_each(|copy| (copy.save)());
    }
}
