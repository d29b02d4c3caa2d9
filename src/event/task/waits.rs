//! Follows a task from poll to poll: picks the waker to offer, and records each poll and each suspension.

use std::mem::ManuallyDrop;
use std::task::Waker;

use super::awaits::Parked;
use super::relay::{Hold, Owner, Tag};
use super::tug_of_war::Signs;
use super::wakers::{Probe, Shared, borrow_as_waker};
use crate::buffer::tasks::{Cause, Poll, State, Suspension, UNKNOWN_ARM};
use crate::os::{clock, cpu};
use crate::recording::Interval;
use crate::recording::entry::{Entry, Purpose};
use crate::recording::label::Label;
use crate::recording::links::Root;
use crate::recording::session::is_running;
use crate::sync::atomic::Ordering::Relaxed;

/// A task may have this many held wakers beyond those that its last probe has given out.
const MOST_OLD_WAKERS: u64 = 16;

/// Why the next poll must offer a waker that equals the held ones, rather than a probe.
#[derive(Clone, Copy, PartialEq)]
enum Caution {
    /// Some futures wake a waker that they replace. With a probe at each poll, the task would spin.
    WokeItself,
    /// Some futures add each waker that they do not have yet to a list. With a probe at each poll, that would never end.
    ManyWakers,
}

/// What a task keeps between its polls. It is of use only to a root, which no other task offers its waker to.
pub(super) struct Waits {
    relay: Option<Owner<Shared>>,
    /// The id of the recording that the numbers below belong to, and the task's site there.
    recording: u32,
    site: u32,
    /// The cell that holds its state, and whether that is apart from its interval.
    cell: Interval,
    is_late: bool,
    /// When its last poll ended, or 0 if it is not in a suspension that is being recorded.
    parked_at: u64,
    stacks: u32,
    /// The stacks of the last poll that had a probe. A future that skips its clone is still waiting there.
    standing: u32,
    /// How often that probe was cloned.
    standing_clones: u32,
    /// Which of `stacks` each of its wakers is for.
    arms: Parked,
    /// Whether its last poll has woken the probe.
    has_yielded: bool,
    caution: Option<Caution>,
    signs: Signs,
}

impl Waits {
    pub(super) const NONE: Self = Self {
        relay: None,
        recording: 0,
        site: 0,
        cell: Interval::NONE,
        is_late: false,
        parked_at: 0,
        stacks: 0,
        standing: 0,
        standing_clones: 0,
        arms: Parked::UNTAGGED,
        has_yielded: false,
        caution: None,
        signs: Signs::NONE,
    };

    #[inline(always)]
    pub(super) fn is_parked(&self) -> bool {
        self.parked_at != 0
    }

    /// Whether it may have a cell in a recording that is still running.
    #[inline(always)]
    pub(super) fn is_in_a_recording(&self) -> bool {
        self.recording != 0
    }

