//! `start_from_env`, `#[profiler::main]` and the `PROFILER_*` variables.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{self, ExitCode};
use std::{fs, thread};

use profiler::marker;
use support::{Child, Ending, ProfileFile};

use crate::tools::{OUTPUT, RECORDING, assert_work, case, end_by, files, hang, ready, saved, scenario};
use crate::tools::{system, wait_until, work};
use crate::triggers::{trigger_files, wait_for};

const NAMES: &str = "OUTPUT RECORDING_FILE TRIGGER_FOLDER CAPACITY SAMPLING INTERVAL THREADS EXCLUDE_THREADS \
    CATEGORIES EXCLUDE_CATEGORIES STACK_DEPTH MAX_AGE EMBED_SOURCES HOOKS FOLLOW_FORKS TRIGGER_BEFORE TRIGGER_AFTER \
    TRIGGER_GAP TRIGGER_KEEP START_SIGNAL SAVE_SIGNAL HELP PRESET FRUGAL WINDOW_FOLDER WINDOW_KEEP LISTEN_TOKEN \
    PUSH_USER PUSH_PASSWORD PUSH_TENANT SERVICE LABELS";

pub fn tests() -> Vec<support::Test> {
    support::tests![
        without_a_destination_nothing_starts,
        the_output_is_expanded_and_saved,
        sizes_times_and_switches_take_what_people_type,
        filters_depth_age_and_sources_apply,
        trigger_and_fork_settings_apply,
        a_bad_value_is_reported_and_the_program_runs,
        an_unknown_name_is_reported_with_the_nearest,
        a_failed_start_is_reported_and_the_program_runs,
        help_lists_every_variable,
        signals_start_and_save_a_running_process,
        a_setuid_program_ignores_the_variables,
        the_main_attribute_keeps_the_result_and_combines_with_tokio,
    ]
}

/// `settings` is a list of `NAME=value`, split by `;`.
fn with(settings: &str, child: Child) -> Child {
    let settings = settings.split(';').filter_map(|setting| setting.split_once('='));
    let defaults = [("SAMPLING", "off"), ("CAPACITY", "1MiB")];
    defaults
        .into_iter()
        .chain(settings)
        .fold(child, |child, (name, value)| child.env(format!("PROFILER_{name}"), value))
}

fn application() {
    println!("started: {}", profiler::start_from_env().unwrap());
    work();
}

fn run(settings: &str) -> Ending {
    let ending = with(settings, Child::scenario(application)).run();
    assert!(ending.assert_success().returned(), "{settings}: {ending}");
    ending
}

/// Runs with settings that deserve no complaint.
#[track_caller]
fn run_quietly(settings: &str) -> Ending {
    let ending = run(settings);
    assert!(ending.stdout == "started: true\n" && complaints(&ending).is_empty(), "{settings}: {ending}");
    ending
}

fn complaints(ending: &Ending) -> Vec<&str> {
    ending.stderr.lines().filter(|line| line.contains("PROFILER_")).collect()
}

fn without_a_destination_nothing_starts() {
    for ending in [Child::scenario(application).run(), Child::scenario(application).env("PROFILER_CLI_X", "1").run()] {
        assert!(ending.stdout == "started: false\n" && ending.stderr.is_empty(), "{ending}");
    }
    for ending in [run("INTERVAL=1ms"), run("OUTPUT=")] {
        assert!(ending.stdout == "started: false\n" && files(ending.dir()).is_empty(), "{ending}");
    }
}

fn the_output_is_expanded_and_saved() {
    saved(&run_quietly("OUTPUT= p.json.gz "));

    let child = with("OUTPUT=%p-%t.json", Child::scenario(application)).spawn();
    let (prefix, ending) = (format!("{}-2", child.id()), child.wait());
    let names = files(ending.dir());
    assert!(names.len() == 1 && names[0].starts_with(&prefix), "{names:?}");

    let name = OsStr::from_bytes(b"\xff.json");
    let ending = with("", Child::scenario(application)).env("PROFILER_OUTPUT", name).run();
    assert_work(&ProfileFile::read(ending.dir().join(name)));
}

