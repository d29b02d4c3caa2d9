//! What sampling at 1 kHz costs. Rounds with the sampler and without take turns, and each pair gives one ratio.

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use profiler::{Config, Sampling};

const ROUNDS: usize = 11;

fn seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The CPU time that this thread takes for `work`.
fn timed(work: impl FnOnce()) -> f64 {
    let start = seconds(libc::CLOCK_THREAD_CPUTIME_ID);
    work();
    seconds(libc::CLOCK_THREAD_CPUTIME_ID) - start
}

#[inline(never)]
fn compute(depth: u32) -> u64 {
    if depth > 0 {
        return black_box(compute(depth - 1));
    }
    (0..black_box(200_000_000u64)).fold(1, |hash, n| (hash ^ n).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(5))
}

fn cpu_bound() -> f64 {
    timed(|| _ = black_box(compute(30)))
}

/// Both ends stay on one CPU: that is the fastest, and else their placement would decide the result.
fn ping_pong() -> f64 {
    // SAFETY: no preconditions.
    let cpu = unsafe { libc::sched_getcpu() } as usize;
    let play = |mut socket: UnixStream| {
        // SAFETY: zeros are an empty set, which is as large as we say.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
        timed(|| {
            for _ in 0..30_000 {
                socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0])).unwrap();
            }
        })
    };
    let ends: [UnixStream; 2] = UnixStream::pair().unwrap().into();
    thread::scope(|scope| ends.map(|end| scope.spawn(|| play(end))).map(|end| end.join().unwrap()).iter().sum())
}

fn show(name: &str, figures: impl Iterator<Item = f64>) {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    println!("{name:<48} best {:>7.4}   median {:>7.4}", figures[0], figures[figures.len() / 2]);
}

fn show_ratio(name: &str, pairs: Vec<(f64, f64)>) {
    // The best of the ratios would be the round whose baseline was unluckiest.
    let best = pairs.iter().fold((f64::MAX, f64::MAX), |best, pair| (best.0.min(pair.0), best.1.min(pair.1)));
    let mut ratios: Vec<_> = pairs.iter().map(|(with, without)| with / without).collect();
    ratios.sort_by(f64::total_cmp);
    println!("{name:<48} best {:>7.4}   median {:>7.4}", best.0 / best.1, ratios[ratios.len() / 2]);
}

fn compare(name: &str, work: fn() -> f64) {
    let measure = |sampling| {
        profiler::start(Config::default().sampling(sampling)).unwrap();
        let start = (seconds(libc::CLOCK_PROCESS_CPUTIME_ID), Instant::now());
        let own = work();
        let times = [own, seconds(libc::CLOCK_PROCESS_CPUTIME_ID) - start.0, start.1.elapsed().as_secs_f64()];
        drop(profiler::stop().unwrap());
        times
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [Sampling::Off, Sampling::Wall, Sampling::Cpu].map(measure)).collect();
    for (mode, mode_name) in [(1, "Wall"), (2, "Cpu")] {
        for (clock, clock_name) in ["its threads' CPU", "process CPU", "wall time"].into_iter().enumerate() {
            let pairs = rounds.iter().map(|round| (round[mode][clock], round[0][clock])).collect();
            show_ratio(&format!("{name}, {mode_name} / Off, {clock_name}"), pairs);
        }
    }
}

/// What the kernel and the hypervisor charge for a 1 kHz perf clock whose signal does nothing.
fn floor() {
    extern "C" fn nothing(_: libc::c_int) {}
    const F_SETSIG: libc::c_int = 10;
    // `perf_event_attr` for the task clock, in user mode only.
    let attributes: [u64; 8] = [1 | 64 << 32, 1, 1_000_000, 0, 0, 0b11 << 5, 1, 0];
    let signalled = || {
        // SAFETY: the attributes are as long as they say, the handler is harmless, and the descriptor is ours.
        unsafe {
            libc::signal(libc::SIGPROF, nothing as *const () as usize);
            let clock = libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, 0) as libc::c_int;
            assert!(clock >= 0, "perf_event_open is refused");
            libc::fcntl(clock, libc::F_SETOWN, libc::getpid());
            libc::fcntl(clock, F_SETSIG, libc::SIGPROF);
            libc::fcntl(clock, libc::F_SETFL, libc::O_ASYNC);
            (cpu_bound(), libc::close(clock)).0
        }
    };
    show_ratio("CPU-bound, an empty handler / Off", (0..ROUNDS).map(|_| (signalled(), cpu_bound())).collect());
}

fn idle_threads(count: usize) {
    let end = Barrier::new(count + 1);
    thread::scope(|scope| {
        (0..count).for_each(|_| drop(scope.spawn(|| end.wait())));
        profiler::start(Config::default()).unwrap();
        let share = |_| {
            let start = (seconds(libc::CLOCK_PROCESS_CPUTIME_ID), Instant::now());
            thread::sleep(Duration::from_millis(500));
            (seconds(libc::CLOCK_PROCESS_CPUTIME_ID) - start.0) / start.1.elapsed().as_secs_f64()
        };
        show(&format!("{count} idle threads, share of one core"), (0..7).map(share));
        drop(profiler::stop().unwrap());
        end.wait();
    });
}

/// A lightly loaded service: what the sampler adds to threads that sleep for 20 ms at a time.
fn napping_threads(count: usize) {
    let share = |sampling| {
        profiler::start(Config::default().sampling(sampling)).unwrap();
        let start = (seconds(libc::CLOCK_PROCESS_CPUTIME_ID), Instant::now());
        let nap = || (0..50).for_each(|_| thread::sleep(Duration::from_millis(20)));
        thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(nap))));
        let share = (seconds(libc::CLOCK_PROCESS_CPUTIME_ID) - start.0) / start.1.elapsed().as_secs_f64();
        (share, profiler::stop()).0
    };
    let added = |_| share(Sampling::Wall) - share(Sampling::Off);
    show(&format!("{count} napping threads, share of one core"), (0..5).map(added));
}

/// The time for which the program waits for a thread that does nothing, with no recording and with one.
fn thread_starts() {
    let timed = |is_recording: bool| {
        if is_recording {
            profiler::start(Config::default()).unwrap();
        }
        let start = Instant::now();
        (0..5000).for_each(|_| thread::spawn(|| ()).join().unwrap());
        (start.elapsed().as_secs_f64(), profiler::stop()).0
    };
    show_ratio(
        "Starting and joining a thread, Wall / none",
        (0..2 * ROUNDS).map(|_| (timed(true), timed(false))).collect(),
    );
}

fn main() {
    thread_starts();
    compare("CPU-bound", cpu_bound);
    compare("ping-pong", ping_pong);
    idle_threads(10);
    idle_threads(1000);
    napping_threads(50);
    floor();
}
