//! Workloads that measure their own true shares, each with perf and without, on a quiet machine and a crowded one.
//!
//! `cargo test --test sampling -- accuracy --nocapture` prints the table of `docs/sampling.md`.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use support::process::with_background;
use support::{ProfileFile, Stack, Test};

use crate::tools::*;

pub fn tests() -> Vec<Test> {
    macro_rules! in_every_setting {
        ($($workload:ident: $crowd:literal),*) => {
            [$(
                (concat!(stringify!($workload), "_quiet"), (|| check($workload, true, 0)) as fn()),
                (concat!(stringify!($workload), "_quiet_without_perf"), || check($workload, false, 0)),
                (concat!(stringify!($workload), "_crowded"), || check($workload, true, $crowd)),
                (concat!(stringify!($workload), "_crowded_without_perf"), || check($workload, false, $crowd)),
            )*]
        };
    }
    // Each with the number of spinning threads that share two CPUs with it.
    let all = in_every_setting![phases: 12, short_threads: 4, paced_busy_loop: 4, paced_sleeping_loop: 4];
    all.map(|(name, body)| Test::new(module_path!(), name, body).alone()).into()
}

/// What a workload has measured of itself.
struct Truth {
    /// Functions, each with its milliseconds.
    parts: Vec<(&'static str, f64)>,
    /// Which of a function's samples stand for those.
    counts: fn(&Stack) -> bool,
    /// In points.
    tolerance: f64,
    /// Whether the time may be shown as not sampled, where only the ticks can sample it.
    is_in_step: bool,
}

fn check(workload: fn() -> Truth, has_perf: bool, crowd: u64) {
    if has_perf {
        need_perf()
    } else {
        refuse_perf()
    }
    pin_to(&allowed_cpus().into_iter().take(2).collect::<Vec<_>>());
    let (truth, process, profile) = with_background(
        crowd,
        |_, _| count_down(100_000),
        || {
            start();
            let (before, truth) = (process_cpu_time(), workload());
            let process = process_cpu_time() - before;
            (truth, process, profiler::stop().unwrap())
        },
    );
    let file = read(&profile);
    let all: f64 = truth.parts.iter().map(|part| part.1).sum();
    let share = |counts: &dyn Fn(&Stack) -> bool| 100.0 * weight_in(&file, counts) / all;
    let true_shares = truth.parts.iter().map(|part| 100.0 * part.1 / all).collect::<Vec<_>>();
    let shown =
        truth.parts.iter().map(|part| share(&|stack| stack.has(part.0) && (truth.counts)(stack))).collect::<Vec<_>>();
    let unsampled = share(&|stack| stack.has(UNSAMPLED));
    println!("true {true_shares:.0?}, shown {shown:.0?}, not sampled {:.0}", unsampled.abs());

    for ((function, _), (truth_of_it, shown)) in truth.parts.iter().zip(true_shares.iter().zip(&shown)) {
        let may_lack = if truth.is_in_step && !has_perf { unsampled } else { 0.0 };
        let allowed = truth_of_it - truth.tolerance - may_lack..=truth_of_it + truth.tolerance;
        assert!(allowed.contains(shown), "{function}: {shown:.1}, not {allowed:.1?}{}", summary(file.main_thread()));
    }
    assert_books_balance(&file, process);
}

/// `process` is measured inside the recording, which also has the crowd's time while it starts and stops.
fn assert_books_balance(file: &ProfileFile, process: f64) {
    let ours = file.extra("Sampler", "CPU time of the profiler's threads").as_f64().unwrap();
    assert_near("the process's CPU time", weight_in(file, is_on_cpu) + ours, process, 0.03 * process);
}

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    since(began)
}

#[inline(always)]
fn repeat_until(end: Instant, mut work: impl FnMut()) {
    while Instant::now() < end {
        work();
    }
}

/// Wall time, which on a crowded machine is mostly spent waiting for a CPU.
fn phases() -> Truth {
    const PHASE: Duration = Duration::from_millis(30);
    #[inline(never)]
    fn compute() {
        repeat_until(Instant::now() + PHASE, || count_down(10_000));
    }
    #[inline(never)]
    fn call_kernel(zeros: &mut File, buffer: &mut [u8]) {
        repeat_until(Instant::now() + PHASE, || zeros.read_exact(buffer).unwrap());
    }
    #[inline(never)]
    fn nap() {
        thread::sleep(PHASE);
        black_box(0);
    }
    let (mut zeros, mut buffer) = (File::open("/dev/zero").unwrap(), vec![1; 4 << 20]);
    let mut parts = vec![("compute", 0.0), ("call_kernel", 0.0), ("nap", 0.0)];
    for _ in 0..24 {
        parts[0].1 += timed(compute);
        parts[1].1 += timed(|| call_kernel(&mut zeros, &mut buffer));
        parts[2].1 += timed(nap);
    }
    Truth { parts, counts: |_| true, tolerance: 5.0, is_in_step: false }
}

/// CPU time, half of it on threads that each run for half a millisecond.
fn short_threads() -> Truth {
    #[inline(never)]
    fn on_main() -> f64 {
        repeat_for(0.5, || count_down(10_000))
    }
    #[inline(never)]
    fn on_worker() -> f64 {
        repeat_for(0.5, || count_down(20_000))
    }
    let mut parts = vec![("on_main", 0.0), ("on_worker", 0.0)];
    for _ in 0..1000 {
        parts[0].1 += on_main();
        parts[1].1 += thread::spawn(on_worker).join().unwrap();
    }
    Truth { parts, counts: is_running, tolerance: 10.0, is_in_step: false }
}

#[inline(never)]
fn first(end: Instant) {
    repeat_until(end, || count_down(1000));
}

#[inline(never)]
fn second(end: Instant) {
    repeat_until(end, || count_down(1001));
}

/// Each millisecond, `first` and `second` take `part` each. Every kernel's ticks are a whole number of those apart.
fn paced_loop(part: Duration, cpu: f64, rest: impl Fn(Instant)) -> Truth {
    const PERIOD: Duration = Duration::from_millis(1);
    let (origin, mut parts) = (Instant::now(), vec![("first", 0.0), ("second", 0.0)]);
    for goal in (1..=8).map(|times| f64::from(times) * cpu) {
        while parts[0].1 + parts[1].1 < goal {
            let (began, before) = (origin + PERIOD * origin.elapsed().as_millis() as u32, cpu_time());
            first(began + part);
            let between = cpu_time();
            second(began + 2 * part);
            (parts[0].1, parts[1].1) = (parts[0].1 + between - before, parts[1].1 + cpu_time() - between);
            rest(began + PERIOD);
        }
        // The busier the machine, the longer it takes to tell that samples keep step, if there are any.
        let status = profiler::status();
        if status.sampler() == WITH_PERF || status.rate() < 25.0 || mentions(status.warnings(), "keeps step") != 0 {
            break;
        }
    }
    Truth { parts, counts: is_running, tolerance: 15.0, is_in_step: true }
}

fn paced_busy_loop() -> Truth {
    paced_loop(Duration::from_micros(500), 800.0, |_| ())
}

fn paced_sleeping_loop() -> Truth {
    paced_loop(Duration::from_micros(250), 400.0, |end| thread::sleep(end.saturating_duration_since(Instant::now())))
}
