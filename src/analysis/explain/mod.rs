//! Where the time of an interval went, and what it was waiting for.
//!
//! An interval is cut into *pieces*, which add up to its duration: by its thread's samples (`threads`), by its task's polls
//! and waits (`awaits`, `queues`), or by what its spans have counted (`untracked`). Pieces with the same reason make a
//! *part* (`parts`), and the largest parts are followed to the task or thread that they were waiting for.

mod arms;
mod awaits;
mod children;
mod choice;
mod parts;
mod queues;
mod threads;
mod untracked;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub(crate) use children::Child;
pub(crate) use choice::NoInterval;
pub(crate) use parts::{Meanwhile, Note, Part, PartState, Party, Reason};

use super::notices::{Notice, notices};
use super::slowest::{fields_of, to_json};
use super::tasks::{Interval, Tasks};
use crate::profile::Ns;
use crate::profile::timeline::places::Place;
use crate::profile::timeline::tasks::{Driver, key};
use crate::profile::timeline::{JsonObject, Sample, StackId, Timeline, milliseconds};
use parts::Pieces;

/// So many of the slowest intervals are searched for other reasons, and so many of those reasons are given.
const MOST_SEARCHED: usize = 500;
const MOST_OTHERS: usize = 5;

#[derive(Serialize)]
pub(crate) struct Explanation<'a> {
    pub name: &'a str,
    /// Of the intervals that this is the slowest of.
    pub count: usize,
    #[serde(flatten)]
    pub subject: Subject,
    pub children: Vec<Child>,
    /// The largest first.
    pub parts: Vec<Part<'a>>,
    /// Slow intervals whose largest part has another reason.
    pub others: Vec<Other<'a>>,
    pub losses: Vec<Notice<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Subject {
    pub start_ms: f64,
    pub duration_ms: f64,
    pub unfinished: bool,
    pub thread: String,
    pub fields: JsonObject,
}

#[derive(Serialize)]
pub(crate) struct Other<'a> {
    /// How many of the slow intervals have this reason. The subject is the slowest of them.
    pub count: usize,
    #[serde(flatten)]
    pub subject: Subject,
    pub largest_part: Part<'a>,
}

/// The slowest 1% beside the 1% around the median.
#[derive(Serialize)]
pub(crate) struct Tail<'a> {
    pub name: &'a str,
    pub count: usize,
    pub median: Group<'a>,
    pub tail: Group<'a>,
    pub losses: Vec<Notice<'a>>,
}

/// The mean of some intervals.
#[derive(Serialize)]
pub(crate) struct Group<'a> {
    pub count: usize,
    pub duration_ms: f64,
    pub parts: Vec<Part<'a>>,
}

