//! The `profiler` command, end to end.

mod convert;
mod diff;
mod diff_rates;
mod explain;
mod fields;
mod first_screen;
mod fixture;
mod flame_graphs;
mod folding;
mod foreign;
mod idle;
mod input;
mod levels;
mod library;
mod meanings;
mod memory;
mod native;
mod open;
mod perf_maps;
mod ranges;
mod record;
mod report;
mod rewrite;
mod stored;
mod stripped;
mod usage;

use std::env;
use std::process::{Command, ExitCode};

use serde_json::Value;
use support::{Child, Ending};

const PROFILER: &str = env!("CARGO_BIN_EXE_profiler");

fn main() -> ExitCode {
    if let [_, flag, role] = &Vec::from_iter(env::args())[..]
        && flag == record::AS_PROGRAM
    {
        return record::program(role);
    }
    support::main([
        usage::tests(),
        input::tests(),
        foreign::tests(),
        meanings::tests(),
        report::tests(),
        folding::tests(),
        idle::tests(),
        ranges::tests(),
        fields::tests(),
        memory::tests(),
        first_screen::tests(),
        explain::tests(),
        levels::tests(),
        diff::tests(),
        diff_rates::tests(),
        convert::tests(),
        flame_graphs::tests(),
        rewrite::tests(),
        stored::tests(),
        stripped::tests(),
        perf_maps::tests(),
        open::tests(),
        library::tests(),
        record::tests(),
    ])
}

/// `program` in the test's own folder, with no way to start a real browser.
fn here(program: &str) -> Child {
    let child = Child::program(program).current_dir(env::current_dir().unwrap());
    let child = child.env("XDG_CACHE_HOME", support::target_dir("cache"));
    child.env_remove("COLUMNS").env_remove("BROWSER").env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY")
}

/// The command with these arguments, split at spaces.
fn profiler(arguments: &str) -> Child {
    here(PROFILER).args(arguments.split_whitespace())
}

/// The standard output of a call that must succeed.
#[track_caller]
fn text(arguments: &str) -> String {
    profiler(arguments).run().assert_success().stdout.clone()
}

#[track_caller]
fn json(arguments: &str) -> Value {
    serde_json::from_str(&text(&format!("{arguments} --json"))).unwrap()
}

/// Asserts that a call exits with `code` and names `cause`.
#[track_caller]
fn fails(arguments: &str, code: i32, cause: &str) -> Ending {
    let ending = profiler(arguments).run();
    ending.assert_code(code);
    assert!(ending.stderr.contains(cause), "`{arguments}` does not say {cause:?}: {ending}");
    ending
}

#[track_caller]
fn shell(script: &str) -> String {
    let command = support::target::words(PROFILER).join(" ".as_ref());
    here("sh").args(["-ec", script]).env("PROFILER", command).run().assert_success().stdout.clone()
}

/// Skips the test unless `tool` is installed.
fn need(tool: &str) {
    if Command::new(tool).arg("--help").output().is_err() {
        support::skip(&format!("{tool} is not installed"));
    }
}

/// The values of `keys` in each object of an array.
fn columns(rows: &Value, keys: &[&str]) -> Value {
    let rows = rows.as_array().unwrap_or_else(|| panic!("not an array: {rows}"));
    rows.iter().map(|row| keys.iter().map(|key| row[key].clone()).collect::<Value>()).collect()
}
