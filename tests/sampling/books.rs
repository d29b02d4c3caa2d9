//! Time is shown as what it was, or as unplaced; it never goes to a neighbour.

use std::hint::black_box;
use std::os::unix::thread::JoinHandleExt;
use std::thread;
use std::time::{Duration, Instant};

use profiler::{Config, marker, scope};
use support::{Child, ProfileFile, Thread};

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_wait_after_a_long_rest_is_no_longer_than_it_was,
        a_wait_within_a_span_is_not_missed_after_a_long_rest,
        many_short_waits_do_not_read_as_a_long_one,
        a_stopped_process_is_shown_as_stopped,
        short_threads_that_block_the_signal_count_as_a_loss,
        short_threads_keep_their_markers_and_share_their_samples,
        an_idle_thread_takes_the_name_that_another_gives_it,
        a_filter_admits_an_idle_thread_by_its_new_name,
    ]
}

#[inline(never)]
fn brief_wait(time: Duration) -> f64 {
    let began = Instant::now();
    thread::sleep(time);
    since(began)
}

#[inline(never)]
fn long_rest(round: u64) {
    thread::sleep(Duration::from_millis(130 + round * 7 % 32));
    black_box(());
}

/// The longest row of samples that are blocked in `function`.
fn longest_wait(thread: &Thread, function: &str) -> f64 {
    let is_in_it = |sample: &support::Sample| sample.stack.has(function) && sample.stack.has(BLOCKED);
    let runs = thread.samples.split(|sample| !is_in_it(sample));
    runs.map(|run| run.iter().map(|sample| sample.weight).sum::<f64>()).fold(0.0, f64::max)
}

/// With so many threads, an idle one is left alone for 32 ms.
fn waits_between_rests(wait: impl Fn() -> f64) -> (Vec<f64>, ProfileFile) {
    (0..32).for_each(|_| drop(spawn_blocked("idle", hang)));
    start();
    let waits = (0..10).map(|round| (long_rest(round), wait()).1).collect();
    long_rest(0);
    (waits, finish())
}

/// A look stands for half an interval on either side.
const RESOLUTION: f64 = 1.5;

fn a_wait_after_a_long_rest_is_no_longer_than_it_was() {
    let (waits, file) = waits_between_rests(|| brief_wait(Duration::from_millis(12)));
    let (main, truth) = (file.main_thread(), waits.iter().copied().fold(0.0, f64::max));
    let shown = longest_wait(main, "brief_wait");
    assert!(shown <= truth + RESOLUTION, "{shown} for {truth}{}", summary(main));
    assert!(longest_wait(main, "long_rest") > 80.0 && weight(main, |stack| stack.has("[wait not sampled]")) > 0.0);
}

fn a_wait_within_a_span_is_not_missed_after_a_long_rest() {
    let (waits, file) = waits_between_rests(|| {
        scope!("request");
        brief_wait(Duration::from_millis(12))
    });
    let (main, truth) = (file.main_thread(), waits.iter().sum::<f64>());
    let shown = weight(main, |stack| stack.has("brief_wait"));
    assert!((0.6 * truth..truth + 10.0 * RESOLUTION).contains(&shown), "{shown} for {truth}{}", summary(main));
}

fn many_short_waits_do_not_read_as_a_long_one() {
    start();
    let waits: Vec<_> = (0..1000).map(|_| brief_wait(Duration::from_micros(200))).collect();
    let (file, longest) = (finish(), waits.iter().copied().fold(0.0, f64::max));
    let main = file.main_thread();
    let shown = longest_wait(main, "brief_wait");
    assert!(shown > 0.0 && shown <= longest + RESOLUTION, "{shown} for {longest}");
    let blocked = weight(main, |stack| stack.has(BLOCKED));
    assert!(weight(main, |stack| stack.has(BLOCKED) && stack.has("brief_wait")) > 0.7 * blocked, "{}", summary(main));
}

