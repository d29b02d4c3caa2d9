//! The recording that runs for `profiler record` while the program has none of its own.
//!
//! # Protocol
//!
//! All changes are made under the control lock. In a forked child the start may be *put off*, since most children call
//! `exec` at once. The service thread then has it made after a few milliseconds, unless it has been called off. That
//! thread is ended only without the lock, which it may be waiting for.

use super::back_end::collector;
use super::recorder::ENDINGS;
use super::running::{Owner, Running};
#[cfg(not(portable))]
pub(crate) use by_redirected_calls::{start_background, start_background_soon, stop_background};

#[derive(Default)]
pub(super) struct Background {
    running: Option<Running>,
    /// Keeps the service thread, from when a start is put off until the recording is stopped.
    #[cfg(not(portable))]
    put_off: Option<crate::sinks::endings::Hooks>,
}

impl Background {
    /// Does nothing without a collector. The program's own recording must not be running.
    pub(super) fn start(&mut self) {
        if self.running.is_none() {
            let start = |config| Running::start(config, Owner::Collector, |_| (), ENDINGS).ok();
            self.running = collector::background_settings().and_then(start);
        }
    }

    /// Returns whether it was running.
    pub(super) fn stop(&mut self) -> bool {
        let Some(running) = self.running.take() else { return false };
        let (stopping, _hooks) = running.close();
        stopping.leave_in_file();
        true
    }

    pub(super) fn wind_down(&mut self) {
        self.running.iter_mut().for_each(Running::wind_down);
    }
}

#[cfg(not(portable))]
mod by_redirected_calls {
    use super::collector;
    use crate::control::recorder::lock;
    use crate::os::descriptor;
    use crate::os::thread::OurThread;
    use crate::sinks::endings::Hooks;

    /// Starts it, if there is a collector and nothing is running.
    pub(crate) fn start_background() {
        if collector::is_collected()
            && let Ok(mut recorder) = lock()
            && recorder.running.is_none()
        {
            recorder.background.start();
        }
    }

    /// For a forked child of the preloaded copy, whose allocator uses no descriptors.
    pub(crate) fn start_background_soon() {
        if let Ok(mut recorder) = lock() {
            collector::recording_has_begun(None);
            recorder.background.put_off = Some(Hooks::running_soon(start_unless_called_off));
        }
    }

    /// The program may be closing and duplicating descriptors meanwhile, so a thread with a table of its own opens our
    /// files.
    fn start_unless_called_off() {
        let start = || {
            if descriptor::take_own_table()
                && let Ok(mut recorder) = lock()
                && recorder.background.put_off.is_some()
            {
                recorder.background.start();
            }
        };
        if let Ok(thread) = OurThread::spawn_unnamed("start", start) {
            thread.join();
        }
    }

    /// Ends it and its threads, with a last warning if one is given. Returns whether it was running, or about to.
    pub(crate) fn stop_background(warning: Option<&str>) -> bool {
        if !collector::is_recording_here() {
            return false;
        }
        let Ok(mut recorder) = lock() else { return false };
        let background = &mut recorder.background;
        background.running.iter().zip(warning).for_each(|(running, text)| running.source.warn(text));
        let (was_running, put_off) = (background.stop(), background.put_off.take());
        if put_off.is_some() {
            collector::recording_has_ended();
        }
        drop(recorder);
        was_running || put_off.is_some()
    }
}