    /// Begins a poll at `now`, and returns what it offers.
    #[inline(always)]
    pub(super) fn resume<'a>(
        &mut self,
        entry: &Entry,
        (root, interval): (Root, Interval),
        runtime: &'a Waker,
        now: u64,
    ) -> Offer<'a> {
        if self.recording != entry.session().id {
            self.join_recording(entry, root, interval);
        }
        self.end_suspension(entry, root.id, now, false);
        entry.set_task_state(self.cell, State::Polled { thread: entry.slot.serial() }.pack(now), now);
        Offer { probe: Probe::new(runtime, root, self.relay.take()), kind: Kind::Probe }
    }

    fn join_recording(&mut self, entry: &Entry, root: Root, interval: Interval) {
        self.is_late = !entry.keep_state_in(interval);
        self.cell = if self.is_late { entry.late_task(root.id, root.site) } else { interval };
        (self.recording, self.site, self.parked_at, self.standing) = (entry.session().id, root.site, 0, 0);
    }

    /// Has `offer` be something else than a probe, if that could do harm. This may run the runtime's code.
    #[inline]
    pub(super) fn choose_waker(&self, offer: &mut Offer, runtime: &Waker) {
        let relay = offer.probe.relay.get_mut();
        let held = |relay: &mut Owner<Shared>| relay.hold_if_held(relay.clones.first_tag());
        if self.signs.are_enough() {
            offer.kind = Kind::Runtimes;
        } else if let Some(caution) = self.caution
            && let Some(hold) = relay.as_mut().and_then(held).filter(|hold| hold.wakes(runtime))
        {
            offer.kind = Kind::Held(hold, caution);
        }
        if let Some(relay) = relay {
            relay.begin_poll(offer.probe.root, offer.kind.caution().is_none().then(|| relay.free_generation()));
        }
    }

    #[inline(always)]
    fn end_suspension(&mut self, entry: &Entry, task: u64, now: u64, is_dropped: bool) {
        let wake = self.relay.as_ref().and_then(|relay| relay.mailbox.take(now));
        let parked_at = std::mem::take(&mut self.parked_at);
        if parked_at == 0 {
            return;
        }
        let ticks = now.saturating_sub(parked_at);
        let wake = if self.has_yielded {
            Some((ticks, Cause { arm: UNKNOWN_ARM, stack: 0, thread: 0, task, site: self.site }))
        } else {
            wake.filter(|wake| wake.recording == self.recording).map(|wake| {
                let arm = self.arms.position_of(Tag::from_bits(wake.cause.arm));
                ((now - wake.time).min(ticks), Cause { arm, ..wake.cause })
            })
        };
        // The time after the wake does not count, as taking the wake's stack can be slow.
        self.signs.note_wait(ticks - wake.map_or(0, |(queued, _)| queued));
        entry.write_suspension(now, Suspension { task, site: self.site, ticks, stacks: self.stacks, is_dropped, wake });
    }

    /// Ends the poll that made `offer`. If that needs a record, it also closes the poll's label, and returns the time.
    #[inline(always)]
    pub(super) fn end_poll(&mut self, offer: &mut Offer, outcome: Outcome, label: Label) -> Option<u64> {
        let caution = offer.kind.caution();
        // The poll's own hold goes first, so that it does not count as an old waker.
        offer.kind = Kind::Probe;
        self.relay = offer.probe.relay.get_mut().take();
        self.relay.iter().for_each(|relay| relay.end_poll());
        if outcome == Outcome::DoneAtOnce && !self.is_late {
            return None;
        }

        let (entry, is_pending) = (self.entry()?, outcome == Outcome::Pending);
        if is_pending {
            let yielded = offer.probe.yielded.get();
            self.stacks = match (self.awaited_stacks(&entry, &offer.probe, caution), yielded) {
                (0, Some(stack @ 1..)) => stack,
                (0, _) => stack_of_poll(&entry),
                (awaited, _) => awaited,
            };
            self.review_wakers(yielded.is_some());
        }
        let now = clock::now();
        let ticks = now.saturating_sub(label.since);
        entry.write_poll(now, Poll { task: offer.probe.root.id, site: self.site, ticks, is_last: !is_pending });
        if is_pending {
            self.park(&entry, now);
        }
        label.close_in(&entry);
        Some(now)
    }

    /// The stacks at which the poll that has just ended waits, or 0. `caution` is why it offered a held waker, if it did.
    #[inline]
    fn awaited_stacks(&mut self, entry: &Entry, probe: &Probe, caution: Option<Caution>) -> u32 {
        let Some(relay) = &self.relay else { return 0 };
        if caution.is_none() {
            let stacks;
            (stacks, self.arms) = relay.clones.finish(&probe.arms, entry);
            if stacks != 0 {
                (self.standing, self.standing_clones) = (stacks, relay.clones.count());
            }
            return stacks;
        }
        self.arms = Parked::UNTAGGED;
        let (cloned, has_older_wakers) = (relay.clones.untagged(), relay.holds() > relay.clones.count().into());
        let is_standing = caution == Some(Caution::WokeItself) && has_older_wakers && cloned != self.standing;
        if is_standing { entry.known_pair(cloned, self.standing) } else { cloned }
    }

    /// Decides what the next poll may offer.
    #[inline]
    fn review_wakers(&mut self, has_yielded: bool) {
        // One yield is no sign of a spin.
        let yields_again = std::mem::replace(&mut self.has_yielded, has_yielded) && has_yielded;
        let Some(relay) = &self.relay else { return };
        self.caution = if relay.holds() > u64::from(self.standing_clones) + MOST_OLD_WAKERS {
            Some(Caution::ManyWakers)
        } else {
            (yields_again || relay.has_woken_itself.load(Relaxed)).then_some(Caution::WokeItself)
        };
        self.signs.review(&relay.tug_of_war);
    }

    #[inline]
    fn park(&mut self, entry: &Entry, now: u64) {
        let is_woken = self.has_yielded || self.relay.as_ref().is_some_and(|relay| !relay.mailbox.is_empty());
        let stacks = self.stacks;
        let state = if is_woken { State::Woken { stacks, after: 0.0 } } else { State::Parked { stacks } }.pack(now);
        entry.set_task_state(self.cell, state, now);
        if let Some(relay) = &self.relay {
            relay.cell.store(self.cell.to_bits(), Relaxed);
            relay.parked.store(state, Relaxed);
        }
        self.parked_at = now;
    }

    /// A lane of the recording that the task's numbers belong to, if that is still running.
    #[inline(always)]
    fn entry(&self) -> Option<Entry> {
        Entry::enter(Purpose::Upkeep).ok().filter(|entry| entry.session().id == self.recording)
    }

    /// Ends the suspension of a task that is dropped, or that gets a poll which is not recorded.
    #[inline(never)]
    pub(super) fn leave_suspension(&mut self, task: u64, is_dropped: bool) {
        if let Some(entry) = self.entry() {
            let now = clock::now();
            self.end_suspension(&entry, task, now, is_dropped);
            entry.set_task_state(self.cell, 0, now);
        }
        self.parked_at = 0;
    }

    /// Keeps a task in snapshots although its poll was not recorded, as during a pause. Nothing says where it waits.
    #[inline(never)]
    pub(super) fn end_unrecorded_poll(&mut self, is_pending: bool, now: u64) {
        match self.entry() {
            Some(entry) if is_pending => entry.set_task_state(self.cell, State::Parked { stacks: 0 }.pack(now), now),
            Some(entry) => entry.set_task_state(self.cell, 0, now),
            None if !is_running() => self.recording = 0,
            None => {}
        }
    }

    /// Lets go of all that the task has.
    #[inline]
    pub(super) fn end(&mut self, task: u64) {
        if self.is_parked() {
            self.leave_suspension(task, true);
        }
        if self.is_late {
            self.cell.end(None);
        }
        *self = Self::NONE;
    }
}

