//! The faults that fuzzing has found, each as the simplest input that shows it.

use std::cell::Cell;
use std::fmt;

use profiler::{Config, Sampling, Stats, marker, span};
use serde_json::{Value, json};
use support::Child;

use crate::checks::api::step::{BURST, MARKER};
use crate::checks::command::{SMALL, TIMES, check_call};
use crate::checks::recording::pieces::{CHUNK, HEADER_WORD, RECORD, SNAPSHOT, piece};
use crate::checks::{api, recording, variables};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        an_open_span_lies_within_the_profile_whatever_the_clock_did,
        samples_and_pauses_lie_within_it_too,
        a_slice_does_not_bring_back_a_name_that_its_thread_has_changed,
        times_that_cannot_be_added_up_are_refused,
        a_marker_that_ends_before_it_starts_takes_no_time,
        an_amount_beyond_64_bits_is_refused,
        an_amount_beyond_64_bits_is_not_suggested,
        only_wanted_events_count_as_too_deep,
        a_field_that_comes_too_deep_is_counted,
        a_counters_total_includes_its_overwritten_points,
    ]
}

fn an_open_span_lies_within_the_profile_whatever_the_clock_did() {
    // This tick counts as before the start.
    assert!(recording::check(&[recording::only_blobs(), piece(SNAPSHOT, &[&u64::MAX.to_le_bytes()])].concat()));
}

fn samples_and_pauses_lie_within_it_too() {
    const START: u64 = 1 << 40;
    let word = |index: u8, ticks: u64| piece(HEADER_WORD, &[&[index], &ticks.to_le_bytes()]);
    // A note of a running thread, on CPU 0 for 100 ns.
    let sample_at = |ticks: u64| {
        let chunk = piece(CHUNK, &[&ticks.to_le_bytes(), &[1; 16], &[0]]);
        [chunk, piece(RECORD, &[&[4, 4, 0, 0], &[0; 4], &[0x10, 0x11, 100]])].concat()
    };
    for (rest, until) in [
        (sample_at(2 * START), u64::MAX),
        (sample_at(START / 2), 2 * START),
        ([sample_at(START), word(9, 3 * START)].concat(), 2 * START),
    ] {
        assert!(recording::check(&[word(5, START), rest, piece(SNAPSHOT, &[&until.to_le_bytes()])].concat()));
    }
}

fn a_slice_does_not_bring_back_a_name_that_its_thread_has_changed() {
    let thread = |serial: u8, name: &str| {
        [&[serial, 0, 0, 0, serial, 0, 0, 0][..], &[0; 8], &[name.len() as u8], name.as_bytes()].concat()
    };
    // A slice of thread 7 that has lasted for 200 ticks, and ends that long after the record before it.
    let slice = |name| piece(RECORD, &[&[4, 5, 0, 0], &[200, 0, 0, 0], &[0x37], &thread(7, name), &[0x11, 200]]);
    let names = |slices: &[&'static str]| {
        let samplers = piece(CHUNK, &[&100_u64.to_le_bytes(), &thread(8, "sampler")]);
        let own = piece(CHUNK, &[&200_u64.to_le_bytes(), &thread(7, "worker")]);
        let input = [samplers, slices.iter().flat_map(|name| slice(name)).collect(), own].concat();
        let profile: Value = serde_json::from_slice(&recording::export(&input).unwrap().1).unwrap();
        profile["threads"][1]["name"].clone()
    };
    assert_eq!([names(&["parent", "parent"]), names(&["parent", "renamed"])], ["worker", "renamed"]);
}

fn small_with(edits: &[(&str, Value)]) -> Vec<u8> {
    let mut profile: Value = serde_json::from_str(SMALL).unwrap();
    for (pointer, value) in edits {
        *profile.pointer_mut(pointer).unwrap() = value.clone();
    }
    profile.to_string().into()
}

