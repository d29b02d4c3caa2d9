//! The signals that start and save a recording.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::Config;
use crate::control::{forks, recorder};
use crate::os::signal::Action;
use crate::sinks::complain;
use crate::sinks::endings::service::{self, Request};
use crate::sync::ForkSafe;

/// The settings of the recording that the start signal starts.
static WAITING: ForkSafe<Option<Config>> = ForkSafe::new();
static START_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// With the real-time signals, these are the ones that mean nothing else to the system or to us.
pub(super) const NAMED: [(&str, c_int); 5] = [
    ("usr1", libc::SIGUSR1),
    ("usr2", libc::SIGUSR2),
    ("hup", libc::SIGHUP),
    ("quit", libc::SIGQUIT),
    ("prof", libc::SIGPROF),
];

/// Returns why a signal cannot start or save a recording, if it cannot.
pub(super) fn problem(signal: c_int) -> Option<String> {
    if !NAMED.iter().any(|named| named.1 == signal) && !(libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&signal) {
        return Some(format!("signal {signal} is not USR1, USR2, HUP, QUIT, PROF or a real-time signal"));
    }
    let found = Action::of(signal);
    let is_free = found.is_default() || found.is_marked() || found.calls(on_signal);
    (!is_free).then(|| format!("the program handles or ignores signal {signal} itself"))
}

/// Listens for the signals of these settings, which have no [`problem`], for the rest of the process's life.
pub(super) fn listen(config: Config) {
    let signals = [config.start_signal, config.save_signal];
    // The program may take a signal over before a recording starts, and that must not keep it from starting.
    *WAITING.get().lock() = Some(Config { start_signal: None, save_signal: None, ..config });
    START_SIGNAL.store(signals[0].unwrap_or(0), Relaxed);
    forks::watch();
    crate::os::loader::pin_ourselves();
    match service::start_for_good(start_on_signal) {
        Ok(()) => signals.into_iter().flatten().for_each(|signal| Action::calling(on_signal).install(signal)),
        Err(error) => complain(format_args!("the start and save signals are ignored: cannot start a thread: {error}")),
    }
}

/// The start and save signals may be the same one, which then starts a recording if none is running, and else saves it.
extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    let is_start = signal == START_SIGNAL.load(Relaxed) && !crate::is_running();
    service::request(if is_start { Request::Start } else { Request::Save });
}

fn start_on_signal() {
    let config = WAITING.get().lock().clone();
    match config.map(recorder::start_now) {
        Some(Ok(())) => complain("recording"),
        Some(Err(error)) => complain(format_args!("not recording: {error}")),
        None => {}
    }
}
