//! `profiler record` on programs that were not written for it.

mod cargo;
mod guest;
mod linked;
mod memory;
mod obstacles;
mod processes;
mod real_programs;

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitCode};

use support::{Child, Ending, ProfileFile, Sample};

const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");
const OUTPUT: &str = "profile.json.gz";

fn main() -> ExitCode {
    if let [_, flag, role] = &Vec::from_iter(env::args())[..]
        && flag == linked::AS_PROGRAM
    {
        linked::program(role);
        return ExitCode::SUCCESS;
    }
    support::main([
        cargo::tests(),
        processes::tests(),
        guest::tests(),
        linked::tests(),
        memory::tests(),
        obstacles::tests(),
        real_programs::tests(),
    ])
}

/// `program` in the test's own folder.
fn here(program: impl AsRef<OsStr>) -> Child {
    let child = Child::program(program).current_dir(env::current_dir().unwrap());
    child.env("XDG_CACHE_HOME", support::target_dir("cache")).env_remove("BROWSER")
}

/// `profiler record` with these words, split at spaces.
fn record(words: &str) -> Child {
    here(PROFILER).args(["record"]).args(words.split_whitespace())
}

/// Compiles `c/NAME.c` to `NAME` in the test's folder. `command` is the compiler, with more options.
fn compile_with(command: &str, name: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/record/c/{name}.c"));
    let mut words = command.split_whitespace();
    let compiler = here(words.next().unwrap()).args(["-O2", "-g", "-pthread", "-o", name]).args([source]);
    compiler.args(words).run().assert_success();
}

fn compile(name: &str) {
    compile_with("cc", name);
}

/// Skips the test unless `tool` is installed.
fn need(tool: &str) {
    if Command::new(tool).arg("--version").output().is_err() {
        support::skip(&format!("{tool} is not installed"));
    }
}

fn profile() -> ProfileFile {
    ProfileFile::read(OUTPUT)
}

/// Asserts that the program's status and output are the same with `record` as without, and returns the former ending.
#[track_caller]
fn assert_same_as_without(options: &str, command: &[&str]) -> Ending {
    let (plain, recorded) =
        (here(command[0]).args(&command[1..]).run(), record(options).args(["--"]).args(command).run());
    assert_eq!((recorded.status.code(), &recorded.stdout), (plain.status.code(), &plain.stdout), "{recorded}");
    // What `record` says comes after the program's own.
    let said = recorded.stderr.strip_prefix(&plain.stderr).unwrap_or_else(|| panic!("{recorded}"));
    assert!(said.starts_with("Wrote") || said.starts_with("What this profile lacks"), "{recorded}");
    recorded
}

/// The names of the processes, sorted.
fn process_names(profile: &ProfileFile) -> Vec<&str> {
    let mains = profile.json["threads"].as_array().unwrap().iter().filter(|thread| thread["isMainThread"] == true);
    let mut names = Vec::from_iter(mains.map(|thread| thread["processName"].as_str().unwrap()));
    names.sort_unstable();
    names
}

/// The milliseconds of the samples that are `wanted`.
fn time_where(profile: &ProfileFile, wanted: impl Fn(&Sample) -> bool) -> f64 {
    let samples = profile.threads.iter().flat_map(|thread| &thread.samples);
    samples.filter(|sample| wanted(sample)).map(|sample| sample.weight).sum()
}

fn is_running(sample: &Sample) -> bool {
    sample.stack.first().is_some_and(|leaf| !leaf.function.starts_with('['))
}

/// Asserts that `function` is shown with about the CPU time that it has used by its own clock. Where samples are few, as
/// on a crowded machine without perf, some of that is shown as not sampled.
#[track_caller]
fn assert_cpu_time(profile: &ProfileFile, function: &str, ms: f64) {
    let shown = time_where(profile, |sample| is_running(sample) && sample.stack.has(function));
    let unsampled = time_where(profile, |sample| sample.stack.has("[running, not sampled]"));
    assert!(shown > 0.0 && shown + unsampled > 0.7 * ms && shown < 1.4 * ms, "{function}: {shown} + {unsampled} ms");
}

#[track_caller]
fn assert_whole_stacks(profile: &ProfileFile) {
    // A thread can wait for a page of unwind tables in our handler. It is then on our stack, not on the program's.
    let is_cut = |sample: &Sample| sample.stack.is_cut() && (is_running(sample) || !sample.stack.has("call_on_stack"));
    let (cut, all) = (time_where(profile, is_cut), time_where(profile, |_| true));
    let example = profile.threads.iter().flat_map(|thread| &thread.samples).find(|sample| is_cut(sample));
    assert!(cut <= all / 100.0 && all > 0.0, "{cut} of {all} ms are cut, such as {example:?}");
}
