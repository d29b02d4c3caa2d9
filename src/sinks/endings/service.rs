//! The thread that does what signal handlers and exit handlers ask for, as they cannot safely allocate or lock.
//!
//! It also sees to it that the profiler's threads do not outlive the program's. Among them it is always the last to
//! end, so that it is the one on which the C library calls `exit`: it has the program's descriptors.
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
/// 0 without a thread; else its tid, or `STARTING`.
static THREAD: AtomicU32 = AtomicU32::new(0);
const STARTING: u32 = u32::MAX;
/// Set once it is there for good, or has been asked to finish, after which the process ends.
static STAYS: AtomicBool = AtomicBool::new(false);
/// Only the thread itself writes it.
static IS_FINISHING: AtomicBool = AtomicBool::new(false);

/// 0, or the tid of a thread whose save the service thread waits for. Only the service thread writes it.
static AWAITED: AtomicU32 = AtomicU32::new(0);
/// What [`Request::Start`] runs.
static ON_START: OnceLock<fn()> = OnceLock::new();

/// An exit waits while the thread makes progress, but not for ever: it may be spinning on a lock.
/// The portable back end cannot see progress.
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

/// For a forked child, which has no such thread.
pub(super) fn reset_after_fork() {
    HANDLE.abandon();
    AWAITED.store(0, Relaxed);
    IS_FINISHING.store(false, Relaxed);
    THREAD.store(0, Relaxed);
}

/// Safe in a signal handler.
pub(crate) fn request(request: Request) {
    // `stop` would wait for the thread, and that for the control lock.
    STAYS.fetch_or(matches!(request, Request::Finish), Relaxed);
    PENDING.fetch_or(request as u32, Release);
    wake(&PENDING);
}

/// Says that the caller is about to wait for the thread `tid`, or with 0 that it no longer does. If the caller is the
/// service thread, an exit then takes that one's progress for its own.
pub(crate) fn count_progress_of(tid: u32) {
    if THREAD.load(Relaxed) == thread::tid() {
        AWAITED.store(tid, Relaxed);
    }
}

/// The CPU times of the service thread and of the thread that it waits for, which change while saving goes on.
fn progress() -> [Option<u64>; 2] {
    // To the kernel, 0 and `STARTING` would mean the calling thread.
    [&THREAD, &AWAITED].map(|tid| match tid.load(Relaxed) {
        0 | STARTING => None,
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
    let (mut last_progress, mut last_change) = ([None; 2], start);
    // If the thread leaves, `stop` has saved.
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

/// For the crash handler: whether it is this thread that has crashed, while it saves for an ending. An allocation that
/// fails there aborts, for instance.
#[cfg(not(portable))]
pub(super) fn is_finishing_here() -> bool {
    IS_FINISHING.load(Relaxed) && THREAD.load(Relaxed) == thread::tid()
}

/// Such a crash is ours, and must not become the program's exit status. So the thread stays where it is.
#[cfg(not(portable))]
pub(super) fn give_up_finishing() -> ! {
    raw::keep_all();
    let_the_ending_go_on();
    loop {
        wait(&AtomicU32::new(0), 0, Duration::MAX);
    }
}

/// The program's exit handlers are about to run on this thread, so it takes signals as one of the program's would.
fn leave_last() {
    let _ = catch_unwind(super::follow_program_out);
    THREAD.store(0, Release);
    signal::set_mask(0);
}
