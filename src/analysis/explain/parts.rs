//! Adds pieces of time up by their reasons, and follows the largest to whoever they were waiting for.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Explainer, Fields};
use crate::analysis::tasks::{Interval, Key};
use crate::profile::Ns;
use crate::profile::timeline::JsonObject;
use crate::profile::timeline::places::Place;
use crate::profile::timeline::tasks::Driver;

/// A part is followed if it has this share of the time, and lies no deeper than this in a chain of tasks and threads.
const LEAST_FOLLOWED: f64 = 0.1;
const DEEPEST: usize = 3;
/// Bounds the steps to the heads of the lines in which a part has waited.
const LONGEST_LINE: usize = 1_000_000;

/// From when until when.
pub(super) type Times = (Ns, Ns);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PartState {
    Running,
    Blocked,
    Awaiting,
    Queued,
}

/// What else there is to know about a part.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Note {
    /// No sample tells what the thread did.
    NotSampled,
    /// The profile has no samples, or too few, so the thread may have been blocked too.
    NoSamples,
    /// It has only those of running threads, so the thread was blocked or waiting for a CPU.
    OffCpu,
    /// The thread was ready to run, but the kernel gave it no CPU.
    WaitingForCpu,
    ProcessStopped,
    /// The task gave its worker up of its own accord.
    Yielded,
    /// The worker was kept from its driver, so what the task waited for may have been due at any moment of this time.
    AtMost,
    /// The same may be true, but what kept the worker busy is no task.
    WorkerBusy,
    /// The future that has ended the wait is no task, so nothing tells what it had been doing.
    WakerIsNoTask,
    TimedOut,
    /// The wait had not ended when the profile did, or the task was dropped in it.
    Pending,
    Cancelled,
    /// The task was polled again although none of its wakers had been used.
    NoWakeSeen,
    /// The profile lacks the polls and waits of this time.
    NotRecorded,
    /// The span was not entered, and lies in no task whose waits are recorded.
    NoTask,
}

/// Who has ended a wait, or held a worker or a lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Party<'a> {
    Task(&'a str),
    Thread(&'a str),
    Driver(Driver),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub(crate) struct Reason<'a> {
    pub state: PartState,
    #[serde(flatten)]
    pub place: Place<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub woken_by: Option<Party<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<Party<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
}

impl<'a> Reason<'a> {
    pub(super) fn new(state: PartState, place: Place<'a>, note: Option<Note>) -> Self {
        Self { state, place, woken_by: None, behind: None, note }
    }
}

/// Whom to ask what it was doing during a piece.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Culprit {
    Task(Key),
    Thread(usize),
}

/// What one piece knows beyond its reason.
#[derive(Clone, Default)]
pub(super) struct Lead<'a> {
    pub(super) woken_in: Option<Place<'a>>,
    pub(super) also_awaiting: Vec<Place<'a>>,
}

#[derive(Default)]
pub(super) struct Total<'a> {
    pub(super) ns: f64,
    /// The lead of the longest piece, and that one's length.
    lead: Lead<'a>,
    longest: f64,
    /// Of all the pieces that have one.
    culprits: Vec<(Culprit, Times)>,
}

#[derive(Default)]
pub(super) struct Pieces<'a>(FxHashMap<Reason<'a>, Total<'a>>);

impl<'a> Pieces<'a> {
    pub(super) fn add(&mut self, reason: Reason<'a>, ns: f64) {
        self.add_total(reason, Total { ns, longest: ns, ..Total::default() });
    }

    /// Adds a piece in which somebody else may have been the reason.
    pub(super) fn add_wait(
        &mut self,
        reason: Reason<'a>,
        times: Times,
        culprit: Option<Culprit>,
        lead: impl FnOnce() -> Lead<'a>,
    ) {
        let ns = (times.1 - times.0) as f64;
        if ns > 0.0 {
            let culprits = Vec::from_iter(culprit.map(|culprit| (culprit, times)));
            self.add_total(reason, Total { ns, lead: lead(), longest: ns, culprits });
        }
    }

