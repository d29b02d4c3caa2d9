//! Profiles that other programs have written: samply's, made with its own library, and those that the viewer saves.

use std::{env, fs};

use fxprof_processed_profile::debugid::DebugId;
use fxprof_processed_profile::{
    CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, LibraryInfo, MarkerFieldFlags, MarkerFieldFormat,
    MarkerTiming, Profile, ReferenceTimestamp, SamplingInterval, StaticSchemaMarker, StaticSchemaMarkerField,
    StringHandle, Timestamp,
};
use serde_json::{Value, json};
use support::{ProfileFile, Viewer};

use crate::fixture::server;
use crate::open::Served;
use crate::{columns, json, native, profiler, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        samplys_profile_is_read_in_each_version,
        samplys_profile_merges_with_ours,
        scrub_trusts_no_name_of_another_program,
        a_missing_binary_of_an_unsymbolicated_profile_is_named,
        open_serves_any_version,
    ]
}

struct Note(StringHandle, StringHandle);

impl StaticSchemaMarker for Note {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Note";
    const DESCRIPTION: Option<&'static str> = Some("What the program said");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "text",
        label: "Text",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.1
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!()
    }
}

/// Writes `49.json` without symbols, as `samply record --save-only` does. Each of two threads runs for 6 ms in `cube`,
/// which is inlined into `hot`, and then sleeps there for 10 ms.
fn record_as_samply() {
    let (address, at) = (native::build().address_of("imul") as u32, Timestamp::from_millis_since_reference);
    let start = ReferenceTimestamp::from_millis_since_unix_epoch(1500.0);
    let mut profile = Profile::new("app", start, SamplingInterval::from_millis(2));
    let path = env::current_dir().unwrap().join("app").display().to_string();
    let library = profile.add_lib(LibraryInfo {
        name: "app".into(),
        debug_name: "app".into(),
        debug_path: path.clone(),
        path,
        debug_id: DebugId::from_breakpad(native::BREAKPAD_ID).unwrap(),
        code_id: Some(native::BUILD_ID.into()),
        arch: None,
        symbol_table: None,
    });
    let process = profile.add_process("app", 70, at(0.0));
    for (tid, name) in [(70, "app"), (71, "helper")] {
        let thread = profile.add_thread(process, tid, at(0.0), tid == 70);
        profile.set_thread_name(thread, name);
        let frames =
            [Frame::Label(profile.intern_string(name)), Frame::RelativeAddressFromInstructionPointer(library, address)];
        let (category_pair, flags) = (CategoryHandle::OTHER.into(), FrameFlags::empty());
        let stack = profile
            .intern_stack_frames(thread, frames.into_iter().map(|frame| FrameInfo { frame, category_pair, flags }));
        for time in [2.0, 4.0, 6.0] {
            profile.add_sample(thread, at(time), stack, CpuDelta::from_millis(2.0), 1);
        }
        profile.add_sample_same_stack_zero_cpu(thread, at(16.0), 5);
        let note = Note(profile.intern_string("SECRET name"), profile.intern_string(&format!("SECRET of {name}")));
        let marker = profile.add_marker(thread, MarkerTiming::Interval(at(1.0), at(f64::from(tid) - 66.0)), note);
        profile.set_marker_stack(thread, marker, stack);
    }
    let counter = profile.add_counter(process, "malloc", "Memory", "Allocated memory");
    for (time, bytes) in [(0.0, 0.0), (3.0, 4096.0), (5.0, -1024.0)] {
        profile.add_counter_sample(counter, at(time), bytes, 1);
    }
    let json = serde_json::to_value(&profile).unwrap();
    assert_eq!(json["meta"]["preprocessedProfileVersion"], 49);
    fs::write("49.json", json.to_string()).unwrap();
}

