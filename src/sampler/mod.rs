//! Samples every thread of the process, running or blocked, without ever interrupting a system call.
//!
//! - A running thread samples itself ([`handler`]), on a signal that the kernel sends as it uses CPU time
//!   ([`sources`]).
//! - One thread of ours ([`rounds`]) finds the others ([`thread_list`]) and looks at each once an interval ([`watch`]).
//!   It reads a blocked one's stack from outside, and records how each has spent its time ([`slices`]).
//! - It also samples threads that end too soon for that ([`new_threads`]), checks the sum of their CPU time against the
//!   process's ([`cpu_balance`]), and detects loops that run in step with the ticks ([`lockstep`]) and times when the
//!   process was stopped ([`stops`]).
//! - It keeps the next blocks of a new buffer ready for the writers ([`fresh_blocks`]).
//! - A *frugal* sampler does all this only as often as its [`cpu_budget`] allows.
//!
//! | Term | Meaning |
//! |---|---|
//! | round | one wake-up of the sampler's thread |
//! | look | one poll of one thread in a round: its CPU clock and, if needed, its `/proc` files and stack |
//! | review | a less frequent reading of a thread's name, signal mask and context switches |
//! | slice | a record of how one thread spent a stretch of time (`wire::Slice`) |
//! | source | what signals a running thread: a CPU timer or a perf clock. To *arm* a thread is to start them |
//! | tick | the kernel's periodic timer interrupt, which is the only time that a CPU timer can fire |
//!
//! # Protocol
//!
//! The sampler's thread has a descriptor table of its own, so it runs none of the program's code: it calls no allocator,
//! and takes no lock that a thread of the program's could hold. What needs either is done beforehand, in [`Shared`].
//!
//! It takes [`requests`] through futex words, publishes its status in a [`report`] of atomics, and shares only the
//! atomics of `thread::Sampling` with the signal handlers. It releases its timers and descriptors before it ends. If it
//! dies first, other threads clean up ([`health`]). The sampling signal is ignored by default, so one that arrives
//! after `stop` does nothing.

mod cpu_balance;
mod cpu_budget;
mod fresh_blocks;
mod handler;
mod health;
mod lockstep;
mod new_threads;
mod our_memory;
mod probes;
mod process;
mod report;
mod requests;
mod rounds;
mod schedule;
mod slices;
mod sources;
mod stops;
mod thread_list;
mod timer;
mod watch;

use std::cell::UnsafeCell;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use crate::buffer::layout::Word;
use crate::os::altstack_mask::AltStackMask;
use crate::os::slow_call::{Progress, SlowCall};
use crate::os::thread::OurThread;
use crate::os::timers::{CpuTimer, PerfClock};
use crate::os::{cgroup, procfs, ticks};
use crate::recording::session::Session;
use health::{HANG_TIMEOUT, Outcome, STARVATION_TIMEOUT};
use report::{Report, Warning};
use requests::Requests;

/// Below this, the handler would take a large share of the time that it measures.
pub(crate) const SHORTEST_INTERVAL: Duration = Duration::from_micros(100);

/// Every thread starts with its signals blocked, and unblocks them within this much CPU time.
const STARTUP_CPU_TIME: u64 = 250_000;

/// A thread that ends with less CPU time than this is *short*: it has too few samples for a profile of its own.
const SHORT_THREAD: u64 = 8_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The time between two samples. It is in nanoseconds, like all times in this folder.
    pub(crate) interval: u64,
    /// Whether time off the CPU is sampled too.
    pub(crate) is_wall: bool,
    /// Whether the sampler keeps to a [`cpu_budget`].
    pub(crate) is_frugal: bool,
}

impl Settings {
    /// The time between two looks at an active thread. It has an upper limit however long the interval is, so that new
    /// threads and hangs are still noticed.
    fn period(self) -> u64 {
        self.interval.clamp(if self.is_wall { 250_000 } else { 2_000_000 }, 100_000_000)
    }

    /// How long the sampler may leave something unchecked that has not changed for `steady` nanoseconds. Waking up is
    /// most of the sampler's cost, and the time that it can misattribute is small compared with `steady`.
    fn polling_delay(self, steady: u64) -> u64 {
        (steady / 16).min(self.longest_polling_delay())
    }

    fn longest_polling_delay(self) -> u64 {
        if self.is_frugal { 125_000_000 } else { 4_000_000 }
    }

    /// The time between two runs of a chore, given the `usual` one. A frugal sampler does chores a tenth as often.
    fn time_between(self, usual: u64) -> u64 {
        if self.is_frugal { 10 * usual } else { usual }
    }
}

/// What the sampler's thread borrows. It owns none of it, so that it frees nothing, and leaks nothing if it is killed.
struct Shared {
    session: Arc<Session>,
    settings: Settings,
    /// The least time between two signals of a CPU timer, or `None` if timers cannot be used.
    tick: Option<u64>,
    /// How far the kernel is with getting ready for perf clocks, if it has been asked to.
    perf_warm_up: Option<Arc<Progress>>,
    /// The paths of `cpu.stat` in the cgroups that limit the process's CPU time.
    quotas: Vec<CString>,
    requests: Requests,
    report: Report,
    /// Only the sampler's thread uses this while it lives. After that, [`Sampler::stop`] drops it.
    altstack_mask: UnsafeCell<Option<AltStackMask>>,
}

