//! Samples threads that end too soon to be worth a [`Watch`](super::watch::Watch).
//!
//! A CPU timer fires only on a tick, so it need only exist during one. While there is *churn*, which means that short
//! threads have ended lately, the sampler lists the threads just before each tick, and gives some of the new ones a
//! timer that fires once. Together those samples stand for a tick's worth of all new threads' time. The threads
//! themselves do nothing, so starting one costs no more than before, and none makes a call that its sandbox may forbid.
//!
//! A thread that starts between the listing and the tick is missed, so no sample shows how threads begin. The youngest
//! listed threads are the likeliest to be doing the same work, so their samples stand for that time too.

use std::ffi::c_int;

use super::STARTUP_CPU_TIME;
use super::cpu_budget::Deadline;
use super::schedule::Tick;
use super::sources::{Allotted, Sources};
use super::timer::SlotTimer;
use crate::os::mapped_vec::MappedVec;
use crate::os::procfs::TaskFile;
use crate::os::{OUR_PREFIX, signal, timers};
use crate::thread::{Slot, registry};

/// Even during churn, a thread gets a watch once it has lived this long.
const LONGEST_MIN_AGE: u64 = 8_000_000;
/// For this long after a thread has ended with little CPU time, more such threads are expected.
const CHURN_TIME: u64 = 2_000_000_000;
/// How many get a timer for one tick. Each takes some 20 µs, and the tick does not wait.
const MOST_ARMED: usize = 4;
/// A sample stands for its own tick, and for at most this many earlier ones that the sampler has missed.
const MOST_MISSED: u64 = 3;
/// The CPU time after which most threads have unblocked their signals.
const USUAL_STARTUP_CPU_TIME: u64 = 50_000;
/// The factor by which the counts in `tried` decay with each new observation.
const DECAY: f64 = 0.98;

/// A thread that has been listed, but has no watch yet.
#[derive(Clone, Copy)]
pub(super) struct NewThread {
    pub(super) tid: u32,
    /// When it was first listed.
    pub(super) found: u64,
    /// When it was last known not to exist, unless it is older than the recording.
    pub(super) unseen_since: Option<u64>,
    /// Whether it has been seen to block our signal after its start-up.
    pub(super) has_blocked_signal: bool,
    /// Whether the listing in progress has found it.
    is_listed: bool,
}

struct Armed<'a> {
    slot: &'static Slot,
    serial: u32,
    _timer: Allotted<'a, SlotTimer>,
}

/// The threads that have been listed, and have no watch.
#[derive(Default)]
pub(super) struct NewThreads<'a> {
    /// The first `sorted` are in order of tid. The listing in progress appends the rest.
    all: MappedVec<NewThread>,
    sorted: usize,
    churn_until: u64,
    armed: [Option<Armed<'a>>; MOST_ARMED],
    /// The time of the last tick that they were armed for.
    covered: u64,
    /// How many have lately been found to take our signal, and to block it.
    tried: [f64; 2],
}

impl<'a> NewThreads<'a> {
    /// Notes that the listing in progress has found `tid`. Returns false if there is no memory for it.
    pub(super) fn list(&mut self, tid: u32, now: u64, unseen_since: Option<u64>) -> bool {
        let Ok(known) = self.all[..self.sorted].binary_search_by_key(&tid, |new_thread| new_thread.tid) else {
            return self.all.push(NewThread {
                tid,
                found: now,
                unseen_since,
                has_blocked_signal: false,
                is_listed: true,
            });
        };
        self.all[known].is_listed = true;
        true
    }

