//! How many instructions an event takes. Unlike times, these counts are the same on every host.
//!
//! The program runs itself under callgrind twice for each event, with loops of two lengths. The difference is free of
//! all that happens only once, and includes the loop and the changes of chunk.

use std::hint::black_box;
use std::process::Command;

use profiler::{Config, Sampling, marker, span};

const EVENTS: u64 = 1_000_000;

/// Records that many events.
type Loop = fn(u64);

const CASES: [(&str, Loop); 6] = [
    ("`marker!`", |count| (0..count).for_each(|_| marker!("marker"))),
    ("`span!`", |count| (0..count).for_each(|_| drop(span!("span")))),
    ("`marker!` with two integers and 16 bytes", |count| {
        let (rows, id, text) = fields();
        (0..count).for_each(|_| marker!("fields", rows, id, text));
    }),
    ("`span!` with two integers and 16 bytes", |count| {
        let (rows, id, text) = fields();
        (0..count).for_each(|_| drop(span!("fields", rows, id, text)));
    }),
    ("`marker!` with a float, a flag and a duration", |count| {
        let (share, is_hit, waited) = black_box((0.25, true, std::time::Duration::from_micros(1500)));
        (0..count).for_each(|_| marker!("fields", share, is_hit, waited));
    }),
    ("`marker!` with a repeated stack", |count| (0..count).for_each(|_| marker!("stack", stack: true))),
];

fn fields() -> (u64, u64, &'static str) {
    black_box((42, 1_000_000, "sixteen bytes..."))
}

fn main() {
    if let Ok(case) = std::env::var("CASE") {
        let (index, count) = case.split_once(' ').expect("`CASE` is an index and a count");
        return record(CASES[index.parse::<usize>().expect("no index")].1, count.parse().expect("no count"));
    }
    println!("| Event | Instructions |\n|---|--:|");
    for (index, (name, _)) in CASES.iter().enumerate() {
        let difference = instructions(index, 2 * EVENTS) - instructions(index, EVENTS);
        println!("| {name} | {:.1} |", difference as f64 / EVENTS as f64);
    }
}

fn record(events: Loop, count: u64) {
    // Under callgrind, samples would come far more often than they do for as many instructions.
    profiler::start(Config::default().sampling(Sampling::Off)).expect("cannot start");
    counted(events, count);
    let profile = profiler::stop().expect("cannot stop");
    assert_eq!((profile.stats().recorded(), profile.stats().dropped()), (count, 0));
}

/// Callgrind counts only what runs in here.
#[inline(never)]
fn counted(events: Loop, count: u64) {
    events(count);
    black_box(());
}

fn instructions(case: usize, count: u64) -> u64 {
    let counts = tempfile::NamedTempFile::new().expect("cannot make a file");
    let status = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--toggle-collect=instructions::counted"])
        .arg(format!("--callgrind-out-file={}", counts.path().display()))
        .arg(std::env::current_exe().expect("no path to this program"))
        .env("CASE", format!("{case} {count}"))
        .status();
    assert!(status.expect("cannot run valgrind").success());
    let counts = std::fs::read_to_string(counts).expect("cannot read the counts");
    counts.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).expect("no summary")
}
