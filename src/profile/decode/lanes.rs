//! Merges the chunks of a thread's lanes, so that its records come in order of time.

use crate::buffer::budget::Budget;
use crate::profile::Profile;
use crate::profile::index::ChunkEntry;
use crate::profile::records::{Chunk, Record};

/// No more chunks overlap than a thread has lanes, unless the recording is damaged.
const MOST_AT_ONCE: usize = 16;

struct OpenChunk<'a, State> {
    next: Record<'a>,
    rest: Chunk<'a>,
    state: State,
}

/// Visits the records of `chunks`, which are in the order of their opening. Each chunk has a state, which `begin` makes
/// and `visit` gets with each record. It stops early if `budget` runs out.
pub(super) fn for_each_record<'a, State>(
    profile: &'a Profile,
    chunks: impl Iterator<Item = &'a ChunkEntry>,
    budget: &Budget,
    begin: impl Fn(&ChunkEntry) -> State,
    mut visit: impl FnMut(Record<'a>, &mut State),
) {
    let open = |entry: &ChunkEntry| {
        let mut rest = Chunk::open(profile.contents.chunk(entry.number as usize))?;
        Some((rest.time, OpenChunk { next: rest.next()?, rest, state: begin(entry) }))
    };
    let mut waiting = chunks.filter_map(open);
    let (mut due, mut active) = (waiting.next(), Vec::<OpenChunk<State>>::new());
    while !budget.is_exhausted() {
        let first = (0..active.len()).min_by_key(|&index| active[index].next.time);
        let is_due =
            |opened: u64| first.is_none_or(|first| opened <= active[first].next.time && active.len() < MOST_AT_ONCE);
        if let Some((_, chunk)) = due.take_if(|(opened, _)| is_due(*opened)) {
            active.push(chunk);
            due = waiting.next();
            continue;
        }
        let Some(first) = first else { return };
        let chunk = &mut active[first];
        visit(chunk.next, &mut chunk.state);
        match chunk.rest.next() {
            Some(next) => chunk.next = next,
            None => drop(active.remove(first)),
        }
    }
}
