//! The sinks of one recording, which start and stop together.
//!
//! # Protocol
//!
//! A group is in `UNFINISHED` from its start until its profile is saved, so that an ending finds it without the control
//! lock. Since saving does not hold that lock, the list may have several groups, of which only the last can be running.
//!
//! The thread that stops a recording [announces](Sinks::announce_stop) that under the control lock. So an ending that
//! has had the lock finds each recording either running or announced, and waits for the [`Completion`] of those.
//!
//! Whoever takes the sinks out of a group's `members` saves to them, and holds that lock meanwhile. Normally that is
//! the thread that stops the recording, but an ending that cannot get the control lock may come first. `members` ranks
//! after the control lock, and `UNFINISHED` is locked only to copy or change the list.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::completion::Completion;
use super::{AnySink, KINDS, Source};
use crate::os::thread;
use crate::sync::ForkSafe;
use crate::{Config, Error, Profile};

static UNFINISHED: ForkSafe<Vec<Arc<Group>>> = ForkSafe::new();

struct Group {
    /// The process that has started it.
    pid: u32,
    saves_at_endings: bool,
    completion: Arc<Completion>,
    members: Mutex<Option<Members>>,
}

struct Members {
    source: Arc<Source>,
    sinks: Vec<AnySink>,
}

/// The sinks for a recording that does not exist yet.
pub(crate) struct Prepared(Vec<AnySink>);

impl Prepared {
    /// Fails if it can be seen that one of the sinks would not work. `time` is what `%t` stands for.
    pub(crate) fn new(config: &Config, time: &str) -> Result<Self, Error> {
        let sinks = KINDS.iter().filter_map(|kind| (kind.prepare)(config, time).transpose());
        sinks.collect::<Result<_, _>>().map(Self)
    }

    /// The caller must hold the control lock.
    pub(crate) fn start(self, source: &Arc<Source>, config: &Config) -> Sinks {
        let Self(mut sinks) = self;
        for sink in &mut sinks {
            sink.start(source, config);
        }
        let group = Arc::new(Group {
            pid: thread::pid(),
            saves_at_endings: config.saves_at_endings(),
            completion: source.completion.clone(),
            members: Mutex::new(Some(Members { source: source.clone(), sinks })),
        });
        UNFINISHED.get().lock().push(group.clone());
        Sinks(group)
    }
}

/// The sinks of a recording that has started.
pub(crate) struct Sinks(Arc<Group>);

impl Sinks {
    pub(crate) fn saves_at_endings(&self) -> bool {
        self.0.saves_at_endings
    }

    /// Says that the calling thread is going to [stop](Self::stop) the sinks. It must hold the control lock.
    pub(crate) fn announce_stop(&self) {
        self.0.completion.begin();
    }

    /// Returns once no sink reads the recording any more.
    pub(crate) fn stop(&self) -> Stopped<'_> {
        // A child that a callback has forked runs the rest of its parent's `stop`, but the sinks are not its own.
        if self.0.pid != thread::pid() {
            return Stopped { group: &self.0, sinks: Vec::new(), _lock: None };
        }
        let (stopped, _source) = self.0.stop();
        stopped
    }
}

impl Group {
    /// Also returns the source, unless another thread has taken the sinks first.
    fn stop(&self) -> (Stopped<'_>, Option<Arc<Source>>) {
        let mut lock = self.members.lock();
        let (source, sinks) = lock.take().map(|members| (members.source, members.sinks)).unzip();
        let mut stopped = Stopped { group: self, sinks: sinks.unwrap_or_default(), _lock: Some(lock) };
        for sink in &mut stopped.sinks {
            sink.stop();
        }
        (stopped, source)
    }
}

/// Sinks that wait for the final profile. Endings wait until this is dropped, which a panic does too.
pub(crate) struct Stopped<'a> {
    group: &'a Group,
    sinks: Vec<AnySink>,
    _lock: Option<MutexGuard<'a, Option<Members>>>,
}

impl Stopped<'_> {
    /// Returns whether each sink that wants the profile has saved it, or `None` if none wants it.
    pub(crate) fn save(&mut self, profile: Result<&Profile, &Error>) -> Option<bool> {
        self.sinks.iter_mut().filter_map(|sink| sink.save(profile)).reduce(|all, this| all && this)
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.sinks.clear();
        self.group.completion.finish();
        UNFINISHED.get().lock().retain(|group| !std::ptr::eq(&**group, self.group));
    }
}

fn running() -> Option<Arc<Group>> {
    UNFINISHED.get().lock().last().filter(|group| !group.completion.has_begun()).cloned()
}

/// Runs `work` on the sinks of the running recording, which cannot be emptied meanwhile.
fn with_running<R>(work: impl FnOnce(&mut Members) -> R) -> Option<R> {
    running()?.members.lock().as_mut().map(work)
}

/// Saves a copy of the running recording as its final profile, for an ending that cannot get the control lock to stop
/// it.
pub(super) fn finish_with_copy() {
    let Some(group) = running().filter(|group| group.saves_at_endings) else { return };
    group.completion.begin();
    if let Some(members) = &*group.members.lock() {
        members.source.bring_up_to_date();
    }
    if let (mut stopped, Some(source)) = group.stop() {
        stopped.save(source.snapshot().as_ref());
    }
}

/// Waits for the saves that other threads have begun. Returns whether there were any.
pub(super) fn wait_for_saves() -> bool {
    let mut groups = UNFINISHED.get().lock().clone();
    groups.retain(|group| group.saves_at_endings && group.completion.has_begun());
    for group in &groups {
        group.completion.wait();
    }
    !groups.is_empty()
}

/// Has the sinks of the running recording save a snapshot. Returns whether any of them takes such requests.
pub(super) fn save_snapshot() -> bool {
    let save = |members: &mut Members| members.sinks.iter_mut().fold(false, |any, sink| sink.save_snapshot() | any);
    with_running(save).unwrap_or(false)
}

/// Saves the running recording as if it ended now, but lets it go on.
#[cfg(windows)]
pub(super) fn save_in_case_of_ending() {
    if running().is_some_and(|group| group.saves_at_endings) {
        with_running(|Members { source, sinks }| {
            let profile = source.snapshot();
            for sink in sinks {
                sink.save(profile.as_ref());
            }
        });
    }
}

/// Ends the threads of the running recording's sinks.
pub(super) fn end_threads() {
    with_running(|members| members.sinks.iter_mut().for_each(|sink| sink.end_threads()));
}

pub(super) fn reset_after_fork() {
    UNFINISHED.abandon();
}
