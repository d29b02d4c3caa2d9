//! `fork`: the child keeps off its parent's recording.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::{fs, thread};

use profiler::{Error, Sampling, marker, span};
use support::{Child, Phase, ProfileFile};

use crate::tools::system::{self, fork};
use crate::tools::{OUTPUT, RECORDING, assert_work, config, files, read, recover, saved, start_and_work, work};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_child_is_off_and_however_it_ends_touches_nothing,
        nor_does_one_that_has_run_no_fork_handlers,
        a_child_records_while_its_parents_threads_do,
        a_child_can_start_while_its_parent_holds_the_locks,
        a_child_does_not_keep_its_dead_parents_file_in_use,
        a_child_saves_its_own_output_on_sigterm,
        followed_children_and_grandchildren_get_files_of_their_own,
        a_followed_child_gets_a_recording_file_of_its_own,
        a_followed_child_saves_on_sigterm,
        a_program_and_the_one_that_it_becomes_both_record,
        spawning_a_program_leaves_no_file,
        a_child_that_is_forked_while_its_parent_stops_saves_nothing,
    ]
}

fn a_child_is_off_and_however_it_ends_touches_nothing() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT).recording_file(RECORDING).trigger_folder("."));
        let endings: [(fn(), _, _); 4] = [
            (|| (), Some(0), None),
            (|| panic!("in the child"), Some(101), None),
            (|| system::terminate(), None, Some(libc::SIGTERM)),
            (system::write_to_null, None, Some(libc::SIGSEGV)),
        ];
        for (end, code, signal) in endings {
            let mut inherited = Some(span!("inherited"));
            let child = fork(|| {
                drop(inherited.take());
                marker!("child", stack: true);
                profiler::trigger("child");
                let is_off = !profiler::is_running() && !profiler::is_recording();
                if !is_off || !matches!(profiler::stop(), Err(Error::NotRunning)) {
                    system::exit_at_once(1);
                }
                end();
            });
            let status = child.wait();
            assert_eq!((status.code(), status.signal()), (code, signal));
            assert_eq!(files("."), [RECORDING]);
        }
        assert_work(&recover(RECORDING));
    });
    let file = saved(child.run().assert_success());
    assert_eq!(
        ["inherited", "child", "Trigger", "Panic", "Crash"].map(|name| file.markers(name).len()),
        [4, 0, 0, 0, 0]
    );
}

/// It still has its parent's file mapped, and a lane that is ready for that.
fn nor_does_one_that_has_run_no_fork_handlers() {
    profiler::start(config().recording_file(RECORDING)).unwrap();
    let open = || span!("inherited");
    drop(open());
    let inherited = open();
    // SAFETY: the child only ends a span and exits, and `status` is writable.
    unsafe {
        let child = libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32;
        if child == 0 {
            drop(inherited);
            libc::_exit(0);
        }
        let mut status = 1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    let phases = Vec::from_iter(recover(RECORDING).markers("inherited").iter().map(|span| span.phase));
    assert_eq!(phases, [Phase::Interval, Phase::Start]);
}

fn a_child_records_while_its_parents_threads_do() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    profiler::start(config().capacity(256 << 10).sampling(Sampling::Wall).recording_file(RECORDING)).unwrap();
    let record = |name: &'static str| {
        (0u64..).take_while(|_| !IS_DONE.load(Relaxed)).for_each(|n| {
            let _span = span!("round");
            marker!(name, stack: n % 64 == 0, n);
        });
    };
    let threads = ["a", "b"].map(|name| thread::spawn(move || record(name)));
    for round in 0..30 {
        let child = fork(|| {
            marker!("child");
            profiler::start(config().sampling(if round % 2 == 0 { Sampling::Off } else { Sampling::Wall })).unwrap();
            (0..100).for_each(|_| marker!("child", stack: true));
            assert_eq!(profiler::stop().unwrap().stats().recorded(), 100);
        });
        assert!(child.wait().success(), "round {round}");
    }
    IS_DONE.store(true, Relaxed);
    threads.into_iter().for_each(|thread| thread.join().unwrap());

    let profile = profiler::stop().unwrap();
    let file = read(&profile);
    assert!(profile.stats().damaged_chunks() == 0 && file.markers("child").is_empty());
    let numbers = ["a", "b"].map(|name| crate::tools::numbers(&file.markers(name)));
    assert!(numbers.iter().any(|numbers| numbers.len() > 100));
    assert!(numbers.iter().all(|numbers| numbers.windows(2).all(|pair| pair[1] == pair[0] + 1)));
}

fn a_child_can_start_while_its_parent_holds_the_locks() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = std::sync::Mutex::new(released);
        let parent = process::id();
        let _subscription = profiler::on_state_change(move |state| {
            if state == profiler::State::Paused && process::id() == parent {
                let hold = |_: &_| (entered.send(()), released.lock().unwrap().recv()).0.unwrap();
                profiler::for_each_thread(hold).unwrap();
            }
        });
        let holder = thread::spawn(|| profiler::pause().unwrap());
        has_entered.recv().unwrap();
        assert!(fork(|| ()).wait().success());
        assert!(fork(|| start_and_work(config().output("child.json"))).wait().success());
        drop(release);
        holder.join().unwrap();
        assert_work(&ProfileFile::read("child.json"));
        fs::remove_file("child.json").unwrap();
    });
    saved(child.run().assert_success());
}

