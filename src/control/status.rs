//! What the profiler is doing. Its lock is held only to copy or change it, so any callback may ask.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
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
    listening_on: Option<SocketAddr>,
    pushed: u64,
    pushes_given_up: u64,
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

    /// The address of the [endpoint](crate::Config::listen), with the port that it has got.
    pub fn listening_on(&self) -> Option<SocketAddr> {
        self.listening_on
    }

    /// How many profiles the [store](crate::Config::push) has taken. A window has one of each kind that it has data
    /// for.
    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    /// How many will never reach it: they were refused, failed too often, or had to make way in the queue.
    pub fn pushes_given_up(&self) -> u64 {
        self.pushes_given_up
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
/// Whether the running recording is one for `profiler record`, which the program has not started.
pub(super) static IS_IN_BACKGROUND: AtomicBool = AtomicBool::new(false);

/// What the profiler is doing. It allocates, so it is not for signal handlers.
pub fn status() -> Status {
    let Current { source, interval } = STATUS.get().lock().clone();
    let Some(source) = source else { return Status::default() };
    let mut status = Status {
        interval,
        sampler: None,
        listening_on: source.listening_on.get().copied(),
        pushed: source.pushes.delivered.load(Relaxed),
        pushes_given_up: source.pushes.given_up.load(Relaxed),
        warnings: source.warnings(),
    };
    if let Some(sampler) = source.sampler() {
        status.sampler = sampler.check();
        status.warnings.extend(sampler.warnings());
    }
    status.warnings.extend(symbols::main_program_warning());
    status
}

/// Whether a recording has started and not stopped. It may be paused.
pub fn is_running() -> bool {
    session::is_running() && !IS_IN_BACKGROUND.load(Relaxed)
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
