//! Notices that the sampler's thread has died or hangs, and cleans up after it. A seccomp filter may kill a single
//! thread, or hold it in a call for ever.
//!
//! # Protocol
//!
//! Whoever starts the thread publishes its tid, and the thread publishes the time of each round. There is no watchdog.
//! Instead, any thread checks on it when it waits for an answer, asks for the status or takes a timer sample. If
//! several find it dead, the first to swap the recording's id into `CLEANED_UP_SESSION` cleans up. There is one sampler at a time,
//! and this state is static so that a signal handler can reach it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::report::{DIED, Warning};
use super::requests::Request;
use super::{Shared, handler, timer};
use crate::buffer::layout::Word;
use crate::os::procfs::TaskFile;
use crate::os::{clock, sandbox, thread, timers};
use crate::recording::session::Session;

/// The thread is taken to hang if it sleeps for this long while it has work to do.
pub(super) const HANG_TIMEOUT: Duration = Duration::from_secs(2);
/// How long `stop` waits for a thread that is runnable. It may only lack a CPU, and it still has slices to record.
pub(super) const STARVATION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
/// After this long without a round, the thread may be dead. Rounds are at most 600 ms apart.
const OVERDUE: u64 = 1_000_000_000;

/// 0 until the thread has been started.
static TID: AtomicU32 = AtomicU32::new(0);
static LAST_ROUND: AtomicU64 = AtomicU64::new(0);
/// The thread has been found to hang, and has begun no round since.
static HANGS: AtomicBool = AtomicBool::new(false);
/// The id of the last recording whose dead sampler has been cleaned up after.
static CLEANED_UP_SESSION: AtomicU32 = AtomicU32::new(0);

/// Call before the thread is started.
pub(super) fn reset() {
    TID.store(0, Relaxed);
    note_round(clock::monotonic_ns());
}

pub(super) fn watch(tid: u32) {
    TID.store(tid, Relaxed);
}

pub(super) fn note_round(now: u64) {
    LAST_ROUND.store(now, Relaxed);
    HANGS.store(false, Relaxed);
}

fn since_last_round() -> u64 {
    clock::monotonic_ns().saturating_sub(LAST_ROUND.load(Relaxed))
}

fn tid() -> Option<u32> {
    Some(TID.load(Relaxed)).filter(|tid| *tid != 0)
}

fn is_gone() -> bool {
    tid().is_some_and(|tid| thread::is_gone(thread::pid(), tid))
}

/// The thread's CPU time, if it is known to be asleep.
fn asleep_at() -> Option<u64> {
    let stat = TaskFile::open(tid()?, "stat").and_then(|file| file.stat()).ok()?;
    if stat.is_runnable { None } else { timers::cpu_time(tid()?) }
}

pub(super) enum Outcome {
    Answered,
    Dead,
    Silent,
}

/// Waits for at most `limit`, and for less if the thread has died or hangs.
pub(super) fn await_answer(shared: &Shared, request: Request, limit: Duration) -> Outcome {
    // Polls are counted, rather than the time, which also passes while the whole process is stopped.
    let polls_in = |time: Duration| time.as_millis() / POLL.as_millis();
    let (mut last_seen, mut polls_asleep) = (None, 0);
    for _ in 0..polls_in(limit) {
        if poll(shared, request) {
            return Outcome::Answered;
        }
        if has_died(shared) {
            return Outcome::Dead;
        }
        let seen = asleep_at();
        polls_asleep = if seen.is_some() && seen == last_seen { polls_asleep + 1 } else { 0 };
        last_seen = seen;
        if polls_asleep >= polls_in(HANG_TIMEOUT) || (polls_asleep != 0 && HANGS.load(Relaxed)) {
            break;
        }
    }
    if polls_asleep != 0 {
        note_hang(shared);
    }
    Outcome::Silent
}

/// Waits for the answer for a whole `POLL`, however many of the program's signals come meanwhile.
fn poll(shared: &Shared, request: Request) -> bool {
    let start = Instant::now();
    while let Some(left) = POLL.checked_sub(start.elapsed()) {
        if shared.requests.await_answer(request, left) {
            return true;
        }
    }
    false
}

pub(super) fn is_healthy(shared: &Shared) -> bool {
    if has_died(shared) {
        return false;
    }
    let is_paused = shared.session.pool.header(Word::PauseTicks).load(Relaxed) != 0;
    let is_late = || since_last_round() > HANG_TIMEOUT.as_nanos() as u64;
    // The time is read again, as the thread may have made a round and gone back to sleep meanwhile.
    if !is_paused && is_late() && asleep_at().is_some() && is_late() && !shared.requests.has_finished() {
        note_hang(shared);
    }
    !HANGS.load(Relaxed)
}

fn note_hang(shared: &Shared) {
    HANGS.store(true, Relaxed);
    shared.warn(Warning::Silent);
}

fn has_died(shared: &Shared) -> bool {
    // The flag is read second, since a thread that ends normally sets it before it is gone.
    let has_died = is_gone() && !shared.requests.has_finished();
    if has_died {
        shared.report.note(Warning::Died);
        clean_up_once(&shared.session);
    }
    has_died
}

/// Cleans up if the thread has died. The signal handler calls this, so that the signals end even if the program never
/// calls the profiler again.
pub(super) fn check_if_overdue(session: &Session) {
    if since_last_round() > OVERDUE && is_gone() {
        clean_up_once(session);
    }
}

#[cold]
fn clean_up_once(session: &Session) {
    if CLEANED_UP_SESSION.swap(session.id, Relaxed) != session.id {
        session.warn(DIED);
        end_signals();
    }
}

/// Uninstalls the handler and deletes the timers, in place of the thread. The perf clocks close with its descriptor
/// table.
pub(super) fn end_signals() {
    handler::uninstall();
    // The seccomp filter that has stopped the sampler's thread may apply to this thread too.
    sandbox::survey_for_sampling();
    timer::delete_all();
}
