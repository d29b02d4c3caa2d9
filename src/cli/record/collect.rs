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

use crate::cli::document::{Reader, Text};
use crate::cli::terminal::{note, with_progress};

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

/// One profile or failure for each recorded process.
pub fn profiles(scratch: &Path, reader: &Reader) -> Result<(Vec<Text>, Vec<Error>)> {
    let deadline = Instant::now() + GRACE;
    let is_unfinished = |run: &String| is_alive(run) && !scratch.join(format!("{run}{PROFILE}")).exists();
    while runs(scratch)?.iter().any(is_unfinished) && Instant::now() < deadline {
        sleep(Duration::from_millis(20));
    }
    let (mut texts, mut failures) = (Vec::new(), Vec::new());
    for run in runs(scratch)? {
        if is_unfinished(&run) {
            note(format_args!("Process {} is still running; the profile has what it recorded so far.", pid(&run)));
        }
        let saved = scratch.join(format!("{run}{PROFILE}"));
        let text = match saved.exists() {
            true => reader.read(&saved),
            // The process may finish, and remove its recording, just now.
            false => {
                recover(&scratch.join(format!("{run}{RECORDING}"))).or_else(|error| reader.read(&saved).or(Err(error)))
            }
        };
        match text {
            Ok(text) => texts.push(text),
            Err(error) => failures.push(error),
        }
    }
    Ok((texts, failures))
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

fn recover(recording: &Path) -> Result<Text> {
    let mut json = Vec::new();
    with_progress("Recovering", || Profile::recover(recording)?.write_json(&mut json))?;
    Ok(Text::new(recording, String::from_utf8(json)?))
}
