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
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use super::termination;
use crate::os::process::{wait, wake};
use crate::os::thread::{self, OurThread};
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

/// An exit waits while the thread makes progress, but not for ever: it may be spinning on a lock.
/// The portable back end cannot see progress.
pub(super) const STALLED: Duration = Duration::from_secs(if cfg!(portable) { 60 } else { 10 });
const LONGEST: Duration = Duration::from_secs(300);

/// How often it looks whether the program's threads have ended.
const LIFETIME_POLL: Duration = Duration::from_millis(250);

pub(crate) fn start() -> io::Result<()> {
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

/// Starts it for the rest of the process's life.
#[cfg(not(portable))]
pub(crate) fn start_for_good() -> io::Result<()> {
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
#[cfg(unix)]
pub(super) fn forget() {
    HANDLE.abandon();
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

/// Returns false if the thread is stuck.
pub(super) fn finish_and_wait() -> bool {
    let finished = FINISHED.load(Acquire);
    let server = THREAD.load(Relaxed);
    // Windows has ended all other threads by the time that it runs the exit handlers of a DLL.
    if server == thread::tid() || (cfg!(windows) && server != STARTING && thread::is_gone(thread::pid(), server)) {
        return false;
    }
    request(Request::Finish);
    let (start, mut progress) = (Instant::now(), (Instant::now(), None));
    // If the thread leaves, `stop` has saved.
    while FINISHED.load(Acquire) == finished && THREAD.load(Acquire) != 0 {
        // To the kernel, `STARTING` would mean the calling thread.
        #[cfg(not(portable))]
        let cpu_time = Some(THREAD.load(Relaxed)).filter(|&tid| tid != STARTING).and_then(crate::os::timers::cpu_time);
        #[cfg(portable)]
        let cpu_time = None::<u64>;
        if cpu_time != progress.1 {
            progress = (Instant::now(), cpu_time);
        }
        if progress.0.elapsed() > STALLED || start.elapsed() > LONGEST {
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
        #[cfg(not(portable))]
        if is_asked_to(Request::Start) {
            let _ = catch_unwind(crate::control::env::signals::start_on_signal);
        }
        if is_asked_to(Request::Save) {
            let _ = catch_unwind(super::save_now);
        }
        if is_asked_to(Request::Leave) {
            return;
        }
        if is_asked_to(Request::Finish) {
            #[cfg(unix)]
            termination::start_deadline();
            IS_FINISHING.store(true, Relaxed);
            if catch_unwind(super::finish).is_err() {
                super::raw::keep();
            }
            let_the_ending_go_on();
        }
        #[cfg(not(portable))]
        super::crash::settle_if_due();
        #[cfg(not(portable))]
        if crate::os::lifetime::has_program_ended() {
            return leave_last();
        }
    }
}

fn let_the_ending_go_on() {
    IS_FINISHING.store(false, Relaxed);
    termination::die_if_told();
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
    super::raw::keep();
    let_the_ending_go_on();
    loop {
        wait(&AtomicU32::new(0), 0, Duration::MAX);
    }
}

/// The program's exit handlers are about to run on this thread, so it takes signals as one of the program's would.
#[cfg(not(portable))]
fn leave_last() {
    let _ = catch_unwind(super::follow_program_out);
    THREAD.store(0, Release);
    crate::os::signal::set_mask(0);
}
