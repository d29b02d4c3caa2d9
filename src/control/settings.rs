//! Checks a [`Config`] before a recording starts.

use std::path::PathBuf;

use crate::buffer::layout::{MAX_CAPACITY, MIN_CAPACITY};
use crate::buffer::wire::stack::MAX_FRAMES;
use crate::sinks::paths;
use crate::{Config, Error};

impl Config {
    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.output, &mut self.recording_file, &mut self.trigger_folder, &mut self.window_folder]
            .into_iter()
            .flatten()
    }

    /// The same settings with absolute paths, unless they have a [problem](Self::problem).
    pub(super) fn checked(mut self) -> Result<Self, Error> {
        for path in self.paths() {
            *path = paths::absolute(path)?;
        }
        self.problem().map_or(Ok(self), |reason| Err(Error::InvalidConfig { reason }))
    }

    /// Whether a recording with these settings leaves anything behind by itself.
    pub(super) fn has_destination(&self) -> bool {
        self.has_sinks() || self.recording_file.is_some()
    }

    /// Only the settings that say what is recorded.
    #[cfg(not(portable))]
    pub(super) fn without_destinations(self) -> Self {
        let (output, recording_file, trigger_folder, window_folder, listen, push, start_signal, save_signal) =
            Default::default();
        Self { output, recording_file, trigger_folder, window_folder, listen, push, start_signal, save_signal, ..self }
    }

    /// Returns why the settings cannot be used, if they cannot.
    pub(crate) fn problem(&self) -> Option<String> {
        let most = crate::os::memory::installed().min(MAX_CAPACITY as u64);
        let Self { capacity, stack_depth, .. } = *self;
        Some(if capacity < MIN_CAPACITY {
            format!("a capacity of {capacity} bytes is too small; the least is {MIN_CAPACITY} (64 KiB)")
        } else if capacity as u64 > most {
            format!("a capacity of {capacity} bytes is too large; this machine has room for {most}")
        } else if self.interval.is_zero() {
            "the interval is zero; to take no samples, use `Sampling::Off`".to_owned()
        } else if !(1..=MAX_FRAMES).contains(&stack_depth) {
            format!("a stack depth of {stack_depth} is not between 1 and {MAX_FRAMES}")
        } else if self.max_age.is_some_and(|age| age.is_zero()) {
            "the maximum age is zero, so nothing would be kept".to_owned()
        } else if self.trigger_keep == 0 {
            "the number of trigger files to keep is zero".to_owned()
        } else if self.output.is_some() && self.output == self.recording_file {
            "the output and the recording file are the same file".to_owned()
        } else {
            let mut signals = [self.start_signal, self.save_signal].into_iter().flatten();
            return signals.find_map(super::signals::problem).or_else(|| self.problem_with_windows());
        })
    }
}