fn samplys_profile_is_read_in_each_version() {
    record_as_samply();
    // Besides samply's and the viewer's, one version for each way in which the tables have been laid out.
    let versions = [49, 56, 58, 60, 66, 70, 71, 75];
    for version in &versions[1..] {
        Viewer::upgrade("49.json", *version, &format!("{version}.json"));
    }
    for file in versions.map(|version| format!("{version}.json")) {
        let report = json(&format!("report {file}"));
        assert_eq!([&report["cpu_ms"], &report["blocked_ms"], &report["duration_ms"]], [12.0, 20.0, 15.0], "{file}");
        assert_eq!(columns(&report["functions"], &["function", "self_ms"]), json!([["cube", 12.0]]), "{file}");
        assert_eq!(columns(&report["counters"], &["name", "format", "total"]), json!([["malloc", "bytes", 3072.0]]));
        let slowest = profiler(&format!("report {file} --json --slowest")).args(["SECRET name"]).run();
        let slowest: Value = serde_json::from_str(&slowest.assert_success().stdout).unwrap();
        let expected = json!([
            [4.0, "helper (71)", { "text": "SECRET of helper" }, ["cube", "hot", "helper"]],
            [3.0, "app (70)", { "text": "SECRET of app" }, ["cube", "hot", "app"]],
        ]);
        assert_eq!(columns(&slowest["markers"], &["duration_ms", "thread", "fields", "stack"]), expected, "{file}");
    }
}

fn samplys_profile_merges_with_ours() {
    record_as_samply();
    server().save("ours.json");
    text("merge ours.json 49.json -o both.json");
    let (report, file) = (json("report both.json"), ProfileFile::read("both.json"));
    assert_eq!([&report["cpu_ms"], &report["blocked_ms"]], [112.0, 320.0]);
    let note = file.thread("helper").marker("SECRET name");
    assert_eq!((note.start, &note.data["text"]), (501.0, &json!("SECRET of helper")));
    assert_eq!(note.schema["description"], "What the program said");
    let viewer = Viewer::load("both.json");
    assert_eq!(viewer.stack(&viewer.markers(&viewer.thread("helper"))[0]), ["cube", "hot", "helper"]);
}

fn scrub_trusts_no_name_of_another_program() {
    record_as_samply();
    text("scrub 49.json -o clean.json");
    let clean = fs::read_to_string("clean.json").unwrap();
    assert!(!clean.contains("SECRET") && !clean.contains("helper"), "{clean}");
    assert_eq!(ProfileFile::read("clean.json").markers("[scrubbed]").len(), 2);
}

fn a_missing_binary_of_an_unsymbolicated_profile_is_named() {
    record_as_samply();
    fs::rename("app", "moved").unwrap();
    let report = json("report 49.json");
    assert!(report["functions"][0]["function"].as_str().unwrap().starts_with("app+0x"), "{report}");
    assert!(report["losses"][0]["value"].as_str().unwrap().contains("profiler symbolicate"), "{report}");
    text("symbolicate 49.json --binary moved -o named.json");
    let report = json("report named.json");
    assert_eq!((&report["functions"][0]["function"], &report["losses"]), (&json!("cube"), &json!([])));
}

fn open_serves_any_version() {
    record_as_samply();
    let mut future: Value = serde_json::from_str(&fs::read_to_string("49.json").unwrap()).unwrap();
    (future["meta"]["preprocessedProfileVersion"], future["threads"]) = (99.into(), "laid out anew".into());
    fs::write("99.json", future.to_string()).unwrap();
    let address = native::build().address_of("imul");
    for file in ["49.json", "99.json"] {
        let served = Served::start(profiler(&format!("open {file}")));
        assert_eq!(served.request("GET", "profile.json", "\r\n").1, fs::read_to_string(file).unwrap());
        // The viewer asks for the names that samply has left out.
        let job =
            json!({ "memoryMap": [["gone", "00"], ["app", native::BREAKPAD_ID]], "stacks": [[[1, address], [0, 1]]] });
        let result = &served.call("symbolicate/v5", json!({ "jobs": [job] }))["results"][0];
        assert_eq!(result["found_modules"], json!({ "gone/00": false, format!("app/{}", native::BREAKPAD_ID): true }));
        let [found, unknown] = [0, 1].map(|frame| &result["stacks"][0][frame]);
        assert_eq!([&found["function"], &found["inlines"][0]["function"]], ["hot", "cube"], "{result}");
        assert!([&found["line"], &found["inlines"][0]["line"]] == [6, 2] && unknown["function"].is_null(), "{result}");
    }
}
