//! pprof's `profile.proto`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::PprofKind;
use super::protobuf::Message;
use crate::buffer::budget::SMALL_ALLOCATION;
use crate::profile::timeline::{Allocation, FrameId, NO_STACK, StackId, Time, Timeline, Weights};

/// The field numbers of each message.
#[rustfmt::skip]
mod field {
    pub mod profile {
        pub const SAMPLE_TYPE: u64 = 1; pub const SAMPLE: u64 = 2; pub const MAPPING: u64 = 3;
        pub const LOCATION: u64 = 4; pub const FUNCTION: u64 = 5; pub const STRING: u64 = 6; pub const TIME: u64 = 9;
        pub const DURATION: u64 = 10; pub const PERIOD_TYPE: u64 = 11; pub const PERIOD: u64 = 12;
        pub const DEFAULT_SAMPLE_TYPE: u64 = 14;
    }
    pub mod sample { pub const LOCATIONS: u64 = 1; pub const VALUES: u64 = 2; pub const LABEL: u64 = 3; }
    pub mod mapping {
        pub const ID: u64 = 1; pub const START: u64 = 2; pub const LIMIT: u64 = 3; pub const FILE: u64 = 5;
        pub const BUILD_ID: u64 = 6; pub const HAS_FUNCTIONS_TO_INLINE_FRAMES: [u64; 4] = [7, 8, 9, 10];
    }
    pub mod location {
        pub const ID: u64 = 1; pub const MAPPING: u64 = 2; pub const ADDRESS: u64 = 3; pub const LINE: u64 = 4;
    }
    pub mod line { pub const FUNCTION: u64 = 1; pub const NUMBER: u64 = 2; }
    pub mod function { pub const ID: u64 = 1; pub const NAME: u64 = 2; pub const FILE: u64 = 4; }
}
use field::{function, line, location, mapping, profile, sample};

/// Writes it without compression.
pub(crate) fn write(timeline: &Timeline, kind: PprofKind, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder::new(timeline, out);
    encoder.add_mappings();
    match kind {
        PprofKind::Cpu => encoder.add_time("cpu", Time::Cpu)?,
        PprofKind::Wall => encoder.add_time("wall", Time::Wall)?,
        PprofKind::Waits => encoder.add_time("off_cpu", Time::OffCpu)?,
        PprofKind::Heap => encoder.add_heap()?,
    }
    let (start, end) = timeline.range;
    encoder.pending.push_number(profile::TIME, (timeline.start_unix_ms * 1e6 + start as f64) as u64);
    encoder.pending.push_number(profile::DURATION, (end - start) as u64);
    encoder.flush()
}

/// Writes each string, function and location when it is first used, as a message's fields may come in any order.
struct Encoder<'a> {
    timeline: &'a Timeline<'a>,
    out: &'a mut dyn Write,
    /// The fields of the profile that have yet to be written.
    pending: Message,
    strings: FxHashMap<String, u64>,
    /// The id of each library's mapping.
    mappings: Vec<u64>,
    /// By name and file.
    functions: FxHashMap<(u64, u64), u64>,
    /// By the frames at one address, innermost first.
    locations: FxHashMap<Vec<FrameId>, u64>,
}

/// Addresses are relative to their library, so each mapping gets 4 GiB of a made-up address space.
fn mapping_start(id: u64) -> u64 {
    id << 32
}

impl<'a> Encoder<'a> {
    fn new(timeline: &'a Timeline, out: &'a mut dyn Write) -> Self {
        let (pending, strings, mappings, functions, locations) = Default::default();
        let mut encoder = Self { timeline, out, pending, strings, mappings, functions, locations };
        encoder.string("");
        encoder
    }

    fn flush(&mut self) -> io::Result<()> {
        // Each byte that is written may have added a few dozen to the tables.
        self.timeline.budget.take(32 * self.pending.0.len() + SMALL_ALLOCATION)?;
        self.out.write_all(&std::mem::take(&mut self.pending).0)
    }

    /// pprof takes the first mapping for the program.
    fn add_mappings(&mut self) {
        let mut libraries = Vec::from_iter(self.timeline.stacks.libraries.iter().enumerate());
        libraries.sort_by_key(|(_, library)| !library.is_main_program);
        self.mappings = vec![0; libraries.len()];
        for (id, (index, library)) in (1..).zip(libraries) {
            self.mappings[index] = id;
            let message = Message::default()
                .number(mapping::ID, id)
                .number(mapping::START, mapping_start(id))
                .number(mapping::LIMIT, mapping_start(id + 1))
                .number(mapping::FILE, self.string(&library.path))
                .number(mapping::BUILD_ID, self.string(library.code_id.as_deref().unwrap_or_default()));
            // These flags tell pprof not to look the addresses up again.
            let message =
                mapping::HAS_FUNCTIONS_TO_INLINE_FRAMES.iter().fold(message, |so_far, &has| so_far.number(has, 1));
            self.pending.push(profile::MAPPING, &message.0);
        }
    }

