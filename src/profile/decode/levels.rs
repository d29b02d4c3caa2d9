//! Finds the level of each graph when a profile begins. Each lane keeps a level of its own for each graph, in a cell,
//! and the first point of a graph in each chunk carries a checkpoint: the level before that point.
//!
//! Take a lane's last point of a graph before the profile. If no point has followed it, the level in the lane's cell is
//! the answer. Otherwise the next one is later than the profile's start, so it has not been overwritten. Either that
//! one has a checkpoint, or both are in one chunk, behind a checkpoint.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::points::Point;
use crate::buffer::budget::Budget;
use crate::buffer::wire::kind;
use crate::profile::records::Chunk;
use crate::profile::{Ns, Profile};

/// What is last known of each level before the profile's start: when it changed, and to what.
struct Known {
    start: Ns,
    by_key: FxHashMap<u64, Option<(Ns, f64)>>,
}

impl Known {
    fn learn(&mut self, key: u64, time: Ns, level: f64) {
        if time <= self.start
            && let Some(known) = self.by_key.get_mut(&key)
            && known.is_none_or(|(latest, _)| latest <= time)
        {
            *known = Some((time, level));
        }
    }

    fn add_chunk(&mut self, profile: &Profile, chunk: Chunk, budget: &Budget) {
        let clock = profile.clock();
        // The key and level of each graph that has had a checkpoint in this chunk.
        let mut running: FxHashMap<(bool, u32, Cow<str>), (u64, f64)> = FxHashMap::default();
        for record in chunk {
            let Some(point) = Point::of_record(profile, &record) else { continue };
            if let Some(checkpoint) = &point.checkpoint
                && let Some(changed) = checkpoint.changed
            {
                self.learn(checkpoint.key, changed.ns(clock), checkpoint.level);
            }
            let (time, is_counter) = (clock.ns(record.time), point.is_counter());
            if time > self.start || budget.reserve_entry(&mut running).is_err() {
                continue;
            }
            let graph = (record.kind == kind::NOTE, record.site, point.name);
            let checkpoint = point.checkpoint.map(|checkpoint| (checkpoint.key, checkpoint.level));
            let Some((key, before)) = checkpoint.or_else(|| running.get(&graph).copied()) else { continue };
            let level = match is_counter {
                true if point.value.is_finite() => before + point.value,
                true => before,
                false => point.value,
            };
            running.insert(graph, (key, level));
            self.learn(key, time, level);
        }
    }
}

/// Each level that is older than the profile, with a point that names its graph. The one that changed last comes last.
pub(super) fn at_start<'a>(profile: &'a Profile, budget: &Budget) -> impl Iterator<Item = (Point<'a>, f64)> {
    // If the clock has stepped back, the profile holds points from before its start, which must not count twice.
    let (clock, start) = (profile.clock(), profile.index().after);
    let older = || profile.catalog.levels.iter().filter(|level| clock.ns(level.blob.stamp) <= start);
    let mut known = Known { start, by_key: FxHashMap::default() };
    for level in older() {
        if budget.reserve_entry(&mut known.by_key).is_ok() {
            known.by_key.insert(level.key, None);
        }
    }
    if older().any(|level| clock.ns(level.blob.changed) > start) {
        let with_points = profile.index().chunks.iter().filter(|entry| entry.is_mixed || entry.has_records_outside);
        for chunk in with_points.filter_map(|entry| Chunk::open(profile.contents.chunk(entry.number as usize))) {
            known.add_chunk(profile, chunk, budget);
        }
    }
    let mut found = Vec::new();
    for level in older() {
        if level.blob.changed != 0 {
            known.learn(level.key, clock.ns(level.blob.changed), f64::from_bits(level.blob.amount));
        }
        if let Some(&Some((time, amount))) = known.by_key.get(&level.key) {
            budget.push(&mut found, (time, level, amount));
        }
    }
    budget.sort_by_key(&mut found, |&(time, ..)| time);
    found.into_iter().filter_map(|(_, level, amount)| Some((Point::of_level(profile, level)?, amount)))
}
