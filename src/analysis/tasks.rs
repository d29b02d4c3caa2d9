//! The polls and waits of a timeline's tasks, and the intervals that are tied to each other by ids.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::markers::{Extent, for_each_occurrence};
use crate::profile::Ns;
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::{Id, MAX_TIME, Marker, Role, StackId, Timeline, Value, When};

/// The index of a process, and the id of a task or a `tracing` span in it.
pub(crate) type Key = (u32, u64);

/// A span or a task. Tracks are named by their index, here and below.
#[derive(Clone)]
pub(crate) struct Interval {
    pub name: Rc<str>,
    pub track: usize,
    /// Its [row](super::markers::Occurrence::row) in that track.
    pub row: usize,
    pub start: Ns,
    pub end: Ns,
    pub is_finished: bool,
    /// Only tasks and `tracing` spans have these.
    pub key: Option<Key>,
    pub parent: Option<Key>,
    pub root: Option<Key>,
    pub busy: Option<Ns>,
    pub ended_on: Option<usize>,
}

impl Interval {
    pub fn duration(&self) -> Ns {
        self.end - self.start
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Poll {
    pub task: Key,
    pub track: usize,
    pub start: Ns,
    pub end: Ns,
    pub is_finished: bool,
    pub is_last: bool,
}

#[derive(Clone)]
pub(crate) struct Wait {
    pub task: Key,
    pub start: Ns,
    pub end: Ns,
    pub is_pending: bool,
    pub is_cancelled: bool,
    /// Its range of [`Tasks::arms`], and whether the wake is known to have been for the first of them.
    arms: Range<u32>,
    pub has_ended_at_first: bool,
    /// `None` if no wake was seen.
    pub woken: Option<Ns>,
    pub wake_stack: Option<StackId>,
    pub waker: Option<Key>,
    pub woken_on: Option<usize>,
    pub resumed_on: Option<usize>,
}

/// A thread's wait for a lock whose holder is known.
pub(crate) struct LockWait {
    pub track: usize,
    pub start: Ns,
    pub end: Ns,
    pub holder: usize,
}

#[derive(Default)]
pub(crate) struct Tasks {
    /// Those that have an id, in order of it.
    pub intervals: Vec<Interval>,
    /// These two are in order of their tasks, and then of time.
    pub polls: Vec<Poll>,
    pub waits: Vec<Wait>,
    pub lock_waits: Vec<LockWait>,
    arms: Vec<StackId>,
    /// For each track, its polls in order of time, without those that lie within another.
    polls_by_track: Vec<Vec<Poll>>,
    /// The indexes of the intervals, in order of their parents.
    by_parent: Vec<u32>,
    /// The names of tasks as their polls and waits give them, for those that have no interval.
    late_names: FxHashMap<Key, Rc<str>>,
}

/// Reads the markers of a timeline.
pub(crate) struct Reader<'a> {
    timeline: &'a Timeline<'a>,
    tracks: FxHashMap<(u32, Id), usize>,
    /// When the record of each process ends.
    ends: Vec<Ns>,
    names: FxHashSet<Rc<str>>,
}

impl<'a> Reader<'a> {
    pub fn new(timeline: &'a Timeline<'a>) -> Self {
        let mut ends = vec![timeline.range.0; timeline.processes.len()];
        for track in &timeline.tracks {
            let end = &mut ends[track.process as usize];
            *end = track.end.unwrap_or(timeline.range.1).max(*end);
        }
        let tracks = timeline.tracks.iter().enumerate().map(|(index, track)| ((track.process, track.tid), index));
        Self { timeline, tracks: tracks.collect(), ends, names: FxHashSet::default() }
    }

    fn name(&mut self, name: &str) -> Rc<str> {
        let known = self.names.get(name).cloned();
        known.unwrap_or_else(|| {
            let name = Rc::<str>::from(name);
            self.names.insert(name.clone());
            name
        })
    }

