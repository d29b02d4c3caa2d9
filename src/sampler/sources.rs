//! Chooses the *sources* that signal running threads (CPU timers and perf clocks), and limits how many timers,
//! descriptors and stored waits the sampler holds.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use super::handler::{on_signal, perf_period};
use super::report::{Source, Warning};
use super::schedule::Random;
use super::stops::Stops;
use super::timer::SlotTimer;
use super::{SHORT_THREAD, Settings, Shared};
use crate::os::altstack_mask::AltStackMask;
use crate::os::procfs::{self, TaskFile};
use crate::os::shared_signals::{action_for_sampling, is_reserved_for_program};
use crate::os::signal::{Action, FOR_SAMPLING};
use crate::os::timers::{self, CpuTimer, PerfClock};
use crate::os::{clock, sandbox, thread};
use crate::recording::StoredWait;
use crate::recording::session::Session;
use crate::thread::Slot;

/// A timer with this interval is due again by any tick that finds its thread running.
const EACH_TICK: u64 = 10_000;

/// How many more resources of one kind may be held at once.
struct Allowance(Cell<u64>);

impl Allowance {
    fn take<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<Allotted<'_, T>> {
        let left = self.0.get().checked_sub(1).ok_or(io::ErrorKind::QuotaExceeded)?;
        let resource = make()?;
        self.0.set(left);
        Ok(Allotted { resource, allowance: self })
    }
}

/// A resource that counts against a [`Allowance`] until it is dropped.
pub(super) struct Allotted<'a, T> {
    pub(super) resource: T,
    allowance: &'a Allowance,
}

impl<T> Drop for Allotted<'_, T> {
    fn drop(&mut self) {
        self.allowance.0.set(self.allowance.0.get() + 1);
    }
}

/// The sources that signal one thread. Dropping this stops them.
pub(super) struct Armed<'a> {
    pub(super) perf: Option<Allotted<'a, PerfClock>>,
    /// Whether the thread is to get a perf clock as soon as the kernel is ready for those.
    pub(super) awaits_perf: bool,
    _timer: Option<Allotted<'a, SlotTimer>>,
}

/// The signal, the limits and the clock that a round works with. There is one, on the sampler's thread.
pub(super) struct Sources<'a> {
    pub(super) shared: &'a Shared,
    pub(super) session: &'a Session,
    pub(super) settings: Settings,
    pub(super) has_own_table: bool,
    /// The sampling signal, or `None` if the application handles all that we could use.
    pub(super) signal: Cell<Option<c_int>>,
    pub(super) uses_perf: Cell<bool>,
    timers: Allowance,
    descriptors: Allowance,
    waits: Allowance,
    pub(super) stops: Stops,
    random: RefCell<Random>,
    /// Whether this round has looked for a new seccomp filter.
    has_surveyed: Cell<bool>,
}

impl<'a> Sources<'a> {
    pub(super) fn new(shared: &'a Shared, has_own_table: bool) -> Self {
        let limit = |name| procfs::limit(name).unwrap_or(u64::MAX);
        let sources = Self {
            shared,
            session: &shared.session,
            settings: shared.settings,
            has_own_table,
            signal: Cell::new(None),
            uses_perf: Cell::new(has_own_table && shared.tick.is_none_or(|tick| shared.settings.interval < tick)),
            // The limit on timers is shared with the user's other processes.
            timers: Allowance(Cell::new(limit("Max pending signals") / 4)),
            descriptors: Allowance(Cell::new(limit("Max open files").saturating_sub(16))),
            // Each takes a few cells, most of which must be left for open spans.
            waits: Allowance(Cell::new(shared.session.pool.cell_limit(false) as u64 / 16)),
            stops: Stops::new(has_own_table.then(|| TaskFile::open(thread::tid(), "schedstat").ok()).flatten()),
            random: RefCell::new(Random::new(clock::now())),
            has_surveyed: Cell::new(true),
        };
        if !has_own_table && !sandbox::is_guessed_forbidden(libc::SYS_close_range) {
            sources.warn(Warning::SharedTable);
        }
        if sources.uses_perf.get() && !sandbox::allows(libc::SYS_perf_event_open) {
            sources.uses_perf.set(false);
            if sandbox::is_found_forbidden(libc::SYS_perf_event_open) {
                sources.warn(Warning::PerfForbidden);
            }
        }
        if shared.tick.is_some() || sources.uses_perf.get() {
            sources.choose_signal();
        }
        sources
    }

