//! What the profiler is doing. Its lock is held only to copy or change it, so any callback may ask.

use std::time::Duration;

use crate::recording::session::{self, Session};
#[cfg(not(portable))]
use crate::sampler::Monitor;
use crate::symbols;
use crate::sync::ForkSafe;

/// What the profiler is doing, from [`status`].
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub(super) is_running: bool,
    pub(super) interval: Option<Duration>,
    sampler: Option<(&'static str, f64)>,
    warnings: Vec<String>,
}

impl Status {
    /// What samples running threads: `perf clock and CPU timer`, `CPU timer`, `perf clock`, or `none`. It is
    /// `none` too if the sampler has died or hangs.
    pub fn sampler(&self) -> &str {
        self.sampler.map_or("none", |sampler| sampler.0)
    }

    /// The samples that running threads have really given for each second of CPU time.
    pub fn rate(&self) -> f64 {
        self.sampler.map_or(0.0, |sampler| sampler.1)
    }

    /// The interval in use, which may have been raised; `None` without sampling.
    pub fn interval(&self) -> Option<Duration> {
        self.interval
    }

    /// What makes the recording less than it could be. Its profile has these too.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

#[derive(Clone, Default)]
pub(super) struct Current {
    /// Without what the sampler has to say, as its thread may not take our lock.
    status: Status,
    #[cfg(not(portable))]
    sampler: Option<Monitor>,
}

pub(super) static STATUS: ForkSafe<Current> = ForkSafe::new();

/// What the profiler is doing. It allocates, so it is not for signal handlers.
pub fn status() -> Status {
    let current = STATUS.get().lock().clone();
    let mut status = current.status;
    #[cfg(not(portable))]
    if let Some(sampler) = current.sampler {
        status.sampler = sampler.check();
        status.warnings.extend(sampler.warnings());
    }
    if status.is_running {
        status.warnings.extend(symbols::main_program_warning());
    }
    status
}

/// Whether a recording has started and not stopped. It may be paused.
pub fn is_running() -> bool {
    session::is_running()
}

/// Whether events are being recorded: running, and not paused.
#[inline]
pub fn is_recording() -> bool {
    session::is_on()
}

pub(super) fn update(change: impl FnOnce(&mut Status)) {
    change(&mut STATUS.get().lock().status);
}

pub(super) fn end() {
    *STATUS.get().lock() = Current::default();
}

/// Each warning is given once.
pub(super) fn warn(session: &Session, text: &str) {
    update(|status| {
        if !status.warnings.iter().any(|given| given == text) {
            status.warnings.push(text.to_owned());
            session.warn(text);
        }
    });
}

#[cfg(not(portable))]
pub(super) fn follow_sampler(sampler: Monitor) {
    STATUS.get().lock().sampler = Some(sampler);
}

/// Has the sampler book each thread's time up to now. If it has died or hangs, the recording gets a warning.
#[cfg(not(portable))]
pub(super) fn catch_sampler_up() {
    let sampler = STATUS.get().lock().sampler.clone();
    if let Some(sampler) = sampler {
        sampler.catch_up();
    }
}
