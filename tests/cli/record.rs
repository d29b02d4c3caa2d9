//! `profiler record` and `recover`, on this test binary as the recorded program.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{ExitCode, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, io, process, thread};

use profiler::{Bytes, Config, counter, gauge, marker, span};
use support::{Child, Phase, ProfileFile, Viewer, target};

use crate::open::{Served, fake_browser};
use crate::report::assert_line;
use crate::{PROFILER, columns, fails, here, json, profiler, shell, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        the_exit_status_is_the_commands,
        children_and_forks_share_a_timeline,
        a_signal_to_record_reaches_the_command,
        ctrl_c_arrives_once,
        a_crash_or_sigkill_still_gives_a_profile,
        a_process_that_stays_is_saved_as_it_stands,
        an_overwritten_start_is_reported,
        a_setting_that_cannot_work_is_refused_before_the_run,
        #[cfg(portable)]
        nothing_recorded_says_what_to_add,
        a_report_begins_with_the_crash_or_panic,
        a_report_has_the_values_of_gauges_and_counters,
        bad_calls_fail_before_the_command_runs,
        the_profile_opens_afterwards,
        recover_reads_a_killed_process,
    ]
}

pub const AS_PROGRAM: &str = "--recorded-program";

/// Records 2,500 markers inside a span, then goes on as `role` says.
pub fn program(role: &str) -> ExitCode {
    if role == "by-hand" {
        profiler::start(Config::default()).unwrap();
        profiler::stop().unwrap().save("profile.json.gz").unwrap();
        return ExitCode::SUCCESS;
    }
    profiler::start_from_env().unwrap();
    let _span = span!("whole run");
    (0..2500).for_each(|n| marker!("step", n));
    match role {
        "exit" => {}
        "exit-7" => process::exit(7),
        "abort" => process::abort(),
        // SAFETY: a plain system call.
        "kill" => _ = unsafe { libc::raise(libc::SIGKILL) },
        "wait" => {
            println!("ready {}", process::id());
            io::stdin().read_line(&mut String::new()).unwrap();
        }
        "flood" => (0..200_000).for_each(|n| marker!("flood", n, text = "some text to fill the buffer with")),
        "panic" => {
            marker!("Crash", signal = "only a name");
            panic!("no {} left", "cheese");
        }
        "graphs" => [3, 9, 2, 4].into_iter().for_each(|n| {
            gauge!("depth", n);
            gauge!("load", f64::from(n) / 8.0);
            counter!("sent", Bytes(n as u64 * 1024));
        }),
        "family" => family(),
        "count-interrupts" => count_interrupts(),
        other => panic!("no role {other}"),
    }
    ExitCode::SUCCESS
}

fn family() {
    marker!("1 parent");
    // SAFETY: the child only records and exits, and the parent passes a null pointer for the status.
    unsafe {
        match libc::fork() {
            0 => {
                marker!("2 fork");
                process::exit(0);
            }
            child => libc::waitpid(child, std::ptr::null_mut(), 0),
        }
    };
    assert!(target::command(env::current_exe().unwrap()).args([AS_PROGRAM, "exit"]).status().unwrap().success());
    marker!("3 parent");
}

/// Exits with the number of SIGINTs that it got before a SIGUSR2.
fn count_interrupts() {
    static INTERRUPTS: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handle(signal: i32) {
        (if signal == libc::SIGINT { &INTERRUPTS } else { &DONE }).fetch_add(1, SeqCst);
    }
    for signal in [libc::SIGINT, libc::SIGUSR2] {
        // SAFETY: the handler only touches atomics.
        unsafe { libc::signal(signal, handle as *const () as usize) };
    }
    for (line, counter) in [("ready", &INTERRUPTS), ("interrupted", &DONE)] {
        println!("{line}");
        while counter.load(SeqCst) == 0 {
            thread::yield_now();
        }
    }
    process::exit(INTERRUPTS.load(SeqCst) as i32);
}

/// The words that start it.
fn this_binary() -> Vec<std::ffi::OsString> {
    target::words(env::current_exe().unwrap())
}

fn record(options: &str, role: &str) -> Child {
    profiler(&format!("record --capacity 16MiB {options} --")).args(this_binary()).args([AS_PROGRAM, role])
}

