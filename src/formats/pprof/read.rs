//! Reads the files of windows into a timeline. They have no times, so each row becomes one sample at its window's end.

use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::encoder::{kind_at, mapping_start};
use super::summary::{SPAN_NAME, THREAD, WINDOW_HEADING};
use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::{
    Allocation, Fact, Format, Frame, FrameId, FrameKind, Id, Library, MAX_TIME, Meaning, NO_STACK, Process, Sample,
    StackId, Stacks, State, Timeline, Track,
};
use crate::symbols::breakpad_id;

/// The fields of `profile.proto` that windows use. Their numbers come from the order in which they are listed.
#[rustfmt::skip]
mod proto {
    #[derive(prost::Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")] pub sample_types: Vec<Pair>,
        #[prost(message, repeated)] pub samples: Vec<Sample>,
        #[prost(message, repeated)] pub mappings: Vec<Mapping>,
        #[prost(message, repeated)] pub locations: Vec<Location>,
        #[prost(message, repeated)] pub functions: Vec<Function>,
        #[prost(string, repeated)] pub strings: Vec<String>,
        #[prost(int64, tag = "9")] pub time: i64,
        #[prost(int64)] pub duration: i64,
        #[prost(int64, tag = "12")] pub period: i64,
        #[prost(uint64, repeated)] pub comments: Vec<u64>,
    }
    /// A value's name and unit, or a label's key and text.
    #[derive(prost::Message)]
    pub struct Pair { #[prost(uint64, tag = "1")] pub first: u64, #[prost(uint64)] pub second: u64 }
    #[derive(prost::Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")] pub locations: Vec<u64>,
        #[prost(int64, repeated)] pub values: Vec<i64>,
        #[prost(message, repeated)] pub labels: Vec<Pair>,
    }
    #[derive(prost::Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64, tag = "5")] pub file: u64,
        #[prost(uint64)] pub build_id: u64,
    }
    #[derive(prost::Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64)] pub mapping: u64,
        #[prost(uint64)] pub address: u64,
        #[prost(message, repeated)] pub lines: Vec<Line>,
    }
    #[derive(prost::Message)]
    pub struct Line { #[prost(uint64, tag = "1")] pub function: u64, #[prost(uint32)] pub number: u32 }
    #[derive(prost::Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64)] pub name: u64,
        #[prost(uint64, tag = "4")] pub file: u64,
    }
}

/// No window comes near this, and decoding takes many times as much memory.
const MOST_BYTES: u64 = 256 << 20;
/// The same for the frames of all its samples together.
const MOST_FRAMES: usize = 30_000_000;

/// What windows hold that a timeline has no place for.
#[derive(Default)]
pub(crate) struct Sums {
    pub windows: usize,
    /// The sum of their lengths.
    pub covered: Ns,
    /// How many waits have begun at each stack, and the time of all.
    pub lock_waits: FxHashMap<Option<StackId>, (i64, Ns)>,
    pub task_waits: FxHashMap<Option<StackId>, (i64, Ns)>,
}

pub(crate) struct Window {
    file: proto::Profile,
    pid: Id,
}

impl Window {
    pub fn read(gzipped: impl Read, max_size: u64) -> Result<Self> {
        let (mut bytes, most) = (Vec::new(), max_size.min(MOST_BYTES));
        MultiGzDecoder::new(gzipped).take(most + 1).read_to_end(&mut bytes).context("it is no whole gzip file")?;
        ensure!(bytes.len() as u64 <= most, "it has more than {most} bytes when it is unpacked");
        let file = proto::Profile::decode(&*bytes).context("it is no pprof file")?;
        let heading = file.comments.first().and_then(|&index| file.strings.get(index as usize));
        let pid = heading.and_then(|heading| heading.strip_prefix(WINDOW_HEADING)?.parse::<u32>().ok());
        let pid = pid.context("it is a pprof file, but no window that this version knows; try `go tool pprof`")?;
        ensure!(
            [file.time, file.duration].iter().all(|time| (0..=2 * MAX_TIME - 1).contains(time)),
            "its time is out of range"
        );
        let window = Self { file, pid: pid.into() };
        window.check().context("it is damaged")?;
        Ok(window)
    }

