//! Reading a recording when memory is short: an error rather than an abort, and no error where the profile fits.

use std::io::{self, ErrorKind};
use std::time::Duration;
use std::{fs, hint, thread};

use profiler::{Config, Error, Flow, Profile, counter, frame, gauge, marker, span};
use support::{Child, ProfileFile};

use crate::tools::{allocator, config, leaf, memory, on_thread};

const MIB: usize = 1 << 20;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        saving_gives_up_under_a_limit_on_data,
        saving_gives_up_under_a_limit_on_address_space,
        saving_gives_up_under_an_allocators_cap,
        symbols_are_not_read_without_room,
        stop_needs_no_room_for_a_copy,
        counts_need_no_room_for_an_index,
        a_snapshot_and_a_recovery_report_a_lack_of_room,
        an_exit_keeps_its_status_and_leaves_the_raw_recording,
        a_schema_for_each_event_takes_little_memory,
        a_string_for_each_event_takes_little_memory,
        a_point_for_each_event_takes_little_memory,
        a_window_copies_only_its_own_chunks,
        the_copy_of_a_window_is_never_moved,
    ]
}

#[derive(Clone, Copy)]
enum Limit {
    Data,
    AddressSpace,
    Allocator,
}

impl Limit {
    /// Lets the process take `spare` more bytes, or any number.
    fn set(self, spare: Option<usize>) {
        let (resource, usage) = match self {
            Self::Data => (libc::RLIMIT_DATA, "VmData"),
            Self::AddressSpace => (libc::RLIMIT_AS, "VmSize"),
            Self::Allocator => return allocator::cap(spare),
        };
        if cfg!(sanitized) || support::target::slowness() > 1 {
            eprintln!("a sanitizer or an emulator needs memory of its own, so the allocator is capped instead");
            return allocator::cap(spare);
        }
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        assert_eq!(unsafe { libc::getrlimit(resource, &mut limit) }, 0);
        limit.rlim_cur = spare.map_or(limit.rlim_max, |spare| memory(usage) as u64 + spare as u64);
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
    }

    fn with_spare<R>(self, spare: usize, body: impl FnOnce() -> R) -> R {
        self.set(Some(spare));
        let result = body();
        self.set(None);
        result
    }
}

#[track_caller]
fn assert_out_of_memory<T>(result: Result<T, Error>) {
    let error = io::Error::from(result.err().expect("it needed no more memory than it had"));
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
}

/// Records 16 MiB of names, which fill all the tables that the export has for them.
fn record_long_names(config: Config) {
    profiler::start(config).unwrap();
    let padding = "x".repeat(4000);
    for n in 0..4000 {
        marker!(&format!("{n}{padding}"), flow: Flow::new());
        gauge!("level", n);
        counter!("total", 1);
    }
}

/// With ever more room, the same profile is refused, and in the end written.
fn saving_gives_up_under(limit: Limit) {
    record_long_names(config());
    let profile = profiler::stop().unwrap();
    for spare in [MIB / 4, 2 * MIB, 10 * MIB, 15 * MIB] {
        assert_out_of_memory(limit.with_spare(spare, || profile.save("p.json.gz")));
        assert_eq!(fs::read_dir(".").unwrap().count(), 0, "a file was left behind");
    }
    limit.with_spare(64 * MIB, || profile.write_json(io::sink())).unwrap();
}

fn saving_gives_up_under_a_limit_on_data() {
    saving_gives_up_under(Limit::Data);
}

fn saving_gives_up_under_a_limit_on_address_space() {
    saving_gives_up_under(Limit::AddressSpace);
}

fn saving_gives_up_under_an_allocators_cap() {
    saving_gives_up_under(Limit::Allocator);
}

fn symbols_are_not_read_without_room() {
    profiler::start(config()).unwrap();
    leaf("event", 0);
    let profile = profiler::stop().unwrap();
    // That is enough for a profile without stacks, but not for mapping this program and reading its symbols.
    assert_out_of_memory(Limit::AddressSpace.with_spare(12 * MIB, || profile.write_json(io::sink())));
    let warnings = Limit::Allocator.with_spare(MIB, || profile.warnings());
    assert_eq!(warnings, profile.warnings());
}

fn stop_needs_no_room_for_a_copy() {
    record_long_names(config());
    let (profile, kept) = Limit::Data.with_spare(MIB / 2, || {
        let profile = profiler::stop().unwrap();
        let kept = profile.stats().kept();
        (profile, kept)
    });
    assert_eq!(kept, 12_000);
    // The profile outlives the next recording, can be saved by a forked child, and gives the buffer back when it is dropped.
    profiler::start(config()).unwrap();
    drop(profiler::stop().unwrap());
    // SAFETY: this process has one thread, and the child never returns.
    unsafe {
        if libc::fork() == 0 {
            libc::_exit(profile.save("p.json").is_err().into());
        }
        libc::wait(std::ptr::null_mut());
    }
    let before = memory("VmSize");
    drop(profile);
    assert!(before - memory("VmSize") > 60 << 20);
    assert_eq!(ProfileFile::read("p.json").counter("total").total(), 4000.0);
}

