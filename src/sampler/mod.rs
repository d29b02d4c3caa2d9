//! Samples every thread of the process, running or blocked, without ever interrupting a system call.
//!
//! - A running thread samples itself ([`handler`]), on a signal that the kernel sends as it uses CPU time ([`sources`]).
//! - One thread of ours ([`rounds`]) finds the others ([`roster`]) and looks at each once an interval ([`watch`]). It
//!   reads a blocked one's stack from outside, and books the kernel's account of every thread's time ([`ledger`]).
//! - It also samples threads that end too soon for that ([`strangers`]), checks the sum against the process's clock
//!   ([`books`]), and notices loops that keep step with the ticks ([`lockstep`]) and a stopped process ([`stops`]).
//!
//! # Protocol
//!
//! The sampler's thread has a descriptor table of its own, so it runs none of the program's code: it calls no allocator,
//! and takes no lock that a thread of the program's could hold. What needs either is done beforehand, in [`Shared`].
//!
//! It takes [`orders`] through futex words, answers in a [`report`] of atomics, and shares only the atomics of
//! `thread::Sampling` with the handlers. It releases its timers and descriptors before it ends. If it cannot, others do
//! ([`health`]). The signal is one that is ignored by default, so one that is still on its way after `stop` does nothing.

mod books;
mod handler;
mod health;
mod ledger;
mod lockstep;
mod orders;
mod our_memory;
mod probes;
mod process;
mod report;
mod roster;
mod rounds;
mod schedule;
mod sources;
mod stops;
mod strangers;
mod timer;
mod watch;

use std::cell::UnsafeCell;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::buffer::layout::Word;
use crate::os::shield::Shield;
use crate::os::thread::OurThread;
use crate::os::timers::CpuTimer;
use crate::os::{cgroup, procfs, ticks};
use crate::recording::session::Session;
use health::{Outcome, PATIENCE, PATIENCE_IF_STARVED};
use orders::Orders;
use report::{Report, Warning};

/// Below this, the handler would take a large share of the time that it measures.
pub(crate) const SHORTEST_INTERVAL: Duration = Duration::from_micros(100);

/// Every thread is born with its signals blocked, for less CPU time than this.
const BIRTH: u64 = 250_000;

/// A thread that ends with less CPU time than this has too few samples to tell its own shares.
const SHORT_THREAD: u64 = 8_000_000;

/// How long something that has not changed for `steady` nanoseconds may go unwatched. Waking up is most of what the
/// sampler's thread costs, and what it can miss in that time is little beside what went before.
fn respite(steady: u64) -> u64 {
    (steady / 16).min(4_000_000)
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// In nanoseconds, like all times here.
    pub(crate) interval: u64,
    pub(crate) is_wall: bool,
}

impl Settings {
    /// The time between two looks at an active thread. Threads come and go, and a hang should be seen, however long the
    /// interval is.
    fn period(self) -> u64 {
        self.interval.clamp(if self.is_wall { 250_000 } else { 2_000_000 }, 100_000_000)
    }
}

/// What the sampler's thread borrows. It owns none of it, so that it frees nothing, and leaks nothing if it is killed.
struct Shared {
    session: Arc<Session>,
    settings: Settings,
    /// The least time between two signals of a CPU timer, or `None` if timers cannot be used.
    tick: Option<u64>,
    quotas: Vec<CString>,
    orders: Orders,
    report: Report,
    /// The thread's alone while it lives, and then that of [`Sampler::stop`].
    shield: UnsafeCell<Option<Shield>>,
}

// SAFETY: only one thread at a time uses `shield`, and the other fields are `Sync`.
unsafe impl Sync for Shared {}

impl Shared {
    fn warn(&self, warning: Warning) {
        self.report.warn(&self.session, warning);
    }

    /// Returns after a round that has left nothing for later.
    fn await_round(&self) {
        if let Some(order) = self.orders.ask_for_round(&self.session.wakeup) {
            health::await_answer(self, order, PATIENCE);
        }
    }
}

pub(crate) struct Sampler {
    shared: Arc<Shared>,
    thread: OurThread,
}

impl Sampler {
    /// Returns once the threads that exist are being sampled, or says why there will be no samples.
    pub(crate) fn start(session: Arc<Session>, settings: Settings) -> Result<Self, String> {
        procfs::check().map_err(|error| format!("cannot use /proc: {error}"))?;
        session.pool.header(Word::IntervalNs).store(settings.interval, Relaxed);
        session.pool.header(Word::IsWallClock).store(settings.is_wall.into(), Relaxed);
        // A sandbox may have kept an earlier sampler from deleting its own.
        timer::delete_all();
        health::reset();
        let is_kernel_old = CpuTimer::may_interrupt_calls();
        let tick = (CpuTimer::is_allowed() && !is_kernel_old).then(ticks::period);
        let shared = Arc::new(Shared {
            session,
            settings,
            tick,
            quotas: cgroup::find_quotas(),
            orders: Orders::default(),
            report: Report::new(tick),
            shield: UnsafeCell::new(None),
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
        let sampler = Self { shared, thread };
        // Only now, as this thread blocks all signals while it starts another, and would pass for one that always does.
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
        let Self { shared, thread } = self;
        match health::await_answer(&shared, shared.orders.ask_to_end(&shared.session.wakeup), PATIENCE_IF_STARVED) {
            Outcome::Answered => thread.join(),
            // The C library may not know that it has ended, and would wait for it.
            Outcome::Dead => {}
            Outcome::Silent => {
                shared.orders.abandon(&shared.session.wakeup);
                shared.warn(Warning::Silent);
                return health::end_signals();
            }
        }
        handler::uninstall();
        // SAFETY: the thread has ended, so the shield is ours, and so is the reference that `start` made for it.
        unsafe {
            *shared.shield.get() = None;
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
        health::is_well(&self.0).then(|| self.0.report.source())
    }

    /// Has every thread's time booked up to now, if the sampler is well.
    pub(crate) fn catch_up(&self) {
        if health::is_well(&self.0) {
            self.0.await_round();
        }
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.report.warnings()
    }
}