/// Asserts that the profile has all of one program's markers, and that no scratch file is left.
#[track_caller]
fn whole(path: &str) -> ProfileFile {
    let profile = ProfileFile::read(path);
    assert!(profile.markers("step").iter().map(|step| step.data["n"].as_u64().unwrap()).eq(0..2500));
    assert!(!shell("ls -A . $TMPDIR").contains("profiler-record"));
    profile
}

fn the_exit_status_is_the_commands() {
    record("", "exit").run().assert_success();
    assert_eq!(whole("profile.json.gz").marker("whole run").phase, Phase::Interval);
    fs::create_dir("100%p").unwrap();
    record("-o 100%p/seven.json", "exit-7").run().assert_code(7);
    whole("100%p/seven.json");
}

fn children_and_forks_share_a_timeline() {
    let script = format!("\"$0\" \"$@\" {AS_PROGRAM} family; true");
    profiler("record --capacity 16MiB -- sh -c").args([script]).args(this_binary()).run().assert_success();
    let profile = ProfileFile::read("profile.json.gz");
    let mains =
        Vec::from_iter(profile.threads.iter().filter(|thread| thread.is_main && thread.name.starts_with("cli")));
    assert_eq!(Vec::from_iter(mains.iter().map(|main| main.markers("step").len())), [2500, 0, 2500]);
    let in_order = [
        mains[0].marker("1 parent"),
        mains[1].marker("2 fork"),
        mains[2].marker("whole run"),
        mains[0].marker("3 parent"),
    ];
    assert!(in_order.is_sorted_by_key(|marker| marker.start));
    Viewer::load("profile.json.gz");
}

fn a_signal_to_record_reaches_the_command() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let mut recording = record(&format!("-o {signal}.json"), "wait").spawn();
        recording.wait_for_line("ready");
        recording.signal(signal);
        // `wait` would close the command's input, and so end it too.
        recording.wait_until("the profile", || fs::metadata(format!("{signal}.json")).ok());
        recording.wait().assert_code(128 + signal);
        assert_eq!(whole(&format!("{signal}.json")).marker("whole run").phase, Phase::Start);
    }
}

fn ctrl_c_arrives_once() {
    let (mut keyboard, terminal) = crate::usage::pseudo_terminal();
    let mut command = target::command(PROFILER);
    command
        .args(["record", "--no-open", "--"])
        .args(this_binary())
        .args([AS_PROGRAM, "count-interrupts"])
        .stdout(Stdio::piped());
    // SAFETY: the hook only makes system calls, which make the terminal the process's own.
    unsafe {
        command.pre_exec(move || {
            libc::setsid();
            libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0);
            Ok(())
        })
    };
    let mut recording = command.spawn().unwrap();
    let mut lines = io::BufRead::lines(io::BufReader::new(recording.stdout.take().unwrap()));
    // SAFETY: a plain system call. The child is not reaped, so the id is still its own.
    let send = |signal| unsafe { libc::kill(recording.id() as i32, signal) };
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    // While `record` is stopped, so that a second SIGINT could not merge with the first.
    send(libc::SIGSTOP);
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "interrupted");
    send(libc::SIGCONT);
    send(libc::SIGUSR2);
    assert_eq!(recording.wait().unwrap().code(), Some(1));
    whole("profile.json.gz");
}

fn a_crash_or_sigkill_still_gives_a_profile() {
    for (role, signal) in [("abort", libc::SIGABRT), ("kill", libc::SIGKILL)] {
        record(&format!("-o {role}.json"), role).run().assert_code(128 + signal);
        assert_eq!(whole(&format!("{role}.json")).marker("whole run").phase, Phase::Start);
    }
}

fn a_process_that_stays_is_saved_as_it_stands() {
    // It reads our pipe, so it ends when `wait` closes that.
    let script = format!("mkfifo ready; exec 3<&0; \"$0\" {AS_PROGRAM} wait <&3 >ready & read line <ready");
    let mut recording = profiler("record --capacity 16MiB -- sh -c").args([script]).args(this_binary()).spawn();
    recording.wait_until("the profile", || fs::metadata("profile.json.gz").ok());
    assert!(recording.wait().assert_success().stderr.contains("is still running"));
    assert_eq!(ProfileFile::read("profile.json.gz").markers("step").len(), 2500);
}

