//! Writes a thread's tables of samples and of allocations.

use super::json::Json;
use crate::profile::Ns;
use crate::profile::timeline::{Allocation, Samples};

pub(super) fn write_samples(out: &mut Json, samples: &Samples) {
    out.key("samples").object(|out| {
        out.key("weightType").string("tracing-ms");
        out.key("time").array(samples.iter(), |out, sample| out.time(sample.time));
        out.column("stack", samples.iter().map(|sample| sample.stack));
        out.key("weight").array(samples.iter(), |out, sample| out.time(sample.weight));
        // The viewer scales its graph to the highest ratio, so no row may claim more than the time since the last.
        // What a row cannot claim is carried over to the next.
        let (mut last_time, mut carried) = (None, 0);
        let microseconds = samples.iter().map(|sample| {
            carried = sample.cpu_time.saturating_add(carried);
            let elapsed = last_time.replace(sample.time).map_or(Ns::MAX, |last| (sample.time - last).max(0));
            let claimed = carried.min(elapsed) / 1000;
            carried -= claimed * 1000;
            Some(claimed)
        });
        out.column("threadCPUDelta", microseconds);
        out.key("length").integer(samples.iter().count());
    });
}

/// The viewer pairs a free with its allocation only within one table, so one thread gets those of the whole process.
pub(super) fn write_allocations(out: &mut Json, rows: &[Allocation]) {
    // An empty table can turn the viewer's time range into NaN.
    if rows.is_empty() {
        return;
    }
    out.key("nativeAllocations").object(|out| {
        out.key("time").array(rows, |out, row| out.time(row.time));
        out.column("weight", rows.iter().map(|row| Some(row.bytes)));
        out.column("stack", rows.iter().map(|row| row.stack));
        out.column("memoryAddress", rows.iter().map(|row| Some(row.block)));
        out.key("threadId").array(rows, |out, row| out.id(row.thread));
        out.key("weightType").string("bytes");
        out.key("length").integer(rows.len());
    });
}
