//! Which system calls a seccomp filter forbids. A filter cannot be read, and may kill for a call, so none of the
//! [`calls`] that we can do without is made under a filter until a child has tried it ([`probe`]).
//!
//! # Protocol
//!
//! A call is *found* forbidden if a child died at it or was refused. That is permanent, as a filter cannot be removed.
//! It is *guessed* forbidden if there was no safe way to make a child ([`filters`]). Each `start` drops the guesses and
//! checks again. Such a check for new filters is called a *survey*.
//!
//! Either sets the call's bit in [`FORBIDDEN`], which every `cpu::syscall` tests first. Any thread may read the bits, and
//! only the holder of the [`ProbeLock`] changes anything. A filter belongs to one thread, but the bits apply to the process.

mod calls;
mod filters;
mod probe;

use std::ffi::c_long;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::signal::Blocked;
use super::{process, thread};
use calls::{CALLS, CallSet};
use filters::Filters;

/// One bit for each call that is found or guessed forbidden, by its number.
static FORBIDDEN: [AtomicU64; 8] = [const { AtomicU64::new(0) }; _];
/// The calls that are found forbidden, as a [`CallSet`].
static FOUND: AtomicU32 = AtomicU32::new(0);
/// The calls that are guessed forbidden, as a [`CallSet`].
static GUESSED: AtomicU32 = AtomicU32::new(0);
/// How many filters were in force at the last probe.
static PROBED: AtomicU64 = AtomicU64::new(0);
/// The pid and the tid of the thread that made the last probe.
static PROBER: [AtomicU32; 2] = [const { AtomicU32::new(0) }; _];
/// False in a process that only reads and writes files, as the command does.
static HAS_RECORDED: AtomicBool = AtomicBool::new(false);

/// False if the filter refuses the call or kills for it, or if it may and there is no telling.
#[inline]
pub(crate) fn allows(call: c_long) -> bool {
    FORBIDDEN[call as usize / 64].load(Relaxed) & 1 << (call % 64) == 0
}

/// Whether the call has been tried, and the filter refused it or killed for it.
pub(crate) fn is_found_forbidden(call: c_long) -> bool {
    FOUND.load(Relaxed) & calls::only(call) != 0
}

/// Whether the call is withheld without having been tried. One warning covers all those.
pub(crate) fn is_guessed_forbidden(call: c_long) -> bool {
    !allows(call) && !is_found_forbidden(call)
}

/// Whether there is a filter that could not be tried, as it may forbid new threads.
pub(crate) fn may_kill_for_threads() -> bool {
    GUESSED.load(Relaxed) != 0
}

/// Whether this thread has come under its first filter since `start`. Safe on the recording path.
pub(crate) fn has_late_filter() -> bool {
    PROBED.load(Relaxed) == 0 && Filters::from_prctl().count != 0
}

/// What to tell the user who would have needed `call`, if it is found forbidden and something is lost by that.
pub(crate) fn warning(call: c_long) -> Option<&'static str> {
    CALLS.iter().find(|known| known.number == call && is_found_forbidden(call))?.warning
}

/// Finds out what this thread's filters allow, for a recording that starts. Returns a warning if that is a guess.
pub(crate) fn survey_at_start(needs_threads: bool) -> Option<&'static str> {
    HAS_RECORDED.store(true, Relaxed);
    let filters = Filters::from_proc().unwrap_or_else(Filters::from_prctl);
    if filters.count == 0 && GUESSED.load(Relaxed) == 0 && PROBED.load(Relaxed) == 0 {
        return None;
    }
    let lock = ProbeLock::take();
    // The last probe does not count for another thread, which may have as many filters and yet other ones. It does
    // count for a forked child, which has its parent's.
    let [pid, tid] = PROBER.each_ref().map(|id| id.load(Relaxed));
    if filters.count != PROBED.load(Relaxed) || (pid == thread::pid() && tid != thread::tid()) {
        PROBED.store(0, Relaxed);
    }
    let is_known = filters.count == PROBED.load(Relaxed) || lock.probe(&filters, needs_threads);
    lock.guess(if is_known { 0 } else { calls::ALL });
    (!is_known).then_some(calls::UNTRIED)
}

