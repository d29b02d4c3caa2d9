//! Fits a recording to the portable back end.

use std::path::{Path, PathBuf};
use std::{io, mem};

use super::running::Owner;
use crate::os::memory::Mapping;
use crate::os::{barrier, process};
use crate::sampler::Sampler;
use crate::sinks::Source;
use crate::{Config, Error, Sampling};

/// Returns the settings that it can serve, and warnings about what it cannot do.
pub(super) fn prepare_back_end(mut config: Config) -> (Config, Vec<&'static str>) {
    process::pin_ourselves();
    let saves_at_exit = config.hooks && config.output.is_some();
    let lacks = [
        (
            mem::replace(&mut config.sampling, Sampling::Off) != Sampling::Off,
            "no samples: the sampler needs Linux. Markers, spans and their stacks are recorded",
        ),
        (config.recording_file.take().is_some(), "no recording file: that needs Linux. The buffer is in memory"),
        (mem::take(&mut config.follow_forks) && cfg!(unix), "forked children are not recorded: that needs Linux"),
        (saves_at_exit, "nothing is saved after a crash: that needs Linux"),
        (saves_at_exit && cfg!(windows), "nothing is saved at std::process::exit: call profiler::stop first"),
    ];
    (config, lacks.into_iter().filter_map(|(is_wanted, warning)| is_wanted.then_some(warning)).collect())
}

/// `prepare_back_end` has taken the recording file out of the settings, so this is never called.
pub(super) fn create_recording_file(path: &Path, _len: usize) -> Result<(Mapping, PathBuf), Error> {
    Err(Error::io("record to", Some(path))(io::ErrorKind::Unsupported.into()))
}

/// There are no recording files or raw recordings to remove.
pub(super) fn remove_old_runs(_: &Config) {}

pub(super) enum SlowCall {}

/// Each event keeps its fence here, so that is nothing to warn of.
pub(super) fn drop_fences(source: &Source, _: &Config) -> Option<SlowCall> {
    source.session.drop_fences(barrier::prepare);
    None
}

pub(super) fn start_sampler(_: &Source, _: &Config, _: Owner) -> Option<Sampler> {
    None
}

/// Here `profiler record` only sets the variable for the output, so no process is told of a collector.
pub(super) mod collector {
    use std::path::{Path, PathBuf};

    use crate::Config;
    use crate::buffer::layout::Geometry;
    use crate::os::memory::Mapping;

    pub(crate) fn is_below_collector() -> bool {
        false
    }

    pub(crate) fn is_collected() -> bool {
        false
    }

    pub(crate) fn background_settings() -> Option<Config> {
        None
    }

    pub(crate) fn recording_has_begun(_: Option<crate::sampler::Monitor>) {}

    pub(crate) fn recording_has_ended() {}

    pub(crate) fn reset_after_fork() {}

    pub(crate) fn map_sparse_file(_: Geometry) -> Option<Mapping> {
        None
    }

    pub(crate) fn link_to(_: &Path) -> Option<PathBuf> {
        None
    }

    pub(crate) fn replace_with_copy(_: &Path) {}
}
