//! Shares a few [`Probe`]s among the threads that only the ticks sample, so that their cost has a bound.

use super::lockstep::Probe;
use super::schedule::Tick;
use super::sources::Sources;
use super::watch::Watch;
use crate::os::timers;
use crate::stack::RemoteStack;

const PROBES: usize = 16;
/// In one round, how many are tried, and how many of those may find their thread running.
const MOST_TRIED: usize = 8;
const MOST_READ: usize = 4;
/// A probe moves on after this long, even if its thread has run too little for a verdict.
const LONGEST: u64 = 60_000_000_000;

struct Assigned {
    tid: u32,
    since: u64,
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

    /// Gives each free probe to the busy thread that has gone longest without one.
    pub(super) fn assign(&mut self, watches: &[Watch], now: u64) {
        while let Some(free) = self.0.iter().position(Option::is_none) {
            let has_none = |watch: &&Watch| self.0.iter().flatten().all(|assigned| assigned.tid != watch.tid);
            let wanting = watches.iter().filter(|watch| watch.is_busy_on_ticks_alone(now)).filter(has_none);
            let Some(watch) = wanting.min_by_key(|watch| watch.probed) else { return };
            self.0[free] = Some(Assigned { tid: watch.tid, since: now, probe: None, told: 0 });
        }
    }

    /// `tick` is the one that this round was aimed at; without one, the round has come at random.
    pub(super) fn read(
        &mut self,
        tick: Option<Tick>,
        watches: &mut [Watch],
        stack: &mut RemoteStack,
        sources: &Sources,
    ) {
        let (later, earlier) = self.0.split_at_mut(sources.random_below(PROBES as u64) as usize);
        let mut read = 0;
        for place in earlier.iter_mut().chain(later).filter(|place| place.is_some()).take(MOST_TRIED) {
            let Some(assigned) = place else { continue };
            let Ok(index) = watches.binary_search_by_key(&assigned.tid, |watch| watch.tid) else {
                *place = None;
                continue;
            };
            let (watch, now) = (&mut watches[index], sources.stops.now());
            if read < MOST_READ && tick.is_none_or(|tick| tick.is_near(now)) {
                read += usize::from(assigned.read(tick.is_some(), watch, stack));
            }
            let is_done = assigned.probe.as_ref().is_some_and(Probe::is_done)
                || now - assigned.since > LONGEST
                || !watch.is_busy_on_ticks_alone(now);
            // Early verdicts serve a recording that ends in a crash.
            if is_done || assigned.probe.as_ref().is_some_and(|probe| probe.progress() >= assigned.told + 32) {
                assigned.tell(watch, sources);
            }
            if is_done {
                watch.end_probe();
                *place = None;
            }
        }
    }

    /// Records the verdict so far on a thread, if it has a probe.
    pub(super) fn tell(&mut self, watch: &Watch, sources: &Sources) {
        self.0.iter_mut().flatten().filter(|one| one.tid == watch.tid).for_each(|one| one.tell(watch, sources));
    }
}

impl Assigned {
    /// Only time on a CPU is in question, so it returns false unless the thread is on one now.
    fn read(&mut self, is_at_tick: bool, watch: &Watch, stack: &mut RemoteStack) -> bool {
        let [cpu, later] = [(); 2].map(|()| timers::cpu_time(self.tid));
        match &mut self.probe {
            _ if cpu == later => return false,
            Some(probe) => probe.read(is_at_tick, stack),
            None if is_at_tick => self.probe = Probe::new(watch.last_sp(), stack),
            None => {}
        }
        true
    }

    fn tell(&mut self, watch: &Watch, sources: &Sources) {
        if let Some(probe) = &self.probe {
            self.told = probe.progress();
            watch.doubt_samples(watch.probed, probe.doubt(), sources);
        }
    }
}
