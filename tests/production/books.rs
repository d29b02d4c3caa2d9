//! Successive windows hold each nanosecond, byte and wait once.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use profiler::{Config, Sampling, marker, task};
use support::Child;

use crate::pprof::{Pprof, Sample, sum};
use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        windows_add_up_to_the_cpu_clock,
        so_do_those_of_the_default_sampler,
        so_do_those_of_cpu_time_alone,
        a_thread_that_ends_between_two_looks_keeps_its_stacks,
        a_pause_is_in_no_window,
        a_ring_that_wraps_is_read_in_time,
        what_a_flood_overwrites_is_shown_as_such,
        threads_beyond_the_budget_keep_their_time,
        a_window_that_ends_during_stop_counts_nothing_twice,
        a_long_round_invents_no_short_threads,
        allocations_and_waits_are_counted_once,
        the_workers_own_memory_is_not_sampled,
        the_folder_keeps_the_newest_and_no_descriptor,
        the_last_window_is_saved_however_the_program_ends,
    ]
}

/// The CPU time of the process and of its own threads, by their clocks.
#[derive(Default)]
struct Clocks {
    process: f64,
    program: f64,
}

impl Clocks {
    /// `work` returns the CPU time of the threads that it has started.
    fn add(&mut self, work: impl FnOnce() -> f64) {
        let (process, own) = (process_cpu_time(), cpu_time());
        self.program += work() + cpu_time() - own;
        self.process += process_cpu_time() - process;
    }

    #[track_caller]
    fn assert_in(&self, windows: &[Pprof]) {
        assert_near("the process", sum(windows, "cpu", |_| true), self.process, 0.02);
        assert_near("the program", sum(windows, "cpu", |sample| !sample.has("[profiler]")), self.program, 0.02);
    }
}

#[inline(never)]
fn rest(time: Duration) {
    thread::sleep(time);
    black_box(());
}

/// A busy thread, one that works and sleeps in turns, and short ones.
fn mixed_work() -> f64 {
    let busy = spawn("busy", || (spin(600.0 * MS), cpu_time()).1);
    let napping = spawn("napping", || {
        for _ in 0..60 {
            spin(3.0 * MS);
            rest(Duration::from_millis(7));
        }
        cpu_time()
    });
    let short: f64 = (0..50).map(|_| spawn("short", || (spin(4.0 * MS), cpu_time()).1).join().unwrap()).sum();
    short + busy.join().unwrap() + napping.join().unwrap()
}

fn record_mixed_work(config: Config) -> Vec<Pprof> {
    let mut clocks = Clocks::default();
    start(config);
    clocks.add(|| {
        let_a_window_pass();
        (mixed_work(), let_a_window_pass()).0
    });
    stop();
    let windows = windows_in(FOLDER);
    clocks.assert_in(&windows);
    let in_spin = sum(&windows, "cpu", |sample| sample.has("spin") && sample.label("thread") == Some("busy"));
    assert!(in_spin > 200.0 * MS, "{in_spin}");
    windows
}

fn windows_add_up_to_the_cpu_clock() {
    let (sender, tid) = mpsc::channel();
    spawn("sleeper-12", move || (sender.send(()), rest(NEVER)));
    tid.recv().unwrap();
    let windows = record_mixed_work(short_windows());
    let length = windows.iter().map(|window| window.duration as f64).sum();
    let is_asleep = |sample: &Sample| sample.label("thread") == Some("sleeper-*") && sample.has("rest");
    assert_near("the sleeper", sum(&windows, "wall", is_asleep), length, 0.05);
    assert_near(
        "the span",
        (windows.last().map(|it| it.time + it.duration).unwrap() - windows[0].time) as f64,
        length,
        0.05,
    );
}

fn so_do_those_of_the_default_sampler() {
    record_mixed_work(Config::default().window(Duration::from_millis(100)).window_folder(FOLDER));
}

