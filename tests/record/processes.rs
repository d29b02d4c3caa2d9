//! Unmodified programs are recorded, with their children, however they end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use support::{Child, ProfileFile, Viewer};

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_c_program_has_its_functions_lines_and_waits,
        an_ordinary_user_needs_no_perf_and_no_home,
        pipelines_and_exec_are_followed,
        a_process_that_is_killed_or_loses_its_main_thread,
        a_child_that_is_orphaned_at_once_is_waited_for,
        files_that_the_command_deletes_or_replaces_keep_their_names,
        a_crash_is_in_the_report,
        ctrl_c_ends_record_as_it_has_the_command,
        short_processes_take_little_of_the_disk,
    ]
}

#[track_caller]
fn assert_plain(profile: &ProfileFile) {
    for (function, ms) in [("hot", 300.0), ("warm", 100.0), ("in_child", 100.0)] {
        assert_cpu_time(profile, function, ms);
    }
    assert!(time_where(profile, |sample| sample.stack.has("nap") && sample.stack.has("[blocked]")) > 0.0);
    assert_whole_stacks(profile);
}

fn a_c_program_has_its_functions_lines_and_waits() {
    compile("plain");
    assert_same_as_without("", &["./plain"]);
    let profile = profile();
    // The recording begins in a library's constructor, below which the loader has no unwind tables.
    let first_wait = profile.threads[0].samples.iter().find(|sample| sample.stack.has("start_preloaded"));
    assert!(first_wait.is_none_or(|sample| !sample.stack.is_cut()), "{first_wait:?}");
    assert_plain(&profile);
    assert_eq!(process_names(&profile), ["plain", "plain"]);
    let frames = profile.threads[0].samples.iter().flat_map(|sample| sample.stack.iter());
    assert!({ frames }.any(|frame| frame.is("hot") && frame.line == Some(8)));
    Viewer::load(OUTPUT);
}

fn an_ordinary_user_needs_no_perf_and_no_home() {
    compile("plain");
    compile("without_perf");
    let child = Child::program(fs::canonicalize("without_perf").unwrap()).ordinary_user();
    for program in [Path::new(PROFILER), Path::new("plain")] {
        let copy = child.dir().join(program.file_name().unwrap());
        fs::hard_link(program, &copy).or_else(|_| fs::copy(program, &copy).map(drop)).unwrap();
    }
    let folder = child.dir();
    let child = child.env("HOME", "/nonexistent").env_remove("XDG_CACHE_HOME").env("TMPDIR", &folder);
    let ending = child.args(["./profiler", "record", "./plain"]).run();
    assert!(ending.assert_code(3).stdout == "done\n" && ending.stderr.contains("perf_event_open"), "{ending}");
    assert_plain(&ProfileFile::read(folder.join(OUTPUT)));
}

fn pipelines_and_exec_are_followed() {
    compile("plain");
    fs::copy("plain", "renamed").unwrap();
    assert_same_as_without("", &["sh", "-c", "./plain | tr a-z A-Z; exec env ./renamed"]);
    let profile = profile();
    // A shell's child is itself a shell until its `exec`, which is left out unless that takes long.
    let mut names = process_names(&profile);
    names.retain(|name| !["dash", "bash", "sh", "env"].contains(name));
    assert_eq!(names, ["plain", "plain", "renamed", "renamed", "tr"]);
    assert_eq!(profile.json["meta"]["product"], "renamed");
    assert_cpu_time(&profile, "hot", 600.0);
}

fn a_process_that_is_killed_or_loses_its_main_thread() {
    compile("plain");
    for (ending, code) in [("kill", 128 + libc::SIGKILL), ("pthread_exit", 0)] {
        record("./plain").args([ending]).run().assert_code(code);
        assert_plain(&profile());
    }
}

fn a_child_that_is_orphaned_at_once_is_waited_for() {
    compile("plain");
    for _ in 0..3 {
        record("sh -c").args(["./plain orphan &"]).run().assert_success();
        assert!(time_where(&profile(), |sample| sample.stack.has("in_child")) > 0.0);
    }
}

fn files_that_the_command_deletes_or_replaces_keep_their_names() {
    compile_with("cc -DLIBRARY -shared -fPIC", "loads_a_copy");
    fs::rename("loads_a_copy", "library.so").unwrap();
    std::os::unix::fs::symlink("library.so", "link.so").unwrap();
    compile("loads_a_copy");
    compile("plain");
    let script = "./loads_a_copy $PPID && rm link.so library.so && mv plain loads_a_copy";
    let ending = record("sh -c").args([script]).run();
    // A busy host may delay a signal until the next one is due. That one is then counted as lost, by the program's
    // name.
    let mut warnings = ending.assert_success().stderr.lines().filter(|line| !line.contains("Samples lost"));
    assert!(!warnings.any(|line| line.contains("loads_a_copy")), "{ending}");
    let profile = profile();
    for function in ["private_to_program", "private_to_library"] {
        assert!(time_where(&profile, |sample| sample.stack.has(function)) > 0.0, "{function}: {ending}");
    }
}

fn a_crash_is_in_the_report() {
    record("sh -c").args(["kill -SEGV $$"]).run().assert_code(128 + libc::SIGSEGV);
    let report = here(PROFILER).args(["report", OUTPUT]).run();
    assert!(report.stdout.contains("sh crashed, with signal: 11 (SIGSEGV)"), "{report}");
}

fn ctrl_c_ends_record_as_it_has_the_command() {
    need("python3");
    let on_terminal = "import os, pty, sys\n\
        pid, terminal = pty.fork()\n\
        if pid == 0: os.execv(sys.argv[1], sys.argv[1:])\n\
        os.read(terminal, 1); os.write(terminal, b'\\x03')\n\
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    let command = [PROFILER, "record", "--no-open", "sh", "-c", "echo ready; exec cat"];
    assert_eq!(here("python3").args(["-c", on_terminal]).args(command).run().assert_success().stdout, "-2\n");
    assert!(!process_names(&profile()).is_empty());
}

fn short_processes_take_little_of_the_disk() {
    const COUNT: usize = 60;
    let script = format!("for n in $(seq {COUNT}); do /bin/true; done; echo ready; read line");
    let mut recording = record("-- sh -c").args([script]).env("TMPDIR", env::current_dir().unwrap()).spawn();
    recording.wait_for_line("ready");
    let entries = |folder: &Path| Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    let scratch = entries(".".as_ref()).remove(0);
    let is_recording = |path: &&std::path::PathBuf| path.extension().is_some_and(|extension| extension == "rec");
    let running = recording.wait_until("the sweep", || {
        let running = Vec::from_iter(entries(&scratch).iter().filter(is_recording).cloned());
        (running.len() == 1).then_some(running)
    });
    let finished = entries(&scratch.join("finished"));
    let kibibytes = |path: &std::path::PathBuf| path.metadata().unwrap().blocks() as usize / 2;
    assert!(kibibytes(&running[0]) < 2048 && finished.len() >= COUNT);
    assert!(finished.iter().map(kibibytes).sum::<usize>() < 48 * finished.len());
    assert_eq!(profiler::Profile::recover(&finished[0]).unwrap().stats().damaged_chunks(), 0);

    recording.send_line("");
    let ending = recording.wait();
    assert!(ending.assert_success().stderr.lines().count() < 10, "{ending}");
    let profile = profile();
    assert_eq!(process_names(&profile).iter().filter(|name| **name == "true").count(), COUNT);
    assert!(profile.threads.iter().filter(|thread| thread.visible).count() <= 21);
}
