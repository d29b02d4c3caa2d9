//! Whose a process is and when it began, which tells it from others that have had its pid.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use super::procfs::{self, PathBuffer};
use super::{clock, process};

pub(crate) struct Identity {
    /// The effective user id, which owns the files that the process makes.
    pub(crate) user: u32,
    /// The time from the boot to its fork, rounded down to a hundredth of a second. An `exec` leaves it as it is.
    pub(crate) start_after_boot: Duration,
}

impl Identity {
    /// `process` is a pid or `self`. Returns `None` if it has ended, or if `/proc` does not tell.
    pub(crate) fn of(process: impl Display) -> Option<Self> {
        let path = |file| PathBuffer::new(format_args!("/proc/{process}/{file}"));
        let ticks = procfs::read_file(path("stat").get(), |text| {
            let after_name = text.rsplit(|&byte| byte == b')').next()?;
            procfs::words(after_name).nth(19)?.parse().ok()
        });
        let ticks_per_second = process::auxiliary(libc::AT_CLKTCK) as u32;
        let start_after_boot = Duration::from_secs(ticks.ok()?).checked_div(ticks_per_second)?;

        let mut user = None;
        let find_user = |line: &[u8]| user = user.or_else(|| effective_user(line));
        procfs::for_each_line(path("status").get(), find_user).ok()?;
        Some(Self { user: user?, start_after_boot })
    }

    /// The time from 1970 to its fork.
    pub(crate) fn start_unix(&self) -> Duration {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let since_boot = Duration::from_nanos(clock::read(libc::CLOCK_BOOTTIME));
        now.saturating_sub(since_boot.saturating_sub(self.start_after_boot))
    }
}

fn effective_user(line: &[u8]) -> Option<u32> {
    procfs::words(line.strip_prefix(b"Uid:")?).nth(1)?.parse().ok()
}
