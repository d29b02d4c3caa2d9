//! The signals that start and save a recording.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::PREFIX;
use crate::Config;
use crate::control::{forks, recorder};
use crate::os::signal::Action;
use crate::sinks::complain;
use crate::sinks::endings::service::{self, Request};
use crate::sync::ForkSafe;

/// The settings of the recording that the start signal starts.
static WAITING: ForkSafe<Option<Config>> = ForkSafe::new();
static START_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Has `signal` start a recording with these settings, once it is [listened](listen) for.
pub(super) fn set_start(signal: c_int, config: Config) {
    *WAITING.get().lock() = Some(config);
    START_SIGNAL.store(signal, Relaxed);
}

pub(super) fn listen(name: &str, signal: Option<c_int>) {
    let Some(signal) = signal else { return };
    let found = Action::of(signal);
    if !found.is_default() && !found.is_marked() && !found.calls(on_signal) {
        return complain(format_args!(
            "{PREFIX}{name} is ignored: the program handles or ignores signal {signal} itself"
        ));
    }
    forks::watch();
    crate::os::loader::pin_ourselves();
    match service::start_for_good(start_on_signal) {
        Ok(()) => Action::calling(on_signal).install(signal),
        Err(error) => complain(format_args!("{PREFIX}{name} is ignored: cannot start a thread: {error}")),
    }
}

/// The start and save signals may be the same one, which then starts a recording if none is running, and else saves it.
extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    let is_start = signal == START_SIGNAL.load(Relaxed) && !crate::is_running();
    service::request(if is_start { Request::Start } else { Request::Save });
}

fn start_on_signal() {
    let config = WAITING.get().lock().clone();
    match config.map(recorder::start) {
        Some(Ok(())) => complain("recording"),
        Some(Err(error)) => complain(format_args!("not recording: {error}")),
        None => {}
    }
}
