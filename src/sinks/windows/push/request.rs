//! The bodies of Pyroscope's `push.v1.PusherService/Push`, within its default limits.
//!
//! Each holds one profile. The series of a request fail separately, so a retry of several could count the good ones
//! twice.

use std::io;

use crate::Config;
use crate::formats::pprof::summary::{SPAN_NAME, THREAD, TRACE_ID, Table, View};
use crate::formats::protobuf::Message;
use crate::profile::summary::Summary;
use crate::sinks::windows::gzip;

/// Pyroscope's name for each kind of profile. The last is the first to be sent when a recording ends.
const KINDS: [(&str, View); 6] = [
    ("goroutine", View::GOROUTINE),
    ("block", View::BLOCK),
    ("mutex", View::MUTEX),
    ("memory", View::HEAP),
    ("wall", View::WALL),
    ("process_cpu", View::CPU),
];

const MOST_SAMPLES: usize = 16_000;
const MOST_LOCATIONS: usize = 1000;
/// A tenant's rate limit lets no more than 2 MB through at once, and other processes share that.
const MOST_BYTES: usize = 1_000_000;
/// A series may have 30, of which we take three, a sample two, and the store some.
const MOST_LABELS: usize = 20;
const LONGEST_NAME: usize = 1024;
const LONGEST_VALUE: usize = 2048;

const SERVICE_NAME: &str = "service_name";

/// The labels that all of a process's series have.
pub(super) struct SeriesLabels {
    service: Option<String>,
    others: Vec<(String, String)>,
}

impl SeriesLabels {
    /// Fails for labels that the store would refuse each profile for.
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        if config.labels.len() > MOST_LABELS {
            return Err(format!("there are {} labels, and the most is {MOST_LABELS}", config.labels.len()));
        }
        for (index, (name, _)) in config.labels.iter().enumerate() {
            let is_letter = |letter: char| letter.is_ascii_alphabetic() || letter == '_';
            let is_plain = name.chars().all(|letter| is_letter(letter) || letter.is_ascii_digit() || letter == '.');
            if !name.starts_with(is_letter) || !is_plain || name.len() > LONGEST_NAME {
                return Err(format!(
                    "{name:?} is no label's name: use letters, digits, `_` and `.`, with a letter first"
                ));
            }
            if name.starts_with("__") || [SERVICE_NAME, THREAD, SPAN_NAME, TRACE_ID].contains(&name.as_str()) {
                return Err(format!("the profiler sets the label {name} itself; `service` gives the service's name"));
            }
            if config.labels[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("the label {name} is given twice"));
            }
        }
        let service = config.service.iter().map(|service| (SERVICE_NAME, service));
        let mut values = config.labels.iter().map(|(name, value)| (name.as_str(), value)).chain(service);
        match values.find(|(_, value)| !(1..=LONGEST_VALUE).contains(&value.len())) {
            Some((name, _)) => Err(format!("the value of the label {name} must have 1 to {LONGEST_VALUE} bytes")),
            None => Ok(Self { service: config.service.clone(), others: config.labels.clone() }),
        }
    }
}

/// A gzipped body for each kind of profile that the window has any samples of.
pub(super) fn bodies(window: &Summary, labels: &SeriesLabels) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    KINDS.into_iter().filter_map(|(name, view)| {
        let table =
            Some(Table::new(window, view)).filter(|table| !table.as_ref().is_ok_and(|table| table.len() == 0))?;
        let program = window.stacks.libraries.iter().find(|library| library.is_main_program);
        let service =
            labels.service.as_ref().or(program.map(|program| &program.name)).map_or("unknown_service", |it| it);
        // Without `__delta__`, an older store takes allocations for running totals, and subtracts them.
        let ours = [("__name__", name), ("__delta__", "false"), (SERVICE_NAME, service)];
        let all = ours.into_iter().chain(labels.others.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        Some(table.and_then(within_limits).and_then(|pprof| body(all, &pprof)))
    })
}

fn within_limits(mut table: Table) -> io::Result<Vec<u8>> {
    let mut most_samples = MOST_SAMPLES;
    loop {
        let mut pprof = Vec::new();
        table.shrink_to(most_samples, MOST_LOCATIONS);
        table.write(&[], &mut pprof)?;
        if pprof.len() <= MOST_BYTES || most_samples == 1 {
            return Ok(pprof);
        }
        most_samples = (table.len() * MOST_BYTES / pprof.len() * 3 / 4).max(1);
    }
}

fn body<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>, pprof: &[u8]) -> io::Result<Vec<u8>> {
    // A label has a name and a value, and a sample has a profile and an id, in fields 1 and 2.
    let pair = |first: &[u8], second: &[u8]| Message::default().bytes(1, first).bytes(2, second).0;
    let mut series = Message::default();
    labels.for_each(|(name, value)| series.push(1, &pair(name.as_bytes(), value.as_bytes())));
    series.push(2, &pair(pprof, uuid::Uuid::new_v4().to_string().as_bytes()));
    gzip(Vec::new(), |out| out.write_all(&Message::default().bytes(1, &series.0).0))
}
