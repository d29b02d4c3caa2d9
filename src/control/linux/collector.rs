//! Puts recordings where `profiler record`, the *collector*, finds them.
//!
//! Under that command, each recording of a process lives in a file in the command's folder. While the program has none
//! of its own, a *background* recording runs, of which the control API tells nothing. The collector joins them into
//! one.
//!
//! The program has not asked for any of this, so a failure here is never printed. The collector notices what is
//! missing.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use crate::buffer::layout::{Geometry, MAGIC, MIN_CAPACITY};
use crate::control::{env, start_background};
use crate::os::memory::Mapping;
use crate::recording::session;
use crate::sampler::Monitor;
use crate::sinks::files::series;
use crate::sinks::paths;
use crate::{Config, Sampling, os};

/// These names lack the prefix of the settings, since the last release would report them as unknown.
pub(crate) const FOLDER_VARIABLE: &str = "MARKER_PROFILER_FOLDER";
pub(crate) const CARGO_VARIABLE: &str = "MARKER_PROFILER_UNDER_CARGO";

struct Request {
    folder: PathBuf,
    background: Config,
}

static REQUEST: OnceLock<Request> = OnceLock::new();
/// The running recording's sampler. Nobody waits for this lock: an exit must not hang, and a fork may leave it locked.
static SAMPLER: Mutex<Option<Monitor>> = Mutex::new(None);
/// The id of the process that has started the running recording, or 0.
static RECORDED_PROCESS: AtomicU32 = AtomicU32::new(0);
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Whether a process with these variables is one to record. Under Cargo, that is what Cargo runs, and not Cargo itself,
/// a compiler or a build script.
pub(crate) fn is_wanted(has_variable: impl Fn(&str) -> bool) -> bool {
    !has_variable(CARGO_VARIABLE)
        || (has_variable("CARGO_MANIFEST_DIR")
            && !has_variable("CARGO_CRATE_NAME")
            && !has_variable("CARGO_CFG_TARGET_OS"))
}

fn folder_in_environment() -> Option<OsString> {
    std::env::var_os(FOLDER_VARIABLE).filter(|_| !os::process::is_privileged())
}

/// Whether the process descends from a collector, even if that does not want it or has ended.
pub(crate) fn is_below_collector() -> bool {
    folder_in_environment().is_some()
}

pub(crate) fn is_collected() -> bool {
    REQUEST.get().is_some() && !HAS_LEFT.load(Relaxed)
}

/// Whether this very process has a recording. The child of a `vfork` or a `_Fork` finds its parent's, and must leave it
/// alone.
pub(crate) fn is_recording_here() -> bool {
    let recorded = RECORDED_PROCESS.load(Relaxed);
    recorded != 0 && is_collected() && recorded == os::thread::pid()
}

/// Starts the background recording if a collector wants this process, and returns whether it does.
pub(crate) fn join(takes_samples: bool) -> bool {
    let Some(folder) = folder_in_environment().map(PathBuf::from) else { return false };
    if !is_wanted(|name| std::env::var_os(name).is_some()) || !is_ours(&folder) {
        return false;
    }
    session::begin_calibration();
    let given = env::apply_quietly(Config::default());
    let sampling = if takes_samples { given.sampling } else { Sampling::Off };
    if REQUEST.set(Request { folder, background: Config { sampling, ..given.without_destinations() } }).is_err() {
        return false;
    }
    os::process::at_exit(flush_at_exit);
    start_background();
    true
}

/// From now on, neither this process nor a child that it forks makes a system call for the collector. It does nothing
/// while a recording runs, which is then the program's own or that of the parent of a `vfork`.
pub(crate) fn leave() {
    if RECORDED_PROCESS.load(Relaxed) == 0 {
        HAS_LEFT.store(true, Relaxed);
    }
}

/// Once the collector has removed its folder, another user may put something in its place.
fn is_ours(folder: &Path) -> bool {
    fs::symlink_metadata(folder).is_ok_and(|folder| folder.is_dir() && folder.uid() == os::process::user())
}

pub(crate) fn recording_has_begun(sampler: Option<Monitor>) {
    if is_collected() {
        RECORDED_PROCESS.store(os::thread::pid(), Relaxed);
        set_sampler(sampler);
    }
}

pub(crate) fn recording_has_ended() {
    RECORDED_PROCESS.store(0, Relaxed);
    set_sampler(None);
}

fn set_sampler(sampler: Option<Monitor>) {
    if let Ok(mut known) = SAMPLER.try_lock() {
        *known = sampler;
    }
}

/// A forked child's copy of its parent's sampler has no thread. It is leaked, since to drop it could free memory.
pub(crate) fn reset_after_fork() {
    RECORDED_PROCESS.store(0, Relaxed);
    if let Ok(mut known) = SAMPLER.try_lock() {
        std::mem::forget(known.take());
    }
}

/// Has the sampler account for the process's last moments, which are most of a short one.
extern "C" fn flush_at_exit() {
    if is_recording_here()
        && let Ok(Some(sampler)) = SAMPLER.try_lock().as_deref()
    {
        sampler.catch_up();
    }
}

/// They leave nearly all of a limited address space to the program, and keep to a limit on the size of files.
pub(crate) fn background_settings() -> Option<Config> {
    let wanted = &REQUEST.get().filter(|_| is_collected())?.background;
    let limit = |name| os::procfs::limit(name).unwrap_or(u64::MAX) as usize;
    let capacity = wanted.capacity.min(limit("Max address space") / 64).min(limit("Max file size"));
    Some(Config { capacity: capacity.max(MIN_CAPACITY), ..wanted.clone() })
}

/// `PID-TIME-IMAGE.rec`. The last part is the same for all recordings of a process until it calls `exec`, and tells
/// apart the processes of two pid namespaces.
fn new_path() -> Option<PathBuf> {
    let folder = &REQUEST.get().filter(|request| is_collected() && is_ours(&request.folder))?.folder;
    let image = os::thread::main_stack_top();
    Some(folder.join(format!("{}-{}-{image:x}.rec", std::process::id(), paths::now())))
}

/// Creates a recording's file, which is locked for as long as it is mapped.
pub(crate) fn create_file(map: impl FnOnce(&fs::File) -> io::Result<Mapping>) -> Option<Mapping> {
    let path = new_path()?;
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path).ok()?;
    series::wait_for_lock(|| os::file::try_lock(&file));
    map(&file).inspect_err(|_| drop(fs::remove_file(&path))).ok()
}

/// Maps a file that takes room on the disk only as its blocks are used. A build may start thousands of processes.
pub(crate) fn map_sparse_file(geometry: Geometry) -> Option<Mapping> {
    create_file(|file| os::file::map_sparse(file, &MAGIC.to_le_bytes(), geometry.block(0), geometry.len()))
}

/// Gives the collector a link to the program's own recording file. If that has to be a symbolic one, it is returned,
/// and must be [replaced](replace_with_copy) before the program removes the file.
pub(crate) fn link_to(recording_file: &Path) -> Option<PathBuf> {
    let link = new_path().filter(|link| os::file::link(recording_file, link).is_err())?;
    let _ = symlink(recording_file, &link);
    Some(link)
}

pub(crate) fn replace_with_copy(link: &Path) {
    // The collector would take a file that is not locked for a whole one.
    let draft = link.with_extension("part");
    let _ = os::stderr::without_write_signals(|| fs::copy(link, &draft)).and_then(|_| fs::rename(draft, link));
}
