//! A *proxy* is a handler of ours that takes the place of a signal's default action, and that is reported to the
//! program as that default.
//!
//! Python, ncurses and others install a handler for SIGINT only where they find none, so they must not find ours. With
//! [`interpose`](super::interpose), `sigaction` and `signal` report a proxy as `SIG_DFL`, and install it again when
//! they are asked for `SIG_DFL`.
//!
//! # Protocol
//!
//! A proxy is recognised by its [mark](Action::marked), whichever copy of the crate it belongs to. While the program
//! has a handler of its own, the proxy is kept in `WAITING`. Each update is one store, so any thread or handler may
//! make one. A stale proxy does no harm: with nothing to save, it acts as the default does.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::signal::{Action, Handler};

/// The signals with which users and supervisors end a program.
pub(crate) const SIGNALS: [c_int; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];

/// For each of them, 0 or the address of a [`Handler`].
static WAITING: [AtomicUsize; SIGNALS.len()] = [const { AtomicUsize::new(0) }; _];

fn waiting(signal: c_int) -> Option<&'static AtomicUsize> {
    SIGNALS.iter().position(|&ours| ours == signal).map(|index| &WAITING[index])
}

fn action(handler: Option<Handler>) -> Action {
    handler.map_or_else(Action::default, |handler| Action::calling(handler).on_the_threads_stack().marked())
}

/// The signal's proxy, whether it is installed or waiting.
pub(crate) fn of(signal: c_int) -> Option<Handler> {
    let (waiting, installed) = (waiting(signal)?, Action::of(signal));
    let address = if installed.is_marked() { installed.address() } else { waiting.load(Relaxed) };
    // SAFETY: the address is 0, or that of a handler of a copy of this crate, whose code is never unloaded.
    unsafe { std::mem::transmute::<usize, Option<Handler>>(address) }
}

/// Gives the signal a proxy, or none. A handler of the program's stays installed.
pub(crate) fn set(signal: c_int, handler: Option<Handler>) {
    let Some(waiting) = waiting(signal) else { return };
    waiting.store(action(handler).address(), Relaxed);
    action(handler).install_over(signal, |installed| installed.is_default() || installed.is_marked());
}

/// What to install when the program asks for `wanted`.
pub(super) fn action_to_install(signal: c_int, wanted: Action) -> Action {
    let Some((waiting, handler)) = waiting(signal).zip(of(signal)) else { return wanted };
    waiting.store(handler as usize, Relaxed);
    if wanted.is_default() { action(Some(handler)) } else { wanted }
}

/// What to tell the program when `installed` was installed.
pub(super) fn action_to_report(signal: c_int, installed: Action) -> Action {
    if SIGNALS.contains(&signal) && installed.is_marked() { Action::default() } else { installed }
}
