//! What the profiler is doing. Its lock is held only to copy or change it, so any callback may ask.

use std::sync::Arc;
use std::time::Duration;

use crate::recording::session;
use crate::sinks::Source;
use crate::symbols;
use crate::sync::ForkSafe;

/// What the profiler is doing, from [`status`].
#[derive(Clone, Debug, Default)]
pub struct Status {
    interval: Option<Duration>,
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
    /// The running recording, from the moment that it takes events.
    source: Option<Arc<Source>>,
    interval: Option<Duration>,
}

pub(super) static STATUS: ForkSafe<Current> = ForkSafe::new();

/// What the profiler is doing. It allocates, so it is not for signal handlers.
pub fn status() -> Status {
    let Current { source, interval } = STATUS.get().lock().clone();
    let Some(source) = source else { return Status::default() };
    let mut status = Status { interval, sampler: None, warnings: source.warnings() };
    if let Some(sampler) = source.sampler() {
        status.sampler = sampler.check();
        status.warnings.extend(sampler.warnings());
    }
    status.warnings.extend(symbols::main_program_warning());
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

#[cfg(not(portable))]
pub(super) fn set_interval(interval: Duration) {
    STATUS.get().lock().interval = Some(interval);
}

pub(super) fn begin(source: &Arc<Source>) {
    STATUS.get().lock().source = Some(source.clone());
}

pub(super) fn end() {
    *STATUS.get().lock() = Current::default();
}