    /// Everything that it names must be there, so that no window is added in part.
    fn check(&self) -> Result<()> {
        let proto::Profile { sample_types, samples, mappings, locations, functions, comments, .. } = &self.file;
        let pairs =
            mappings.iter().map(|it| [it.file, it.build_id]).chain(functions.iter().map(|it| [it.name, it.file]));
        let labels = samples.iter().flat_map(|sample| &sample.labels).map(|it| [it.first, it.second]);
        let mut texts =
            pairs.chain(labels).flatten().chain(sample_types.iter().map(|it| it.first)).chain(comments.iter().copied());
        ensure!(texts.all(|index| index < self.file.strings.len() as u64), "it names a string that it lacks");
        let functions = FxHashSet::from_iter(functions.iter().map(|function| function.id));
        let mut lines = locations.iter().flat_map(|location| &location.lines);
        ensure!(lines.all(|line| functions.contains(&line.function)), "it names a function that it lacks");
        let depths = FxHashMap::from_iter(locations.iter().map(|location| (location.id, location.lines.len())));
        let frames: Option<usize> = samples.iter().flat_map(|sample| &sample.locations).map(|id| depths.get(id)).sum();
        ensure!(frames.context("it names a location that it lacks")? <= MOST_FRAMES, "its stacks are too deep");
        Ok(())
    }

    /// In nanoseconds since 1970.
    pub fn times(&self) -> (i64, i64) {
        (self.file.time, self.file.time + self.file.duration)
    }

    fn text(&self, index: u64) -> &str {
        self.file.strings.get(index as usize).map_or("", String::as_str)
    }

    fn label(&self, sample: &proto::Sample, key: &str) -> Option<&str> {
        Some(self.text(sample.labels.iter().find(|label| self.text(label.first) == key)?.second))
    }

    /// Adds the window's frames to `stacks`, and returns those of each location, outermost first.
    fn frames(&self, stacks: &mut Stacks) -> FxHashMap<u64, Vec<FrameId>> {
        let mut libraries = FxHashMap::default();
        for mapping in &self.file.mappings {
            let library = library(self.text(mapping.file), self.text(mapping.build_id), mapping.id == 1);
            libraries.insert(mapping.id, stacks.add_library(&library));
        }
        let functions = FxHashMap::from_iter(self.file.functions.iter().map(|function| (function.id, function)));
        let mut all = FxHashMap::default();
        for location in &self.file.locations {
            let address = location.address.wrapping_sub(mapping_start(location.mapping)) as u32;
            let place = libraries.get(&location.mapping).map(|&library| (library, address));
            let kind = kind_at(location.address).unwrap_or(FrameKind::Code);
            let mut frames = Vec::new();
            for (inline_depth, line) in (0..).zip(location.lines.iter().rev()) {
                let function = functions[&line.function];
                let (name, file) =
                    (self.text(function.name), Some(self.text(function.file)).filter(|it| !it.is_empty()));
                let line = Some(line.number).filter(|&number| number != 0);
                if location.address != 0 || name != NO_STACK {
                    frames.push(stacks.add_frame(Frame {
                        place,
                        inline_depth,
                        file,
                        line,
                        ..Frame::named(kind, name)
                    }));
                }
            }
            all.insert(location.id, frames);
        }
        all
    }
}

fn library(path: &str, build_id: &str, is_main_program: bool) -> Library {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned();
    let (path, code_id) = (path.to_owned(), Some(build_id.to_owned()).filter(|id| !id.is_empty()));
    let library =
        Library { debug_name: name.clone(), debug_path: path.clone(), name, path, code_id, ..Library::default() };
    Library { breakpad_id: breakpad_id(&library.binary().id), is_main_program, ..library }
}