    pub(super) fn warn(&self, warning: Warning) {
        self.shared.warn(warning);
    }

    /// The kind of source in use, and the least CPU time between two of its samples.
    pub(super) fn source(&self) -> (Source, u64) {
        let interval = self.settings.interval;
        match (self.signal.get(), self.uses_perf.get(), self.shared.tick) {
            (None, ..) | (_, false, None) => (Source::None, u64::MAX),
            (_, true, Some(_)) => (Source::PerfAndTimer, interval),
            (_, true, None) => (Source::Perf, interval),
            (_, false, Some(tick)) => (Source::Timer, interval.max(tick)),
        }
    }

    /// The CPU time between two signals of a timer: a whole number of ticks.
    pub(super) fn timer_spacing(&self) -> u64 {
        self.shared.tick.map_or(self.settings.interval, |tick| self.settings.interval.div_ceil(tick) * tick)
    }

    pub(super) fn random_below(&self, limit: u64) -> u64 {
        self.random.borrow_mut().below(limit)
    }

    fn choose_signal(&self) {
        if self.shared.requests.is_abandoned() {
            self.signal.set(None);
            return;
        }
        let is_free = |found: &Action| found.is_default() || found.calls(on_signal);
        let take = |&signal: &c_int| {
            !is_reserved_for_program(signal) && action_for_sampling(signal, on_signal).install_over(signal, is_free)
        };
        self.signal.set(FOR_SAMPLING.into_iter().find(take));
        if self.signal.get().is_none() {
            self.warn(Warning::BothSignalsTaken);
        }
        // SAFETY: only this thread uses `altstack_mask`, and no reference to it outlives a call.
        let altstack_mask = unsafe { &mut *self.shared.altstack_mask.get() };
        // The old one is dropped first, as dropping it later would undo a new one for the same signal.
        *altstack_mask = None;
        *altstack_mask = self.signal.get().map(AltStackMask::new);
    }

    pub(super) fn patch_new_handlers(&self) {
        // SAFETY: only this thread uses `altstack_mask`, and no reference to it outlives a call.
        if let Some(altstack_mask) = unsafe { &mut *self.shared.altstack_mask.get() } {
            altstack_mask.renew();
        }
    }

    /// Returns whether the application has taken our signal, so that all threads must be armed anew.
    pub(super) fn has_lost_signal(&self) -> bool {
        let Some((signal, found)) = self.signal.get().map(|signal| (signal, Action::of(signal))) else { return false };
        if found.calls(on_signal) && !is_reserved_for_program(signal) {
            return false;
        }
        // Only a handler of the program's own can have got signals that it did not expect.
        if !found.calls(on_signal) && !found.is_of_a_sampler() {
            self.warn(if signal == libc::SIGURG { Warning::UrgTaken } else { Warning::WinchTaken });
        }
        self.choose_signal();
        true
    }

    pub(super) fn begin_round(&self) {
        self.has_surveyed.set(false);
    }

    /// Checks for a new seccomp filter, which the program may have put on this thread too. Call it before making or
    /// deleting timers. The check reads a file, so it is made at most once a round.
    pub(super) fn survey_sandbox(&self) {
        if !self.has_surveyed.replace(true) && sandbox::survey_for_sampling() {
            self.warn(Warning::LateFilter);
        }
    }

