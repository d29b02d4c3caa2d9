//! Saves the output however the program ends.
//!
//! | Ending | Who notices | What is written |
//! |---|---|---|
//! | `stop` | the caller | the profile |
//! | exit, or a panic that ends in one | an `atexit` handler, which waits for the [`service`] thread | the profile |
//! | the end of the program's last thread | that thread | the profile |
//! | SIGTERM, SIGINT, SIGHUP | [`termination`], which wakes that thread | the profile |
//! | a crash | [`crash`] | the [`raw`] recording |
//!
//! The raw recording is also written before each profile, and removed after it. So it is there if saving fails, gets
//! stuck or is killed.
//!
//! The portable back end writes no raw recording, and has a `termination` of its own for each system.
//!
//! # Protocol
//!
//! Whoever takes the [`Output`] out of `UNSAVED` saves it, and holds that lock meanwhile, so that an ending that finds
//! it empty knows that the file is whole. It ranks after the control lock. Only `stop` frees a session: the other
//! endings leave it for a last raw recording.

#[cfg(not(portable))]
mod copies;
#[cfg(not(portable))]
pub(super) mod crash;
pub(super) mod output;
#[cfg_attr(portable, path = "portable_raw.rs")]
mod raw;
pub(super) mod service;
#[cfg_attr(all(portable, unix), path = "portable_unix.rs")]
#[cfg_attr(windows, path = "portable_windows.rs")]
mod termination;
#[cfg(not(portable))]
mod turn;
#[cfg(not(portable))]
mod verdict;

use std::panic;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Once};

use parking_lot::MutexGuard;

use super::{Config, complain, paths, recorder, save, status};
use crate::recording::own_markers;
use crate::recording::session::Session;
use crate::sync::ForkSafe;
use crate::{Error, Profile, os};
use output::Output;

static UNSAVED: ForkSafe<Option<(Arc<Session>, Output)>> = ForkSafe::new();

/// The id of the process whose hooks are on; 0 if none are. A forked child inherits the hooks, but not the id.
static HOOKED: AtomicU32 = AtomicU32::new(0);

fn is_hooked() -> bool {
    HOOKED.load(Relaxed) == os::thread::pid()
}

pub(super) fn begin(session: &Arc<Session>, config: &Config, output: Option<Output>) {
    let service = if config.needs_threads() { service::start() } else { Ok(()) };
    if let Some(output) = output {
        #[cfg(not(portable))]
        if let Err(error) = raw::begin(session, &output.raw, output.recording_file.as_deref()) {
            status::warn(session, &format!("nothing is saved after a crash: cannot start a thread: {error}"));
        }
        *UNSAVED.get().lock() = Some((session.clone(), output));
    }
    if !config.hooks || !config.has_files() {
        return;
    }
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| os::process::at_exit(on_exit));
    HOOKED.store(os::thread::pid(), Relaxed);
    if config.output.is_some() {
        watch_panics();
        #[cfg(not(portable))]
        crash::install();
        match service {
            Ok(()) => termination::install(),
            Err(error) => {
                status::warn(session, &format!("nothing is saved on SIGTERM: cannot start a thread: {error}"))
            }
        }
    }
}

/// The output, which `stop` saves. The other endings wait until this is gone.
pub(super) struct Stopping {
    output: Option<Output>,
    _lock: MutexGuard<'static, Option<(Arc<Session>, Output)>>,
}

pub(super) fn lock_for_stop() -> Stopping {
    let mut lock = UNSAVED.get().lock();
    let output = lock.take().map(|(_, output)| output);
    Stopping { output, _lock: lock }
}

impl Stopping {
    /// To be called after the last event, and before the buffer is emptied.
    pub(super) fn leave_raw_recording(&self) {
        raw::write_for_now();
        raw::let_go_of_buffer();
    }

    /// Returns whether the profile is safe: saved or, without an output, in the caller's hands.
    pub(super) fn save(mut self, profile: Result<&Profile, &Error>) -> bool {
        let Some(output) = &mut self.output else { return profile.is_ok() };
        let is_saved = output.save(profile);
        if is_saved {
            output.note_saved_by_stop();
        }
        is_saved
    }
}

/// Ends our threads and puts back the signal handlers that were found. It obeys a signal that came while the output was
/// being saved.
pub(super) fn end() {
    unhook();
    service::stop();
}

fn unhook() {
    termination::uninstall();
    #[cfg(not(portable))]
    crash::uninstall();
    HOOKED.store(0, Relaxed);
    termination::die_if_told();
    raw::end();
}

/// Does nothing but store to atomics. The handlers stay, and pass each signal on.
#[cfg(unix)]
pub(super) fn after_fork_in_child() {
    HOOKED.store(0, Relaxed);
    UNSAVED.abandon();
    output::forget();
    service::forget();
    termination::forget();
    raw::forget();
    #[cfg(not(portable))]
    crash::forget();
}

/// Saves the output for a program that is ending. It does without the control lock if it must.
fn finish() {
    os::sandbox::survey_for_ending();
    recorder::wind_down();
    let mut unsaved = UNSAVED.get().lock();
    if let Some((session, mut output)) = unsaved.take() {
        recorder::bring_up_to_date(&session);
        raw::write_for_now();
        if !output.save(recorder::copy(&session).as_ref()) && output.recording_file.is_none() {
            raw::write_if_there_is_no_keeper(&session, &output.raw);
        }
    }
}

/// The program's last thread has ended, so ours must too.
#[cfg(not(portable))]
fn follow_program_out() {
    if is_hooked() {
        finish()
    } else {
        recorder::wind_down()
    }
    unhook();
}

/// Saves a snapshot under the output's name, and goes on.
fn save_now() {
    let Some((session, output)) = &*UNSAVED.get().lock() else {
        return complain("nothing to save: no recording with an output is running");
    };
    let destination = output.destination.renamed(paths::expand(&output.pattern, &paths::now()));
    match save::snapshot_to(&destination, session, recorder::copy(session)) {
        Ok(path) => complain(format_args!("saved {}", path.display())),
        Err(error) => complain(error),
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
        !crate::is_locked_on_current_thread() && panic::catch_unwind(finish).is_ok()
    };
    if !is_finished {
        os::stderr::say(b"profiler: saving cannot go on; it may be waiting for a lock, a disk or a pipe's reader\n");
        raw::keep();
    }
    termination::die_if_told();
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
