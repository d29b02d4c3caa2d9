//! A program and its plugin that each hold a copy of the crate.

use std::ffi::CStr;
use std::{env, fs, mem};

use support::fixture::{Build, SECONDS};
use support::native::Library;
use support::{Ending, ProfileFile};

use crate::tools::{OUTPUT, assert_work, case, defaults, files, recover, scenario, start_and_work, system};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        both_save_however_the_process_ends: SECONDS => mostly_waits,
        both_save_when_they_are_given_the_same_paths: SECONDS => mostly_waits,
    ]
}

fn call(library: &Library, name: &CStr) {
    // SAFETY: each of these functions takes nothing, and the library stays loaded.
    unsafe { library.function::<extern "C" fn()>(name)() };
}

/// The case is a list of steps.
fn play() {
    let library = Library::open(env::var("TEST_LIBRARY").unwrap().as_ref());
    for step in case().split(' ') {
        match step {
            "host" => start_and_work(defaults().output(OUTPUT)),
            "host-from-env" => {
                assert!(profiler::start_from_env().unwrap());
                crate::tools::work();
            }
            "plugin" => {
                call(&library, c"guest_start_from_env");
                // SAFETY: that is the function's type.
                unsafe { library.function::<extern "C" fn(u64)>(c"guest_mark")(1) };
            }
            "host-stops" => drop(profiler::stop().unwrap()),
            "plugin-stops" => call(&library, c"guest_stop"),
            "term" => system::terminate(),
            "segv" => system::write_to_null(),
            "abort" => system::raise(libc::SIGABRT),
            _ => assert!(["exit", "main-leaves"].contains(&step)),
        }
    }
    mem::forget(library);
}

fn run(steps: &str, settings: &[(&str, &str)]) -> Ending {
    let body = if steps.ends_with("main-leaves") { || system::as_main_thread_that_leaves(play) } else { play };
    let child = scenario(steps, body).env("TEST_LIBRARY", fs::canonicalize("libfixture.so").unwrap());
    let ending = settings.iter().fold(child, |child, (name, value)| child.env(name, value)).run();
    match steps.split(' ').next_back().unwrap() {
        "term" => ending.assert_signal(libc::SIGTERM),
        "segv" => ending.assert_signal(libc::SIGSEGV),
        "abort" => ending.assert_signal(libc::SIGABRT),
        _ => ending.assert_success(),
    };
    ending
}

/// The profiles and raw recordings that are left, the host's first.
fn left_by(ending: &Ending) -> [ProfileFile; 2] {
    let paths = files(ending.dir()).into_iter().map(|name| ending.dir().join(name));
    let open = |path: std::path::PathBuf| {
        if path.extension().unwrap() == "rec" { recover(path) } else { ProfileFile::read(path) }
    };
    let mut both = Vec::from_iter(paths.map(open));
    both.sort_by_key(|file| file.markers("guest").len());
    both.try_into().unwrap_or_else(|_| panic!("{:?}: {ending}", files(ending.dir())))
}

fn assert_both(ending: &Ending) {
    let [host, plugin] = left_by(ending);
    assert_work(&host);
    assert_eq!(plugin.markers("guest").len(), 1);
}

fn both_save_however_the_process_ends() {
    Build::DEBUG.artifact("libfixture.so");
    for steps in [
        "host plugin exit",
        "host plugin term",
        "plugin host term",
        "host plugin host-stops term",
        "host plugin plugin-stops term",
        "plugin host plugin-stops term",
        "host plugin segv",
        "plugin host abort",
        "host plugin host-stops segv",
        "host plugin main-leaves",
    ] {
        assert_both(&run(steps, &[("PROFILER_OUTPUT", "plugin.json")]));
    }
}

fn both_save_when_they_are_given_the_same_paths() {
    Build::DEBUG.artifact("libfixture.so");
    assert_both(&run("host-from-env plugin term", &[("PROFILER_OUTPUT", OUTPUT)]));
    assert_both(&run("host-from-env plugin segv", &[("PROFILER_OUTPUT", OUTPUT)]));
    assert_both(&run("host-from-env plugin exit", &[("PROFILER_RECORDING_FILE", "p.rec")]));
}
