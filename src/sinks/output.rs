//! The sink for `Config::output`: the file that a recording is saved to when it ends.
//!
//! The [raw recording](super::raw) is written before the profile is made, and removed once that is saved. So it is
//! there if saving fails, gets stuck or is killed.
//!
//! # Protocol
//!
//! A recording may start while earlier ones are being saved. Each has its own raw recording. Those with the same output
//! write it in the order in which they started: each finds the earlier ones in `UNSAVED`, and waits for them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::completion::Completion;
use super::files::{Destination, FileId, file_id, series};
use super::raw::{self, RawRecording};
use super::{Sink, Source, ancestors, complain, paths, save};
use crate::sync::ForkSafe;
use crate::{Config, Error, Profile};

pub(super) struct Output {
    destination: Destination,
    /// Its path before the placeholders were filled in.
    pattern: PathBuf,
    /// The file that this process had last saved when the recording started. A program that starts again with that
    /// output means to replace it, whereas any other file there is kept under another name.
    replaceable: Option<FileVersion>,
    /// The saves to the same file that had not finished when the recording started.
    earlier_saves: Vec<Arc<Completion>>,
    raw_path: PathBuf,
    /// `None` before `start`, and once it is no longer needed.
    raw: Option<RawRecording>,
    /// Its path, and the file that was there at the start. Where `flock` does not work, a later recording may take the
    /// path over.
    recording_file: Option<(PathBuf, Option<FileId>)>,
    /// `None` before `start` and after `stop`.
    source: Option<Arc<Source>>,
}

/// A file's path, and when it was last changed.
type FileVersion = (PathBuf, SystemTime);

static LAST_SAVED: ForkSafe<Option<FileVersion>> = ForkSafe::new();
/// The outputs that may not have been saved yet.
static UNSAVED: ForkSafe<Vec<(PathBuf, Arc<Completion>)>> = ForkSafe::new();

/// The path of the raw recording that goes with an output.
pub(crate) fn raw_beside(output: &Path) -> PathBuf {
    series::extended(output, "", ".rec")
}

impl Sink for Output {
    fn prepare(config: &Config, time: &str) -> Result<Option<Self>, Error> {
        let Some(pattern) = config.output.clone() else { return Ok(None) };
        let path = paths::expand(&pattern, time);
        let mut destination = Destination::new(&path);
        destination.check().map_err(Error::io("write the output", Some(&path)))?;
        destination.handling.keeps_earlier = true;
        let raw_path = match destination.folder_for_others() {
            Some(_) => raw_beside(&path),
            None => raw_beside(&in_temporary_folder(&path)),
        };
        Ok(Some(Self {
            destination,
            pattern,
            replaceable: LAST_SAVED.get().lock().clone(),
            earlier_saves: Vec::new(),
            raw_path,
            raw: None,
            recording_file: None,
            source: None,
        }))
    }

    fn start(&mut self, source: &Arc<Source>, config: &Config) {
        self.raw = Some(RawRecording::start(source, &self.raw_path, config.hooks));
        self.recording_file = source.recording_file.as_ref().map(|path| (path.clone(), id_of(path)));
        self.source = Some(source.clone());
        ancestors::offer(source, &self.destination);

        let (path, mut unsaved) = (self.destination.path(), UNSAVED.get().lock());
        unsaved.retain(|(_, save)| !save.is_done());
        let same_file = unsaved.iter().filter(|(other, _)| is_same_file(path, other));
        self.earlier_saves = same_file.map(|(_, save)| save.clone()).collect();
        unsaved.push((path.to_owned(), source.completion.clone()));
    }

    fn stop(&mut self) {
        if let Some(raw) = &self.raw {
            raw.write_before_saving();
        }
        self.source = None;
    }

    /// An error goes to stderr, since an ending has no caller to return it to.
    fn save(&mut self, profile: Result<&Profile, &Error>) -> Option<bool> {
        self.wait_for_earlier_saves();
        let is_replaceable = self.replaceable.is_some() && self.replaceable == self.version();
        self.destination.handling.keeps_earlier = !is_replaceable;
        let saved = profile.map_err(complain).and_then(|profile| profile.save_to(&self.destination).map_err(complain));
        if saved.is_err() {
            self.raw.iter().for_each(RawRecording::keep);
            return Some(false);
        }
        *LAST_SAVED.get().lock() = self.version();
        if let Some(raw) = self.raw.take() {
            raw.remove();
        }
        if let Some((path, id)) = &self.recording_file
            && id_of(path) == *id
        {
            let _ = fs::remove_file(path);
        }
        ancestors::save_for_the_dead();
        Some(true)
    }

    fn save_snapshot(&mut self) -> bool {
        let Some(source) = &self.source else { return false };
        let destination = self.destination.renamed(paths::expand(&self.pattern, &paths::now()));
        let snapshot = source.copy_for(&destination, None);
        self.wait_for_earlier_saves();
        match save::snapshot_to(&destination, &source.session, snapshot) {
            Ok(path) => complain(format_args!("saved {}", path.display())),
            Err(error) => complain(error),
        }
        true
    }

    fn end_threads(&mut self) {
        self.raw = None;
    }

    fn reset_after_fork() {
        LAST_SAVED.abandon();
        UNSAVED.abandon();
        ancestors::reset_after_fork();
        raw::reset_after_fork();
    }
}

impl Output {
    fn wait_for_earlier_saves(&self) {
        self.earlier_saves.iter().for_each(|save| save.wait());
    }

    fn version(&self) -> Option<FileVersion> {
        let path = self.destination.path();
        Some((path.to_owned(), path.metadata().ok()?.modified().ok()?))
    }
}

fn id_of(path: &Path) -> Option<FileId> {
    file_id(&path.metadata().ok()?)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one == other || id_of(one).is_some_and(|one| Some(one) == id_of(other))
}

/// A name for the output in the temporary folder. It holds the user's id, as users share that folder and cannot move
/// each other's files in it.
fn in_temporary_folder(output: &Path) -> PathBuf {
    #[cfg(unix)]
    // SAFETY: takes no arguments.
    let user = unsafe { libc::geteuid() };
    #[cfg(not(unix))]
    let user = 0;
    let mut name = std::ffi::OsString::from(format!("profiler-{user}-"));
    name.push(output.file_name().unwrap_or_default());
    let folder = std::env::temp_dir();
    std::path::absolute(&folder).unwrap_or(folder).join(name)
}
