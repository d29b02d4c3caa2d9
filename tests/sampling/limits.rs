//! Running out of timers, descriptors and rights.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use support::Child;

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![
        out_of_descriptors_the_application_keeps_all_of_its_own,
        without_close_range_the_sampler_still_has_its_own_table,
        in_a_shared_table_no_descriptor_is_kept,
        out_of_timers_time_is_still_accounted_for,
        a_thread_that_switches_often_does_without_perf,
        an_undumpable_process_is_told_what_it_loses,
        an_old_kernel_gets_no_timers,
        the_user_can_be_changed_while_sampling,
    ]
}

fn limit(resource: impl Into<i64>, most: u64) {
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::setrlimit(resource.into() as _, &libc::rlimit { rlim_cur: most, rlim_max: most }) }, 0);
}

fn open_all() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

fn out_of_descriptors_the_application_keeps_all_of_its_own() {
    limit(libc::RLIMIT_NOFILE, 64);
    let free = open_all().len();
    (0..60).for_each(|_| drop(spawn_blocked("idle", hang)));
    start();
    assert_eq!(open_all().len(), free);
    spawn("late", || spin(100.0)).join().unwrap();
    let_sampler_run(40);
    let file = finish();
    assert_warns(&file, "out of descriptors");
    running_in(file.thread("late"), "spin");
    assert_eq!(file.threads.iter().filter(|thread| weight(thread, |stack| stack.has("hang")) > 0.0).count(), 60);
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// As before Linux 5.9.
fn without_close_range_the_sampler_still_has_its_own_table() {
    support::process::refuse(&[libc::SYS_close_range]);
    let before = descriptors();
    start();
    assert_eq!(descriptors(), before);
    assert!(sampler_descriptors().iter().any(|name| name.ends_with("schedstat")));
}

/// The program could close one, and get its number for a file of its own.
fn in_a_shared_table_no_descriptor_is_kept() {
    support::process::refuse(&[libc::SYS_close_range, libc::SYS_unshare, libc::SYS_process_vm_readv]);
    spawn_blocked("idle", hang);
    let before = descriptors();
    start();
    assert_eq!(profiler::status().sampler(), "CPU timer");
    wait_until("the sampler is between two reads", || descriptors() == before);
    spin(100.0);
    let file = finish();
    assert_warns(&file, "close_range and unshare");
    running_in(file.main_thread(), "spin");
    assert!(weight(file.thread("idle"), |stack| stack.has("hang")) > 0.0);
    assert!(!file.markers("Resident memory").is_empty());
}

fn out_of_timers_time_is_still_accounted_for() {
    limit(libc::RLIMIT_SIGPENDING, 0);
    spawn_blocked("idle", hang);
    start();
    let ran = spin(100.0);
    let file = finish();
    assert_warns(&file, "out of timers");
    assert_near("CPU time", weight(file.main_thread(), is_on_cpu), ran, 10.0);
    assert!(weight(file.thread("idle"), |stack| stack.has("hang")) >= ran);
}

fn a_thread_that_switches_often_does_without_perf() {
    need_perf();
    start();
    wait_until("this thread has a perf clock", || perf_clocks() == 1);
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let echo = spawn("echo", move || while far.read(&mut [0]).unwrap() == 1 && far.write(&[0]).is_ok() {});
    while perf_clocks() != 0 {
        (0..1000).for_each(|_| near.write_all(&[0]).and_then(|()| near.read_exact(&mut [0])).unwrap());
    }
    drop(near);
    echo.join().unwrap();
    while perf_clocks() == 0 {
        spin(10.0);
    }
    running_in(finish().main_thread(), "spin");
}

fn an_undumpable_process_is_told_what_it_loses() {
    let scenario = || {
        spawn_blocked("early", hang);
        start();
        // SAFETY: takes no pointers.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0_u64) }, 0);
        spawn_blocked("late", hang);
        let_sampler_run(80);
        spin(50.0);
        let file = finish();
        assert_warns(&file, "no stacks");
        running_in(file.main_thread(), "spin");
        assert!(weight(file.thread("early"), |stack| stack.has("hang")) > 0.0);
        assert!(weight(file.thread("late"), |stack| stack.has(BLOCKED) && stack.is_cut()) > 0.0);
    };
    Child::scenario(scenario).ordinary_user().run().assert_success();
}

fn an_old_kernel_gets_no_timers() {
    support::process::pretend(c"/proc/sys/kernel/osrelease", "5.4.0-26-generic\n");
    start();
    assert_eq!(timers(), 0);
    assert_warns(&finish(), "EINTR");
}

/// The C library has each thread make the call, by a signal of its own, and waits for them all.
fn the_user_can_be_changed_while_sampling() {
    start();
    // SAFETY: takes no pointers.
    assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
    spin(50.0);
    running_in(finish().main_thread(), "spin");
}
