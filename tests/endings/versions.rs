//! Recordings of every version stay readable. docs/recording-format.md says how to make the fixture of a new one.

use std::collections::BTreeSet;
use std::io::Write;
use std::{env, fs};

use flate2::Compression;
use flate2::write::GzEncoder;
use profiler::Profile;
use serde_json::json;
use support::Phase;

use crate::tools::everything::{HAS_INTEGRATIONS, fixture, fixture_path, generate};
use crate::tools::format::{Parts, VERSION};
use crate::tools::{numbers, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![each_fixture_reads_as_it_was_recorded, todays_recording_reads_like_the_fixture]
}

fn each_fixture_reads_as_it_was_recorded() {
    (1..=VERSION).for_each(|version| check(&fixture(version), true, version));
}

fn todays_recording_reads_like_the_fixture() {
    let bytes = generate();
    check(&bytes, HAS_INTEGRATIONS, VERSION);
    for folder in [env!("CARGO_MANIFEST_DIR").into(), env::temp_dir(), env::home_dir().unwrap()] {
        let folder = format!("{}/", folder.display());
        assert!(!bytes.windows(folder.len()).any(|found| found == folder.as_bytes()), "it names {folder}");
    }
    if env::var_os("WRITE_FIXTURE").is_some() && HAS_INTEGRATIONS {
        let mut gzip = GzEncoder::new(fs::File::create_new(fixture_path(VERSION)).unwrap(), Compression::best());
        gzip.write_all(&bytes).and_then(|()| gzip.try_finish()).unwrap();
    }
}

fn check(bytes: &[u8], has_integrations: bool, version: usize) {
    let items = (0x01..=0x0d)
        .chain([0x10, 0x20])
        .chain(0x30..=0x3c)
        .chain(0x40..=0x41 + u8::from(has_integrations))
        .chain((0x43..=0x45).filter(|_| version > 2))
        .map(|tag| format!("item {tag:02x}"));
    let numbered = |what, last| (1..=last).map(move |number| format!("{what} {number}"));
    let later_blobs = [7, 8, 13, 14, 15].into_iter().filter(|&blob| version > 1 && (blob != 7 || has_integrations));
    let all: BTreeSet<_> = items
        .chain(numbered("record", 3))
        .chain(numbered("note", [7, 12, 15][version - 1]))
        .chain(numbered("blob", 6))
        .chain(["blob 16".into()])
        .chain(later_blobs.chain((9..=11).filter(|_| version > 2)).map(|blob| format!("blob {blob}")))
        .collect();
    assert_eq!(all.symmetric_difference(&Parts::of(bytes).kinds).collect::<Vec<_>>(), [""; 0]);

    fs::write("stored.rec", bytes).unwrap();
    let profile = Profile::recover("stored.rec").unwrap();
    let (file, stats) = (read(&profile), profile.stats());
    assert!(stats.kept() == stats.recorded() && stats.damaged_chunks() == 0, "{stats:?}");
    assert!(stats.deferred() == 1 && stats.cut_fields() == 1, "{stats:?}");

    let data = |name| &file.marker(name).data;
    let expected = json!({"no": false, "yes": true, "single": 1.5, "double": 2.25, "zero": 0, "minus": -300});
    assert_eq!(*data("numbers"), expected);
    let expected = [u128::MAX.to_string(), i128::MIN.to_string(), u64::MAX.to_string()];
    assert_eq!(["unsigned", "signed", "largest"].map(|key| &data("wide")[key]), expected.each_ref());
    let cut = "x".repeat(4096) + "…[cut]";
    assert_eq!(*data("texts"), json!({"text": "é\"", "path": "a/b", "url": "https://example.com/", "cut": cut}));
    assert_eq!(*data("units"), json!({"size": 1024, "share": 0.5, "wait": 2.5}));
    assert_eq!(*data("closed"), json!({"n": 1, "added": 2}));
    let payload = file.marker("made at run time");
    assert!(payload.category == "IO" && payload.data["size"] == 9 && payload.field_schema("size")["label"] == "Size");
    assert!(numbers(&file.markers("step")).into_iter().eq(0..300));
    assert!(data("gauge")["value"] == 7 && file.counter("counter").total() == 6.0);
    assert_eq!(file.markers("frame").iter().filter(|frame| frame.phase == Phase::Interval).count(), 2);

    for (since, at) in [("since ticks", "at ticks"), ("since ns", "at ns")] {
        let (since, at) = (file.marker(since), file.marker(at));
        assert!(since.phase == Phase::Interval && at.phase == Phase::Instant && since.start == at.start);
    }
    let (long, open) = (file.marker("long"), file.marker("open"));
    assert!(long.end - long.start > 4400.0 && long.end <= open.start, "{long:?}");
    assert!(open.phase == Phase::Start && open.data["job"] == "unfinished");

    let (main, worker) = (file.main_thread(), file.thread("renamed"));
    let (flow, for_main) = (main.marker("flow"), main.marker("for main"));
    assert!(for_main.data["emitter"] == worker.tid && for_main.data["end_flow"] == flow.data["flow"], "{for_main:?}");
    assert!(for_main.stack.has("long") && for_main.cause["tid"] == main.tid, "{for_main:?}");
    assert!(!worker.marker("deferred").stack.is_empty() && file.marker("last").stack.has("open"));
    assert!(main.samples.iter().any(|sample| sample.stack.has("[blocked]")) && !main.markers("On CPU").is_empty());
    assert!(data("task")["polls"] == 1 && file.marker("pending").phase == Phase::Start);
    if has_integrations {
        assert!(data("Mutex wait")["holder_tid"] == main.tid && !main.allocations.is_empty());
    }
    if version > 1 {
        assert!(file.thread("parked").samples.last().unwrap().stack.has("[blocked]"));
        let doubted = main.samples.iter().filter(|sample| sample.stack.has("[running, not sampled]"));
        assert!(doubted.map(|sample| sample.weight).sum::<f64>() > 150.0);
    }
    if version > 2 {
        let waits = file.markers("task awaits");
        let of = |task| Vec::from_iter(waits.iter().filter(|wait| wait.data["task"] == task));
        assert!(of("outer").len() == 80 && of("outer").iter().all(|wait| wait.stack.has("inner")));
        assert!(of("late")[0].data["woken_on"] == main.tid && of("late")[1].phase == Phase::Start);
        assert_eq!(file.markers("inner")[0].data["@parent"], file.markers("outer")[0].data["@id"]);
    }
    assert!(!file.extra_section("Sampler").is_empty());
    assert!(profile.warnings().iter().any(|warning| warning.contains("SIGURG")));
}
