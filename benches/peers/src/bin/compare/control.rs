//! Sizes, the slowest events, and the control calls.

use std::hint::black_box;
use std::time::Duration;

use profiler::{Config, marker, span};

use crate::measure::{self, interleave, milliseconds, print, rdtsc};

/// Defines a function in a section of its own, and gives its size.
macro_rules! code_size {
    ($section:literal, $body:expr) => {{
        #[inline(never)]
        #[unsafe(link_section = $section)]
        fn site(rows: u64, id: u64, text: &str) {
            let _ = (rows, id, text);
            $body(rows, id, text);
        }
        unsafe extern "C" {
            #[link_name = concat!("__start_", $section)]
            static START: u8;
            #[link_name = concat!("__stop_", $section)]
            static STOP: u8;
        }
        black_box(site as fn(u64, u64, &str));
        &raw const STOP as usize - &raw const START as usize
    }};
}

pub fn size() {
    const CAPACITY: usize = 64 << 20;
    let bytes = |event: fn(u64, u64, &str)| {
        profiler::start(measure::config().capacity(CAPACITY)).expect("cannot start");
        (0..10_000_000).for_each(|_| event(42, 1_000_000, "sixteen bytes..."));
        CAPACITY as f64 / measure::stop_having(10_000_000).stats().kept() as f64
    };
    println!("\n| Bytes | in the buffer | of code, as a whole function |\n|---|--:|--:|");
    macro_rules! row {
        ($name:literal, $section:literal, $event:expr) => {
            println!("| {} | {:.1} | {} |", $name, bytes($event), code_size!($section, $event));
        };
    }
    row!("`marker!`", "site_marker", |_, _, _: &str| marker!("marker"));
    row!("`span!`", "site_span", |_, _, _: &str| drop(span!("span")));
    row!("`marker!`, two integers and 16 bytes", "site_fields", |rows: u64, id: u64, text: &str| marker!(
        "fields", rows, id, text
    ));
    row!("`span!`, two integers and 16 bytes", "site_span_fields", |rows: u64, id: u64, text: &str| drop(span!(
        "fields", rows, id, text
    )));
    row!("`marker!` with a repeated stack", "site_stack", |_, _, _: &str| marker!("stack", stack: true));
}

pub fn latency() {
    const EVENTS: usize = 20_000_000;
    let (time, ticks) = milliseconds(|| (rdtsc(), std::thread::sleep(Duration::from_millis(100)), rdtsc()));
    let tick = time * 1e6 / (ticks.2 - ticks.0) as f64;
    let mut ticks = vec![1u32; EVENTS];
    println!("\n| Each of 20 million, from `start` on | median, ns | 99.99%, ns | worst, µs |\n|---|--:|--:|--:|");
    let mut row = |name: &str, config: Config, event: fn()| {
        profiler::start(config).expect("cannot start");
        for ticks in &mut ticks {
            let start = rdtsc();
            event();
            *ticks = (rdtsc() - start) as u32;
        }
        assert_eq!(profiler::stop().expect("cannot stop").stats().dropped(), 0);
        let mut at = |rank: usize| f64::from(*ticks.select_nth_unstable(rank).1) * tick;
        println!(
            "| {name} | {:.0} | {:.0} | {:.0} |",
            at(EVENTS / 2),
            at(EVENTS - EVENTS / 10_000),
            at(EVENTS - 1) / 1e3
        );
    };
    row("nothing: the timing and the machine's own noise", measure::config(), || ());
    row("`marker!`", measure::config(), || marker!("marker"));
    row("`marker!`, with the sampler on", Config::default(), || marker!("marker"));
    row("`marker!` with two integers and 16 bytes", measure::config(), || {
        marker!("fields", rows = 42, id = 1_000_000, text = "sixteen bytes...");
    });
    row("`marker!` with a stack", measure::config(), || marker!("stack", stack: true));
    row(
        "`marker!` into a recording file",
        measure::config().recording_file(measure::scratch_file("latency.rec")),
        || marker!("marker"),
    );
    measure::scratch_file("latency.rec");
}

pub fn calls() {
    let start = |config: Config| milliseconds(|| profiler::start(config).expect("cannot start")).0;
    let stop = || milliseconds(|| profiler::stop().expect("cannot stop")).0;
    let full = || _ = measure::start_wrapped(measure::config());
    print(
        "Control calls, at 64 MiB",
        "ms",
        &interleave(
            9,
            &mut [
                ("`start`", &mut || (start(Config::default()), stop()).0),
                ("`start` with a recording file", &mut || {
                    (start(Config::default().recording_file(measure::scratch_file("calls.rec"))), stop()).0
                }),
                ("`stop`, empty", &mut || (start(Config::default()), stop()).1),
                ("`stop`, full", &mut || (full(), stop()).1),
                ("`snapshot`, full", &mut || {
                    (full(), milliseconds(|| profiler::snapshot().expect("cannot copy")).0, stop()).1
                }),
            ],
        ),
    );
    measure::scratch_file("calls.rec");
}
