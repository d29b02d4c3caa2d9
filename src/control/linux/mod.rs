//! Fits a recording to what this Linux, and its sandbox, allow.

pub(crate) mod collector;
mod recording_file;
mod retention;

use std::time::Duration;

pub(super) use recording_file::create as create_recording_file;
pub(super) use retention::remove_old_runs;

use super::running::Owner;
pub(super) use crate::os::slow_call::SlowCall;
use crate::os::timers::CpuTimer;
use crate::os::{barrier, sandbox};
use crate::sampler::{SHORTEST_INTERVAL, Sampler, Settings};
use crate::sinks::Source;
use crate::{Config, Sampling};

/// Returns the settings that it can serve, and warnings about what it cannot do.
pub(super) fn prepare_back_end(config: Config) -> (Config, Vec<&'static str>) {
    let mut warnings = Vec::from_iter(sandbox::survey_at_start(config.needs_threads()));
    let mut wanted = vec![libc::SYS_wait4, libc::SYS_madvise];
    if config.sampling != Sampling::Off {
        wanted.extend(CpuTimer::CALLS);
    }
    if config.has_sinks() {
        wanted.extend([libc::SYS_fdatasync, libc::SYS_fchmod, libc::SYS_fchown]);
    }
    if config.recording_file.is_some() {
        wanted.extend([libc::SYS_fallocate, libc::SYS_flock]);
    }
    warnings.extend(wanted.into_iter().filter_map(sandbox::warning));
    warnings.extend(crate::stack::prepare());
    (config, warnings)
}

/// Lets events do without fences. Where the kernel is slow to allow that, they keep them until the returned call is
/// over. Call it before any of our threads is started.
pub(super) fn drop_fences(source: &Source, config: &Config) -> Option<SlowCall> {
    if config.needs_threads() && !sandbox::may_kill_for_threads() && barrier::is_slow_to_prepare() {
        let session = source.session.clone();
        let call = SlowCall::start(Duration::ZERO, move |progress| {
            progress.announce_call();
            session.drop_fences(barrier::register);
        });
        if call.is_ok() {
            return call.ok();
        }
    }
    source.session.drop_fences(barrier::prepare);
    if source.session.is_fenced() && !sandbox::is_guessed_forbidden(libc::SYS_membarrier) {
        source.warn("the kernel refuses membarrier, so each event costs a few nanoseconds more");
    }
    None
}

pub(super) fn start_sampler(source: &Source, config: &Config, owner: Owner) -> Option<Sampler> {
    if config.sampling == Sampling::Off {
        return None;
    }
    let interval = config.interval.clamp(SHORTEST_INTERVAL, Duration::from_secs(3600));
    if interval != config.interval {
        source.warn(&format!("an interval of {:?} cannot be served, so it is {interval:?}", config.interval));
    }
    super::status::set_interval(interval);
    let is_wall = config.sampling == Sampling::Wall;
    let settings = Settings { interval: interval.as_nanos() as u64, is_wall, is_frugal: config.frugal };
    // `profiler record` would rather delay a short command than sample it less often.
    let sampler = Sampler::start(source.session.clone(), settings, owner == Owner::Program);
    sampler.inspect_err(|why| source.warn(&format!("no samples: {why}"))).ok()
}
