//! A recording as its sinks see it: they take snapshots of it, and add warnings to it.
//!
//! # Protocol
//!
//! Nothing here needs the control lock. Each lock is held only to copy or change what it guards. Whoever stops
//! the recording stops its sinks before it empties the buffer, so no sink's snapshot finds that half gone.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::completion::Completion;
use super::endings::crash;
use super::files::Destination;
use crate::buffer::budget::OutOfMemory;
use crate::buffer::layout::Word;
use crate::os::clock;
use crate::profile::window::{Cut, WindowStart};
use crate::recording::lifecycle;
use crate::recording::session::{Closed, Session};
use crate::sampler::Monitor;
use crate::sync::ForkSafe;
use crate::{Error, Profile};

/// How many recordings have yet to give their final profile. They share the files of the libraries that their stacks
/// have run through, which are released under this lock.
static UNTAKEN: ForkSafe<u32> = ForkSafe::new();

/// A recording may run for months, and its warnings are never overwritten.
const MOST_WARNINGS: usize = 256;

pub(super) fn reset_after_fork() {
    UNTAKEN.abandon();
}

/// What has become of the profiles that were to be pushed.
#[derive(Default)]
pub(crate) struct PushCounts {
    pub(crate) delivered: AtomicU64,
    pub(crate) given_up: AtomicU64,
}

/// It keeps the recording's buffer mapped.
pub(crate) struct Source {
    pub(crate) session: Arc<Session>,
    /// The file that the buffer lives in.
    pub(crate) recording_file: Option<PathBuf>,
    pub(super) completion: Arc<Completion>,
    /// These two are for `status`.
    pub(crate) listening_on: OnceLock<SocketAddr>,
    pub(crate) pushes: Arc<PushCounts>,
    sampler: Mutex<Option<Monitor>>,
    /// The sinks start before the sampler. This is set once `sampler` tells whether there is one.
    is_sampler_known: AtomicBool,
    warnings: Mutex<Vec<String>>,
}

impl Source {
    pub(crate) fn new(session: Arc<Session>, recording_file: Option<PathBuf>) -> Self {
        *UNTAKEN.get().lock() += 1;
        let (completion, listening_on, pushes, sampler, is_sampler_known, warnings) = Default::default();
        Self { session, recording_file, completion, listening_on, pushes, sampler, is_sampler_known, warnings }
    }

    pub(crate) fn sampler(&self) -> Option<Monitor> {
        self.sampler.lock().clone()
    }

    pub(crate) fn set_sampler(&self, sampler: Option<Monitor>) {
        *self.sampler.lock() = sampler;
        self.is_sampler_known.store(true, Release);
    }

    /// Adds a warning to the profile and to `status()`, unless it has been given before.
    pub(crate) fn warn(&self, text: &str) {
        self.warn_if_new(text);
    }

    /// The same, and returns whether the warning is new.
    pub(super) fn warn_if_new(&self, text: &str) -> bool {
        let mut warnings = self.warnings.lock();
        let is_new = warnings.len() < MOST_WARNINGS && !warnings.iter().any(|given| given == text);
        if is_new {
            warnings.push(text.to_owned());
            self.session.warn(text);
        }
        is_new
    }

    /// The sampler keeps its own apart from these, as its thread may not take our lock.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// Gets a running recording ready to be read: has the sampler book each thread's time up to now, settles whether a
    /// fault was a crash, records the names that threads have taken since they last wrote, and calibrates the clock.
    ///
    /// Returns the tick up to which the sampler's records are known to be complete, if there is a sampler.
    pub(crate) fn bring_up_to_date(&self) -> Option<u64> {
        // A recording that has stopped was brought up to date then, and all this would go to the next one.
        if !self.session.is_running() {
            return None;
        }
        let complete_until = self.sampler().and_then(|sampler| sampler.catch_up());
        crash::settle_now();
        lifecycle::write_names(&self.session);
        self.session.refresh();
        complete_until
    }

