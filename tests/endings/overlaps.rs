//! While `stop` saves one recording, another thread starts the next, or the process ends.
//!
//! The first recording's output is a named pipe. Opening it tells the test that the save has begun, and that save
//! cannot finish until the test has read it. A trigger's file cannot be a pipe, so the allocator holds that save.
#![cfg_attr(portable, allow(dead_code, reason = "some of the tests need Linux"))]

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::thread::JoinHandleExt;
use std::path::Path;
use std::sync::Barrier;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use profiler::{Config, Sampling, marker};
use support::native::{self, Library};
use support::{Ending, ProfileFile, Running};

use crate::tools::{OUTPUT, RAW, RECORDING, assert_work, defaults, end_as_the_case_says, files, hang};
use crate::tools::{allocator, case, read, ready, recover, scenario, start_and_work, system, wait_for_parent};
use crate::triggers::trigger_files;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        an_ending_during_a_save_keeps_both_profiles,
        the_next_recordings_stop_leaves_the_hooks_of_a_save,
        a_signal_to_the_saving_thread_lets_it_finish,
        a_recording_without_hooks_is_not_saved_by_those_of_a_save,
        a_pending_trigger_is_saved_outside_the_control_lock,
        an_exit_waits_while_another_thread_makes_progress => mostly_waits,
        // These need raw recordings or a recording file.
        #[cfg(not(portable))]
        the_end_of_a_save_leaves_the_next_recordings_hooks,
        #[cfg(not(portable))]
        a_crash_during_a_save_leaves_both_raw_recordings,
        #[cfg(not(portable))]
        two_recordings_write_one_output_in_turn,
        #[cfg(not(portable))]
        the_end_of_a_save_leaves_the_next_recording_file,
        #[cfg(not(portable))]
        without_flock_the_end_of_a_save_leaves_the_next_recording_file,
        #[cfg(not(portable))]
        an_overdue_signal_leaves_both_raw_recordings => mostly_waits,
        // This needs the files of unloaded libraries to be kept.
        #[cfg(not(portable))]
        the_next_recordings_stop_leaves_the_libraries_of_a_save,
    ]
}

const PIPE: &str = "first.json";
/// More than a pipe holds.
const LEAST_SIZE: usize = 100_000;

/// In the child: records, and returns the thread that stops once that is saving.
fn begin_saving(config: Config) -> JoinHandle<()> {
    start_and_work(config.output(PIPE));
    let saver = thread::spawn(|| drop(profiler::stop().unwrap()));
    wait_for_parent();
    saver
}

/// In the child.
fn start_next(config: Config) {
    start_and_work(config);
    marker!("next");
}

/// Runs a child, in a folder that holds only the pipe, up to its return from [`begin_saving`].
fn held_back(case: &str, body: fn()) -> (Running, File) {
    files(".").iter().for_each(|name| fs::remove_file(name).unwrap());
    system::make_pipe(PIPE);
    // The raw recording of a pipe goes to the temporary folder.
    let mut child = ready(scenario(case, body).current_dir(".").env("TMPDIR", "."));
    let pipe = File::open(PIPE).unwrap();
    child.send_line("");
    (child, pipe)
}

/// Lets the save finish, and asserts that it holds the first recording and nothing of the next.
#[track_caller]
fn read_first(mut pipe: File) {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    assert!(bytes.len() > LEAST_SIZE, "only {} bytes", bytes.len());
    assert_is_first(&ProfileFile::from_bytes(&bytes));
}

#[track_caller]
fn assert_is_first(file: &ProfileFile) {
    assert_work(file);
    assert!(file.markers("next").is_empty());
}

#[track_caller]
fn assert_is_next(file: &ProfileFile) {
    assert_work(file);
    assert_eq!(file.markers("next").len(), 1);
}

#[track_caller]
fn assert_ended_as(case: &str, ending: &Ending) {
    match case {
        "term" => ending.assert_signal(libc::SIGTERM),
        "crash" => ending.assert_signal(libc::SIGSEGV),
        _ => ending.assert_code(7),
    };
}

fn an_ending_during_a_save_keeps_both_profiles() {
    for case in ["exit", "term", "stop"] {
        let (mut child, pipe) = held_back(case, || {
            begin_saving(defaults());
            start_next(defaults().output(OUTPUT));
            end_as_the_case_says();
        });
        child.wait_until("the next profile", || fs::exists(OUTPUT).unwrap().then_some(()));
        read_first(pipe);
        assert_ended_as(case, &child.wait());
        assert_eq!(files("."), [PIPE, OUTPUT], "{case}");
        assert_is_next(&ProfileFile::read(OUTPUT));
    }
}

