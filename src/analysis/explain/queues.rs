//! What has kept a task that was ready from being polled.

use rustc_hash::FxHashMap;

use super::Explainer;
use super::parts::{Culprit, Lead, Party, Pieces, Reason, Times};
use crate::analysis::tasks::Wait;
use crate::profile::Ns;
use crate::profile::timeline::tasks::Driver;
use crate::profile::timeline::{Sample, State};

/// A runtime's timers are no finer than this, so a shorter poll starves none, and a shorter pause is no sleep.
const TIMER_STEP: Ns = 1_000_000;
/// A runtime turns to its driver after at most about this many polls.
const MOST_POLLS: usize = 128;

impl<'a> Explainer<'a> {
    /// Splits a time in the queue by who held the worker. The task may have been in the queue of the thread that has polled
    /// it next, of the one that has woken it, or of the one that has polled it last.
    pub(super) fn add_queue(&'a self, wait: &Wait, reason: Reason<'a>, times: Times, pieces: &mut Pieces<'a>) {
        if times.0 >= times.1 {
            return;
        }
        let polls = self.tasks.polls_of(wait.task);
        let last_polled_on =
            polls[..polls.partition_point(|poll| poll.start < wait.start)].last().map(|poll| poll.track);
        let workers = [wait.resumed_on, wait.woken_on, last_polled_on];
        let mut unexplained = vec![times];
        for &track in workers.iter().flatten() {
            for (from, mut to) in std::mem::take(&mut unexplained) {
                let overlapping = self.tasks.polls_before(track, to).iter().rev().take_while(|poll| poll.end > from);
                for poll in overlapping.filter(|poll| poll.task != wait.task) {
                    let held = (poll.start.max(from), poll.end.min(to));
                    let reason = Reason { behind: Some(Party::Task(self.tasks.name_of(poll.task))), ..reason };
                    pieces.add_wait(reason, held, Some(Culprit::Task(poll.task)), Lead::default);
                    unexplained.extend((held.1 < to).then_some((held.1, to)));
                    to = held.0;
                }
                unexplained.extend((from < to).then_some((from, to)));
            }
        }
        // The worker was busy with something that is no task of ours, or slow to wake.
        let worker = workers.into_iter().flatten().next();
        let reason = Reason { behind: worker.map(|track| Party::Thread(&self.timeline.tracks[track].name)), ..reason };
        for times in unexplained {
            pieces.add_wait(reason, times, worker.map(Culprit::Thread), Lead::default);
        }
    }

    /// A worker runs the driver between polls. So if a wake by the driver comes right after long polls, it may have been
    /// due since those began. Nothing tells when it really was.
    pub(super) fn starved_since(&self, wait: &Wait) -> Option<Ns> {
        let (woken, track) = (wait.woken?, wait.woken_on?);
        self.driver_of(wait).filter(|&driver| driver != Driver::Scheduler)?;
        let (busy_from, busy_to) =
            self.long_polls_before(track, woken).or_else(|| self.blocked_task_before(track, (wait.start, woken)))?;
        Some(busy_from.max(self.last_driver_turn(track, busy_to)).clamp(wait.start, woken))
    }

    /// The time of the polls that follow each other without a pause up to `time`, from the first long one.
    fn long_polls_before(&self, track: usize, time: Ns) -> Option<Times> {
        let (mut next, mut busy) = (time, None::<Times>);
        for poll in self.tasks.polls_before(track, time).iter().rev().take(MOST_POLLS) {
            // On a busy machine, the thread may have had to wait for a CPU in between.
            if next - poll.end > TIMER_STEP.max((poll.end - poll.start) / 10) {
                break;
            }
            if poll.end - poll.start >= TIMER_STEP {
                busy = Some((poll.start, busy.map_or(poll.end, |(_, end)| end)));
            }
            next = poll.start;
        }
        busy
    }

