//! The pieces of a `tracing` span or a task whose polls and waits are not in the profile. All that is known of those is
//! how long they were busy in all, and which children they had.

use super::Explainer;
use super::parts::{Note, PartState, Pieces, Reason};
use crate::analysis::tasks::Interval;
use crate::profile::Ns;
use crate::profile::timeline::places::{Place, has_label};

/// Bounds the recursion.
const DEEPEST: usize = 64;

impl<'a> Explainer<'a> {
    pub(super) fn add_untracked(&'a self, interval: &'a Interval, pieces: &mut Pieces<'a>, depth: usize) {
        let (name, times) = (&*interval.name, (interval.start, interval.end));
        if self.has_kept_its_thread(interval) {
            return self.add_thread(interval.track, (name, Some(name)), times, pieces);
        }
        let busy_of = |it: &Interval| it.busy.unwrap_or(0).min(it.duration());
        let (mut busy, mut idle) = (busy_of(interval), interval.duration() - busy_of(interval));
        let (mut free_from, mut children) = (interval.start, Vec::new());
        for child in interval.key.filter(|_| depth < DEEPEST).into_iter().flat_map(|key| self.tasks.children(key)) {
            // A child that does not fit has run beside its parent rather than within it.
            let (child_busy, child_idle) = (busy_of(child), child.duration() - busy_of(child));
            let slack: Ns = child.duration() / 20;
            if child.start >= free_from
                && child.end <= interval.end
                && child_busy <= busy + slack
                && child_idle <= idle + slack
            {
                self.add_pieces(child, pieces, depth + 1);
                let left = busy + idle - child.duration();
                busy = (busy - child_busy).clamp(0, left);
                (idle, free_from) = (left - busy, child.end);
                children.push(&*child.name);
            }
        }
        let unsampled = busy as f64 - pieces.add_at_most(self.labelled_samples(interval, &children, busy), busy as f64);
        pieces.add(Reason::new(PartState::Running, Place::named(name), Some(Note::NotSampled)), unsampled);
        let note = if interval.root.is_some() { Note::NotRecorded } else { Note::NoTask };
        pieces.add(Reason::new(PartState::Awaiting, Place::named(name), Some(note)), idle as f64);
    }

    /// Whether it was busy on one thread from start to end, as a span in synchronous code is.
    pub(super) fn has_kept_its_thread(&self, interval: &Interval) -> bool {
        match interval.busy {
            Some(busy) => interval.ended_on.is_none() && busy >= interval.duration() - interval.duration() / 20,
            None => {
                let last = self
                    .samples_in(interval.track, (interval.start, interval.end))
                    .iter()
                    .rev()
                    .find_map(|it| it.stack);
                last.is_some_and(|stack| has_label(&self.timeline.stacks, stack, &interval.name))
            }
        }
    }

    /// The samples with its label but not its children's. If those are far more than `busy`, some are of another interval
    /// with the same name, and as nothing tells which, none is used.
    fn labelled_samples(&self, interval: &'a Interval, children: &[&str], busy: Ns) -> Pieces<'a> {
        let (mut pieces, stacks) = (Pieces::default(), &self.timeline.stacks);
        let is_own =
            |stack| has_label(stacks, stack, &interval.name) && !children.iter().any(|it| has_label(stacks, stack, it));
        for track in
            [Some(interval.track), interval.ended_on].into_iter().flatten().filter(|_| busy >= self.timeline.interval)
        {
            let samples = self.samples_in(track, (interval.start, interval.end)).iter();
            for sample in samples.filter(|sample| sample.stack.is_some_and(is_own)) {
                pieces.add(self.reason_of(sample, &interval.name), sample.weight as f64);
            }
        }
        if pieces.sum() <= 1.25 * busy as f64 + 2.0 * self.timeline.interval as f64 {
            pieces
        } else {
            Pieces::default()
        }
    }
}
