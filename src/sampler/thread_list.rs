//! Finds the process's threads, and keeps a [`Watch`] on each that lives long enough to be worth one.

use super::cpu_balance::{Clocks, CpuBalance, Reading};
use super::cpu_budget::{CpuBudget, Deadline, own_cpu_time};
use super::new_threads::NewThreads;
use super::probes::Probes;
use super::report::{Source, Warning};
use super::schedule::Tick;
use super::sources::Sources;
use super::watch::{Look, Watch};
use crate::os::mapped_vec::MappedVec;
use crate::os::procfs::Tasks;
use crate::os::thread;
use crate::stack::RemoteStack;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
/// For this long, a light flush looks at every thread.
const LIGHT_FLUSH: u64 = 3 * MS;

#[derive(Clone, Copy)]
pub(super) struct Round {
    pub(super) now: u64,
    /// A look that is due within this time is not left for the next round.
    pub(super) slack: u64,
    /// Whether a dozing thread has reported that it runs again.
    pub(super) someone_woke: bool,
    pub(super) flush: Flush,
}

/// A *flush* is a round that records the threads' pending time, because the recording is about to be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flush {
    No,
    /// A frugal sampler's. It may leave out threads that have hardly run, whose time a later slice then covers.
    Light,
    Thorough,
}

/// Which threads get a look. Each kind of turn goes round all of them by itself.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Busy,
    Any,
}

/// The totals of the threads that are no longer watched.
#[derive(Default)]
struct RetiredTotals {
    samples: u64,
    recorded_cpu: u64,
    clocks: Clocks,
}

/// All threads that the sampler knows.
pub(super) struct ThreadList<'a> {
    sources: &'a Sources<'a>,
    tasks: Tasks,
    stack: RemoteStack,
    /// In order of tid.
    watches: MappedVec<Watch<'a>>,
    /// For each [`Turn`], the index of the watch that it begins with.
    next_in_turn: [usize; 2],
    /// Only a frugal sampler has one.
    budget: Option<CpuBudget>,
    new_threads: NewThreads<'a>,
    probes: Probes,
    cpu_balance: CpuBalance,
    /// When the threads were last listed, and the earliest time to list them again.
    listed: Option<u64>,
    next_listing: u64,
    /// When the number of threads last changed.
    changed: u64,
    /// When the probes last had a chance to read.
    probed: u64,
    retired: RetiredTotals,
    /// When the source and its rate were last worked out, and the values that were last reported.
    reported: (u64, Option<Source>, f64),
}

