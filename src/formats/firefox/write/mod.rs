//! Streams a timeline as JSON: the threads first, and then the tables and schemas that they have used.
//!
//! Beyond the timeline's own, it needs a few bytes of memory for each marker of the largest track.

mod categories;
mod columns;
mod graphs;
mod json;
mod markers;
mod meta;
mod samples;
mod schemas;
mod shared;
mod strings;

use std::io::{self, Write};

use super::BUFFERS;
use crate::profile::timeline::{Marker, Process, Timeline, Track};
use categories::Categories;
use graphs::Gauges;
use json::Json;
use markers::MarkerWriter;
use strings::StringArray;

/// A track at its place in the file.
#[derive(Clone, Copy)]
struct Thread<'a> {
    track: &'a Track,
    /// The format has graphs and allocations on threads, so one thread of each process holds those of all.
    holds_process: bool,
}

pub(crate) fn write_timeline(timeline: &Timeline, sink: &mut dyn Write) -> io::Result<()> {
    let budget = &*timeline.budget;
    budget.take(BUFFERS)?;
    let (threads, holders) = arrange(timeline)?;
    let mut categories = Categories::new(&timeline.stacks, budget)?;
    let gauges = Gauges::new(timeline, &mut categories);
    let for_each_marker = |thread: &Thread, visit: &mut dyn FnMut(&Marker)| {
        timeline.for_each_marker(thread.track, &mut *visit)?;
        if thread.holds_process {
            gauges.for_each_point(thread.track.process, visit);
        }
        io::Result::Ok(())
    };
    let mut markers = MarkerWriter::new(&categories, &timeline.budget);
    let mut out = Json::new(sink, budget);

    out.raw(r#"{"threads":["#);
    for thread in &threads {
        out.next();
        out.raw("{");
        write_about_thread(&mut out, thread.track, timeline.process_of(thread.track));
        samples::write_samples(&mut out, &thread.track.samples);
        markers.write_table(&mut out, |visit| for_each_marker(thread, visit))?;
        if thread.holds_process {
            samples::write_allocations(&mut out, &timeline.process_of(thread.track).allocations);
        }
        out.raw("}");
    }
    out.raw("]");
    graphs::write_counters(&mut out, timeline, &holders);

    let MarkerWriter { schemas, mut strings, .. } = markers;
    out.key("shared").raw("{");
    shared::write_tables(&mut out, &timeline.stacks, &categories, &mut strings, &timeline.budget);
    let replay = |strings: &mut StringArray, on_new: &mut dyn FnMut(&str)| {
        for thread in &threads {
            for_each_marker(thread, &mut |marker| strings.add_marker(marker, |_| (), &mut *on_new))?;
        }
        Ok(())
    };
    strings.write(&mut out, replay)?;
    out.raw("}");
    shared::write_libs(&mut out, &timeline.stacks.libraries);
    meta::write(&mut out, timeline, &threads, &categories, &schemas);
    out.raw("}");
    budget.check()?;
    out.finish()
}

/// Puts the tracks in their order, and finds the index of the thread that holds each process's graphs.
///
/// Hidden tracks come last. The viewer leaves them out of an upload without renumbering `initialVisibleThreads`, so the
/// visible ones must keep their indexes.
fn arrange<'a>(timeline: &'a Timeline) -> io::Result<(Vec<Thread<'a>>, Vec<Option<usize>>)> {
    let mut threads = Vec::new();
    timeline.budget.reserve(&mut threads, timeline.tracks.len())?;
    for is_visible in [true, false] {
        let tracks = timeline.tracks.iter().filter(|track| track.is_visible == is_visible);
        threads.extend(tracks.map(|track| Thread { track, holds_process: false }));
    }
    let mut holders: Vec<Option<usize>> = vec![None; timeline.processes.len()];
    for (index, Thread { track, .. }) in threads.iter().enumerate() {
        let holder = &mut holders[track.process as usize];
        if holder.is_none_or(|holder| track.is_main_thread && !threads[holder].track.is_main_thread) {
            *holder = Some(index);
        }
    }
    for &holder in holders.iter().flatten() {
        threads[holder].holds_process = true;
    }
    Ok((threads, holders))
}

fn write_about_thread(out: &mut Json, track: &Track, process: &Process) {
    out.key("name").string(&track.name);
    out.key("tid").id(track.tid);
    out.key("isMainThread").raw(if track.is_main_thread { "true" } else { "false" });
    out.key("registerTime").time(track.start);
    out.key("unregisterTime").optional_time(track.end);
    out.key("pid").string(&process.pid.to_string());
    out.key("processName").string(&process.name);
    out.key("processType").string("default");
    out.key("processStartupTime").time(process.start);
    out.key("processShutdownTime").optional_time(process.end);
    out.key("showMarkersInTimeline").raw("true");
    out.key("pausedRanges").array(&process.pauses, |out, &(start, end)| {
        out.object(|out| {
            out.key("startTime").time(start);
            out.key("endTime").time(end);
            out.key("reason").string("profiler-paused");
        });
    });
}
