//! What a profiler costs when it is left on. Each measurement has a process of its own, and `benches/peers` makes the
//! same ones of other profilers.
//!
//! Half a percent drowns in the noise of a whole run. So the cost is added up instead: the gaps that a spinning thread
//! sees, beyond those that it sees without a profiler, and the CPU time of all threads that are not the workload's.

use std::future::poll_fn;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::thread::JoinHandleExt;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// A profiler's name, and a function that starts it for the rest of the process, given the URL of a store.
pub type Profiler = (&'static str, fn(&str));

/// The first window reads the symbols, which happens once. The time after it is a whole number of windows.
const WARM_UP: Duration = Duration::from_secs(15);
const LENGTH: Duration = Duration::from_secs(20);
/// A shorter gap is the loop's own time. A longer one is the hypervisor's or another thread's, and would be all noise.
const GAPS: std::ops::Range<Duration> = Duration::from_nanos(500)..Duration::from_micros(300);

type Workload = (&'static str, fn() -> Figures);

const WORKLOADS: [Workload; 5] =
    [("busy", busy), ("idle", idle), ("napping", napping), ("5000-threads", many_threads), ("requests", requests)];

/// Shares of one core in percent, wake-ups a second, and mebibytes.
#[derive(Clone, Copy, Default)]
struct Figures {
    gaps: f64,
    other_threads: f64,
    wake_ups: f64,
    resident: f64,
}

fn seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn spawn(work: impl FnOnce() + Send + 'static) -> libc::clockid_t {
    let (thread, mut clock) =
        (thread::Builder::new().name("worker".into()).stack_size(256 << 10).spawn(work).unwrap(), 0);
    // SAFETY: the thread never ends, and `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) };
    clock
}

/// The context switches of all threads but the calling one, including those that have ended.
fn others_wake_ups() -> f64 {
    let count = |who| {
        // SAFETY: zeros are a valid `rusage`, and it is writable.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &mut usage);
            usage
        };
        usage.ru_nvcsw as f64
    };
    count(libc::RUSAGE_SELF) - count(libc::RUSAGE_THREAD)
}

/// Runs `work` on this thread twice, beside the threads with these clocks. It returns the gaps that it has seen.
fn measure(workers: &[libc::clockid_t], work: fn(Duration) -> Duration) -> Figures {
    let read = || {
        let workload =
            || workers.iter().map(|&clock| seconds(clock)).sum::<f64>() + seconds(libc::CLOCK_THREAD_CPUTIME_ID);
        let (before, process, after) = (workload(), seconds(libc::CLOCK_PROCESS_CPUTIME_ID), workload());
        (process - before.midpoint(after), others_wake_ups())
    };
    work(WARM_UP);
    let (before, gaps, after) = (read(), work(LENGTH), read());
    let pages: f64 = fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let length = LENGTH.as_secs_f64();
    Figures {
        gaps: 100.0 * gaps.as_secs_f64() / length,
        other_threads: 100.0 * (after.0 - before.0) / length,
        wake_ups: (after.1 - before.1) / length,
        resident: pages / 256.0,
    }
}

/// The gaps are those of the median tenth of a second, as a hypervisor makes its own in bursts.
#[inline(never)]
fn spin(depth: u32, length: Duration) -> Duration {
    if depth > 0 {
        return black_box(spin(depth - 1, length));
    }
    let tenths = length.as_millis() as u32 / 100;
    let mut gaps = Vec::from_iter((0..tenths).map(|_| gaps_in(length / tenths)));
    gaps.sort();
    gaps[gaps.len() / 2] * tenths
}

fn gaps_in(length: Duration) -> Duration {
    let (start, mut gaps) = (Instant::now(), Duration::ZERO);
    let mut last = start;
    while last - start < length {
        let now = Instant::now();
        gaps += Some(now - last).filter(|gap| GAPS.contains(gap)).unwrap_or_default();
        last = now;
    }
    gaps
}

fn sleep(length: Duration) -> Duration {
    thread::sleep(length);
    Duration::ZERO
}

fn sleepers(count: u32, nap: Duration) -> Vec<libc::clockid_t> {
    let sleeper = move |number| {
        spawn(move || {
            thread::sleep(nap / count * number);
            loop {
                thread::sleep(nap);
            }
        })
    };
    (0..count).map(sleeper).collect()
}

const FOR_EVER: Duration = Duration::from_secs(86_400);

fn busy() -> Figures {
    measure(&sleepers(8, FOR_EVER), |length| spin(30, length))
}

fn idle() -> Figures {
    measure(&sleepers(8, FOR_EVER), sleep)
}

fn napping() -> Figures {
    Figures { wake_ups: f64::NAN, ..measure(&sleepers(50, Duration::from_millis(20)), sleep) }
}

fn many_threads() -> Figures {
    Figures { wake_ups: f64::NAN, ..measure(&sleepers(5000, Duration::from_secs(1)), sleep) }
}

/// Ten thousand tasks a second, each with a route, a trace id and one wait. What their own thread pays is not counted.
fn requests() -> Figures {
    let serve = |length| {
        let (start, mut context) = (Instant::now(), Context::from_waker(Waker::noop()));
        for number in 0..(Duration::as_millis(&length) as u32 * 10) {
            let (trace_id, mut has_waited) = (format!("{number:032x}"), false);
            let wait_once = poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
                true => Poll::Ready(()),
                false => (context.waker().wake_by_ref(), Poll::Pending).1,
            });
            let mut task =
                pin!(profiler::task!("request", route = "/item", trace_id = trace_id.as_str()).wrap(wait_once));
            while task.as_mut().poll(&mut context).is_pending() {}
            thread::sleep((Duration::from_millis(1) * (number / 10)).saturating_sub(start.elapsed()));
        }
        Duration::ZERO
    };
    measure(&[], serve)
}

