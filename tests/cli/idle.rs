//! Parked workers are idle, and threads that are held up are not.

use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use profiler::Config;
use serde_json::json;

use crate::fixture::Fixture;
use crate::report::assert_line;
use crate::{columns, json, text};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        parked_workers_are_no_waits,
        what_is_idle_and_what_is_held_up,
        a_run_that_waits_says_so_first,
        a_real_pool_with_a_shared_receiver_is_idle,
    ]
}

const OFF_CPU: &str = "Most of the time was spent off the CPU";
const PARKED: &str = "tokio::worker::run|tokio::park|std::sync::Condvar::wait|std::futex_wait|[blocked]";

fn parked_workers_are_no_waits() {
    let mut fixture = Fixture::new();
    fixture.then("main|compute", 950.0).then("main|save|std::fs::write|[blocked]", 50.0);
    for _ in 0..8 {
        fixture.thread("pool").then(PARKED, 1000.0);
    }
    fixture.save("p.json");
    let (report, shown) = (json("report p.json"), text("report p.json"));
    assert_eq!(columns(&report["waits"], &["function", "duration_ms"]), json!([["save", 50.0]]));
    assert_eq!(columns(&report["idle"], &["function", "threads", "total_ms"]), json!([["tokio::park", 8, 8000.0]]));
    assert_eq!([&report["blocked_ms"], &report["idle_ms"]], [8050.0, 8000.0]);
    assert_line(&shown, "On a CPU: 950 ms, blocked: 50.0 ms, waiting for a CPU: 0 ms, idle: 8.00 s");
    assert!(!shown.contains(OFF_CPU), "{shown}");

    let off_cpu = text("report p.json --time off-cpu");
    assert_line(&off_cpu, "100.0% 50.0 ms 100.0% 50.0 ms save, in write");
    assert_line(&off_cpu, "This leaves out 8.00 s of idle time; --full has it.");
    assert_eq!(json("report p.json --time off-cpu")["total_ms"], 8050.0);

    fixture.thread("acceptor").then("[stack cut: too deep]|serve|std::net::TcpListener::accept|[blocked]", 1000.0);
    fixture.save("p.json");
    assert_line(&text("report p.json --time wall"), "10.0% of the time has cut stacks.");
}

