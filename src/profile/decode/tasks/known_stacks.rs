//! Turns the numbers by which the records of tasks name their stacks into a timeline's stacks.

use rustc_hash::FxHashMap;

use super::Wait;
use crate::buffer::budget::Budget;
use crate::buffer::tasks::FIRST_STACK_IN_RING;
use crate::buffer::wire::Reader;
use crate::profile::decode::integration_frames::{STANDARD, is_in, without_integration};
use crate::profile::decode::stacks::StackBuilder;
use crate::profile::decode::trail::Trail;
use crate::profile::records::{Items, Record};
use crate::profile::timeline::places::Place;
use crate::profile::timeline::tasks::Driver;
use crate::profile::timeline::{FrameKind, StackId, Stacks};
use crate::profile::{Ns, Profile};

/// A sound recording needs fewer steps to list the arms of a wait.
const MOST_STEPS: usize = 128;

const PLUMBING: [&str; 3] = ["atomic_waker::", "tokio::loom::", "::WakeList::"];

#[derive(Clone, Copy)]
enum Known {
    Stack(StackId, Option<Driver>),
    Pair(u32, u32),
}

#[derive(Default)]
pub(in super::super) struct KnownStacks {
    /// Each comes with the time at which it was written.
    by_number: FxHashMap<u32, (Ns, Known)>,
    /// What each stack waits for and where, in words.
    places: FxHashMap<StackId, String>,
}

/// The distinct places at which a task has waited. If it is known which of them the wake was for, that comes first.
#[derive(Default)]
pub(super) struct Arms {
    pub(super) stacks: Vec<StackId>,
    pub(super) is_first_the_cause: bool,
    /// Scratch space.
    to_visit: Vec<u32>,
}

impl KnownStacks {
    pub(in super::super) fn add_blobs(&mut self, profile: &Profile, stacks: &mut StackBuilder, budget: &Budget) {
        for blob in profile.index().known_stacks(&profile.catalog) {
            let items = Items(Reader(&blob.bytes));
            self.add((blob.index, Ns::MIN), items, items.numbers(), stacks, budget);
        }
    }

    pub(in super::super) fn add_note(
        &mut self,
        profile: &Profile,
        note: &Record,
        stacks: &mut StackBuilder,
        budget: &Budget,
    ) {
        let [number, pair @ ..] = note.items.numbers::<3>();
        self.add((number as u32, profile.clock().ns(note.time)), note.items, pair, stacks, budget);
    }

    fn add(
        &mut self,
        (number, time): (u32, Ns),
        items: Items,
        pair: [u64; 2],
        stacks: &mut StackBuilder,
        budget: &Budget,
    ) {
        let stack = stacks.of_record(items, &mut Trail::default());
        let known =
            match without_integration(&mut stacks.stacks, stack).map(|stack| without_plumbing(&stacks.stacks, stack)) {
                Some(stack) => Known::Stack(stack, Driver::of(&stacks.stacks, stack)),
                None => Known::Pair(pair[0] as u32, pair[1] as u32),
            };
        if let Known::Stack(stack, _) = known
            && !self.places.contains_key(&stack)
            && let Some(place) = Place::of(&stacks.stacks, stack).map(|place| place.with_call())
            && budget.take(place.len() + budget.overhead()).and(budget.reserve_entry(&mut self.places)).is_ok()
        {
            self.places.insert(stack, place);
        }
        if budget.reserve_entry(&mut self.by_number).is_ok() {
            self.by_number.insert(number, (time, known));
        }
    }

    pub(super) fn place_of(&self, stack: StackId) -> Option<&str> {
        self.places.get(&stack).map(String::as_str)
    }

    /// The stack of a wake, and the driver in it.
    pub(super) fn of_wake(&self, number: u32) -> Option<(StackId, Option<Driver>)> {
        if let (_, Known::Stack(stack, driver)) = *self.by_number.get(&number)? { Some((stack, driver)) } else { None }
    }

    pub(super) fn find_arms(&self, wait: &Wait, arms: &mut Arms) {
        arms.stacks.clear();
        arms.to_visit.clear();
        arms.to_visit.push(wait.stacks);
        let (mut count, mut cause) = (0, None);
        for _ in 0..MOST_STEPS {
            let Some(number) = arms.to_visit.pop() else { break };
            // The numbers of the ring are used again, so a stack that is younger than the wait is another one.
            match self.by_number.get(&number).filter(|(time, _)| number < FIRST_STACK_IN_RING || *time <= wait.start) {
                Some(&(_, Known::Pair(first, second))) => arms.to_visit.extend([second, first]),
                Some(&(_, Known::Stack(stack, _))) => {
                    if !arms.stacks.contains(&stack) {
                        arms.stacks.push(stack);
                    }
                    if wait.cause.is_some_and(|cause| cause.arm == count) {
                        cause = arms.stacks.iter().position(|&known| known == stack);
                    }
                    count += 1;
                }
                // The arms after one that is lost cannot be counted.
                None => count = MOST_STEPS as u8,
            }
        }
        arms.is_first_the_cause = cause.is_some();
        if let Some(cause) = cause {
            arms.stacks[..=cause].rotate_right(1);
        }
    }
}

/// `stack` without the calls at its end that only store or use the waker.
fn without_plumbing(stacks: &Stacks, stack: StackId) -> StackId {
    let is_plumbing = |&stack: &StackId| {
        let (frame, caller) = (stacks.leaf(stack), stacks.caller(stack).map(|caller| stacks.leaf(caller).kind));
        let own_type = frame.function.split(" as ").next().unwrap_or_default();
        caller == Some(FrameKind::Code)
            && (is_in(&STANDARD, own_type) || PLUMBING.iter().any(|it| own_type.contains(it)))
    };
    stacks.ancestry(stack).find(|stack| !is_plumbing(stack)).unwrap_or(stack)
}
