//! The track whose samples add up where tasks wait.
//!
//! Any number of tasks may wait at once. So the profile's time is cut into slices, and each slice gets one sample for each
//! stack at its start, which weighs the time that all tasks have waited there.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::known_stacks::{Arms, KnownStacks};
use super::{TRACK_KEY, for_each_wait};
use crate::buffer::budget::Budget;
use crate::profile::decode::stacks::with_frames;
use crate::profile::timeline::{Frame, FrameKind, Id, MAX_TIME, Sample, Samples, StackId, Stacks, State, Track};
use crate::profile::{Ns, Profile};

const SLICES: Ns = 250;

/// Where tasks wait, and whether they have been woken.
type Place = (Option<StackId>, bool);

/// How the waits at one place change in one slice.
#[derive(Clone, Copy, Default)]
struct Change {
    /// How many more of them there are at its end than at its start.
    count: i64,
    /// The time that they wait in it, beyond that of those which were there at its start.
    time: i128,
}

struct Changes<'a> {
    start: Ns,
    end: Ns,
    slice: Ns,
    by_place_and_slice: FxHashMap<(Place, Ns), Change>,
    budget: &'a Budget,
}

impl Changes<'_> {
    /// Adds a wait that counts `1 / ways` as much as a whole one.
    fn add(&mut self, place: Place, from: Ns, to: Ns, ways: usize) {
        let (from, to) = (from.clamp(self.start, self.end), to.clamp(self.start, self.end));
        for (time, sign) in [(from, 1), (to, -1)].into_iter().filter(|_| from < to) {
            let (slice, count) = ((time - self.start) / self.slice, sign * (WHOLE / ways as i64));
            if self.budget.reserve_entry(&mut self.by_place_and_slice).is_ok() {
                let change = self.by_place_and_slice.entry((place, slice)).or_default();
                change.count += count;
                change.time += i128::from(count) * i128::from(self.start + (slice + 1) * self.slice - time);
            }
        }
    }
}

/// What one wait counts as. Any number of arms up to 16 divides it.
const WHOLE: i64 = 720_720;

/// `None` if no task has waited.
pub(in super::super) fn track_of_waits(
    profile: &Profile,
    known: &KnownStacks,
    stacks: &mut Stacks,
    budget: &Budget,
) -> Option<Track> {
    let (start, end) = (profile.index().start, profile.index().end.max(profile.index().start));
    let mut changes =
        Changes { start, end, slice: (end - start) / SLICES + 1, by_place_and_slice: FxHashMap::default(), budget };
    let (mut arms, mut has_waits) = (Arms::default(), false);
    for_each_wait(profile, |wait| {
        has_waits = true;
        known.find_arms(&wait, &mut arms);
        // A wait at several places counts once: for the one that has ended it, or else in equal parts.
        let ways = if arms.is_first_the_cause { 1 } else { arms.stacks.len().max(1) };
        let until = wait.end.map_or(end, |end| end.time);
        for way in 0..ways {
            let (stack, woken) = (arms.stacks.get(way).copied(), wait.woken.unwrap_or(until));
            changes.add((stack, false), wait.start, woken, ways);
            changes.add((stack, true), woken, until, ways);
        }
    });
    has_waits.then(|| Track {
        process: 0,
        // The short threads have the plain 0.
        tid: Id { number: 0, suffix: 1 },
        name: "[tasks]".into(),
        is_main_thread: false,
        is_visible: true,
        is_selected: false,
        start: 0,
        end: None,
        samples: samples(profile, changes, stacks),
        marker_key: TRACK_KEY,
    })
}

fn samples(profile: &Profile, changes: Changes, stacks: &mut Stacks) -> Samples {
    let (mut sorted, budget) = (Vec::new(), changes.budget);
    changes
        .by_place_and_slice
        .into_iter()
        .for_each(|((place, slice), change)| budget.push(&mut sorted, (slice, place, change)));
    sorted.sort_unstable_by_key(|&(slice, place, _)| (slice, place));
    let (mut samples, mut shown, mut rest) = (Samples::default(), FxHashMap::default(), &sorted[..]);
    // The places at which tasks wait at the start of the slice, with their count and their time in it.
    let mut places = std::collections::BTreeMap::<Place, Change>::new();
    let mut was_waiting = false;
    for slice in (0..SLICES).take_while(|_| !budget.is_exhausted()) {
        places.values_mut().for_each(|total| total.time = i128::from(total.count) * i128::from(changes.slice));
        for &(_, place, change) in rest.split_off(..rest.partition_point(|it| it.0 <= slice)).unwrap_or_default() {
            let total = places.entry(place).or_default();
            (total.count, total.time) = (total.count + change.count, total.time + change.time);
        }
        let time = profile.shown((changes.start + slice * changes.slice).min(changes.end));
        // A viewer draws a sample up to the next one, so an empty one ends the waits.
        if std::mem::replace(&mut was_waiting, !places.is_empty()) && places.is_empty() {
            samples.push(Sample { time, weight: 0, cpu_time: 0, state: State::Awaiting, stack: None }, budget);
        }
        for (&(stack, is_woken), total) in &places {
            let state = if is_woken { State::Queued } else { State::Awaiting };
            if let Entry::Vacant(entry) = shown.entry((stack, is_woken)) {
                let _ = budget.take(4 * size_of::<(Place, Change)>());
                let caller = stack.and_then(|stack| from_first_label(stacks, stack));
                entry.insert(Frame::of_state(state).map(|leaf| stacks.add_call(caller, leaf)));
            }
            let weight = (total.time / i128::from(WHOLE)).clamp(0, MAX_TIME.into()) as Ns;
            samples.push(Sample { time, weight, cpu_time: 0, state, stack: shown[&(stack, is_woken)] }, budget);
        }
        places.retain(|_, total| total.count != 0);
    }
    samples
}

/// The frames outside a task are its runtime's, and differ from thread to thread.
pub(crate) fn from_first_label(stacks: &mut Stacks, stack: StackId) -> Option<StackId> {
    let mut frames = Vec::from_iter(stacks.ancestry(stack).map(|stack| stacks.leaf_id(stack)));
    frames.reverse();
    let first = frames.iter().position(|&frame| stacks.kind_of(frame) == FrameKind::Label).unwrap_or(0);
    frames[first..].iter().fold(None, |caller, &frame| match caller {
        None => with_frames(stacks, None, &[frame]),
        Some(_) => Some(stacks.add_stack(caller, frame)),
    })
}
