//! The service thread. It does what signal handlers and exit handlers ask for, as they cannot safely allocate or lock.
//!
//! It also keeps the profiler's threads from outliving the program's. It is always the last of them to end, because the
//! C library calls `exit` on the last thread, and this one has the program's descriptors.
//!
//! # Protocol
//!
//! A request is a bit in `PENDING`, on which the thread sleeps. Having finished, it counts `FINISHED` up, on which an
//! exiting thread sleeps. `HANDLE` is locked to start it and to end it. It lives while a recording needs any thread of
//! ours, and for good once it listens for the signals that start and save.

use std::io;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::{crash, raw, termination};
use crate::os::process::{wait, wake};
use crate::os::thread::{self, OurThread};
use crate::os::{lifetime, signal, timers};
use crate::sync::ForkSafe;

#[derive(Clone, Copy)]
pub(crate) enum Request {
    Start = 1,
    Save = 2,
    Finish = 4,
    Leave = 8,
}

static PENDING: AtomicU32 = AtomicU32::new(0);
static FINISHED: AtomicU32 = AtomicU32::new(0);
static HANDLE: ForkSafe<Option<OurThread>> = ForkSafe::new();
/// The thread's tid, or `STARTING`, or 0 if there is no thread.
static THREAD: AtomicU32 = AtomicU32::new(0);
const STARTING: u32 = u32::MAX;
/// Whether the thread must never be ended: it listens for the start or save signal, or the process is about to end.
static STAYS: AtomicBool = AtomicBool::new(false);
/// Whether the thread is saving for an ending. Only the thread itself writes it.
static IS_FINISHING: AtomicBool = AtomicBool::new(false);

/// Zeros, or the tids of the threads whose save the service thread waits for. Only the service thread writes them.
static AWAITED: [AtomicU32; 2] = [const { AtomicU32::new(0) }; _];
/// What [`Request::Start`] runs.
static ON_START: OnceLock<fn()> = OnceLock::new();

/// What a new thread runs after [`SHORT_WHILE`] if it `HAS_PLAN`, unless it is asked for anything before then.
static PLAN: OnceLock<fn()> = OnceLock::new();
static HAS_PLAN: AtomicBool = AtomicBool::new(false);
const SHORT_WHILE: Duration = Duration::from_millis(4);

/// An exit gives up when saving has made no progress for this long. The portable back end cannot see progress, and so
/// waits longer.
pub(super) const STALLED: Duration = Duration::from_secs(if cfg!(portable) { 60 } else { 10 });
const LONGEST: Duration = Duration::from_secs(300);

/// How often it looks whether the program's threads have ended.
const LIFETIME_POLL: Duration = Duration::from_millis(250);

pub(super) fn start() -> io::Result<()> {
    let mut handle = HANDLE.get().lock();
    if THREAD.load(Acquire) == 0 {
        PENDING.store(0, Relaxed);
        THREAD.store(STARTING, Relaxed);
        *handle = Some(OurThread::spawn("save", serve).inspect_err(|_| THREAD.store(0, Release))?);
    }
    Ok(())
}

/// Has the next thread that is started run `work` after a short while.
#[cfg(not(portable))]
pub(super) fn plan(work: fn()) {
    PLAN.get_or_init(|| work);
    HAS_PLAN.store(true, Relaxed);
}

pub(super) fn exists() -> bool {
    THREAD.load(Acquire) != 0
}

/// Starts it for the rest of the process's life. It calls `on_start` for each [`Request::Start`].
#[cfg(not(portable))]
pub(crate) fn start_for_good(on_start: fn()) -> io::Result<()> {
    ON_START.get_or_init(|| on_start);
    STAYS.store(true, Relaxed);
    start()
}

/// Ends it, unless it is there for good.
pub(super) fn stop() {
    let mut handle = HANDLE.get().lock();
    if !STAYS.load(Relaxed)
        && THREAD.load(Acquire) != thread::tid()
        && let Some(thread) = handle.take()
        && THREAD.load(Acquire) != 0
    {
        request(Request::Leave);
        thread.join();
        THREAD.store(0, Release);
    }
}

/// Forgets the thread, which does not exist in a forked child.
pub(super) fn reset_after_fork() {
    HANDLE.abandon();
    HAS_PLAN.store(false, Relaxed);
    AWAITED.iter().for_each(|tid| tid.store(0, Relaxed));
    IS_FINISHING.store(false, Relaxed);
    THREAD.store(0, Relaxed);
}

