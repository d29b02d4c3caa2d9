//! Programs that are built in other ways than this test binary is.

use std::fs;

use support::{Child, ProfileFile};

use crate::tools::fixture::{self, Build, SECONDS};
use crate::tools::{names, native};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        stacks_equal_backtrace_in_debug: SECONDS => mostly_waits,
        stacks_equal_backtrace_in_debug_with_frame_pointers: SECONDS => mostly_waits,
        stacks_equal_backtrace_in_release: SECONDS => mostly_waits,
        stacks_equal_backtrace_in_release_with_frame_pointers: SECONDS => mostly_waits,
        every_macro_records_in_release: SECONDS => mostly_waits,
        without_record_the_macros_leave_no_trace: SECONDS => mostly_waits,
        without_record_there_is_no_run_time_dependency,
        the_reentrant_example_records_under_each_lock: SECONDS => mostly_waits,
    ]
}

fn stacks_equal_backtrace_in_debug() {
    assert_stacks_equal_backtrace(Build::DEBUG);
}

fn stacks_equal_backtrace_in_debug_with_frame_pointers() {
    assert_stacks_equal_backtrace(Build { frame_pointers: true, ..Build::DEBUG });
}

fn stacks_equal_backtrace_in_release() {
    assert_stacks_equal_backtrace(Build::RELEASE);
}

fn stacks_equal_backtrace_in_release_with_frame_pointers() {
    assert_stacks_equal_backtrace(Build { frame_pointers: true, ..Build::RELEASE });
}

/// The program prints a line for each marker: its case, then the callers that `backtrace::trace` saw.
fn assert_stacks_equal_backtrace(build: Build) {
    let late = native::compile("frames.c", "late", &[]);
    let ending = Child::program(build.artifact("stacks")).args([late]).run();
    let file = ProfileFile::read(ending.assert_success().dir().join("p.json"));
    let (markers, lines) = (file.markers("probe"), ending.stdout.lines().collect::<Vec<_>>());
    assert!(markers.len() == lines.len() && lines.len() > 1000, "{} markers, {} traces", markers.len(), lines.len());

    for (n, (marker, line)) in markers.iter().zip(lines).enumerate() {
        let (case, callers) = line.split_once(": ").unwrap();
        let stack = &marker.stack;
        assert!(stack[0].is("probe") && stack[0].inline_depth == 0 && !stack.is_cut(), "{case}, {n}: {stack:?}");
        let native =
            stack[1..].iter().filter(|frame| frame.inline_depth == 0 && frame.address.is_some() && frame.lib.is_some());
        let found: Vec<_> =
            native.map(|frame| format!("{}+{:x}", frame.lib.as_ref().unwrap(), frame.address.unwrap())).collect();
        let expected: Vec<_> = callers.split(' ').filter(|caller| !caller.starts_with("nowhere")).collect();
        let same = |(found, expected): (&String, &&str)| expected.split('|').any(|allowed| allowed == found);
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(same),
            "{case}, marker {n}:\n   found {found:?}\nexpected {expected:?}\n{stack:?}"
        );
    }
}

fn every_macro_records_in_release() {
    let ending = Child::program(Build::RELEASE.artifact("every-macro")).run();
    let file = ProfileFile::read(ending.assert_success().dir().join("p.json"));
    let mut found = names(&file);
    found.sort_unstable();
    let expected = ["frame", "function", "gauge", "marker", "options", "payload", "scope", "span"];
    assert_eq!(found, expected.map(|name| format!("secret {name}")));
    assert_eq!(file.marker("secret marker").stack.position("every_macro"), Some(0));
    assert_eq!(ending.stdout, "evaluated\n");
}

/// The program denies warnings, so this also shows that a variable which only a macro uses counts as used.
fn without_record_the_macros_leave_no_trace() {
    let program = Build { record: false, ..Build::RELEASE }.artifact("every-macro");
    assert_eq!(Child::program(&program).run().assert_success().stdout, "");
    assert!(!fs::read(program).unwrap().windows(7).any(|bytes| bytes == b"secret "));
}

fn without_record_there_is_no_run_time_dependency() {
    let arguments = "--package marker-profiler --no-default-features --edges normal,no-proc-macro --prefix none";
    let ending = fixture::cargo("tree").args(arguments.split(' ')).run();
    let packages: Vec<_> = ending.assert_success().stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(packages, ["marker-profiler"]);
}

fn the_reentrant_example_records_under_each_lock() {
    let ending = Child::program(Build::DEBUG.artifact("reentrant")).run();
    let file = ProfileFile::read(ending.assert_success().dir().join("profile.json.gz"));
    assert_eq!(names(&file), ["under the control lock", "under the registry lock", "under the thread's lock"]);
    assert!(names(&file).iter().all(|name| file.marker(name).stack.position("application") == Some(0)));
    assert!(ending.stdout.contains("3 of 3 events were deferred"), "{ending}");
}
