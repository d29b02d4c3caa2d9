//! One pass that builds the stacks, and collects what cannot be streamed from its writer's chunks.

use rustc_hash::FxHashMap;

use super::allocations::Allocations;
use super::graphs::Graphs;
use super::integration_frames::without_integration;
use super::samples::Observations;
use super::stacks::StackBuilder;
use super::tasks::KnownStacks;
use super::tracks::ThreadIds;
use super::trail::Trail;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::wire::{Reader, kind, note, site};
use crate::profile::Profile;
use crate::profile::catalog::Site;
use crate::profile::index::ChunkEntry;
use crate::profile::records::{Chunk, Items, Record};
use crate::profile::timeline::StackId;
use crate::profile::timeline::varints::Varints;

#[derive(Default)]
pub(super) struct Gathered {
    /// For each chunk, by its number, the stacks of those of its writer's markers that have one. -1 is an empty one.
    pub(super) stacks_by_chunk: FxHashMap<u32, Varints>,
    /// By their tracks, and then in order of time.
    pub(super) elsewhere: Vec<MarkerElsewhere>,
    pub(super) observed: Observations,
    pub(super) graphs: Graphs,
    pub(super) allocations: Allocations,
    pub(super) known_stacks: KnownStacks,
}

/// A marker that is not in the chunks of the thread whose track it belongs on.
#[derive(Clone, Copy)]
pub(super) struct MarkerElsewhere {
    /// The serial number of that thread.
    pub(super) subject: u32,
    /// The tick at which it was written.
    pub(super) time: u64,
    pub(super) place: Place,
    pub(super) stack: Option<StackId>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    /// The number of a chunk, and the bytes of it that come before the record.
    Chunk { number: u32, offset: u16 },
    /// One of the catalog's open spans.
    OpenSpan(u32),
}

/// The thread that a record is about, or that its span began on if that is not its `writer`.
fn subject(items: Items, writer: u32) -> Option<u32> {
    let named = items.thread().map(|thread| thread.serial);
    named.or_else(|| items.opener().map(|(serial, _)| serial).filter(|&serial| serial != writer))
}

/// Whether a record of `chunk` is a marker in the profile, for the track of the thread that wrote it.
#[inline(always)]
pub(super) fn is_writers_marker(profile: &Profile, record: &Record, chunk: &ChunkEntry) -> bool {
    let is_outside = || !profile.index().holds(record, profile.clock()) || profile.is_withdrawn(record);
    let is_for_others = || {
        site::is_process_wide(profile.catalog.sites[&record.site].kind) || subject(record.items, chunk.writer).is_some()
    };
    chunk.has_own_markers
        && record.kind != kind::NOTE
        && !(chunk.has_records_outside && is_outside())
        && !(chunk.is_mixed && is_for_others())
}

impl Gathered {
    pub(super) fn new(
        profile: &Profile,
        ids: &ThreadIds,
        stacks: &mut StackBuilder,
        budget: &Budget,
    ) -> Result<Self, OutOfMemory> {
        let (index, mut all) = (profile.index(), Self::default());
        for entry in index.chunks.iter().filter(|entry| entry.is_mixed || entry.has_stacks) {
            all.add_chunk(profile, entry, ids, stacks, budget)?;
        }
        for &number in &index.open_spans {
            let span = &profile.catalog.open_spans[number];
            let items = Items(Reader(&span.bytes));
            let stack = stacks.of_record(items, &mut Trail::default());
            let marker = MarkerElsewhere {
                subject: subject(items, span.thread).unwrap_or(span.thread),
                time: span.stamp,
                place: Place::OpenSpan(number as u32),
                stack: as_shown(profile.catalog.sites.get(&span.index), stack, stacks),
            };
            budget.push(&mut all.elsewhere, marker);
        }
        budget.sort_by_key(&mut all.elsewhere, |marker| (marker.subject, marker.time));
        all.known_stacks.add_blobs(profile, stacks, budget);
        all.allocations.settle(profile, stacks, &mut all.graphs, budget);
        all.graphs.add_levels(profile, budget);
        all.observed.settle(profile, stacks, budget)?;
        budget.check().map(|()| all)
    }

    fn add_chunk(
        &mut self,
        profile: &Profile,
        entry: &ChunkEntry,
        ids: &ThreadIds,
        stacks: &mut StackBuilder,
        budget: &Budget,
    ) -> Result<(), OutOfMemory> {
        let bytes = profile.contents.chunk(entry.number as usize);
        let Some(mut chunk) = Chunk::open(bytes) else { return Ok(()) };
        let (mut trail, mut own_stacks) = (Trail::default(), Varints::default());
        let mut sites = profile.catalog.site_finder();
        let mut offset = bytes.len() - chunk.bytes_left();
        while let Some(record) = chunk.next() {
            let place = Place::Chunk { number: entry.number, offset: offset as u16 };
            offset = bytes.len() - chunk.bytes_left();
            let is_held = !entry.has_records_outside || profile.index().holds(&record, profile.clock());
            let site = if record.kind == kind::NOTE { None } else { sites(record.site) };
            if is_writers_marker(profile, &record, entry) {
                if let Some(stack) = trail.with_stack(record.items, |trail| stacks.build(trail)) {
                    own_stacks.push(as_shown(site, stack, stacks).map_or(-1, i64::from), budget);
                }
            } else if record.kind == kind::NOTE && record.site == note::KNOWN_STACK {
                self.known_stacks.add_note(profile, &record, stacks, budget);
            } else if Observations::wants(profile, &record, is_held) {
                let stack = match record.site {
                    note::RUNNING => stacks.of_record(record.items, &mut trail),
                    _ => stacks.of_wait(record.items, &mut trail),
                };
                self.observed.add(profile, (&record, entry.writer), stack, budget)?;
            } else if !is_held || profile.is_withdrawn(&record) {
                trail.skip(record.items);
            } else if record.kind == kind::NOTE {
                trail.skip(record.items);
                self.graphs.add(profile, &record, budget);
            } else {
                let stack = if entry.has_stacks { stacks.of_record(record.items, &mut trail) } else { None };
                let stack = as_shown(site, stack, stacks);
                if let Some(subject) = subject(record.items, entry.writer) {
                    budget.push(&mut self.elsewhere, MarkerElsewhere { subject, time: record.time, place, stack });
                } else if site.is_some_and(|site| matches!(site.kind, site::ALLOCATION | site::FREE)) {
                    self.allocations.add(profile, &record, stack, ids.of(profile, entry.writer), budget);
                } else {
                    self.graphs.add(profile, &record, budget);
                }
            }
            budget.check()?;
        }
        if own_stacks.iter().next().is_some() {
            budget.reserve_entry(&mut self.stacks_by_chunk)?;
            self.stacks_by_chunk.insert(entry.number, own_stacks);
        }
        Ok(())
    }
}

/// The stack of an event, without the frames of the integration that recorded it, if one did.
#[inline]
fn as_shown(site: Option<&Site>, stack: Option<StackId>, stacks: &mut StackBuilder) -> Option<StackId> {
    match site.map(|site| site.kind) {
        Some(site::INTEGRATION | site::ALLOCATION | site::FREE) => without_integration(&mut stacks.stacks, stack),
        _ => stack,
    }
}

/// Those of `all` that belong on the track of this thread.
pub(super) fn elsewhere_for(all: &[MarkerElsewhere], subject: u32) -> &[MarkerElsewhere] {
    let rest = &all[all.partition_point(|marker| marker.subject < subject)..];
    &rest[..rest.partition_point(|marker| marker.subject == subject)]
}