/// Adds windows up, oldest first.
pub(crate) struct WindowReader {
    timeline: Timeline<'static>,
    sums: Sums,
    /// The time of the first window, from which all others count.
    start: Option<i64>,
    /// The index of the track for each process and thread label.
    tracks: FxHashMap<(u32, String), usize>,
    samples: i64,
    /// For each process, when its latest window ended, and what was in use then.
    in_use: FxHashMap<u32, (i64, Vec<Allocation>)>,
    /// Each row of memory becomes one block, and this many have.
    blocks: u64,
}

impl WindowReader {
    pub fn new() -> Self {
        let budget = Rc::new(Budget::new());
        let timeline = Timeline {
            program: String::new(),
            start_unix_ms: 0.0,
            range: (0, 0),
            interval: 1,
            system: None,
            is_symbolicated: true,
            processes: Vec::new(),
            tracks: Vec::new(),
            stacks: Stacks::new(&budget),
            facts: Vec::new(),
            other_facts: Default::default(),
            markers: Box::new(|_, _, _| Ok(())),
            budget,
        };
        let (sums, tracks, in_use) = Default::default();
        Self { timeline, sums, start: None, tracks, samples: 0, in_use, blocks: 0 }
    }

    pub fn add(&mut self, window: &Window) -> Result<()> {
        let (start, end) = window.times();
        let end = (end - *self.start.get_or_insert(start)).clamp(self.timeline.range.1, MAX_TIME);
        (self.timeline.range.1, self.timeline.interval) = (end, window.file.period.clamp(1, MAX_TIME));
        (self.sums.windows, self.sums.covered) =
            (self.sums.windows + 1, self.sums.covered.saturating_add(window.file.duration));
        let frames = window.frames(&mut self.timeline.stacks);
        let process = self.process_of(window);
        let columns = window.file.sample_types.iter().map(|pair| window.text(pair.first)).collect::<Vec<_>>();
        let (mut allocated, mut in_use) = (FxHashMap::<_, [i64; 2]>::default(), Vec::new());
        for sample in &window.file.samples {
            let value = |name: &str| {
                let found = columns.iter().zip(&sample.values).find(|(column, _)| **column == name);
                found.map_or(0, |(_, &value)| value.clamp(0, MAX_TIME))
            };
            let stack = self.stack_of(window, sample, &frames);
            self.samples = self.samples.saturating_add(value("samples"));
            if value("cpu") != 0 || value("wall") != 0 {
                let thread = window.label(sample, THREAD).unwrap_or("[no thread]");
                self.add_time((process, thread), stack, value("cpu"), value("wall"));
            }
            if value("alloc_space") != 0 {
                let [bytes, objects] = allocated.entry(stack).or_default();
                (*bytes, *objects) =
                    (bytes.saturating_add(value("alloc_space")), objects.saturating_add(value("alloc_objects")));
            }
            if value("inuse_space") != 0 {
                // Time 0 makes it older than the timeline, so that it does not count as allocated a second time.
                in_use.push(self.block(0, stack, [value("inuse_space"), value("inuse_objects")]));
            }
            let Sums { lock_waits, task_waits, .. } = &mut self.sums;
            for (sums, count, time) in
                [(lock_waits, "lock_waits", "lock_delay"), (task_waits, "task_waits", "task_delay")]
            {
                if value(count) != 0 || value(time) != 0 {
                    let sum = sums.entry(stack).or_default();
                    *sum = (sum.0.saturating_add(value(count)), sum.1.saturating_add(value(time)));
                }
            }
        }
        // A process that had no window at this time has ended, and its heap with it.
        self.in_use.retain(|_, (latest_end, _)| *latest_end > start);
        self.in_use.insert(process, (window.times().1, in_use));
        for (stack, amounts) in allocated {
            let block = self.block(end.max(1), stack, amounts);
            let Timeline { processes, budget, .. } = &mut self.timeline;
            for bytes in [block.bytes, -block.bytes] {
                budget.push(&mut processes[process as usize].allocations, Allocation { bytes, ..block });
            }
        }
        for &comment in &window.file.comments[1..] {
            let text = window.text(comment);
            if !self.timeline.facts.iter().any(|fact| fact.value == text) {
                self.timeline.facts.push(Fact::warning(text.to_owned(), Meaning::Warning));
            }
        }
        Ok(self.timeline.budget.check().map_err(std::io::Error::from)?)
    }