fn a_setting_that_cannot_work_is_refused_before_the_run() {
    for (option, problem) in [("--capacity 64", "64 bytes is too small"), ("--interval 0", "the interval is zero")] {
        assert_eq!(fails(&format!("record {option} -- echo ran"), 2, problem).stdout, "");
    }
}

fn an_overwritten_start_is_reported() {
    let ending = profiler("record --capacity 1MiB --").args(this_binary()).args([AS_PROGRAM, "flood"]).run();
    assert!(
        ending.assert_success().stderr.contains("the start of the run was overwritten; raise --capacity"),
        "{ending}"
    );
    assert_eq!(ProfileFile::read("profile.json.gz").markers("flood").last().unwrap().data["n"], 199_999);
    assert!(text("report profile.json.gz").contains("Events overwritten"));
    assert!(!record("", "exit").run().stderr.contains("overwritten"));
}

/// On Linux, the preloaded library records any program.
#[cfg(portable)]
fn nothing_recorded_says_what_to_add() {
    fails("record -- true", 1, "profiler::start_from_env()?;");
    profiler("record sh -c").args(["exit 9"]).run().assert_code(9);
    assert_eq!(shell("ls -A"), "");
    assert!(record("", "by-hand").run().assert_code(1).stderr.contains("One that calls `profiler::start`"));
    ProfileFile::read("profile.json.gz");
}

fn a_report_begins_with_the_crash_or_panic() {
    for (role, kind, reason) in [("abort", "Crash", "SIGABRT"), ("panic", "Panic", "no cheese left")] {
        record("", role).run();
        assert_eq!(columns(&json("report profile.json.gz")["failures"], &["kind"]), serde_json::json!([[kind]]));
        let report = text("report profile.json.gz");
        let mut lines = report.split("\n\n").nth(1).unwrap().lines();
        assert!(lines.next().is_some_and(|line| line.starts_with(kind) && line.contains(reason)), "{report}");
        let innermost = lines.find(|line| line.starts_with("  in "));
        // Optimised, calls that never return are merged, and have no line.
        let expected = format!("  in cli::record::program{}", if cfg!(debug_assertions) { " (record.rs:" } else { "" });
        assert!(innermost.is_some_and(|line| line.starts_with(&expected)), "{report}");
    }
}

fn a_report_has_the_values_of_gauges_and_counters() {
    record("", "graphs").run().assert_success();
    let report = text("report profile.json.gz");
    assert_line(&report, "4 2 9 4 depth");
    assert_line(&report, "4 0.250 1.12 0.500 load");
    assert!(report.lines().any(|line| line.starts_with("  18.0 KiB") && line.ends_with("sent")), "{report}");
    let markers = columns(&json("report profile.json.gz")["markers"], &["name"]);
    assert_eq!(markers, serde_json::json!([["whole run"], ["step"]]));
}

fn bad_calls_fail_before_the_command_runs() {
    fails("record", 2, "<COMMAND>");
    fails("record -- ./no-such-program", 1, "cannot run ./no-such-program: No such file");
    fails("record -o no/folder.json -- touch ran", 1, "cannot write no/folder.json");
    fails("record -o . -- touch ran", 1, "cannot write .: is a directory");
    assert_eq!(shell("ls -A"), "");
}

fn the_profile_opens_afterwards() {
    record("--no-open", "exit").env("BROWSER", fake_browser()).run().assert_success();
    let mut served = Served::start(record("", "exit-7").env("BROWSER", fake_browser()));
    assert_eq!(served.profile().markers("step").len(), 2500);
    served.server.wait_until("the browser", || fs::metadata("url").ok());
    served.server.signal(libc::SIGINT);
    served.server.wait().assert_code(7);
}

fn recover_reads_a_killed_process() {
    let program = here(env::current_exe().unwrap().to_str().unwrap())
        .args([AS_PROGRAM, "kill"])
        .env("PROFILER_CAPACITY", "16MiB");
    program.env("PROFILER_RECORDING_FILE", "run.rec").run().assert_signal(libc::SIGKILL);
    let before = fs::read("run.rec").unwrap();
    text("recover run.rec");
    whole("run.recovered.json.gz");
    assert!(fs::read("run.rec").unwrap() == before);
    assert_eq!(json("report run.recovered.json.gz")["markers"][0]["count"], 2500);
    fails("report run.rec", 1, "profiler recover");
    fails("recover run.recovered.json.gz", 1, "cannot recover run.recovered.json.gz");
}