    fn add_time(&mut self, name: &str, time: Time) -> io::Result<()> {
        let (timeline, value_type) = (self.timeline, self.pair(name, "nanoseconds"));
        self.pending.push(profile::SAMPLE_TYPE, &value_type.0);
        self.pending.push(profile::PERIOD_TYPE, &value_type.0);
        self.pending.push_number(profile::PERIOD, timeline.interval as u64);
        for track in timeline.tracks.iter().filter(|track| track.samples.of(time).next().is_some()) {
            let (tid, pid) = (track.tid.to_string(), timeline.process_of(track).pid.to_string());
            let labels =
                [("thread", &*track.name), ("tid", &tid), ("pid", &pid)].map(|(key, text)| self.pair(key, text));
            for (stack, ns) in Weights::from_iter(track.samples.of(time)).nanoseconds() {
                self.add_sample(stack, &[ns.min(i64::MAX.into()) as u64], &labels)?;
            }
        }
        Ok(())
    }

    fn add_heap(&mut self) -> io::Result<()> {
        let types = [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count")];
        for (name, unit) in types.into_iter().chain([("inuse_space", "bytes")]) {
            let value_type = self.pair(name, unit);
            self.pending.push(profile::SAMPLE_TYPE, &value_type.0);
        }
        let (period_type, default_type) = (self.pair("space", "bytes"), self.string("inuse_space"));
        self.pending.push(profile::PERIOD_TYPE, &period_type.0);
        self.pending.push_number(profile::DEFAULT_SAMPLE_TYPE, default_type);

        // The values of each stack, in the order of the sample types.
        let mut sums: BTreeMap<Option<StackId>, [f64; 4]> = BTreeMap::new();
        for &Allocation { stack, bytes, size, .. } in self.timeline.processes.iter().flat_map(|one| &one.allocations) {
            let (objects, bytes) = (if size == 0 { 0.0 } else { bytes as f64 / size as f64 }, bytes as f64);
            let values = [objects.max(0.0), bytes.max(0.0), objects, bytes];
            sums.entry(stack).or_default().iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
        sums.into_iter().try_for_each(|(stack, sums)| self.add_sample(stack, &sums.map(|sum| sum.round() as u64), &[]))
    }

    fn add_sample(&mut self, stack: Option<StackId>, values: &[u64], labels: &[Message]) -> io::Result<()> {
        let mut message = Message::default()
            .numbers(sample::LOCATIONS, self.locations(stack))
            .numbers(sample::VALUES, values.iter().copied());
        labels.iter().for_each(|label| message.push(sample::LABEL, &label.0));
        self.pending.push(profile::SAMPLE, &message.0);
        if self.pending.0.len() >= 16 << 10 { self.flush() } else { Ok(()) }
    }

    fn string(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.pending.push(profile::STRING, text.as_bytes());
            next
        })
    }

    /// A value type and a label are both two strings, in fields 1 and 2.
    fn pair(&mut self, first: &str, second: &str) -> Message {
        Message::default().number(1, self.string(first)).number(2, self.string(second))
    }

    fn line(&mut self, name: &str, file: Option<&str>, number: Option<u32>) -> Message {
        let (name, file) = (self.string(name), self.string(file.unwrap_or_default()));
        let next = self.functions.len() as u64 + 1;
        let id = *self.functions.entry((name, file)).or_insert_with(|| {
            // With a system name too, pprof would take `<T as Trait>::f` for C++ and cut it down.
            let message = Message::default().number(function::ID, next).number(function::NAME, name);
            self.pending.push(profile::FUNCTION, &message.number(function::FILE, file).0);
            next
        });
        Message::default().number(line::FUNCTION, id).number(line::NUMBER, number.unwrap_or(0).into())
    }

    /// Leaf first.
    fn locations(&mut self, stack: Option<StackId>) -> Vec<u64> {
        let Some(stack) = stack else { return vec![self.location(&[])] };
        let stacks = &self.timeline.stacks;
        let frames = Vec::from_iter(stacks.ancestry(stack).map(|stack| stacks.leaf_id(stack)));
        let chains = frames.split_inclusive(|&frame| stacks.frame(frame).inline_depth == 0);
        chains.map(|chain| self.location(chain)).collect()
    }

    fn location(&mut self, chain: &[FrameId]) -> u64 {
        if let Some(&id) = self.locations.get(chain) {
            return id;
        }
        let (stacks, id) = (&self.timeline.stacks, self.locations.len() as u64 + 1);
        self.locations.insert(chain.to_vec(), id);
        let mut message = Message::default().number(location::ID, id);
        if let Some((library, address)) = chain.first().and_then(|&frame| stacks.frame(frame).place) {
            let mapping = self.mappings[library as usize];
            message.push_number(location::MAPPING, mapping);
            message.push_number(location::ADDRESS, mapping_start(mapping) + u64::from(address));
        }
        if chain.is_empty() {
            message.push(location::LINE, &self.line(NO_STACK, None, None).0);
        }
        for frame in chain.iter().map(|&frame| stacks.frame(frame)) {
            message.push(location::LINE, &self.line(frame.function, frame.file, frame.line).0);
        }
        self.pending.push(profile::LOCATION, &message.0);
        id
    }
}