/// As when a daemon's first process is killed.
fn a_child_does_not_keep_its_dead_parents_file_in_use() {
    let ((mut released, release), (mut has_forked, forked)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut release = Some(release);
    let parent = fork(|| {
        drop(release.take());
        start_and_work(config().recording_file(RECORDING));
        let survivor = fork(|| {
            // SAFETY: a plain system call. The pipe ends this process instead.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, 0) };
            io::Write::write_all(&mut &forked, b"!").unwrap();
            released.read_to_end(&mut Vec::new()).unwrap();
        });
        drop(survivor);
        has_forked.read_exact(&mut [0]).unwrap();
        system::die()
    });
    assert_eq!(parent.wait().signal(), Some(libc::SIGKILL));
    assert_work(&recover(RECORDING));
    profiler::start(config().recording_file(RECORDING)).unwrap();
}

fn a_child_saves_its_own_output_on_sigterm() {
    profiler::start(config().output("parent.json")).unwrap();
    let child = fork(|| {
        start_and_work(config().output(OUTPUT));
        system::terminate()
    });
    assert_eq!(child.wait().signal(), Some(libc::SIGTERM));
    assert!(files(".") == [OUTPUT] && profiler::is_recording());
    assert_work(&ProfileFile::read(OUTPUT));
}

fn followed_children_and_grandchildren_get_files_of_their_own() {
    for pattern in ["p.json.gz", "p.%p.json.gz"] {
        let child = crate::tools::scenario(pattern, || {
            profiler::start(config().output(crate::tools::case()).follow_forks(true)).unwrap();
            let be = || {
                marker!("process", id = process::id());
                work();
            };
            marker!("before the fork");
            let child = fork(|| {
                assert!(fork(be).wait().success());
                be();
            });
            assert!(child.wait().success());
            be();
        });
        let child = child.spawn();
        let (parent, ending) = (child.id(), child.wait());
        let names = files(ending.assert_success().dir());
        assert_eq!(names.len(), 3, "{names:?}");
        for name in names {
            let file = ProfileFile::read(ending.dir().join(&name));
            let id = &file.marker("process").data["id"];
            assert_work(&file);
            assert!(
                file.main_thread().tid == *id && file.markers("before the fork").len() == usize::from(*id == parent)
            );
            assert_eq!(
                name,
                if *id == parent && pattern == OUTPUT { OUTPUT.into() } else { format!("p.{id}.json.gz") }
            );
        }
    }
}

fn a_followed_child_gets_a_recording_file_of_its_own() {
    profiler::start(config().recording_file(RECORDING).follow_forks(true)).unwrap();
    marker!("parent");
    let child = fork(|| {
        work();
        system::die()
    });
    let path = format!("live.{}.rec", child.0);
    assert_eq!(child.wait().signal(), Some(libc::SIGKILL));
    let (child, parent) = (recover(path), recover(RECORDING));
    assert_work(&child);
    assert!(child.markers("parent").is_empty() && parent.all_markers().count() == 1);
}

fn a_followed_child_saves_on_sigterm() {
    profiler::start(config().sampling(Sampling::Wall).output(OUTPUT).follow_forks(true)).unwrap();
    let child = fork(|| {
        work();
        system::terminate()
    });
    let path = format!("p.{}.json.gz", child.0);
    assert_eq!(child.wait().signal(), Some(libc::SIGTERM));
    assert_work(&ProfileFile::read(path));
}

/// They share their id, and as a rule the second in which they start.
fn a_program_and_the_one_that_it_becomes_both_record() {
    let child = Child::scenario(|| {
        start_and_work(config().recording_file("%p-%t.rec").output("%p-%t.json"));
        system::move_to(|program| program.to_owned());
        system::write_to_null();
    });
    let names = files(child.run().assert_signal(libc::SIGSEGV).dir());
    assert!(names.len() == 3 && names[1] == names[2].replace(".rec", ".json.rec"), "{names:?}");
}

fn spawning_a_program_leaves_no_file() {
    let child = Child::scenario(|| {
        start_and_work(config().output(OUTPUT).recording_file(RECORDING).follow_forks(true));
        let descriptors = Command::new("ls").args(["-l", "/proc/self/fd/"]).output().unwrap();
        assert!(descriptors.status.success() && !String::from_utf8_lossy(&descriptors.stdout).contains(RECORDING));
    });
    saved(child.run().assert_success());
}

/// The child returns from the callback, and so runs the rest of its parent's `stop`.
fn a_child_that_is_forked_while_its_parent_stops_saves_nothing() {
    let child = Child::scenario(|| {
        let parent = std::process::id();
        start_and_work(config().output(OUTPUT).recording_file(RECORDING));
        let _subscription = profiler::on_state_change(|_| {
            let before = files(".");
            // SAFETY: beyond system calls the child uses only glibc's allocator, which is prepared for `fork`.
            match unsafe { libc::fork() } {
                // SAFETY: a plain system call. It ends a child that hangs.
                0 => _ = unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) },
                child => println!("{} {}", system::Forked(child).wait().success(), files(".") == before),
            }
        });
        drop(profiler::stop());
        if std::process::id() != parent {
            system::exit_at_once(0)
        }
    });
    let ending = child.run();
    assert_eq!(ending.assert_success().stdout, "true true\n", "{ending}");
    saved(&ending);
}
