//! Collects what cannot be streamed from its writer's chunks: events about other threads, samples and graph points.

use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graphs::Graphs;
use super::markers::Event;
use super::observations::Observations;
use super::plumbing::without_plumbing;
use super::stacks::{Stacks, Trail};
use super::threads::Tracks;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::wire::{Reader, kind, site};
use crate::profile::Profile;
use crate::profile::records::{Chunk, Items, Record};

#[derive(Default)]
pub(super) struct Gathered<'a> {
    /// By the serial number of the thread that they are about.
    pub(super) events: FxHashMap<u32, Vec<Event<'a>>>,
    pub(super) observed: Observations,
    pub(super) graphs: Graphs,
    pub(super) allocations: Allocations,
}

/// The thread that a record is about, or that its span began on if that is not its `writer`.
fn subject(items: Items, writer: u32) -> Option<u32> {
    let named = items.thread().map(|thread| thread.serial);
    named.or_else(|| items.opener().map(|(serial, _)| serial).filter(|&serial| serial != writer))
}

/// Whether a record of a mixed chunk is collected here.
pub(super) fn is_gathered(profile: &Profile, record: &Record, writer: u32) -> bool {
    record.kind == kind::NOTE
        || site::is_process_wide(profile.catalog.sites[&record.site].kind)
        || subject(record.items, writer).is_some()
}

fn of_thread<'a, T: Default>(
    all: &'a mut FxHashMap<u32, T>,
    serial: u32,
    budget: &Budget,
) -> Result<&'a mut T, OutOfMemory> {
    budget.reserve_entry(all)?;
    Ok(all.entry(serial).or_default())
}

impl<'a> Gathered<'a> {
    pub(super) fn new(
        profile: &'a Profile,
        tracks: &Tracks,
        stacks: &mut Stacks,
        budget: &Budget,
    ) -> Result<Self, OutOfMemory> {
        let (index, clock) = (profile.index(), profile.clock());
        let mut all = Self::default();
        for chunk in index.mixed_chunks.iter().filter_map(|&number| Chunk::open(profile.contents.chunk(number))) {
            let (writer, mut trail) = (chunk.thread.serial, Trail::default());
            for record in chunk {
                budget.check()?;
                let is_held = index.holds(&record, clock);
                if Observations::wants(profile, &record, is_held) {
                    let stack = stacks.of_record(record.items, &mut trail);
                    all.observed.add(profile, (&record, writer), stack, budget)?;
                    continue;
                }
                if !is_held || !is_gathered(profile, &record, writer) {
                    trail.skip(record.items);
                    continue;
                }
                let stack = stacks.of_record(record.items, &mut trail);
                match (record.kind, record.site, subject(record.items, writer)) {
                    (kind::NOTE, ..) => all.graphs.add(profile, &record, budget),
                    (.., Some(thread)) => {
                        let event = Event { record, is_unfinished: false, stack, emitter: tracks.tid(writer) };
                        budget.push(of_thread(&mut all.events, thread, budget)?, event);
                    }
                    (_, site, None) => match profile.catalog.sites[&site].kind {
                        site::ALLOCATION | site::FREE => {
                            let stack = without_plumbing(stacks, stack);
                            all.allocations.add(profile, &record, stack, tracks.tid(writer), budget);
                        }
                        _ => all.graphs.add(profile, &record, budget),
                    },
                }
            }
        }
        for span in index.open_spans.iter().map(|&number| &profile.catalog.open_spans[number]) {
            let items = Items(Reader(&span.bytes));
            let record = Record { kind: kind::SPAN, site: span.index, time: span.stamp, duration: 0, items };
            let stack = stacks.of_record(items, &mut Trail::default());
            let event = Event { record, is_unfinished: true, stack, emitter: tracks.tid(span.thread) };
            let thread = subject(items, span.thread).unwrap_or(span.thread);
            budget.push(of_thread(&mut all.events, thread, budget)?, event);
        }
        all.allocations.settle(profile, stacks, &mut all.graphs, budget);
        all.graphs.add_levels(profile, budget);
        all.graphs.sort(budget);
        all.observed.settle(profile, stacks, budget)?;
        budget.check().map(|()| all)
    }
}
