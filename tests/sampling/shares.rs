//! Weights against the clocks of the same run.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use profiler::{Config, Sampling};
use support::process::with_background;

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        computing_system_calls_and_sleep_get_their_shares,
        the_shares_hold_without_perf,
        a_serial_phase_and_a_burst_agree_with_the_cpu_clocks,
        waiting_for_a_cpu_is_told_from_running_and_blocked,
        cpu_mode_leaves_out_time_off_the_cpu,
    ]
}

#[inline(never)]
fn compute() {
    black_box(spin(30.0));
}

#[inline(never)]
fn call_kernel(zeros: &mut File, buffer: &mut [u8]) {
    black_box(repeat_for(30.0, || zeros.read_exact(buffer).unwrap()));
}

#[inline(never)]
fn nap() {
    thread::sleep(Duration::from_millis(40));
    // Not a tail call.
    black_box(0);
}

/// Time spent waiting for a CPU depends on the machine's load, so it is left out on both sides.
fn computing_system_calls_and_sleep_get_their_shares() {
    let (mut zeros, mut buffer) = (File::open("/dev/zero").unwrap(), vec![1; 4 << 20]);
    let mut truth = [0.0; 3];
    start();
    let began = Instant::now();
    // Time in the kernel is sampled on ticks, of which a thread gets fewer on a loaded machine.
    let ticked = ticked_time();
    while ticked_time() - ticked < 1500.0 {
        let before = cpu_time();
        compute();
        let between = cpu_time();
        call_kernel(&mut zeros, &mut buffer);
        let (after, queued, asleep) = (cpu_time(), run_queue_time(), Instant::now());
        nap();
        let slept = since(asleep) - (run_queue_time() - queued);
        truth = [truth[0] + between - before, truth[1] + after - between, truth[2] + slept.max(40.0)];
    }
    let (wall, file) = (since(began), finish());
    let main = file.main_thread();
    println!("{truth:?} {}", summary(main));
    let all = weight(main, |stack| !stack.has(WAITING));
    // On a crowded machine the thread's turns can all fall between ticks. The sampler then doubts both parts alike.
    let is_in_step = warnings_in(&file).contains("keeps step");
    let doubted = if is_in_step { weight(main, |stack| stack.has(UNSAMPLED)) } else { 0.0 };
    let found = [("compute", false), ("call_kernel", false), ("nap", true)].map(|(caller, is_blocked)| {
        if is_blocked {
            weight(main, |stack| stack.has(caller) && stack.has(BLOCKED))
        } else {
            weight(main, |stack| stack.has(caller) && is_running(stack)) + doubted / 2.0
        }
    });
    println!("shares {:?} of {all}", found.map(|found| found / all));
    for (found, share) in found.into_iter().zip(truth) {
        assert_near("a share", found / all, share / truth.iter().sum::<f64>(), 0.05);
    }
    assert!(found.iter().sum::<f64>() >= 0.95 * all, "{found:?} of {all} are under the right callers");
    assert_near("all weights", weight(main, |_| true), wall, wall * 0.02);
    let graph: f64 = main.samples.iter().map(|sample| sample.cpu_delta.unwrap() / 1e3).sum();
    assert_near("the CPU graph", graph, truth[0] + truth[1], 0.03 * (truth[0] + truth[1]));
}

fn the_shares_hold_without_perf() {
    refuse_perf();
    computing_system_calls_and_sleep_get_their_shares();
}

fn a_serial_phase_and_a_burst_agree_with_the_cpu_clocks() {
    start();
    let serial = spin(400.0);
    let count = allowed_cpus().len().clamp(2, 8);
    let workers: Vec<_> = (0..count).map(|n| spawn(&format!("burst-{n}"), || spin(400.0))).collect();
    let times: Vec<f64> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
    let (file, all) = (finish(), serial + times.iter().sum::<f64>());
    let workers = times.iter().enumerate().map(|(n, &time)| (file.thread(&format!("burst-{n}")), time));
    for (thread, time) in workers.chain([(file.main_thread(), serial)]) {
        let found = weight(thread, |stack| is_running(stack) && stack.has("spin"));
        assert_near(&thread.name, found / all, time / all, 0.02);
    }
}

fn waiting_for_a_cpu_is_told_from_running_and_blocked() {
    start();
    pin(allowed_cpus()[0]);
    let (queued, began) = (run_queue_time(), Instant::now());
    let ran = with_background(2, |_, _| count_down(100_000), || spin(300.0));
    let (queued, wall, file) = (run_queue_time() - queued, since(began), finish());
    let main = file.main_thread();
    println!("{}", summary(main));
    assert!(queued > ran, "the threads did not compete");
    assert_near("running", weight(main, is_on_cpu), ran, wall * 0.05);
    // What the hypervisor takes is in neither of the kernel's counts.
    let waiting = weight(main, |stack| stack.has(WAITING));
    assert!((queued - wall * 0.05..wall * 1.05 - ran).contains(&waiting), "{waiting} for {queued} of {wall}");
    assert!(weight(main, |stack| stack.has(BLOCKED) && stack.has("spin")) == 0.0);
    assert!(weight(main, |stack| stack.has(WAITING) && stack.has("spin")) > 0.8 * waiting);
}

fn cpu_mode_leaves_out_time_off_the_cpu() {
    let queued = run_queue_time();
    profiler::start(Config::default().sampling(Sampling::Cpu)).unwrap();
    let before = cpu_time();
    for _ in 0..10 {
        compute();
        nap();
    }
    let (ran, profile) = (cpu_time() - before, profiler::stop().unwrap());
    let (queued, file) = (run_queue_time() - queued, read(&profile));
    let waiting = file.main_thread().marker("Scheduling").data["waiting"].as_f64().unwrap();
    assert!(waiting <= queued + 0.01, "sleep passes for waiting: {waiting} for {queued}");
    assert!(file.threads.iter().all(|thread| thread.samples.iter().all(|sample| is_on_cpu(&sample.stack))));
    assert_near("all weights", weight(file.main_thread(), |_| true), ran, ran * 0.05);
    assert_near("computing", weight(file.main_thread(), |stack| stack.has("compute")), ran, ran * 0.05);
}