fn sizes_times_and_switches_take_what_people_type() {
    for (typed, bytes) in [
        ("64MiB", 64 << 20),
        ("64 mb", 64 << 20),
        (" 512 KiB ", 512 << 10),
        ("2M", 2 << 20),
        ("1.5MiB", 3 << 19),
        ("262144", 256 << 10),
    ] {
        let ending = run_quietly(&format!("RECORDING_FILE={RECORDING};CAPACITY={typed}"));
        let len = fs::metadata(ending.dir().join(RECORDING)).unwrap().len();
        // The last block may not fit.
        assert!((bytes - bytes / 32..=bytes).contains(&len), "{typed} gave {len}");
    }
    for (typed, milliseconds) in [("500us", 0.5), ("250µs", 0.25), (" 2 MS ", 2.0), ("0.004s", 4.0)] {
        let ending = run_quietly(&format!("OUTPUT={OUTPUT};SAMPLING= CPU;INTERVAL={typed}"));
        assert_eq!(saved(&ending).json["meta"]["interval"], milliseconds, "{typed}");
    }
    for (values, is_on) in [(["TRUE", "yes", " 1", "On "], true), (["FALSE", "no", "0 ", " off"], false)] {
        for typed in values {
            let ending = run_quietly(&format!("OUTPUT={OUTPUT};HOOKS={typed}"));
            assert_eq!(ending.dir().join(OUTPUT).exists(), is_on, "{typed}");
        }
    }
}

fn filters_depth_age_and_sources_apply() {
    fn file(settings: &str) -> ProfileFile {
        let child = Child::scenario(|| {
            assert!(profiler::start_from_env().unwrap());
            for name in ["a", "b", "c"] {
                let record = move || {
                    marker!(name, category: "X", stack: std::env::var_os("PROFILER_STACK_DEPTH").is_some());
                    marker!(name, category: "Y");
                    marker!(name, category: "Z");
                };
                thread::Builder::new().name(name.into()).spawn(record).unwrap().join().unwrap();
            }
            thread::sleep(std::time::Duration::from_millis(20));
        });
        let ending = with(&format!("OUTPUT={OUTPUT};{settings}"), child).run();
        assert!(complaints(ending.assert_success()).is_empty(), "{ending}");
        ProfileFile::read(ending.dir().join(OUTPUT))
    }
    let events = |settings| {
        let mut events: Vec<_> = file(settings).all_markers().map(|it| it.name.clone() + &it.category).collect();
        events.sort_unstable();
        events.join(" ")
    };
    assert_eq!(events("THREADS=a, b;CATEGORIES= X ,Z,"), "aX aZ bX bZ");
    assert_eq!(events("EXCLUDE_THREADS=a,c;EXCLUDE_CATEGORIES=X"), "bY bZ");
    let aged = events("MAX_AGE=10ms;SAMPLING=wall");
    assert!(aged.contains("Earlier events overwrittenProfiler") && !aged.contains(['X', 'Y', 'Z']), "{aged}");

    let has_source = |file: &ProfileFile| file.json.to_string().contains("fn filters_depth_age_and_sources_apply");
    let (shallow, embedded) = (file("STACK_DEPTH=2"), file("STACK_DEPTH=100;EMBED_SOURCES=yes"));
    assert!(shallow.markers("a")[0].stack.is_cut() && !has_source(&shallow));
    assert!(!embedded.markers("a")[0].stack.is_cut() && has_source(&embedded));
}

