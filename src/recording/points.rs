//! The points of gauges and counters.
//!
//! A profile that leaves out the start of its recording must still know where each graph stood when it begins. So each
//! point also changes its lane's level for that graph (`buffer::levels`), which answers for a graph that has had no
//! point since. For the others, a graph's first point in each chunk repeats the level that it found: a *checkpoint*.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::entry::record_event;
use super::entry::{Entry, in_main_lane, session_of};
use super::eviction::evict_for_cell;
use super::plain::{self, Item, Plain};
use super::record::{HEAD, Record};
use crate::buffer::Counts;
use crate::buffer::cells::{Cell, blob};
use crate::buffer::wire::{kind, tag};
use crate::os::clock;
use crate::site::{Site, SiteKind};
use crate::sync::MAIN_LANE;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::thread::Lane;
use crate::value::Value;

/// The most that a checkpoint takes: three items of one word each.
const CHECKPOINT: usize = 3 * 9;

/// Where a graph's points come from.
#[derive(Clone, Copy)]
struct Source {
    /// The index of a call site, or the number of a note.
    index: u32,
    is_note: bool,
    is_counter: bool,
}

impl Source {
    #[inline(always)]
    fn of_site(site: &Site, index: u32) -> Self {
        Self { index, is_note: false, is_counter: matches!(site.kind, SiteKind::Counter) }
    }

    /// The key of a lane's level. Two names are taken for one if their 64-bit hashes are equal.
    #[inline(always)]
    fn key(self, lane: &Lane, name: Option<&str>) -> u64 {
        let key = u64::from(self.is_note) << 56 | u64::from(self.index) << 32 | u64::from(lane.spans.home.get());
        name.map_or(key, |name| key ^ FxBuildHasher.hash_one(name))
    }
}

/// Writes a point if its graph has a level, it needs no checkpoint, and it fits the lane's chunk. This quick way makes
/// up for the time that keeping the level takes.
#[inline(always)]
pub(crate) fn write_quickly(site: &Site, name: Option<&str>, number: &Value) -> Option<()> {
    let items = [Item::Text { tag: tag::NAME, bytes: name.unwrap_or_default().as_bytes() }, Item::of(number)];
    let items = Plain::new(if name.is_some() { &items } else { &items[1..] })?;
    in_main_lane(
        #[inline(always)]
        |slot, lease| {
            let (head, lane) = (site.head_in(lease)?, &slot.lanes[MAIN_LANE]);
            // SAFETY: the lane is held, and its lease is current.
            let pool = &unsafe { session_of(lane) }.pool;
            let source = Source::of_site(site, head >> 8);
            let level = pool.level(source.key(lane, name)).filter(|level| !needs_checkpoint(lane, level))?;
            let now = clock::tsc();
            // SAFETY: the lane is held, and its lease is current.
            unsafe {
                lane.cursor.push_with_items(head, (now, None), items.max_len(), |room| items.encode(room))?;
            }
            change(level, now, as_f64(number), source.is_counter);
            Some(())
        },
    )
}

#[inline(never)]
pub(crate) fn write_event(site: &Site, values: &[Value]) {
    record_event(
        site,
        #[cfg_attr(not(unoptimized), inline(always))]
        |entry, index| write(entry, Source::of_site(site, index), values),
    );
}

#[cfg(not(portable))]
impl Entry {
    /// Writes a note that is a point of one of the profiler's own graphs.
    pub(crate) fn write_point(&self, note: u32, number: u64) {
        let is_counter = note == crate::buffer::wire::note::THROTTLED;
        write(self, Source { index: note, is_note: true, is_counter }, &[Value::Unsigned(number)]);
    }
}

#[cfg_attr(not(unoptimized), inline(always))]
fn write(entry: &Entry, source: Source, values: &[Value]) -> Option<()> {
    let (pool, now) = (&entry.session().pool, clock::now());
    let (name, number) = match values {
        [Value::Name(name), number, ..] => (Some(*name), number),
        _ => (None, values.first()?),
    };
    let mut record = Record::begin(entry, now, HEAD)?;
    record.values(values)?;
    // With this room reserved the record cannot move to another chunk, which would change whether it needs a
    // checkpoint.
    record.reserve(CHECKPOINT)?;

    let key = source.key(entry.lane, name);
    let level =
        pool.level(key).or_else(|| add_level(entry, source, key, name.is_some(), (now, &record.bytes()[HEAD..])));
    if let Some(level) = level
        && needs_checkpoint(entry.lane, level)
    {
        write_checkpoint(&mut record, key, level)?;
    }
    let (kind, counts) = if source.is_note { (kind::NOTE, Counts::Nothing) } else { (kind::MARKER, Counts::Event) };
    record.commit(kind, source.index, None, counts)?;
    if let Some(level) = level {
        change(level, now, as_f64(number), source.is_counter);
    }
    Some(())
}

#[cold]
#[inline(never)]
fn add_level<'a>(
    entry: &'a Entry,
    source: Source,
    key: u64,
    has_name: bool,
    first_point: (u64, &[u8]),
) -> Option<&'a Cell> {
    let (session, kind) = (entry.session(), if source.is_note { blob::NOTE_LEVEL } else { blob::LEVEL });
    let add = || session.pool.add_level(kind, source.index, key, first_point);
    let has_room = session.pool.has_room_for_level(has_name);
    let level = if has_room { add().or_else(|| evict_for_cell(session, false, add)) } else { None };
    if level.is_none() {
        session.pool.note_missing_level();
    }
    level
}

/// Whether the level's last point may lie in an earlier chunk than the lane's present one.
#[inline(always)]
fn needs_checkpoint(lane: &Lane, level: &Cell) -> bool {
    level.changed().load(Relaxed) <= lane.cursor.moved_at.get()
}

#[cfg_attr(not(unoptimized), inline(always))]
fn write_checkpoint(record: &mut Record, key: u64, level: &Cell) -> Option<()> {
    record.item(tag::UNSIGNED + 8, &key.to_le_bytes())?;
    record.item(tag::F64, &level.amount().load(Relaxed).to_le_bytes())?;
    match level.changed().load(Relaxed) {
        0 => Some(()),
        time => record.item(tag::SINCE_TICKS, &time.to_le_bytes()),
    }
}

#[inline(always)]
fn change(level: &Cell, now: u64, number: f64, is_counter: bool) {
    let amount = match is_counter {
        true if number.is_finite() => f64::from_bits(level.amount().load(Relaxed)) + number,
        true => return,
        false => number,
    };
    // The time goes first, so that no reader takes the new amount for an old one.
    level.changed().store(now, Relaxed);
    level.amount().store(amount.to_bits(), Release);
}

/// The number as its graph shows it.
#[inline(always)]
fn as_f64(number: &Value) -> f64 {
    match *number {
        Value::Unsigned(number) | Value::Bytes(number) => number as f64,
        Value::Signed(number) => number as f64,
        Value::F64(number) | Value::Fraction(number) => number,
        Value::F32(number) => number.into(),
        Value::U128(number) => *number as f64,
        Value::I128(number) => *number as f64,
        Value::Duration(duration) => plain::milliseconds(duration),
        _ => f64::NAN,
    }
}
