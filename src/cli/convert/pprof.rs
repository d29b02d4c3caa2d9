//! pprof's `profile.proto`.

use std::collections::HashMap;

use super::protobuf::Message;
use crate::cli::document::{Document, Frame, Shared, plain};
use crate::cli::samples::{self, NO_STACK, Time, Weights};

/// The field numbers of each message.
#[rustfmt::skip]
mod field {
    pub mod profile {
        pub const SAMPLE_TYPE: u64 = 1; pub const SAMPLE: u64 = 2; pub const MAPPING: u64 = 3;
        pub const LOCATION: u64 = 4; pub const FUNCTION: u64 = 5; pub const STRING: u64 = 6; pub const TIME: u64 = 9;
        pub const DURATION: u64 = 10; pub const PERIOD_TYPE: u64 = 11; pub const PERIOD: u64 = 12;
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

/// Addresses are relative to their library, so each library gets 4 GiB of a made-up address space.
fn mapping_start(lib: usize) -> u64 {
    (lib as u64 + 1) << 32
}

fn nanoseconds(ms: f64) -> u64 {
    (ms * 1e6).round() as u64
}

pub fn encode(document: &Document, time: Time) -> Vec<u8> {
    let mut encoder = Encoder::default();
    encoder.string("");
    let kind = match time {
        Time::Cpu => "cpu",
        Time::OffCpu => "off_cpu",
        Time::Wall => "wall",
    };
    let value_type = encoder.pair(kind, "nanoseconds");
    encoder.out.push(profile::SAMPLE_TYPE, &value_type.0);
    encoder.out.push(profile::PERIOD_TYPE, &value_type.0);

    for (index, lib) in document.libs.iter().enumerate() {
        let message = Message::default()
            .number(mapping::ID, index as u64 + 1)
            .number(mapping::START, mapping_start(index))
            .number(mapping::LIMIT, mapping_start(index + 1))
            .number(mapping::FILE, encoder.string(&lib.path))
            .number(mapping::BUILD_ID, encoder.string(lib.code_id.as_deref().unwrap_or_default()));
        // Tells pprof not to look the addresses up again.
        let message =
            mapping::HAS_FUNCTIONS_TO_INLINE_FRAMES.iter().fold(message, |so_far, &has| so_far.number(has, 1));
        encoder.out.push(profile::MAPPING, &message.0);
    }
    for thread in &document.threads {
        let labels = [("thread", &thread.name), ("tid", &plain(&thread.tid)), ("pid", &thread.pid)];
        let labels = labels.map(|(key, value)| encoder.pair(key, value));
        for (stack, ms) in Weights::from_iter(samples::of_thread(document, thread, time)).0 {
            let mut message = Message::default()
                .numbers(sample::LOCATIONS, encoder.locations(&document.shared, stack))
                .numbers(sample::VALUES, [nanoseconds(ms)]);
            labels.iter().for_each(|label| message.push(sample::LABEL, &label.0));
            encoder.out.push(profile::SAMPLE, &message.0);
        }
    }
    let (start, end) = document.range();
    let out = encoder.out.number(profile::TIME, nanoseconds(document.meta.start_time + start));
    out.number(profile::DURATION, nanoseconds(end - start))
        .number(profile::PERIOD, nanoseconds(document.meta.interval))
        .0
}

/// Writes each string, function and location when it is first used; fields may come in any order.
#[derive(Default)]
struct Encoder {
    out: Message,
    strings: HashMap<String, u64>,
    /// By name and file.
    functions: HashMap<(u64, u64), u64>,
    /// By the frames at one address, innermost first.
    locations: HashMap<Vec<u32>, u64>,
}

impl Encoder {
    fn string(&mut self, text: &str) -> u64 {
        let next = self.strings.len() as u64;
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.out.push(profile::STRING, text.as_bytes());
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
            self.out.push(profile::FUNCTION, &message.number(function::FILE, file).0);
            next
        });
        Message::default().number(line::FUNCTION, id).number(line::NUMBER, number.unwrap_or(0).into())
    }

    /// Leaf first.
    fn locations(&mut self, shared: &Shared, stack: Option<u32>) -> Vec<u64> {
        let Some(stack) = stack else { return vec![self.location(shared, &[])] };
        let frames = Vec::from_iter(shared.ancestry(stack).map(|stack| shared.stack_table.frame[stack as usize]));
        let chains = frames.split_inclusive(|&frame| shared.frame(frame).inline_depth == 0);
        chains.map(|chain| self.location(shared, chain)).collect()
    }

    fn location(&mut self, shared: &Shared, chain: &[u32]) -> u64 {
        if let Some(&id) = self.locations.get(chain) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        self.locations.insert(chain.to_vec(), id);
        let mut message = Message::default().number(location::ID, id);
        match chain.first().map(|&frame| shared.frame(frame)) {
            Some(Frame { lib: Some(lib), address: Some(address), .. }) => {
                message = message.number(location::MAPPING, lib as u64 + 1);
                message = message.number(location::ADDRESS, mapping_start(lib) + u64::from(address));
            }
            Some(_) => {}
            None => message.push(location::LINE, &self.line(NO_STACK, None, None).0),
        }
        for frame in chain.iter().map(|&frame| shared.frame(frame)) {
            message.push(location::LINE, &self.line(frame.function, frame.file, frame.line).0);
        }
        self.out.push(profile::LOCATION, &message.0);
        id
    }
}
