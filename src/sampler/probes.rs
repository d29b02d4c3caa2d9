//! Shares a few [`Probe`]s among the threads that only the ticks sample, so that their cost has a bound.
//!
//! Only time on a CPU can be biased, so a stack is read only if its thread is running, or was until a moment ago.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use super::lockstep::{Check, Probe};
use super::schedule::Tick;
use super::sources::Sources;
use super::watch::Watch;
use crate::os::{process, timers};
use crate::stack::RemoteStack;

const PROBES: usize = 16;
/// In one round, how many are tried, and how many of those may find their thread running.
const MOST_TRIED: usize = 8;
const MOST_READ: usize = 4;
/// A probe moves on after this long, even if its thread has run too little for a result.
const LONGEST_ASSIGNMENT: u64 = 60_000_000_000;
/// The time that a thread loses when the sampler takes its CPU for a round.
const ROUND_TIME: u64 = 100_000;

/// A probe that is assigned to a thread.
struct Assigned {
    tid: u32,
    since: u64,
    /// The time and the thread's CPU clock, when it was last tried.
    tried: (u64, u64),
    /// `None` until a tick has come near.
    probe: Option<Probe>,
    /// The probe's progress when its result was last recorded.
    recorded_progress: u32,
}

#[derive(Default)]
pub(super) struct Probes([Option<Assigned>; PROBES]);

impl Probes {
    pub(super) fn are_in_use(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    /// Takes the probes from threads that are done with them, and gives each free one to the busy thread that has gone
    /// longest without. `watches` are in order of tid, here and below.
    pub(super) fn assign(&mut self, watches: &mut [Watch], now: u64, sources: &Sources) {
        for place in &mut self.0 {
            if let Some(assigned) = place
                && index_of(assigned.tid, watches).is_none_or(|at| assigned.is_done(&mut watches[at], now, sources))
            {
                *place = None;
            }
        }
        while let Some(free) = self.0.iter().position(Option::is_none) {
            let has_none = |watch: &&Watch| self.0.iter().flatten().all(|assigned| assigned.tid != watch.tid);
            let wanting = watches.iter().filter(|watch| watch.is_busy_on_ticks_alone(now)).filter(has_none);
            let Some(watch) = wanting.min_by_key(|watch| watch.probed) else { return };
            self.0[free] =
                Some(Assigned { tid: watch.tid, since: now, tried: (0, 0), probe: None, recorded_progress: 0 });
        }
    }

    /// Takes a reading with some of the probes. `tick` is the tick that this round was timed for, or `None` if the
    /// round came at a random time.
    pub(super) fn read(&mut self, tick: Option<Tick>, watches: &[Watch], stack: &mut RemoteStack, sources: &Sources) {
        let (later, earlier) = self.0.split_at_mut(sources.random_below(PROBES as u64) as usize);
        let mut all = earlier.iter_mut().chain(later).flatten();
        let mut chosen = [(); MOST_TRIED]
            .map(|()| all.find_map(|assigned| Some((&watches[index_of(assigned.tid, watches)?], assigned))));
        let (began, mut left) = (sources.stops.now(), MOST_READ);
        for is_after_nap in [false, true] {
            for place in &mut chosen {
                let now = sources.stops.now();
                if left == 0 || now - began > 4 * ROUND_TIME || tick.is_some_and(|tick| !tick.is_near(now)) {
                    return;
                }
                if let Some((watch, assigned)) = place.take_if(|(_, assigned)| assigned.is_running(now)) {
                    assigned.read(tick.map(|tick| tick.time as i64 - now as i64), watch, stack);
                    left -= 1;
                }
            }
            if is_after_nap || !chosen.iter().flatten().any(|(watch, _)| watch.was_runnable()) {
                return;
            }
            // A thread that shares the sampler's CPU can run only while the sampler sleeps.
            process::wait(&AtomicU32::new(0), 0, Duration::from_micros(1));
        }
    }

    /// Records the result so far on a thread, if it has a probe.
    pub(super) fn record_result(&mut self, watch: &Watch, sources: &Sources) {
        self.0
            .iter_mut()
            .flatten()
            .filter(|assigned| assigned.tid == watch.tid)
            .for_each(|assigned| assigned.record_result(watch, sources));
    }
}

fn index_of(tid: u32, watches: &[Watch]) -> Option<usize> {
    watches.binary_search_by_key(&tid, |watch| watch.tid).ok()
}

impl Assigned {
    fn is_running(&mut self, now: u64) -> bool {
        let Some(cpu) = timers::cpu_time(self.tid) else { return false };
        let before = std::mem::replace(&mut self.tried, (now, cpu));
        let has_run_throughout = cpu > before.1 && cpu - before.1 + ROUND_TIME >= now - before.0;
        has_run_throughout || timers::cpu_time(self.tid) != Some(cpu)
    }

    fn read(&mut self, lead: Option<i64>, watch: &Watch, stack: &mut RemoteStack) {
        match &mut self.probe {
            Some(probe) => probe.read(lead, stack),
            None if lead.is_some() => self.probe = Probe::new(watch.last_sp(), stack),
            None => {}
        }
    }

    /// Whether the probe should move to another thread. Also records its result now and then, in case the program
    /// crashes.
    fn is_done(&mut self, watch: &mut Watch, now: u64, sources: &Sources) -> bool {
        let progress = self.probe.as_ref().map_or(0, Probe::progress);
        let is_done =
            progress >= Probe::ENOUGH || now - self.since > LONGEST_ASSIGNMENT || !watch.is_busy_on_ticks_alone(now);
        if is_done || progress >= self.recorded_progress + 32 {
            self.record_result(watch, sources);
        }
        if is_done {
            watch.end_probe();
        }
        is_done
    }

    fn record_result(&mut self, watch: &Watch, sources: &Sources) {
        if let Some(probe) = &self.probe {
            self.recorded_progress = probe.progress();
            watch.record_bias(Check::Probe, watch.probed, probe.biased_share(), sources);
        }
    }
}
