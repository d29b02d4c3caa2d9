//! The polls and waits of tasks. A poll is a marker on its thread's track. The waits of all tasks share a track of their
//! own, where they are markers and also make a call tree.

mod call_tree;
mod known_stacks;
mod markers;

pub(crate) use call_tree::from_first_label;
pub(super) use call_tree::track_of_waits;
pub(super) use known_stacks::KnownStacks;
pub(super) use markers::TaskMarkers;

use crate::buffer::tasks::{Cause, State};
use crate::profile::records::Chunk;
use crate::profile::task_records::{TaskNote, Unfinished};
use crate::profile::{Ns, Profile};

/// No thread has a position this far into the index.
pub(super) const TRACK_KEY: u32 = u32::MAX;

/// A suspension, with the times of the recording.
#[derive(Clone, Copy)]
struct Wait {
    task: u64,
    site: u32,
    start: Ns,
    stacks: u32,
    woken: Option<Ns>,
    /// It is not known for a wait that has not ended.
    cause: Option<Cause>,
    end: Option<End>,
}

#[derive(Clone, Copy)]
struct End {
    time: Ns,
    /// The serial number of the thread that has polled the task again. `None` if it was dropped.
    resumed_on: Option<u32>,
}

/// Visits each wait that reaches into the profile's stretch of time.
fn for_each_wait(profile: &Profile, mut visit: impl FnMut(Wait)) {
    let (index, clock) = (profile.index(), profile.clock());
    for entry in index.chunks.iter().filter(|entry| entry.has_task_notes) {
        for record in Chunk::open(profile.contents.chunk(entry.number as usize)).into_iter().flatten() {
            let Some(note @ TaskNote::Suspension(it)) = index.task_note(&record, clock) else { continue };
            let (task, start) = note.task_and_start(record.time);
            let resumed_on = (!it.is_dropped).then_some(entry.writer);
            let wake = it.wake.map(|(queued, cause)| (record.time.saturating_sub(queued), cause));
            // What happened while a snapshot was being copied is left out.
            let wake = wake.filter(|&(time, _)| time <= index.until);
            visit(Wait {
                task,
                site: it.site,
                start: clock.ns(start),
                stacks: it.stacks,
                woken: wake.map(|(time, _)| clock.ns(time)),
                cause: wake.map(|(_, cause)| cause),
                end: (record.time <= index.until).then(|| End { time: clock.ns(record.time), resumed_on }),
            });
        }
    }
    for &Unfinished { task, site, since, state } in &index.unfinished_tasks {
        let (stacks, woken) = match state {
            State::Polled { .. } => continue,
            State::Parked { stacks } => (stacks, None),
            State::Woken { stacks, after } => (stacks, Some(since.saturating_add(after as u64))),
        };
        let woken = woken.filter(|&time| time <= index.until).map(|time| clock.ns(time).min(index.end));
        visit(Wait { task, site, start: clock.ns(since), stacks, woken, cause: None, end: None });
    }
}
