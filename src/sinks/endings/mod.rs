//! Has a recording's sinks save, however the program ends.
//!
//! | Ending | Who notices | What is written |
//! |---|---|---|
//! | exit, or a panic that ends in one | an `atexit` handler, which waits for the [`service`] thread | the profile |
//! | the end of the program's last thread | that thread | the profile |
//! | SIGTERM, SIGINT, SIGHUP | [`termination`], which wakes that thread | the profile |
//! | a crash | [`crash`] | the [`raw`] recording |
//!
//! The first three stop the recording as `stop` does, and then wait for any that other threads are still saving.
//!
//! The portable back end handles no crash, and has a `termination` of its own for each system.
//!
//! # Protocol
//!
//! The hooks and the service thread belong to the process, and a recording needs them until it is saved. By then the
//! next may have started. So each recording holds [`Hooks`], which are counted in `USERS`. Things are installed and
//! removed only under that lock, which ranks after the control lock.

#[cfg_attr(portable, path = "crash/portable.rs")]
pub(super) mod crash;
pub(crate) mod service;
#[cfg_attr(all(portable, unix), path = "termination/portable_unix.rs")]
#[cfg_attr(windows, path = "termination/portable_windows.rs")]
pub(super) mod termination;

use std::panic;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use super::{Source, complain, group, raw};
use crate::recording::own_markers;
use crate::sync::ForkSafe;
use crate::{Config, os};

/// What an ending needs of `control`, which this folder cannot import.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    /// Stops and saves the running recording, if there is one and it saves at endings. Returns false if the control
    /// lock cannot be had.
    pub(crate) stop_for_ending: fn() -> bool,
    /// Ends the running recording's events and samples, but leaves it for `stop`.
    pub(crate) wind_down: fn(),
}

static CONTROL: OnceLock<Control> = OnceLock::new();

/// How many recordings need each thing.
#[derive(Clone, Copy, Default)]
struct Users {
    service_thread: u32,
    exit_hook: u32,
    termination_handlers: u32,
    crash_handlers: u32,
}

static USERS: ForkSafe<Users> = ForkSafe::new();

/// The id of the process whose hooks are on; 0 if none are. A forked child inherits the hooks, but not the id.
static HOOKED: AtomicU32 = AtomicU32::new(0);

fn is_hooked() -> bool {
    HOOKED.load(Relaxed) == os::thread::pid()
}

static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Whether an ending has gone on without its save, which may then never finish.
pub(crate) fn has_given_up() -> bool {
    HAS_GIVEN_UP.load(Relaxed)
}

/// Leaves the raw recordings in place of the profiles.
fn give_up() {
    raw::keep_all();
    HAS_GIVEN_UP.store(true, Relaxed);
}

/// One recording's share of the hooks and the service thread. Dropping the last one removes them, and obeys a signal
/// that came while the output was being saved.
pub(crate) struct Hooks(Users);

impl Hooks {
    /// Installs what the settings ask for. The recording's sinks must have started.
    pub(crate) fn install(source: &Source, config: &Config, control: Control) -> Self {
        CONTROL.get_or_init(|| control);
        let saves_crashes = config.hooks && config.has_output();
        let saves_on_signals = saves_crashes || (config.hooks && config.delivers_windows());
        let share = Users {
            service_thread: config.needs_threads().into(),
            exit_hook: config.saves_at_endings().into(),
            termination_handlers: saves_on_signals.into(),
            crash_handlers: saves_crashes.into(),
        };
        let mut users = USERS.get().lock();
        users.service_thread += share.service_thread;
        users.exit_hook += share.exit_hook;
        users.termination_handlers += share.termination_handlers;
        users.crash_handlers += share.crash_handlers;

        let service = if config.needs_threads() { service::start() } else { Ok(()) };
        if config.saves_at_endings() {
            static AT_EXIT: Once = Once::new();
            AT_EXIT.call_once(|| os::process::at_exit(on_exit));
            HOOKED.store(os::thread::pid(), Relaxed);
        }
        if saves_crashes {
            crash::install();
        }
        if saves_on_signals {
            watch_panics();
            match service {
                Ok(()) => termination::install(),
                Err(error) => source.warn(&format!("nothing is saved on SIGTERM: cannot start a thread: {error}")),
            }
        }
        Self(share)
    }

