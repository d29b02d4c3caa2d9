//! Sampled allocations and their frees, and the heap graph that they add up to.

use rustc_hash::FxHashMap;

use super::graphs::{Description, Graphs};
use super::integration_frames::without_integration;
use super::stacks::StackBuilder;
use super::trail::Trail;
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Reader, kind, sample_weight, site};
use crate::os::OUR_PREFIX;
use crate::profile::records::{Item, Items, Record};
use crate::profile::timeline::{Allocation, Format, GraphKind, Id, StackId};
use crate::profile::{MAX_NS, Profile};

/// Until [`settle`](Self::settle), their times are the recording's.
#[derive(Default)]
pub(super) struct Allocations(Vec<Allocation>);

/// Whether the thread with this serial number is one of the profiler's, whose memory is not the program's heap. Older
/// recordings have samples of those.
fn is_profilers_thread(profile: &Profile, serial: u64) -> bool {
    profile.index().threads.get(serial as u32).is_some_and(|thread| thread.name.starts_with(OUR_PREFIX))
}

impl Allocations {
    /// Adds the record of a block's life, which `writer` has ended.
    pub(super) fn add(
        &mut self,
        profile: &Profile,
        record: &Record,
        stack: Option<StackId>,
        writer: Id,
        budget: &Budget,
    ) {
        if record.kind != kind::SPAN {
            return budget.push(&mut self.0, from_version_1(profile, record, stack, writer));
        }
        let [bytes, block, size, serial, tid] = record.items.numbers();
        if is_profilers_thread(profile, serial) {
            return;
        }
        let (clock, bytes, thread) = (profile.clock(), bytes as i64, (tid as u32).into());
        let allocation = Allocation { time: clock.ns(record.began()), block, bytes, size, stack, thread };
        budget.push(&mut self.0, allocation);
        // A block that was freed while a snapshot was being copied is still live in it.
        if record.time <= profile.index().until {
            let time = clock.ns(record.time).max(allocation.time);
            budget.push(&mut self.0, Allocation { time, bytes: -bytes, thread: writer, ..allocation });
        }
    }

    /// Adds the blocks that are still live, and draws the graph. Those that are older than the profile move to its start.
    pub(super) fn settle(
        &mut self,
        profile: &Profile,
        stacks: &mut StackBuilder,
        graphs: &mut Graphs,
        budget: &Budget,
    ) {
        self.add_live(profile, stacks, budget);
        budget.sort_by_key(&mut self.0, |allocation| allocation.time);
        let start = profile.index().start;
        let describe = || Description {
            category: "Memory".to_owned(),
            text: "The bytes allocated since the recording began and not yet freed, estimated from samples".to_owned(),
            format: Format::Bytes,
        };
        for Allocation { time, bytes, .. } in &mut self.0 {
            if let Some(heap) = graphs.find_or_add(GraphKind::Counter, "Heap", describe, budget) {
                if *time < start {
                    *heap.level.get_or_insert(0.0) += *bytes as f64;
                } else {
                    heap.push(profile.shown(*time), *bytes as f64, budget);
                }
            }
            *time = profile.shown(start.max(*time));
        }
        self.pair_frees(budget);
    }

    pub(super) fn finish(self) -> Vec<Allocation> {
        self.0
    }

    fn add_live(&mut self, profile: &Profile, stacks: &mut StackBuilder, budget: &Budget) {
        let mut live = FxHashMap::default();
        for blob in profile.catalog.live_allocations.iter().filter(|blob| blob.stamp <= profile.index().until) {
            let items = Items(Reader(&blob.bytes));
            let [block, size, serial, tid] = items.numbers();
            if !is_profilers_thread(profile, serial) && budget.reserve_entry(&mut live).is_ok() {
                let stack = stacks.of_record(items, &mut Trail::default());
                let stack = without_integration(&mut stacks.stacks, stack);
                let (time, bytes) = (profile.clock().ns(blob.stamp), blob.amount.min(MAX_NS as u64) as i64);
                live.insert(block, Allocation { time, block, bytes, size, stack, thread: (tid as u32).into() });
            }
        }
        // A block that was freed during the copy may have been found twice.
        for allocation in &self.0 {
            live.remove(&allocation.block);
        }
        live.into_values().for_each(|allocation| budget.push(&mut self.0, allocation));
    }

    /// Gives each free the stack of its allocation. In version 1 that may have been overwritten, and the free is then
    /// left out.
    fn pair_frees(&mut self, budget: &Budget) {
        let mut live = FxHashMap::default();
        self.0.retain_mut(|allocation| {
            if allocation.bytes >= 0 {
                if budget.reserve_entry(&mut live).is_ok() {
                    live.insert(allocation.block, allocation.stack);
                }
                return true;
            }
            let Some(stack) = live.remove(&allocation.block) else { return false };
            allocation.stack = stack;
            true
        });
    }
}

/// Version 1 has one event for an allocation and another for its free, which its address pairs.
fn from_version_1(profile: &Profile, record: &Record, stack: Option<StackId>, writer: Id) -> Allocation {
    let ([address, size, interval], clock) = (record.items.numbers(), profile.clock());
    let at = { record.items }.find_map(|item| if let Item::At(time) = item { Some(time.ns(clock)) } else { None });
    let sign = if profile.catalog.sites[&record.site].kind == site::FREE { -1 } else { 1 };
    let bytes = sign * sample_weight(size, interval).min(MAX_NS as u64) as i64;
    Allocation { time: at.unwrap_or(clock.ns(record.time)), block: address, bytes, size, stack, thread: writer }
}
