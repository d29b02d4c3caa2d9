//! The sink for `Config::trigger_folder`: a thread that saves the time around each trigger.
//!
//! `recording::trigger` has the protocol by which a trigger reaches that thread.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::files::{Destination, series};
use super::{Sink, Source, paths, save};
use crate::os::thread::OurThread;
use crate::profile::window::WindowStart;
use crate::{Config, Error};

const PREFIX: &str = "trigger-";
const SUFFIX: &str = ".json.gz";

pub(super) struct Triggers {
    folder: PathBuf,
    saver: Option<(Arc<Source>, OurThread)>,
}

impl Sink for Triggers {
    fn prepare(config: &Config, time: &str) -> Result<Option<Self>, Error> {
        let Some(folder) = config.trigger_folder.as_deref().map(|path| paths::expand(path, time)) else {
            return Ok(None);
        };
        fs::create_dir_all(&folder).map_err(Error::io("create the trigger folder", Some(&folder)))?;
        Destination::new(folder.join(PREFIX)).check().map_err(Error::io("save triggers in", Some(&folder)))?;
        Ok(Some(Self { folder, saver: None }))
    }

    fn start(&mut self, source: &Arc<Source>, config: &Config) {
        let (shared, folder, config) = (source.clone(), self.folder.clone(), config.clone());
        match OurThread::spawn("trigger", move || run(&shared, &folder, &config)) {
            Ok(thread) => {
                #[cfg(not(portable))]
                source.completion.set_helper(thread.tid());
                source.session.trigger.arm();
                self.saver = Some((source.clone(), thread));
            }
            Err(error) => source.warn(&format!("triggers are not saved: cannot start a thread: {error}")),
        }
    }

    /// The thread saves a trigger that is pending before it ends.
    fn stop(&mut self) {
        if let Some((source, thread)) = self.saver.take() {
            source.session.trigger.end();
            source.completion.wait_for_helper(thread);
        }
    }
}

fn run(source: &Source, folder: &Path, config: &Config) {
    let trigger = &source.session.trigger;
    while let Some((time, reason)) = trigger.next() {
        let (pulled, now) = (Instant::now(), paths::now());
        trigger.sleep(config.trigger_after);
        let destination = Destination::new(folder.join(file_name(&now, &reason)));
        let profile = source.copy_for(&destination, Some(WindowStart { before: config.trigger_before, tick: time }));
        // A trigger from now on is not in this snapshot. So if the gap has passed, it must get a file of its own.
        let is_within_gap = pulled.elapsed() < config.trigger_gap;
        if !is_within_gap {
            trigger.arm();
        }
        match save::snapshot_to(&destination, &source.session, profile) {
            Ok(path) => series::keep_newest(folder, PREFIX, SUFFIX, config.trigger_keep, &path),
            Err(error) => source.warn(&format!("a trigger was not saved in {}: {}", folder.display(), cause(&error))),
        }
        if is_within_gap {
            trigger.sleep(config.trigger_gap.saturating_sub(pulled.elapsed()));
            trigger.arm();
        }
    }
}

/// The reason for an error without the file's name, so that a folder that keeps failing gives only one warning.
fn cause(error: &Error) -> String {
    if let Error::Io { source, .. } = error { source.to_string() } else { error.to_string() }
}

fn file_name(time: &str, reason: &[u8]) -> String {
    let words = reason.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let reason: String = words.map(|word| format!("-{}", String::from_utf8_lossy(word))).collect();
    format!("{PREFIX}{time}-{}{reason}{SUFFIX}", std::process::id())
}