/// Asks the thread to do something, without waiting for it. Safe in a signal handler.
pub(crate) fn request(request: Request) {
    // A thread that is finishing must not be joined, as it may be waiting for the very thread that would join it.
    STAYS.fetch_or(matches!(request, Request::Finish), Relaxed);
    PENDING.fetch_or(request as u32, Release);
    wake(&PENDING);
}

/// Says that the caller is about to wait for these threads, or with zeros that it no longer does. If the caller is the
/// service thread, an exit then takes their progress for its own.
pub(crate) fn count_progress_of(tids: [u32; 2]) {
    if THREAD.load(Relaxed) == thread::tid() {
        AWAITED.iter().zip(tids).for_each(|(awaited, tid)| awaited.store(tid, Relaxed));
    }
}

/// The CPU times of the service thread and of the threads that it waits for, which change while saving goes on.
fn progress() -> [Option<u64>; 3] {
    // To the kernel, 0 and `STARTING` would mean the calling thread.
    [&THREAD, &AWAITED[0], &AWAITED[1]].map(|tid| match tid.load(Relaxed) {
        0 | STARTING => None,
        // The saving thread has itself called `exit`, and its time now goes on waiting.
        tid if tid == thread::tid() => None,
        tid => timers::cpu_time(tid),
    })
}

/// Has the thread save all that is unsaved, and waits for that. Returns false if it is stuck.
pub(super) fn finish_and_wait() -> bool {
    let finished = FINISHED.load(Acquire);
    let server = THREAD.load(Relaxed);
    // Windows has ended all other threads by the time that it runs the exit handlers of a DLL.
    if server == thread::tid() || (cfg!(windows) && server != STARTING && thread::is_gone(thread::pid(), server)) {
        return false;
    }
    request(Request::Finish);
    let start = Instant::now();
    let (mut last_progress, mut last_change) = ([None; 3], start);
    // The thread is ended only when every recording is saved, so that counts as finished too.
    while FINISHED.load(Acquire) == finished && THREAD.load(Acquire) != 0 {
        let progress = progress();
        if progress != last_progress {
            (last_progress, last_change) = (progress, Instant::now());
        }
        if last_change.elapsed() > STALLED || start.elapsed() > LONGEST {
            return false;
        }
        wait(&FINISHED, finished, Duration::from_millis(250));
    }
    true
}

fn serve() {
    THREAD.store(thread::tid(), Release);
    if let Some(work) = PLAN.get().filter(|_| HAS_PLAN.swap(false, Relaxed)) {
        wait(&PENDING, 0, SHORT_WHILE);
        if PENDING.load(Relaxed) == 0 {
            let _ = catch_unwind(work);
        }
    }
    loop {
        wait(&PENDING, 0, LIFETIME_POLL);
        let pending = PENDING.swap(0, Acquire);
        let is_asked_to = |request: Request| pending & request as u32 != 0;
        if is_asked_to(Request::Start)
            && let Some(on_start) = ON_START.get()
        {
            let _ = catch_unwind(on_start);
        }
        if is_asked_to(Request::Save) {
            let _ = catch_unwind(super::save_snapshot);
        }
        if is_asked_to(Request::Leave) {
            return;
        }
        if is_asked_to(Request::Finish) {
            termination::start_deadline();
            IS_FINISHING.store(true, Relaxed);
            if catch_unwind(super::finish).is_err() {
                raw::keep_all();
            }
            let_the_ending_go_on();
        }
        crash::settle_if_due();
        if lifetime::has_program_ended() {
            return leave_last();
        }
    }
}

fn let_the_ending_go_on() {
    IS_FINISHING.store(false, Relaxed);
    termination::die_if_signalled();
    FINISHED.fetch_add(1, Release);
    wake(&FINISHED);
}

/// Whether the caller is the service thread, and is saving for an ending. The crash handler asks, since an allocation
/// that fails there aborts.
#[cfg(not(portable))]
pub(super) fn is_finishing_here() -> bool {
    IS_FINISHING.load(Relaxed) && THREAD.load(Relaxed) == thread::tid()
}

/// Leaves the raw recordings, and parks the service thread for good after it has crashed. Such a crash is ours, and
/// must not become the program's exit status.
#[cfg(not(portable))]
pub(super) fn give_up_finishing() -> ! {
    super::give_up();
    let_the_ending_go_on();
    loop {
        wait(&AtomicU32::new(0), 0, Duration::MAX);
    }
}

/// Ends the service thread as the last of the process. The program's exit handlers are about to run on it, so it
/// unblocks all signals, as one of the program's threads would have them.
fn leave_last() {
    let _ = catch_unwind(super::follow_program_out);
    THREAD.store(0, Release);
    signal::set_mask(0);
}
