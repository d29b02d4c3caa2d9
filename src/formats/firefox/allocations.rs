//! Sampled allocations: the viewer's table of them, and the heap graph.

use rustc_hash::FxHashMap;

use super::graphs::{Description, Graphs};
use super::json::Json;
use super::plumbing::without_plumbing;
use super::stacks::{Node, Stacks, Trail};
use super::threads::Tid;
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Reader, kind, sample_weight, site};
use crate::profile::records::{Item, Items, Record};
use crate::profile::{MAX_NS, Ns, Profile};

#[derive(Clone, Copy)]
struct Row {
    time: Ns,
    /// What pairs a free with its allocation: the sample's number or, in version 1, its address.
    id: u64,
    /// Negative for a free.
    weight: i64,
    stack: Node,
    thread: u32,
}

#[derive(Default)]
pub(super) struct Allocations(Vec<Row>);

/// Whether the thread with this serial number is one of the profiler's, whose memory is not the program's heap.
fn is_ours(profile: &Profile, serial: u64) -> bool {
    let thread = profile.index().threads.get(&(serial as u32));
    thread.is_some_and(|thread| thread.identity.name().starts_with(b"profiler:"))
}

impl Allocations {
    /// Adds the record of a block's life, which `writer` has ended.
    pub(super) fn add(&mut self, profile: &Profile, record: &Record, stack: Node, writer: Tid, budget: &Budget) {
        if record.kind != kind::SPAN {
            return budget.push(&mut self.0, row_of_version_1(profile, record, stack, writer));
        }
        let [weight, id, _size, serial, tid] = record.items.numbers();
        if is_ours(profile, serial) {
            return;
        }
        let (clock, weight) = (profile.clock(), weight as i64);
        let allocation = Row { time: clock.ns(record.began()), id, weight, stack, thread: tid as u32 };
        budget.push(&mut self.0, allocation);
        // A block that was freed while a snapshot was being copied is still live in it.
        if record.time <= profile.index().until {
            let time = clock.ns(record.time).max(allocation.time);
            budget.push(&mut self.0, Row { time, weight: -weight, thread: writer.number, ..allocation });
        }
    }

    /// Adds the blocks that are still live, and draws the graph. Those that are older than the profile move to its start.
    pub(super) fn settle(&mut self, profile: &Profile, stacks: &mut Stacks, graphs: &mut Graphs, budget: &Budget) {
        self.add_live(profile, stacks, budget);
        budget.sort_by_key(&mut self.0, |row| row.time);
        let start = profile.index().start;
        for row in &mut self.0 {
            let describe = || Description {
                category: "Memory".to_owned(),
                text: "The bytes allocated since the recording began and not yet freed, estimated from samples"
                    .to_owned(),
                format: "bytes",
            };
            graphs.counters.update("Heap", budget, describe, |series| match row.time < start {
                true => *series.level.get_or_insert(0.0) += row.weight as f64,
                false => budget.push(&mut series.points, (row.time, row.weight as f64)),
            });
            row.time = row.time.max(start);
        }
        self.pair_frees(budget);
    }

    fn add_live(&mut self, profile: &Profile, stacks: &mut Stacks, budget: &Budget) {
        let mut live = FxHashMap::default();
        for blob in profile.catalog.live_allocations.iter().filter(|blob| blob.stamp <= profile.index().until) {
            let items = Items(Reader(&blob.bytes));
            let [id, _size, serial, tid] = items.numbers();
            if !is_ours(profile, serial) && budget.reserve_entry(&mut live).is_ok() {
                let stack = stacks.of_record(items, &mut Trail::default());
                let (time, weight) = (profile.clock().ns(blob.stamp), blob.amount.min(MAX_NS as u64) as i64);
                live.insert(id, Row { time, id, weight, stack: without_plumbing(stacks, stack), thread: tid as u32 });
            }
        }
        // A block that was freed during the copy may have been found twice.
        for row in &self.0 {
            live.remove(&row.id);
        }
        live.into_values().for_each(|row| budget.push(&mut self.0, row));
    }

    /// Gives each free the stack of its allocation. In version 1 that may have been overwritten, and the free then
    /// leaves the table.
    fn pair_frees(&mut self, budget: &Budget) {
        let mut live = FxHashMap::default();
        self.0.retain_mut(|row| {
            if row.weight >= 0 {
                if budget.reserve_entry(&mut live).is_ok() {
                    live.insert(row.id, row.stack);
                }
                return true;
            }
            live.remove(&row.id).map(|stack| row.stack = stack).is_some()
        });
    }

    /// The viewer pairs a free with its allocation only within one table, so one thread gets all rows.
    pub(super) fn write(&self, out: &mut Json) {
        let rows = &self.0;
        if rows.is_empty() {
            return;
        }
        out.key("nativeAllocations").object(|out| {
            out.key("time").array(rows, |out, row| out.time(row.time));
            out.column("weight", rows.iter().map(|row| Some(row.weight)));
            out.column("stack", rows.iter().map(|row| row.stack));
            out.column("memoryAddress", rows.iter().map(|row| Some(row.id)));
            out.column("threadId", rows.iter().map(|row| Some(row.thread)));
            out.key("weightType").string("bytes");
            out.key("length").integer(rows.len());
        });
    }
}

/// Version 1 has one event for an allocation, and another for its free.
fn row_of_version_1(profile: &Profile, record: &Record, stack: Node, writer: Tid) -> Row {
    let ([address, size, interval], clock) = (record.items.numbers(), profile.clock());
    let at = { record.items }.find_map(|item| if let Item::At(time) = item { Some(time.ns(clock)) } else { None });
    let sign = if profile.catalog.sites[&record.site].kind == site::FREE { -1 } else { 1 };
    let weight = sign * sample_weight(size, interval).min(MAX_NS as u64) as i64;
    Row { time: at.unwrap_or(clock.ns(record.time)), id: address, weight, stack, thread: writer.number }
}