    /// Copies the piece of the recording from `cut` until now.
    pub(super) fn piece_after(&self, cut: Cut) -> Result<Profile, OutOfMemory> {
        own_profile(Profile::piece(&self.session.pool, cut, self.tick_for_cut()), false)
    }

    /// Waits for a sampler that is starting, short of a CPU, or ending. Otherwise one piece would have a thread's
    /// samples and the next its slice, and both would count that time.
    fn tick_for_cut(&self) -> u64 {
        loop {
            let is_starting = !self.is_sampler_known.load(Acquire) && self.session.is_running();
            if let Some(tick) = self.bring_up_to_date() {
                return tick;
            }
            // The last heartbeat of a recording is its end.
            let heartbeat = || self.session.pool.header(Word::Heartbeat).load(Acquire);
            if !self.session.is_running() && heartbeat() != 0 {
                return heartbeat();
            }
            if !is_starting && !self.sampler().is_some_and(|sampler| sampler.is_at_work()) {
                return clock::now();
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Copies what has been recorded in the last `time`.
    #[cfg(feature = "serve")]
    pub(super) fn last(&self, time: Duration) -> Result<Profile, Error> {
        self.copy(Some(WindowStart { before: time, tick: clock::now() }), None)
    }

    /// Copies what has been recorded so far.
    pub(crate) fn snapshot(&self) -> Result<Profile, Error> {
        self.copy(None, None)
    }

    /// Copies what has been recorded since `start`, if that is given, in order to save it to `destination`. A large copy
    /// is kept on that disk meanwhile, rather than in memory.
    pub(crate) fn copy_for(&self, destination: &Destination, start: Option<WindowStart>) -> Result<Profile, Error> {
        self.copy(start, Some(destination))
    }

    fn copy(&self, start: Option<WindowStart>, destination: Option<&Destination>) -> Result<Profile, Error> {
        self.bring_up_to_date();
        let mut retries = 0..8;
        loop {
            let scratch = destination.and_then(Destination::scratch_file);
            let until = clock::now();
            let profile =
                Profile::copy(&self.session.pool, start, until, scratch.as_ref()).map_err(no_room_for_copy)?;
            // If we were held up, the writers may have overwritten all that we came for.
            if profile.contents.horizon < until || retries.next().is_none() {
                return own_profile(Ok(profile), false).map_err(no_room_for_copy);
            }
        }
    }
}

/// The final profile of a recording whose sinks have stopped. It may empty the buffer's blocks, but leaves the header.
pub(crate) fn take_profile(closed: &mut Closed) -> Result<Profile, Error> {
    own_profile(closed.take_contents().and_then(|contents| Profile::new(contents, None)), true)
        .map_err(no_room_for_copy)
}

fn no_room_for_copy(error: OutOfMemory) -> Error {
    Error::io("copy the recording", None)(error.into())
}

/// Lets a profile read its symbols through this process's mappings.
#[cfg(not(portable))]
fn own_profile(profile: Result<Profile, OutOfMemory>, is_final: bool) -> Result<Profile, OutOfMemory> {
    use crate::stack::modules;

    // The end of a recording releases its libraries' files, even if there is no profile to give them to. But a later
    // recording may need them, and so may an earlier one that is still being saved.
    let files = if is_final {
        let mut untaken = UNTAKEN.get().lock();
        // A child that was forked by a callback has started its count afresh.
        *untaken = untaken.saturating_sub(1);
        modules::anchored_files(*untaken == 0)
    } else {
        modules::anchored_files(false)
    };
    Ok(profile?.with_own_files(files, modules::loaded_files))
}

/// Lets a profile ask this process's loader for the files of its addresses.
#[cfg(portable)]
fn own_profile(profile: Result<Profile, OutOfMemory>, _is_final: bool) -> Result<Profile, OutOfMemory> {
    use crate::os::process;
    use crate::symbols::loaded::Loader;

    let loader = Loader { program_start: process::program_start(), file_at: process::file_at };
    Ok(profile?.with_loader(loader))
}
