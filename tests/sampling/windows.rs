//! Any stretch of a recording has the waits that began before it.

use std::sync::mpsc;
use std::time::Duration;

use profiler::{Config, Profile, marker};
use support::{Child, ProfileFile};

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_triggers_file_has_a_thread_that_got_stuck_earlier,
        so_has_a_recording_with_a_maximum_age,
        so_has_a_snapshot_right_after_the_ring_has_wrapped,
        so_has_the_file_of_a_killed_process,
        a_wait_that_ends_after_the_ring_has_wrapped_keeps_its_stack,
        a_thread_that_ended_before_the_window_is_not_in_it,
        more_waits_than_cells_are_all_in_a_snapshot,
    ]
}

const WINDOW: Duration = Duration::from_millis(30);

fn start_with_a_stuck_thread(config: Config) {
    profiler::start(config).unwrap();
    spawn_blocked("stuck", hang);
    let_sampler_run(80);
}

fn small() -> Config {
    Config::default().capacity(256 << 10)
}

fn wrap_the_ring() {
    (0..60_000).for_each(|n| marker!("filler", n));
}

fn time_held(file: &ProfileFile) -> f64 {
    file.extra("Recording", "Time held").as_f64().unwrap()
}

#[track_caller]
fn assert_stuck_throughout(file: &ProfileFile) {
    let stuck = weight(file.thread("stuck"), |stack| stack.has("hang") && stack.has(BLOCKED));
    assert_near("stuck", stuck, time_held(file), 0.1);
}

fn a_triggers_file_has_a_thread_that_got_stuck_earlier() {
    start_with_a_stuck_thread(Config::default().trigger_folder("slow").trigger_before(WINDOW).trigger_after(WINDOW));
    profiler::trigger("slow request");
    drop(profiler::stop().unwrap());
    let saved = std::fs::read_dir("slow").unwrap().next().unwrap().unwrap();
    assert_stuck_throughout(&ProfileFile::read(saved.path()));
}

fn so_has_a_recording_with_a_maximum_age() {
    start_with_a_stuck_thread(Config::default().max_age(WINDOW));
    assert_stuck_throughout(&read(&profiler::snapshot().unwrap()));
    assert_stuck_throughout(&finish());
}

fn so_has_a_snapshot_right_after_the_ring_has_wrapped() {
    start_with_a_stuck_thread(small());
    wrap_the_ring();
    let profile = profiler::snapshot().unwrap();
    assert!(profile.stats().overwritten() > 0);
    assert_stuck_throughout(&read(&profile));
}

fn so_has_the_file_of_a_killed_process() {
    let ending = Child::scenario(|| {
        start_with_a_stuck_thread(small().recording_file("live.rec"));
        wrap_the_ring();
        // SAFETY: no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    })
    .run();
    let profile = Profile::recover(ending.assert_signal(libc::SIGKILL).dir().join("live.rec")).unwrap();
    assert!(profile.stats().overwritten() > 0);
    assert_stuck_throughout(&read(&profile));
}

fn a_wait_that_ends_after_the_ring_has_wrapped_keeps_its_stack() {
    #[inline(never)]
    fn first_wait(woken: mpsc::Receiver<()>) {
        woken.recv().unwrap_err();
    }
    profiler::start(small()).unwrap();
    let (wake, woken) = mpsc::channel();
    spawn_blocked("waiter", move || {
        first_wait(woken);
        marker!("woken");
        hang();
    });
    let_sampler_run(80);
    wrap_the_ring();
    let_sampler_run(20);
    marker!("waking");
    drop(wake);
    let_sampler_run(80);
    let file = finish();
    let start = file.marker("Earlier events overwritten").start;
    let waited = weight(file.thread("waiter"), |stack| stack.has("first_wait"));
    let possible = file.marker("waking").start - start - 2.0..file.marker("woken").start - start + 1.0;
    assert!(possible.contains(&waited), "{waited} is not in {possible:?}{}", summary(file.thread("waiter")));
}

fn a_thread_that_ended_before_the_window_is_not_in_it() {
    profiler::start(Config::default().max_age(WINDOW)).unwrap();
    let (wake, woken) = mpsc::channel::<()>();
    let ended = spawn_blocked("ended", move || _ = woken.recv());
    spawn_blocked("stuck", hang);
    let_sampler_run(80);
    drop(wake);
    ended.join().unwrap();
    let_sampler_run(120);
    let file = finish();
    assert_stuck_throughout(&file);
    assert!(file.threads.iter().all(|thread| thread.name != "ended"));
}

fn more_waits_than_cells_are_all_in_a_snapshot() {
    profiler::start(small()).unwrap();
    (0..100).for_each(|_| drop(spawn_blocked("stuck", hang)));
    let_sampler_run(80);
    wrap_the_ring();
    let file = read(&profiler::snapshot().unwrap());
    let is_stuck = |thread: &&support::Thread| weight(thread, |stack| stack.has("hang")) > 0.5 * time_held(&file);
    assert_eq!(file.threads.iter().filter(is_stuck).count(), 100);
}
