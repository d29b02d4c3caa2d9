//! `profiler merge`, `scrub` and `symbolicate`

use std::fs;

use serde_json::{Value, json};
use support::{ProfileFile, Viewer};

use crate::fixture::{Fixture, server};
use crate::{fails, json, native, shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        merge_puts_processes_on_one_timeline,
        merge_keeps_times_across_sampling_intervals,
        scrub_leaves_no_secret,
        files_are_written_as_the_library_writes_them,
        an_older_file_is_made_safe_to_upload,
        symbolicate_adds_names_lines_and_inlined_frames,
        symbolicate_refuses_another_build,
    ]
}

fn files_are_written_as_the_library_writes_them() {
    server().save("a.json");
    assert_eq!(
        shell("touch X.JSON.GZ; chmod 600 X.JSON.GZ; $PROFILER scrub a.json -o X.JSON.GZ; stat -c %a X.JSON.GZ"),
        "600\n"
    );
    assert!(fs::read("X.JSON.GZ").unwrap().starts_with(&[0x1f, 0x8b]));
    assert!(shell("echo old >log; $PROFILER scrub a.json -o /dev/stdout >>log; cat log").starts_with("old\n{"));
}

fn merge_puts_processes_on_one_timeline() {
    server().save("a.json");
    // The same pid, tid and schema name as in the first, and other indexes for everything.
    let mut other = Fixture::new();
    other.json["meta"]["startTime"] = 750.into();
    other.json["meta"]["markerSchema"] = json!([]);
    other.json["meta"]["categories"][1]["name"] = "Net".into();
    other.json["threads"][0]["name"] = "client".into();
    other.schema("Query", &[("rows", "unique-string"), ("emitter", "tid")]).sample("send|parse", 5.0);
    let cause = json!({ "stack": other.stack("send|ask"), "time": 1, "tid": 7 });
    let data = json!({ "type": "Query", "rows": other.string("many"), "emitter": 7, "cause": cause });
    other.marker("ask", 1, (1.0, 3.0), data).extra("Recording", "Events dropped", 3.into()).save("b.json");

    text("merge a.json b.json");
    let merged = ProfileFile::read("merged.json.gz");
    let (ask, query) = (merged.marker("ask"), merged.markers("query")[0]);
    assert_eq!((ask.start, ask.end, query.start, query.cause["time"].as_f64()), (1.0, 3.0, 255.0, Some(255.0)));
    assert_eq!((ask.category.as_str(), query.category.as_str()), ("Net", "IO"));
    assert_eq!((ask.stack.names(), query.stack.names()), (vec!["ask", "send"], vec!["query", "run"]));
    assert_eq!((&ask.data, &query.data["table"]), (&json!({ "rows": "many", "emitter": "7.2" }), &json!("users")));
    assert_eq!(merged.thread("client").tid, "7.2");
    assert_eq!(merged.thread("worker").samples[1].time, 251.0);
    assert_eq!(merged.counters[0].changes[1], (253.0, 5.0));
    assert_eq!(
        (&merged.json["meta"]["startTime"], &merged.json["meta"]["profilingEndTime"]),
        (&json!(750.0), &json!(1250))
    );
    assert!(text("report merged.json.gz").contains("Events dropped (small 7.2): 3"));

    let viewer = Viewer::load("merged.json.gz");
    assert_eq!(viewer.stack(&viewer.markers(&viewer.thread("client"))[0]), ["ask", "send"]);
}

fn merge_keeps_times_across_sampling_intervals() {
    for (path, interval) in [("fast.json", 1), ("slow.json", 10)] {
        let mut fixture = Fixture::new();
        fixture.json["meta"]["interval"] = interval.into();
        fixture.json["threads"][0]["samples"]["weightType"] = "samples".into();
        fixture.sample("work", 2.0).save(path);
    }
    text("merge fast.json slow.json -o both.json");
    assert_eq!(json("report both.json")["cpu_ms"], 22.0);
}

