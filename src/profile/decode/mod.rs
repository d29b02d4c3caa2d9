//! Turns a recording into a [`Timeline`].
//!
//! It works in three steps, so that the memory of one is free again before the next begins:
//!
//! 1. [`frames`] finds each code address in the recording's stacks, and looks them up, one library at a time.
//! 2. [`gather`] builds the stacks, and collects what is not a marker of the thread that wrote it: samples, graph
//!    points, allocations, and markers about other threads.
//! 3. [`markers`] decodes a track's markers from their chunks, whenever the timeline is asked for them.
//!
//! All memory is asked of one [`Budget`], and the loops over records stop once it is exhausted.

mod allocations;
mod facts;
mod fields;
mod frames;
mod gather;
mod graphs;
mod integration_frames;
mod lanes;
mod levels;
mod marker_types;
mod markers;
mod points;
mod samples;
mod stacks;
mod tail_calls;
mod tasks;
mod tracks;
mod trail;

use std::rc::Rc;

use super::catalog::Site;
use super::timeline::{Category, CategoryId, JsonObject, Process, Stacks, Timeline};
use super::window::CpuBooks;
use super::{MAX_NS, Ns, Profile};
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::layout::Word;
use crate::symbols::WarmSymbols;
use gather::Gathered;
use markers::RecordedMarkers;
use samples::{Coverage, Grain};
use stacks::StackBuilder;
pub(super) use tasks::from_first_label;
use tracks::ThreadIds;

/// The category of what the profiler records by itself.
const OUR_CATEGORY: &str = "Profiler";
/// No sampler is faster than this, whatever a damaged header says.
const SHORTEST_INTERVAL: u64 = 100_000;
/// The interval that a profile without samples claims.
const NOMINAL_INTERVAL: Ns = 1_000_000;

impl Profile {
    /// The timeline of the profile's stretch of time, with symbols.
    pub(crate) fn timeline(&self) -> Result<Timeline<'_>, OutOfMemory> {
        Ok(self.decode(None)?.0)
    }

    /// Without `warm` symbols, each library's are read anew, and dropped before the next one's.
    pub(crate) fn decode(&self, warm: Option<&mut WarmSymbols>) -> Result<(Timeline<'_>, CpuBooks), OutOfMemory> {
        let index = self.try_index()?;
        let header = |word| self.contents.header(word);
        let budget = Rc::new(Budget::new());
        let mut stacks = Stacks::new(&budget);
        let symbols = frames::look_up_all(self, warm, &mut stacks, &budget)?;
        let mut builder = StackBuilder::new(&self.catalog, stacks, (symbols.chains, symbols.callees), &budget)?;
        let ids = ThreadIds::new(self, &budget)?;
        let mut gathered = Gathered::new(self, &ids, &mut builder, &budget)?;
        let (mut stacks, site_categories) = builder.finish();

        let program = stacks.libraries.iter().find(|library| library.is_main_program);
        let program = program.map(|library| library.name.clone()).unwrap_or_default();
        let interval = header(Word::IntervalNs).clamp(SHORTEST_INTERVAL, MAX_NS as u64) as Ns;
        let observed = gathered.observed.threads.values().map(Box::as_ref);
        let grain = Grain::new(header(Word::IsWallClock) != 0, self.follows.is_some(), interval, observed);
        let (our_cpu, books) = (gathered.observed.our_cpu(), gathered.observed.books(self));
        let mut coverage = Coverage::default();
        let mut made = tracks::make(self, &program, &ids, &mut gathered, (grain, &mut coverage), &mut stacks, &budget)?;
        if let Some(track) = tasks::track_of_waits(self, &gathered.known_stacks, &mut stacks, &budget) {
            // It comes right after the main thread's, as a viewer has room for only a few.
            budget.reserve(&mut made.tracks, 1)?;
            made.tracks.insert(1, track);
        }

        let process = Process {
            pid: (header(Word::Pid) as u32).into(),
            name: program.clone(),
            start: 0,
            end: None,
            pauses: index.pauses.iter().map(|&(start, end)| (self.shown(start), self.shown(end))).collect(),
            graphs: gathered.graphs.finish(self),
            allocations: gathered.allocations.finish(),
        };
        let our_category = stacks.add_category(&Category::named(OUR_CATEGORY));
        let markers = RecordedMarkers {
            profile: self,
            ids,
            site_categories,
            our_category,
            stacks_by_chunk: gathered.stacks_by_chunk,
            elsewhere: gathered.elsewhere,
            tasks: tasks::TaskMarkers::new(gathered.known_stacks),
            scheduling: made.scheduling,
            scheduling_types: Default::default(),
            types: marker_types::MarkerTypes::new(&self.catalog, &budget)?.into(),
            budget: budget.clone(),
        };
        let timeline = Timeline {
            program,
            start_unix_ms: (header(Word::StartUnixNs) as f64 + index.earliest as f64) / 1e6,
            // A range excludes its end, so it reaches a little beyond the last record.
            range: (self.shown(index.shown.0), self.shown(index.shown.1 + 1000)),
            interval: if header(Word::IntervalNs) == 0 { NOMINAL_INTERVAL } else { interval },
            system: Some(self.system().to_owned()),
            is_symbolicated: true,
            processes: vec![process],
            tracks: made.tracks,
            stacks,
            facts: facts::collect(self, our_cpu, &coverage, interval, symbols.warnings),
            other_facts: JsonObject::new(),
            markers: Box::new(move |key, _, visit| {
                markers.for_each(key, visit);
                Ok(())
            }),
            budget: budget.clone(),
        };
        budget.check().map(|()| (timeline, books))
    }

    /// Moves a time of the recording to the timeline, which counts from the first time that anything names.
    #[inline]
    pub(super) fn shown(&self, time: Ns) -> Ns {
        (time - self.index().earliest).max(0)
    }
}

/// The profiler's own sites have no category.
fn category_of(site: &Site, stacks: &mut Stacks) -> CategoryId {
    stacks.add_category(&Category::named(if site.category.is_empty() { OUR_CATEGORY } else { &site.category }))
}