    fn block(&mut self, time: Ns, stack: Option<StackId>, [bytes, objects]: [i64; 2]) -> Allocation {
        self.blocks += 1;
        let size = (bytes / objects.max(1)).max(1) as u64;
        Allocation { time, block: self.blocks, bytes, size, stack, thread: Id::default() }
    }

    pub fn finish(self) -> (Timeline<'static>, Sums) {
        let mut timeline = self.timeline;
        for (process, (_, in_use)) in self.in_use {
            timeline.processes[process as usize].allocations.splice(..0, in_use);
        }
        timeline.start_unix_ms = self.start.unwrap_or(0) as f64 / 1e6;
        timeline.program = timeline.processes.first().map(|process| process.name.clone()).unwrap_or_default();
        timeline.facts.push(Fact::new(
            "Recording",
            "Samples kept",
            Format::Integer,
            self.samples,
            Meaning::SamplesKept,
        ));
        (timeline, self.sums)
    }

    fn process_of(&mut self, window: &Window) -> u32 {
        let processes = &mut self.timeline.processes;
        let index = processes.iter().position(|process| process.pid == window.pid).unwrap_or_else(|| {
            let path = window.file.mappings.first().map(|mapping| window.text(mapping.file));
            let name = library(path.unwrap_or_default(), "", true).name;
            let (pauses, graphs, allocations) = Default::default();
            processes.push(Process { pid: window.pid, name, start: 0, end: None, pauses, graphs, allocations });
            processes.len() - 1
        });
        index as u32
    }

    /// A route is no frame of the stack, so it becomes its root.
    fn stack_of(
        &mut self,
        window: &Window,
        sample: &proto::Sample,
        frames: &FxHashMap<u64, Vec<FrameId>>,
    ) -> Option<StackId> {
        let stacks = &mut self.timeline.stacks;
        let frames = || sample.locations.iter().rev().flat_map(|id| &frames[id]);
        let is_frame = |name: &&str| frames().any(|&frame| stacks.frame(frame).function == *name);
        let route = window.label(sample, SPAN_NAME).filter(|name| !is_frame(name));
        let root = route.map(|route| stacks.add_call(None, Frame::named(FrameKind::Label, route)));
        frames().fold(root, |caller, &frame| Some(stacks.add_stack(caller, frame)))
    }

    fn add_time(&mut self, (process, thread): (u32, &str), stack: Option<StackId>, cpu_time: Ns, wall: Ns) {
        let Timeline { tracks, stacks, processes, range, budget, .. } = &mut self.timeline;
        let track = *self.tracks.entry((process, thread.to_owned())).or_insert_with(|| {
            tracks.push(Track {
                process,
                tid: processes[process as usize].pid,
                name: thread.into(),
                is_main_thread: false,
                is_visible: true,
                is_selected: false,
                start: 0,
                end: None,
                samples: Default::default(),
                marker_key: 0,
            });
            tracks.len() - 1
        });
        let shown = stack
            .and_then(|stack| if let FrameKind::State(state) = stacks.leaf(stack).kind { Some(state) } else { None });
        // Stacks that were left out share a row, which may have time of both kinds.
        for (weight, usual) in [(cpu_time, State::Running), (wall - cpu_time, State::Blocked)] {
            if weight > 0 {
                let state = shown.filter(|state| state.is_on_cpu() == usual.is_on_cpu()).unwrap_or(usual);
                let cpu_time = if state.is_on_cpu() { weight } else { 0 };
                tracks[track].samples.push(Sample { time: range.1, weight, cpu_time, state, stack }, budget);
            }
        }
    }
}
