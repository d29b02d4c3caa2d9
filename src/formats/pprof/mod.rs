//! pprof's `profile.proto`, from a timeline or a [`summary`].

mod encoder;
#[cfg(feature = "cli")]
pub(crate) mod read;
pub(crate) mod summary;

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::PprofKind;
use crate::profile::timeline::{Memory, StackId, Time, Timeline, Weights};
use encoder::Encoder;
use summary::View;

/// Writes it without compression.
pub(crate) fn write(timeline: &Timeline, kind: PprofKind, out: &mut dyn Write) -> io::Result<()> {
    match kind {
        PprofKind::Cpu => write_time(timeline, "cpu", Time::Cpu, out),
        PprofKind::Wall => write_time(timeline, "wall", Time::Wall, out),
        PprofKind::Waits => write_time(timeline, "off_cpu", Time::OffCpu, out),
        PprofKind::Heap => write_heap(timeline, Memory::Retained, out),
    }
}

fn finish(encoder: Encoder, timeline: &Timeline) -> io::Result<()> {
    let (start, end) = timeline.range;
    encoder.finish((timeline.start_unix_ms * 1e6 + start as f64) as i64, end - start)
}

fn write_time(timeline: &Timeline, name: &'static str, time: Time, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder::new(&timeline.stacks, &timeline.budget, out);
    encoder.add_types([(name, "nanoseconds")], name);
    encoder.add_period((name, "nanoseconds"), timeline.interval);
    for track in &timeline.tracks {
        let (tid, pid) = (track.tid.to_string(), timeline.process_of(track).pid.to_string());
        let labels = [("thread", &*track.name), ("tid", &tid), ("pid", &pid)];
        for (stack, ns) in Weights::from_iter(track.samples.of(time)).exact() {
            encoder.add_sample(stack, [ns.min(i64::MAX.into()) as i64], labels)?;
        }
    }
    finish(encoder, timeline)
}

/// It has both kinds of memory, and a viewer opens on `shown`.
pub(crate) fn write_heap(timeline: &Timeline, shown: Memory, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder::new(&timeline.stacks, &timeline.budget, out);
    // A saved profile has no sizes of blocks, and so no counts.
    let has_counts = timeline.processes.iter().flat_map(|process| &process.allocations).all(|it| it.size != 0);
    let view = if shown == Memory::Retained { View::HEAP } else { View::ALLOCS };
    (if has_counts { view } else { view.without_counts() }).describe(&mut encoder, None);
    // The values of each stack, in the order of the sample types.
    let mut sums: BTreeMap<Option<StackId>, [f64; 4]> = BTreeMap::new();
    for process in &timeline.processes {
        // In another profiler's file, a free has a stack of its own.
        let mut live = FxHashMap::default();
        for allocation in &process.allocations {
            if allocation.bytes > 0 {
                timeline.budget.reserve_entry(&mut live)?;
                live.insert(allocation.block, allocation.stack);
            }
            let stack = if allocation.bytes > 0 { Some(allocation.stack) } else { live.remove(&allocation.block) };
            let Some(stack) = stack else { continue };
            let (objects, bytes) = (allocation.blocks(), allocation.bytes as f64);
            let is_new = f64::from(allocation.bytes > 0 && !timeline.is_older(allocation));
            let values = [is_new * objects, is_new * bytes, objects, bytes];
            sums.entry(stack).or_default().iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
    }
    for (stack, sums) in sums {
        let values @ [_, allocated, _, in_use] = sums.map(|sum| sum.max(0.0).round() as i64);
        encoder.add_sample(stack, if has_counts { values.to_vec() } else { vec![allocated, in_use] }, [])?;
    }
    finish(encoder, timeline)
}
