//! The timeline: what happened in a stretch of time, whichever recording or file it came from.
//!
//! Each format is a writer over a [`Timeline`], and each analysis a function of one. What a thing means is a type here,
//! never a name that is shown to people.
//!
//! Markers can be far larger than memory, so they are streamed from their source, one track at a time and as often as
//! they are asked for. Samples and graph points are held in a few bytes each, and each distinct stack is held once.
#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only the command reads files and analyses them")
)]

mod facts;
mod graphs;
mod markers;
pub(crate) mod names;
pub(crate) mod origin;
pub(crate) mod places;
mod samples;
mod stacks;
pub(crate) mod table;
pub(crate) mod tasks;
pub(crate) mod varints;
mod weights;

use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, io};

pub(crate) use facts::{Fact, Meaning};
pub(crate) use graphs::{Graph, GraphKind, Points};
pub(crate) use markers::{
    Cause, FieldType, Format, Marker, MarkerSource, MarkerType, Role, StoredType, SummaryPart, Value, When,
};
pub(crate) use samples::{Sample, Samples, State, Time};
pub(crate) use stacks::{Category, CategoryId, Frame, FrameId, FrameKind, Library, NO_STACK, StackId, Stacks, Symbol};
pub(crate) use weights::{Memory, Quantity, Unit, Weights};

use super::Ns;
use crate::buffer::budget::Budget;

/// Members of a JSON object that we pass from one file to another without knowing what they mean.
pub(crate) type JsonObject = serde_json::Map<String, serde_json::Value>;

/// No time in a timeline is further from its start than this, 73 years, so that any two can be added up.
pub(crate) const MAX_TIME: Ns = 1 << 61;

/// All times in it are nanoseconds after `start_unix_ms`.
pub(crate) struct Timeline<'a> {
    pub program: String,
    pub start_unix_ms: f64,
    /// The first time that it covers, and the first that it does not.
    pub range: (Ns, Ns),
    /// The time between two samples of a running thread.
    pub interval: Ns,
    /// The operating system, if it is known.
    pub system: Option<String>,
    /// `false` for a file that has only addresses, and leaves it to its reader to look their names up.
    pub is_symbolicated: bool,
    pub processes: Vec<Process>,
    pub tracks: Vec<Track>,
    pub stacks: Stacks,
    /// Counts, settings, losses and warnings.
    pub facts: Vec<Fact>,
    /// What else the file that it was read from says about itself.
    pub other_facts: JsonObject,
    pub markers: MarkerSource<'a>,
    /// Pays for all that is held here. Once it is exhausted the timeline is incomplete, and must not be used.
    pub budget: Rc<Budget>,
}

impl Timeline<'_> {
    /// Visits the markers of a track, in the same order at each call.
    pub fn for_each_marker(&self, track: &Track, mut visit: impl FnMut(&Marker)) -> io::Result<()> {
        (self.markers)(track.marker_key, |_| true, &mut visit)?;
        Ok(self.budget.check()?)
    }

    /// Visits those of them whose role is `wanted`, which can be much faster.
    pub fn for_each_marker_of(
        &self,
        track: &Track,
        wanted: fn(Role) -> bool,
        mut visit: impl FnMut(&Marker),
    ) -> io::Result<()> {
        (self.markers)(track.marker_key, wanted, &mut |marker| {
            if wanted(marker.marker_type.role) {
                visit(marker);
            }
        })?;
        Ok(self.budget.check()?)
    }

    /// The graphs of one kind, each with the index of its process.
    pub fn graphs(&self, kind: GraphKind) -> impl Iterator<Item = (usize, &Graph)> {
        let processes = self.processes.iter().enumerate();
        let all = processes.flat_map(|(index, process)| process.graphs.iter().map(move |graph| (index, graph)));
        all.filter(move |(_, graph)| graph.kind == kind)
    }

    pub fn process_of(&self, track: &Track) -> &Process {
        &self.processes[track.process as usize]
    }
}

pub(crate) struct Process {
    pub pid: Id,
    pub name: String,
    pub start: Ns,
    pub end: Option<Ns>,
    /// The stretches of time in which the profiler was paused.
    pub pauses: Vec<(Ns, Ns)>,
    pub graphs: Vec<Graph>,
    /// In order of time.
    pub allocations: Vec<Allocation>,
}

/// One thread, all the short threads together, or the waits of all tasks.
pub(crate) struct Track {
    /// An index into the timeline's processes.
    pub process: u32,
    pub tid: Id,
    pub name: Arc<str>,
    pub is_main_thread: bool,
    /// Whether a viewer shows it at first, and whether it opens on it.
    pub is_visible: bool,
    pub is_selected: bool,
    pub start: Ns,
    /// `None` if the thread outlives the timeline.
    pub end: Option<Ns>,
    pub samples: Samples,
    /// What the timeline's source of markers knows this track by.
    pub marker_key: u32,
}

impl Track {
    /// Whether it is of threads, rather than of the waits of tasks.
    pub fn is_of_threads(&self) -> bool {
        self.samples.iter().next().is_none_or(|sample| sample.state.is_of_thread())
    }

    /// Such as `worker (1234)`.
    pub fn label(&self) -> String {
        format!("{} ({})", self.name, self.tid)
    }
}

/// A sampled allocation, or its free.
#[derive(Clone, Copy)]
pub(crate) struct Allocation {
    pub time: Ns,
    /// The same number for an allocation and its free, and for no other block that is live meanwhile.
    pub block: u64,
    /// The bytes that the sample stands for. It is negative for a free.
    pub bytes: i64,
    /// The size of the block that was sampled, or 0 if that is not known.
    pub size: u64,
    /// Where the block was allocated.
    pub stack: Option<StackId>,
    pub thread: Id,
}

impl Allocation {
    /// How many blocks the sample stands for. It is negative for a free.
    pub fn blocks(&self) -> f64 {
        if self.size == 0 { 0.0 } else { self.bytes as f64 / self.size as f64 }
    }
}

/// A process or thread id. The system reuses numbers, so a later user of one is `1234.2`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Id {
    pub number: u64,
    /// 0 for none.
    pub suffix: u32,
}

impl From<u32> for Id {
    fn from(number: u32) -> Self {
        Self { number: number.into(), suffix: 0 }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, suffix } = *self;
        if suffix == 0 { write!(out, "{number}") } else { write!(out, "{number}.{suffix}") }
    }
}

pub(crate) fn milliseconds(ns: Ns) -> f64 {
    ns as f64 / 1e6
}
