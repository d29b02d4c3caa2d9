//! Has unmodified programs record themselves, through a library in `LD_PRELOAD`.

mod held_files;
mod install;
mod obstacles;
mod unrecorded;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, mem};

use anyhow::{Result, anyhow};

use super::Libraries;
use crate::control::collector::{CARGO_VARIABLE, FOLDER_VARIABLE};
pub use held_files::HeldFiles;
use install::Installed;
use obstacles::Obstacle;
pub use unrecorded::Unrecorded;

/// Keeps the libraries in their place while the command runs.
pub struct Preload(Installed);

impl Preload {
    pub fn install(libraries: Result<Libraries, &str>) -> Result<Self> {
        let libraries =
            libraries.map_err(|why| anyhow!("this build of `profiler` has no library to preload: {why}"))?;
        install::install(&libraries).map(Self)
    }

    pub fn add_to(&self, command: &mut Command, samples_memory: bool) {
        // The loader of another architecture would complain of the library.
        if Obstacle::in_command(command.get_program()) == Some(Obstacle::OtherArchitecture) {
            return;
        }
        let (ours, users) = (self.0.shim(samples_memory).into_os_string(), env::var_os("LD_PRELOAD"));
        // The user's libraries keep their precedence, except that an allocator among them has to come after our
        // `malloc`.
        let both = if samples_memory { [Some(ours), users] } else { [users, Some(ours)] };
        command.env("LD_PRELOAD", joined(both));
        // AddressSanitizer would end a program in which another library comes before its own.
        command.env("ASAN_OPTIONS", joined([Some("verify_asan_link_order=0".into()), env::var_os("ASAN_OPTIONS")]));
    }
}

fn joined(parts: [Option<OsString>; 2]) -> OsString {
    Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join(OsStr::new(":"))
}

/// Tells each copy of the profiler below the command where to record, be it preloaded or linked.
pub fn name_folder(command: &mut Command, scratch: &Path, is_cargo: bool) {
    command.env(FOLDER_VARIABLE, scratch).env_remove(CARGO_VARIABLE);
    if is_cargo {
        // Cargo may have started this very command, and its variables tell what to record.
        command.env(CARGO_VARIABLE, "1").env_remove("CARGO_MANIFEST_DIR");
        command.env_remove("CARGO_CRATE_NAME").env_remove("CARGO_CFG_TARGET_OS");
    }
}

/// Says why the command's own process cannot have been recorded, if its file tells.
pub fn why_not_recorded(program: &OsStr) -> Option<String> {
    Some(Obstacle::in_command(program)?.explain(Path::new(program)))
}

/// The CPU time of the command, and of those of its descendants that have been waited for.
pub fn cpu_time_of_children() -> Option<Duration> {
    // SAFETY: an `rusage` is plain integers, and the pointer is to a live one.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Some(duration(usage.ru_utime) + duration(usage.ru_stime))
}
