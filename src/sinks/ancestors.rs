//! Saves the outputs of the processes that a daemon came from.
//!
//! Those processes leave by `_exit`, which runs no hook. If they recorded to files and followed forks, a descendant
//! saves their outputs when it saves its own, and removes their recording files.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use super::Source;
use super::files::Destination;
use super::recovery::RecordingFile;
use crate::buffer::layout::Word;
use crate::os::file::{self, Lock};
use crate::sync::ForkSafe;

/// A process that records to a file, and has an output that it saves if it ends in good order.
#[derive(Clone)]
pub(crate) struct Ancestor {
    recording_file: PathBuf,
    output: Destination,
    /// Tells its recording from a later one under the same name.
    start_unix_ns: u64,
}

/// The ancestors of this process, if it is a followed child.
static ANCESTORS: ForkSafe<Vec<Ancestor>> = ForkSafe::new();
/// This process as an ancestor, and the id of the recording for which that holds.
static THIS_PROCESS: ForkSafe<Option<(u32, Ancestor)>> = ForkSafe::new();

/// Lets descendants save this recording to `output`, if it lives in a file.
pub(super) fn offer(source: &Source, output: &Destination) {
    let Some(recording_file) = source.recording_file.clone() else { return };
    let start_unix_ns = source.session.pool.header(Word::StartUnixNs).load(Relaxed);
    let ancestor = Ancestor { recording_file, output: output.clone(), start_unix_ns };
    *THIS_PROCESS.get().lock() = Some((source.session.id, ancestor));
}

/// The ancestors of a child that is forked during this recording.
pub(crate) fn for_children(source: &Source) -> Vec<Ancestor> {
    let mut ancestors = ANCESTORS.get().lock().clone();
    let this_process = THIS_PROCESS.get().lock().clone();
    ancestors.extend(this_process.filter(|(id, _)| *id == source.session.id).map(|(_, ancestor)| ancestor));
    ancestors
}

/// Gives a followed child what its parent had prepared [for it](for_children).
pub(crate) fn inherit(ancestors: Vec<Ancestor>) {
    *ANCESTORS.get().lock() = ancestors;
}

pub(super) fn reset_after_fork() {
    ANCESTORS.abandon();
    THIS_PROCESS.abandon();
}

/// Saves the output of each ancestor that has died without doing so.
pub(super) fn save_for_the_dead() {
    let ancestors = ANCESTORS.get().lock().clone();
    for Ancestor { recording_file, output, start_unix_ns } in ancestors {
        let Ok(recording) = RecordingFile::open(&recording_file) else { continue };
        // A live ancestor holds this lock. It also keeps a sibling from saving the same file.
        let is_ours = file::try_lock(&recording.file) == Lock::Taken && recording_file.exists();
        if !is_ours || recording.header(Word::StartUnixNs) != Some(start_unix_ns) {
            continue;
        }
        if recording.decode(&recording_file).and_then(|(profile, _)| profile.save_to(&output)).is_ok() {
            let _ = fs::remove_file(recording_file);
        }
    }
}
