//! Removes old recordings whose names hold `%p` or `%t`, of which each run would otherwise leave one more.
//!
//! A run is the recording that ended last and all that overlap it, so that a service with many processes keeps all of
//! theirs. With the run that is starting, as many runs are kept as a [series](crate::sinks::files::series) has files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::Config;
use crate::buffer::layout::{MAGIC, Word};
use crate::sinks::files::series::SERIES_LEN;
use crate::sinks::files::{KEEP_ALL, folder_of};
use crate::sinks::output::raw_beside;
use crate::sinks::paths;
use crate::sinks::recovery::RecordingFile;

/// A recording that no process is writing, with its times in nanoseconds since 1970.
struct Finished {
    path: PathBuf,
    start: u64,
    end: u64,
}

pub(crate) fn remove_old_runs(config: &Config) {
    let mut patterns: Vec<PathBuf> = config.output.as_deref().map(raw_beside).into_iter().collect();
    patterns.extend(config.recording_file.clone());
    for pattern in patterns {
        let pattern = if config.follow_forks { paths::per_process(&pattern) } else { pattern };
        let folder = folder_of(&paths::expand(&pattern, "")).to_owned();
        if paths::has_placeholder_in_name(&pattern) && !folder.join(KEEP_ALL).exists() {
            remove_old_runs_in(&folder, &pattern);
        }
    }
}

fn remove_old_runs_in(folder: &Path, pattern: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = paths.filter(|path| paths::name_fits(pattern, path)).filter_map(finished).collect();
    found.sort_by_key(|recording| std::cmp::Reverse(recording.end));
    let (mut runs, mut run_start) = (1, u64::MAX);
    for Finished { path, start, end } in found {
        if end < run_start {
            (runs, run_start) = (runs + 1, start);
        }
        if runs > SERIES_LEN {
            let _ = fs::remove_file(path);
        }
    }
}

fn finished(path: PathBuf) -> Option<Finished> {
    let file = RecordingFile::open(&path).ok()?;
    if file.header(Word::Magic)? != MAGIC || file.is_in_use() {
        return None;
    }
    let start = file.header(Word::StartUnixNs)?;
    let ticks = file.header(Word::Heartbeat)?.saturating_sub(file.header(Word::StartTicks)?);
    let last_heartbeat = start.saturating_add((ticks as f64 * f64::from_bits(file.header(Word::TickLength)?)) as u64);
    let modified = file.file.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(Finished { path, start, end: last_heartbeat.max(modified.as_nanos() as u64) })
}
