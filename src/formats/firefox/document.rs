//! The document as a whole, and each thread in it.

use std::io::{self, Write};

use serde_json::json;

use super::categories::PROFILER;
use super::gather::{Gathered, is_gathered};
use super::json::Json;
use super::markers::{Event, Markers};
use super::observed::Observed;
use super::rows::When;
use super::samples::Coverage;
use super::stacks::Stacks;
use super::threads::{Track, Tracks, for_each_record};
use super::timeline::Grain;
use super::{BUFFERS, meta, samples};
use crate::buffer::budget::Budget;
use crate::buffer::layout::Word;
use crate::buffer::wire::kind;
use crate::profile::index::SHORT_THREADS;
use crate::profile::{MAX_NS, Ns, Profile};

/// With no more threads than this, even those that only slept are shown at first.
const FEW_THREADS: usize = 24;

struct Document<'a> {
    profile: &'a Profile,
    budget: &'a Budget,
    process_name: String,
    stacks: Stacks<'a>,
    markers: Markers<'a>,
    gathered: Gathered<'a>,
    grain: Grain,
    coverage: Coverage,
}

pub(super) fn write(profile: &Profile, sink: &mut dyn Write) -> io::Result<()> {
    let (index, header) = (profile.try_index()?, |word| profile.contents.header(word));
    let budget = &Budget::new();
    budget.take(BUFFERS)?;
    let mut out = Json::new(sink, index.earliest, budget);
    let main = profile.catalog.modules.iter().find(|module| module.is_main);
    let process_name =
        main.and_then(|main| main.binary.path.file_name()).unwrap_or_default().to_string_lossy().into_owned();
    let mut tracks = Tracks::new(profile, budget)?;
    let mut stacks = Stacks::new(&profile.catalog, budget);
    let mut markers = Markers::new(profile, &mut stacks, budget)?;
    let gathered = Gathered::new(profile, &tracks, &mut stacks, budget)?;
    // No sampler is faster than this, whatever a damaged header says.
    let interval = header(Word::IntervalNs).clamp(100_000, MAX_NS as u64) as Ns;
    let row_length = samples::row_length(interval, gathered.observed.threads.values());
    let grain = Grain { is_wall: header(Word::IsWallClock) != 0, row_length };
    tracks.all.retain(|track| has_anything(track, &gathered, header(Word::Pid) as u32));
    hide_idle(&mut tracks.all, &gathered, grain, budget);
    if header(Word::IntervalNs) != 0 || !gathered.observed.threads.is_empty() {
        samples::schemas().iter().for_each(|schema| markers.schemas.add_ours(schema));
    }
    let selected = first_selected(&tracks, &gathered);
    let coverage = Coverage::default();
    let mut document = Document { profile, budget, process_name, stacks, markers, gathered, grain, coverage };

    out.object(|out| {
        let numbered = tracks.all.iter().enumerate().take_while(|_| !budget.is_exhausted());
        out.key("threads").array(numbered, |out, (number, track)| document.write_thread(out, track, number == 0));
        if budget.is_exhausted() {
            return;
        }
        document.gathered.graphs.write_counters(out, &header(Word::Pid).to_string(), index.start);
        out.key("shared").object(|out| document.stacks.write(out, header(Word::EmbedSources) != 0));
        document.stacks.frames.write_libs(out.key("libs"));
        out.key("meta").object(|out| {
            out.members(&json!({"product": document.process_name, "initialSelectedThreads": [selected]}));
            let visible = tracks.all.iter().filter(|track| track.is_visible).count();
            out.column("initialVisibleThreads", (0..visible).map(Some));
            document.stacks.categories.write(out.key("categories"));
            document.markers.schemas.write(out.key("markerSchema"), &profile.catalog);
            let cpu_times = document.gathered.observed.our_cpu().map(|ours| (ours, document.coverage.unsampled));
            let warnings = document.stacks.frames.warnings().chain(document.coverage.warning(interval));
            meta::write(out, profile, cpu_times, warnings);
        });
    });
    out.finish()
}

/// The short threads' track may be empty, or may have taken all that another had.
fn has_anything(track: &Track, gathered: &Gathered, pid: u32) -> bool {
    let Some(thread) = track.thread.filter(|_| track.tid.number != pid) else { return true };
    let observed = gathered.observed.threads.get(&thread.identity.serial);
    if thread.identity.serial == SHORT_THREADS {
        return observed.is_some();
    }
    thread.has_own_events
        || gathered.events.contains_key(&thread.identity.serial)
        || observed.is_none_or(|observed| !observed.is_pooled || observed.has_blocked())
}

