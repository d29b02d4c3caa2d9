//! Decides whether the file at the path of a process's perf map is that process's.
//!
//! Anyone can write to `/tmp`, and compilers leave their maps there for the next process that gets the same pid.

use std::fs::{self, File, Metadata};
use std::io;
use std::time::{Duration, SystemTime};

use crate::os::identity::Identity;

/// The times of files come from a clock that lags by up to a tick of the kernel.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);
/// A process may still write for a moment after the last that its recording knows of it.
const LAST_WRITES: Duration = Duration::from_secs(2);

/// The process that a recording is of.
pub(crate) struct Owner {
    pub pid: u32,
    /// `None` if the recording does not tell.
    pub identity: Option<Identity>,
    /// When the process began and when the recording ends, both counted from 1970.
    pub start: Duration,
    pub last_seen: Duration,
}

impl Owner {
    pub fn map_path(&self) -> String {
        format!("/tmp/perf-{}.map", self.pid)
    }

    pub(super) fn open_map(&self) -> io::Result<File> {
        // To open a FIFO or a device can have effects, so the file is checked before as well as after.
        self.check(&fs::symlink_metadata(self.map_path())?)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = options.read(true).open(self.map_path())?;
        self.check(&file.metadata()?)?;
        Ok(file)
    }

    fn check(&self, map: &Metadata) -> io::Result<()> {
        let refuse = |why: &str| Err(io::Error::other(why));
        if !map.is_file() {
            return refuse(if map.is_symlink() { "it is a symbolic link" } else { "it is not a regular file" });
        }
        let Some((recorded, user)) = self.identity.as_ref().zip(user_of(map)) else {
            return refuse("the recording does not say whose process it is of");
        };
        let running = Identity::of(self.pid).filter(|it| it.start_after_boot == recorded.start_after_boot);
        // A server may have given up its privileges since the recording started.
        if user != recorded.user && running.as_ref().is_none_or(|running| running.user != user) {
            return refuse(&format!("it belongs to user {user}, and the process to user {}", recorded.user));
        }
        let written = map.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        if written + FILE_CLOCK_LAG < self.start {
            return refuse("it is older than the process, so an earlier one with that pid has left it");
        }
        // The recording's clock and the date may drift apart by up to a thousandth.
        let latest = self.last_seen + LAST_WRITES + self.last_seen.saturating_sub(self.start) / 1000;
        if running.is_none() && written > latest {
            return refuse("it was written after the recording ended, perhaps by a later process with that pid");
        }
        Ok(())
    }
}

#[cfg(unix)]
fn user_of(file: &Metadata) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::uid(file))
}

#[cfg(not(unix))]
fn user_of(_: &Metadata) -> Option<u32> {
    None
}