// SAFETY: only one thread at a time uses `altstack_mask`, and the other fields are `Sync`.
unsafe impl Sync for Shared {}

impl Shared {
    /// Whether to start a perf clock now would hold up the sampler's thread.
    fn is_perf_warming_up(&self) -> bool {
        self.perf_warm_up.as_ref().is_some_and(|progress| !progress.is_over())
    }

    fn warn(&self, warning: Warning) {
        self.report.warn(&self.session, warning);
    }

    /// Asks for a round that records all pending time, and waits for it. Returns whether it has come.
    fn await_round(&self) -> bool {
        let request = self.requests.ask_for_round(&self.session.wakeup);
        request.is_some_and(|request| matches!(health::await_answer(self, request, HANG_TIMEOUT), Outcome::Answered))
    }
}

pub(crate) struct Sampler {
    shared: Arc<Shared>,
    thread: OurThread,
    _perf_warm_up: Option<SlowCall>,
}

impl Sampler {
    /// Returns once the threads that exist are being sampled, or says why there will be no samples. If the kernel
    /// is not ready for perf clocks and the caller `may_skip_perf`, the threads begin with only their CPU timers.
    pub(crate) fn start(session: Arc<Session>, settings: Settings, may_skip_perf: bool) -> Result<Self, String> {
        procfs::check().map_err(|error| format!("cannot use /proc: {error}"))?;
        session.pool.header(Word::IntervalNs).store(settings.interval, Relaxed);
        session.pool.header(Word::IsWallClock).store(settings.is_wall.into(), Relaxed);
        // A sandbox may have kept an earlier sampler from deleting its own.
        timer::delete_all();
        health::reset();
        let is_kernel_old = CpuTimer::may_interrupt_calls();
        let tick = (CpuTimer::is_allowed() && !is_kernel_old).then(ticks::period);
        let has_both_sources = tick.is_some_and(|tick| settings.interval < tick);
        let perf_warm_up = if may_skip_perf && has_both_sources { PerfClock::warm_up() } else { None };
        let shared = Arc::new(Shared {
            session,
            settings,
            tick,
            perf_warm_up: perf_warm_up.as_ref().map(|call| call.progress.clone()),
            quotas: cgroup::find_quotas(),
            requests: Requests::default(),
            report: Report::new(tick),
            altstack_mask: UnsafeCell::new(None),
        });
        if is_kernel_old {
            shared.warn(Warning::OldKernel);
        }
        // SAFETY: `stop` lets go of this reference only once the thread has ended, and nothing else lets go of it.
        let borrowed: &'static Shared = unsafe { &*Arc::into_raw(shared.clone()) };
        let thread = OurThread::spawn("sample", || rounds::run(borrowed)).map_err(|error| {
            // SAFETY: the reference was made for a thread that does not exist.
            unsafe { Arc::decrement_strong_count(Arc::as_ptr(&shared)) };
            format!("cannot start a thread: {error}")
        })?;
        health::watch(thread.tid());
        let sampler = Self { shared, thread, _perf_warm_up: perf_warm_up };
        // The first round is requested only now. This thread blocks all signals while it spawns another, and an earlier
        // round would take it for a thread that always blocks them.
        sampler.notice();
        Ok(sampler)
    }

    pub(crate) fn monitor(&self) -> Monitor {
        Monitor(self.shared.clone())
    }

    /// Returns once the sampler has noticed a pause or its end.
    pub(crate) fn notice(&self) {
        self.shared.await_round();
    }

    pub(crate) fn stop(self) {
        let Self { shared, thread, .. } = self;
        match health::await_answer(&shared, shared.requests.ask_to_end(&shared.session.wakeup), STARVATION_TIMEOUT) {
            Outcome::Answered => thread.join(),
            // The C library may not know that it has ended, and would wait for it.
            Outcome::Dead => {}
            Outcome::Silent => {
                shared.requests.abandon(&shared.session.wakeup);
                shared.warn(Warning::Silent);
                return health::end_signals();
            }
        }
        handler::uninstall();
        // SAFETY: the thread has ended, so `altstack_mask` is ours, and so is the reference that `start` made for it.
        unsafe {
            *shared.altstack_mask.get() = None;
            Arc::decrement_strong_count(Arc::as_ptr(&shared));
        }
    }
}

/// Tells any thread how the sampler is doing.
#[derive(Clone)]
pub(crate) struct Monitor(Arc<Shared>);

impl Monitor {
    /// Returns what signals running threads and how many samples it has given for each second of CPU time, or `None`
    /// if the sampler has died or hangs. The recording then gets a warning.
    pub(crate) fn check(&self) -> Option<(&'static str, f64)> {
        health::is_healthy(&self.0).then(|| self.0.report.source())
    }

    /// Has every thread's time recorded up to now, if the sampler is healthy. Returns a tick, from after this call
    /// began, up to which the sampler has written all its records.
    pub(crate) fn catch_up(&self) -> Option<u64> {
        let has_caught_up = health::is_healthy(&self.0) && self.0.await_round();
        has_caught_up.then(|| self.0.session.pool.header(Word::Heartbeat).load(Acquire))
    }

    /// Whether the sampler can be expected to record more.
    pub(crate) fn is_at_work(&self) -> bool {
        health::is_healthy(&self.0) && !self.0.requests.has_finished()
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.report.warnings()
    }
}