fn so_do_those_of_cpu_time_alone() {
    let windows = record_mixed_work(short_windows().sampling(Sampling::Cpu).max_age(Duration::from_millis(10)));
    assert_eq!(sum(&windows, "wall", |_| true), 0.0);
}

/// No slice will ever cover its last samples, so a window must not leave those to the next.
fn a_thread_that_ends_between_two_looks_keeps_its_stacks() {
    start(short_windows().window(NEVER));
    let mut spun = 0.0;
    for _ in 0..5 {
        let (go, told) = mpsc::channel();
        let worker = spawn("worker", move || (told.recv(), spin(100.0 * MS)).1);
        // This has the sampler find the thread, and uses up its budget.
        (0..30).for_each(|_| drop(profiler::snapshot()));
        spun += (go.send(()), worker.join().unwrap()).1;
    }
    stop();
    let found = sum(&windows_in(FOLDER), "cpu", |sample| sample.has("spin"));
    assert!(found > 0.7 * spun, "{found} of {spun}");
}

#[inline(never)]
fn while_paused() {
    black_box(spin(300.0 * MS));
}

fn a_pause_is_in_no_window() {
    let mut clocks = Clocks::default();
    start(short_windows());
    for _ in 0..2 {
        clocks.add(|| (let_a_window_pass(), spin(500.0 * MS), 0.0).2);
        profiler::pause().unwrap();
        while_paused();
        profiler::resume().unwrap();
    }
    stop();
    let windows = windows_in(FOLDER);
    clocks.assert_in(&windows);
    assert_eq!(sum(&windows, "cpu", |sample| sample.has("while_paused")), 0.0);
}

fn fill_ring(bytes: usize) {
    let text = "x".repeat(1000);
    (0..bytes / 1000).for_each(|_| marker!("filler", text = text.as_str()));
}

fn a_ring_that_wraps_is_read_in_time() {
    const CAPACITY: usize = 2 << 20;
    let mut clocks = Clocks::default();
    start(short_windows().window(NEVER).capacity(CAPACITY));
    wait_until("the worker has its name", || our_thread("window").is_some());
    let file = |name| fs::read_to_string(our_thread("window").unwrap().join(name)).unwrap();
    let time_worked = || file("schedstat").split(' ').next().unwrap().parse::<f64>().unwrap();
    let mut spun = 0.0;
    clocks.add(|| {
        for _ in 0..7 {
            spun += spin(100.0 * MS);
            let before = time_worked();
            fill_ring(CAPACITY * 3 / 10);
            wait_until("the worker has read it", || time_worked() > before + 2.0 * MS && file("stat").contains(") S "));
        }
        0.0
    });
    assert!(profiler::stop().unwrap().stats().overwritten() > 1000);
    let windows = windows_in(FOLDER);
    clocks.assert_in(&windows);
    assert_eq!((windows.len(), sum(&windows, "cpu", |sample| sample.has("[overwritten"))), (1, 0.0));
    assert_near("the stacks", sum(&windows, "cpu", |sample| sample.has("spin")), spun, 0.3);
}

fn what_a_flood_overwrites_is_shown_as_such() {
    let mut clocks = Clocks::default();
    start(short_windows().capacity(256 << 10));
    clocks.add(|| {
        let began = cpu_time();
        while cpu_time() - began < 1500.0 * MS {
            fill_ring(1 << 20);
        }
        (let_a_window_pass(), 0.0).1
    });
    stop();
    let windows = windows_in(FOLDER);
    assert_near("the process", sum(&windows, "cpu", |_| true), clocks.process, 0.02);
    assert!(sum(&windows, "cpu", |sample| sample.has("[overwritten")) > 0.0);
    assert!(command("report windows").assert_success().stdout.contains("raise `capacity`"));
}