fn trigger_and_fork_settings_apply() {
    let child = Child::scenario(|| {
        assert!(profiler::start_from_env().unwrap());
        marker!("too early");
        thread::sleep(std::time::Duration::from_millis(20));
        for reason in ["first", "second"] {
            profiler::trigger(reason);
            wait_for(reason);
        }
    });
    let settings = "TRIGGER_FOLDER=slow;TRIGGER_BEFORE=10ms;TRIGGER_AFTER=0s;TRIGGER_GAP=0 s;TRIGGER_KEEP=1";
    let ending = with(settings, child).run();
    let folder = ending.assert_success().dir().join("slow");
    let names = trigger_files(&folder);
    assert!(names.len() == 1 && ProfileFile::read(folder.join(&names[0])).markers("too early").is_empty(), "{names:?}");

    let child = Child::scenario(|| {
        application();
        assert!(system::fork(work).wait().success());
    });
    assert_eq!(files(with("OUTPUT=p.json;FOLLOW_FORKS=yes", child).run().assert_success().dir()).len(), 2);
}

fn a_bad_value_is_reported_and_the_program_runs() {
    for (name, value, hint) in [
        ("SAMPLING", "wal", "wall"),
        ("SAMPLING", "cup", "cpu"),
        ("HOOKS", "ture", "true"),
        ("CAPACITY", "64 MiV", "MiB"),
        ("CAPACITY", "-1", ""),
        ("CAPACITY", "1kb", "small"),
        ("CAPACITY", "99999999999999999999999 GiB", ""),
        ("INTERVAL", "fast", "500us"),
        ("INTERVAL", "5 mss", "5ms"),
        ("INTERVAL", "1e400s", ""),
        ("MAX_AGE", "NaN s", ""),
        ("TRIGGER_AFTER", "-1s", ""),
        ("STACK_DEPTH", "deep", ""),
        ("SAVE_SIGNAL", "USR3", "USR"),
        ("SAVE_SIGNAL", "9", ""),
        ("START_SIGNAL", "4096", ""),
    ] {
        let ending = run(&format!("OUTPUT={OUTPUT};{name}={value}"));
        let is_it = |line: &&str| [&format!("PROFILER_{name}"), value, hint].iter().all(|part| line.contains(part));
        assert!(complaints(&ending).iter().any(is_it), "{name}={value}: {ending}");
    }
    let child = with("OUTPUT=p.json", Child::scenario(application));
    let ending = child.env("PROFILER_INTERVAL", OsStr::from_bytes(b"\xff")).env(OsStr::from_bytes(b"\xff"), "1").run();
    assert!(ending.assert_success().stderr.contains("PROFILER_INTERVAL"), "{ending}");
}

fn an_unknown_name_is_reported_with_the_nearest() {
    for (typed, nearest) in
        [("OUPUT", "OUTPUT"), ("CAPACTIY", "CAPACITY"), ("interval", "INTERVAL"), ("THREAD", "THREADS")]
    {
        let ending = run(&format!("{typed}=1"));
        let is_it = |line: &&str| [typed, nearest].iter().all(|name| line.contains(&format!("PROFILER_{name}")));
        assert!(complaints(&ending).iter().any(is_it), "{typed}: {ending}");
    }
    let ending = run("OUTPUT=p.json.gz;NO_SUCH_THING=1");
    assert!(complaints(&ending).len() == 1 && saved(&ending).markers("Panic").is_empty(), "{ending}");
}

fn a_failed_start_is_reported_and_the_program_runs() {
    for (settings, part) in [("OUTPUT=/dev/null/p.json", "/dev/null"), ("TRIGGER_FOLDER=/dev/null/slow", "slow")] {
        let ending = run(settings);
        assert!(ending.stdout == "started: false\n" && ending.stderr.contains(part), "{ending}");
    }
    for settings in ["OUTPUT=p.json", "OUTPUT=p.json;START_SIGNAL=USR1"] {
        let child = Child::scenario(|| {
            fs::remove_dir(std::env::current_dir().unwrap()).unwrap();
            application();
        });
        let ending = with(settings, child).run();
        assert!(ending.assert_success().stderr.contains("current folder"), "{ending}");
    }
}

