//! Notices that the sampler's thread has died or hangs, and cleans up after it. A seccomp filter may kill a single
//! thread, or hold it in a call for ever.
//!
//! # Protocol
//!
//! Whoever starts the thread publishes its tid, and the thread the time of each round. Nobody watches it all the time:
//! whoever waits for it, asks for the status or takes a timer sample looks. Of those who find it dead, the one who swaps
//! the recording's id into `MOURNED` cleans up. There is one sampler at a time, and its state is static so that a signal
//! handler can reach it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use super::orders::Order;
use super::report::{DIED, Warning};
use super::{Shared, handler, timer};
use crate::buffer::layout::Word;
use crate::os::procfs::TaskFile;
use crate::os::{clock, sandbox, thread, timers};
use crate::recording::session::Session;

/// A thread that sleeps for this long with work to do hangs.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// One that is runnable may only be waiting for a CPU, and its last accounts are worth a longer wait.
pub(super) const PATIENCE_IF_STARVED: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
/// Rounds are at most 600 ms apart.
const OVERDUE: u64 = 1_000_000_000;

/// 0 until the thread has been started.
static TID: AtomicU32 = AtomicU32::new(0);
static LAST_ROUND: AtomicU64 = AtomicU64::new(0);
/// The thread has been found to hang, and has begun no round since.
static HANGS: AtomicBool = AtomicBool::new(false);
static MOURNED: AtomicU32 = AtomicU32::new(0);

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
pub(super) fn await_answer(shared: &Shared, order: Order, limit: Duration) -> Outcome {
    // Polls are counted, rather than the time, which also passes while the whole process is stopped.
    let polls_in = |time: Duration| time.as_millis() / POLL.as_millis();
    let (mut last_seen, mut polls_asleep) = (None, 0);
    for _ in 0..polls_in(limit) {
        if poll(shared, order) {
            return Outcome::Answered;
        }
        if has_died(shared) {
            return Outcome::Dead;
        }
        let seen = asleep_at();
        polls_asleep = if seen.is_some() && seen == last_seen { polls_asleep + 1 } else { 0 };
        last_seen = seen;
        if polls_asleep >= polls_in(PATIENCE) || (polls_asleep != 0 && HANGS.load(Relaxed)) {
            break;
        }
    }
    if polls_asleep != 0 {
        note_hang(shared);
    }
    Outcome::Silent
}

/// Waits for the answer for a whole `POLL`, however many of the program's signals come meanwhile.
fn poll(shared: &Shared, order: Order) -> bool {
    let start = Instant::now();
    while let Some(left) = POLL.checked_sub(start.elapsed()) {
        if shared.orders.await_answer(order, left) {
            return true;
        }
    }
    false
}

pub(super) fn is_well(shared: &Shared) -> bool {
    if has_died(shared) {
        return false;
    }
    let is_paused = shared.session.pool.header(Word::PauseTicks).load(Relaxed) != 0;
    let is_late = || since_last_round() > PATIENCE.as_nanos() as u64;
    // The time is read again, as the thread may have made a round and gone back to sleep meanwhile.
    if !is_paused && is_late() && asleep_at().is_some() && is_late() && !shared.orders.has_finished() {
        note_hang(shared);
    }
    !HANGS.load(Relaxed)
}

fn note_hang(shared: &Shared) {
    HANGS.store(true, Relaxed);
    shared.warn(Warning::Silent);
}

fn has_died(shared: &Shared) -> bool {
    // In this order, since a thread that ends as it should says so first.
    let has_died = is_gone() && !shared.orders.has_finished();
    if has_died {
        shared.report.note(Warning::Died);
        mourn(&shared.session);
    }
    has_died
}

/// For the signal handler, so that the signals end even if the program never calls the profiler again.
pub(super) fn check_if_overdue(session: &Session) {
    if since_last_round() > OVERDUE && is_gone() {
        mourn(session);
    }
}

#[cold]
fn mourn(session: &Session) {
    if MOURNED.swap(session.id, Relaxed) != session.id {
        session.warn(DIED);
        end_signals();
    }
}

/// Does what the thread would have done at its end. The perf clocks close with its descriptor table.
pub(super) fn end_signals() {
    handler::uninstall();
    // Whatever filter has stopped the sampler's thread, this one may have it too.
    sandbox::survey_for_sampling();
    timer::delete_all();
}
