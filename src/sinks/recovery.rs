//! Gets a profile back from a recording file, or from what a crash left.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::Path;

use crate::buffer::copy::{Contents, Source, Unreadable};
use crate::buffer::layout::{VERSION, Word};
use crate::os::file::Lock;
use crate::os::{self, clock};
use crate::{Error, Profile};

pub(crate) struct RecordingFile {
    pub(crate) file: File,
    pub(crate) len: usize,
    pub(crate) permissions: Permissions,
}

impl Source for RecordingFile {
    fn len(&self) -> usize {
        self.len
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        if offset.checked_add(out.len())? > self.len {
            return None;
        }
        #[cfg(unix)]
        return std::os::unix::fs::FileExt::read_exact_at(&self.file, out, offset as u64).ok();
        #[cfg(windows)]
        match std::os::windows::fs::FileExt::seek_read(&self.file, out, offset as u64) {
            Ok(len) if len == out.len() => Some(()),
            _ => None,
        }
    }
}

impl RecordingFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for its writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let about = file.metadata()?;
        Ok(Self { file, len: about.len() as usize, permissions: about.permissions() })
    }

    pub(crate) fn header(&self, word: Word) -> Option<u64> {
        self.word(word as usize * 8)
    }

    /// Whether a recorder holds the file's lock. If none does, this takes a shared lock, which lasts while `self` does.
    pub(crate) fn is_in_use(&self) -> bool {
        os::file::try_lock_shared(&self.file) == Lock::HeldByAnother
    }

    /// Returns the profile, and whether the file is in use. `path` is only for errors.
    pub(crate) fn decode(&self, path: &Path) -> Result<(Profile, bool), Error> {
        let invalid = |reason: &str| Error::InvalidRecording { path: path.to_owned(), reason: reason.to_owned() };
        let out_of_memory = || Error::io("read the recording", Some(path))(io::ErrorKind::OutOfMemory.into());
        let (contents, until) = self.copy().map_err(|unreadable| match unreadable {
            Unreadable::Foreign if self.len == 0 => invalid("it is empty, and so not a recording"),
            Unreadable::Foreign => invalid("it is not a recording"),
            Unreadable::Header => invalid("its header is cut off or damaged"),
            Unreadable::Version(version) => invalid(&format!(
                "it has format version {version}, and this profiler reads up to {VERSION}; use a newer one"
            )),
            Unreadable::OutOfMemory => out_of_memory(),
        })?;
        Ok((Profile::new(contents, until).map_err(|_| out_of_memory())?, until.is_some()))
    }

    /// Copies the contents. If the file is in use, it also returns the tick at which the copy began.
    fn copy(&self) -> Result<(Contents, Option<u64>), Unreadable> {
        let mut retries = 0..8;
        loop {
            let until = self.is_in_use().then(clock::now);
            let contents = Contents::read(self)?;
            // If we were held up, the writers may have overwritten all that we came for.
            if until.is_none_or(|until| contents.horizon < until) || retries.next().is_none() {
                return Ok((contents, until));
            }
        }
    }
}

impl Profile {
    /// Reads a [recording file](crate::Config::recording_file), or the `.rec` file that a crash left. The process that
    /// wrote it may be dead, hung or running.
    ///
    /// A damaged file gives what is whole, and [counts](crate::Stats::damaged_chunks) the rest. Symbols come from the
    /// binaries on this machine, if they are still the same builds. The contents stay as they are; a dead process's
    /// file loses its write permission, which lets a new recording replace it.
    pub fn recover(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut file = RecordingFile::open(path).map_err(Error::io("read the recording", Some(path)))?;
        let (profile, is_in_use) = file.decode(path)?;
        if !is_in_use {
            file.permissions.set_readonly(true);
            os::file::set_permissions(&file.file, file.permissions);
        }
        Ok(profile)
    }
}