/// Starts a store on loopback that accepts everything, and returns its URL.
pub fn start_store() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = |stream| {
        let (mut reader, mut length, mut line) = (BufReader::new(stream), 0, String::new());
        while reader.read_line(&mut line).is_ok_and(|len| len != 0) {
            if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
                length = value.trim().parse().unwrap();
            } else if line == "\r\n" {
                let _ = std::io::copy(&mut reader.by_ref().take(length), &mut std::io::sink());
                let _ =
                    std::net::TcpStream::write_all(reader.get_mut(), b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
            }
            line.clear();
        }
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(thread::spawn(move || serve(stream)))));
    url
}

fn run_in_child(workload: &str, profiler: &str, store: &str) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--child", workload, profiler, store]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let numbers =
        Vec::from_iter(String::from_utf8(output.stdout).unwrap().split_whitespace().map(|it| it.parse().unwrap()));
    Figures { gaps: numbers[0], other_threads: numbers[1], wake_ups: numbers[2], resident: numbers[3] }
}

/// Arguments choose workloads by name. `ROUNDS` says how often to run each, and the medians are shown.
pub fn main(profilers: &[Profiler]) {
    let arguments = Vec::from_iter(env::args().skip(1).filter(|argument| argument != "--bench"));
    if let [flag, workload, profiler, store] = &arguments[..]
        && flag == "--child"
    {
        profilers.iter().filter(|it| it.0 == profiler).for_each(|it| it.1(store));
        let Figures { gaps, other_threads, wake_ups, resident } =
            WORKLOADS.iter().find(|it| it.0 == workload).unwrap().1();
        return println!("{gaps} {other_threads} {wake_ups} {resident}");
    }
    let (store, rounds) = (start_store(), env::var("ROUNDS").map_or(3, |rounds| rounds.parse().unwrap()));
    println!(
        "{:<30} {:>8} {:>12} {:>8} {:>11} {:>8}",
        "beyond no profiler", "gaps %", "its threads %", "sum %", "wake-ups/s", "MiB"
    );
    for (workload, _) in WORKLOADS.iter().filter(|it| arguments.is_empty() || arguments.iter().any(|name| name == it.0))
    {
        let round = |_| {
            let none = run_in_child(workload, "none", &store);
            let beyond = |it: Figures| {
                let (gaps, threads) = (it.gaps - none.gaps, it.other_threads - none.other_threads);
                [gaps, threads, gaps + threads, it.wake_ups - none.wake_ups, it.resident - none.resident]
            };
            Vec::from_iter(profilers.iter().map(|(name, _)| beyond(run_in_child(workload, name, &store))))
        };
        let rounds = Vec::from_iter((0..rounds).map(round));
        for (index, (name, _)) in profilers.iter().enumerate() {
            let [gaps, threads, sum, wake_ups, resident] = std::array::from_fn(|column| {
                let mut figures = Vec::from_iter(rounds.iter().map(|round| round[index][column]));
                figures.sort_by(f64::total_cmp);
                figures[figures.len() / 2]
            });
            let name = format!("{workload}, {name}");
            println!("{name:<30} {gaps:>8.3} {threads:>12.3} {sum:>8.3} {wake_ups:>11.1} {resident:>8.1}");
        }
    }
}

/// Ours, with the preset, a folder of windows, the endpoint and the push.
pub const OURS: Profiler = ("marker-profiler", |store| {
    profiler::start(profiler::Config::production().window_folder("windows").listen("127.0.0.1:0").push(store)).unwrap();
});