fn scrub_leaves_no_secret() {
    let mut fixture = server();
    let fields = ["sanitized-string", "file-path", "url", "string", "unique-string", "list", "integer", "flow-id"];
    fixture.schema("All", &fields.map(|format| (format, format))).schema("dyn1", &[]);
    let data = json!({
        "type": "All", "sanitized-string": "SECRET", "file-path": "/SECRET/a", "url": "https://SECRET.invalid/",
        "string": "SECRET", "unique-string": fixture.string("SECRET interned"), "list": ["SECRET", 1],
        "integer": "18446744073709551615", "flow-id": fixture.string("00000000000000a1"),
    });
    fixture.thread("SECRET thread").marker("request", 1, (1.0, 2.0), data);
    fixture.marker("SECRET name", 1, (1.0, 4.0), json!({ "type": "dyn1" }));
    fixture.sample("{request}|{SECRET name}|{SECRET without marker}|work", 1.0).in_file("/SECRET/work.rs", "SECRET", 3);
    fixture.extra("Warnings", "Symbols", "/SECRET/app is stripped".into()).string("SECRET unused");
    let profile = &mut fixture.json;
    profile["meta"]["arguments"] = "app --password SECRET".into();
    profile["meta"]["markerSchema"][1]["description"] = "/SECRET/main.rs:3".into();
    profile["threads"][0]["processName"] = "SECRET".into();
    for pointer in ["/libs/0/path", "/libs/0/debugPath", "/counters/0/name", "/counters/0/display/label"] {
        *profile.pointer_mut(pointer).unwrap() = "/SECRET/app".into();
    }
    fixture.save("p.json");

    text("scrub p.json -o clean.json");
    let clean = fs::read_to_string("clean.json").unwrap();
    assert!(!clean.contains("SECRET"), "{clean}");
    let clean = ProfileFile::read("clean.json");
    let kept = &clean.marker("request").data;
    assert_eq!((&kept["integer"], &kept["flow-id"]), (&json!("18446744073709551615"), &json!("00000000000000a1")));
    assert_eq!(clean.threads[2].samples[0].stack.names(), ["work", "[scrubbed]", "[scrubbed]", "request"]);
    let same = |report: Value| ["functions", "cpu_ms", "blocked_ms"].map(|key| report[key].clone());
    assert_eq!(same(json("report clean.json")), same(json("report p.json")));

    text("scrub p.json --keep-track-names -o named.json");
    assert_eq!(ProfileFile::read("named.json").threads[1].name, "worker");
}

/// On this channel the viewer leaves text fields out of an upload, and hidden threads too, without renumbering the rest.
fn an_older_file_is_made_safe_to_upload() {
    let mut fixture = server();
    fixture.thread("last").sample("work", 1.0);
    fixture.json["meta"]["initialVisibleThreads"] = json!([0, 2]);
    fixture.json["meta"]["initialSelectedThreads"] = json!([2]);
    fixture.save("p.json");
    for (command, expected) in [
        ("scrub p.json --keep-track-names", &["last", "worker"][..]),
        ("merge p.json p.json", &["last", "main", "last", "worker", "worker"]),
    ] {
        text(&format!("{command} -o out.json"));
        let file = ProfileFile::read("out.json");
        assert_eq!(file.json["meta"]["updateChannel"], "release", "{command}");
        assert_eq!(file.json["meta"]["initialSelectedThreads"], json!([1]), "{command}");
        assert_eq!(Vec::from_iter(file.threads[1..].iter().map(|thread| &thread.name)), expected, "{command}");
        assert!(file.threads.iter().all(|thread| thread.visible == (thread.name != "worker")), "{command}");
        for counter in file.json["counters"].as_array().unwrap() {
            let thread = &file.json["threads"][counter["mainThreadIndex"].as_u64().unwrap() as usize];
            assert!(thread["pid"] == counter["pid"] && thread["name"] == "main", "{command}");
        }
    }
}

fn symbolicate_adds_names_lines_and_inlined_frames() {
    native::build();
    shell("objcopy --only-keep-debug app app.debug; strip --strip-debug app -o names; mv app full; strip full -o app");
    text("symbolicate bare.json --binary names -o names.json");
    assert_eq!(ProfileFile::read("names.json").threads[0].samples[0].stack.names(), ["hot"]);

    text("symbolicate bare.json --binary full -o full.json");
    for (input, binary) in [
        ("bare.json", "app.debug"),
        ("names.json", "full"),
        ("full.json", "full"),
        ("full.json", "names --binary full"),
    ] {
        text(&format!("symbolicate {input} --binary {binary} -o p.json"));
        let profile = ProfileFile::read("p.json");
        let samples = &profile.threads[0].samples;
        let frames = Vec::from_iter(samples[0].stack.iter().map(|frame| (frame.function.as_str(), frame.line)));
        assert_eq!(frames, [("cube", Some(2)), ("hot", Some(6))], "{input} with {binary}");
        assert_eq!(samples[1].stack.names(), ["store", "hot"]);
        assert_eq!(profile.extra_section("Warnings"), []);
    }
}

fn symbolicate_refuses_another_build() {
    native::build();
    shell("strip app");
    fails("symbolicate bare.json --binary app", 1, "stripped too");
    fails("symbolicate bare.json --binary app.c", 1, "not a 64-bit ELF file");
    native::rebuild();
    fails("symbolicate bare.json --binary app", 1, "another build");
    assert!(!fs::exists("bare.symbolicated.json.gz").unwrap());
}
