//! The levels that `TracingLayer` turns on, in `tracing` and in `log`, and what other layers get beside it.

use std::cell::Cell;
use std::sync::Mutex;

use profiler::{Config, TracingLayer};
use support::ProfileFile;
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

use crate::tools::{on_thread, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        levels_are_on_only_while_a_recording_runs,
        no_arrangement_of_layers_costs_another_its_events,
        a_recording_that_began_before_the_subscriber_ends_its_levels,
        a_recording_without_the_category_turns_nothing_on,
        callbacks_can_trace_the_start_and_the_stop,
        the_level_of_another_logger_is_left_alone,
        lines_from_log_are_named_after_their_target,
    ]
}

static PRINTED: Mutex<Vec<Level>> = Mutex::new(Vec::new());

struct Console;

impl<S: Subscriber> Layer<S> for Console {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        PRINTED.lock().unwrap().push(*event.metadata().level());
    }
}

fn printed() -> Vec<Level> {
    std::mem::take(&mut PRINTED.lock().unwrap())
}

fn start() {
    profiler::start(Config::default().exclude_categories(["Memory"])).unwrap();
}

fn finish() -> ProfileFile {
    read(profiler::stop().unwrap())
}

fn install_beside_console() {
    registry().with(Console.with_filter(LevelFilter::INFO)).with(TracingLayer::new().stacks_from(Level::WARN)).init();
}

/// The maximum levels of `tracing` and of `log`, and how many of two lines at TRACE have their arguments evaluated.
fn levels() -> (LevelFilter, log::LevelFilter, u32) {
    let evaluated = Cell::new(0);
    let argument = || evaluated.replace(evaluated.get() + 1);
    tracing::trace!(target: "detail", n = argument());
    log::trace!(target: "detail", "{}", argument());
    (LevelFilter::current(), log::max_level(), evaluated.get())
}

const CONSOLES: (LevelFilter, log::LevelFilter, u32) = (LevelFilter::INFO, log::LevelFilter::Info, 0);
const ALL: (LevelFilter, log::LevelFilter, u32) = (LevelFilter::TRACE, log::LevelFilter::Trace, 2);

fn levels_are_on_only_while_a_recording_runs() {
    install_beside_console();
    for _ in 0..2 {
        assert_eq!(levels(), CONSOLES);
        start();
        assert_eq!(levels(), ALL);
        profiler::pause().unwrap();
        assert_eq!(levels(), CONSOLES);
        profiler::resume().unwrap();
        assert_eq!(levels(), ALL);
        assert_eq!(finish().markers("detail").len(), 4);
    }
    assert_eq!((levels(), printed()), (CONSOLES, vec![]));
}

fn no_arrangement_of_layers_costs_another_its_events() {
    let (info, trace, off) = (LevelFilter::INFO, LevelFilter::TRACE, LevelFilter::OFF);
    let (ours, debug) = (TracingLayer::new, LevelFilter::DEBUG);
    // Each has a subscriber, the level while nothing records, and how many of three events are printed and recorded.
    macro_rules! check {
        ($($subscriber:expr => $idle:expr, $printed:expr, $recorded:expr;)*) => {$(
            check(stringify!($subscriber), Dispatch::new($subscriber), ($idle, $printed, $recorded));
        )*};
    }
    fn check(name: &str, dispatch: Dispatch, (idle, to_print, to_record): (LevelFilter, usize, usize)) {
        let _default = tracing::dispatcher::set_default(&dispatch);
        let print = || {
            tracing::info!(target: "event", "");
            tracing::debug!(target: "event", "");
            tracing::trace!(target: "event", "");
            printed().len()
        };
        assert_eq!((LevelFilter::current(), print()), (idle, to_print), "before: {name}");
        // That thread has no subscriber.
        on_thread("starter", start);
        assert_eq!(print(), to_print, "meanwhile: {name}");
        let stats = profiler::stop().unwrap().stats().clone();
        assert_eq!(stats.kept() as usize, to_record, "recorded: {name}");
        assert_eq!((LevelFilter::current(), print()), (idle, to_print), "after: {name}");
    }
    check! {
        registry().with(ours()) => off, 0, 3;
        registry().with(ours()).with(Console) => trace, 3, 3;
        registry().with(Console).with(ours()) => trace, 3, 3;
        registry().with(ours()).with(Console.with_filter(info)) => info, 1, 3;
        registry().with(Console.with_filter(info)).with(Some(ours())) => info, 1, 3;
        registry().with(vec![Console.with_filter(info).boxed(), ours().boxed()]) => info, 1, 3;
        registry().with(info).with(ours()).with(Console) => info, 1, 1;
        registry().with(ours()).with(Console).with(info) => info, 1, 1;
        registry().with(Console.and_then(ours())) => trace, 3, 3;
        registry().with(info).with(Console.and_then(ours())) => info, 1, 1;
        registry().with(ours().with_filter(debug)) => off, 0, 2;
        registry().with(ours().with_filter(debug)).with(Console) => trace, 3, 2;
        registry().with(Console).with(ours().with_filter(debug)) => trace, 3, 2;
        registry().with(Console.with_filter(info)).with(ours().with_filter(debug)) => info, 1, 2;
        registry().with(Console.with_filter(info).and_then(ours().with_filter(debug))) => debug, 1, 2;
    }
}

fn a_recording_that_began_before_the_subscriber_ends_its_levels() {
    start();
    install_beside_console();
    assert_eq!(levels(), ALL);
    assert_eq!(finish().markers("detail").len(), 2);
    assert_eq!(levels(), CONSOLES);
}

fn a_recording_without_the_category_turns_nothing_on() {
    install_beside_console();
    profiler::start(Config::default().exclude_categories(["tracing"])).unwrap();
    assert_eq!(levels(), CONSOLES);
}

fn callbacks_can_trace_the_start_and_the_stop() {
    let subscribe = || profiler::on_state_change(|state| tracing::trace!(target: "change", ?state));
    let _earlier = subscribe();
    install_beside_console();
    let _later = subscribe();
    start();
    assert_eq!(finish().markers("change").len(), 4);
}

fn the_level_of_another_logger_is_left_alone() {
    struct PrintsAll;
    impl log::Log for PrintsAll {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, _: &log::Record) {}
        fn flush(&self) {}
    }
    let subscriber = registry().with(Console.with_filter(LevelFilter::INFO)).with(TracingLayer::new());
    tracing::subscriber::set_global_default(subscriber).unwrap();
    log::set_logger(&PrintsAll).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    start();
    assert_eq!(levels(), (LevelFilter::TRACE, log::LevelFilter::Info, 1));
}

fn lines_from_log_are_named_after_their_target() {
    #[inline(never)]
    fn caller() {
        log::warn!(target: "rustls", "{} left", 3);
    }
    let console = Console.with_filter(Targets::new().with_target("mine", Level::INFO));
    registry().with(TracingLayer::new().stacks_from(Level::WARN)).with(console).init();
    let mine = || tracing::info!(target: "mine", "");
    mine();
    start();
    // The console's filter has refused our question to `log`, which must not cost it the next event.
    mine();
    assert_eq!(printed().len(), 2);
    caller();
    log::debug!(target: "mio", "polling");
    let file = finish();
    let line = file.marker("rustls");
    assert!(line.data["level"] == "WARN" && line.data["message"] == "3 left", "{line:?}");
    assert_eq!(line.stack.position("caller"), Some(0), "{:?}", line.stack);
    assert_eq!((&file.marker("mio").data["message"], file.markers("log event").len()), (&"polling".into(), 0));
}