    fn add_total(&mut self, reason: Reason<'a>, mut more: Total<'a>) {
        if more.ns > 0.0 {
            let total = self.0.entry(reason).or_default();
            total.ns += more.ns;
            total.culprits.append(&mut more.culprits);
            if more.longest > total.longest {
                (total.lead, total.longest) = (more.lead, more.longest);
            }
        }
    }

    /// Names a culprit for the time that was blocked at `place`.
    pub(super) fn add_culprit(&mut self, place: Place, culprit: (Culprit, Times)) {
        let blocked =
            self.0.iter_mut().filter(|(reason, _)| reason.state == PartState::Blocked && reason.place == place);
        blocked.for_each(|(_, total)| total.culprits.push(culprit));
    }

    /// Adds `other`, scaled down if need be so that it has at most `most`. Returns how much that has added.
    pub(super) fn add_at_most(&mut self, other: Self, most: f64) -> f64 {
        let sum = other.sum();
        let scale = if sum > most { most / sum } else { 1.0 };
        other.0.into_iter().for_each(|(reason, total)| self.add_total(reason, Total { ns: total.ns * scale, ..total }));
        sum.min(most)
    }

    pub(super) fn sum(&self) -> f64 {
        self.0.values().map(|total| total.ns).sum()
    }

    pub(super) fn largest(&self) -> Option<(&Reason<'a>, &Total<'a>)> {
        self.0.iter().max_by(|one, other| one.1.ns.total_cmp(&other.1.ns).then(other.0.cmp(one.0)))
    }
}

#[derive(Serialize)]
pub(crate) struct Part<'a> {
    pub ms: f64,
    #[serde(flatten)]
    pub reason: Reason<'a>,
    /// These two are about the longest wait with this reason. This is where in the program its wake came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub woken_in: Option<Place<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_awaiting: Vec<Place<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meanwhile: Option<Box<Meanwhile<'a>>>,
}

/// What the tasks or threads of one name that a part was waiting for did in that time. The rest is about the one that it
/// has waited for longest.
#[derive(Serialize)]
pub(crate) struct Meanwhile<'a> {
    #[serde(flatten)]
    pub party: Party<'a>,
    #[serde(skip_serializing_if = "JsonObject::is_empty")]
    pub fields: JsonObject,
    /// How many tasks stood between the two, each waiting at the same place for the one before it.
    pub tasks_between: usize,
    pub parts: Vec<Part<'a>>,
    #[serde(skip)]
    interval: Option<&'a Interval>,
}

impl<'a> Part<'a> {
    pub(super) fn want_fields<'b>(&'b mut self, fields: &mut Fields<'b>) {
        if let Some(Meanwhile { fields: place, parts, interval, .. }) = self.meanwhile.as_deref_mut() {
            interval.inspect(|interval| fields.want(interval, place));
            parts.iter_mut().for_each(|part| part.want_fields(fields));
        }
    }
}

