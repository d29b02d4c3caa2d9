//! Everything at once, for `SOAK_SECONDS` (default 20): `SOAK_SECONDS=1200 cargo test --release --test soak`.
//!
//! It leaves its figures in `target/tmp/soak/summary.txt`.
//!
//! Rounds alternate. In one kind the load runs between `start` and `stop`, so every event can be accounted for. In the
//! other the profiler is started, paused and stopped at random under the load.

mod load;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use load::Random;
use profiler::{Config, DropCause, Profile, Sampling};
use support::ProfileFile;

fn main() -> ExitCode {
    support::main([support::tests![everything_at_once: duration().as_secs() + 150]])
}

fn duration() -> Duration {
    Duration::from_secs(std::env::var("SOAK_SECONDS").map_or(20, |seconds| seconds.parse().expect("SOAK_SECONDS")))
}

fn everything_at_once() {
    load::prepare();
    let (start, mut random) = (Instant::now(), Random(1));
    let (mut rounds, mut events, mut settled) = (0, 0, None);
    while start.elapsed() < duration() || rounds < 4 {
        events += accounted_round(&mut random, rounds % 8 == 0);
        disturbed_round(&mut random);
        rounds += 1;
        let now = Resources::now();
        let settled = *settled.get_or_insert(now);
        assert_eq!((now.descriptors, now.timers), (settled.descriptors, 0), "round {rounds}");
        // A sanitizer holds on to what is freed.
        let is_flat = cfg!(sanitized) || now.resident < settled.resident + (24 << 20);
        assert!(is_flat, "round {rounds}: from {settled:?} to {now:?}");
    }
    let summary =
        format!("{rounds} rounds, {events} events accounted for; from {settled:?} to {:?}\n", Resources::now());
    std::fs::write(support::target_dir("soak").join("summary.txt"), summary).unwrap();
}

fn config(random: &mut Random) -> Config {
    let sampling = [Sampling::Wall, Sampling::Wall, Sampling::Cpu, Sampling::Off][random.below(4)];
    let config = Config::default().capacity(64 << (10 + random.below(7))).sampling(sampling);
    let config = config.interval(Duration::from_micros(200 << random.below(5)));
    if random.below(4) == 0 { config.recording_file("soak.rec") } else { config }
}

fn check(profile: &Profile, in_full: bool) {
    assert_eq!(profile.stats().damaged_chunks(), 0);
    if in_full {
        profile.save("soak.json").unwrap();
        let file = ProfileFile::read("soak.json");
        for thread in file.threads.iter().filter(|_| profile.stats().dropped_by(DropCause::BufferFull) == 0) {
            let steps = thread.markers.iter().filter(|marker| marker.name == "step");
            let steps: Vec<u64> = steps.map(|marker| marker.data["number"].as_u64().unwrap()).collect();
            assert!(steps.windows(2).all(|pair| pair[0] + 1 == pair[1]), "a gap in the steps of {}", thread.name);
        }
    }
}

fn accounted_round(random: &mut Random, in_full: bool) -> u64 {
    let config = config(random);
    profiler::start(if in_full { config.capacity(256 << 10) } else { config }).unwrap();
    let (issued, snapshot) = load::during(random.fork(), || {
        (0..3).for_each(|_| load::fork());
        profiler::snapshot().unwrap()
    });
    let profile = profiler::stop().unwrap();
    check(&snapshot, in_full);
    check(&profile, in_full);
    let stats = profile.stats();
    assert_eq!(stats.kept() + stats.overwritten() + stats.dropped(), issued, "{stats:?}");
    issued
}

fn disturbed_round(random: &mut Random) {
    load::during(random.fork(), || {
        for _ in 0..40 {
            match random.below(8) {
                _ if !profiler::is_running() => profiler::start(config(random)).unwrap(),
                0 | 1 => check(&profiler::stop().unwrap(), false),
                2 => profiler::pause().unwrap(),
                3 | 4 => profiler::resume().unwrap(),
                5 => check(&profiler::snapshot().unwrap(), false),
                6 => load::fork(),
                _ => profiler::for_each_thread(
                    |thread| profiler::marker!("listed", stack: true, thread: thread.handle()),
                )
                .unwrap(),
            }
        }
    });
    drop(profiler::stop());
}

#[derive(Clone, Copy, Debug)]
struct Resources {
    resident: usize,
    descriptors: usize,
    timers: usize,
}

impl Resources {
    fn now() -> Self {
        // SAFETY: gives back only what is free.
        unsafe { libc::malloc_trim(0) };
        let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
        Self {
            resident: read("statm").split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096,
            descriptors: std::fs::read_dir("/proc/self/fd").unwrap().count(),
            timers: read("timers").matches("ID:").count(),
        }
    }
}