    /// The time for which a thread was blocked in a task that is not profiled, up to the end of those times.
    fn blocked_task_before(&self, track: usize, (since, time): Times) -> Option<Times> {
        let mut waits = self.seen_backwards(track, (since, time)).filter(|it| it.state == State::Blocked).peekable();
        let last = **waits.peek().filter(|sample| self.is_in_task(sample))?;
        let first = waits.take_while(|sample| sample.stack == last.stack).last()?;
        // The sampler looks at a long wait only every few milliseconds, so it may have missed its end.
        let start = first.time - first.weight;
        (time - last.time <= 5 * TIMER_STEP + (last.time - start) / 10).then_some((start, last.time - last.weight))
    }

    /// The worker that has woken a task through its driver, if it has run other futures for most of that wait and up to its
    /// end. Those are not profiled, so nothing tells whether the driver had its turns between them.
    pub(super) fn busy_worker(&self, wait: &Wait) -> Option<usize> {
        let (woken, track) = (wait.woken?, wait.woken_on?);
        self.driver_of(wait).filter(|_| woken - wait.start >= 10 * TIMER_STEP)?;
        // The worker may be sampled on its way to the wake, and its waits for a CPU are dated only roughly. So a little of
        // its time may lie outside any task, but no sleep.
        let (mut busy_since, mut outside) = (None, 0);
        for sample in self.seen_backwards(track, (wait.start, woken)) {
            if self.is_in_task(sample) {
                busy_since = Some(sample.time);
                continue;
            }
            outside += sample.weight;
            if sample.state == State::Blocked || outside > (woken - wait.start) / 10 {
                break;
            }
        }
        let busy_since = busy_since?.max(self.last_driver_turn(track, woken - TIMER_STEP));
        (busy_since <= wait.start.midpoint(woken)).then_some(track)
    }

    /// The samples of those times that are inside the runtime, the last first.
    ///
    /// The time that is left over between two looks at a thread goes to the wait that the second has found, and may be
    /// dated before that wait began. So waits outside any task count only once they add up to a sleep.
    fn seen_backwards(&self, track: usize, (since, time): Times) -> impl Iterator<Item = &Sample> {
        let earlier = self.samples_in(track, (since, time)).iter().rev().skip_while(move |sample| sample.time > time);
        let mut slept = 0;
        earlier.filter(|sample| self.runtime_part(sample).is_some()).filter(move |sample| {
            let is_idle = sample.state == State::Blocked && !self.is_in_task(sample);
            slept += if is_idle { sample.weight } else { 0 };
            !is_idle || slept >= TIMER_STEP
        })
    }

    fn is_in_task(&self, sample: &Sample) -> bool {
        self.runtime_part(sample) == Some("task")
    }

    /// Whether a sample is in a `task` or in the `scheduler`. A worker is itself a task of tokio's blocking pool, so the
    /// innermost of the two counts.
    fn runtime_part(&self, sample: &Sample) -> Option<&'a str> {
        let frames = sample.stack.into_iter().flat_map(|stack| self.timeline.stacks.walk(stack));
        let mut modules =
            frames.filter_map(|frame| frame.function.strip_prefix("tokio::runtime::")?.split("::").next());
        modules.find(|module| matches!(*module, "task" | "scheduler"))
    }

    /// When a worker in the pool of `track` was last seen to be outside any poll before that time, or `Ns::MIN`.
    fn last_driver_turn(&self, track: usize, before: Ns) -> Ns {
        let pool = |track: usize| (self.timeline.tracks[track].process, &*self.timeline.tracks[track].name);
        let all = self.driver_turns.get_or_init(|| {
            let mut all = FxHashMap::<_, Vec<Ns>>::default();
            for wait in self.tasks.waits.iter().filter(|wait| wait.waker.is_none()) {
                if let Some((time, track)) = wait.woken.zip(wait.woken_on)
                    && self.driver_of(wait).is_some()
                {
                    all.entry(pool(track)).or_default().push(time);
                }
            }
            all.values_mut().for_each(|turns| turns.sort_unstable());
            all
        });
        let turns = all.get(&pool(track)).map_or(&[][..], Vec::as_slice);
        turns[..turns.partition_point(|&turn| turn < before)].last().copied().unwrap_or(Ns::MIN)
    }
}
