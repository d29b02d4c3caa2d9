//! Fits a recording to the portable back end.

use std::mem;

use super::{Config, Sampling};
use crate::os::process;
use crate::symbols::loaded::Loader;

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

pub(super) fn loader() -> Loader {
    Loader { program_start: process::program_start(), file_at: process::file_at }
}
