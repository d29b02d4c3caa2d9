//! `Config::output` when the process returns, exits or panics.

use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;
use std::{env, fs, panic, process, thread};

use profiler::{Sampling, State, marker};
use support::fixture::{Build, SECONDS};
use support::{Child, ProfileFile};

use crate::tools::system::{self, Watch};
use crate::tools::{OUTPUT, allocator, assert_work, case, config, dumped, files, ready, saved, scenario};
use crate::tools::{defaults, read, start_and_work, wait_for_parent, work};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        returning_from_main_saves,
        exit_saves_and_keeps_the_status,
        exit_on_another_thread_saves_while_threads_record,
        exit_under_each_of_the_profilers_locks_keeps_the_recording,
        exit_while_paused_saves,
        exit_with_a_jammed_allocator_leaves_the_raw_recording => mostly_waits,
        exit_does_not_wait_for_a_saver_that_never_began => mostly_waits,
        a_panic_saves_its_message_and_stack,
        a_caught_panic_is_a_marker_and_recording_goes_on,
        a_panic_that_aborts_is_recoverable,
        with_panic_abort_a_panic_still_saves: SECONDS => mostly_waits,
        stop_saves_and_exit_leaves_the_file_alone,
        stop_in_a_later_exit_handler_still_gets_the_profile,
        #[cfg(not(portable))]
        stop_in_a_later_exit_handler_does_not_wait_for_a_save_that_was_given_up => mostly_waits,
        pause_and_resume_do_not_fail_because_the_program_is_ending,
        a_later_recording_without_an_output_saves_nothing,
        without_hooks_nothing_is_installed_or_saved,
        the_path_is_expanded_and_fixed_at_start,
        an_unusable_path_fails_at_start,
        the_output_appears_whole,
        dying_in_the_middle_of_saving_leaves_the_old_file,
        a_failed_save_is_reported_and_keeps_the_status,
    ]
}

fn returning_from_main_saves() {
    let ending = Child::scenario(|| start_and_work(config().sampling(Sampling::Wall).output(OUTPUT))).run();
    saved(ending.assert_success());
    assert_eq!(ending.stdout, "");
}

fn exit_saves_and_keeps_the_status() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        process::exit(42)
    });
    saved(child.run().assert_code(42));
}

fn exit_on_another_thread_saves_while_threads_record() {
    let child = Child::scenario(|| {
        static BEGUN: Barrier = Barrier::new(2);
        start_and_work(config().capacity(64 << 20).output(OUTPUT));
        thread::spawn(|| {
            BEGUN.wait();
            process::exit(3)
        });
        marker!("busy");
        BEGUN.wait();
        (0..50_000).for_each(|_| marker!("busy"));
        loop {
            thread::park();
        }
    });
    assert!(!saved(child.run().assert_code(3)).markers("busy").is_empty());
}

/// `stop` is refused there, so the recording may be left raw.
fn exit_under_each_of_the_profilers_locks_keeps_the_recording() {
    fn leave() {
        marker!("deferred");
        process::exit(5)
    }
    for lock in ["control", "registry", "thread"] {
        let child = scenario(lock, || {
            start_and_work(config().output(OUTPUT));
            let _subscription = profiler::on_state_change(|state| {
                if state == State::Resumed {
                    leave();
                }
            });
            match case().as_str() {
                "control" => profiler::pause().and_then(|()| profiler::resume()).unwrap(),
                "registry" => profiler::for_each_thread(|_| leave()).unwrap(),
                _ => profiler::with_current_thread(|_| leave()).unwrap(),
            }
        });
        let ending = child.run();
        let file = if ending.assert_code(5).dir().join(OUTPUT).exists() { saved(&ending) } else { dumped(&ending) };
        assert_eq!(file.markers("deferred").len(), 1, "{lock}");
    }
}

fn exit_while_paused_saves() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        profiler::pause().unwrap();
    });
    saved(child.run().assert_success());
}

fn exit_with_a_jammed_allocator_leaves_the_raw_recording() {
    let child = Child::scenario(|| {
        // Under `deadlock_detection`, parking_lot would give this thread something to free before the exit handlers.
        support::process::on_thread("starter", || profiler::start(config().output(OUTPUT)).unwrap());
        crate::tools::work();
        // SAFETY: `exit` has no preconditions.
        allocator::while_allocating(|| unsafe { libc::exit(6) });
    });
    dumped(child.run().assert_code(6));
}

fn exit_does_not_wait_for_a_saver_that_never_began() {
    let child = Child::scenario(|| {
        allocator::jam_other_threads();
        start_and_work(config().output(OUTPUT));
    });
    dumped(child.run().assert_success());
}

