//! Which threads get a track, and which of those a viewer shows at first.

use rustc_hash::FxHashMap;

use super::gather::{Gathered, elsewhere_for};
use super::samples::{self, Coverage, Grain, Observed, Scheduling};
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::layout::Word;
use crate::profile::Profile;
use crate::profile::threads::{SHORT_THREADS, Thread};
use crate::profile::timeline::{Id, Stacks, Track};

/// With no more threads than this, even those that only slept are shown at first.
const FEW_THREADS: usize = 24;

/// The id of each thread. One whose tid the kernel has used before gets a suffix.
pub(super) struct ThreadIds {
    /// In the order of the index's threads.
    suffixes: Vec<u32>,
    /// The main thread's position among those. If the profiler never saw that thread, it is the first beyond them.
    main: usize,
}

impl ThreadIds {
    pub(super) fn new(profile: &Profile, budget: &Budget) -> Result<Self, OutOfMemory> {
        let (threads, pid) = (profile.index().threads.all(), profile.contents.header(Word::Pid) as u32);
        let main = threads.iter().position(|thread| thread.tid == pid).unwrap_or(threads.len());
        let (mut suffixes, mut uses) = (Vec::new(), FxHashMap::from_iter([(pid, 1)]));
        budget.reserve(&mut suffixes, threads.len())?;
        for (position, thread) in threads.iter().enumerate() {
            if position == main || !thread.is_involved {
                suffixes.push(0);
                continue;
            }
            budget.reserve_entry(&mut uses)?;
            let count = *uses.entry(thread.tid).and_modify(|count| *count += 1).or_insert(1);
            suffixes.push(if count == 1 { 0 } else { count });
        }
        Ok(Self { suffixes, main })
    }

    pub(super) fn of(&self, profile: &Profile, serial: u32) -> Id {
        let threads = &profile.index().threads;
        threads.position(serial).map_or(Id::default(), |position| self.at(&threads.all()[position], position))
    }

    fn at(&self, thread: &Thread, position: usize) -> Id {
        Id { number: thread.tid.into(), suffix: self.suffixes[position] }
    }

    pub(super) fn main_key(&self) -> u32 {
        self.main as u32
    }
}

pub(super) struct Tracks {
    /// The main thread's comes first, and then the others by age.
    pub(super) tracks: Vec<Track>,
    /// By the key of the track.
    pub(super) scheduling: FxHashMap<u32, Scheduling>,
}

/// Takes the sampler's observations out of `gathered`.
pub(super) fn make(
    profile: &Profile,
    program: &str,
    ids: &ThreadIds,
    gathered: &mut Gathered,
    (grain, coverage): (Grain, &mut Coverage),
    stacks: &mut Stacks,
    budget: &Budget,
) -> Result<Tracks, OutOfMemory> {
    let threads = profile.index().threads.all();
    let Gathered { elsewhere, observed: observations, .. } = gathered;
    let has_markers = |thread: &Thread| thread.has_own_events || !elsewhere_for(elsewhere, thread.serial).is_empty();
    let mut positions = Vec::new();
    budget.push(&mut positions, ids.main);
    for (position, thread) in threads.iter().enumerate() {
        let observed = observations.threads.get(&thread.serial).map(Box::as_ref);
        if position != ids.main && thread.is_involved && has_anything(thread, has_markers(thread), observed) {
            budget.push(&mut positions, position);
        }
    }

    let mut made = Tracks { tracks: Vec::new(), scheduling: FxHashMap::default() };
    budget.reserve(&mut made.tracks, positions.len())?;
    // The most CPU time that any track has, its index, and how much the main thread has.
    let (mut busiest, mut main_cpu) = ((0, 0), 0);
    for &position in &positions {
        let (thread, is_main_thread) = (threads.get(position), position == ids.main);
        let observed = thread.and_then(|thread| observations.threads.remove(&thread.serial)).unwrap_or_default();
        let rows = observed.rows(grain, budget);
        let cpu = coverage.add(&rows);
        if let Some(scheduling) = Scheduling::of(profile, &observed, budget) {
            budget.reserve_entry(&mut made.scheduling)?;
            made.scheduling.insert(position as u32, scheduling);
        }
        busiest = busiest.max((cpu, made.tracks.len()));
        if is_main_thread {
            main_cpu = cpu;
        }

        let tid = thread.map_or((profile.contents.header(Word::Pid) as u32).into(), |thread| ids.at(thread, position));
        let name = match thread {
            Some(thread) if thread.name.is_empty() => format!("thread {}", thread.tid).into(),
            Some(thread) => thread.name.clone(),
            None => program.into(),
        };
        let is_visible = is_main_thread
            || thread.is_some_and(|thread| has_markers(thread) || thread.serial == SHORT_THREADS)
            || !observed.running.is_empty()
            || (positions.len() <= FEW_THREADS && !rows.is_empty());
        // A viewer greys out the time before a thread's start, so we claim none unless the sampler was watching.
        let born = thread.map_or(0, |thread| profile.clock().ns(thread.born));
        let start = rows.first().map_or(0, |first| profile.shown(born.min(first.end - first.weight)));
        let end = thread.and_then(|thread| thread.ended).map(|end| profile.shown(end));
        let samples = samples::from_rows(profile, &rows, grain, stacks, budget);
        budget.take(name.len() + budget.overhead())?;
        let (process, is_selected, marker_key) = (0, false, position as u32);
        let track =
            Track { process, tid, name, is_main_thread, is_visible, is_selected, start, end, samples, marker_key };
        made.tracks.push(track);
    }
    // A viewer opens on the main thread, unless that did little but wait for others.
    let selected = if busiest.0 / 5 > main_cpu.max(1_000_000) { busiest.1 } else { 0 };
    if let Some(track) = made.tracks.get_mut(selected) {
        track.is_selected = true;
    }
    Ok(made)
}

/// The short threads' track may be empty, or may have taken all that another track had.
fn has_anything(thread: &Thread, has_markers: bool, observed: Option<&Observed>) -> bool {
    if thread.serial == SHORT_THREADS {
        return observed.is_some();
    }
    has_markers || observed.is_none_or(|observed| !observed.is_pooled || observed.has_blocked())
}
