//! A profile that leaves out the start of its recording still holds the state that began there.

use std::hint::black_box;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Waker};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;
use std::{fs, future, thread};

use profiler::locks::Mutex;
use profiler::{Bytes, Config, Fraction, Profile, counter, frame, gauge, marker, span, task};
use support::{Child, Phase, ProfileFile, Viewer};

use crate::tools::{finish, on_thread, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_triggers_file_is_whole,
        a_profile_with_a_maximum_age_is_whole,
        a_snapshot_of_a_wrapped_ring_is_whole,
        a_wrapped_ring_is_whole_at_stop,
        what_a_crash_leaves_is_whole,
        a_recording_file_is_whole,
        a_level_agrees_with_its_points_for_every_kind_of_number,
        graphs_begin_exactly_where_the_overwritten_points_left_them,
        snapshots_agree_with_a_thread_that_never_stops,
        levels_without_room_are_reported_and_literal_names_come_first,
        a_pause_may_be_older_than_the_profile,
        the_viewer_retains_a_leak_that_is_older_than_the_profile,
    ]
}

const MIB: usize = 1 << 20;
const AGE: Duration = Duration::from_millis(200);

fn small_ring() -> Config {
    Config::default().capacity(512 << 10)
}

/// `stop` cuts the time after the trigger short.
fn from_trigger_to_stop() -> Config {
    Config::default().trigger_folder("slow").trigger_before(Duration::ZERO).trigger_after(Duration::from_secs(3600))
}

fn trigger_file() -> ProfileFile {
    ProfileFile::read(fs::read_dir("slow").unwrap().next().unwrap().unwrap().path())
}

/// Overwrites all of a [`small_ring`], with few events.
fn wrap_ring() {
    let text = [b'x'; 4000];
    (0..400).for_each(|_| marker!("filler", text = str::from_utf8(&text).unwrap()));
}

/// Its pages are never touched, and it is large enough to be sampled for certain.
#[inline(always)]
fn block(mebibytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(mebibytes * MIB))
}

#[inline(never)]
fn leak() {
    (0..8).for_each(|_| std::mem::forget(block(4)));
}

#[inline(never)]
fn freed_within() -> Vec<u8> {
    black_box(block(8))
}

#[inline(never)]
fn freed_before() {
    drop(block(16));
}

