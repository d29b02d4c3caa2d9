//! What a saved profile means is written as data: it does not depend on names, and it survives the viewer.

use std::hint::black_box;
use std::time::Duration;
use std::{fs, thread};

use profiler::{Config, gauge, marker, span};
use serde_json::{Value, json};
use support::{ProfileFile, Viewer};

use crate::open::Served;
use crate::{columns, json, profiler, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        names_that_look_like_ours_mean_nothing,
        meanings_survive_a_change_of_all_display_text,
        a_profile_that_the_viewer_has_saved_reads_the_same,
        published_sources_have_paths_that_the_viewer_can_fetch,
    ]
}

/// Saves `p.json`, with a panic, a wait, a loss, a gauge and a name made at run time.
fn record() {
    profiler::start(Config::default().output("p.json")).unwrap();
    let secret = black_box("private").to_uppercase();
    marker!(secret.as_str(), stack: true, long = "x".repeat(5000).as_str());
    gauge!("depth", 3);
    thread::spawn(|| panic!("on purpose")).join().unwrap_err();
    while profiler::snapshot().unwrap().stats().samples() < 20 {
        let _request = span!("request");
        (0..200_000).for_each(|step| _ = black_box(step));
        thread::sleep(Duration::from_millis(5));
    }
    drop(profiler::stop().unwrap());
}

fn names_that_look_like_ours_mean_nothing() {
    profiler::start(Config::default()).unwrap();
    marker!("Panic", category: "Profiler");
    marker!("On CPU", category: "Profiler");
    while profiler::snapshot().unwrap().stats().samples() < 20 {
        let _span = span!("[stack cut: not really]");
        (0..500_000).for_each(|step| _ = black_box(step));
    }
    profiler::stop().unwrap().save("p.json").unwrap();
    let report = json("report p.json --sort total --limit 1000");
    assert!(report["functions"].to_string().contains("not really"), "{report:#}");
    assert_eq!((&report["failures"], &report["cut_stacks_ms"]), (&json!([]), &json!(0.0)));
    assert!(columns(&report["markers"], &["name", "count"]).as_array().unwrap().contains(&json!(["On CPU", 1])));
}

fn meanings_survive_a_change_of_all_display_text() {
    record();
    let mut changed = fs::read_to_string("p.json").unwrap();
    for name in ["[blocked]", "Fields cut", "Samples kept", "\"Panic\"", "\"On CPU\"", "dyn#", "gauge#"] {
        assert!(changed.contains(name), "{name}");
        changed = changed.replace(name, &name.replace(char::is_alphabetic, "z"));
    }
    fs::write("changed.json", changed).unwrap();
    let [before, after] = ["p.json", "changed.json"].map(|file| json(&format!("report {file}")));
    assert!(before["blocked_ms"].as_f64() > Some(0.0) && before["failures"][0]["reason"] == "on purpose", "{before:#}");
    for key in ["samples", "cpu_ms", "blocked_ms", "failures", "waits", "gauges"] {
        assert_eq!(before[key], after[key], "{key}");
    }
    assert_eq!(columns(&before["losses"], &["value"]), columns(&after["losses"], &["value"]));
    assert_eq!(before["losses"][0]["label"], "Fields cut");
    assert_eq!(json("report p.json --by cpu"), json("report changed.json --by cpu"));
    text("scrub changed.json -o clean.json");
    assert!(!fs::read_to_string("clean.json").unwrap().contains("PRIVATE"));
}

fn a_profile_that_the_viewer_has_saved_reads_the_same() {
    record();
    Viewer::upgrade("p.json", 75, "saved.json");
    assert!(fs::read_to_string("saved.json").unwrap().contains(r#""preprocessedProfileVersion":75"#));
    for call in ["report --time wall --json", "report --slowest PRIVATE --json", "convert --to folded --time wall"] {
        assert_eq!(text(&format!("{call} saved.json")), text(&format!("{call} p.json")), "{call}");
    }
    for command in ["merge", "scrub"] {
        let [ours, saved] = ["p.json", "saved.json"].map(|file| {
            text(&format!("{command} {file} -o out.json"));
            let rewritten = ProfileFile::read("out.json");
            let markers = rewritten.all_markers().map(|marker| (&marker.name, &marker.data, &marker.stack[..]));
            let samples = rewritten.threads.iter().flat_map(|thread| &thread.samples).map(|sample| &sample.stack[..]);
            format!("{:?} {:?}", Vec::from_iter(markers), Vec::from_iter(samples))
        });
        assert!(ours == saved, "{command}");
    }
}

fn published_sources_have_paths_that_the_viewer_can_fetch() {
    profiler::start(Config::default()).unwrap();
    fastrand::Rng::new().choose_multiple(std::iter::once_with(|| marker!("called back", stack: true)), 1);
    profiler::stop().unwrap().save("p.json").unwrap();
    let file = ProfileFile::read("p.json");
    let stack = &file.marker("called back").stack;
    let frame_of = |function: &str| stack.iter().find(|frame| frame.function.contains(function)).unwrap();

    let in_std = frame_of("std::rt::lang_start").file.as_deref().unwrap();
    let commit = in_std.strip_prefix("git:github.com/rust-lang/rust:library/std/src/rt.rs:");
    assert_eq!(commit.map(str::len), Some(40), "{in_std}");
    let in_crate = frame_of("choose_multiple");
    let path = in_crate.file.as_deref().unwrap();
    assert!(path.starts_with("cargo:") && path.contains(":fastrand-2.") && path.ends_with(":src/lib.rs"), "{path}");
    assert!(stack[0].file.as_deref().unwrap().ends_with("tests/cli/meanings.rs"));

    // On this computer, the source still comes from its disk.
    let (library, offset) = (&file.json["libs"][0], format!("{:#x}", in_crate.address.unwrap()));
    let request = json!({ "debugName": library["debugName"], "debugId": library["breakpadId"], "moduleOffset": offset, "file": path });
    let answer: Value = Served::start(profiler("open p.json")).call("source/v1", request);
    assert!(answer["source"].as_str().is_some_and(|source| source.contains("fn choose_multiple")), "{answer}");
    text("scrub p.json -o clean.json");
    assert!(
        ProfileFile::read("clean.json").marker("called back").stack.iter().any(|one| one.file.as_deref() == Some(path))
    );
}
