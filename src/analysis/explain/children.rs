//! The tree of the spans and tasks within an interval.
//!
//! Tasks and `tracing` spans name their parents. Any other span belongs to the innermost interval that was running on its
//! thread for all of its time.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{Explainer, Fields};
use crate::analysis::tasks::{Interval, Key, Reader};
use crate::profile::Ns;
use crate::profile::timeline::{JsonObject, Marker, When, milliseconds};

/// Deeper children are left out.
const DEEPEST: usize = 32;
/// Bounds the work for a parent with very many children at once.
const MOST_COMPARED: usize = 64;

/// The children of one name that have the same parent, or parents that are one `Child`.
#[derive(Serialize)]
pub(crate) struct Child {
    pub name: String,
    pub count: usize,
    /// Of all of them together.
    pub ms: f64,
    pub unfinished: bool,
    /// Of the longest.
    pub fields: JsonObject,
    /// In order of their first beginnings.
    pub children: Vec<Child>,
    #[serde(skip)]
    longest: Interval,
}

impl Child {
    pub(super) fn want_fields<'b>(&'b mut self, fields: &mut Fields<'b>) {
        fields.want(&self.longest, &mut self.fields);
        self.children.iter_mut().for_each(|child| child.want_fields(fields));
    }
}

fn holds(outer: &Interval, inner: &Interval) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Explainer<'_> {
    pub(super) fn children(&self, subject: &Interval) -> io::Result<Vec<Child>> {
        let mut members = self.nested_in_time(subject)?;
        let mut seen = FxHashSet::from_iter(members.iter().chain([subject]).filter_map(|member| member.key));
        let mut to_visit = Vec::from_iter(seen.iter().copied());
        while let Some(key) = to_visit.pop() {
            for child in self.tasks.children(key).filter(|child| child.key.is_some_and(|key| seen.insert(key))) {
                to_visit.extend(child.key);
                members.push(child.clone());
            }
        }
        members.sort_by_key(|member| (member.start, -member.end));
        members.insert(0, subject.clone());
        Ok(grouped(&members, &arrange(&members), &[0], 0))
    }

    /// The intervals that lie within the times in which `subject` was running, on the same thread.
    fn nested_in_time(&self, subject: &Interval) -> io::Result<Vec<Interval>> {
        let root = self.root_of(subject);
        let polls = root.map_or(&[][..], |root| self.tasks.polls_of(root));
        let is_while_running = |track: usize, start: Ns, end: Ns| match root {
            Some(_) => polls[..polls.partition_point(|poll| poll.start <= start)]
                .last()
                .is_some_and(|poll| poll.track == track && end <= poll.end),
            None => track == subject.track && (subject.key.is_none() || self.has_kept_its_thread(subject)),
        };
        // While a sibling in the same task is pending, a span may be that one's.
        let related = FxHashSet::from_iter(self.tasks.ancestry(subject).filter_map(|ancestor| ancestor.key));
        let is_sibling = |other: &&Interval| {
            root.is_some() && other.root == root && !other.key.is_some_and(|key| related.contains(&key))
        };
        let ancestors = related.iter().filter(|&&key| Some(key) != subject.key);
        let siblings = ancestors.flat_map(|&key| self.tasks.children(key)).filter(is_sibling);
        let siblings = Vec::from_iter(siblings.filter(|other| other.start < subject.end && subject.start < other.end));

        let (mut reader, mut found) = (Reader::new(self.timeline), Vec::new());
        let tracks = FxHashSet::from_iter(polls.iter().map(|poll| poll.track).chain([subject.track]));
        for track in tracks {
            let may_be_inside = |marker: &Marker| {
                (matches!(marker.when, When::Ended(_)) || (subject.start..=subject.end).contains(&marker.when.time()))
                    .then_some(())
            };
            reader.for_each_interval(track, may_be_inside, |(), it| {
                let is_other = (it.track, it.row) != (subject.track, subject.row);
                // One with an id is found through its parent, unless the subject has no id to be named by.
                let needs_time = it.key.is_none() || subject.key.is_none();
                let is_inside = holds(subject, &it) && is_while_running(track, it.start, it.end);
                if is_other && needs_time && is_inside && !siblings.iter().any(|sibling| holds(sibling, &it)) {
                    found.push(it);
                }
            })?;
        }
        Ok(found)
    }
}

/// For each member, the indexes of its children. The first member is the root, and the others are in order of time.
fn arrange(members: &[Interval]) -> Vec<Vec<usize>> {
    let (mut children, mut open) = (vec![Vec::new(); members.len()], vec![Vec::<usize>::new(); members.len()]);
    let mut by_key = FxHashMap::<Key, usize>::default();
    for (index, member) in members.iter().enumerate().skip(1) {
        let mut parent = member.parent.and_then(|key| by_key.get(&key).copied()).unwrap_or(0);
        by_key.extend(member.key.map(|key| (key, index)));
        // It goes further down for as long as exactly one child holds it.
        loop {
            let may_hold = |other: &Interval| {
                (other.key.is_some() && member.key.is_none()) || (other.key.is_none() && other.track == member.track)
            };
            while open[parent].pop_if(|other| members[*other].end < member.start).is_some() {}
            let mut holders = open[parent]
                .iter()
                .rev()
                .take(MOST_COMPARED)
                .filter(|&&other| may_hold(&members[other]) && holds(&members[other], member));
            let (Some(&only), None) = (holders.next(), holders.next()) else {
                children[parent].push(index);
                open[parent].push(index);
                break;
            };
            parent = only;
        }
    }
    children
}

fn grouped(members: &[Interval], children: &[Vec<usize>], parents: &[usize], depth: usize) -> Vec<Child> {
    let mut by_name = FxHashMap::<&str, Vec<usize>>::default();
    for &child in parents.iter().flat_map(|&parent| &children[parent]).filter(|_| depth < DEEPEST) {
        by_name.entry(&members[child].name).or_default().push(child);
    }
    let mut groups = Vec::from_iter(by_name.into_values());
    groups.sort_unstable_by_key(|group| group.iter().copied().min());
    let child = |group: Vec<usize>| {
        let all = || group.iter().map(|&index| &members[index]);
        let longest = all().max_by_key(|member| member.duration())?.clone();
        Some(Child {
            name: longest.name.to_string(),
            count: group.len(),
            ms: all().map(|member| milliseconds(member.duration())).sum(),
            unfinished: all().any(|member| !member.is_finished),
            fields: JsonObject::new(),
            children: grouped(members, children, &group, depth + 1),
            longest,
        })
    };
    groups.into_iter().filter_map(child).collect()
}
