//! SIGTERM and SIGINT, with and without a handler of the application's.

use std::io::Read;
use std::{fs, process};

use libc::{SIGHUP, SIGINT, SIGTERM};
use profiler::{Sampling, marker};
use signal_hook::iterator::Signals;
use support::Child;
use tokio::signal::unix::{SignalKind, signal};

use crate::tools::{OUTPUT, allocator, case, config, dumped, end_by, hang, ready, saved, scenario};
use crate::tools::{start_and_work, system};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        sigterm_sigint_and_sighup_save_and_still_kill,
        a_signal_while_paused_saves,
        a_signal_after_stop_just_kills,
        a_signal_during_the_save_at_exit_loses_nothing,
        a_signal_does_not_interrupt_a_system_call,
        a_signal_with_a_jammed_allocator_leaves_the_raw_recording => mostly_waits,
        signal_hook_shuts_down_gracefully_before_or_after_start,
        signal_hook_can_still_emulate_the_default,
        tokio_shuts_down_gracefully_before_or_after_start,
        an_earlier_handler_or_ignored_signal_is_left_alone,
        a_later_handler_outlives_stop_and_restart,
    ]
}

fn sigterm_sigint_and_sighup_save_and_still_kill() {
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        let child = ready(Child::scenario(|| {
            start_and_work(config().sampling(Sampling::Wall).output(OUTPUT));
            hang()
        }));
        saved(end_by(signal, child).assert_signal(signal));
    }
}

fn a_signal_while_paused_saves() {
    let child = ready(Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        profiler::pause().unwrap();
        hang()
    }));
    saved(end_by(SIGTERM, child).assert_signal(SIGTERM));
}

fn a_signal_after_stop_just_kills() {
    let child = ready(Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        drop(profiler::stop().unwrap());
        hang()
    }));
    saved(end_by(SIGINT, child).assert_signal(SIGINT));
}

/// The callback runs while `stop`, or the hook at exit, is under way.
fn a_signal_during_the_save_at_exit_loses_nothing() {
    for how in ["exit", "stop"] {
        let child = scenario(how, || {
            start_and_work(config().output(OUTPUT));
            std::mem::forget(profiler::on_state_change(|_| system::send_to_process(SIGTERM)));
            if case() == "stop" {
                drop(profiler::stop());
                // Nothing may run after `stop`: without the profiler the process would be dead.
                system::exit_at_once(1)
            }
        });
        saved(child.run().assert_signal(SIGTERM));
    }
}

/// Without the profiler the program would be dead, so it must neither see `EINTR` nor get to choose its own status.
fn a_signal_does_not_interrupt_a_system_call() {
    let mut child = ready(Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        println!("ready");
        // SAFETY: no descriptors are given.
        unsafe { libc::poll(std::ptr::null_mut(), 0, -1) };
        println!("interrupted");
        process::exit(1)
    }));
    let stat = format!("/proc/{}/stat", child.id());
    child.wait_until("it to block", || fs::read_to_string(&stat).unwrap().contains(") S ").then_some(()));
    let ending = end_by(SIGTERM, child);
    saved(ending.assert_signal(SIGTERM));
    assert_eq!(ending.stdout, "ready\n");
}

fn a_signal_with_a_jammed_allocator_leaves_the_raw_recording() {
    let child = ready(Child::scenario(|| {
        start_and_work(config().output(OUTPUT));
        allocator::while_allocating(|| system::say("ready\n"));
        hang()
    }));
    dumped(end_by(SIGTERM, child).assert_signal(SIGTERM));
}

/// Runs `install` before or after the start, as the case says.
fn start_around<T>(install: impl FnOnce() -> T) -> T {
    let start = || start_and_work(config().output(OUTPUT));
    if case() == "before" { (install(), start()).0 } else { (start(), install()).1 }
}

/// Takes long enough for a profiler that wrongly acts on the signal to do so.
fn shut_down() -> ! {
    drop(profiler::snapshot().unwrap().write_json(std::io::sink()));
    marker!("shut down");
    process::exit(7)
}

fn assert_graceful(body: fn()) {
    for (when, signal) in [("before", SIGTERM), ("after", SIGTERM), ("before", SIGINT), ("after", SIGINT)] {
        let file = saved(end_by(signal, ready(scenario(when, body))).assert_code(7));
        assert_eq!(file.markers("shut down").len(), 1, "{when}, {signal}");
    }
}

fn signal_hook_shuts_down_gracefully_before_or_after_start() {
    assert_graceful(|| {
        let mut signals = start_around(|| Signals::new([SIGTERM, SIGINT]).unwrap());
        println!("ready");
        signals.forever().next();
        shut_down()
    });
}

fn signal_hook_can_still_emulate_the_default() {
    let child = ready(scenario("after", || {
        let mut signals = start_around(|| Signals::new([SIGTERM]).unwrap());
        println!("ready");
        let signal = signals.forever().next().unwrap();
        drop(profiler::stop().unwrap());
        signal_hook::low_level::emulate_default_handler(signal).unwrap();
    }));
    saved(end_by(SIGTERM, child).assert_signal(SIGTERM));
}

fn tokio_shuts_down_gracefully_before_or_after_start() {
    #[tokio::main(flavor = "current_thread")]
    async fn serve() {
        let kinds = [SignalKind::terminate(), SignalKind::interrupt()];
        let [mut terminate, mut interrupt] = start_around(|| kinds.map(|kind| signal(kind).unwrap()));
        println!("ready");
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        shut_down()
    }
    assert_graceful(serve);
}

extern "C" fn note(_: i32, _: &libc::siginfo_t, _: *mut libc::c_void) {
    system::say("handled\n");
}

fn an_earlier_handler_or_ignored_signal_is_left_alone() {
    let mut child = ready(Child::scenario(|| {
        system::handle(SIGTERM, libc::SA_RESTART, note);
        system::ignore(SIGINT);
        let before = [SIGTERM, SIGINT].map(system::handler_of);
        start_and_work(config().output(OUTPUT));
        assert_eq!([SIGTERM, SIGINT].map(system::handler_of), before);
        println!("ready");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        shut_down()
    }));
    child.signal(SIGINT);
    child.signal(SIGTERM);
    child.wait_for_line("handled");
    assert_eq!(saved(child.wait().assert_code(7)).markers("shut down").len(), 1);
}

fn a_later_handler_outlives_stop_and_restart() {
    let child = ready(Child::scenario(|| {
        profiler::start(config().output(OUTPUT)).unwrap();
        let mut signals = Signals::new([SIGTERM]).unwrap();
        drop(profiler::stop().unwrap());
        system::raise(SIGTERM);
        signals.forever().next();
        start_and_work(config().output(OUTPUT));
        println!("ready");
        signals.forever().next();
        shut_down()
    }));
    assert_eq!(saved(end_by(SIGTERM, child).assert_code(7)).markers("shut down").len(), 1);
}
