//! Finds the route and the trace id that a sample belongs to.
//!
//! A stack names the spans and tasks that were open, but their fields are only in their intervals. So an interval that
//! has a field `route` or `trace_id` is a *context*, which holds for the samples that lie within it, were taken where
//! it ran, and have its name in their stacks. If two contexts of one name fit and they disagree, the sample gets
//! neither's value.

use std::iter::successors;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Labels;
use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::table::Strings;
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::{FrameKind, Marker, Role, StackId, Stacks, Value};

const ROUTE: &str = "route";
const TRACE_ID: &str = "trace_id";
/// The most bytes in a label.
const LONGEST_LABEL: usize = 200;
/// A sample among more overlapping contexts than this gets none.
const MOST_CANDIDATES: usize = 64;

/// Where code has run: on a thread, which is known by the index of its track, or in the polls of a root task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Home {
    Thread(usize),
    Task(i64),
}

/// Its texts are indexes into `Contexts::texts`.
#[derive(Clone, Copy)]
struct Context {
    home: Home,
    start: Ns,
    end: Ns,
    /// The index of the nearest earlier context of its home that ends later than it does.
    outlasted_by: Option<usize>,
    name: u32,
    route: Option<u32>,
    trace_id: Option<u32>,
}

struct Poll {
    track: usize,
    start: Ns,
    end: Ns,
    task: i64,
}

pub(super) struct Contexts {
    /// Once they are [sorted](Self::sort), both are in the order of their homes, and then of their starts.
    contexts: Vec<Context>,
    polls: Vec<Poll>,
    texts: Strings,
    /// The labels that have been made from texts.
    labels: FxHashMap<Box<str>, Rc<str>>,
    /// The labels in each stack, outermost first.
    names: FxHashMap<StackId, Rc<[Rc<str>]>>,
    budget: Rc<Budget>,
}

pub(super) fn integer(marker: &Marker, key: &str) -> Option<i64> {
    if let Some(&Value::Integer(number)) = marker.value(key) { Some(number) } else { None }
}

fn text<'a>(marker: &Marker<'a>, key: &str) -> Option<&'a str> {
    if let Some(Value::Text(text)) = marker.value(key) { Some(text) } else { None }
}