/// Hides the threads that have no events and never ran, and moves them to the end. The viewer leaves hidden threads out
/// of an upload without renumbering `initialVisibleThreads`, so the visible ones must keep their indexes.
fn hide_idle(tracks: &mut [Track], gathered: &Gathered, grain: Grain, budget: &Budget) {
    let are_few = tracks.len() <= FEW_THREADS;
    for track in &mut tracks[1..] {
        let Some(thread) = track.thread else { continue };
        let is_shown =
            |observed: &Observed| !observed.running.is_empty() || (are_few && !observed.rows(grain, budget).is_empty());
        track.is_visible = thread.has_own_events
            || gathered.events.contains_key(&thread.identity.serial)
            || thread.identity.serial == SHORT_THREADS
            || gathered.observed.threads.get(&thread.identity.serial).is_some_and(is_shown);
    }
    budget.sort_by_key(tracks, |track| !track.is_visible);
}

/// The track that the viewer opens on: the main thread's, unless that did little but wait for others.
fn first_selected(tracks: &Tracks, gathered: &Gathered) -> usize {
    let samples = |&number: &usize| {
        let observed =
            tracks.all[number].thread.and_then(|thread| gathered.observed.threads.get(&thread.identity.serial));
        observed.map_or(0, |observed| observed.running.len())
    };
    (0..tracks.all.len()).max_by_key(samples).filter(|busiest| samples(busiest) > 5 * (samples(&0) + 1)).unwrap_or(0)
}

impl Document<'_> {
    fn write_thread(&mut self, out: &mut Json, track: &Track, is_main: bool) {
        let profile = self.profile;
        let (index, header) = (profile.index(), |word| profile.contents.header(word));
        let serial = track.thread.map(|thread| thread.identity.serial);
        let mut observed = serial.and_then(|serial| self.gathered.observed.threads.remove(&serial)).unwrap_or_default();
        observed.running.iter().filter_map(|sample| sample.stack).for_each(|stack| self.stacks.count_sample(stack));
        let rows = observed.rows(self.grain, self.budget);
        self.coverage.add(&rows);
        if observed.is_pool {
            // Markers about CPUs and scheduling would mean nothing.
            observed = Observed::default();
        }
        out.object(|out| {
            out.members(&json!({
                "name": track.name(&self.process_name), "pid": header(Word::Pid).to_string(),
                "isMainThread": is_main, "processName": self.process_name, "processType": "default",
                "processStartupTime": 0, "processShutdownTime": null, "showMarkersInTimeline": true,
            }));
            track.tid.write(out.key("tid"));
            out.key("pausedRanges").array(&index.pauses, |out, &(start, end)| {
                out.object(|out| {
                    out.key("startTime").time(start);
                    out.key("endTime").time(end);
                    out.key("reason").string("profiler-paused");
                });
            });
            let first_row = rows.first().map(|row| row.end - row.weight);
            samples::write_table(out, &mut self.stacks, rows, self.grain.row_length);
            self.write_markers(out, track, &observed, is_main);
            if is_main {
                self.gathered.allocations.write(out);
            }
            // The viewer greys out the time before a thread's start, so claim none unless the sampler was watching.
            out.key("registerTime").time(first_row.map_or(index.earliest, |first| first.min(track.born)));
            match track.thread.and_then(|thread| thread.ended) {
                Some(ended) => out.key("unregisterTime").time(ended),
                None => out.key("unregisterTime").raw("null"),
            }
        });
    }

    fn write_markers(&mut self, out: &mut Json, track: &Track, observed: &Observed, is_main: bool) {
        let Self { profile, budget, stacks, gathered, .. } = self;
        let (index, clock) = (profile.index(), profile.clock());
        self.markers.table(out, |markers, out| {
            if let Some(thread) = track.thread {
                for_each_record(profile, thread, budget, |record, trail, is_mixed| {
                    if record.kind == kind::NOTE
                        || !index.holds(&record, clock)
                        || (is_mixed && is_gathered(profile, &record, thread.identity.serial))
                    {
                        if record.kind == kind::MARKER {
                            markers.pass_over(stacks, &record);
                        }
                        return trail.skip(record.items);
                    }
                    let stack = stacks.of_record(record.items, trail);
                    markers.event(
                        out,
                        stacks,
                        &Event { record, is_unfinished: false, stack, emitter: track.tid },
                        track.tid,
                    );
                });
                let mut others = gathered.events.remove(&thread.identity.serial).unwrap_or_default();
                budget.sort_by_key(&mut others, |event| event.record.time);
                for event in others.iter().take_while(|_| !budget.is_exhausted()) {
                    markers.event(out, stacks, event, track.tid);
                }
            }
            samples::write_markers(out, markers, stacks, observed);
            if is_main {
                gathered.graphs.write_gauges(out, markers, stacks, index.start);
                let pauses = index.pauses.iter().map(|&(start, end)| ("Profiler paused", When::Between(start, end)));
                let has_lost_start = index.stats.overwritten() != 0 || index.stats.overwritten_samples() != 0;
                for (name, when) in
                    pauses.chain(has_lost_start.then_some(("Earlier events overwritten", When::At(index.start))))
                {
                    markers.row(out, stacks.frames.strings.index_of(name), PROFILER, when);
                    out.raw("null");
                }
            }
        });
    }
}
