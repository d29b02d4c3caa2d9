//! SIGTERM and SIGINT on the portable back end, where they would have killed the process.
//!
//! # Protocol
//!
//! As on Linux, we take only a signal whose action is the default. The first sets `FIRST_SIGNAL`, and the service
//! thread saves and then dies by it. If an impatient user sends it again first, the handler dies at once.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::is_hooked;
use super::service::{self, Request};
use crate::os::clock;
use crate::os::process::{TERMINATIONS, die_by, handler_of, set_handler};
use crate::os::thread::OurThread;

/// A shell and a wrapper may each pass on the same Ctrl-C.
const ECHO_NS: u64 = 1_000_000_000;

/// 0, or when the first signal came, with its number in the low byte.
static FIRST_SIGNAL: AtomicU64 = AtomicU64::new(0);

/// The handler is kept in a static so that its address can be compared, as a function may have several.
static HANDLER: extern "C" fn(c_int) = on_signal;

pub(super) fn install() {
    for signal in TERMINATIONS.into_iter().filter(|&signal| handler_of(signal).is_none()) {
        set_handler(signal, Some(HANDLER));
    }
}

pub(super) fn uninstall() {
    for signal in TERMINATIONS.into_iter().filter(|&signal| handler_of(signal) == Some(HANDLER as usize)) {
        set_handler(signal, None);
    }
}

pub(super) fn reset_after_fork() {
    FIRST_SIGNAL.store(0, Relaxed);
}

pub(super) fn die_if_signalled() {
    match FIRST_SIGNAL.load(Acquire) {
        0 => {}
        first => die_by((first as u8).into()),
    }
}

/// Sees to it that a process which has been told to end does so, even if the saving gets stuck.
pub(super) fn start_deadline() {
    if FIRST_SIGNAL.load(Acquire) != 0 {
        let _ = OurThread::spawn("limit", || {
            std::thread::sleep(service::STALLED);
            die_if_signalled();
        });
    }
}

extern "C" fn on_signal(signal: c_int) {
    // A later handler has replaced ours, and merely passes the signal on.
    if handler_of(signal).is_some_and(|handler| handler != HANDLER as usize) {
        return;
    } else if !is_hooked() {
        return die_by(signal);
    }
    let now = clock::now();
    match FIRST_SIGNAL.compare_exchange(0, now & !0xff | signal as u64, AcqRel, Acquire) {
        Ok(_) => service::request(Request::Finish),
        Err(first) if now.saturating_sub(first) > ECHO_NS => die_if_signalled(),
        Err(_) => {}
    }
}