/// A task that keeps no waker still has a place: that of the poll itself.
#[inline(never)]
fn stack_of_poll(entry: &Entry) -> u32 {
    entry.known_stack(&cpu::here())
}

/// How a poll has ended. One that panics is done.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Pending,
    Done,
    /// It was the task's first too, and so needs no record beside the task's interval.
    DoneAtOnce,
}

/// The waker that one poll offers to the task's futures.
pub(super) struct Offer<'a> {
    probe: Probe<'a>,
    kind: Kind,
}

enum Kind {
    Probe,
    Held(Hold<Shared>, Caution),
    Runtimes,
}

impl Kind {
    fn caution(&self) -> Option<Caution> {
        if let Self::Held(_, caution) = self { Some(*caution) } else { None }
    }
}

impl Offer<'_> {
    /// `None` stands for the runtime's own.
    ///
    /// # Safety
    /// The result must not be dropped, or be used once `self` has been moved or changed.
    #[inline(always)]
    pub(super) unsafe fn waker(&self) -> Option<ManuallyDrop<Waker>> {
        match &self.kind {
            // SAFETY: the caller vouches for it.
            Kind::Probe => Some(unsafe { self.probe.waker() }),
            // SAFETY: as above.
            Kind::Held(hold, _) => Some(unsafe { borrow_as_waker(hold) }),
            Kind::Runtimes => None,
        }
    }
}
