//! The longest polls of a timeline, and the places at which its tasks wait most.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::explain::{Explainer, Part};
use crate::profile::Ns;
use crate::profile::timeline::places::Place;
use crate::profile::timeline::{Timeline, milliseconds};

/// A shorter poll holds no other task up for long, and is too short for samples to say what it did.
const LONG_POLL: Ns = 1_000_000;
/// Bounds the work on a profile with very many long polls.
const MOST_POLLS: usize = 10_000;

/// The longest of the polls that have the same task name and the same largest part.
#[derive(Serialize)]
pub(crate) struct LongPoll<'a> {
    pub task: &'a str,
    pub count: usize,
    pub start_ms: f64,
    pub duration_ms: f64,
    pub unfinished: bool,
    pub thread: String,
    pub largest_part: Part<'a>,
}

/// The waits at one place. `task` is the name of the task with the longest.
#[derive(Default, Serialize)]
pub(crate) struct AwaitPlace<'a> {
    pub task: &'a str,
    #[serde(flatten)]
    pub place: Place<'a>,
    pub count: usize,
    /// How many tasks were there when the profile ended.
    pub pending: usize,
    /// Only what lies in the profile's time. A wait at several places counts once, for the one that has held it up.
    pub awaiting_ms: f64,
    pub queued_ms: f64,
    /// Of a whole wait, even if that began before the profile.
    pub longest_ms: f64,
}

pub(crate) fn longest_polls<'a>(timeline: &Timeline, explainer: &'a Explainer<'a>, limit: usize) -> Vec<LongPoll<'a>> {
    let (from, to) = timeline.range;
    let long = explainer.tasks.polls.iter().filter(|poll| poll.end - poll.start >= LONG_POLL);
    let mut polls = Vec::from_iter(long.filter(|poll| poll.start <= to && poll.end >= from));
    polls.sort_by_key(|poll| Reverse(poll.end - poll.start));
    let mut longest = Vec::<LongPoll>::new();
    for poll in polls.into_iter().take(MOST_POLLS) {
        let task = explainer.tasks.name_of(poll.task);
        let times = (poll.start.max(from), poll.end.min(to));
        let Some(largest_part) = explainer.largest_part_of(poll.track, task, times) else { continue };
        let is_same = |known: &&mut LongPoll| known.task == task && known.largest_part.reason == largest_part.reason;
        if let Some(known) = longest.iter_mut().find(is_same) {
            known.count += 1;
        } else if longest.len() < limit {
            let (start_ms, duration_ms) = (milliseconds(poll.start), milliseconds(poll.end - poll.start));
            let (unfinished, thread) = (!poll.is_finished, timeline.tracks[poll.track].label());
            longest.push(LongPoll { task, count: 1, start_ms, duration_ms, unfinished, thread, largest_part });
        }
    }
    longest
}

/// By falling time.
pub(crate) fn await_places<'a>(timeline: &Timeline, explainer: &'a Explainer<'a>) -> Vec<AwaitPlace<'a>> {
    let (tasks, mut all) = (&explainer.tasks, FxHashMap::<_, AwaitPlace>::default());
    let (from, to) = timeline.range;
    for waits in tasks.waits.chunk_by(|one, other| one.task == other.task) {
        let task = tasks.name_of(waits[0].task);
        explainer.for_each_blame(waits, task, |blame| {
            let (wait, places) = (blame.wait, &blame.places[..if blame.is_arbitrary { blame.places.len() } else { 1 }]);
            if wait.start > to || wait.end < from {
                return;
            }
            let [start, woken, end] =
                [wait.start, wait.woken.unwrap_or(wait.end), wait.end].map(|it| it.max(from).min(to));
            for &place in places {
                let row = all.entry(place).or_insert_with(|| AwaitPlace { task, place, ..AwaitPlace::default() });
                row.count += 1;
                row.pending += usize::from(wait.is_pending || wait.end > to);
                row.awaiting_ms += milliseconds(woken - start) / places.len() as f64;
                row.queued_ms += milliseconds(end - woken) / places.len() as f64;
                if milliseconds(wait.end - wait.start) > row.longest_ms {
                    (row.task, row.longest_ms) = (task, milliseconds(wait.end - wait.start));
                }
            }
        });
    }
    let mut places = Vec::from_iter(all.into_values());
    let total = |row: &AwaitPlace| row.awaiting_ms + row.queued_ms;
    places.sort_unstable_by(|one, other| total(other).total_cmp(&total(one)).then(one.place.cmp(&other.place)));
    places
}
