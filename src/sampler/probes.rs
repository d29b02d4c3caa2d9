//! Shares a few [`Probe`]s among the threads that only the ticks sample, so that their cost has a bound.
//!
//! Only time on a CPU is in question, so a stack is read only if its thread is on one, or was until a moment ago.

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
/// A probe moves on after this long, even if its thread has run too little for a verdict.
const LONGEST: u64 = 60_000_000_000;
/// What a thread loses when the sampler takes its CPU for a round.
const MOMENT: u64 = 100_000;

struct Assigned {
    tid: u32,
    since: u64,
    /// The time and the thread's CPU clock, when it was last tried.
    tried: (u64, u64),
    /// `None` until a tick has come near.
    probe: Option<Probe>,
    /// Its progress when its verdict was last recorded.
    told: u32,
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
            place
                .take_if(|one| index_of(one.tid, watches).is_none_or(|at| one.is_done(&mut watches[at], now, sources)));
        }
        while let Some(free) = self.0.iter().position(Option::is_none) {
            let has_none = |watch: &&Watch| self.0.iter().flatten().all(|assigned| assigned.tid != watch.tid);
            let wanting = watches.iter().filter(|watch| watch.is_busy_on_ticks_alone(now)).filter(has_none);
            let Some(watch) = wanting.min_by_key(|watch| watch.probed) else { return };
            self.0[free] = Some(Assigned { tid: watch.tid, since: now, tried: (0, 0), probe: None, told: 0 });
        }
    }

    /// `tick` is the one that this round was aimed at; without one, the round has come at random.
    pub(super) fn read(&mut self, tick: Option<Tick>, watches: &[Watch], stack: &mut RemoteStack, sources: &Sources) {
        let (later, earlier) = self.0.split_at_mut(sources.random_below(PROBES as u64) as usize);
        let mut all = earlier.iter_mut().chain(later).flatten();
        let mut chosen =
            [(); MOST_TRIED].map(|()| all.find_map(|one| Some((&watches[index_of(one.tid, watches)?], one))));
        let (began, mut left) = (sources.stops.now(), MOST_READ);
        for is_after_nap in [false, true] {
            for place in &mut chosen {
                let now = sources.stops.now();
                if left == 0 || now - began > 4 * MOMENT || tick.is_some_and(|tick| !tick.is_near(now)) {
                    return;
                }
                if let Some((watch, one)) = place.take_if(|(_, one)| one.is_running(now)) {
                    one.read(tick.map(|tick| tick.time as i64 - now as i64), watch, stack);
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

    /// Records the verdict so far on a thread, if it has a probe.
    pub(super) fn tell(&mut self, watch: &Watch, sources: &Sources) {
        self.0.iter_mut().flatten().filter(|one| one.tid == watch.tid).for_each(|one| one.tell(watch, sources));
    }
}

fn index_of(tid: u32, watches: &[Watch]) -> Option<usize> {
    watches.binary_search_by_key(&tid, |watch| watch.tid).ok()
}

impl Assigned {
    fn is_running(&mut self, now: u64) -> bool {
        let Some(cpu) = timers::cpu_time(self.tid) else { return false };
        let before = std::mem::replace(&mut self.tried, (now, cpu));
        let has_run_throughout = cpu > before.1 && cpu - before.1 + MOMENT >= now - before.0;
        has_run_throughout || timers::cpu_time(self.tid) != Some(cpu)
    }

    fn read(&mut self, lead: Option<i64>, watch: &Watch, stack: &mut RemoteStack) {
        match &mut self.probe {
            Some(probe) => probe.read(lead, stack),
            None if lead.is_some() => self.probe = Probe::new(watch.last_sp(), stack),
            None => {}
        }
    }

    /// It also records a verdict now and then, for a recording that ends in a crash.
    fn is_done(&mut self, watch: &mut Watch, now: u64, sources: &Sources) -> bool {
        let progress = self.probe.as_ref().map_or(0, Probe::progress);
        let is_done = progress >= Probe::ENOUGH || now - self.since > LONGEST || !watch.is_busy_on_ticks_alone(now);
        if is_done || progress >= self.told + 32 {
            self.tell(watch, sources);
        }
        if is_done {
            watch.end_probe();
        }
        is_done
    }

    fn tell(&mut self, watch: &Watch, sources: &Sources) {
        if let Some(probe) = &self.probe {
            self.told = probe.progress();
            watch.doubt_samples(Check::Probe, watch.probed, probe.doubt(), sources);
        }
    }
}
