//! The profiler's own memory has a graph of its own, and is no part of the program's.

use std::fs;
use std::time::Duration;

use profiler::{Config, Profile, marker};
use support::ProfileFile;
use support::process::memory;

use crate::tools::{assert_near, let_sampler_run};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_buffer_that_fills_and_its_copy_are_no_leak,
        a_recording_file_is_ours_for_as_long_as_it_is_in_ram,
        the_sampler_faults_the_next_blocks_in_and_no_more
    ]
}

/// The sampler reads the process's memory every 20 ms, and no round is shorter than a millisecond.
const ROUNDS_FOR_A_READING: u64 = 45;

fn start(config: Config) {
    // A profile then holds little but the last value of each graph.
    profiler::start(config.max_age(Duration::from_millis(1))).unwrap();
}

fn write_16_mib() {
    let text = [b'x'; 4000];
    (0..4096).for_each(|_| marker!("filler", text = str::from_utf8(&text).unwrap()));
}

fn snapshot_after(readings: u64) -> Profile {
    let_sampler_run(readings * ROUNDS_FOR_A_READING);
    profiler::snapshot().unwrap()
}

/// Asserts that the program's memory stays flat, and that ours grows by so many MiB from the first profile on. They are
/// exported only now, as that takes memory too.
fn assert_growth(first: Profile, later: [(Profile, f64); 2]) {
    let last_values = |profile: Profile| {
        let mut json = Vec::new();
        profile.write_json(&mut json).unwrap();
        let file = ProfileFile::from_bytes(&json);
        let last = |name| file.markers(name).last().unwrap().data["value"].as_f64().unwrap() / f64::from(1 << 20);
        (last("Resident memory"), last("Profiler memory"))
    };
    profiler::pause().unwrap();
    let first = last_values(first);
    for (profile, growth) in later {
        let values = last_values(profile);
        assert_near("the program's growth in MiB", values.0 - first.0, 0.0, 3.0);
        // A file is read ahead by several MiB.
        assert!((growth - 3.0..growth + 9.0).contains(&(values.1 - first.1)), "{first:?}, then {values:?}");
    }
}

fn a_buffer_that_fills_and_its_copy_are_no_leak() {
    start(Config::default());
    let empty = snapshot_after(1);
    write_16_mib();
    let filled = snapshot_after(1);
    assert_growth(empty, [(filled, 16.0), (snapshot_after(1), 32.0)]);
}

fn a_recording_file_is_ours_for_as_long_as_it_is_in_ram() {
    start(Config::default().capacity(20 << 20).recording_file("live.rec"));
    let empty = snapshot_after(1);
    write_16_mib();
    let filled = snapshot_after(1);

    // Does what the kernel does when it is short of memory.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let start = maps.lines().find(|line| line.ends_with("/live.rec")).unwrap().split('-').next().unwrap();
    let start = std::ptr::with_exposed_provenance_mut(usize::from_str_radix(start, 16).unwrap());
    // SAFETY: the range lies in a shared mapping of a file, which keeps its contents.
    assert_eq!(unsafe { libc::madvise(start, 16 << 20, libc::MADV_DONTNEED) }, 0);
    // Each reading checks 2 MiB. What remains is the copy.
    assert_growth(empty, [(filled, 16.0), (snapshot_after(6), 16.0)]);
}

fn the_sampler_faults_the_next_blocks_in_and_no_more() {
    let page_faults = || {
        // SAFETY: zeros are a valid `rusage`, and it is writable.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_minflt
        }
    };
    let text = "x".repeat(4000);
    let fill_a_block = || (0..16).for_each(|_| marker!("filler", text));
    start(Config::default());
    let resident = memory("RssAnon");
    let faults = Vec::from_iter((0..20).map(|_| {
        let_sampler_run(3);
        let before = page_faults();
        fill_a_block();
        page_faults() - before
    }));
    // A block has 16 pages. The first chunks are small, and a sample may touch a few pages of its own.
    assert!(faults[4..].iter().filter(|&&faults| faults >= 16).count() <= 2, "{faults:?}");
    assert!(memory("RssAnon") - resident < 6 << 20);
}
