//! What happens in a forked child: it forgets its parent's recording and, if forks are followed, starts its own.
//!
//! Another thread may have held any lock at the fork, the allocator's too. So unless forks are followed, the handler
//! only stores to atomics, and detaches a recording file if there is one.

use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::files::Destination;
use super::{Config, callbacks, complain, endings, paths, recorder, status, threads};
use crate::os;
use crate::recording::session;
use crate::sync::ForkSafe;

/// A process that records to a file, and has an output that it saves if it ends in good order.
#[derive(Clone)]
pub(crate) struct Ancestor {
    pub(super) recording_file: PathBuf,
    pub(super) output: Destination,
    /// Tells its recording from a later one under the same name.
    pub(super) start_unix_ns: u64,
}

/// What a followed child gets from its parent.
struct Inheritance {
    config: Config,
    ancestors: Vec<Ancestor>,
}

static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);
static FOR_CHILDREN: ForkSafe<Option<Inheritance>> = ForkSafe::new();
/// Those of this process, if it is a followed child.
static ANCESTORS: ForkSafe<Vec<Ancestor>> = ForkSafe::new();

pub(super) fn watch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| os::process::after_fork_in_child(in_child));
}

/// Has each later child start a recording with these settings.
pub(super) fn follow(config: &Config, this_process: Option<Ancestor>) {
    let mut config = config.clone();
    for path in [&mut config.output, &mut config.recording_file].into_iter().flatten() {
        *path = paths::per_process(path);
    }
    let ancestors = ANCESTORS.get().lock().iter().cloned().chain(this_process).collect();
    *FOR_CHILDREN.get().lock() = Some(Inheritance { config, ancestors });
    IS_FOLLOWING.store(true, Relaxed);
}

pub(super) fn stop_following() {
    IS_FOLLOWING.store(false, Relaxed);
}

extern "C" fn in_child() {
    session::abandon();
    recorder::abandon();
    threads::REGISTRY.abandon();
    status::STATUS.abandon();
    callbacks::CALLBACKS.abandon_if_locked();
    endings::after_fork_in_child();
    ANCESTORS.abandon();
    FOR_CHILDREN.abandon_if_locked();
    if IS_FOLLOWING.swap(false, Relaxed) {
        start_in_child();
    }
}

fn start_in_child() {
    let Some(Inheritance { config, ancestors }) = FOR_CHILDREN.get().lock().take() else { return };
    *ANCESTORS.get().lock() = ancestors;
    if let Err(error) = recorder::start_beside_others(config) {
        complain(format_args!("not recording a forked child: {error}"));
    }
}

/// The first processes of a daemon leave by `_exit`, which runs no hook. So a descendant saves their outputs for them,
/// and removes their recording files.
#[cfg(not(portable))]
pub(super) fn save_for_dead_ancestors() {
    use super::recovery::RecordingFile;
    use crate::buffer::layout::Word;

    let ancestors = ANCESTORS.get().lock().clone();
    for Ancestor { recording_file, output, start_unix_ns } in ancestors {
        let Ok(file) = RecordingFile::open(&recording_file) else { continue };
        // The lock also keeps a sibling from doing the same.
        let is_ours = os::file::try_lock(&file.file) == os::file::Lock::Taken && recording_file.exists();
        if !is_ours || file.header(Word::StartUnixNs) != Some(start_unix_ns) {
            continue;
        }
        if file.decode(&recording_file).and_then(|(profile, _)| profile.save_to(&output)).is_ok() {
            let _ = std::fs::remove_file(recording_file);
        }
    }
}
