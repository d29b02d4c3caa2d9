//! One function's time, by the frames of it that samples have.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::Serialize;

use crate::profile::timeline::names::without_generic_arguments;
use crate::profile::timeline::{Frame, FrameId, FrameKind, Stacks, Time, Timeline, Weights};

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Cost {
    pub self_ms: f64,
    pub total_ms: f64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        self.self_ms += other.self_ms;
        self.total_ms += other.total_ms;
    }
}

/// A frame of the function, and the time for which it was the innermost such frame.
pub(crate) type Hit<'a> = (Frame<&'a str>, Cost);

/// The functions with `wanted` as their whole name, else as the end of their path, else as any part.
pub(crate) fn matching<'a>(stacks: &'a Stacks, wanted: &str) -> Vec<&'a str> {
    let code = stacks.frames().filter(|frame| frame.kind == FrameKind::Code);
    let names = BTreeSet::from_iter(code.map(|frame| frame.function));
    let suffix = format!("::{wanted}");
    let is_instance = |name: &str| format!("::{}", without_generic_arguments(name)).ends_with(&suffix);
    let tests: [&dyn Fn(&str) -> bool; 4] =
        [&|name| name == wanted, &|name| name.ends_with(&suffix), &is_instance, &|name| name.contains(wanted)];
    let mut matches = tests.into_iter().map(|test| Vec::from_iter(names.iter().copied().filter(|name| test(name))));
    matches.find(|found| !found.is_empty()).unwrap_or_default()
}

/// The functions and spans that `wanted` is the name of, or the end of the path of, with all their instances and closures.
/// If there are none, those that have it anywhere in their name.
pub(crate) fn family<'a>(stacks: &'a Stacks, wanted: &str) -> BTreeSet<&'a str> {
    let names = BTreeSet::from_iter(stacks.frames().map(|frame| frame.function));
    let suffix = format!("::{wanted}");
    let is_member = |name: &&str| {
        let plain = format!("::{}", without_generic_arguments(name));
        *name == wanted || plain.ends_with(&suffix) || plain.contains(&format!("{suffix}::{{"))
    };
    let members = BTreeSet::from_iter(names.iter().copied().filter(is_member));
    // A generic function is not meant by the name of a type that it is used with.
    let has_it = |name: &&str| {
        without_generic_arguments(name).contains(wanted) || (wanted.contains('<') && name.contains(wanted))
    };
    if members.is_empty() { names.into_iter().filter(has_it).collect() } else { members }
}

pub(crate) fn hits<'a>(timeline: &'a Timeline, function: &str, time: Time) -> Vec<Hit<'a>> {
    let stacks = &timeline.stacks;
    // For each stack: the function's innermost frame in it, and whether only labels are below that.
    let mut innermost: Vec<Option<(FrameId, bool)>> = Vec::with_capacity(stacks.stacks().len());
    for &(caller, leaf) in stacks.stacks() {
        let above = caller.and_then(|caller| innermost[caller as usize]);
        innermost.push(match stacks.frame(leaf) {
            Frame { kind: FrameKind::Code, function: name, .. } if name == function => Some((leaf, true)),
            Frame { kind, .. } if kind.is_code() => above.map(|(frame, _)| (frame, false)),
            _ => above,
        });
    }
    let mut costs: BTreeMap<FrameId, Cost> = BTreeMap::new();
    for (stack, ms) in Weights::of(timeline, time).amounts() {
        if let Some((frame, is_leaf)) = stack.and_then(|stack| innermost[stack as usize]) {
            *costs.entry(frame).or_default() += Cost { self_ms: if is_leaf { ms } else { 0.0 }, total_ms: ms };
        }
    }
    costs.into_iter().map(|(frame, cost)| (stacks.frame(frame), cost)).collect()
}