impl<'a> Explainer<'a> {
    /// The mean of `count` intervals, whose pieces these are. The largest part comes first.
    pub(super) fn parts(&'a self, pieces: Pieces<'a>, count: usize) -> Vec<Part<'a>> {
        self.parts_at_depth(pieces, count, 0)
    }

    /// The largest part of a poll, which is not followed.
    pub(crate) fn largest_part_of(&'a self, track: usize, name: &'a str, times: Times) -> Option<Part<'a>> {
        let mut pieces = Pieces::default();
        self.add_thread(track, (name, Some(name)), times, &mut pieces);
        self.parts_at_depth(pieces, 1, DEEPEST).into_iter().next()
    }

    fn parts_at_depth(&'a self, pieces: Pieces<'a>, count: usize, depth: usize) -> Vec<Part<'a>> {
        let (least_followed, mut totals) = (pieces.sum() * LEAST_FOLLOWED, Vec::from_iter(pieces.0));
        totals.sort_unstable_by(|one, other| other.1.ns.total_cmp(&one.1.ns).then(one.0.cmp(&other.0)));
        let part = |(reason, Total { ns, lead, culprits, .. }): (Reason<'a>, Total<'a>)| {
            let is_followed = depth < DEEPEST && ns >= least_followed;
            let meanwhile = is_followed.then(|| self.follow(reason.place, culprits, count, depth)).flatten();
            Part {
                ms: ns / 1e6 / count as f64,
                reason,
                woken_in: lead.woken_in,
                also_awaiting: lead.also_awaiting,
                meanwhile,
            }
        };
        totals.into_iter().map(part).collect()
    }

    /// `place` is where those waited that `culprits` have held up.
    fn follow(
        &'a self,
        place: Place,
        mut culprits: Vec<(Culprit, Times)>,
        count: usize,
        depth: usize,
    ) -> Option<Box<Meanwhile<'a>>> {
        culprits.sort_by_key(|(_, (from, to))| from - to);
        let (mut all, mut longest, mut steps_left) = (Pieces::default(), None, LONGEST_LINE);
        for (culprit, times) in culprits {
            let steps_before = steps_left;
            let (head, pieces) = self.head_of_line(place, culprit, times, &mut steps_left);
            let (party, interval) = match head {
                Culprit::Task(task) => (Party::Task(self.tasks.name_of(task)), self.tasks.interval(task)),
                Culprit::Thread(track) => (Party::Thread(&self.timeline.tracks[track].name), None),
            };
            if longest.get_or_insert((party, interval, steps_before - steps_left)).0 == party {
                all.add_at_most(pieces, f64::MAX);
            }
        }
        let ((party, interval, tasks_between), parts) = (longest?, self.parts_at_depth(all, count, depth + 1));
        (!parts.is_empty())
            .then(|| Box::new(Meanwhile { party, fields: JsonObject::new(), tasks_between, parts, interval }))
    }

    /// If `culprit` only stood in line at the same place, as for a fair lock, the one at the head of that line is of more
    /// interest. Returns that one, and its pieces.
    fn head_of_line(
        &'a self,
        place: Place,
        mut culprit: Culprit,
        mut times: Times,
        steps_left: &mut usize,
    ) -> (Culprit, Pieces<'a>) {
        let mut pieces = self.pieces_of_culprit(culprit, times);
        while let Some((reason, total)) = pieces.largest()
            && let [(next @ Culprit::Task(_), (_, end))] = total.culprits[..]
            && (reason.state, reason.place) == (PartState::Awaiting, place)
            && total.ns >= 0.9 * pieces.sum()
            && *steps_left > 0
        {
            // The one at the head may have begun before the one in between.
            (culprit, times, *steps_left) = (next, (times.0, end), *steps_left - 1);
            pieces = self.pieces_of_culprit(culprit, times);
        }
        (culprit, pieces)
    }

    fn pieces_of_culprit(&'a self, culprit: Culprit, (from, to): Times) -> Pieces<'a> {
        let mut pieces = Pieces::default();
        match culprit {
            Culprit::Task(task) => {
                let (polls, waits) = (self.tasks.polls_of(task), self.tasks.waits_of(task));
                let first =
                    polls.first().map(|poll| poll.start).into_iter().chain(waits.first().map(|wait| wait.start)).min();
                let last = polls.last().map(|poll| poll.end).max(waits.last().map(|wait| wait.end));
                if let Some((first, last)) = first.zip(last) {
                    self.add_task(task, self.tasks.name_of(task), (from.max(first), to.min(last)), &mut pieces);
                }
            }
            Culprit::Thread(index) => {
                let track = &self.timeline.tracks[index];
                self.add_thread(index, (&track.name, None), (from.max(track.start), to), &mut pieces);
            }
        }
        pieces
    }
}
