//! A recording that lives in a file.
//!
//! A file is in use while it is locked (`flock`), which lasts as long as the recorder's mapping of it. It has served
//! its purpose once its header says that it was stopped, or once a recovery has taken away its write permission. Until
//! then a new recording moves it along its [series], rather than replace it.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::buffer::layout::{MAGIC, Word};
use crate::os::memory::Mapping;
use crate::sinks::files::{Target, folder_of, series};
use crate::sinks::recovery::RecordingFile;
use crate::{Error, os};

const RECORDING: u32 = 0o600;

/// Creates the file and maps it. Also returns its path, which differs from `path` if that is a link, or if this process
/// is already using a file there.
pub(crate) fn create(path: &Path, len: usize) -> Result<(Mapping, PathBuf), Error> {
    let create = || {
        let Target::File(named) = Target::of(path)? else { return Err(io::Error::other("it is not a regular file")) };
        let lock = series::lock(folder_of(&named));
        let mut path = named.clone();
        for copy in 2.. {
            if make_way(&path)? {
                break;
            }
            path = series::extended(&named, &format!(".copy-{copy}"), "");
        }
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(RECORDING).open(&path)?;
        // Only a reader can be holding the new file's lock, and only for a moment.
        series::wait_for_lock(|| os::file::try_lock(&file));
        drop(lock);
        let mapping = os::file::reserve_and_map(&file, &MAGIC.to_le_bytes(), len)
            .inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok((mapping, path))
    };
    create().map_err(Error::io("record to", Some(path)))
}

/// Removes the file at `path` or moves it aside, so that no recording is lost. Returns false if this very process is
/// using it.
fn make_way(path: &Path) -> io::Result<bool> {
    let old = match RecordingFile::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        old => old?,
    };
    let is_stopped = old.header(Word::StopTicks).is_some_and(|ticks| ticks != 0);
    // The lock can outlast `stop`: a new child, or a thread in a page fault, still refers to the file.
    if old.is_in_use() && !is_stopped {
        if old.header(Word::Pid) == Some(std::process::id().into()) {
            return Ok(false);
        }
        return Err(io::Error::new(
            io::ErrorKind::ResourceBusy,
            "it is in use by a running process; put %p in the name",
        ));
    }
    if old.len != 0 && old.header(Word::Magic) != Some(MAGIC) {
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, "a file that is not a recording is there"));
    }
    if old.len == 0 || is_stopped || old.permissions.readonly() {
        fs::remove_file(path)?;
    } else {
        fs::rename(path, series::make_room_for(path))?;
    }
    Ok(true)
}