fn help_lists_every_variable() {
    let ending = Child::scenario(application).env("PROFILER_HELP", "1").run();
    for name in NAMES.split_whitespace() {
        assert!(ending.assert_success().stderr.contains(&format!("PROFILER_{name}")), "{name}: {ending}");
    }
    assert_eq!(ending.stdout, "started: false\n");
}

fn signals_start_and_save_a_running_process() {
    for signals in ["START_SIGNAL=USR1;SAVE_SIGNAL=SIGUSR2", "START_SIGNAL=10;SAVE_SIGNAL= usr2"] {
        let child = Child::scenario(|| {
            assert!(!profiler::start_from_env().unwrap() && !profiler::is_running());
            marker!("too early");
            println!("ready");
            wait_until(profiler::is_recording);
            work();
            println!("worked");
            hang()
        });
        let mut child = ready(with(&format!("OUTPUT={OUTPUT};{signals}"), child));
        // There is nothing to save yet, which must do no harm.
        child.signal(libc::SIGUSR2);
        child.signal(libc::SIGUSR1);
        child.wait_for_line("worked");
        child.signal(libc::SIGUSR1);
        child.signal(libc::SIGUSR2);
        let path = child.dir().join(OUTPUT);
        let is_saved = || path.exists() && ProfileFile::read(&path).markers("step").len() == 2500;
        child.wait_until("the profile", || is_saved().then_some(()));
        let ending = end_by(libc::SIGTERM, child);
        let file = ProfileFile::read(ending.assert_signal(libc::SIGTERM).dir().join(OUTPUT));
        assert_work(&file);
        assert!(file.markers("too early").is_empty());
    }
}

/// The copy belongs to `nobody`, so it gives privileges up.
fn a_setuid_program_ignores_the_variables() {
    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        support::skip("only root can make a program that runs as another user");
    }
    let child = Child::scenario(|| {
        system::move_to(|original| {
            fs::copy(original, "program").and_then(|_| chown("program", Some(65534), None)).unwrap();
            fs::set_permissions("program", fs::Permissions::from_mode(0o4755)).map(|()| "./program").unwrap()
        });
        // SAFETY: `getauxval` has no preconditions.
        println!("secure: {}", unsafe { libc::getauxval(libc::AT_SECURE) });
        application();
        process::exit(0)
    });
    // A destination that anyone may write to.
    let ending = with("OUTPUT=/dev/null;HELP=1", child).run();
    if ending.stdout.starts_with("secure: 0") {
        support::skip("the temporary folder does not honour setuid");
    }
    assert_eq!(ending.assert_success().stdout, "secure: 1\nstarted: false\n");
    assert!(!ending.stderr.contains("PROFILER_OUTPUT"), "{ending}");
}

fn the_main_attribute_keeps_the_result_and_combines_with_tokio() {
    #[profiler::main]
    fn plain() -> Result<ExitCode, std::num::ParseIntError> {
        work();
        Ok("3".parse::<u8>()?.into())
    }
    #[profiler::main]
    #[tokio::main(flavor = "current_thread")]
    async fn above() -> ExitCode {
        tokio::spawn(async { work() }).await.map_or(1, |()| 3).into()
    }
    #[tokio::main(flavor = "current_thread")]
    #[profiler::main]
    async fn below() -> ExitCode {
        tokio::spawn(async { work() }).await.map_or(1, |()| 3).into()
    }
    for which in ["plain", "above", "below"] {
        let child = || {
            scenario(which, || {
                let code = match case().as_str() {
                    "plain" => plain().unwrap(),
                    "above" => above(),
                    _ => below(),
                };
                assert_eq!(code, ExitCode::from(3));
            })
        };
        saved(with("OUTPUT=p.json.gz", child()).run().assert_success());
        assert!(files(child().run().assert_success().dir()).is_empty());
    }
}
