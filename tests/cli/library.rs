//! The command on profiles that the library wrote, so that the two cannot drift apart.

use std::hint::black_box;
use std::net::Shutdown;
use std::{env, fs, thread};

use profiler::{Config, Profile, Sampling, counter, gauge, marker, span};
use serde_json::{Value, json};
use support::{Child, ProfileFile, Viewer};

use crate::open::{Served, fake_browser, wait_for_browser};
use crate::{columns, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        report_and_merge_read_it,
        a_loss_is_reported_once,
        scrub_finds_every_run_time_string,
        profile_open_serves_this_source,
        profile_open_leaves_no_signal_thread_or_child,
        samples_lead_to_a_cpu_and_an_instruction,
        samples_lead_to_their_count_and_the_programs_own_waits,
    ]
}

fn record() -> Profile {
    profiler::start(Config::default().sampling(Sampling::Off).embed_sources(true)).unwrap();
    let secret = black_box("private").to_uppercase();
    let work = || {
        for rows in 0..3 {
            let _request = span!("request", rows);
            let _named = span!(secret.as_str());
            marker!("query", stack: true, sql = secret.as_str(), shown = %secret, path = std::path::Path::new(&secret));
            gauge!(secret.as_str(), rows);
            counter!(secret.as_str(), 1);
        }
    };
    thread::scope(|scope| drop(thread::Builder::new().name(secret.clone()).spawn_scoped(scope, work).unwrap()));
    let _open = span!("still open");
    profiler::stop().unwrap()
}

fn report_and_merge_read_it() {
    record().save("p.json.gz").unwrap();
    text("merge p.json.gz p.json.gz");
    let report = json("report merged.json.gz");
    let markers = columns(&report["markers"], &["name", "count", "unfinished"]);
    for expected in [json!(["request", 6, 0]), json!(["query", 6, 0]), json!(["still open", 2, 2])] {
        assert!(markers.as_array().unwrap().contains(&expected), "{markers}");
    }
    assert_eq!(report["losses"], json!([]));
    let (original, merged) = (ProfileFile::read("p.json.gz"), ProfileFile::read("merged.json.gz"));
    assert_eq!(merged.markers("query")[1].stack.names(), original.markers("query")[0].stack.names());
    Viewer::load("merged.json.gz");
}

fn a_loss_is_reported_once() {
    profiler::start(Config::default().capacity(1 << 20)).unwrap();
    // Open spans may take only half of the buffer.
    let spans = Vec::from_iter((0..20_000).map(|_| span!("open")));
    let profile = profiler::stop().unwrap();
    profile.save("p.json").unwrap();
    let (dropped, report) = (profile.stats().dropped(), text("report p.json"));
    assert!(report.contains(&format!("Events dropped: {dropped}")) && !report.contains("were dropped"), "{report}");
    drop(spans);
}

fn scrub_finds_every_run_time_string() {
    record().save("p.json").unwrap();
    text("scrub p.json -o clean.json");
    let [original, clean] = ["p.json", "clean.json"].map(|path| fs::read_to_string(path).unwrap());
    for private in ["PRIVATE", env!("CARGO_MANIFEST_DIR"), "tests/cli", "fn record()"] {
        assert!(original.contains(private) && !clean.contains(private), "{private}");
    }
    let clean = ProfileFile::read("clean.json");
    assert!(clean.markers("query")[0].stack.has("request"));
    assert_eq!(clean.markers("request")[2].data["rows"], 2);
    Viewer::load("clean.json");
}

fn profile_open_serves_this_source() {
    let mut program = Child::scenario(|| record().open().unwrap()).env("BROWSER", fake_browser()).spawn();
    let (_, url) = wait_for_browser(&mut program);
    let served = Served::at(program, url);
    let profile = served.profile();
    let leaf = profile.markers("query")[0].stack.iter().find(|frame| frame.address.is_some()).unwrap();
    let libs = profile.json["libs"].as_array().unwrap();
    let lib = libs.iter().find(|lib| lib["name"].as_str() == leaf.lib.as_deref()).unwrap();
    let offset = format!("{:#x}", leaf.address.unwrap());
    let request = json!({ "debugName": lib["debugName"], "debugId": lib["breakpadId"], "moduleOffset": offset, "file": leaf.file });
    assert_eq!(served.call("source/v1", request)["source"], include_str!("library.rs"));
}

