//! A program that has run out of privileges, descriptors, memory or time when it ends.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, chroot};
use std::{mem, process};

use support::{Child, Ending, ProfileFile};

use crate::tools::{
    OUTPUT, RAW, allocator, assert_work, beside_control, case, defaults, dumped, end_as_the_case_says, files,
};
use crate::tools::{end_by, ready, recover, saved, scenario, start_and_work, start_unless_control, system};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        a_program_that_gives_up_root_leaves_the_raw_recording,
        a_program_that_can_still_write_leaves_only_the_profile,
        processes_that_give_up_root_together_each_leave_theirs,
        a_program_without_descriptors_leaves_the_raw_recording,
        a_program_that_can_start_no_thread_saves_at_exit,
        a_raw_recording_that_cannot_be_written_says_why,
        an_allocation_that_fails_while_saving_changes_no_ending,
        an_ending_needs_no_more_memory_than_stop,
        a_kill_while_saving_leaves_the_raw_recording,
        a_second_signal_while_stop_saves_leaves_the_raw_recording,
    ]
}

fn need_root() {
    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        support::skip("only root can change its user");
    }
}

fn become_nobody() {
    // SAFETY: plain system calls.
    assert_eq!(unsafe { [libc::setgid(65534), libc::setuid(65534)] }, [0, 0]);
}

fn a_program_that_gives_up_root_leaves_the_raw_recording() {
    need_root();
    for case in ["exit", "stop", "crash", "term", "chroot exit", "sticky crash"] {
        let ending = beside_control(case, || {
            if self::case().starts_with("sticky") {
                fs::set_permissions(".", Permissions::from_mode(0o1777)).unwrap();
            }
            start_unless_control(defaults().output(OUTPUT));
            assert!(files(".").is_empty());
            if self::case().starts_with("chroot") {
                fs::create_dir("../jail").and_then(|()| chroot("../jail")).unwrap();
            }
            become_nobody();
            end_as_the_case_says();
        });
        dumped(&ending);
    }
}

fn a_program_that_can_still_write_leaves_only_the_profile() {
    need_root();
    let child = Child::scenario(|| {
        for folder in [".", "..", "../.."] {
            fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        }
        start_and_work(defaults().output(OUTPUT));
        become_nobody();
        assert_eq!(files("."), [RAW]);
        process::exit(0)
    });
    let ending = child.run();
    assert_eq!(files(ending.assert_success().dir()), [OUTPUT], "{ending}");
    assert_work(&ProfileFile::read(ending.dir().join(OUTPUT)));
}

fn processes_that_give_up_root_together_each_leave_theirs() {
    need_root();
    let service = || {
        start_and_work(defaults().output(OUTPUT));
        become_nobody();
        crate::tools::hang()
    };
    let both = [(); 2].map(|()| ready(Child::scenario(service).current_dir(".")));
    both.into_iter().for_each(|child| _ = end_by(libc::SIGTERM, child));
    assert_eq!(files("."), [RAW, "p.old-1.json.gz.rec"]);
    files(".").iter().for_each(|name| assert_work(&recover(name)));
}

/// With two left, the profile could be written, but would lack its symbols.
fn a_program_without_descriptors_leaves_the_raw_recording() {
    for case in ["0 exit", "0 stop", "0 crash", "0 term", "2 exit"] {
        let ending = beside_control(case, || {
            start_unless_control(defaults().output(OUTPUT));
            // SAFETY: the pointer is to a live value.
            unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 64, rlim_max: 64 }) };
            let mut all = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
            all.truncate(all.len() - self::case()[..1].parse::<usize>().unwrap());
            mem::forget(all);
            end_as_the_case_says();
        });
        dumped(&ending);
    }
}

fn an_allocation_that_fails_while_saving_changes_no_ending() {
    for case in ["exit", "term"] {
        let ending = beside_control(case, || {
            start_unless_control(defaults().output(OUTPUT));
            allocator::refuse_other_threads();
            end_as_the_case_says();
        });
        assert!(dumped(&ending).markers("Crash").is_empty());
    }
}