    /// Visits those of the program's intervals on a track for which `pick` gives something, along with that.
    pub fn for_each_interval<T>(
        &mut self,
        track: usize,
        mut pick: impl FnMut(&Marker) -> Option<T>,
        mut visit: impl FnMut(T, Interval),
    ) -> io::Result<()> {
        let (timeline, process) = (self.timeline, self.timeline.tracks[track].process);
        let process_end = self.ends[process as usize];
        let read = |marker: &Marker| {
            let is_interval = marker.marker_type.role.is_programs() && !matches!(marker.when, When::At(_));
            let picked = is_interval.then(|| pick(marker))??;
            let [key, parent, root] = [key::ID, key::PARENT, key::TASK].map(|key| key_in(marker, process, key));
            let (name, busy, ended_on) = (
                self.name(marker.name),
                duration_in(marker, key::BUSY),
                track_in(&self.tracks, marker, process, key::ENDED_ON),
            );
            let (row, start, end, is_finished) = Default::default();
            Some((picked, Interval { name, track, row, start, end, is_finished, key, parent, root, busy, ended_on }))
        };
        for_each_occurrence(timeline, &timeline.tracks[track], read, |(picked, interval), at| {
            let is_finished = at.extent != Extent::Unfinished;
            // A task outlives the thread that it began on.
            let end = if is_finished || interval.key.is_none() { at.end } else { process_end.max(at.end) };
            visit(picked, Interval { row: at.row, start: at.start, end, is_finished, ..interval });
        })
    }
}

pub(crate) fn key_in(marker: &Marker, process: u32, key: &str) -> Option<Key> {
    Some((process, marker.value(key)?.as_f64()? as u64))
}

fn track_in(tracks: &FxHashMap<(u32, Id), usize>, marker: &Marker, process: u32, key: &str) -> Option<usize> {
    let tid = match *marker.value(key)? {
        Value::Id(id) => id,
        Value::Integer(number) => Id { number: number as u64, suffix: 0 },
        _ => return None,
    };
    tracks.get(&(process, tid)).copied()
}

fn duration_in(marker: &Marker, key: &str) -> Option<Ns> {
    Some(((marker.value(key)?.as_f64()? * 1e6).round() as Ns).clamp(0, MAX_TIME))
}

fn is_set(marker: &Marker, key: &str) -> bool {
    matches!(marker.value(key), Some(Value::Bool(true)))
}

impl Tasks {
    /// Whether the timeline has any task. It is much quicker than [`read`](Self::read) if it has none.
    pub fn are_in(timeline: &Timeline) -> io::Result<bool> {
        let mut has_any = false;
        for track in &timeline.tracks {
            if !has_any {
                timeline.for_each_marker_of(
                    track,
                    |role| matches!(role, Role::Task | Role::Poll | Role::Await),
                    |_| has_any = true,
                )?;
            }
        }
        Ok(has_any)
    }

    pub fn read(timeline: &Timeline) -> io::Result<Self> {
        let (mut all, mut reader, mut polled_once) = (Self::default(), Reader::new(timeline), Vec::new());
        let tracks = reader.tracks.clone();
        for (index, track) in timeline.tracks.iter().enumerate() {
            let pick = |marker: &Marker| {
                let holder = track_in(&tracks, marker, track.process, key::HOLDER_TID);
                let is_one_poll = marker.marker_type.role == Role::Task
                    && marker.value(key::POLLS).and_then(Value::as_f64) == Some(1.0);
                (holder.is_some() || marker.value(key::ID).is_some()).then_some((holder, is_one_poll))
            };
            reader.for_each_interval(index, pick, |(holder, is_one_poll), it| match (it.key, holder) {
                (Some(task), _) => {
                    if is_one_poll && it.root == it.key {
                        polled_once.push(Poll {
                            task,
                            track: index,
                            start: it.start,
                            end: it.end,
                            is_finished: true,
                            is_last: true,
                        });
                    }
                    all.intervals.push(it);
                }
                (None, Some(holder)) => {
                    all.lock_waits.push(LockWait { track: index, start: it.start, end: it.end, holder })
                }
                (None, None) => {}
            })?;
        }
        all.intervals.sort_unstable_by_key(|interval| interval.key);
        for (index, track) in timeline.tracks.iter().enumerate() {
            let is_wanted = |role| matches!(role, Role::Poll | Role::Await | Role::OtherAwait | Role::Wake);
            timeline.for_each_marker_of(track, is_wanted, |marker| _ = all.add(&mut reader, index, marker))?;
        }
        all.arrange(polled_once, timeline.tracks.len());
        Ok(all)
    }

