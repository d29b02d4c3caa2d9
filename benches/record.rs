//! What `profiler record` adds to the start of a process, and how soon its profile is ready.
//!
//!     cargo bench --features cli --bench record

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};
use std::{env, fs};

const ROUNDS: usize = 3;
const PROCESSES: u32 = 2000;

/// Each script prints when it began and ended its work. `dash` starts a program with `vfork`, and `bash` with `fork`, whose
/// child is recorded too.
fn script(work: &str) -> String {
    format!("date +%s.%N; {work}; date +%s.%N")
}

struct Run {
    /// How long the work took, and how long the command went on after that.
    work_ms: f64,
    after_ms: f64,
}

fn run(folder: &Path, is_recorded: bool, shell: &str, work: &str) -> Run {
    let mut command = Command::new(if is_recorded { env!("CARGO_BIN_EXE_profiler") } else { "env" });
    command.args(is_recorded.then_some(["record", "--no-open", "--"]).into_iter().flatten());
    let output = command.args([shell, "-c", &script(work)]).current_dir(folder).stderr(Stdio::null()).output().unwrap();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!(output.status.success(), "{shell} has failed");
    let times = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines().map(|it| it.parse::<f64>().unwrap()));
    Run { work_ms: (times[1] - times[0]) * 1e3, after_ms: (now - times[1]) * 1e3 }
}

fn median(mut values: [f64; ROUNDS]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[ROUNDS / 2]
}

fn main() {
    // `cargo test --benches` runs this too, unoptimised.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let (folder, began) = (tempfile::tempdir().unwrap(), Instant::now());
    let folder = folder.path();
    let short_processes = format!("for n in $(seq {PROCESSES}); do /bin/true; done");
    for shell in ["dash", "bash"] {
        let rounds = [(); ROUNDS].map(|()| [false, true].map(|it| run(folder, it, shell, &short_processes)));
        let each = |ms: [f64; ROUNDS]| median(ms) / f64::from(PROCESSES);
        let plain = each(rounds.each_ref().map(|[plain, _]| plain.work_ms));
        let added = each(rounds.each_ref().map(|[plain, recorded]| recorded.work_ms - plain.work_ms));
        let after = median(rounds.each_ref().map(|[_, recorded]| recorded.after_ms));
        println!(
            "{PROCESSES} processes from {shell}: {plain:.2} ms each, {added:.2} ms added, ready after {after:.0} ms"
        );
    }

    fs::write(folder.join("busy.js"), "for (;;) JSON.parse(JSON.stringify(process.versions))").unwrap();
    let busy_programs = [
        ("gzip", "gzip </dev/urandom >/dev/null"),
        ("python3", "python3 -c 'import json, os\nwhile True: json.loads(json.dumps(dict(os.environ)))'"),
        ("node", "node busy.js"),
    ];
    for (name, command) in busy_programs {
        let work = format!("timeout 10 {command}");
        let after = median([(); ROUNDS].map(|()| run(folder, true, "dash", &work).after_ms));
        println!("10 s of {name}: ready after {after:.0} ms");
    }
    println!("medians of {ROUNDS} rounds, in {:.0?}", began.elapsed());
}
