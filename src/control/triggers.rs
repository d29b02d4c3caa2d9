//! The thread that saves the time around each trigger.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{fs, io};

use super::files::Destination;
use super::{Config, paths, recorder, save, status};
use crate::Error;
use crate::os::thread::OurThread;
use crate::recording::session::Session;

const PREFIX: &str = "trigger-";
const SUFFIX: &str = ".json.gz";

pub(super) struct Triggers {
    session: Arc<Session>,
    thread: OurThread,
}

impl Triggers {
    pub(super) fn prepare(config: &Config, time: &str) -> Result<Option<PathBuf>, Error> {
        let Some(folder) = config.trigger_folder.as_deref().map(|path| paths::expand(path, time)) else {
            return Ok(None);
        };
        fs::create_dir_all(&folder).map_err(Error::io("create the trigger folder", Some(&folder)))?;
        Destination::new(folder.join(PREFIX)).check().map_err(Error::io("save triggers in", Some(&folder)))?;
        Ok(Some(folder))
    }

    pub(super) fn start(session: &Arc<Session>, folder: PathBuf, config: &Config) -> io::Result<Self> {
        let (shared, config) = (session.clone(), config.clone());
        let thread = OurThread::spawn("trigger", move || run(&shared, &folder, &config))?;
        session.trigger.arm();
        Ok(Self { session: session.clone(), thread })
    }

    /// Saves a trigger that is pending.
    pub(super) fn stop(self) {
        self.session.trigger.end();
        self.thread.join();
    }
}

fn run(session: &Session, folder: &Path, config: &Config) {
    while let Some((time, reason)) = session.trigger.next() {
        let (pulled, now) = (Instant::now(), paths::now());
        session.trigger.rest(config.trigger_after);
        let profile = recorder::copy(session).map(|profile| profile.starting(config.trigger_before, time));
        // From here on a trigger would be in no file, so without a gap it gets one of its own.
        let has_gap = pulled.elapsed() < config.trigger_gap;
        if !has_gap {
            session.trigger.arm();
        }
        let saved = save::snapshot_to(&Destination::new(folder.join(file_name(&now, &reason))), session, profile);
        match saved {
            Ok(_) => remove_oldest(folder, config.trigger_keep),
            Err(error) => {
                status::warn(session, &format!("a trigger was not saved in {}: {}", folder.display(), cause(&error)))
            }
        }
        if has_gap {
            session.trigger.rest(config.trigger_gap.saturating_sub(pulled.elapsed()));
            session.trigger.arm();
        }
    }
}

/// Without the file's name, so that a folder that keeps failing gives one warning.
fn cause(error: &Error) -> String {
    if let Error::Io { source, .. } = error { source.to_string() } else { error.to_string() }
}

fn file_name(time: &str, reason: &[u8]) -> String {
    let words = reason.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let reason: String = words.map(|word| format!("-{}", String::from_utf8_lossy(word))).collect();
    format!("{PREFIX}{time}-{}{reason}{SUFFIX}", std::process::id())
}

fn remove_oldest(folder: &Path, keep: usize) {
    let is_ours = |name: &String| {
        let has_time = name.strip_prefix(PREFIX).is_some_and(|rest| paths::starts_with_time(rest.as_bytes()));
        has_time && name.strip_suffix(".rec").unwrap_or(name).ends_with(SUFFIX)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_ours).collect();
    names.sort();
    for name in names.iter().rev().skip(keep) {
        let _ = fs::remove_file(folder.join(name));
    }
}
