//! Keeps a [`Watch`] on each thread of the process that lasts long enough for one.

use super::books::{Books, Clocks};
use super::probes::Probes;
use super::report::{Source, Warning};
use super::respite;
use super::schedule::Tick;
use super::sources::Sources;
use super::strangers::Strangers;
use super::watch::{Look, Watch};
use crate::os::mapped_vec::MappedVec;
use crate::os::procfs::Tasks;
use crate::os::{thread, timers};
use crate::stack::RemoteStack;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) now: u64,
    /// A look that is due within this time is not left for the next round.
    pub(super) slack: u64,
    pub(super) someone_woke: bool,
    /// The recording is about to be read, so every thread's time is booked.
    pub(super) is_thorough: bool,
}

/// What the threads that are no longer watched have added up to.
#[derive(Default)]
struct Past {
    samples: u64,
    booked_cpu: u64,
    clocks: Clocks,
}

pub(super) struct Roster<'a> {
    sources: &'a Sources<'a>,
    tasks: Tasks,
    stack: RemoteStack,
    /// In order of tid.
    watches: MappedVec<Watch<'a>>,
    strangers: Strangers<'a>,
    probes: Probes,
    books: Books,
    /// When the threads were last listed, and the earliest time to list them again.
    listed: Option<u64>,
    next_listing: u64,
    /// When the number of threads last changed.
    changed: u64,
    /// When the probes last had a chance to read.
    probed: u64,
    past: Past,
    /// When the source and its rate were last worked out, and what was last said of them.
    reported: (u64, Option<Source>, f64),
}

impl<'a> Roster<'a> {
    pub(super) fn new(sources: &'a Sources<'a>) -> Self {
        let stack = RemoteStack::new(sources.has_own_table);
        if sources.settings.is_wall && !stack.can_read() {
            sources.warn(Warning::MemoryUnreadable);
        }
        Self {
            sources,
            tasks: Tasks::new(sources.has_own_table),
            stack,
            watches: MappedVec::default(),
            strangers: Strangers::default(),
            probes: Probes::default(),
            books: Books::default(),
            listed: None,
            next_listing: 0,
            changed: 0,
            probed: 0,
            past: Past::default(),
            reported: (0, None, 0.0),
        }
    }

    /// The first part of a round, which has to be done before `tick` if there is one.
    pub(super) fn glance(&mut self, now: u64, tick: Option<Tick>, is_thorough: bool) {
        self.sources.begin_round();
        if is_thorough {
            self.next_listing = 0;
        }
        if self.sources.has_lost_signal() {
            self.strangers.disarm(self.sources);
            self.watches.iter_mut().for_each(|watch| watch.disarm(self.sources));
        }
        // A thread that has ended unnoticed hides a new one from the count, but only until its next look.
        let has_same_count = self.strangers.count() == 0 && self.tasks.count() == Some(self.watches.len() + 1);
        if !has_same_count {
            self.changed = now;
        }
        // Where threads follow each other closely, each would be hidden so at first. Then a tick gets a listing anyway.
        let is_unchanged = has_same_count && (tick.is_none() || now - self.changed > SECOND / 10);
        // A tick does not come again, so its listing may be paid for afterwards.
        let is_listed = is_unchanged || now + if tick.is_some() { 4 * MS } else { 0 } >= self.next_listing;
        if is_unchanged {
            self.listed = self.listed.map(|_| now);
        } else if is_listed {
            self.list(now);
        }
        match tick.filter(|_| is_listed && self.strangers.are_dying_young(now)) {
            Some(tick) => self.strangers.arm(tick, now, self.sources),
            None if !self.strangers.are_dying_young(now) => self.strangers.disarm(self.sources),
            None => {}
        }
    }

    /// Whether this round's glance tells how long before a tick to wake. One that has threads to arm takes the longest,
    /// so where those are rare, the others would make it late every time.
    pub(super) fn sets_the_lead(&self, now: u64) -> bool {
        self.strangers.is_any_armed() || !self.strangers.are_dying_young(now)
    }

    pub(super) fn probe(&mut self, now: u64, tick: Option<Tick>) {
        // However many rounds there are between ticks, the probes need only about as many as at them.
        let since_last = now - std::mem::replace(&mut self.probed, now);
        let is_chosen = || tick.is_some() || self.sources.random_below(self.sources.timer_spacing()) < since_last;
        if self.probes.are_in_use() && is_chosen() {
            self.probes.read(tick, &self.watches, &mut self.stack, self.sources);
        }
    }

