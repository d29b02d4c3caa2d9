//! The parts of pprof's `profile.proto`: samples, and the locations, functions and mappings that they name.

use std::hash::BuildHasher;
use std::io::{self, Write};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::formats::protobuf::Message;
use crate::profile::timeline::{Frame, FrameId, FrameKind, NO_STACK, StackId, Stacks, State};

/// The field numbers of each message.
#[rustfmt::skip]
mod field {
    pub mod profile {
        pub const SAMPLE_TYPE: u64 = 1; pub const SAMPLE: u64 = 2; pub const MAPPING: u64 = 3;
        pub const LOCATION: u64 = 4; pub const FUNCTION: u64 = 5; pub const STRING: u64 = 6; pub const TIME: u64 = 9;
        pub const DURATION: u64 = 10; pub const PERIOD_TYPE: u64 = 11; pub const PERIOD: u64 = 12;
        pub const COMMENT: u64 = 13; pub const DEFAULT_SAMPLE_TYPE: u64 = 14;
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

/// The name and the unit of a value.
pub(super) type ValueType = (&'static str, &'static str);

/// Writes each string, function and location when it is first used, as a message's fields may come in any order.
pub(super) struct Encoder<'a> {
    stacks: &'a Stacks,
    budget: &'a Budget,
    out: &'a mut dyn Write,
    /// A deeper stack loses its outer locations.
    pub(super) most_locations: usize,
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
pub(super) fn mapping_start(id: u64) -> u64 {
    id << 32
}

/// The kinds of frames that lie in no library, by their numbers in an address. Windows on disk depend on this order.
const KINDS: [FrameKind; 9] = [
    FrameKind::Label,
    FrameKind::Cut,
    FrameKind::UnseenWait,
    FrameKind::UnknownCode,
    FrameKind::State(State::Unsampled),
    FrameKind::State(State::WaitingForCpu),
    FrameKind::State(State::Blocked),
    FrameKind::State(State::Stopped),
    FrameKind::JitCode,
];

/// Alloy tells samples apart by their addresses alone, so a frame without one gets its own. Its highest byte is 64 plus
/// the number of its kind, and the others are a hash of its name.
fn made_up_address(frame: Frame<&str>) -> u64 {
    let kind = KINDS.iter().position(|&kind| kind == frame.kind).unwrap_or(0);
    (64 + kind as u64) << 56 | FxBuildHasher.hash_one(frame.function) >> 8
}

#[cfg(feature = "cli")]
pub(super) fn kind_at(address: u64) -> Option<FrameKind> {
    KINDS.get(((address >> 56) as usize).checked_sub(64)?).copied()
}

impl<'a> Encoder<'a> {
    pub(super) fn new(stacks: &'a Stacks, budget: &'a Budget, out: &'a mut dyn Write) -> Self {
        let (pending, strings, mappings, functions, locations) = Default::default();
        let most_locations = usize::MAX;
        let mut encoder =
            Self { stacks, budget, out, most_locations, pending, strings, mappings, functions, locations };
        encoder.string("");
        encoder.add_mappings();
        encoder
    }

    /// Says what the values of each sample are, and which of them a viewer shows at first.
    pub(super) fn add_types(&mut self, types: impl IntoIterator<Item = ValueType>, default: &str) {
        for (name, unit) in types {
            let value_type = self.pair(name, unit);
            self.pending.push(profile::SAMPLE_TYPE, &value_type.0);
        }
        let default = self.string(default);
        self.pending.push_number(profile::DEFAULT_SAMPLE_TYPE, default);
    }

    pub(super) fn add_period(&mut self, (name, unit): ValueType, period: i64) {
        let value_type = self.pair(name, unit);
        self.pending.push(profile::PERIOD_TYPE, &value_type.0);
        self.pending.push_number(profile::PERIOD, period as u64);
    }

    pub(super) fn add_comment(&mut self, text: &str) {
        let text = self.string(text);
        self.pending.push_number(profile::COMMENT, text);
    }

    pub(super) fn add_sample<'l>(
        &mut self,
        stack: Option<StackId>,
        values: impl IntoIterator<Item = i64>,
        labels: impl IntoIterator<Item = (&'l str, &'l str)>,
    ) -> io::Result<()> {
        let mut message = Message::default()
            .numbers(sample::LOCATIONS, self.locations(stack))
            .numbers(sample::VALUES, values.into_iter().map(|value| value as u64));
        for (key, text) in labels {
            message.push(sample::LABEL, &self.pair(key, text).0);
        }
        self.pending.push(profile::SAMPLE, &message.0);
        if self.pending.0.len() >= 16 << 10 { self.flush() } else { Ok(()) }
    }

    /// Both are in nanoseconds.
    pub(super) fn finish(mut self, start_unix: i64, duration: i64) -> io::Result<()> {
        self.pending.push_number(profile::TIME, start_unix as u64);
        self.pending.push_number(profile::DURATION, duration as u64);
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        // Each byte that is written may have added a few dozen to the tables.
        self.budget.take(32 * self.pending.0.len() + SMALL_ALLOCATION)?;
        self.out.write_all(&std::mem::take(&mut self.pending).0)
    }

    /// pprof takes the first mapping for the program.
    fn add_mappings(&mut self) {
        let mut libraries = Vec::from_iter(self.stacks.libraries.iter().enumerate());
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
        let stacks = self.stacks;
        let frames = Vec::from_iter(stacks.ancestry(stack).map(|stack| stacks.leaf_id(stack)));
        let chains = frames.split_inclusive(|&frame| !stacks.is_inlined(frame));
        chains.take(self.most_locations).map(|chain| self.location(chain)).collect()
    }

    fn location(&mut self, chain: &[FrameId]) -> u64 {
        if let Some(&id) = self.locations.get(chain) {
            return id;
        }
        let (stacks, id) = (self.stacks, self.locations.len() as u64 + 1);
        self.locations.insert(chain.to_vec(), id);
        let mut message = Message::default().number(location::ID, id);
        if let Some((library, address)) = chain.first().and_then(|&frame| stacks.frame(frame).place) {
            let mapping = self.mappings[library as usize];
            message.push_number(location::MAPPING, mapping);
            message.push_number(location::ADDRESS, mapping_start(mapping) + u64::from(address));
        } else if let Some(&frame) = chain.first() {
            message.push_number(location::ADDRESS, made_up_address(stacks.frame(frame)));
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