/// Stores accept only W3C's form.
fn is_trace_id(text: &&str) -> bool {
    text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// `None` if there is no telling, as for a `tracing` span that is entered again and again outside any task.
fn home_of(marker: &Marker, track: usize) -> Option<Home> {
    if marker.marker_type.role == Role::Task {
        // A task that needed only one poll has no marker for that.
        let is_cancelled = matches!(marker.value(key::CANCELLED), Some(Value::Bool(true)));
        let is_one_poll = integer(marker, key::POLLS) == Some(1) && !is_cancelled;
        let root = integer(marker, key::TASK).or_else(|| integer(marker, key::ID));
        return if is_one_poll { Some(Home::Thread(track)) } else { root.map(Home::Task) };
    }
    let is_tracing_span = marker.value(key::ID).is_some();
    match integer(marker, key::TASK) {
        Some(root) if is_tracing_span && integer(marker, key::ENTERED) != Some(1) => Some(Home::Task(root)),
        _ => (!is_tracing_span || integer(marker, key::ENTERED) == Some(1)).then_some(Home::Thread(track)),
    }
}

impl Contexts {
    pub(super) fn new(budget: &Rc<Budget>) -> Self {
        let (contexts, polls, labels, names) = Default::default();
        Self { contexts, polls, texts: Strings::new(budget), labels, names, budget: budget.clone() }
    }

    pub(super) fn add_poll(&mut self, marker: &Marker, track: usize, (start, end): (Ns, Ns)) {
        if let Some(task) = integer(marker, key::TASK) {
            self.budget.push(&mut self.polls, Poll { track, start, end, task });
        }
    }

    /// Keeps an interval if it is a context.
    pub(super) fn add_interval(&mut self, marker: &Marker, track: usize, (start, end): (Ns, Ns)) {
        let (route, trace_id) = (text(marker, ROUTE), text(marker, TRACE_ID).filter(is_trace_id));
        if let Some(home) = route.or(trace_id).and_then(|_| home_of(marker, track)) {
            let [route, trace_id] = [route, trace_id].map(|text| Some(self.texts.index_of(text?)));
            let name = self.texts.index_of(marker.name);
            self.budget
                .push(&mut self.contexts, Context { home, start, end, outlasted_by: None, name, route, trace_id });
        }
    }

    /// Call after the last marker.
    pub(super) fn sort(&mut self) {
        self.polls.sort_unstable_by_key(|poll| (poll.track, poll.start));
        self.contexts.sort_unstable_by_key(|context| (context.home, context.start));
        for index in 0..self.contexts.len() {
            let Context { home, end, .. } = self.contexts[index];
            self.contexts[index].outlasted_by = self.last_ending_after(index, home, end);
        }
    }

    /// The index of the last context before `index` that is of `home` and ends after `time`.
    fn last_ending_after(&self, index: usize, home: Home, time: Ns) -> Option<usize> {
        let previous = index.checked_sub(1).filter(|&previous| self.contexts[previous].home == home);
        successors(previous, |&it| self.contexts[it].outlasted_by).find(|&it| self.contexts[it].end > time)
    }

    /// The span name and the trace id of what had `stack` in `home`, for the `length` of time around `time`.
    pub(super) fn labels(
        &mut self,
        stacks: &Stacks,
        stack: Option<StackId>,
        home: Home,
        time: Ns,
        length: Ns,
    ) -> Labels {
        let names = self.names_in(stacks, stack);
        let (mut route, mut trace_id) = (None, None);
        if !names.is_empty() && !self.contexts.is_empty() {
            let homes = [Some(home), self.task_polled(home, time)].into_iter().flatten();
            let mut found = Vec::from_iter(homes.flat_map(|home| self.open_at(home, time)));
            // A long wait that only touches a context is of other work.
            found.retain(|context| context.end - context.start >= length / 2);
            for name in names.iter().filter_map(|name| self.texts.find(name)) {
                let agreed = |value: fn(&Context) -> Option<u32>| {
                    let mut values = found.iter().filter(|context| context.name == name).map(value);
                    let first = values.next()?;
                    first.filter(|_| values.all(|other| other == first))
                };
                route = route.or_else(|| agreed(|context| context.route));
                trace_id = trace_id.or_else(|| agreed(|context| context.trace_id));
            }
        }
        let [route, trace_id] = [route, trace_id].map(|text| Some(shared(&mut self.labels, self.texts.get(text?))));
        Labels { thread: None, span_name: route.or_else(|| names.first().cloned()), trace_id }
    }

    fn task_polled(&self, home: Home, time: Ns) -> Option<Home> {
        let Home::Thread(track) = home else { return None };
        let last = self.polls[..self.polls.partition_point(|poll| (poll.track, poll.start) <= (track, time))].last()?;
        (last.track == track && time <= last.end).then_some(Home::Task(last.task))
    }

    fn open_at(&self, home: Home, time: Ns) -> Vec<Context> {
        let begun = self.contexts.partition_point(|it| (it.home, it.start) <= (home, time));
        let open = successors(Some(begun), |&index| self.last_ending_after(index, home, time - 1)).skip(1);
        let open = Vec::from_iter(open.take(MOST_CANDIDATES + 1).map(|index| self.contexts[index]));
        if open.len() <= MOST_CANDIDATES { open } else { Vec::new() }
    }

    fn names_in(&mut self, stacks: &Stacks, stack: Option<StackId>) -> Rc<[Rc<str>]> {
        let Some(stack) = stack.filter(|_| self.budget.reserve_entry(&mut self.names).is_ok()) else {
            return [].into();
        };
        let names = self.names.entry(stack).or_insert_with(|| {
            let labels = stacks.ancestry(stack).filter(|&it| stacks.kind_of(stacks.leaf_id(it)) == FrameKind::Label);
            let mut names = Vec::from_iter(labels.map(|it| shared(&mut self.labels, stacks.leaf(it).function)));
            names.reverse();
            names.into()
        });
        names.clone()
    }
}

/// The one label for `text`.
fn shared(labels: &mut FxHashMap<Box<str>, Rc<str>>, text: &str) -> Rc<str> {
    if let Some(label) = labels.get(text) {
        return label.clone();
    }
    labels.entry(text.into()).or_insert(text[..text.floor_char_boundary(LONGEST_LABEL)].into()).clone()
}
