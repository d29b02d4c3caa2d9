//! A program that links the crate is recorded once, with its markers, whatever it does with the control API.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::{fs, io};

use flate2::read::GzDecoder;
use profiler::{Allocator, Config, Error, Profile, marker, span};

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        one_that_never_starts,
        one_that_starts_and_stops_keeps_its_own_profiles,
        its_own_recording_file_and_output,
        one_of_the_last_release_that_starts,
    ]
}

pub const AS_PROGRAM: &str = "--recorded-program";

#[inline(never)]
fn work(step: u32) {
    let _span = span!("working");
    marker!("step", step);
    let cpu_ms = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec * 1000 + time.tv_nsec / 1_000_000
    };
    let end = cpu_ms() + 80;
    while cpu_ms() < end {
        (0..10_000).for_each(|n| _ = black_box(n));
    }
}

#[inline(never)]
fn leak_through_allocator() {
    static ALLOCATOR: Allocator = Allocator::new(System);
    for _ in 0..512 {
        // SAFETY: the size is not 0.
        black_box(unsafe { ALLOCATOR.alloc(Layout::new::<[u8; 128 << 10]>()) });
    }
}

pub fn program(role: &str) {
    let assert_stopped = || {
        assert!(!profiler::is_running() && profiler::status().interval().is_none());
        assert!(matches!((profiler::stop(), profiler::pause()), (Err(Error::NotRunning), Err(Error::NotRunning))));
    };
    assert_stopped();
    work(0);
    match role {
        "never" => {}
        "twice" => {
            let _states = profiler::on_state_change(|state| println!("{state:?}"));
            assert!(profiler::start(Config::default().output("no/folder.json")).is_err());
            for step in [1, 3] {
                profiler::start(Config::default()).unwrap();
                work(step);
                profiler::stop().unwrap().save(format!("own-{step}.json")).unwrap();
                assert_stopped();
                work(step + 1);
            }
        }
        "allocator" => leak_through_allocator(),
        folder => {
            let config = Config::default().output("own.json").recording_file(format!("{folder}/own.rec"));
            profiler::start(config.with_env().capacity(4 << 20)).unwrap();
            work(1);
        }
    }
}

pub fn record_program(options: &str, role: &str) -> Ending {
    let ending = record(options).args([env::current_exe().unwrap()]).args([AS_PROGRAM, role]).run();
    ending.assert_success();
    ending
}

fn steps(profile: &ProfileFile) -> Vec<u64> {
    profile.markers("step").iter().map(|step| step.data["step"].as_u64().unwrap()).collect()
}

/// Asserts that one thread has that many steps, and the samples of each once.
#[track_caller]
fn assert_steps(count: u64) {
    let profile = profile();
    assert_eq!((steps(&profile), profile.main_thread().markers("step").len()), ((0..count).collect(), count as usize));
    assert_cpu_time(&profile, "working", 80.0 * count as f64);
}

fn one_that_never_starts() {
    record_program("", "never");
    assert_steps(1);
}

fn one_that_starts_and_stops_keeps_its_own_profiles() {
    assert_eq!(record_program("", "twice").stdout, "Started\nStopping\nStarted\nStopping\n");
    assert_steps(5);
    for step in [1, 3] {
        assert_eq!(steps(&ProfileFile::read(format!("own-{step}.json"))), [step]);
    }
    support::Viewer::load(OUTPUT);
}

fn its_own_recording_file_and_output() {
    // A file on another file system cannot be linked to.
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    for folder in [".", elsewhere.path().to_str().unwrap()] {
        record_program("", folder);
        assert_steps(2);
        assert_eq!(steps(&ProfileFile::read("own.json")), [1]);
        assert!(!Path::new(folder).join("own.rec").exists());
    }
}

fn one_of_the_last_release_that_starts() {
    let fixture = fs::File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.rec.gz")).unwrap();
    io::copy(&mut GzDecoder::new(fixture), &mut fs::File::create("stored.rec").unwrap()).unwrap();
    Profile::recover("stored.rec").unwrap().save("stored.json").unwrap();
    compile("last_release");
    record("./last_release").run().assert_success();
    let names = |profile: ProfileFile| {
        let events = profile.all_markers().filter(|marker| marker.category != "Profiler");
        std::collections::BTreeSet::from_iter(events.map(|marker| marker.name.clone()))
    };
    let stored = names(ProfileFile::read("stored.json"));
    assert!(stored.len() > 5 && names(profile()).is_superset(&stored));
}
