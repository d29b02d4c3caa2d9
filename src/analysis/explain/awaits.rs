//! The pieces of a stretch of a root task's time, from its polls and waits.

use super::Explainer;
use super::arms::Blame;
use super::parts::{Culprit, Lead, Note, PartState, Party, Pieces, Reason, Times};
use crate::analysis::tasks::{Interval, Key, Wait};
use crate::profile::Ns;
use crate::profile::timeline::places::{Place, has_label};
use crate::profile::timeline::tasks::Driver;
use crate::profile::timeline::{FrameKind, StackId};

/// An interval begins a moment before its first poll, and ends a moment after its last. More than this is a real gap.
const EDGES: Ns = 1_000_000;
/// A runtime wakes whoever waits for a task's result within this time after the task's last poll.
const JOIN_DELAY: Ns = 250_000;
/// One of these is in the stack of an await of a task's result.
const JOINS: [&str; 3] = ["::JoinHandle<", "tokio::runtime::task::harness::", "async_task::"];

/// One of these is in the stack of a thread that polls futures.
const SCHEDULERS: [&str; 3] = ["tokio::runtime::scheduler::", "async_executor::", "futures_executor::"];

/// What has ended a wait.
#[derive(Clone, Copy, Default)]
struct Ending<'a> {
    party: Option<Party<'a>>,
    note: Option<Note>,
    culprit: Option<Culprit>,
    woken_in: Option<Place<'a>>,
}

impl<'a> Explainer<'a> {
    /// The task whose polls and waits an interval shares, if there is one and the profile has any of them.
    pub(super) fn root_of(&self, interval: &Interval) -> Option<Key> {
        let is_recorded = |&root: &Key| !self.tasks.polls_of(root).is_empty() || !self.tasks.waits_of(root).is_empty();
        if interval.root.is_some() || interval.is_finished {
            return interval.root.filter(is_recorded);
        }
        // A `tracing` span names its root only when it closes. That of its parent will do if it is in the span just now.
        let root = self.tasks.ancestry(interval).find_map(|ancestor| ancestor.root)?;
        let is_in_span = |stack: &StackId| has_label(&self.timeline.stacks, *stack, &interval.name);
        let is_running_it = self.tasks.polls_of(root).last().filter(|poll| !poll.is_finished).is_some_and(|poll| {
            self.samples_in(poll.track, (poll.start, poll.end))
                .iter()
                .filter_map(|it| it.stack)
                .any(|it| is_in_span(&it))
        });
        let awaits_in_it =
            self.tasks.waits_of(root).last().is_some_and(|wait| self.tasks.arms(wait).iter().any(is_in_span));
        (is_running_it || awaits_in_it).then_some(root)
    }

    /// `name` is that of the root, or of the task or span within it that is being explained.
    pub(super) fn add_task(&'a self, root: Key, name: &'a str, (from, to): Times, pieces: &mut Pieces<'a>) {
        let (polls, waits) = (self.tasks.polls_of(root), self.tasks.waits_of(root));
        let polls = polls[polls.partition_point(|poll| poll.end <= from)..].iter().take_while(|poll| poll.start < to);
        let waits = &waits[waits.partition_point(|wait| wait.end <= from)..];
        let waits = &waits[..waits.partition_point(|wait| wait.start < to)];

        let mut known = Pieces::default();
        for poll in polls {
            self.add_thread(
                poll.track,
                (name, Some(self.tasks.name_of(root))),
                (poll.start.max(from), poll.end.min(to)),
                &mut known,
            );
        }
        self.for_each_blame(waits, name, |blame| self.add_wait(blame, (from, to), &mut known));

        let length = (to - from).max(0) as f64;
        let rest = length - pieces.add_at_most(known, length);
        let (state, note) = if rest <= EDGES as f64 {
            (PartState::Running, Note::NotSampled)
        } else {
            (PartState::Awaiting, Note::NotRecorded)
        };
        pieces.add(Reason::new(state, Place::named(name), Some(note)), rest);
    }

