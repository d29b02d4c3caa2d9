//! Stands in for the rest of this folder on the portable back end, which writes no raw recording.

use std::path::Path;

use super::Source;

pub(super) struct RawRecording;

impl RawRecording {
    pub(super) fn start(_: &Source, _: &Path, _has_hooks: bool) -> Self {
        Self
    }

    pub(super) fn write_before_saving(&self) {}

    pub(super) fn keep(&self) {
        keep_all();
    }

    pub(super) fn remove(self) {}
}

pub(super) fn keep_all() {
    crate::os::stderr::say(b"profiler: the output is not saved, and this system keeps no raw recording\n");
}

pub(super) fn reset_after_fork() {}