fn the_end_of_a_save_leaves_the_next_recordings_hooks() {
    for case in ["exit", "term", "crash"] {
        let (mut child, pipe) = held_back(case, || {
            let saver = begin_saving(defaults());
            start_next(defaults().output(OUTPUT));
            println!("started");
            saver.join().unwrap();
            assert!(profiler::is_recording() && profiler::status().interval().is_some());
            end_as_the_case_says();
        });
        child.wait_for_line("started");
        read_first(pipe);
        assert_ended_as(case, &child.wait());
        assert_eq!(files("."), [PIPE, if case == "crash" { RAW } else { OUTPUT }], "{case}");
        assert_is_next(&if case == "crash" { recover(RAW) } else { ProfileFile::read(OUTPUT) });
    }
}

fn the_next_recordings_stop_leaves_the_hooks_of_a_save() {
    let (mut child, pipe) = held_back("", || {
        begin_saving(defaults());
        start_next(defaults().output(OUTPUT));
        drop(profiler::stop().unwrap());
        println!("stopped");
        hang()
    });
    child.wait_for_line("stopped");
    child.signal(libc::SIGTERM);
    read_first(pipe);
    child.wait().assert_signal(libc::SIGTERM);
    assert_eq!(files("."), [PIPE, OUTPUT]);
}

/// The handler holds a thread to which the program has sent the signal, but must not hold this one.
fn a_signal_to_the_saving_thread_lets_it_finish() {
    let (mut child, pipe) = held_back("", || {
        let saver = begin_saving(defaults());
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(saver.as_pthread_t() as _, libc::SIGTERM) };
        println!("sent");
        hang()
    });
    child.wait_for_line("sent");
    read_first(pipe);
    child.wait().assert_signal(libc::SIGTERM);
    assert_eq!(files("."), [PIPE]);
}

fn a_crash_during_a_save_leaves_both_raw_recordings() {
    let (child, _pipe) = held_back("crash", || {
        begin_saving(defaults());
        start_next(defaults().output(OUTPUT));
        end_as_the_case_says();
    });
    let (ending, names) = (child.wait(), files("."));
    assert!(names.len() == 3 && names[..2] == [PIPE, RAW], "{names:?}");
    assert_eq!(ending.assert_signal(libc::SIGSEGV).stderr.matches("profiler recover").count(), 2, "{ending}");
    assert_is_next(&recover(RAW));
    assert_is_first(&recover(&names[2]));
}

fn a_recording_without_hooks_is_not_saved_by_those_of_a_save() {
    let (mut child, pipe) = held_back("", || {
        begin_saving(defaults());
        start_next(defaults().output(OUTPUT).hooks(false));
        println!("started");
        hang()
    });
    child.wait_for_line("started");
    child.signal(libc::SIGTERM);
    read_first(pipe);
    child.wait().assert_signal(libc::SIGTERM);
    assert_eq!(files("."), [PIPE]);
}

fn two_recordings_write_one_output_in_turn() {
    let (mut child, pipe) = held_back("stop", || {
        begin_saving(defaults());
        start_next(defaults().output(PIPE));
        end_as_the_case_says();
    });
    // With this open, the pipe has no end between the two profiles.
    let _writer = File::options().write(true).open(PIPE).unwrap();
    let raw_recordings = || files(".").iter().filter(|name| name.ends_with(".rec")).count();
    let stat = format!("/proc/{}/stat", child.id());
    // Once its raw recording is written, the second `stop` sleeps either for its turn or on the full pipe.
    let is_stuck = || raw_recordings() == 2 && fs::read_to_string(&stat).unwrap().contains(") S ");
    child.wait_until("the second save", || is_stuck().then_some(()));
    // Reading in small pieces gives a second writer every chance to get in between.
    let reader = BufReader::with_capacity(64, pipe);
    let profiles = serde_json::Deserializer::from_reader(reader).into_iter::<serde_json::Value>().take(2);
    let profiles = Vec::from_iter(profiles.map(|json| ProfileFile::from_bytes(json.unwrap().to_string().as_bytes())));
    assert_is_first(&profiles[0]);
    assert_is_next(&profiles[1]);
    child.wait().assert_code(7);
    assert_eq!(files("."), [PIPE]);
}

/// Starts a second recording with the same recording file during the first one's save, and is killed after that save.
fn die_after_a_save_that_overlaps_a_recording_file(case: &str) {
    let (mut child, pipe) = held_back(case, || {
        if self::case() == "without flock" {
            support::process::refuse(&[libc::SYS_flock]);
        }
        let saver = begin_saving(defaults().recording_file(RECORDING));
        start_next(defaults().recording_file(RECORDING));
        println!("started");
        saver.join().unwrap();
        system::die()
    });
    child.wait_for_line("started");
    read_first(pipe);
    child.wait().assert_signal(libc::SIGKILL);
}