    /// Starts the sources that signal a thread until the result is dropped.
    pub(super) fn arm(&self, slot: &'static Slot, wants_perf: bool) -> Option<Armed<'_>> {
        let (tid, signal, interval) = (slot.tid(), self.signal.get()?, self.settings.interval);
        self.survey_sandbox();
        let awaits_perf = wants_perf && self.shared.is_perf_warming_up();
        let perf = if wants_perf && !awaits_perf { self.start_perf_clock(tid, signal) } else { None };
        let Some(tick) = self.shared.tick.filter(|_| CpuTimer::is_allowed()) else {
            prepare(slot, perf.is_some(), 0)?;
            return perf.map(|perf| Armed { perf: Some(perf), awaits_perf, _timer: None });
        };
        // Each tick that finds the thread running has the same chance of a sample, however little it runs.
        let first = 1 + self.random_below(interval.div_ceil(tick)) * tick;
        prepare(slot, perf.is_some(), interval.max(tick))?;
        let timer = self.start_timer(slot, signal, first, if interval > tick { interval } else { EACH_TICK })?;
        Some(Armed { perf, awaits_perf, _timer: Some(timer) })
    }

    /// Starts a timer that samples the thread once, at the next tick that finds it running, with that `short_weight`.
    pub(super) fn arm_once(&self, slot: &'static Slot, short_weight: u64) -> Option<Allotted<'_, SlotTimer>> {
        self.survey_sandbox();
        let signal = self.signal.get()?;
        if !CpuTimer::is_allowed() || slot.sampling.waits_with_signal_mask.load(Relaxed) {
            return None;
        }
        prepare(slot, false, short_weight)?;
        self.start_timer(slot, signal, 1, 0)
    }

    fn start_timer(
        &self,
        slot: &'static Slot,
        signal: c_int,
        first: u64,
        every: u64,
    ) -> Option<Allotted<'_, SlotTimer>> {
        let timer = self.timers.take(|| Ok(SlotTimer::new(slot, CpuTimer::start(slot.tid(), signal, first, every)?)));
        match &timer {
            Err(error) if timers::cpu_time(slot.tid()).is_some() => match error.raw_os_error() {
                None | Some(libc::EAGAIN | libc::ENOMEM) => self.warn(Warning::OutOfTimers),
                Some(_) => self.warn(Warning::TimersFailed),
            },
            _ => {}
        }
        timer.ok()
    }

    fn start_perf_clock(&self, tid: u32, signal: c_int) -> Option<Allotted<'_, PerfClock>> {
        if !self.uses_perf.get() || !sandbox::allows(libc::SYS_perf_event_open) {
            return None;
        }
        let clock = self.descriptors.take(|| PerfClock::start(tid, signal, perf_period(self.settings.interval)));
        match clock.as_ref().map_err(io::Error::raw_os_error) {
            Ok(_) | Err(Some(libc::ESRCH)) => {}
            Err(None | Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => self.warn(Warning::OutOfDescriptors),
            Err(Some(errno)) => {
                self.uses_perf.set(false);
                self.shared.report.set_perf_error(errno);
                self.warn(Warning::PerfFailed);
            }
        }
        clock.ok()
    }

    /// Opens one of a thread's `/proc` files, to keep open. `None` without a descriptor table of our own, as the
    /// program could then close the file and reuse its number.
    pub(super) fn keep(&self, tid: u32, name: &str) -> Option<Allotted<'_, TaskFile>> {
        if !self.has_own_table {
            return None;
        }
        let file = self.descriptors.take(|| TaskFile::open(tid, name));
        if file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::QuotaExceeded) {
            self.warn(Warning::OutOfDescriptors);
        }
        file.ok()
    }

    pub(super) fn keep_wait(&self, keep: impl FnOnce() -> Option<StoredWait>) -> Option<Allotted<'_, StoredWait>> {
        self.waits.take(|| keep().ok_or(io::ErrorKind::OutOfMemory.into())).ok()
    }
}

/// Initialises the state that the thread's signal handler reads. The slot may have served another thread or recording.
fn prepare(slot: &Slot, has_perf_clock: bool, short_weight: u64) -> Option<()> {
    let (state, cpu) = (&slot.sampling, timers::cpu_time(slot.tid())?);
    state.has_perf_clock.store(has_perf_clock, Relaxed);
    state.short_weight.store(if cpu < SHORT_THREAD { short_weight } else { 0 }, Relaxed);
    for left_over in [&state.last_cost, &state.paused_until, &state.postponed_weight] {
        left_over.store(0, Relaxed);
    }
    state.cpu_time.store(cpu, Relaxed);
    state.system_time.store(if has_perf_clock { timers::system_time(slot.tid())? } else { 0 }, Relaxed);
    Some(())
}
