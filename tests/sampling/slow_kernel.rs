//! The two system calls of a first `start` for which the kernel waits on all CPUs. Here they last as long as a test
//! wants.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use profiler::{marker, span};

use crate::tools::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![events_are_recorded_before_the_barrier_is_ready, the_timer_samples_before_the_perf_clock_is_ready]
}

const RECEIVE: libc::Ioctl = 0xc050_2100_u32 as _;
const ANSWER: libc::Ioctl = 0xc018_2101_u32 as _;

fn let_through(listener: &OwnedFd, id: u64) {
    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
    // SAFETY: the answer has the kernel's layout.
    unsafe { libc::ioctl(listener.as_raw_fd(), ANSWER, &libc::seccomp_notif_resp { id, val: 0, error: 0, flags }) };
}

/// Starts recording, and holds this process's first `call` that `is_slow` until the result is called. A thread of the
/// test's answers all others.
fn start_and_hold(call: libc::c_long, is_slow: fn(u64) -> bool) -> impl FnOnce() {
    let listener: &OwnedFd = Box::leak(Box::new(support::process::listen_for(&[call])));
    let (held, inbox) = mpsc::channel();
    thread::spawn(move || {
        let mut held = Some(held);
        loop {
            // SAFETY: zeros are what the kernel wants, and it writes no more.
            let (result, notice) = unsafe {
                let mut notice: libc::seccomp_notif = std::mem::zeroed();
                (libc::ioctl(listener.as_raw_fd(), RECEIVE, &mut notice), notice)
            };
            let is_ours = result == 0 && Path::new(&format!("/proc/self/task/{}", notice.pid)).exists();
            match held.take_if(|_| is_ours && is_slow(notice.data.args[0])) {
                Some(held) => held.send(notice.id).unwrap(),
                None => let_through(listener, notice.id),
            }
        }
    });
    start();
    let id = inbox.recv().unwrap();
    move || let_through(listener, id)
}

fn events_are_recorded_before_the_barrier_is_ready() {
    let is_registration = |command| command == libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED as u64;
    let release = start_and_hold(libc::SYS_membarrier, is_registration);
    let record = || (0..100).for_each(|n| marker!("m", n));
    let open = span!("across");
    record();
    release();
    wait_until("our thread has ended", || our_thread("warm").is_none());
    record();
    drop(open);
    assert_eq!(mentions(profiler::status().warnings(), "membarrier"), 0);
    let file = finish();
    assert_eq!((file.markers("m").len(), file.markers("across").len()), (200, 1));
}

fn the_timer_samples_before_the_perf_clock_is_ready() {
    #[inline(never)]
    fn early() {
        std::hint::black_box(spin(200.0));
    }
    need_perf();
    let release = start_and_hold(libc::SYS_perf_event_open, |_| true);
    early();
    assert!(timers() != 0 && perf_clocks() == 0);
    release();
    wait_until("the threads have perf clocks", || perf_clocks() != 0);
    assert_eq!(profiler::status().warnings(), [""; 0]);
    let file = finish();
    assert!(file.threads.iter().any(|thread| !running_in(thread, "early").is_empty()));
    assert!(our_thread("warm").is_none());
}