/// Starts a thread that waits for `lock`, and returns once it is blocked.
fn start_waiter<'a>(scope: &'a Scope<'a, '_>, name: &str, lock: &'a Mutex<()>) -> ScopedJoinHandle<'a, ()> {
    #[inline(never)]
    fn wait_here(lock: &Mutex<()>, folder: &OnceLock<PathBuf>) {
        folder.set(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        drop(lock.lock());
    }
    let folder = Arc::new(OnceLock::new());
    let shared = folder.clone();
    let waiter = thread::Builder::new().name(name.into()).spawn_scoped(scope, move || wait_here(lock, &shared));
    while !folder.get().is_some_and(|folder| fs::read_to_string(folder.join("stat")).unwrap().contains(") S ")) {
        thread::yield_now();
    }
    waiter.unwrap()
}

/// Sets up state of each kind, has `begin_window` leave that behind, changes some of it, and calls `end_window`.
fn play<R>(config: Config, begin_window: impl FnOnce(), end_window: impl FnOnce() -> R) -> R {
    profiler::start(config).unwrap();
    let (held, released) = (Mutex::new(()), Mutex::new(()));
    thread::scope(|scope| {
        let (_guard, guard) = (held.lock(), released.lock());
        start_waiter(scope, "stuck", &held);
        let waited = start_waiter(scope, "waited", &released);
        let (_open, ending) = (span!("open", n = 1), span!("ends within", n = 2));
        let mut pending = pin!(task!("pending", n = 3).wrap(future::pending::<()>()));
        // These threads fill the block that has the poller's chunk, and take over its slot.
        let pass_by = || (0..40).for_each(|_| on_thread("passer-by", || drop(span!("brief"))));
        pass_by();
        on_thread("poller", || _ = pending.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        pass_by();
        leak();
        freed_before();
        let block = on_thread("allocator", freed_within);
        for value in [1, 2, 3] {
            gauge!("steady", if value == 3 { 0.1f32 } else { 9.0 });
            gauge!("changing", value);
            gauge!(black_box("named at run time"), Bytes(value));
            counter!("sent", value);
        }
        on_thread("gone", || (gauge!("changing", 4), counter!("sent", 10), counter!("idle", -5)));
        frame!("render");
        marker!("before");

        begin_window();
        marker!("within");
        drop((block, ending, guard));
        waited.join().unwrap();
        gauge!("changing", 5);
        counter!("sent", 100);
        frame!("render");
        end_window()
    })
}

fn gauge_values(file: &ProfileFile, name: &str) -> Vec<f64> {
    file.markers(name).iter().map(|point| point.data["value"].as_f64().unwrap()).collect()
}

fn amounts(file: &ProfileFile, name: &str) -> Vec<f64> {
    file.counter(name).changes.iter().map(|change| change.1).collect()
}

fn assert_whole(file: &ProfileFile) {
    assert!(file.markers("before").is_empty());
    let start = file.json["meta"]["profilingStartTime"].as_f64().unwrap();
    assert_heap(file, start);

    assert_eq!(gauge_values(file, "steady"), [0.1]);
    assert_eq!(gauge_values(file, "changing"), [4.0, 5.0]);
    let named = file.marker("named at run time");
    assert!(named.data["value"] == 3 && named.start == start && named.field_schema("value")["format"] == "bytes");
    assert_eq!(amounts(file, "sent"), [0.0, 16.0, 100.0]);
    assert_eq!(amounts(file, "idle"), [0.0, -5.0]);
    assert_eq!(file.markers("Resident memory")[0].start, start);

    for (thread, name, phase) in [
        (file.main_thread(), "open", Phase::Start),
        (file.main_thread(), "ends within", Phase::Interval),
        (file.thread("poller"), "pending", Phase::Start),
        (file.thread("stuck"), "Mutex wait", Phase::Start),
        (file.thread("waited"), "Mutex wait", Phase::Interval),
    ] {
        let marker = thread.marker(name);
        assert!(marker.phase == phase && marker.start < start, "{marker:?}");
        if name == "Mutex wait" {
            assert!(marker.stack.has("wait_here") && marker.data["holder"] == file.main_thread().name, "{marker:?}");
        }
    }
}

fn assert_heap(file: &ProfileFile, start: f64) {
    let rows = |function| {
        let rows = file.main_thread().allocations.iter().filter(|row| row.stack.has(function));
        rows.map(|row| (row.time == start, row.weight / MIB as f64)).collect::<Vec<_>>()
    };
    assert_eq!(rows("leak"), [(true, 4.0); 8]);
    assert_eq!(rows("freed_within"), [(true, 8.0), (false, -8.0)]);
    assert_eq!(rows("freed_before"), []);
    // The test itself has a few small blocks.
    let heap = file.counter("Heap");
    let (first, last) = (heap.changes[1].1 / MIB as f64, heap.total() / MIB as f64);
    assert!((40.0..41.5).contains(&first) && (32.0..33.5).contains(&last), "from {first} to {last} MiB");
}

fn a_triggers_file_is_whole() {
    drop(play(from_trigger_to_stop(), || profiler::trigger("slow"), profiler::stop).unwrap());
    let file = trigger_file();
    assert_whole(&file);
    assert!(file.marker("render").start < file.marker("Trigger").start);
}

fn a_profile_with_a_maximum_age_is_whole() {
    // A stall ages what should be within the window too; then the attempt shows nothing.
    let attempt = |_| read(play(Config::default().max_age(AGE), || thread::sleep(AGE), profiler::stop).unwrap());
    let file = (0..).map(attempt).find(|file| !file.markers("within").is_empty()).unwrap();
    assert_whole(&file);
    assert!(file.marker("render").end - file.marker("render").start > 199.0);
}

fn a_snapshot_of_a_wrapped_ring_is_whole() {
    let profile = play(small_ring(), wrap_ring, profiler::snapshot).unwrap();
    // Or the export would be sampled, which is slow.
    profiler::pause().unwrap();
    assert_whole(&read(profile));
}

fn a_wrapped_ring_is_whole_at_stop() {
    assert_whole(&read(play(small_ring(), wrap_ring, profiler::stop).unwrap()));
}

fn what_a_crash_leaves_is_whole() {
    let ending = Child::scenario(|| play(small_ring().output("p.json"), wrap_ring, || std::process::abort())).run();
    assert_whole(&read(Profile::recover(ending.assert_signal(libc::SIGABRT).dir().join("p.json.rec")).unwrap()));
}

fn a_recording_file_is_whole() {
    let config = small_ring().recording_file("live.rec");
    let profile = play(config, wrap_ring, || Profile::recover("live.rec")).unwrap();
    profiler::pause().unwrap();
    assert_whole(&read(profile));
}

/// A graph's later points are written another way than its first, and levels hold numbers in a form of their own.
fn a_level_agrees_with_its_points_for_every_kind_of_number() {
    macro_rules! graphs {
        ($($name:literal: $value:expr => $shown:expr,)*) => {
            (|| { $(gauge!($name, $value); counter!(black_box($name), $value);)* }, [$(($name, $shown)),*])
        };
    }
    let (add_points, expected) = graphs! {
        "large": 1u64 << 40 => 2f64.powi(40),
        "negative": -300 => -300.0,
        "wide": -(1i128 << 40) => -2f64.powi(40),
        "single": 0.5f32 => 0.5,
        "double": 2.25 => 2.25,
        "share": Fraction(0.75) => 0.75,
        "size": Bytes(1024) => 1024.0,
        "time": Duration::from_micros(2500) => 2.5,
    };
    profiler::start(small_ring().exclude_categories(["Memory"])).unwrap();
    (0..4).for_each(|_| add_points());
    [1.0, f64::NAN, f64::INFINITY, 2.0].into_iter().for_each(|amount| counter!("odd", amount));
    wrap_ring();
    (0..3).for_each(|_| add_points());
    let file = finish();
    for (name, value) in expected {
        assert_eq!(gauge_values(&file, name), [value; 4], "{name}");
        assert_eq!(amounts(&file, name), [0.0, 4.0 * value, value, value, value], "{name}");
    }
    assert_eq!(amounts(&file, "odd"), [0.0, 3.0]);
}

/// Adds point `n` to both graphs, so that the counter's total is always the gauge's value.
fn step(n: u64) {
    counter!("steps", 1);
    gauge!("step", n);
}

/// Returns the last step.
fn assert_steps_follow_on(file: &ProfileFile) -> f64 {
    let (values, amounts) = (gauge_values(file, "step"), amounts(file, "steps"));
    assert!(values[0] > 1.0 && values.windows(2).all(|pair| pair[0] + 1.0 == pair[1]), "{values:?}");
    // A profile may begin or end between the two points of a step.
    let (last, total) = (values[values.len() - 1], file.counter("steps").total());
    assert!([0.0, 1.0].contains(&(amounts[1] - values[0])), "{} at step {}", amounts[1], values[0]);
    assert!([0.0, 1.0].contains(&(total - last)), "{total} at step {last}");
    assert_eq!(file.markers("step")[0].start, file.json["meta"]["profilingStartTime"]);
    total
}

fn graphs_begin_exactly_where_the_overwritten_points_left_them() {
    profiler::start(Config::default().capacity(128 << 10)).unwrap();
    on_thread("first", || (1..=3000).for_each(step));
    (3001..=8000).for_each(step);
    on_thread("last", || (8001..=9000).for_each(step));
    assert_eq!(assert_steps_follow_on(&finish()), 9000.0);

    // Here the window begins in the middle of a chunk.
    profiler::start(from_trigger_to_stop()).unwrap();
    (1..=500).for_each(step);
    profiler::trigger("slow");
    (501..=510).for_each(step);
    drop(profiler::stop().unwrap());
    let file = trigger_file();
    assert_eq!((assert_steps_follow_on(&file), gauge_values(&file, "step")[0]), (510.0, 500.0));
}

/// Whatever changes while a snapshot is being copied must show as it was when the copy began.
fn snapshots_agree_with_a_thread_that_never_stops() {
    #[inline(never)]
    fn replace(blocks: &mut [Vec<u8>], n: u64) {
        blocks[n as usize % blocks.len()] = block(4);
    }
    profiler::start(Config::default().max_age(Duration::from_millis(3))).unwrap();
    let (is_full, is_done) = (mpsc::channel(), mpsc::channel::<()>());
    let worker = thread::spawn(move || {
        let mut blocks = vec![Vec::new(); 20];
        for n in (1..).take_while(|_| is_done.1.try_recv().is_err()) {
            replace(&mut blocks, n);
            step(n);
            if n == 50 {
                thread::sleep(Duration::from_millis(3));
                is_full.0.send(()).unwrap();
            }
        }
    });
    is_full.1.recv().unwrap();
    let profiles = [(); 3].map(|()| profiler::snapshot().unwrap());
    is_done.0.send(()).unwrap();
    worker.join().unwrap();
    profiler::pause().unwrap();
    for file in profiles.map(read) {
        assert_steps_follow_on(&file);
        let rows = file.main_thread().allocations.iter().filter(|row| row.stack.has("replace"));
        let live = rows.map(|row| row.weight).sum::<f64>() / (4 * MIB) as f64;
        assert!(live == 20.0 || live == 21.0, "{live} blocks");
    }
}

fn levels_without_room_are_reported_and_literal_names_come_first() {
    let is_reported =
        |profile: &Profile| profile.warnings().iter().any(|text| text.contains("no room for their levels"));
    profiler::start(small_ring()).unwrap();
    (0..500).for_each(|n| gauge!(&format!("gauge {n}"), n));
    counter!("literal", 7);
    assert!(!is_reported(&profiler::snapshot().unwrap()), "nothing is missing yet");
    wrap_ring();
    let profile = profiler::stop().unwrap();
    assert!(is_reported(&profile));
    let file = read(profile);
    assert!(file.counter("literal").total() == 7.0 && gauge_values(&file, "gauge 100") == [100.0]);
}

fn a_pause_may_be_older_than_the_profile() {
    profiler::start(Config::default().max_age(AGE)).unwrap();
    profiler::pause().unwrap();
    thread::sleep(AGE + AGE / 10);
    let still_paused = profiler::snapshot().unwrap();
    // A stall may age the end of the pause too; then the profile shows nothing.
    let resumed = profiler::resume().map(|()| marker!("resumed")).and_then(|()| profiler::stop()).unwrap();
    let resumed = Some(read(resumed)).filter(|file| !file.markers("resumed").is_empty());
    for file in resumed.into_iter().chain([read(still_paused)]) {
        let (pause, start) = (file.marker("Profiler paused"), &file.json["meta"]["profilingStartTime"]);
        assert!(pause.start < start.as_f64().unwrap() && pause.end - pause.start > 200.0, "{pause:?}");
    }
}

fn the_viewer_retains_a_leak_that_is_older_than_the_profile() {
    profiler::start(small_ring()).unwrap();
    leak();
    let block = freed_within();
    wrap_ring();
    drop(block);
    profiler::stop().unwrap().save("p.json").unwrap();
    let query = "thread samples-top-down --thread t-0 --strategy native-retained-allocations";
    let answer = Viewer::load("p.json").query(query);
    let roots = answer["regularCallTree"]["children"].as_array().unwrap();
    let total: f64 = roots.iter().map(|root| root["totalSamples"].as_f64().unwrap()).sum();
    assert_eq!((total / MIB as f64).round(), 32.0, "{answer}");
}
