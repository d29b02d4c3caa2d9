//! The pieces of a stretch of one thread's time, from its samples.

use rustc_hash::FxHashSet;

use super::Explainer;
use super::parts::{Culprit, Note, PartState, Pieces, Reason, Times};
use crate::profile::Ns;
use crate::profile::timeline::places::{Place, has_label};
use crate::profile::timeline::{FrameKind, Sample, State};

/// In a time with fewer samples, only a wait that was seen to last says where the thread was blocked.
const LEAST_SAMPLES: Ns = 32;

/// Up to this much time without a sample is taken to have been spent running.
const LONGEST_GUESS: Ns = 4_000_000;

/// Which time of its threads a timeline has samples of.
#[derive(Clone, Copy)]
pub(super) enum Sampled {
    Nothing,
    Cpu,
    Wall,
}

impl<'a> Explainer<'a> {
    /// The samples of a track whose time reaches into `times`, in order.
    pub(super) fn samples_in(&self, track: usize, (from, to): Times) -> &[Sample] {
        let all = self.samples[track].get_or_init(|| self.timeline.tracks[track].samples.iter().collect());
        let rest = &all[all.partition_point(|sample| sample.time < from)..];
        let within = rest.partition_point(|sample| sample.time <= to);
        &rest[..within + rest[within..].iter().take_while(|sample| sample.time - sample.weight < to).count()]
    }

    /// `name` stands in for a function that is not known. `label` is that of a span or task that the thread was in.
    pub(super) fn add_thread(
        &'a self,
        track: usize,
        (name, label): (&'a str, Option<&str>),
        (from, to): Times,
        pieces: &mut Pieces<'a>,
    ) {
        let (mut sampled, length, stacks) = (Pieces::default(), (to - from).max(0), &self.timeline.stacks);
        // Frames and other intervals that were never open are in no stack.
        let label = label.filter(|label| self.labels().contains(label));
        let samples = self.samples_in(track, (from, to));
        for (index, sample) in samples.iter().enumerate() {
            // A sample stands for more than its moment, and the moment of a short wait is known only roughly. So a sample
            // may be of other work, which its label tells.
            let is_inside = sample.time - sample.weight >= from && sample.time <= to;
            let is_ours = match label.zip(sample.stack.filter(|&stack| self.place(stack).is_some())) {
                Some((label, stack)) => {
                    (sample.time <= to || sample.weight <= length) && has_label(stacks, stack, label)
                }
                None => is_inside,
            };
            if is_ours {
                let overlap = sample.time.min(to) - (sample.time - sample.weight).max(from);
                // The samples of a wait that was seen follow each other. One on its own is an estimate, which holds only
                // over many.
                let is_same_wait = |other: &Sample| other.state == sample.state && other.stack == sample.stack;
                let is_alone =
                    ![index.wrapping_sub(1), index + 1].iter().filter_map(|&it| samples.get(it)).any(is_same_wait);
                let is_guess = sample.state == State::Blocked
                    && is_alone
                    && length < self.timeline.interval.saturating_mul(LEAST_SAMPLES);
                let sample = Sample { stack: sample.stack.filter(|_| !is_guess), ..*sample };
                sampled.add(self.reason_of(&sample, name), overlap as f64);
            }
        }
        if let Some((Some(place), holder)) = self.holder_of_lock(track, (from, to)) {
            sampled.add_culprit(place, holder);
        }
        let rest = length as f64 - pieces.add_at_most(sampled, length as f64);
        let overlap = |sample: &Sample| (sample.time.min(to) - (sample.time - sample.weight).max(from)).max(0);
        let runnable: Ns = samples.iter().filter(|sample| sample.state != State::Blocked).map(overlap).sum();
        // A thread that had been running for this much of it would have had samples.
        let lacks_samples = |least: Ns| rest.min((length - runnable) as f64) > least as f64;
        let (state, note) = match self.sampled() {
            Sampled::Nothing => (PartState::Running, Note::NoSamples),
            // Where only running threads are sampled, a thread without samples was not running.
            Sampled::Cpu if rest > 4.0 * self.timeline.interval as f64 => (PartState::Blocked, Note::OffCpu),
            // A frugal sampler can miss a whole wait.
            Sampled::Wall if lacks_samples(self.timeline.interval.saturating_mul(4)) => {
                (PartState::Blocked, Note::NotSampled)
            }
            Sampled::Cpu | Sampled::Wall if lacks_samples(LONGEST_GUESS) => (PartState::Running, Note::NoSamples),
            Sampled::Cpu | Sampled::Wall => (PartState::Running, Note::NotSampled),
        };
        pieces.add(Reason::new(state, Place::named(name), Some(note)), rest);
    }

    pub(super) fn reason_of(&self, sample: &Sample, name: &'a str) -> Reason<'a> {
        let place = sample.stack.and_then(|stack| self.place(stack));
        let (state, note) = match sample.state {
            State::Blocked => (PartState::Blocked, place.is_none().then_some(Note::NotSampled)),
            State::Stopped => (PartState::Blocked, Some(Note::ProcessStopped)),
            State::WaitingForCpu => (PartState::Running, Some(Note::WaitingForCpu)),
            _ => (PartState::Running, place.is_none().then_some(Note::NotSampled)),
        };
        let place = place.unwrap_or(Place::named(name));
        // Running code moves from line to line, so it adds up by function.
        Reason::new(state, if state == PartState::Running { Place::named(place.function) } else { place }, note)
    }

    /// Of the longest wait for a lock in that time: where the thread was blocked, and who held the lock.
    fn holder_of_lock(&self, track: usize, (from, to): Times) -> Option<(Option<Place<'a>>, (Culprit, Times))> {
        let waits = self.tasks.lock_waits.iter().filter(|wait| wait.track == track);
        let overlaps = waits.map(|wait| (wait.holder, (wait.start.max(from), wait.end.min(to))));
        let (holder, times) =
            overlaps.filter(|(_, (start, end))| start < end).max_by_key(|(_, (start, end))| end - start)?;
        let middle: Ns = times.0.midpoint(times.1);
        let sample = self.samples_in(track, (middle, times.1)).iter().find(|sample| sample.state == State::Blocked);
        Some((sample.and_then(|sample| self.place(sample.stack?)), (Culprit::Thread(holder), times)))
    }

    fn labels(&self) -> &FxHashSet<&'a str> {
        let labels = || self.timeline.stacks.frames().filter(|frame| frame.kind == FrameKind::Label);
        self.labels.get_or_init(|| labels().map(|frame| frame.function).collect())
    }

    fn sampled(&self) -> Sampled {
        *self.sampled.get_or_init(|| {
            let states = self.timeline.tracks.iter().flat_map(|track| track.samples.iter()).map(|sample| sample.state);
            let mut of_threads = states.filter(|state| state.is_of_thread()).peekable();
            match of_threads.peek().is_some() {
                true if of_threads.all(State::is_on_cpu) => Sampled::Cpu,
                true => Sampled::Wall,
                false => Sampled::Nothing,
            }
        })
    }
}