    /// Only a share of the service thread, which runs `work` after a few milliseconds. There must be no such thread
    /// yet.
    #[cfg(not(portable))]
    pub(crate) fn running_soon(work: fn()) -> Self {
        let mut users = USERS.get().lock();
        users.service_thread += 1;
        service::plan(work);
        let _ = service::start();
        Self(Users { service_thread: 1, ..Users::default() })
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        let mut users = USERS.get().lock();
        // A child that was forked by a callback has started its counts afresh, but may hold its parent's share.
        users.service_thread = users.service_thread.saturating_sub(self.0.service_thread);
        users.exit_hook = users.exit_hook.saturating_sub(self.0.exit_hook);
        users.termination_handlers = users.termination_handlers.saturating_sub(self.0.termination_handlers);
        users.crash_handlers = users.crash_handlers.saturating_sub(self.0.crash_handlers);
        remove_unused(*users);
        if users.service_thread == 0 {
            service::stop();
        }
    }
}

/// Puts back the signal handlers that were found and switches the exit hook off, unless they have `users`.
fn remove_unused(users: Users) {
    if users.termination_handlers == 0 {
        termination::uninstall();
    }
    if users.crash_handlers == 0 {
        crash::uninstall();
    }
    if users.exit_hook == 0 {
        HOOKED.store(0, Relaxed);
        termination::die_if_signalled();
    }
}

/// It only stores to atomics. The handlers stay installed in the child, and pass each signal on.
pub(super) fn reset_after_fork() {
    HOOKED.store(0, Relaxed);
    HAS_GIVEN_UP.store(false, Relaxed);
    USERS.abandon();
    service::reset_after_fork();
    termination::reset_after_fork();
    crash::reset_after_fork();
}

/// Saves all that is unsaved, for a program that is ending.
fn finish() {
    let Some(control) = CONTROL.get() else { return };
    os::sandbox::survey_for_ending();
    // A recording may start while we wait for another thread's save, so there is a second round. There is no third, as
    // a thread that starts and stops in a loop would keep the process alive.
    for _ in 0..2 {
        if !(control.stop_for_ending)() {
            group::finish_with_copy();
        }
        if !group::wait_for_saves() {
            break;
        }
    }
}

/// Ends all of our threads but the calling one, since the program's last thread has ended.
fn follow_program_out() {
    if is_hooked() {
        finish();
    } else if let Some(control) = CONTROL.get() {
        (control.wind_down)();
        group::end_threads();
    }
    remove_unused(Users::default());
}

/// Saves a snapshot under the output's name, and lets the recording go on.
fn save_snapshot() {
    if !group::save_snapshot() {
        complain("nothing to save: no recording with an output is running");
    }
}

extern "C" fn on_exit() {
    if !is_hooked() {
        return;
    }
    let is_finished = if service::exists() {
        service::finish_and_wait()
    } else {
        // This is the last resort, since nothing here can give up on a save that gets stuck.
        !crate::thread::holds_any_lock() && panic::catch_unwind(finish).is_ok()
    };
    if !is_finished {
        os::stderr::say(b"profiler: saving cannot go on; it may be waiting for a lock, a disk or a pipe's reader\n");
        give_up();
    }
    termination::die_if_signalled();
}

fn watch_panics() {
    static ONCE: Once = Once::new();
    // The hook cannot be changed during a panic.
    if std::thread::panicking() {
        return;
    }
    ONCE.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if is_hooked() {
                let location = panic.location().map(|location| location as &dyn std::fmt::Display);
                own_markers::record_panic(panic.payload_as_str().unwrap_or("(not text)"), location);
            }
            earlier(panic);
            if cfg!(panic = "abort") {
                on_exit();
                // The abort that follows has nothing to add.
                HOOKED.store(0, Relaxed);
            }
        }));
    });
}