fn counts_need_no_room_for_an_index() {
    profiler::start(config()).unwrap();
    let _open = span!("unfinished");
    (0..1000).for_each(|_| on_thread("short", || marker!("request")));
    let profile = profiler::stop().unwrap();
    let counts = Limit::Allocator.with_spare(100 << 10, || {
        hint::black_box((format!("{profile:?}"), profile.warnings()));
        assert_out_of_memory(profile.write_json(io::sink()));
        profile.stats().clone()
    });
    assert_eq!(counts.kept(), 1001);
    assert_eq!(crate::tools::read(&profile).markers("request").len(), 1000);
    assert_eq!(*profile.stats(), counts);
}

fn a_snapshot_and_a_recovery_report_a_lack_of_room() {
    record_long_names(config().recording_file("p.rec"));
    assert_out_of_memory(Limit::Allocator.with_spare(12 * MIB, profiler::snapshot));
    assert_out_of_memory(Limit::Allocator.with_spare(12 * MIB, || Profile::recover("p.rec")));
    assert_eq!(Limit::Allocator.with_spare(48 * MIB, profiler::snapshot).unwrap().stats().kept(), 12_000);
}

fn an_exit_keeps_its_status_and_leaves_the_raw_recording() {
    let ending = Child::scenario(|| {
        record_long_names(config().output("p.json.gz"));
        Limit::Allocator.set(Some(10 * MIB));
        std::process::exit(3);
    })
    .run();
    assert!(ending.assert_code(3).stderr.contains("out of memory"), "{ending}");
    let files: Vec<_> = fs::read_dir(ending.dir()).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [recording] = &files[..] else { panic!("not just a recording: {files:?}") };
    assert_eq!(Profile::recover(recording).unwrap().stats().kept(), 12_000);
}

fn a_schema_for_each_event_takes_little_memory() {
    profiler::start(config()).unwrap();
    (0..20_000).for_each(|n| span!("request").record(&format!("key_{n}"), n));
    let profile = profiler::stop().unwrap();
    Limit::Allocator.with_spare(20 * MIB, || profile.write_json(io::sink())).unwrap();
}

fn a_string_for_each_event_takes_little_memory() {
    let name = |n: usize| format!("{}{}", n % 9000, "x".repeat(3000));
    profiler::start(Config::default()).unwrap();
    let flows = Vec::from_iter((0..12_000).map(|n| {
        let flow = Flow::new();
        marker!(&name(n), flow: flow, n);
        marker!("literal", end_flow: flow, n);
        flow
    }));
    let profile = profiler::stop().unwrap();
    profile.save("p.json").unwrap();
    let file = ProfileFile::read("p.json");
    let markers = Vec::from_iter(file.main_thread().markers.iter().filter(|marker| marker.data["n"].is_u64()));
    assert_eq!(markers.len(), 2 * flows.len());
    for (n, pair) in markers.chunks(2).enumerate() {
        assert!(
            pair[0].name == name(n) && pair[1].name == "literal" && pair[0].data["flow"] == pair[1].data["end_flow"],
            "{n}"
        );
    }
    assert!(markers.windows(3).step_by(2).all(|three| three[0].data["flow"] != three[2].data["flow"]));

    // The names alone are 26 MiB. The sampler is off, or its stacks would need memory for symbols too.
    profiler::start(config()).unwrap();
    (0..12_000).for_each(|n| marker!(&name(n)));
    let profile = profiler::stop().unwrap();
    Limit::Allocator.with_spare(24 * MIB, || profile.write_json(io::sink())).unwrap();
}

fn a_point_for_each_event_takes_little_memory() {
    profiler::start(config()).unwrap();
    (0..1_000_000).for_each(|n| counter!("sent", n % 100));
    let profile = profiler::stop().unwrap();
    // Unpacked, the points alone are 15 MiB.
    Limit::Allocator.with_spare(18 * MIB, || profile.write_json(io::sink())).unwrap();
}

fn a_window_copies_only_its_own_chunks() {
    const AGE: Duration = Duration::from_millis(500);
    let text = "x".repeat(4000);
    profiler::start(Config::default().max_age(AGE)).unwrap();
    frame!("render");
    counter!("sent", 5);
    let _open = span!("still open");
    (0..8000).for_each(|_| marker!("old", text));
    // A copy begins a second before its window.
    thread::sleep(AGE + Duration::from_millis(1100));
    // A stall ages what should be within the window too, and then the attempt shows nothing.
    let attempt = |n| {
        frame!("render");
        marker!("new", n);
        let profile = Limit::Allocator.with_spare(8 * MIB, profiler::snapshot).unwrap();
        Some((crate::tools::read(&profile), profile)).filter(|(file, _)| !file.markers("new").is_empty())
    };
    let (file, profile) = (0..).find_map(attempt).unwrap();
    assert!(file.markers("old").is_empty() && profile.stats().overwritten() >= 8002, "{profile:?}");
    assert!(file.markers("render")[0].end - file.markers("render")[0].start >= AGE.as_secs_f64() * 1e3);
    assert_eq!((file.counter("sent").total(), file.markers("still open").len()), (5.0, 1));
}

/// Each move would leave the old copy behind, resident, in the program's heap.
fn the_copy_of_a_window_is_never_moved() {
    let text = "x".repeat(4000);
    profiler::start(Config::default().max_age(Duration::from_secs(3600))).unwrap();
    (0..8000).for_each(|_| marker!("kept", text));
    // The copy takes 31 MiB, and a move needs room for two.
    let profile = Limit::Allocator.with_spare(44 * MIB, profiler::snapshot).unwrap();
    assert_eq!(profile.stats().kept(), 8000);
}