#[inline(never)]
fn give_up(code: u32) {
    panic!("gave up with {code}");
}

#[track_caller]
fn assert_panic_marker(file: &ProfileFile, code: u32) {
    let markers = file.markers("Panic");
    let marker = markers.first().expect("no Panic marker");
    assert!(marker.category == "Profiler" && marker.data["message"] == format!("gave up with {code}"), "{marker:?}");
    assert!(marker.data["location"].as_str().unwrap().starts_with(concat!(file!(), ":")), "{marker:?}");
    assert!(marker.stack.has("give_up") && !marker.stack.is_cut(), "{marker:?}");
    assert!(!marker.stack.names().iter().any(|name| name.starts_with("profiler::")), "{:?}", marker.stack);
}

fn a_panic_saves_its_message_and_stack() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        give_up(7);
    });
    let ending = child.run();
    assert_panic_marker(&saved(ending.assert_code(101)), 7);
    assert_eq!(ending.stderr.matches("gave up with 7").count(), 1, "{ending}");
}

fn a_caught_panic_is_a_marker_and_recording_goes_on() {
    let child = Child::scenario(|| {
        panic::set_hook(Box::new(|_| println!("the application's hook")));
        // A second recording must not add a second hook.
        profiler::start(config().output(OUTPUT)).and_then(|()| profiler::stop()).map(drop).unwrap();
        profiler::start(config().output(OUTPUT)).unwrap();
        thread::spawn(|| give_up(8)).join().unwrap_err();
        work();
    });
    let ending = child.run();
    let file = saved(ending.assert_success());
    assert_panic_marker(&file, 8);
    assert!(file.markers("Panic").len() == 1 && file.main_thread().markers("Panic").is_empty());
    assert_eq!(ending.stdout, "the application's hook\n");
}

fn a_panic_that_aborts_is_recoverable() {
    extern "C" fn cannot_unwind() {
        give_up(9);
    }
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        cannot_unwind();
    });
    let file = dumped(child.run().assert_signal(libc::SIGABRT));
    assert_panic_marker(&file, 9);
    assert_eq!(file.marker("Crash").data["signal"], "SIGABRT");
}

fn with_panic_abort_a_panic_still_saves() {
    let program = Build { panic_abort: true, ..Build::DEBUG }.artifact("panics");
    let ending = Child::program(program).env("PROFILER_OUTPUT", OUTPUT).run();
    let file = saved(ending.assert_signal(libc::SIGABRT));
    assert!(file.marker("Panic").data["message"] == "gave up with 3" && file.marker("Panic").stack.has("give_up"));
}

fn stop_saves_and_exit_leaves_the_file_alone() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        assert_eq!(profiler::stop().unwrap().stats().kept(), 2501);
        assert_work(&ProfileFile::read(OUTPUT));
        fs::write(OUTPUT, "replaced").unwrap();
    });
    assert_eq!(fs::read(child.run().assert_success().dir().join(OUTPUT)).unwrap(), b"replaced");
}

/// A handler that was registered before `start` runs after ours, which has stopped and saved the recording.
fn stop_in_a_later_exit_handler_still_gets_the_profile() {
    extern "C" fn at_exit() {
        assert!(fs::exists(OUTPUT).unwrap());
        assert_work(&read(&profiler::stop().unwrap()));
        system::say("stopped\n");
    }
    let child = Child::scenario(|| {
        // SAFETY: `atexit` has no preconditions.
        unsafe { libc::atexit(at_exit) };
        start_and_work(defaults().output(OUTPUT));
    });
    let ending = child.run();
    saved(ending.assert_success());
    assert_eq!(ending.stdout, "stopped\n");
}

#[cfg(not(portable))]
fn stop_in_a_later_exit_handler_does_not_wait_for_a_save_that_was_given_up() {
    extern "C" fn at_exit() {
        assert!(matches!(profiler::stop(), Err(profiler::Error::Busy)));
        system::say("returned\n");
    }
    fn exit_with_failing_save() {
        // SAFETY: `atexit` has no preconditions.
        unsafe { libc::atexit(at_exit) };
        start_and_work(defaults().output(OUTPUT));
        allocator::in_next_export(|| {
            while case() == "stuck" {
                thread::park();
            }
            process::abort()
        });
    }
    for child in ["aborts", "stuck"].map(|case| scenario(case, exit_with_failing_save).spawn()) {
        let ending = child.wait();
        assert_eq!(ending.assert_success().stdout, "returned\n");
        assert_work(&crate::tools::recover(ending.dir().join(crate::tools::RAW)));
    }
}