fn the_end_of_a_save_leaves_the_next_recording_file() {
    die_after_a_save_that_overlaps_a_recording_file("");
    assert_eq!(files("."), [PIPE, "live.copy-2.rec"]);
    assert_is_next(&recover("live.copy-2.rec"));
}

/// There, the next `start` takes the first recording's file for a dead process's, and moves it aside.
fn without_flock_the_end_of_a_save_leaves_the_next_recording_file() {
    die_after_a_save_that_overlaps_a_recording_file("without flock");
    assert_is_next(&recover(RECORDING));
}

/// There is no timer, and the handler does not hold the saving thread. So it falls to the threads that write the raw
/// recordings to end the process.
fn an_overdue_signal_leaves_both_raw_recordings() {
    let (child, _pipe) = held_back("", || {
        support::process::refuse(&[libc::SYS_timer_create]);
        let saver = begin_saving(defaults().sampling(Sampling::Off));
        start_next(defaults().sampling(Sampling::Off).output(OUTPUT));
        allocator::jam_other_threads();
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(saver.as_pthread_t() as _, libc::SIGTERM) };
        hang()
    });
    child.wait().assert_signal(libc::SIGTERM);
    let names = files(".");
    assert!(names.len() == 3 && names[..2] == [PIPE, RAW], "{names:?}");
    assert_is_next(&recover(RAW));
    assert_is_first(&recover(&names[2]));
}

const TRIGGERS: &str = "slow";

/// Records, and pulls a trigger that is saved only when the recording ends.
fn start_with_pending_trigger(config: Config) {
    start_and_work(config.trigger_folder(TRIGGERS).trigger_after(Duration::from_secs(3600)));
    profiler::trigger("pending");
}

#[track_caller]
fn the_trigger_in(folder: &Path) -> ProfileFile {
    let names = trigger_files(folder.join(TRIGGERS));
    assert_eq!(names.len(), 1, "{names:?}");
    ProfileFile::read(folder.join(TRIGGERS).join(&names[0]))
}

/// Stops on another thread, runs `meanwhile` in the middle of the trigger's save, and returns the final profile.
fn while_the_trigger_is_saved(meanwhile: impl FnOnce()) -> ProfileFile {
    static TURN: Barrier = Barrier::new(2);
    allocator::in_next_export(|| _ = (TURN.wait(), TURN.wait()));
    let saver = thread::spawn(|| profiler::stop().unwrap());
    TURN.wait();
    meanwhile();
    TURN.wait();
    read(&saver.join().unwrap())
}

fn a_pending_trigger_is_saved_outside_the_control_lock() {
    start_with_pending_trigger(defaults());
    assert_is_first(&while_the_trigger_is_saved(|| start_next(defaults())));
    assert_is_first(&the_trigger_in(".".as_ref()));
    assert_is_next(&read(&profiler::stop().unwrap()));
}

fn the_next_recordings_stop_leaves_the_libraries_of_a_save() {
    extern "C" fn callback() {
        marker!("called back", stack: true);
    }
    let path = native::compile("private.c", "gone", &["-DNAME=only_in_the_file"]);
    start_with_pending_trigger(defaults());
    Library::open(&path).call_back(c"enter", callback);
    fs::remove_file(path).unwrap();
    let file = while_the_trigger_is_saved(|| {
        start_next(defaults());
        drop(profiler::stop().unwrap());
    });
    let stack = &file.markers("called back")[0].stack;
    assert!(stack.has("only_in_the_file"), "{stack:?}");
}

/// An exit gives up after 10 s without progress, so each save takes longer than that. The cases run side by side.
fn an_exit_waits_while_another_thread_makes_progress() {
    static BEGUN: Barrier = Barrier::new(2);
    fn crawl() {
        if case().ends_with("stop") {
            BEGUN.wait();
        }
        let begun = Instant::now();
        while begun.elapsed() < Duration::from_secs(11) {
            thread::sleep(Duration::from_millis(50));
        }
    }
    fn exit_during_slow_save() {
        let config = defaults().output(OUTPUT);
        if case().starts_with("trigger") {
            start_with_pending_trigger(config)
        } else {
            start_and_work(config)
        }
        allocator::in_next_export(crawl);
        if case().ends_with("stop") {
            thread::spawn(profiler::stop);
            BEGUN.wait();
        }
        std::process::exit(7)
    }
    let cases = ["output at stop", "trigger at stop", "trigger at exit"];
    for (case, child) in cases.map(|case| (case, scenario(case, exit_during_slow_save).spawn())) {
        let ending = child.wait();
        assert_eq!(ending.assert_code(7).stderr, "", "{case}");
        assert_work(&ProfileFile::read(ending.dir().join(OUTPUT)));
        if case.starts_with("trigger") {
            assert_work(&the_trigger_in(&ending.dir()));
        }
    }
}
