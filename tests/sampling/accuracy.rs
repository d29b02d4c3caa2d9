//! Workloads that measure their own true shares, each with perf and without, on a quiet machine and a crowded one.
//!
//! `LENGTH=4 cargo test --test sampling -- accuracy --nocapture` prints the table of `docs/sampling.md`.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use profiler::Profile;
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
    let quiet: [(&str, fn()); _] = [
        ("calls_in_turn", || check(calls_in_turn, true, 0)),
        ("long_calls", || check(long_calls, true, 0)),
        ("long_calls_without_perf", || check(long_calls, false, 0)),
        ("a_thread_for_each_request", || check(a_thread_for_each_request, true, 0)),
        ("rare_short_threads", || check(rare_short_threads, true, 0)),
    ];
    let test = |(name, body)| Test::new(module_path!(), name, body).limit_seconds(300).alone();
    all.into_iter().chain(quiet).map(test).collect()
}

/// What a workload has measured of itself.
struct Truth {
    /// Functions, each with its milliseconds.
    parts: Vec<(&'static str, f64)>,
    /// Which of a function's samples stand for those.
    counts: fn(&Stack) -> bool,
    /// In points.
    tolerance: f64,
    unsampled: Unsampled,
}

/// Whether a workload's time may be shown as not sampled. It may never go to another function.
enum Unsampled {
    Never,
    /// It runs in step with the ticks.
    WithoutPerf,
    /// Its threads are short, and other programs have filled the CPUs. Such a thread may then begin at a tick and end
    /// before the next, or the sampler may get no CPU in time to give it a timer.
    Always,
}

/// Chance shrinks as a run gets longer, and a fault does not. So a run that is off is followed by one twice as long.
fn check(workload: fn(u32) -> Truth, has_perf: bool, crowd: u64) {
    if has_perf {
        need_perf()
    } else {
        refuse_perf()
    }
    pin_to(&allowed_cpus().into_iter().take(2).collect::<Vec<_>>());
    let shortest = std::env::var("LENGTH").map_or(1, |length| length.parse().unwrap());
    let is_right = |length| {
        let (truth, process, profile) = with_background(crowd, |_, _| count_down(100_000), || record(workload, length));
        let file = read(&profile);
        assert_books_balance(&file, process);
        has_the_true_shares(&file, &truth, has_perf)
    };
    assert!((0..5).map(|doublings| shortest << doublings).any(is_right));
}

/// Also returns the least and the most CPU time that the process can have used in the recording.
fn record(workload: fn(u32) -> Truth, length: u32) -> (Truth, [f64; 2], Profile) {
    let before_start = process_cpu_time();
    start();
    let (after_start, truth) = (process_cpu_time(), workload(length));
    let (least, profile) = (process_cpu_time() - after_start, profiler::stop().unwrap());
    (truth, [least, process_cpu_time() - before_start], profile)
}

fn has_the_true_shares(file: &ProfileFile, truth: &Truth, has_perf: bool) -> bool {
    let points = |time: f64| 100.0 * time.abs() / truth.parts.iter().map(|part| part.1).sum::<f64>();
    let shown = |function| points(weight_in(file, |stack| stack.has(function) && (truth.counts)(stack)));
    let shares: Vec<_> = truth.parts.iter().map(|&(function, time)| (points(time), shown(function))).collect();
    let unsampled = points(weight_in(file, |stack| stack.has(UNSAMPLED)));
    println!("true and shown: {shares:.0?}, not sampled: {unsampled:.0}");
    let may_lack = match truth.unsampled {
        Unsampled::Always => unsampled,
        Unsampled::WithoutPerf if !has_perf => unsampled,
        Unsampled::WithoutPerf | Unsampled::Never => 0.0,
    };
    // The ticks alone give so few samples that their standard error counts.
    let samples = file.main_thread().samples.iter().filter(|sample| is_running(&sample.stack)).count();
    let tolerance = truth.tolerance + if has_perf { 0.0 } else { 50.0 / (samples.max(25) as f64).sqrt() };
    shares.iter().all(|(share, shown)| (share - tolerance - may_lack..=share + tolerance).contains(shown))
}

fn assert_books_balance(file: &ProfileFile, [least, most]: [f64; 2]) {
    let ours = file.extra("Sampler", "CPU time of the profiler's threads").as_f64().unwrap();
    let booked = weight_in(file, is_on_cpu) + ours;
    // Up to 10 ms that no thread's clock has shown get no track.
    assert!((0.99 * least - 10.0..1.01 * most).contains(&booked), "{booked} for {least} to {most}");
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
fn phases(length: u32) -> Truth {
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
    for _ in 0..12 * length {
        parts[0].1 += timed(compute);
        parts[1].1 += timed(|| call_kernel(&mut zeros, &mut buffer));
        parts[2].1 += timed(nap);
    }
    Truth { parts, counts: |_| true, tolerance: 5.0, unsampled: Unsampled::Never }
}

/// The CPU time of one system call, which fills `buffer`.
#[inline(always)]
fn fill_at_random(buffer: &mut [u8]) -> f64 {
    let before = cpu_time();
    // SAFETY: the buffer is writable for its length.
    unsafe { libc::getrandom(buffer.as_mut_ptr().cast(), buffer.len(), 0) };
    cpu_time() - before
}

#[inline(never)]
fn one_call(buffer: &mut [u8]) -> f64 {
    fill_at_random(buffer)
}

/// A buffer that takes about that many milliseconds to fill.
fn buffer_for(time: f64) -> Vec<u8> {
    let per_mebibyte = fill_at_random(&mut vec![1; 1 << 20]);
    vec![1; (time / per_mebibyte * f64::from(1 << 20)) as usize]
}

/// Many short system calls and then a long one, each for about a tick.
fn calls_in_turn(length: u32) -> Truth {
    #[inline(never)]
    fn many_calls(buffer: &mut [u8]) -> f64 {
        buffer.chunks_mut(16 << 10).map(fill_at_random).sum()
    }
    let (mut buffer, mut parts) = (buffer_for(3.3), vec![("many_calls", 0.0), ("one_call", 0.0)]);
    for _ in 0..100 * length {
        parts[0].1 += many_calls(&mut buffer);
        parts[1].1 += one_call(&mut buffer);
    }
    Truth { parts, counts: is_running, tolerance: 5.0, unsampled: Unsampled::Never }
}

fn long_calls(length: u32) -> Truth {
    #[inline(never)]
    fn compute() -> f64 {
        spin(50.0)
    }
    let (mut buffer, mut parts) = (buffer_for(350.0), vec![("compute", 0.0), ("one_call", 0.0)]);
    for _ in 0..2 * length {
        parts[0].1 += compute();
        parts[1].1 += one_call(&mut buffer);
    }
    Truth { parts, counts: is_running, tolerance: 5.0, unsampled: Unsampled::Never }
}

#[inline(never)]
fn on_main() -> f64 {
    repeat_for(0.5, || count_down(10_000))
}

#[inline(never)]
fn on_worker() -> f64 {
    repeat_for(0.5, || count_down(20_000))
}

/// Each thread works, waits as for a database, and works again.
fn a_thread_for_each_request(length: u32) -> Truth {
    #[inline(never)]
    fn after_waiting() -> f64 {
        thread::sleep(Duration::from_millis(9));
        repeat_for(0.5, || count_down(10_001))
    }
    let mut parts = vec![("on_main", 0.0), ("on_worker", 0.0), ("after_waiting", 0.0)];
    for _ in 0..150 * length {
        parts[0].1 += on_main();
        let (before, after) = thread::spawn(|| (on_worker(), after_waiting())).join().unwrap();
        (parts[1].1, parts[2].1) = (parts[1].1 + before, parts[2].1 + after);
    }
    Truth { parts, counts: is_running, tolerance: 10.0, unsampled: Unsampled::Never }
}

/// CPU time, half of it on threads that each run for half a millisecond.
fn short_threads(length: u32) -> Truth {
    let mut parts = vec![("on_main", 0.0), ("on_worker", 0.0)];
    for _ in 0..500 * length {
        parts[0].1 += on_main();
        parts[1].1 += thread::spawn(on_worker).join().unwrap();
    }
    Truth { parts, counts: is_running, tolerance: 10.0, unsampled: Unsampled::Never }
}

/// Most ticks find no thread at all. It has one length, as its point is that few threads are ever sampled.
fn rare_short_threads(_length: u32) -> Truth {
    let (began, idle_before) = (Instant::now(), idle_time_per_cpu());
    let (mut main, mut starting, mut workers) = (0.0, 0.0, 0.0);
    for _ in 0..200 {
        main += on_main();
        let worker = thread::spawn(|| (cpu_time(), on_worker()));
        thread::sleep(Duration::from_millis(7));
        let (start, work) = worker.join().unwrap();
        (starting, workers) = (starting + start, workers + work);
    }
    let is_quiet = idle_time_per_cpu() - idle_before > since(began) / 2.0;
    let unsampled = if is_quiet { Unsampled::Never } else { Unsampled::Always };
    // No sample shows how a thread begins, so those of its work also stand for that time, which differs between hosts.
    let tolerance = 10.0 + 100.0 * starting / (main + workers);
    Truth { parts: vec![("on_main", main), ("on_worker", workers)], counts: is_running, tolerance, unsampled }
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
    while parts[0].1 + parts[1].1 < cpu {
        let (began, before) = (origin + PERIOD * origin.elapsed().as_millis() as u32, cpu_time());
        first(began + part);
        let between = cpu_time();
        second(began + 2 * part);
        (parts[0].1, parts[1].1) = (parts[0].1 + between - before, parts[1].1 + cpu_time() - between);
        rest(began + PERIOD);
    }
    Truth { parts, counts: is_running, tolerance: 10.0, unsampled: Unsampled::WithoutPerf }
}

fn paced_busy_loop(length: u32) -> Truth {
    paced_loop(Duration::from_micros(500), 800.0 * f64::from(length), |_| ())
}

fn paced_sleeping_loop(length: u32) -> Truth {
    paced_loop(Duration::from_micros(250), 300.0 * f64::from(length), |end| {
        thread::sleep(end.saturating_duration_since(Instant::now()))
    })
}
