//! `profiler report` beside the viewer's own loader on a million markers, and alone on ten million.
//!
//!     cargo bench --features cli --bench report

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, mem};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use support::Viewer;

const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    /// Without the kernel's time, which for fresh memory varies widely in a virtual machine.
    user_seconds: f64,
    mebibytes: f64,
}

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args());
    if let [_, flag, tool, file] = &arguments[..]
        && flag == "--measure"
    {
        measure_here(tool, Path::new(file));
        return Ok(());
    }
    // `cargo test --benches` runs this too, unoptimised.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let [small, million, ten_million] = [1_000, 1_000_000, 10_000_000].map(|markers| {
        let path = folder.path().join(format!("{markers}.json.gz"));
        write_profile(&path, markers).expect("cannot write the profile");
        path
    });
    // Validates what `write_profile` writes, and keeps the viewer's installation out of the times.
    drop(Viewer::load(small));

    let cases = [("profiler-cli", &million, "1M"), ("report", &million, "1M"), ("report", &ten_million, "10M")];
    let rounds: [_; ROUNDS] = std::array::from_fn(|_| cases.map(|(tool, file, _)| measure(tool, file)));
    let [viewer, report, large] = [0, 1, 2].map(|case| {
        let best = rounds.iter().map(|round| round[case]).min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap();
        let (tool, _, markers) = cases[case];
        println!("{tool:>12}, {markers:>3} markers: {:6.2} s {:6.0} MiB", best.seconds, best.mebibytes);
        best
    });
    for (what, a, b, target) in
        [("report / profiler-cli", report, viewer, "0.5, 0.25"), ("10M / 1M", large, report, "10, 10")]
    {
        let (time, memory, user) = (a.seconds / b.seconds, a.mebibytes / b.mebibytes, a.user_seconds / b.user_seconds);
        println!("{what}: time {time:.2}, memory {memory:.2} (targets: {target}); user time {user:.2}");
    }
    println!("10M markers: {:.0} MiB (target: 300)", large.mebibytes);
    Ok(())
}

/// In a process of its own, because the kernel keeps one peak for all children of a process.
fn measure(tool: &str, file: &Path) -> Cost {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--measure", tool]).arg(file).stderr(Stdio::inherit()).output().unwrap();
    let (seconds, user_seconds, mebibytes) = serde_json::from_slice(&output.stdout).expect("the measurement failed");
    Cost { seconds, user_seconds, mebibytes }
}

fn measure_here(tool: &str, file: &Path) {
    let start = Instant::now();
    let seconds = if tool == "report" {
        let output =
            Command::new(env!("CARGO_BIN_EXE_profiler")).args(["report", "--json"]).arg(file).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["markers"][0]["count"].as_u64() >= Some(500_000));
        start.elapsed()
    } else {
        let _viewer = Viewer::try_load(file).unwrap();
        start.elapsed()
    };
    // SAFETY: `rusage` is plain integers, and `getrusage` writes only to it.
    let usage = unsafe {
        let mut usage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let user_seconds = usage.ru_utime.tv_sec as f64 + usage.ru_utime.tv_usec as f64 / 1e6;
    println!("{}", json!([seconds.as_secs_f64(), user_seconds, usage.ru_maxrss as f64 / 1024.0]));
}

/// Interval markers of two names, each with three fields and a stack.
fn write_profile(path: &Path, markers: u64) -> io::Result<()> {
    let mut profile: Value = serde_json::from_str(include_str!("../tests/support/tests/small.json"))?;
    profile["meta"]["profilingEndTime"] = markers.into();
    let fields = profile["meta"]["markerSchema"][0]["fields"].as_array_mut().unwrap();
    fields.push(json!({ "key": "path", "label": "path", "format": "sanitized-string" }));
    profile["threads"][0]["markers"] = "MARKERS".into();
    let profile = profile.to_string();
    let (head, tail) = profile.split_once("\"MARKERS\"").unwrap();

    let random = |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44;
    let time = |row: u64, later: u64| format!("{:.6}", (row * 10_007 + later) as f64 / 1e6);
    let columns: [(&str, &dyn Fn(u64) -> String); 6] = [
        ("name", &|row| (4 + row % 2 * 2).to_string()),
        ("phase", &|_| "1".into()),
        ("category", &|_| "1".into()),
        ("startTime", &|row| time(row, 0)),
        ("endTime", &|row| time(row, random(row))),
        ("data", &|row| {
            let cause = format!(r#"{{"stack":{},"time":{},"tid":7}}"#, row % 2, time(row, 0));
            format!(r#"{{"type":"Query","rows":{},"table":5,"path":"/u/{}","cause":{cause}}}"#, row % 977, random(row))
        }),
    ];
    let mut out = BufWriter::new(GzEncoder::new(File::create(path)?, Compression::new(3)));
    write!(out, r#"{head}{{"length":{markers}"#)?;
    for (name, value) in columns {
        write!(out, r#","{name}":[{}"#, value(0))?;
        (1..markers).try_for_each(|row| write!(out, ",{}", value(row)))?;
        write!(out, "]")?;
    }
    write!(out, "}}{tail}")?;
    out.into_inner()?.finish().map(drop)
}