fn profile_open_leaves_no_signal_thread_or_child() {
    let program = Child::scenario(|| {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let profile = record();
        println!("threads: {}", fs::read_dir("/proc/self/task").unwrap().count());
        profile.open().unwrap()
    });
    let mut program = program.env("BROWSER", fake_browser()).spawn();
    let threads: usize = program.wait_for_line("threads: ").parse().unwrap();
    let (page, url) = wait_for_browser(&mut program);
    assert!(page.exists());
    let mut served = Served::at(program, url);

    // The clients are gone before the server wakes, so it writes to closed connections.
    served.server.signal(libc::SIGSTOP);
    for _ in 0..4 {
        served.send(&served.profile_request()).shutdown(Shutdown::Both).unwrap();
    }
    served.server.signal(libc::SIGCONT);
    assert_eq!(served.profile().markers("query").len(), 3);
    assert!(!page.exists() && served.count("task") <= threads);

    let id = served.server.id();
    served.server.wait_until("its children to be reaped", || (!has_children(id)).then_some(()));
    served.server.signal(libc::SIGTERM);
    assert!(served.server.wait().assert_signal(libc::SIGTERM).stderr.contains("Chrome and Firefox ask"));
}

/// Zombies count too.
fn has_children(parent: u32) -> bool {
    let line = format!("\nPPid:\t{parent}\n");
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.any(|process| fs::read_to_string(process.path().join("status")).is_ok_and(|text| text.contains(&line)))
}

#[inline(never)]
fn spin() {
    for step in 0..2_000_000 {
        black_box(step);
    }
}

fn samples_lead_to_a_cpu_and_an_instruction() {
    profiler::start(Config::default()).unwrap();
    while profiler::snapshot().unwrap().stats().samples() < 200 {
        (0..10).for_each(|_| spin());
    }
    profiler::stop().unwrap().save("p.json").unwrap();

    let has_spin = |group: &&Value| columns(&group["functions"], &["function"]).to_string().contains("library::spin");
    let by_cpu = json("report p.json --by cpu --sort total --limit 1000");
    let groups = Vec::from_iter(by_cpu["groups"].as_array().unwrap().iter().filter(has_spin));
    assert!(!groups.is_empty() && groups.iter().all(|group| group["name"] != "CPU unknown"), "{by_cpu:#}");
    let markers = &json("report p.json")["markers"];
    assert!(markers.as_array().unwrap().iter().all(|marker| marker["total_ms"].is_null()), "{markers}");

    let annotation = json("report p.json --annotate spin");
    let instructions = annotation["symbols"][0]["rows"].as_array().unwrap();
    assert!(instructions.iter().all(|row| row["text"].is_string()));
    let listed: f64 = instructions.iter().map(|row| row["total_ms"].as_f64().unwrap()).sum();
    assert!(listed > 0.0 && (listed - annotation["total_ms"].as_f64().unwrap()).abs() < 1e-6);
    assert!(text("report p.json --annotate spin").contains("black_box(step);"));
}

fn samples_lead_to_their_count_and_the_programs_own_waits() {
    #[inline(never)]
    fn nap() {
        thread::sleep(std::time::Duration::from_millis(100));
        black_box(());
    }
    let program = || {
        profiler::start(Config::default().output("p.json")).unwrap();
        // A snapshot waits for the sampler, which so finds this thread blocked in the profiler. The exit does too.
        (0..20).for_each(|_| drop(profiler::snapshot().unwrap()));
        nap();
        let snapshot = profiler::snapshot().unwrap();
        snapshot.save("snapshot.json").unwrap();
        assert_eq!(json("report snapshot.json")["samples"], snapshot.stats().samples());
    };
    let ending = Child::scenario(program).run();
    let report = json(&format!("report {}", ending.assert_success().dir().join("p.json").display()));
    assert_eq!(columns(&report["waits"], &["function"]).to_string().matches("profiler::").count(), 0, "{report:#}");
    assert!(report["waits"][0]["function"].as_str().unwrap().ends_with("::nap"), "{report:#}");
}