    /// The rest of a round. Returns when the next is needed.
    pub(super) fn look(&mut self, round: Round) -> u64 {
        let Round { now, is_thorough, .. } = round;
        self.adopt(now, if is_thorough { 0 } else { self.sources.settings.period() });
        // A look costs a microsecond, so the more threads there are, the longer the idle ones are left alone.
        let count = self.watches.len() as u64;
        let longest_doze = (count * MS).clamp(4 * MS, 32 * MS).max(count * 64_000).max(self.sources.settings.period());
        let (name_every, are_dying_young) = (SECOND.max(count * 100 * MS), self.strangers.are_dying_young(now));
        let look = Look { longest_doze, name_every, are_dying_young, is_thorough };
        let Self { sources, stack, past, strangers, probes, .. } = self;
        self.watches.retain_mut(|watch| {
            if sources.shared.orders.is_abandoned() {
                return false;
            }
            let is_due = is_thorough || watch.due <= now + round.slack || (round.someone_woke && watch.has_woken());
            let is_gone = is_due && watch.look(look, sources, stack).is_err();
            if is_gone || is_thorough {
                probes.tell(watch, sources);
            }
            if is_gone {
                if watch.is_short() {
                    strangers.note_young_death(now);
                }
                past.retire(watch, sources);
            }
            !is_gone
        });

        if is_thorough || now - self.reported.0 >= SECOND / 10 {
            self.balance(now);
            self.probes.assign(&mut self.watches, now, self.sources);
            self.report(now, false);
            self.sources.shield_handlers();
            self.sources.survey_sandbox();
        }
        self.watches.iter().map(|watch| watch.due).fold(now + respite(now - self.changed), u64::min)
    }

    /// Every how many ticks a round should come just before one, if at all.
    pub(super) fn ticks_wanted(&self, now: u64) -> Option<u64> {
        let spacing = self.sources.timer_spacing() / self.sources.shared.tick?;
        if self.strangers.are_dying_young(now) {
            return Some(spacing);
        }
        // The rounds in between come at random.
        self.probes.are_in_use().then_some(2 * spacing)
    }

    fn list(&mut self, now: u64) {
        // Not the wall clock, or being preempted here would hide new threads for long.
        let spent = || timers::cpu_time(thread::tid()).unwrap_or(0);
        let (before, ours, mut has_room) = (spent(), thread::tid(), true);
        let listing = self.tasks.for_each(|tid| {
            if tid != ours && self.watches.binary_search_by_key(&tid, |watch| watch.tid).is_err() {
                has_room &= self.strangers.list(tid, now, self.listed);
            }
        });
        self.strangers.end_listing(now);
        // Listing takes long with many threads, and gets at most a twentieth of our time.
        self.next_listing = self.next_listing.max(now) + spent().saturating_sub(before).min(SECOND / 500) * 20;
        self.listed = Some(now);
        if listing.is_err() {
            self.sources.warn(Warning::Unlisted);
        }
        if !has_room {
            self.sources.warn(Warning::OutOfMemory);
        }
    }

    fn adopt(&mut self, now: u64, probation: u64) {
        if self.sources.shared.orders.is_abandoned() {
            return;
        }
        let Self { sources, watches, strangers, .. } = self;
        let before = watches.len();
        strangers.hand_over(now, probation, |stranger| {
            let Some(watch) = Watch::new(stranger, sources) else { return false };
            if !watches.push(watch) {
                sources.warn(Warning::OutOfMemory);
            }
            true
        });
        if watches.len() != before {
            watches.sort_unstable_by_key(|watch| watch.tid);
        }
    }

    /// Books every thread's time, and releases all timers and descriptors.
    pub(super) fn dismiss(&mut self, is_for_good: bool) {
        let now = self.sources.stops.now();
        if self.listed.is_some() {
            self.glance(now, None, true);
            self.look(Round { now, slack: 0, someone_woke: false, is_thorough: true });
        }
        self.strangers.clear(self.sources);
        if is_for_good {
            self.watches.iter_mut().for_each(Watch::leave_waiting);
        }
        self.watches.iter_mut().for_each(|watch| self.past.retire(watch, self.sources));
        self.watches.clear();
        self.books.pause();
        (self.listed, self.next_listing, self.probes) = (None, 0, Probes::default());
        self.report(now, true);
    }

    fn balance(&mut self, now: u64) {
        let clocks = self.watches.iter().fold(self.past.clocks, |sum, watch| watch.add_clock_to(sum));
        self.books.balance(now, clocks, self.strangers.deaf_share(), self.sources);
    }

    fn report(&mut self, now: u64, is_final: bool) {
        let past = (self.past.samples, self.past.booked_cpu);
        let (samples, cpu) =
            self.watches.iter().fold(past, |sum, watch| (sum.0 + watch.samples(), sum.1 + watch.booked_cpu));
        let (source, shortest) = self.sources.source();
        // Until there is enough to measure, what the source can give.
        let rate =
            if cpu / 32 > shortest { samples as f64 / cpu as f64 } else { 1.0 / shortest as f64 } * SECOND as f64;
        let is_new = Some(source) != self.reported.1;
        self.reported.0 = now;
        if is_new || (rate - self.reported.2).abs() > if is_final { 0.5 } else { rate / 16.0 } {
            self.reported = (now, Some(source), rate);
            // Rounded by hand, as `round` may be a call to the C library.
            self.sources.shared.report.set_source(self.sources.session, source, (rate + 0.5) as u64, is_new);
        }
    }
}

impl Past {
    fn retire(&mut self, watch: &mut Watch, sources: &Sources) {
        self.samples += watch.samples();
        watch.finish(sources);
        self.booked_cpu += watch.booked_cpu;
        self.clocks = watch.add_clock_to(self.clocks);
    }
}
