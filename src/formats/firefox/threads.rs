//! Which threads get a track, and each one's own records in order of time.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::json::Json;
use super::stacks::Trail;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::layout::Word;
use crate::profile::index::Thread;
use crate::profile::records::{Chunk, Record};
use crate::profile::{Ns, Profile};

/// The viewer finds threads by tid, so one that the kernel has reused gets a suffix.
#[derive(Clone, Copy)]
pub(super) struct Tid {
    pub(super) number: u32,
    uses_before: u32,
}

impl Tid {
    pub(super) fn first(number: u32) -> Self {
        Self { number, uses_before: 0 }
    }

    pub(super) fn write(self, out: &mut Json) {
        match self.uses_before {
            0 => out.integer(self.number),
            uses => out.string(&format!("{}.{}", self.number, uses + 1)),
        }
    }
}

pub(super) struct Track<'a> {
    /// `None` for a main thread that the profiler never saw.
    pub(super) thread: Option<&'a Thread>,
    pub(super) tid: Tid,
    /// When the profiler first saw it.
    pub(super) born: Ns,
    /// Whether the viewer shows it at first.
    pub(super) is_visible: bool,
}

impl Track<'_> {
    pub(super) fn name<'a>(&'a self, process_name: &'a str) -> Cow<'a, str> {
        match self.thread.map(|thread| thread.identity.name()) {
            Some([]) => format!("thread {}", self.tid.number).into(),
            Some(name) => String::from_utf8_lossy(name),
            None => process_name.into(),
        }
    }
}

pub(super) struct Tracks<'a> {
    /// The main thread's comes first, as the viewer titles the process with it; then the other visible ones and the
    /// hidden ones, each by age.
    pub(super) all: Vec<Track<'a>>,
    tids: FxHashMap<u32, Tid>,
}

impl<'a> Tracks<'a> {
    pub(super) fn new(profile: &'a Profile, budget: &Budget) -> Result<Self, OutOfMemory> {
        let pid = profile.contents.header(Word::Pid) as u32;
        let mut threads: Vec<&Thread> = Vec::new();
        budget.reserve(&mut threads, profile.index().threads.len())?;
        threads.extend(profile.index().threads.values().map(Box::as_ref));
        threads.sort_unstable_by_key(|thread| (thread.identity.tid != pid, thread.identity.serial));
        let main = threads.first().copied().filter(|thread| thread.identity.tid == pid);

        let (mut tracks, mut uses) = (Self { all: Vec::new(), tids: FxHashMap::default() }, FxHashMap::default());
        let others = threads.into_iter().skip(main.iter().len()).filter(|thread| thread.is_involved);
        for thread in std::iter::once(main).chain(others.map(Some)) {
            let identity = thread.map(|thread| &thread.identity);
            let number = identity.map_or(pid, |identity| identity.tid);
            budget.reserve_entry(&mut uses)?;
            let tid = Tid { number, uses_before: *uses.entry(number).and_modify(|uses| *uses += 1).or_insert(0) };
            let born = identity.map_or(0, |identity| profile.clock().ns(identity.born));
            budget.reserve_entry(&mut tracks.tids)?;
            tracks.tids.extend(identity.map(|identity| (identity.serial, tid)));
            budget.reserve(&mut tracks.all, 1)?;
            tracks.all.push(Track { thread, tid, born, is_visible: true });
        }
        Ok(tracks)
    }

    pub(super) fn tid(&self, serial: u32) -> Tid {
        self.tids.get(&serial).copied().unwrap_or(Tid::first(0))
    }
}

/// Merges the chunks of a thread's lanes. `visit` also gets the chunk's trail, and whether it is a mixed one. Stops
/// early if `budget` runs out.
pub(super) fn for_each_record<'a>(
    profile: &'a Profile,
    thread: &Thread,
    budget: &Budget,
    mut visit: impl FnMut(Record<'a>, &mut Trail<'a>, bool),
) {
    struct Open<'a> {
        next: Record<'a>,
        rest: Chunk<'a>,
        trail: Trail<'a>,
        is_mixed: bool,
    }
    let open = |&number: &usize| {
        let mut rest = Chunk::open(profile.contents.chunk(number))?;
        let is_mixed = profile.index().mixed_chunks.binary_search(&number).is_ok();
        Some((rest.time, Open { next: rest.next()?, rest, trail: Trail::default(), is_mixed }))
    };
    let mut waiting = thread.chunks.iter().filter_map(open);
    let (mut due, mut active) = (waiting.next(), Vec::<Open>::new());
    while !budget.is_exhausted() {
        let first = (0..active.len()).min_by_key(|&index| active[index].next.time);
        // No more chunks overlap than a thread has lanes, unless the recording is damaged.
        let is_due = |opened: u64| first.is_none_or(|first| opened <= active[first].next.time && active.len() < 16);
        if let Some((_, chunk)) = due.take_if(|(opened, _)| is_due(*opened)) {
            active.push(chunk);
            due = waiting.next();
            continue;
        }
        let Some(first) = first else { return };
        let chunk = &mut active[first];
        visit(chunk.next, &mut chunk.trail, chunk.is_mixed);
        match chunk.rest.next() {
            Some(next) => chunk.next = next,
            None => drop(active.remove(first)),
        }
    }
}