    fn add(&mut self, reader: &mut Reader, track: usize, marker: &Marker) -> Option<()> {
        let process = reader.timeline.tracks[track].process;
        let (task, start) = (key_in(marker, process, key::TASK)?, marker.when.time());
        let finish = if let When::Between(_, end) = marker.when { Some(end) } else { None };
        let (end, stack) =
            (finish.unwrap_or(reader.ends[process as usize]).max(start), marker.cause.map(|cause| cause.stack));
        if let Some(Value::Text(name)) = marker.value(key::TASK_NAME).filter(|_| self.interval(task).is_none()) {
            self.late_names.entry(task).or_insert_with(|| reader.name(name));
        }
        let last_wait = self.waits.last_mut().filter(|wait| wait.task == task);
        match marker.marker_type.role {
            Role::Poll => {
                let (is_finished, is_last) = (finish.is_some(), is_set(marker, key::IS_LAST));
                self.polls.push(Poll { task, track, start, end, is_finished, is_last });
            }
            Role::Await => {
                let first = self.arms.len() as u32;
                self.arms.extend(stack);
                self.waits.push(Wait {
                    task,
                    start,
                    end,
                    is_pending: finish.is_none(),
                    is_cancelled: is_set(marker, key::CANCELLED),
                    arms: first..self.arms.len() as u32,
                    has_ended_at_first: is_set(marker, key::ENDED_HERE),
                    woken: duration_in(marker, key::QUEUED).map(|queued| (end - queued).max(start)),
                    wake_stack: None,
                    waker: key_in(marker, process, key::WAKER),
                    woken_on: track_in(&reader.tracks, marker, process, key::WAKER_THREAD),
                    resumed_on: track_in(&reader.tracks, marker, process, key::RESUMED_ON),
                });
            }
            Role::OtherAwait => {
                last_wait?.arms.end += u32::from(stack.is_some());
                self.arms.extend(stack);
            }
            _ => last_wait?.wake_stack = stack,
        }
        Some(())
    }

    /// A root task that was done in one poll has no marker for that. `polled_once` has the intervals that may be such.
    fn arrange(&mut self, mut polled_once: Vec<Poll>, tracks: usize) {
        self.waits.sort_unstable_by_key(|wait| (wait.task, wait.start));
        self.polls.sort_unstable_by_key(|poll| (poll.task, poll.start));
        polled_once.retain(|poll| self.polls_of(poll.task).is_empty() && self.waits_of(poll.task).is_empty());
        self.polls.append(&mut polled_once);
        self.polls.sort_by_key(|poll| (poll.task, poll.start));

        self.polls_by_track = vec![Vec::new(); tracks];
        self.polls.iter().for_each(|poll| self.polls_by_track[poll.track].push(*poll));
        for polls in &mut self.polls_by_track {
            polls.sort_unstable_by_key(|poll| (poll.start, -poll.end));
            polls.dedup_by(|later, earlier| later.end <= earlier.end);
        }
        self.by_parent = (0..self.intervals.len() as u32).collect();
        self.by_parent.sort_unstable_by_key(|&index| {
            (self.intervals[index as usize].parent, self.intervals[index as usize].start)
        });
    }

    pub fn interval(&self, key: Key) -> Option<&Interval> {
        Some(&self.intervals[self.intervals.binary_search_by_key(&Some(key), |interval| interval.key).ok()?])
    }

    /// `interval` and those that it lies in. A damaged file could make a loop of them, so there is a limit.
    pub fn ancestry<'a>(&'a self, interval: &'a Interval) -> impl Iterator<Item = &'a Interval> {
        std::iter::successors(Some(interval), |interval| self.interval(interval.parent?)).take(1024)
    }

    /// In order of their beginnings.
    pub fn children(&self, key: Key) -> impl Iterator<Item = &Interval> {
        let indexes = equal_range(&self.by_parent, Some(key), |&index| self.intervals[index as usize].parent);
        indexes.iter().map(|&index| &self.intervals[index as usize])
    }

    pub fn name_of(&self, task: Key) -> &str {
        self.interval(task)
            .map(|interval| &interval.name)
            .or_else(|| self.late_names.get(&task))
            .map_or("[unknown]", |name| name)
    }

    pub fn polls_of(&self, task: Key) -> &[Poll] {
        equal_range(&self.polls, task, |poll| poll.task)
    }

    pub fn waits_of(&self, task: Key) -> &[Wait] {
        equal_range(&self.waits, task, |wait| wait.task)
    }

    /// The polls on a track that had begun before `time`, in order.
    pub fn polls_before(&self, track: usize, time: Ns) -> &[Poll] {
        let polls = &self.polls_by_track[track];
        &polls[..polls.partition_point(|poll| poll.start < time)]
    }

    /// The stacks at which a task waited.
    pub fn arms(&self, wait: &Wait) -> &[StackId] {
        &self.arms[wait.arms.start as usize..wait.arms.end as usize]
    }
}

fn equal_range<T, K: Ord>(sorted: &[T], wanted: K, key: impl Fn(&T) -> K) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < wanted)..];
    &rest[..rest.partition_point(|item| key(item) == wanted)]
}