/// A timeline, and what is worked out from it as it is needed.
pub(crate) struct Explainer<'a> {
    timeline: &'a Timeline<'a>,
    pub(super) tasks: Tasks,
    /// For each track, its samples in order.
    samples: Vec<OnceCell<Vec<Sample>>>,
    sampled: OnceCell<threads::Sampled>,
    /// The names of the labels in any stack.
    labels: OnceCell<FxHashSet<&'a str>>,
    /// For the name of each pool of threads in a process, when those woke a task outside any poll.
    driver_turns: OnceCell<FxHashMap<(u32, &'a str), Vec<Ns>>>,
    drivers: RefCell<FxHashMap<StackId, Option<Driver>>>,
    places: RefCell<FxHashMap<StackId, Option<Place<'a>>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(timeline: &'a Timeline<'a>) -> io::Result<Self> {
        let samples = timeline.tracks.iter().map(|_| OnceCell::new()).collect();
        let (sampled, labels, driver_turns, drivers, places) = Default::default();
        Ok(Self { timeline, tasks: Tasks::read(timeline)?, samples, sampled, labels, driver_turns, drivers, places })
    }

    /// This is much quicker for a timeline that has none.
    pub fn if_there_are_tasks(timeline: &'a Timeline<'a>) -> io::Result<Option<Self>> {
        Tasks::are_in(timeline)?.then(|| Self::new(timeline)).transpose()
    }

    pub(super) fn place(&self, stack: StackId) -> Option<Place<'a>> {
        *self.places.borrow_mut().entry(stack).or_insert_with(|| Place::of(&self.timeline.stacks, stack))
    }

    /// Explains the first of `chosen`, which is [sorted](Self::choose) and not empty.
    pub fn explain(&'a self, chosen: &'a [Interval]) -> io::Result<Explanation<'a>> {
        let slowest = &chosen[0];
        let mut explanation = Explanation {
            name: &slowest.name,
            count: chosen.len(),
            subject: self.subject(slowest),
            children: self.children(slowest)?,
            parts: self.parts(self.pieces(slowest), 1),
            others: Vec::new(),
            losses: notices(self.timeline),
        };
        let mut wanted = vec![slowest];
        for (interval, count) in self.with_other_reasons(chosen) {
            let largest_part = self.parts(self.pieces(interval), 1).swap_remove(0);
            explanation.others.push(Other { count, subject: self.subject(interval), largest_part });
            wanted.push(interval);
        }

        let mut fields = Fields::default();
        let subjects = [&mut explanation.subject].into_iter();
        let mut parts = Vec::from_iter(&mut explanation.parts);
        let others = explanation.others.iter_mut().map(|other| (&mut other.subject, &mut other.largest_part));
        let (other_subjects, other_parts): (Vec<_>, Vec<_>) = others.unzip();
        parts.extend(other_parts);
        subjects.chain(other_subjects).zip(wanted).for_each(|(subject, it)| fields.want(it, &mut subject.fields));
        parts.into_iter().for_each(|part| part.want_fields(&mut fields));
        explanation.children.iter_mut().for_each(|child| child.want_fields(&mut fields));
        fields.fill(self.timeline)?;
        Ok(explanation)
    }

    /// `chosen` is as for [`explain`](Self::explain).
    pub fn tail(&'a self, chosen: &'a [Interval]) -> io::Result<Tail<'a>> {
        let count = chosen.len().div_ceil(100);
        let group = |intervals: &'a [Interval]| {
            let mut pieces = Pieces::default();
            intervals.iter().for_each(|interval| self.add_pieces(interval, &mut pieces, 0));
            let total = intervals.iter().map(|interval| milliseconds(interval.duration())).sum::<f64>();
            Group { count, duration_ms: total / count as f64, parts: self.parts(pieces, count) }
        };
        let (median, tail) = (group(&chosen[(chosen.len() - count).div_ceil(2)..][..count]), group(&chosen[..count]));
        let (mut result, mut fields) = (
            Tail { name: &chosen[0].name, count: chosen.len(), median, tail, losses: notices(self.timeline) },
            Fields::default(),
        );
        result.median.parts.iter_mut().chain(&mut result.tail.parts).for_each(|part| part.want_fields(&mut fields));
        fields.fill(self.timeline)?;
        Ok(result)
    }

    fn subject(&self, interval: &Interval) -> Subject {
        Subject {
            start_ms: milliseconds(interval.start),
            duration_ms: milliseconds(interval.duration()),
            unfinished: !interval.is_finished,
            thread: self.timeline.tracks[interval.track].label(),
            fields: JsonObject::new(),
        }
    }

    fn pieces(&'a self, interval: &'a Interval) -> Pieces<'a> {
        let mut pieces = Pieces::default();
        self.add_pieces(interval, &mut pieces, 0);
        pieces
    }

    /// `depth` counts the intervals that this one is being explained for.
    fn add_pieces(&'a self, interval: &'a Interval, pieces: &mut Pieces<'a>, depth: usize) {
        let (name, times) = (&*interval.name, (interval.start, interval.end));
        match self.root_of(interval) {
            Some(root) => self.add_task(root, name, times, pieces),
            None if interval.key.is_none() => self.add_thread(interval.track, (name, Some(name)), times, pieces),
            None => self.add_untracked(interval, pieces, depth),
        }
    }

    /// Among the intervals that are far slower than the median, the slowest for each reason but that of the first, and how
    /// many have that reason.
    fn with_other_reasons(&'a self, chosen: &'a [Interval]) -> Vec<(&'a Interval, usize)> {
        let least = (chosen[chosen.len() / 2].duration().saturating_mul(2)).max(chosen[0].duration() / 10).max(1);
        let mut found = Vec::<(_, &Interval, usize)>::new();
        for interval in chosen.iter().take(MOST_SEARCHED).take_while(|interval| interval.duration() >= least) {
            let reason = self.pieces(interval).largest().map(|(reason, _)| (reason.state, reason.place));
            match found.iter_mut().find(|(known, ..)| *known == reason) {
                Some((.., count)) => *count += 1,
                None => found.push((reason, interval, 1)),
            }
        }
        found.into_iter().skip(1).take(MOST_OTHERS).map(|(_, interval, count)| (interval, count)).collect()
    }
}

/// Fetches the fields of a few intervals, as those of all would take too much memory. They are listed by track and row.
#[derive(Default)]
struct Fields<'b>(BTreeMap<usize, FxHashMap<usize, Vec<&'b mut JsonObject>>>);

impl<'b> Fields<'b> {
    fn want(&mut self, interval: &Interval, place: &'b mut JsonObject) {
        self.0.entry(interval.track).or_default().entry(interval.row).or_default().push(place);
    }

    fn fill(self, timeline: &Timeline) -> io::Result<()> {
        for (track, mut wanted) in self.0 {
            let mut rows = 0..;
            timeline.for_each_marker(&timeline.tracks[track], |marker| {
                for place in rows.next().and_then(|row| wanted.remove(&row)).unwrap_or_default() {
                    *place = fields_of(marker);
                    // With it, a reader can ask about this very interval.
                    place.extend(marker.value(key::ID).map(|id| (key::ID.to_owned(), to_json(id))));
                }
            })?;
        }
        Ok(())
    }
}
