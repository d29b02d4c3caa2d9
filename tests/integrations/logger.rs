//! `Logger`.

use std::sync::Mutex;

use log::{Level, LevelFilter, Log, Metadata, Record};
use profiler::Logger;
use serde_json::json;

use crate::tools::{allocations_in, read, record};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        lines_become_markers_and_reach_the_wrapped_logger,
        a_level_for_the_recording_is_on_only_while_that_runs,
        a_returned_guard_shows_no_frames_of_ours
    ]
}

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Warnings;

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, line: &Record) {
        LINES.lock().unwrap().push(line.args().to_string());
    }

    fn flush(&self) {
        LINES.lock().unwrap().push("flushed".into());
    }
}

fn lines_become_markers_and_reach_the_wrapped_logger() {
    const LINE: u32 = line!() + 3;
    #[inline(never)]
    fn caller() {
        log::warn!(target: "disk", free = 3, share = 0.5, is_full = false, level = "high"; "{} left", 3);
    }
    Logger::new(Warnings).stacks_from(Level::Warn).install(LevelFilter::Info).unwrap();
    assert!(Logger::new(Warnings).install(LevelFilter::Trace).is_err());
    log::error!("while off");
    assert!(!log::log_enabled!(Level::Info));
    let file = record(|| {
        caller();
        assert_eq!(allocations_in(|| log::info!(target: "quiet", "only recorded")), 0);
        log::debug!(target: "quiet", "below the maximum");
        let once = std::cell::Cell::new("é".repeat(600));
        log::error!(target: "once", "<{}>", std::fmt::from_fn(|out| out.write_str(&once.take())));
        log::logger().flush();
    });
    let long = format!("<{}>", "é".repeat(600));
    assert_eq!(*LINES.lock().unwrap(), ["while off", "3 left", &long, "flushed"]);
    assert_eq!(file.marker("once").data["message"], long);
    let disk = file.marker("disk");
    let expected = json!({
        "level": "WARN", "message": "3 left", "at": format!("{}:{LINE}", file!()),
        "free": 3, "share": 0.5, "is_full": false, "level_": "high",
    });
    assert_eq!((&disk.data, disk.category.as_str()), (&expected, "log"));
    assert_eq!(disk.stack.position("caller"), Some(0), "{:?}", disk.stack);
    assert!(file.marker("quiet").stack.is_empty());
}

fn a_level_for_the_recording_is_on_only_while_that_runs() {
    Logger::new(Warnings).records_from(Level::Debug).install(LevelFilter::Error).unwrap();
    assert_eq!(log::max_level(), LevelFilter::Error);
    profiler::start(profiler::Config::default()).unwrap();
    log::error!(target: "line", "for both");
    log::warn!(target: "line", "beyond the program's maximum");
    log::debug!(target: "line", "only recorded");
    log::trace!(target: "line", "for nobody");
    profiler::pause().unwrap();
    assert_eq!(log::max_level(), LevelFilter::Error);
    profiler::resume().unwrap();
    assert_eq!(log::max_level(), LevelFilter::Debug);
    assert_eq!(read(profiler::stop().unwrap()).markers("line").len(), 3);
    assert_eq!(log::max_level(), LevelFilter::Error);

    log::set_max_level(LevelFilter::Warn);
    log::warn!("the program's new maximum");
    assert_eq!(*LINES.lock().unwrap(), ["for both", "the program's new maximum"]);
}

fn a_returned_guard_shows_no_frames_of_ours() {
    /// Opens it further down the stack than the logger gets.
    #[inline(never)]
    fn open_below(frames: u32) -> profiler::Span {
        let room = std::hint::black_box([0u8; 1024]);
        let span = if frames == 0 { profiler::span!("returned") } else { open_below(frames - 1) };
        std::hint::black_box(&room);
        span
    }
    #[inline(never)]
    fn caller() {
        let _span = open_below(64);
        log::warn!(target: "line", "text");
    }
    Logger::new(Warnings).stacks_from(Level::Warn).install(LevelFilter::Info).unwrap();
    let file = record(caller);
    let stack = &file.marker("line").stack;
    assert_eq!(["caller", "returned"].map(|name| stack.position(name)), [Some(0), Some(1)], "{stack:?}");
}
