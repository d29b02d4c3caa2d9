//! Samples threads that end too soon to be worth a [`Watch`](super::watch::Watch).
//!
//! A CPU timer fires only on a tick, so it need only exist during one. While threads die young, the sampler lists them
//! just before each tick, and gives some of the new ones a timer that fires once. Each such sample stands for a tick's
//! worth of all their time. The threads themselves do nothing, so starting one costs what it did, and none makes a call
//! that its sandbox may forbid.
//!
//! A thread that is born between the listing and the tick is missed, so no sample shows how threads begin. The youngest
//! that are listed are the likeliest to be doing the same, and their samples stand for that time too.

use std::ffi::c_int;

use super::BIRTH;
use super::schedule::Tick;
use super::sources::{Rationed, Sources};
use super::timer::SlotTimer;
use crate::os::mapped_vec::MappedVec;
use crate::os::procfs::TaskFile;
use crate::os::{signal, thread, timers};
use crate::thread::{Slot, registry};

/// The longest that a thread has to last before it gets a watch.
const LONGEST_PROBATION: u64 = 8_000_000;
/// A thread *dies young* if it ends with little CPU time. For this long after that, more are expected to.
const CHURN: u64 = 2_000_000_000;
/// How many get a timer for one tick. Each takes some 20 µs, and the tick does not wait.
const MOST_ARMED: usize = 4;
/// How many ticks that the sampler has missed a sample may stand for, beside its own.
const MOST_MISSED: u64 = 3;
/// The CPU time after which most threads have unblocked their signals.
const USUAL_BIRTH: u64 = 50_000;
/// What each new finding leaves of the earlier ones.
const FADING: f64 = 0.98;

#[derive(Clone, Copy)]
pub(super) struct Stranger {
    pub(super) tid: u32,
    pub(super) found: u64,
    /// When it was last known not to exist, unless it is older than the recording.
    pub(super) unseen_since: Option<u64>,
    /// It has been seen to block our signal by its own choice.
    pub(super) was_deaf: bool,
    is_listed: bool,
}

struct Armed<'a> {
    slot: &'static Slot,
    serial: u32,
    _timer: Rationed<'a, SlotTimer>,
}

/// The threads that have been listed, and have no watch.
#[derive(Default)]
pub(super) struct Strangers<'a> {
    /// In order of tid, but for those that the present listing has added.
    all: MappedVec<Stranger>,
    sorted: usize,
    churn_until: u64,
    armed: [Option<Armed<'a>>; MOST_ARMED],
    /// The time of the last tick that they were armed for.
    covered: u64,
    /// How many have lately been found to take our signal, and to block it.
    tried: [f64; 2],
}

impl<'a> Strangers<'a> {
    /// Returns false if there is no memory for it.
    pub(super) fn list(&mut self, tid: u32, now: u64, unseen_since: Option<u64>) -> bool {
        match self.all[..self.sorted].binary_search_by_key(&tid, |stranger| stranger.tid) {
            Ok(known) => self.all[known].is_listed = true,
            Err(_) => {
                return self.all.push(Stranger { tid, found: now, unseen_since, was_deaf: false, is_listed: true });
            }
        }
        true
    }

    /// Forgets those that have not been listed since the last call.
    pub(super) fn end_listing(&mut self, now: u64) {
        if self.all.iter().any(|stranger| !stranger.is_listed) {
            self.note_young_death(now);
        }
        self.all.retain_mut(|stranger| std::mem::take(&mut stranger.is_listed));
        self.all.sort_unstable_by_key(|stranger| stranger.tid);
        self.sorted = self.all.len();
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn note_young_death(&mut self, now: u64) {
        self.churn_until = now + CHURN;
    }

    pub(super) fn are_dying_young(&self, now: u64) -> bool {
        now < self.churn_until
    }

    /// Passes on those that should get a watch: all, or while threads die young, those that have lasted for `probation`.
    pub(super) fn hand_over(&mut self, now: u64, probation: u64, mut adopt: impl FnMut(Stranger) -> bool) {
        let (probation, mut is_any_gone) =
            (if self.are_dying_young(now) { probation.min(LONGEST_PROBATION) } else { 0 }, false);
        self.all.retain_mut(|stranger| {
            let is_ready = now - stranger.found >= probation;
            is_any_gone |= is_ready && !adopt(*stranger);
            !is_ready
        });
        self.sorted = self.all.len();
        if is_any_gone {
            self.note_young_death(now);
        }
    }

    /// Has `tick` sample some of them. Call right after a listing, which began at `listed`.
    pub(super) fn arm(&mut self, tick: Tick, listed: u64, sources: &'a Sources) {
        self.disarm(sources);
        let Some(ours) = sources.signal.get() else { return };
        let count = self.all.len();
        let (first, chosen) = (sources.random_below(count as u64) as usize, count.min(MOST_ARMED));
        let time = tick.time.saturating_sub(self.covered).min((1 + MOST_MISSED) * sources.timer_spacing());
        if sources.stops.now() >= tick.time {
            return;
        }
        for number in 0..chosen {
            let Some(slot) = self.slot_if_safe((first + number) % count, ours, sources) else { continue };
            let is_newborn = timers::cpu_time(slot.tid()).is_some_and(|cpu| cpu < USUAL_BIRTH + (tick.time - listed));
            let weight = time * count as u64 / chosen as u64 * if is_newborn { 2 } else { 1 };
            let (serial, timer) = (slot.serial(), sources.arm_once(slot, weight));
            self.armed[number] = timer.map(|_timer| Armed { slot, serial, _timer });
        }
        if sources.stops.now() < tick.time {
            self.covered = tick.time;
        }
    }

    /// `None` unless that stranger is running, wanted, and takes our signal.
    fn slot_if_safe(&mut self, index: usize, ours: c_int, sources: &Sources) -> Option<&'static Slot> {
        let stranger = &mut self.all[index];
        let stat = TaskFile::open(stranger.tid, "stat").and_then(|file| file.stat()).ok()?;
        if !stat.is_runnable || stat.is_exiting || stat.name.starts_with(thread::OUR_PREFIX.as_bytes()) {
            return None;
        }
        // Our signal would wait for a thread that blocks it to let it into a `ppoll`.
        let is_deaf = stat.blocked_signals & signal::bit(ours) != 0;
        if is_deaf && timers::cpu_time(stranger.tid)? <= BIRTH {
            return None;
        }
        stranger.was_deaf |= is_deaf;
        self.tried = self.tried.map(|count| count * FADING);
        self.tried[usize::from(stranger.was_deaf)] += 1.0;
        let slot = Some(stranger.tid).filter(|_| !stranger.was_deaf).and_then(registry::watch)?;
        sources.session.threads.admits_thread(&slot.identity_or_named(&stat.name)).then_some(slot)
    }

    pub(super) fn is_any_armed(&self) -> bool {
        self.armed.iter().any(Option::is_some)
    }

    /// In thousandths.
    pub(super) fn deaf_share(&self) -> u64 {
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
