//! Real programs that library code drowns, and whether the first screen of their report shows what is wrong with them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use axum::extract::Path;
use profiler::{Config, span};
use rayon::prelude::*;
use support::fixture::{self, Build};

use crate::folding::tree_of;
use crate::{here, json, profiler};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        inlined_iterators: fixture::SECONDS => mostly_waits,
        a_slow_frame_on_rayon,
        a_web_service_with_three_faults,
    ]
}

/// Asserts that 24 lines of 80 columns have all of `causes`, and that the tree is short.
#[track_caller]
fn assert_shows(file: &str, causes: &[&str]) {
    let ending = profiler(&format!("report {file}")).env("COLUMNS", "80").run();
    let report = &ending.assert_success().stdout;
    let screen = Vec::from_iter(report.lines().take(24)).join("\n");
    assert!(causes.iter().all(|cause| screen.contains(cause)), "not all of {causes:?} in:\n{screen}");
    assert!((3..=40).contains(&tree_of(report).len()), "{report}");
    // A warning may name a long path.
    let mut tables = report.lines().take_while(|line| *line != "Losses and warnings");
    assert!(tables.all(|line| line.chars().count() <= 80), "{report}");
}

fn inlined_iterators() {
    here(Build::RELEASE.artifact("iterators").to_str().unwrap()).run().assert_success();
    assert_shows("p.json.gz", &["iterators::add_digits", "iterators::count_commas"]);
    let report = json("report p.json.gz");
    assert_eq!(report["own_code"]["functions"][0]["function"], "iterators::add_digits");
    assert_ne!(report["functions"][0]["function"], "iterators::add_digits", "nothing was inlined");
}

#[inline(never)]
fn spin(steps: u64) {
    (0..steps).for_each(|step| _ = black_box(step));
}

/// It outlasts any delay that a busy machine may give the others.
fn spin_for_longer_than(others: Duration) {
    let start = Instant::now();
    while start.elapsed() < (10 * others).max(Duration::from_millis(100)) {
        spin(100_000);
    }
}

fn a_slow_frame_on_rayon() {
    #[inline(never)]
    fn physics() {
        (0..200).into_par_iter().for_each(|_| spin(1000));
    }
    profiler::start(Config::default()).unwrap();
    let mut longest = Duration::ZERO;
    for frame in 0..=40 {
        let (start, _frame) = (Instant::now(), span!("frame"));
        physics();
        if frame == 40 {
            spin_for_longer_than(longest);
        }
        longest = longest.max(start.elapsed());
    }
    profiler::stop().unwrap().save("p.json").unwrap();
    assert_shows("p.json", &["Outlier: frame took", "first_screen::spin"]);
    assert!(!json("report p.json")["waits"].to_string().contains("rayon_core::sleep"));
}

fn a_web_service_with_three_faults() {
    static ALLOCATOR: profiler::Allocator = profiler::Allocator::new(System);
    const FAULT: Duration = Duration::from_millis(500);
    #[inline(never)]
    fn read_settings() {
        thread::sleep(FAULT);
    }
    async fn check_stock() {
        tokio::time::sleep(FAULT).await;
    }
    #[inline(never)]
    fn remember() {
        // SAFETY: the layout is not empty.
        black_box(unsafe { ALLOCATOR.alloc(Layout::new::<[u8; 1 << 16]>()) });
    }
    async fn item(Path(id): Path<u32>) {
        match id {
            50 => read_settings(),
            100 => check_stock().await,
            _ => remember(),
        }
    }
    profiler::start(Config::default()).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let route = axum::routing::get(|id| profiler::task!("request").wrap(item(id)));
    runtime.spawn(axum::serve(listener, axum::Router::new().route("/{id}", route)).into_future());
    for id in 0..200 {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "GET /{id} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    profiler::stop().unwrap().save("p.json").unwrap();
    assert_shows("p.json", &["Outlier: request took", "::read_settings", "::check_stock", "::remember"]);
    assert!(!json("report p.json")["waits"].to_string().contains("park"));
}