fn a_stopped_process_is_shown_as_stopped() {
    let mut child = Child::scenario(|| {
        profiler::start(Config::default().output("p.json")).unwrap();
        spawn_blocked("sleeper", hang);
        spawn("worker", || spin(f64::MAX));
        let_sampler_run(80);
        println!("running");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        let_sampler_run(40);
    })
    .spawn();
    child.wait_for_line("running");
    let began = Instant::now();
    child.signal(libc::SIGSTOP);
    let tasks = format!("/proc/{}/task", child.id());
    let is_stopped =
        |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ");
    wait_until("all threads have stopped", || std::fs::read_dir(&tasks).unwrap().flatten().all(is_stopped));
    let least = brief_wait(Duration::from_millis(600));
    child.signal(libc::SIGCONT);
    let most = since(began);
    child.send_line("");
    let ending = child.wait();
    let file = ProfileFile::read(ending.assert_success().dir().join("p.json"));
    for (name, function) in [("worker", "spin"), ("sleeper", "hang")] {
        let stopped = weight(file.thread(name), |stack| stack.has(STOPPED) && stack.has(function));
        // What the sampler had used of its last 100 ms is taken off.
        assert!((least - 110.0..most + 50.0).contains(&stopped), "{name}: {}", summary(file.thread(name)));
    }
}

/// They let the signal into `ppoll`, which must not fail for it.
fn short_threads_that_block_the_signal_count_as_a_loss() {
    fn work() -> f64 {
        let time = repeat_for(0.5, || count_down(10_000));
        let (at_once, mask) = (libc::timespec { tv_sec: 0, tv_nsec: 0 }, [0u8; size_of::<libc::sigset_t>()]);
        // SAFETY: zeros are an empty mask, and there are no descriptors.
        assert_eq!(unsafe { libc::ppoll(std::ptr::null_mut(), 0, &at_once, mask.as_ptr().cast()) }, 0);
        time
    }
    // SAFETY: the mask is ours.
    unsafe {
        let mut mask = std::mem::zeroed();
        libc::sigfillset(&mut mask);
        libc::pthread_sigmask(libc::SIG_BLOCK, &mask, std::ptr::null_mut());
    }
    start();
    let used: f64 = (0..300).map(|_| thread::spawn(work).join().unwrap()).sum();
    let file = finish();
    assert!(weight_in(&file, |stack| stack.has(UNSAMPLED)) >= used);
    assert_warns(&file, "samples missed");
}

fn short_threads_keep_their_markers_and_share_their_samples() {
    start();
    let work = || {
        marker!("job");
        (spin(2.0), ticked_time())
    };
    let (mut jobs, mut used, mut ticked) = (0, 0.0, 0.0);
    // Samples come on ticks, of which a thread gets fewer on a loaded machine.
    while ticked < 400.0 {
        let times = spawn("worker", work).join().unwrap();
        (jobs, used, ticked) = (jobs + 1, used + times.0, ticked + times.1);
    }
    let file = finish();
    assert_eq!(file.threads.iter().filter(|thread| thread.markers("job").len() == 1).count(), jobs);
    let in_spin = |stack: &support::Stack| is_running(stack) && stack.has("spin");
    assert_near("all tracks", weight_in(&file, in_spin), used, 0.25 * used);
    assert_near("the shared track", weight(file.thread("[short threads]"), in_spin), used, 0.25 * used);
}

fn rename_an_idle_thread(config: Config) {
    profiler::start(config).unwrap();
    let idle = spawn_blocked("old", hang);
    let_sampler_run(80);
    // SAFETY: the thread is alive, and the name is a C string.
    unsafe { libc::pthread_setname_np(idle.as_pthread_t() as _, c"new".as_ptr()) };
    assert!(weight(finish().thread("new"), |stack| stack.has("hang")) > 0.0);
}

fn an_idle_thread_takes_the_name_that_another_gives_it() {
    rename_an_idle_thread(Config::default());
}

fn a_filter_admits_an_idle_thread_by_its_new_name() {
    rename_an_idle_thread(Config::default().threads(["new"]));
}