    /// Forgets the threads that have not been listed since the last call, as they have ended.
    pub(super) fn end_listing(&mut self, now: u64) {
        if self.all.iter().any(|new_thread| !new_thread.is_listed) {
            self.note_short_thread_exit(now);
        }
        self.all.retain_mut(|new_thread| std::mem::take(&mut new_thread.is_listed));
        self.all.sort_unstable_by_key(|new_thread| new_thread.tid);
        self.sorted = self.all.len();
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    /// The sum of their CPU clocks.
    pub(super) fn cpu_time(&self) -> u64 {
        self.all.iter().filter_map(|new_thread| timers::cpu_time(new_thread.tid)).sum()
    }

    pub(super) fn note_short_thread_exit(&mut self, now: u64) {
        self.churn_until = now + CHURN_TIME;
    }

    pub(super) fn has_churn(&self, now: u64) -> bool {
        now < self.churn_until
    }

    /// Removes the threads that should get a watch, and passes each to `adopt`, which returns false if it has ended.
    /// That is all of them or, during churn, those that have lived for `min_age`. Those that are left at `deadline`
    /// stay.
    pub(super) fn hand_over(
        &mut self,
        now: u64,
        min_age: u64,
        deadline: Deadline,
        mut adopt: impl FnMut(NewThread) -> bool,
    ) {
        let min_age = if self.has_churn(now) { min_age.min(LONGEST_MIN_AGE) } else { 0 };
        let mut is_any_gone = false;
        self.all.retain_mut(|new_thread| {
            if now - new_thread.found < min_age || deadline.has_passed() {
                return true;
            }
            is_any_gone |= !adopt(*new_thread);
            false
        });
        self.sorted = self.all.len();
        if is_any_gone {
            self.note_short_thread_exit(now);
        }
    }

    /// Has `tick` sample some of them. Call right after a listing, which began at `listed`.
    pub(super) fn arm(&mut self, tick: Tick, listed: u64, sources: &'a Sources) {
        self.disarm(sources);
        let Some(our_signal) = sources.signal.get() else { return };
        let count = self.all.len();
        let (first, chosen) = (sources.random_below(count as u64) as usize, count.min(MOST_ARMED));
        let time = tick.time.saturating_sub(self.covered).min((1 + MOST_MISSED) * sources.timer_spacing());
        if sources.stops.now() >= tick.time {
            return;
        }
        for number in 0..chosen {
            let Some(slot) = self.slot_if_safe((first + number) % count, our_signal, sources) else { continue };
            let is_newborn =
                timers::cpu_time(slot.tid()).is_some_and(|cpu| cpu < USUAL_STARTUP_CPU_TIME + (tick.time - listed));
            let weight = time * count as u64 / chosen as u64 * if is_newborn { 2 } else { 1 };
            let (serial, timer) = (slot.serial(), sources.arm_once(slot, weight));
            self.armed[number] = timer.map(|_timer| Armed { slot, serial, _timer });
        }
        if sources.stops.now() < tick.time {
            self.covered = tick.time;
        }
    }

    /// The slot of the thread at `index`, if that is running, passes the thread filter and does not block our signal.
    fn slot_if_safe(&mut self, index: usize, our_signal: c_int, sources: &Sources) -> Option<&'static Slot> {
        let new_thread = &mut self.all[index];
        let stat = TaskFile::open(new_thread.tid, "stat").and_then(|file| file.stat()).ok()?;
        if !stat.is_runnable || stat.is_exiting || stat.name.starts_with(OUR_PREFIX.as_bytes()) {
            return None;
        }
        // If the thread blocks our signal, that would stay pending, and later interrupt a call such as `ppoll` that
        // unblocks it.
        let blocks_signal = stat.blocked_signals & signal::bit(our_signal) != 0;
        if blocks_signal && timers::cpu_time(new_thread.tid)? <= STARTUP_CPU_TIME {
            return None;
        }
        new_thread.has_blocked_signal |= blocks_signal;
        self.tried = self.tried.map(|count| count * DECAY);
        self.tried[usize::from(new_thread.has_blocked_signal)] += 1.0;
        if new_thread.has_blocked_signal {
            return None;
        }
        let slot = registry::watch(new_thread.tid)?;
        sources.session.threads.admits_thread(&slot.identity_or_named(&stat.name)).then_some(slot)
    }

    pub(super) fn is_any_armed(&self) -> bool {
        self.armed.iter().any(Option::is_some)
    }

    /// The share of recently tried threads that block our signal, in thousandths.
    pub(super) fn signal_blocking_share(&self) -> u64 {
        (1000.0 * self.tried[1] / (self.tried[0] + self.tried[1]).max(1.0)) as u64
    }

    pub(super) fn disarm(&mut self, sources: &Sources) {
        for armed in self.armed.iter_mut().filter_map(Option::take) {
            sources.survey_sandbox();
            registry::unwatch(armed.slot, armed.serial);
        }
    }

    pub(super) fn clear(&mut self, sources: &Sources) {
        self.disarm(sources);
        self.all.clear();
        self.sorted = 0;
    }
}