/// There are far too many for a look at each in a window.
fn threads_beyond_the_budget_keep_their_time() {
    const THREADS: usize = 1000;
    let (sender, clocks) = mpsc::channel();
    for number in 0..THREADS {
        let sender = sender.clone();
        spawn(&format!("pool {number}"), move || {
            // This is the id by which other threads read its CPU clock.
            sender.send((!support::process::tid() << 3 | 6) as libc::clockid_t).unwrap();
            loop {
                rest(Duration::from_millis(100));
            }
        });
    }
    let clocks = Vec::from_iter(clocks.iter().take(THREADS));
    let pool_time = || clocks.iter().map(|&id| support::process::clock(id).as_nanos() as f64).sum::<f64>();
    let before_start = pool_time() + cpu_time();
    start(short_windows().window(Duration::from_millis(500)));
    let before = pool_time() + cpu_time();
    spin(2000.0 * MS);
    wait_until("there are enough windows", || window_files(FOLDER).len() >= 6);
    let least = pool_time() + cpu_time() - before;
    stop();
    // The pool also runs during `start` and `stop`, and the recording has a part of that.
    let most = pool_time() + cpu_time() - before_start;
    let (windows, in_pool) = (windows_in(FOLDER), |sample: &Sample| sample.label("thread") == Some("pool *"));
    let found = sum(&windows, "cpu", |sample| !sample.has("[profiler]"));
    assert_near("the program", found, found.clamp(least, most), 0.01);
    // The threads are watched one after the other in the first window, and no longer in the last.
    let middle = &windows[2..windows.len() - 2];
    let all = THREADS as f64 * middle.iter().map(|window| window.duration as f64).sum::<f64>();
    assert_near("the pool", sum(middle, "wall", in_pool), all, 0.02);
    assert_near("its rest", sum(middle, "wall", |sample| in_pool(sample) && sample.has("rest")), all, 0.1);
}

/// With this many threads the sampler takes longer to end than a window lasts.
fn a_window_that_ends_during_stop_counts_nothing_twice() {
    static SPINS: AtomicBool = AtomicBool::new(true);
    (0..1000).for_each(|_| drop(spawn("pool", || rest(NEVER))));
    start(short_windows());
    let busy = spawn("busy", || {
        while SPINS.load(Relaxed) {
            spin(MS);
        }
        cpu_time()
    });
    let_a_window_pass();
    stop();
    SPINS.store(false, Relaxed);
    let (most, windows) = (busy.join().unwrap(), windows_in(FOLDER));
    let found = sum(&windows, "cpu", |sample| sample.label("thread") == Some("busy"));
    assert!(found > 0.0 && found <= most, "{found} of {most}");
    // A window that was cut without the sampler would lack the time of the profiler's own threads.
    let lacks_books = |window: &&Pprof| window.sum("cpu", |sample| sample.has("[profiler]")) == 0.0;
    assert_eq!(windows[..windows.len() - 1].iter().filter(lacks_books).count(), 0);
    for pair in windows.windows(2) {
        assert!((pair[0].time + pair[0].duration).abs_diff(pair[1].time) < 20_000_000, "a gap between two windows");
    }
}

/// The busy thread gets the first look of each round, and runs on while the sampler looks at all the others.
fn a_long_round_invents_no_short_threads() {
    let (go, told) = mpsc::channel();
    let (has_begun, begun) = mpsc::channel();
    spawn("busy", move || (told.recv(), spin(10.0 * MS), has_begun.send(()), spin(f64::INFINITY)));
    (0..1000).for_each(|_| drop(spawn("pool", || rest(NEVER))));
    start(Config::default().window(NEVER).window_folder(FOLDER));
    drop((profiler::snapshot(), go.send(()), begun.recv()));
    stop();
    let invented = sum(&windows_in(FOLDER), "cpu", |sample| sample.label("thread") == Some("[short threads]"));
    assert!(invented < 4.0 * MS, "{invented}");
}

