//! The command refuses a file with a reason, or gives a result that adds up and that it can read again.

mod file;

use std::cell::RefCell;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use profiler::__cli::Arguments;
use serde_json::Value;

use super::capture::{capture, memory_file, printable};
use super::input::{Input, noise};
use super::recording;

pub use file::SMALL;

pub const TIMES: &str = "report FILE --json --time wall --limit 1000000";

/// `FILE` stands for the input, and `SMALL` for a sound profile.
const CALLS: [&str; 19] = [
    TIMES,
    "report FILE --sort total --min-percent 0",
    "report FILE --by thread --time off-cpu --thread r -n 1",
    "report FILE --by cpu",
    "report FILE --slowest query",
    "report FILE --slowest Scheduling --json",
    "report FILE --annotate outer",
    "report FILE --annotate inner --time wall --json",
    "diff FILE FILE --fail-above 0% --json",
    "diff SMALL FILE --fail-above 5% --time wall",
    "merge FILE -o -",
    "merge FILE FILE -o -",
    "merge SMALL FILE -o -",
    "scrub FILE -o -",
    "convert FILE --to folded --threads --time wall",
    "convert FILE --to pprof -o -",
    "explain FILE query --full",
    "explain FILE query --tail",
    "explain FILE query --json",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let bases = [&[0][..], &[6], &[&[file::VERBATIM], SMALL.as_bytes()].concat()];
    let unchanged = (0..CALLS.len() as u8).flat_map(|call| bases.map(|base| [&[call], base].concat()));
    unchanged.chain(noise(100, 40)).collect()
}

/// Returns whether the call succeeded.
pub fn check(input: &[u8]) -> bool {
    let input = &mut Input(input);
    check_call(input.pick(&CALLS), &file::make(input)).is_ok()
}

/// Returns what the call printed, or why it failed.
pub fn check_call(call: &str, file: &[u8]) -> Result<Vec<u8>, String> {
    if call.contains("--annotate") && !names_no_binary(file) {
        return Err("not tried".into());
    }
    let (result, out) = run(call, file);
    assert!(out.len() < 256 * file.len() + (1 << 20), "{} bytes of output", out.len());
    let writes_profile = call.starts_with("merge") || call.starts_with("scrub");
    if !writes_profile && !call.contains("pprof") {
        printable(&out);
    }
    if let Err(error) = result {
        let message = format!("{error:#}");
        assert!(!call.starts_with("diff FILE") || !message.contains("grew"), "it differs from itself: {message}");
        assert!(error.root_cause().to_string().len() > 8, "no cause: {message}");
        return Err(message);
    }
    if writes_profile {
        check_rewritten(call, file, &out);
    } else if call == TIMES {
        total_ms(&out);
    } else if call.contains("--json") {
        serde_json::from_slice::<Value>(&out).unwrap();
    }
    Ok(out)
}

/// `--annotate` opens the binaries that a profile names.
fn names_no_binary(file: &[u8]) -> bool {
    let Ok(tree) = serde_json::from_slice::<Value>(file) else { return false };
    let is_missing = |lib: &Value| lib["path"] == "/small" && lib["debugPath"] == "/small" && lib["codeId"].is_null();
    tree["libs"].as_array().is_some_and(|libs| libs.iter().all(is_missing))
}

fn run(call: &str, file: &[u8]) -> (Result<()>, Vec<u8>) {
    thread_local! {
        // Building it takes longer than most calls.
        static PARSER: RefCell<clap::Command> = RefCell::new(Arguments::command());
    }
    let files = [file, SMALL.as_bytes()].map(|bytes| {
        let mut file = memory_file();
        file.write_all(bytes).unwrap();
        file
    });
    let [file, small] = files.each_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
    let line = format!("profiler {call} --max-size 16MiB").replace("FILE", &file).replace("SMALL", &small);
    let matches = PARSER.with_borrow_mut(|parser| parser.try_get_matches_from_mut(line.split(' '))).unwrap();
    capture(libc::STDOUT_FILENO, || Arguments::from_arg_matches(&matches).unwrap().run(Err("none are built")).map(drop))
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-9 * expected.abs().max(1.0), "{found} instead of {expected}");
}

/// The total of a report, which its parts must add up to.
fn total_ms(report: &[u8]) -> f64 {
    let report: Value = serde_json::from_slice(report).unwrap();
    let ms = |value: &Value| value.as_f64().filter(|ms| *ms >= 0.0).unwrap_or_else(|| panic!("a time of {value}"));
    let total = ms(&report["total_ms"]);
    assert_near(["cpu_ms", "blocked_ms", "waiting_for_cpu_ms"].iter().map(|key| ms(&report[key])).sum(), total);
    assert_near(report["functions"].as_array().unwrap().iter().map(|one| ms(&one["self_ms"])).sum(), total);
    ms(&report["duration_ms"]);
    for marker in report["markers"].as_array().unwrap().iter().filter(|marker| !marker["p50_ms"].is_null()) {
        assert!(["p50_ms", "p99_ms", "max_ms", "total_ms"].map(|key| ms(&marker[key])).is_sorted(), "{marker}");
    }
    total
}

fn check_rewritten(call: &str, file: &[u8], rewritten: &[u8]) {
    let total = |file: &[u8]| match run(TIMES, file) {
        (Ok(()), report) => total_ms(&report),
        (Err(error), _) => panic!("`{call}` wrote what cannot be read: {error:#}"),
    };
    let small = if call.contains("SMALL") { total(SMALL.as_bytes()) } else { 0.0 };
    assert_near(total(rewritten), call.matches("FILE").count() as f64 * total(file) + small);
    if let Err(fault) = support::validate::file(rewritten) {
        assert!(support::validate::file(file).is_err(), "`{call}` made a valid profile invalid: {fault}");
    }
}