fn times_that_cannot_be_added_up_are_refused() {
    for (pointer, number, cause) in [
        ("/meta/interval", f64::MAX, "meta.interval is out of range"),
        ("/meta/startTime", f64::MIN, "meta.startTime is out of range"),
        ("/meta/profilingEndTime", f64::MAX, "meta has the time"),
        ("/meta/profilingEndTime", -1.0, "before its start"),
        ("/threads/0/samples/weight/1", -1.0, "a sample weighs -1.0 ms"),
        ("/threads/0/samples/weight/1", f64::MAX, "a sample weighs"),
        ("/threads/0/markers/startTime/0", f64::MIN, "markers has the time"),
        ("/threads/1/samples/timeDeltas/0", f64::MAX, "samples has the time"),
        ("/threads/1/unregisterTime", f64::MAX, "unregisterTime has the time"),
    ] {
        let refusal = check_call(TIMES, &small_with(&[(pointer, json!(number))])).unwrap_err();
        assert!(refusal.contains(cause), "{pointer}: {refusal}");
    }
}

fn a_marker_that_ends_before_it_starts_takes_no_time() {
    let whole = [("/threads/0/markers/endTime/0", json!(1))];
    let in_two_rows = [
        ("/threads/0/markers/name", json!([4, 4])),
        ("/threads/0/markers/phase", json!([2, 3])),
        ("/threads/0/markers/endTime", json!([null, 1])),
    ];
    for edits in [&whole[..], &in_two_rows] {
        let report: Value = serde_json::from_slice(&check_call(TIMES, &small_with(edits)).unwrap()).unwrap();
        assert_eq!((&report["markers"][0]["name"], &report["markers"][0]["total_ms"]), (&json!("query"), &json!(0.0)));
    }
}

fn an_amount_beyond_64_bits_is_refused() {
    let child = Child::scenario(|| assert!(!profiler::start_from_env().unwrap()));
    let ending = child.env("PROFILER_MAX_AGE", "6000000h").env("PROFILER_CAPACITY", "20000000000G").spawn().wait();
    assert_eq!(ending.stderr.matches("is ignored: it is too large").count(), 2, "{ending}");
}

fn an_amount_beyond_64_bits_is_not_suggested() {
    assert!(!variables::check_any(b"4040404040440 sek"));
}

/// Runs `work` where an event finds no lane, and stops the recording.
fn too_deep(work: impl FnOnce()) -> Stats {
    fn nest(depth: usize, work: &dyn Fn()) {
        let inner = fmt::from_fn(|_| {
            if depth == 1 {
                work()
            } else {
                nest(depth - 1, work)
            }
            Ok(())
        });
        marker!("outer", inner = %inner);
    }
    let work = Cell::new(Some(work));
    nest(5, &|| work.take().unwrap()());
    profiler::stop().unwrap().stats().clone()
}

fn start() {
    profiler::start(Config::default().sampling(Sampling::Off).exclude_categories(["Verbose"])).unwrap();
}

fn only_wanted_events_count_as_too_deep() {
    start();
    let stale = span!("of the first recording");
    drop(profiler::stop().unwrap());
    start();
    let stats = too_deep(|| {
        drop(stale);
        marker!("unwanted", category: "Verbose");
        marker!("wanted");
    });
    assert_eq!((stats.kept(), stats.dropped()), (5, 1));
}

fn a_field_that_comes_too_deep_is_counted() {
    start();
    let span = span!("query");
    let stats = too_deep(|| span.record("rows", 42));
    assert_eq!((stats.cut_fields(), stats.dropped()), (1, 0));
}

fn a_counters_total_includes_its_overwritten_points() {
    let start_with_small_buffer = [2, 0, 0, 0, 0];
    let add_to_counter = |amount: u8| [MARKER, 8, amount];
    // This writes 39 texts of 4 KB.
    let go_round_the_buffer = [BURST, 39, 0, 6, 0];
    let steps: [&[u8]; 4] = [&start_with_small_buffer, &add_to_counter(5), &go_round_the_buffer, &add_to_counter(7)];
    assert!(api::check(&steps.concat()));
}