impl<'a> ThreadList<'a> {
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
            next_in_turn: [0; 2],
            budget: sources.settings.is_frugal.then(|| CpuBudget::new(sources.stops.now())),
            new_threads: NewThreads::default(),
            probes: Probes::default(),
            cpu_balance: CpuBalance::default(),
            listed: None,
            next_listing: 0,
            changed: 0,
            probed: 0,
            retired: RetiredTotals::default(),
            reported: (0, None, 0.0),
        }
    }

    /// The first part of a round: lists the threads if they may have changed, and arms some new ones. It has to finish
    /// before `tick`, if there is one.
    pub(super) fn discover(&mut self, now: u64, tick: Option<Tick>, is_flush: bool) {
        self.sources.begin_round();
        if is_flush {
            self.next_listing = 0;
        }
        if self.sources.has_lost_signal() {
            self.new_threads.disarm(self.sources);
            self.watches.iter_mut().for_each(|watch| watch.disarm(self.sources));
        }
        // A thread that has ended unnoticed hides a new one from the count, but only until its next look.
        let has_same_count = self.new_threads.count() == 0 && self.tasks.count() == Some(self.watches.len() + 1);
        if !has_same_count {
            self.changed = now;
        }
        // If threads start and end in quick succession, the count hides each new one at first. So shortly after a
        // change, a round before a tick lists the threads even if the count is the same.
        let is_unchanged = has_same_count && (tick.is_none() || now - self.changed > SECOND / 10);
        // A missed tick cannot be made up for, so a round before one may list the threads 4 ms ahead of the rate limit.
        let is_listed = is_unchanged || now + if tick.is_some() { 4 * MS } else { 0 } >= self.next_listing;
        if is_unchanged {
            self.listed = self.listed.map(|_| now);
        } else if is_listed {
            self.list(now);
        }
        if !self.new_threads.has_churn(now) {
            self.new_threads.disarm(self.sources);
        } else if is_listed && let Some(tick) = tick {
            self.new_threads.arm(tick, now, self.sources);
        }
    }

    /// Whether this round's duration should adjust how long before a tick the sampler wakes. Rounds that arm threads
    /// take the longest. If they are rare and the others counted too, they would be late every time.
    pub(super) fn should_adapt_lead(&self, now: u64) -> bool {
        self.new_threads.is_any_armed() || !self.new_threads.has_churn(now)
    }

    pub(super) fn probe(&mut self, now: u64, tick: Option<Tick>) {
        // However many rounds there are between ticks, the probes need only about as many as at them.
        let since_last = now - std::mem::replace(&mut self.probed, now);
        let is_chosen = || tick.is_some() || self.sources.random_below(self.sources.timer_spacing()) < since_last;
        if self.probes.are_in_use() && is_chosen() {
            self.probes.read(tick, &self.watches, &mut self.stack, self.sources);
        }
    }

    /// The rest of a round: looks at each thread that is due. Returns when the next round is needed.
    pub(super) fn look(&mut self, round: Round) -> u64 {
        let (Round { now, flush, .. }, settings) = (round, self.sources.settings);
        self.watch_new_threads(now, flush);
        // A look costs a microsecond, so the more threads there are, the longer the idle ones are left alone.
        let count = self.watches.len() as u64;
        let shortest_limit = settings.longest_polling_delay().max(settings.period());
        let longest_doze = (count * MS).min(32 * MS).max(count * 64_000).max(shortest_limit);
        let (name_every, has_churn) = (SECOND.max(count * 100 * MS), self.new_threads.has_churn(now));
        let look = Look { longest_doze, name_every, has_churn, flush };
        match self.budget.as_ref().map(CpuBudget::time_for_looks) {
            Some(time) if flush == Flush::No => {
                // Threads that use a CPU come first, but cannot crowd the others out.
                let [halfway, end] = [time / 2, time].map(Deadline::after);
                self.look_in_turn(Turn::Busy, halfway, round, look);
                self.look_in_turn(Turn::Any, end, round, look);
            }
            Some(_) if flush == Flush::Light => self.look_in_turn(Turn::Any, Deadline::after(LIGHT_FLUSH), round, look),
            _ => self.look_in_turn(Turn::Any, Deadline::NEVER, round, look),
        }
        if self.sources.shared.requests.is_abandoned() {
            self.watches.clear();
        }
        self.watches.retain_mut(|watch| !watch.is_retired);

        if flush != Flush::No || now - self.reported.0 >= settings.time_between(SECOND / 10) {
            self.balance(now, flush);
            self.probes.assign(&mut self.watches, now, self.sources);
            self.report(now, false);
            self.sources.patch_new_handlers();
            self.sources.survey_sandbox();
        }
        self.watches.iter().map(|watch| watch.due).fold(now + settings.polling_delay(now - self.changed), u64::min)
    }

    /// Looks at the threads that are due, beginning where the last such turn has had to stop. After `deadline`, a flush
    /// goes on with those that cannot wait.
    fn look_in_turn(&mut self, turn: Turn, deadline: Deadline, round: Round, look: Look) {
        let Self { sources, watches, stack, retired, new_threads, probes, next_in_turn, .. } = self;
        let (count, is_flush, mut is_late) = (watches.len(), round.flush != Flush::No, false);
        let first = next_in_turn[turn as usize].min(count);
        for index in (first..count).chain(0..first) {
            let watch = &mut watches[index];
            if sources.shared.requests.is_abandoned() || (is_late && !is_flush) {
                return;
            }
            if watch.is_retired || (turn == Turn::Busy && !watch.is_busy) || watch.last_round == round.now {
                continue;
            }
            let is_due = if is_flush {
                !is_late || !watch.can_skip_flush(sources)
            } else {
                watch.due <= round.now + round.slack || (round.someone_woke && watch.has_woken())
            };
            if !is_due {
                continue;
            }
            watch.last_round = round.now;
            let is_gone = watch.look(look, sources, stack).is_err();
            if is_gone || is_flush {
                probes.record_result(watch, sources);
            }
            if is_gone {
                if watch.is_short() && !watch.is_ours {
                    new_threads.note_short_thread_exit(round.now);
                }
                retired.retire(watch, sources);
            }
            if !is_late && deadline.has_passed() {
                (is_late, next_in_turn[turn as usize]) = (true, index + 1);
            }
        }
    }

    /// Returns how long the sampler must rest to stay within its budget, if it has one.
    pub(super) fn pay_for_round(&mut self, now: u64) -> u64 {
        self.budget
            .as_mut()
            .map_or(0, |budget| budget.pay_for_round(now, self.watches.len(), self.sources.stops.load()))
    }

    /// Every how many ticks a round should come just before one, if at all.
    pub(super) fn ticks_wanted(&self, now: u64) -> Option<u64> {
        let spacing = self.sources.timer_spacing() / self.sources.shared.tick?;
        if self.new_threads.has_churn(now) {
            return Some(spacing);
        }
        // The rounds in between come at random.
        self.probes.are_in_use().then_some(2 * spacing)
    }

    fn list(&mut self, now: u64) {
        // The cost is measured in CPU time. By the wall clock, being preempted here would delay the next listing for
        // long.
        let (before, ours, mut has_room) = (own_cpu_time(), thread::tid(), true);
        let listing = self.tasks.for_each(|tid| {
            if tid != ours && self.watches.binary_search_by_key(&tid, |watch| watch.tid).is_err() {
                has_room &= self.new_threads.list(tid, now, self.listed);
            }
        });
        self.new_threads.end_listing(now);
        // Listing takes long with many threads. It gets at most a twentieth of our time, or a third of a budget.
        let cost = own_cpu_time().saturating_sub(before);
        let pause = if self.budget.is_some() { cost * 300 } else { cost.min(SECOND / 500) * 20 };
        self.next_listing = self.next_listing.max(now) + pause;
        self.listed = Some(now);
        if listing.is_err() {
            self.sources.warn(Warning::Unlisted);
        }
        if !has_room {
            self.sources.warn(Warning::OutOfMemory);
        }
    }

    /// Gives a watch to the new threads that are old enough for one.
    fn watch_new_threads(&mut self, now: u64, flush: Flush) {
        if self.sources.shared.requests.is_abandoned() || self.new_threads.count() == 0 {
            return;
        }
        let Self { sources, watches, new_threads, budget, .. } = self;
        let (before, min_age) = (watches.len(), if flush == Flush::No { sources.settings.period() } else { 0 });
        let mut adopt = |deadline| {
            new_threads.hand_over(now, min_age, deadline, |new_thread| {
                let Some(watch) = Watch::new(new_thread, sources) else { return false };
                if !watches.push(watch) {
                    sources.warn(Warning::OutOfMemory);
                }
                true
            });
        };
        match budget {
            // The balance needs the clocks of all threads that are older than the recording.
            Some(budget) => budget.spend_on_adoptions(flush == Flush::Thorough || before == 0, adopt),
            None => adopt(Deadline::NEVER),
        }
        if watches.len() != before {
            watches.sort_unstable_by_key(|watch| watch.tid);
        }
    }

    /// Records every thread's pending time, and releases all timers and descriptors. This is for a pause, or the end.
    pub(super) fn release_all(&mut self, is_final: bool) {
        let now = self.sources.stops.now();
        if self.listed.is_some() {
            self.discover(now, None, true);
            self.look(Round { now, slack: 0, someone_woke: false, flush: Flush::Thorough });
        }
        self.new_threads.clear(self.sources);
        if is_final {
            self.watches.iter_mut().for_each(Watch::leave_waiting);
        }
        self.watches.iter_mut().for_each(|watch| self.retired.retire(watch, self.sources));
        self.watches.clear();
        self.cpu_balance.pause();
        (self.listed, self.next_listing, self.probes) = (None, 0, Probes::default());
        self.report(now, true);
    }

    fn balance(&mut self, now: u64, flush: Flush) {
        // With a filter, there is no telling whether an unseen thread was wanted.
        if !self.sources.session.threads.is_open() {
            return;
        }
        let reading = if flush == Flush::No {
            Reading::new(now, self.sum_clocks())
        } else {
            // Threads have run on during the round. A later balance would put that right, but no reader waits for one.
            Reading::unbroken(now, || self.read_clocks(flush))
        };
        if let Some(reading) = reading {
            self.cpu_balance.balance(reading, self.new_threads.signal_blocking_share());
        }
    }

    fn sum_clocks(&self) -> Clocks {
        self.watches.iter().fold(self.retired.clocks, |sum, watch| watch.add_clock_to(sum))
    }

    /// The sum, with the clocks of the threads that may be running read anew.
    fn read_clocks(&mut self, flush: Flush) -> Clocks {
        let running = self.watches.iter_mut().filter(|watch| watch.is_busy || watch.is_ours);
        running.for_each(|watch| _ = watch.note_clock());
        let mut clocks = self.sum_clocks();
        if flush == Flush::Light {
            // The budget has left these without a watch. If they get one, their first slices will cover this time.
            clocks.all += self.new_threads.cpu_time();
        }
        clocks
    }

    fn report(&mut self, now: u64, is_final: bool) {
        let retired = (self.retired.samples, self.retired.recorded_cpu);
        let (samples, cpu) =
            self.watches.iter().fold(retired, |sum, watch| (sum.0 + watch.samples(), sum.1 + watch.recorded_cpu));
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

impl RetiredTotals {
    fn retire(&mut self, watch: &mut Watch, sources: &Sources) {
        self.samples += watch.samples();
        watch.finish(sources);
        self.recorded_cpu += watch.recorded_cpu;
        self.clocks = watch.add_clock_to(self.clocks);
    }
}
