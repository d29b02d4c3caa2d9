//! The memory and time that it takes to save a full ring, for each kind of event and each way to a file.
//!
//!     cargo bench --bench save [-- KIND...]
//!
//! Each case runs in a process of its own, with the default settings, and reads its peak from the kernel.

use std::fmt::Write;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use profiler::{Config, Flow, counter, gauge, marker, span};

const MIB: usize = 1 << 20;
const CAPACITY: usize = 64 * MIB;
const KINDS: [&str; 11] = [
    "markers",
    "spans",
    "fields",
    "long",
    "stacks",
    "flows",
    "names",
    "gauges",
    "gauge-names",
    "counter-names",
    "threads",
];
const WAYS: [&str; 4] = ["stop", "exit", "trigger", "snapshot"];

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1));
    if let [flag, kind, way, capacity] = &arguments[..]
        && flag == "--measure"
    {
        return measure_here(kind, way, capacity.parse().unwrap());
    }
    // `cargo test --benches` runs this too, unoptimised.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let chosen = |kind: &&str| arguments.len() == 1 || arguments.iter().any(|argument| argument == kind);
    println!("A ring of 64 MiB. Peaks are in MiB; the target is 128.");
    println!("{:14}{:>9}{:>9}{:>9}{:>9}  after stop  seconds  for a tenth", "", WAYS[0], WAYS[1], WAYS[2], WAYS[3]);
    for kind in KINDS.into_iter().filter(chosen) {
        let [stop, exit, trigger, snapshot] = WAYS.map(|way| measure(kind, way, CAPACITY));
        let tenth = measure(kind, "stop", CAPACITY / 10);
        println!(
            "{kind:14}{:9.0}{:9.0}{:9.0}{:9.0}{:12.0}{:9.2}{:13.2}",
            stop.peak, exit.peak, trigger.peak, snapshot.peak, stop.after, stop.seconds, tenth.seconds
        );
    }
}

struct Cost {
    /// These two are resident memory, in MiB.
    peak: f64,
    after: f64,
    seconds: f64,
}

fn measure(kind: &str, way: &str, capacity: usize) -> Cost {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(env::current_exe().unwrap()));
    command.args(["--measure", kind, way, &capacity.to_string()]).current_dir(&folder).stderr(Stdio::inherit());
    let (peak, after, seconds) = serde_json::from_slice(&command.output().unwrap().stdout).expect("it failed");
    let mut files = fs::read_dir(&folder).unwrap().flatten();
    assert!(files.any(|file| file.file_name().to_string_lossy().ends_with(".json.gz")), "nothing was saved");
    Cost { peak, after, seconds }
}

/// A figure of `/proc/self/status`, in MiB.
fn memory(key: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

static SAVING_SINCE: OnceLock<Instant> = OnceLock::new();

/// It is registered before the profiler's own handler, and so runs after it.
extern "C" fn print_cost() {
    println!("[{}, {}, {}]", memory("VmHWM"), memory("VmRSS"), SAVING_SINCE.get().unwrap().elapsed().as_secs_f64());
}

fn measure_here(kind: &str, way: &str, capacity: usize) {
    // SAFETY: the function takes no arguments, and does not exit.
    unsafe { libc::atexit(print_cost) };
    let config = Config::default().capacity(capacity);
    let config = match way {
        "stop" | "exit" => config.output("p.json.gz"),
        // The trigger's window is the whole ring.
        "trigger" => config.trigger_folder(".").trigger_before(Duration::from_secs(3600)).trigger_after(Duration::ZERO),
        _ => config,
    };
    profiler::start(config).unwrap();
    fill(kind, capacity);
    SAVING_SINCE.set(Instant::now()).unwrap();
    match way {
        "stop" => drop(profiler::stop().unwrap()),
        "trigger" => profiler::trigger("full"),
        "snapshot" => profiler::snapshot().unwrap().save("p.json.gz").unwrap(),
        _ => {}
    }
}

/// Records until the ring has been touched nearly to its end, and then a twentieth more.
fn fill(kind: &str, capacity: usize) {
    let (full, long, mut name) = (memory("VmRSS") + (capacity / MIB) as f64 * 0.97, "x".repeat(1000), String::new());
    let mut last = u64::MAX;
    for n in 0.. {
        if n % 1000 == 0 && last == u64::MAX && memory("VmRSS") > full {
            last = n + n / 20;
        } else if n > last {
            return;
        }
        name.clear();
        write!(name, "user-{n}").unwrap();
        match kind {
            "markers" => marker!("m"),
            "spans" => drop(span!("s")),
            "fields" => marker!("query", rows = n, sql = "SELECT * FROM users WHERE id = ?", ok = true),
            "long" => marker!("query", rows = n, sql = long.as_str()),
            "stacks" => marker!("m", stack: true, n),
            "flows" => marker!("m", flow: Flow::new()),
            "names" => marker!(name.as_str()),
            "gauges" => gauge!("g", n),
            "gauge-names" => gauge!(name.as_str(), n),
            "counter-names" => counter!(name.as_str(), 1),
            _ => thread::spawn(|| marker!("request")).join().unwrap(),
        }
    }
}