/// Looks for a filter that has come since `start`, before this thread ends a recording. Unless it finds one, it only
/// reads a file in `/proc`. The sampler goes on as it did, since its own thread may not have the filter.
pub(crate) fn survey_for_ending() {
    survey_again(calls::ALL & !calls::for_sampling());
}

/// Like [`survey_for_ending`], before this thread writes a file. A recording goes on as it did.
pub(crate) fn survey_for_files() {
    survey_again(calls::for_files());
}

/// Like [`survey_for_ending`], before this thread makes or deletes timers. Returns whether it had to make new guesses.
pub(crate) fn survey_for_sampling() -> bool {
    survey_again(calls::ALL)
}

fn survey_again(wanted: CallSet) -> bool {
    if GUESSED.load(Relaxed) & wanted == wanted {
        return false;
    }
    // `prctl` cannot tell one filter from several.
    let filters = Filters::from_proc().or_else(|| (PROBED.load(Relaxed) == 0).then(Filters::from_prctl));
    let Some(filters) = filters.filter(|filters| filters.count > PROBED.load(Relaxed)) else { return false };
    let lock = ProbeLock::take();
    // A program that installs a filter while it is running may well forbid new threads and processes, so no child is
    // made once it has recorded.
    let is_known = !HAS_RECORDED.load(Relaxed) && lock.probe(&filters, false);
    lock.guess(GUESSED.load(Relaxed) | if is_known { 0 } else { wanted });
    !is_known
}

/// The lock for probing and for changing [`FORBIDDEN`]. Its holder's signals are blocked, so that no handler can wait for
/// its own thread.
struct ProbeLock {
    _blocked: Blocked,
}

/// The thread that holds the lock, or 0.
static HOLDER: AtomicU32 = AtomicU32::new(0);

impl ProbeLock {
    fn take() -> Self {
        let lock = Self { _blocked: Blocked::all() };
        loop {
            let holder = HOLDER.load(Relaxed);
            // A filter may have killed the holder, or a fork left it behind.
            let is_free = holder == 0 || thread::is_gone(thread::pid(), holder);
            if is_free && HOLDER.compare_exchange(holder, thread::tid(), Acquire, Relaxed).is_ok() {
                return lock;
            }
            process::wait(&HOLDER, holder, Duration::from_millis(1));
        }
    }

    /// Returns whether every call has been tried.
    fn probe(&self, filters: &Filters, may_start_threads: bool) -> bool {
        let mut found = FOUND.load(Relaxed);
        let mut ways = filters.ways_to_make_a_child(may_start_threads).into_iter().flatten();
        let is_complete = ways.any(|way| probe::try_calls(way, &mut found));
        FOUND.store(found, Relaxed);
        if is_complete {
            PROBED.store(filters.count, Relaxed);
            PROBER[0].store(thread::pid(), Relaxed);
            PROBER[1].store(thread::tid(), Relaxed);
        }
        is_complete
    }

    /// Replaces the guesses, and brings [`FORBIDDEN`] up to date.
    fn guess(&self, guessed: CallSet) {
        GUESSED.store(guessed, Relaxed);
        let forbidden = guessed | FOUND.load(Relaxed);
        for call in CALLS.iter().map(|call| call.number) {
            let (word, bit) = (&FORBIDDEN[call as usize / 64], 1 << (call % 64));
            if forbidden & calls::only(call) == 0 {
                word.fetch_and(!bit, Relaxed);
            } else {
                word.fetch_or(bit, Relaxed);
            }
        }
    }
}

impl Drop for ProbeLock {
    fn drop(&mut self) {
        HOLDER.store(0, Release);
    }
}
