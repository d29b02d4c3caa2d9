//! The files that recorded processes leave in the scratch folder.
//!
//! A process has a recording while it runs. If it ends in good order it saves a profile and removes the recording. On
//! the portable back end there is only the profile.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Profile;
use anyhow::{Context, Error, Result};

use crate::cli::input::Reader;
use crate::cli::terminal::{note, with_progress};
use crate::profile::timeline::Timeline;

const PROFILE: &str = ".json";
const RECORDING: &str = ".rec";
/// After Ctrl-C a shell ends at once, while its children are still saving.
const GRACE: Duration = Duration::from_secs(2);

/// The time tells apart the runs of one pid, as after `exec`.
pub fn variables(scratch: &Path) -> impl Iterator<Item = (&'static str, OsString)> {
    let folder = Vec::from_iter(scratch.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%')).join(&b"%%"[..]);
    // SAFETY: the pieces were split at ASCII, and joined with ASCII.
    let folder = unsafe { OsString::from_encoded_bytes_unchecked(folder) };
    let pattern = |suffix| Path::new(&folder).join(format!("%p-%t{suffix}")).into_os_string();
    let recording = (!cfg!(portable)).then(|| ("PROFILER_RECORDING_FILE", pattern(RECORDING)));
    [("PROFILER_OUTPUT", pattern(PROFILE))].into_iter().chain(recording)
}

/// What was recorded of each process, or why that cannot be read.
#[derive(Default)]
pub struct Collected {
    pub saved: Vec<Timeline<'static>>,
    /// Of the processes that saved no profile.
    pub recovered: Vec<Profile>,
    pub failures: Vec<Error>,
}

pub fn profiles(scratch: &Path, reader: &Reader) -> Result<Collected> {
    let deadline = Instant::now() + GRACE;
    let is_unfinished = |run: &String| is_alive(run) && !scratch.join(format!("{run}{PROFILE}")).exists();
    while runs(scratch)?.iter().any(is_unfinished) && Instant::now() < deadline {
        sleep(Duration::from_millis(20));
    }
    let mut collected = Collected::default();
    for run in runs(scratch)? {
        if is_unfinished(&run) {
            note(format_args!("Process {} is still running; the profile has what it recorded so far.", pid(&run)));
        }
        let saved = scratch.join(format!("{run}{PROFILE}"));
        let recover = || with_progress("Recovering", || Profile::recover(scratch.join(format!("{run}{RECORDING}"))));
        match (!saved.exists()).then(recover) {
            Some(Ok(profile)) => collected.recovered.push(profile),
            // The process may have finished, and removed its recording, just now.
            Some(Err(error)) if !saved.exists() => collected.failures.push(error.into()),
            _ => match reader.read(&saved) {
                Ok(timeline) => collected.saved.push(timeline),
                Err(error) => collected.failures.push(error),
            },
        }
    }
    Ok(collected)
}

/// Each is `PID-TIME`.
fn runs(scratch: &Path) -> Result<BTreeSet<String>> {
    let files = fs::read_dir(scratch).with_context(|| format!("cannot list {}", scratch.display()))?;
    let names = files.filter_map(|file| file.ok()?.file_name().into_string().ok());
    let runs = names.filter_map(|name| Some(name.strip_suffix(RECORDING).or(name.strip_suffix(PROFILE))?.to_owned()));
    // The dump of a crash, `.json.rec`, holds the same as the recording.
    Ok(runs.filter(|run| !run.ends_with(PROFILE) && pid(run).parse::<u32>().is_ok()).collect())
}

fn pid(run: &str) -> &str {
    run.split_once('-').map_or(run, |(pid, _)| pid)
}

fn is_alive(run: &str) -> bool {
    // A zombie has no executable.
    fs::read_link(format!("/proc/{}/exe", pid(run))).is_ok()
}
