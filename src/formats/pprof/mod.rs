//! pprof's `profile.proto`, from a timeline or a [`summary`].

mod encoder;
#[cfg(feature = "cli")]
pub(crate) mod read;
pub(crate) mod summary;

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::PprofKind;
use crate::profile::timeline::{StackId, Time, Timeline, Weights};
use encoder::Encoder;
use summary::View;

/// Writes it without compression.
pub(crate) fn write(timeline: &Timeline, kind: PprofKind, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder::new(&timeline.stacks, &timeline.budget, out);
    match kind {
        PprofKind::Cpu => add_time(&mut encoder, timeline, "cpu", Time::Cpu)?,
        PprofKind::Wall => add_time(&mut encoder, timeline, "wall", Time::Wall)?,
        PprofKind::Waits => add_time(&mut encoder, timeline, "off_cpu", Time::OffCpu)?,
        PprofKind::Heap => add_heap(&mut encoder, timeline)?,
    }
    let (start, end) = timeline.range;
    encoder.finish((timeline.start_unix_ms * 1e6 + start as f64) as i64, end - start)
}

fn add_time(encoder: &mut Encoder, timeline: &Timeline, name: &'static str, time: Time) -> io::Result<()> {
    encoder.add_types([(name, "nanoseconds")], name);
    encoder.add_period((name, "nanoseconds"), timeline.interval);
    for track in &timeline.tracks {
        let (tid, pid) = (track.tid.to_string(), timeline.process_of(track).pid.to_string());
        let labels = [("thread", &*track.name), ("tid", &tid), ("pid", &pid)];
        for (stack, ns) in Weights::from_iter(track.samples.of(time)).nanoseconds() {
            encoder.add_sample(stack, [ns.min(i64::MAX.into()) as i64], labels)?;
        }
    }
    Ok(())
}

fn add_heap(encoder: &mut Encoder, timeline: &Timeline) -> io::Result<()> {
    View::HEAP.describe(encoder, None);
    // The values of each stack, in the order of the sample types.
    let mut sums: BTreeMap<Option<StackId>, [f64; 4]> = BTreeMap::new();
    for allocation in timeline.processes.iter().flat_map(|one| &one.allocations) {
        let (objects, bytes) = (allocation.blocks(), allocation.bytes as f64);
        let values = [objects.max(0.0), bytes.max(0.0), objects, bytes];
        sums.entry(allocation.stack).or_default().iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }
    let rounded = |sums: [f64; 4]| sums.map(|sum| sum.max(0.0).round() as i64);
    sums.into_iter().try_for_each(|(stack, sums)| encoder.add_sample(stack, rounded(sums), []))
}