#[inline(never)]
fn allocate_big(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

fn allocations_and_waits_are_counted_once() {
    static LOCK: profiler::locks::Mutex<()> = profiler::locks::Mutex::new(());
    start(short_windows());
    let (kept, freed, guard) = (allocate_big(64 << 20), allocate_big(32 << 20), LOCK.lock());
    let (runtime, (wake, woken)) = (runtime(), tokio::sync::oneshot::channel());
    let timed_task = runtime.spawn(task!("waiter").wrap(async { (Instant::now(), woken.await).0.elapsed() }));
    let timed_lock = spawn("locker", || (Instant::now(), drop(LOCK.lock())).0.elapsed());
    wait_until("both wait", || windows_in(FOLDER).last().is_some_and(|it| it.sum("parked_tasks", |_| true) == 1.0));
    (0..3).for_each(|_| let_a_window_pass());
    drop((freed, guard, wake.send(())));
    let waits = [timed_lock.join().unwrap(), runtime.block_on(timed_task).unwrap()];
    stop();

    let (windows, is_big) = (windows_in(FOLDER), |sample: &Sample| sample.has("allocate_big"));
    let last = windows.last().unwrap();
    assert_near("allocated", sum(&windows, "alloc_space", is_big), f64::from(96 << 20), 0.01);
    assert_near("in use", last.sum("inuse_space", is_big), kept.capacity() as f64, 0.01);
    assert_eq!([sum(&windows, "alloc_objects", is_big), last.sum("parked_tasks", |_| true)], [2.0, 0.0]);
    for (kind, truth) in ["lock", "task"].into_iter().zip(waits) {
        assert_eq!(sum(&windows, &format!("{kind}_waits"), |_| true), 1.0, "{kind}");
        assert_near(kind, sum(&windows, &format!("{kind}_delay"), |_| true), truth.as_nanos() as f64, 0.05);
    }
}

/// It reads megabytes of symbols, while this thread allocates a few kilobytes.
fn the_workers_own_memory_is_not_sampled() {
    start(short_windows());
    let_a_window_pass();
    let samples = profiler::stop().unwrap().stats().kept();
    assert!(samples < 200, "{samples}");
}

fn the_folder_keeps_the_newest_and_no_descriptor() {
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let (before, old, foreign) =
        (descriptors(), "windows/window-20200101T000000.000000Z-1.pb.gz", "windows/mine.pb.gz");
    fs::create_dir(FOLDER).and_then(|()| fs::write(old, "")).and_then(|()| fs::write(foreign, "")).unwrap();
    start(short_windows().window_keep(3));
    (0..3).for_each(|_| let_a_window_pass());
    wait_until("the worker holds no file", || descriptors() == before);
    stop();
    assert_eq!((windows_in(FOLDER).len(), fs::exists(old).unwrap(), fs::exists(foreign).unwrap()), (3, false, true));
    assert_eq!(our_thread("window"), None);
}

fn the_last_window_is_saved_however_the_program_ends() {
    for signal in [None, Some(libc::SIGTERM)] {
        let child = Child::scenario(|| {
            assert!(profiler::start_from_env().unwrap());
            println!("spun {}", spin(300.0 * MS));
            std::io::stdin().read_line(&mut String::new()).unwrap();
        });
        let child = child.env("PROFILER_PRESET", "production").env("PROFILER_WINDOW", "30min");
        let mut child = child.env("PROFILER_WINDOW_FOLDER", FOLDER).spawn();
        let spun: f64 = child.wait_for_line("spun ").parse().unwrap();
        if let Some(signal) = signal {
            child.signal(signal);
        }
        let folder = child.dir().join(FOLDER);
        if signal.is_some() {
            child.wait_until("the window", || window_files(&folder).pop());
        }
        let ending = child.wait();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&ending.status), signal, "{ending}");
        assert_near("the last window", sum(&windows_in(folder), "cpu", |sample| sample.has("spin")), spun, 0.3);
    }
}