/// The program has not stopped the recording, and cannot know that an ending has.
fn pause_and_resume_do_not_fail_because_the_program_is_ending() {
    extern "C" fn at_exit() {
        profiler::pause().and_then(|()| profiler::resume()).unwrap();
    }
    let child = Child::scenario(|| {
        // SAFETY: `atexit` has no preconditions.
        unsafe { libc::atexit(at_exit) };
        start_and_work(defaults().output(OUTPUT));
    });
    saved(child.run().assert_success());
}

fn a_later_recording_without_an_output_saves_nothing() {
    for (ending, signal) in [("exit", None), ("term", Some(libc::SIGTERM)), ("crash", Some(libc::SIGSEGV))] {
        let child = scenario(ending, || {
            start_and_work(config().output(OUTPUT));
            drop(profiler::stop().unwrap());
            profiler::start(config()).unwrap();
            marker!("later");
            match case().as_str() {
                "term" => system::terminate(),
                "crash" => system::write_to_null(),
                _ => {}
            }
        });
        let ending = child.run();
        let ending = signal.map_or_else(|| ending.assert_success(), |signal| ending.assert_signal(signal));
        assert!(saved(ending).markers("later").is_empty());
    }
}

fn without_hooks_nothing_is_installed_or_saved() {
    let child = Child::scenario(|| {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM};
        let handlers = || [SIGTERM, SIGINT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT].map(system::handler_of);
        let before = handlers();
        for config in [config(), config().output(OUTPUT).hooks(false)] {
            start_and_work(config);
            assert_eq!(handlers(), before);
            panic::catch_unwind(|| give_up(1)).unwrap_err();
            assert_eq!(profiler::stop().unwrap().stats().kept(), 2501);
        }
        start_and_work(config().output("at-exit.json").hooks(false));
    });
    saved(child.run().assert_success());
}

fn the_path_is_expanded_and_fixed_at_start() {
    let child = Child::scenario(|| {
        start_and_work(config().output("%p_%%p_%t.json"));
        fs::create_dir("elsewhere").unwrap();
        env::set_current_dir("elsewhere").unwrap();
    });
    let child = child.spawn();
    let (prefix, ending) = (format!("{}_%p_", child.id()), child.wait());
    let names = files(ending.assert_success().dir());
    let time = names[0].strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".json")).expect(&names[0]);
    assert!(names.len() == 2 && time.chars().filter(char::is_ascii_digit).count() >= 10, "{names:?}");
    assert_work(&ProfileFile::read(ending.dir().join(&names[0])));
}

fn an_unusable_path_fails_at_start() {
    fs::write("file", "").unwrap();
    fs::create_dir("folder").unwrap();
    for path in ["file/p.json", "folder", ""] {
        for config in [config().output(path), config().recording_file(path)] {
            let error = profiler::start(config).expect_err(path).to_string();
            assert!(error.contains(path) && !profiler::is_running(), "{error}");
        }
    }
    assert_eq!(files("."), ["file", "folder"]);

    let child = Child::scenario(|| {
        fs::create_dir("closed").unwrap();
        fs::set_permissions("closed", fs::Permissions::from_mode(0o555)).unwrap();
        println!("{}", profiler::start(config().output("closed/p.json")).unwrap_err());
    });
    let ending = child.ordinary_user().run();
    assert!(ending.assert_success().stdout.contains("closed"), "{ending}");
}

fn the_output_appears_whole() {
    let child = ready(Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        wait_for_parent();
    }));
    let watch = Watch::new(&child.dir());
    let ending = child.wait();
    saved(ending.assert_success());
    watch.assert_appeared_whole(OUTPUT);
}

fn dying_in_the_middle_of_saving_leaves_the_old_file() {
    let child = Child::scenario(|| {
        fs::write(OUTPUT, "old").unwrap();
        start_and_work(config().output(OUTPUT));
        system::handle(libc::SIGXFSZ, 0, {
            extern "C" fn die(_: i32, _: &libc::siginfo_t, _: *mut libc::c_void) {
                system::die()
            }
            die
        });
        system::limit_file_size(2000);
    });
    let ending = child.run();
    assert_eq!(fs::read(ending.dir().join(OUTPUT)).unwrap(), b"old", "{ending}");
}

fn a_failed_save_is_reported_and_keeps_the_status() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        system::ignore(libc::SIGXFSZ);
        system::limit_file_size(2000);
        process::exit(4)
    });
    let ending = child.run();
    assert!(ending.assert_code(4).stderr.contains(OUTPUT) && files(ending.dir()).is_empty(), "{ending}");
}