    fn add_wait(&'a self, blame: &Blame<'a>, (from, to): Times, pieces: &mut Pieces<'a>) {
        let (wait, place) = (blame.wait, blame.places[0]);
        let within = |start: Ns, end: Ns| (start.max(from), end.min(to));
        let woken = wait.woken.unwrap_or(wait.end);
        if self.is_yield(wait) {
            return self.add_queue(
                wait,
                Reason::new(PartState::Queued, place, Some(Note::Yielded)),
                within(wait.start, wait.end),
                pieces,
            );
        }
        let (due, mut ending) = (self.starved_since(wait).unwrap_or(woken), self.ending_of(blame.last_wait));
        if blame.has_timed_out {
            ending.note = Some(Note::TimedOut);
        } else if let Some(worker) = self.busy_worker(wait).filter(|_| due == woken) {
            (ending.note, ending.culprit) = (Some(Note::WorkerBusy), Some(Culprit::Thread(worker)));
        }
        let awaited = within(wait.start, due);
        let reason = Reason { woken_by: ending.party, ..Reason::new(PartState::Awaiting, place, ending.note) };
        let lead = || Lead { woken_in: ending.woken_in, also_awaiting: blame.places[1..].to_vec() };
        pieces.add_wait(reason, awaited, ending.culprit, lead);
        self.add_queue(wait, Reason::new(PartState::Queued, place, Some(Note::AtMost)), within(due, woken), pieces);
        self.add_queue(wait, Reason::new(PartState::Queued, place, None), within(woken, wait.end), pieces);
    }

    pub(super) fn driver_of(&self, wait: &Wait) -> Option<Driver> {
        let stack = wait.wake_stack.filter(|_| wait.waker.is_none())?;
        *self.drivers.borrow_mut().entry(stack).or_insert_with(|| Driver::of(&self.timeline.stacks, stack))
    }

    fn is_yield(&self, wait: &Wait) -> bool {
        wait.waker == Some(wait.task) || self.driver_of(wait) == Some(Driver::Scheduler)
    }

    fn ending_of(&'a self, wait: &Wait) -> Ending<'a> {
        let woken_in = wait.wake_stack.and_then(|stack| self.place(stack)).filter(|place| place.file.is_some());
        let task = |task, woken_in| Ending {
            party: Some(Party::Task(self.tasks.name_of(task))),
            culprit: Some(Culprit::Task(task)),
            woken_in,
            note: None,
        };
        if let Some(waker) = wait.waker {
            task(waker, woken_in)
        } else if let Some(driver) = self.driver_of(wait) {
            Ending { party: Some(Party::Driver(driver)), ..Ending::default() }
        } else if let Some(joined) = self.joined_task(wait) {
            task(joined, None)
        } else if let Some(track) = wait.woken_on {
            let party = Some(Party::Thread(&self.timeline.tracks[track].name));
            // What a worker did says nothing about a future that it has polled for a moment.
            let is_worker = |stack| {
                self.timeline.stacks.walk(stack).any(|it| SCHEDULERS.iter().any(|name| it.function.contains(name)))
            };
            match wait.wake_stack.is_some_and(is_worker) {
                true => Ending { party, culprit: None, woken_in, note: Some(Note::WakerIsNoTask) },
                false => Ending { party, culprit: Some(Culprit::Thread(track)), woken_in, note: None },
            }
        } else {
            let notes =
                [(wait.is_pending, Note::Pending), (wait.is_cancelled, Note::Cancelled), (true, Note::NoWakeSeen)];
            let note = notes.into_iter().find(|(applies, _)| *applies).map(|(_, note)| note);
            Ending { note: note.filter(|_| wait.woken.is_none()), ..Ending::default() }
        }
    }

    /// A task's result is handed over by the runtime, just after that task's last poll and on the same thread.
    fn joined_task(&self, wait: &Wait) -> Option<Key> {
        let woken = wait.woken?;
        let last = self.tasks.polls_before(wait.woken_on?, woken).last()?;
        let mut frames =
            self.timeline.stacks.walk(*self.tasks.arms(wait).first()?).take_while(|it| it.kind != FrameKind::Label);
        let is_join = frames.any(|frame| JOINS.iter().any(|name| frame.function.contains(name)));
        // The thread may have lost its CPU in between. But the runtime's functions have the future's type in their names.
        let types = ["Profiled<".to_owned(), format!("{}::{{async_fn", self.tasks.name_of(last.task))];
        let mut wakers = self.timeline.stacks.walk(wait.wake_stack?).map(|frame| frame.function);
        let is_named = wakers.any(|it| it.contains("::Harness<") && types.iter().any(|name| it.contains(name)));
        (is_join && last.is_last && woken >= last.end && (is_named || woken - last.end <= JOIN_DELAY))
            .then_some(last.task)
    }
}