/// A copy of a full buffer, beside the buffer, would take 64 MiB more.
fn an_ending_needs_no_more_memory_than_stop() {
    const PIPE: &str = "pipe.json";
    fn fill_buffer() {
        profiler::start(defaults().output(PIPE)).unwrap();
        let text = "x".repeat(1000);
        (0..70_000).for_each(|_| profiler::marker!("long", text = &text));
        println!("ready {}", process::id());
    }
    // The peak in KiB when the first byte is written. The pipe keeps the save from going much further.
    let peak = |case: &str| {
        let child = scenario(case, || {
            if self::case() == "last-thread" {
                return system::as_main_thread_that_leaves(fill_buffer);
            }
            fill_buffer();
            end_as_the_case_says();
        });
        let mut child = child.current_dir(".").env("TMPDIR", ".").spawn();
        let line = child.wait_for_line("ready");
        let mut pipe = File::open(PIPE).unwrap();
        pipe.read_exact(&mut [0]).unwrap();
        let pid = line.rsplit(' ').next().unwrap().trim();
        // A main thread that has ended no longer tells of the process's memory, so all threads are asked.
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let status = String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread?.path().join("status"))));
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap();
        drop(pipe);
        child.wait();
        peak
    };
    system::make_pipe(PIPE);
    let with_stop = peak("stop");
    assert!(with_stop > 60 << 10, "the buffer is not full: {with_stop} KiB");
    for case in ["exit", "term", "last-thread"] {
        let peak = peak(case);
        println!("{case}: {peak} KiB, and {with_stop} KiB with stop");
        assert!(peak < with_stop + (24 << 10));
    }
}

/// Runs a child up to the point where its saving has begun, and gets no further.
fn stuck_in_saving(how: &str) -> support::Running {
    ready(scenario(how, || {
        start_and_work(defaults().output(OUTPUT));
        allocator::jam_in_export();
        if case() == "stop" {
            drop(profiler::stop());
        }
    }))
}

fn assert_raw_recording(ending: &Ending) {
    assert_work(&recover(ending.dir().join(RAW)));
    assert!(!ending.dir().join(OUTPUT).exists());
}

/// As the OOM killer and a supervisor's last resort do.
fn a_kill_while_saving_leaves_the_raw_recording() {
    for how in ["stop", "exit"] {
        assert_raw_recording(end_by(libc::SIGKILL, stuck_in_saving(how)).assert_signal(libc::SIGKILL));
    }
}

fn a_second_signal_while_stop_saves_leaves_the_raw_recording() {
    let child = stuck_in_saving("stop");
    let stat = format!("/proc/{}/stat", child.id());
    // Signals within a second of the first count as one.
    while !fs::read_to_string(&stat).unwrap().contains(") Z ") {
        // SAFETY: a plain system call. The child is not reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let ending = child.wait();
    assert_raw_recording(ending.assert_signal(libc::SIGTERM));
    assert!(ending.stderr.contains("profiler recover"), "{ending}");
}

fn a_program_that_can_start_no_thread_saves_at_exit() {
    let run = |case| {
        beside_control(case, || {
            support::process::filter_calls(
                &[libc::SYS_clone, libc::SYS_clone3],
                libc::SECCOMP_RET_ERRNO | libc::EAGAIN as u32,
            );
            // Saving frees the buffer first, and one of the default size would make enough room.
            let config =
                if self::case().contains("small buffer") { defaults().capacity(256 << 10) } else { defaults() };
            start_unless_control(config.output(OUTPUT));
            if self::case().starts_with("no memory") {
                let limit = support::process::memory("VmData") as u64 + (1 << 20);
                // SAFETY: the pointer is to a live value.
                unsafe { libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) };
            }
            end_as_the_case_says();
        })
    };
    assert!(saved(&run("exit")).json["meta"].to_string().contains("nothing is saved on SIGTERM"));
    if !cfg!(sanitized) && support::target::slowness() == 1 {
        saved(&run("no memory but the buffer at exit"));
        dumped(&run("no memory and a small buffer at exit"));
    }
}

fn a_raw_recording_that_cannot_be_written_says_why() {
    let ending = beside_control("crash", || {
        start_unless_control(defaults().output(OUTPUT));
        system::limit_file_size(4096);
        end_as_the_case_says();
    });
    assert!(ending.stderr.ends_with(".rec: file too large (os error 27)\n"), "{ending}");
}