fn what_is_idle_and_what_is_held_up() {
    let (recv, sleep) = ("std::mpsc::Receiver::recv|std::thread::park", "std::thread::sleep");
    // The stack, how many threads other than the main one have it, and whether it is idle.
    let cases = [
        ("main|tokio::Runtime::block_on|std::sync::Condvar::wait".to_owned(), 0, true),
        ("main|serve|std::net::TcpListener::accept".to_owned(), 0, true),
        ("tokio::worker|mio::select|std::sys::epoll_wait".to_owned(), 1, true),
        (format!("std::thread::start|logger|{recv}"), 1, true),
        (format!("std::thread::start|spawned|worker|{recv}"), 2, true),
        (format!("std::thread::start|spare|{sleep}"), 2, true),
        (format!("std::thread::start|logger|<std::mpsc::Iter as core::iter::Iterator>::next|{recv}"), 1, true),
        ("main|fetch|tokio::Runtime::block_on|std::sync::Condvar::wait".to_owned(), 0, false),
        ("main|tokio::Sender::blocking_send|tokio::block_on|std::sync::Condvar::wait".to_owned(), 0, false),
        ("std::thread::start|get|hyper::Client::get|tokio::block_on|std::sys::epoll_wait".to_owned(), 2, false),
        (format!("main|{recv}"), 0, false),
        (format!("std::thread::start|spawned|wait_for_reply|{recv}"), 1, false),
        (format!("std::thread::start|handler|{{request}}|{recv}"), 2, false),
        (format!("tokio::worker|handler|{recv}"), 2, false),
        (format!("std::thread::start|stuck|{sleep}"), 1, false),
        (format!("[stack cut: too deep]|{recv}"), 2, false),
        ("std::thread::start|step|std::sync::Barrier::wait|std::sync::Condvar::wait".to_owned(), 2, false),
        ("std::thread::start|step|std::sync::Mutex::lock".to_owned(), 2, false),
        ("tokio::worker|tokio::fs::read|std::fs::read".to_owned(), 2, false),
    ];
    for (stack, threads, is_idle) in cases {
        let mut fixture = Fixture::new();
        for _ in 0..threads.max(1) {
            if threads > 0 {
                fixture.thread("other");
            }
            fixture.then(&format!("{stack}|[blocked]"), 100.0);
        }
        fixture.save("p.json");
        let report = json("report p.json");
        assert_eq!((report["idle_ms"] != 0.0, report["waits"] == json!([])), (is_idle, is_idle), "{stack}");
    }

    // Only a thread's outermost wait for work is its loop.
    let mut fixture = Fixture::new();
    for _ in 0..2 {
        fixture.thread("worker").then(&format!("spawned|worker|{recv}|[blocked]"), 100.0);
        fixture.then(&format!("spawned|worker|query|{recv}|[blocked]"), 30.0);
    }
    fixture.save("p.json");
    assert_eq!(columns(&json("report p.json")["waits"], &["function"]), json!([["query"]]));
    assert_eq!(json("report p.json --thread 8")["idle_ms"], 100.0);

    // Workers that never run out of jobs, and workers whose queue has a function of its own.
    for (function, idle_ms) in [("get_connection", 0.0), ("pop", 200.0)] {
        let mut fixture = Fixture::new();
        for _ in 0..2 {
            fixture.thread("worker").then(&format!("spawned|{function}|std::Condvar::wait|[blocked]"), 100.0);
            fixture.then("spawned|query", 30.0);
        }
        fixture.save("p.json");
        assert_eq!(json("report p.json")["idle_ms"], idle_ms, "{function}");
    }

    // Without debug information, the loop has no frame.
    let mut fixture = Fixture::new();
    for call in [recv, "std::Mutex::lock_contended"] {
        fixture.thread("worker").then(&format!("std::__rust_begin_short_backtrace|{call}|[blocked]"), 100.0);
    }
    fixture.save("p.json");
    assert_eq!(json("report p.json")["idle_ms"], 200.0);
}

fn a_run_that_waits_says_so_first() {
    Fixture::new().then("main|compute", 100.0).then("main|load|std::fs::read|[blocked]", 900.0).save("p.json");
    let report = text("report p.json");
    assert!(report.contains(OFF_CPU) && report.find("Longest waits") < report.find("Functions by"), "{report}");

    let mut fixture = Fixture::new();
    fixture.then("main|std::thread::JoinHandle::join|[blocked]", 1000.0).thread("worker").then("compute", 900.0);
    fixture.save("p.json");
    assert!(!text("report p.json").contains(OFF_CPU));
}

fn a_real_pool_with_a_shared_receiver_is_idle() {
    #[inline(never)]
    fn work_off(jobs: &Mutex<mpsc::Receiver<()>>) {
        while jobs.lock().unwrap().recv().is_ok() {}
    }
    let ((sender, jobs), started) = (mpsc::channel(), Arc::new(Barrier::new(5)));
    let jobs = Arc::new(Mutex::new(jobs));
    for (jobs, started) in (0..4).map(|_| (jobs.clone(), started.clone())) {
        thread::spawn(move || {
            started.wait();
            work_off(&jobs);
        });
    }
    started.wait();
    profiler::start(Config::default()).unwrap();
    let is_in_pool = |row: &serde_json::Value| row["function"].as_str().unwrap().ends_with("work_off");
    let report = loop {
        (0..2_000_000).for_each(|step| _ = black_box(step));
        profiler::snapshot().unwrap().save("p.json").unwrap();
        let report = json("report p.json --time off-cpu --sort total --limit 1000 --thread cli");
        let called = |name: &str| report["functions"].to_string().contains(name);
        if called("::recv") && called("::lock_contended") {
            break report;
        }
    };
    assert!(report["idle"].as_array().unwrap().iter().any(is_in_pool), "{report}");
    assert!(!report["waits"].as_array().unwrap().iter().any(is_in_pool), "{}", report["waits"]);
    drop(sender);
}
