//! The cost of one event to the thread that records it. Each peer's background work happens outside the timing.

use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fastrace::local::{LocalCollector, LocalSpan};
use profiler::{marker, span};
use tracing_subscriber::layer::SubscriberExt;

use crate::measure::{self, each, interleave, print, rdtsc, warmed};
use crate::{chart, tracy};

/// fastrace's local queue holds 10,240.
const EVENTS: u32 = 10_000;
const ROUNDS: usize = 200;

pub fn run() {
    print(
        "Recording off",
        "ns",
        &interleave(
            ROUNDS,
            &mut [
                ("puffin scope", &mut || each(EVENTS, puffin_scope)),
                ("`marker!` with fields and a stack", &mut || {
                    each(EVENTS, || marker!("off", stack: true, n = black_box(1)))
                }),
                ("`span!`", &mut || each(EVENTS, || drop(span!("off")))),
            ],
        ),
    );

    let client = tracy_client::Client::start();
    tracy::connect();
    let (layer, chrome) = tracing_chrome::ChromeLayerBuilder::new().writer(Lines).include_locations(false).build();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).expect("a second subscriber");
    let chrome = |lines: u32, round: &dyn Fn() -> f64| {
        let (before, figure) = (LINES.load(Relaxed), round());
        chrome.flush();
        let is_done = |_| {
            LINES.load(Relaxed) >= before + (lines * EVENTS) as usize - 1 || {
                std::thread::sleep(Duration::from_millis(1));
                false
            }
        };
        assert!((0..5000).any(is_done), "tracing-chrome lost events");
        figure
    };
    puffin::set_scopes_on(true);
    let before = measure::start_wrapped(measure::config());

    let (rows, id, text) = black_box((42u64, 1_000_000u64, "sixteen bytes..."));
    let instants = interleave(
        ROUNDS,
        &mut [
            ("one `rdtsc`", &mut || warmed(EVENTS, || _ = black_box(rdtsc()))),
            ("`marker!`", &mut || warmed(EVENTS, || marker!("instant"))),
            ("`marker!`, two integers and 16 bytes", &mut || warmed(EVENTS, || marker!("fields", rows, id, text))),
            ("tracy-client", &mut || {
                tracy::drained(|| warmed(EVENTS, || client.secondary_frame_mark(tracy_client::frame_name!("instant"))))
            }),
            ("fastrace", &mut || fastrace(|| LocalSpan::add_event(fastrace::Event::new("instant")))),
            ("tracing-chrome", &mut || chrome(1, &|| each(EVENTS, || tracing::info!("instant")))),
        ],
    );
    print("An instant", "ns", &instants);

    let spans = interleave(
        ROUNDS,
        &mut [
            ("two `rdtsc`", &mut || warmed(EVENTS, || _ = black_box([rdtsc(), rdtsc()]))),
            ("`span!`", &mut || warmed(EVENTS, || drop(span!("span")))),
            ("`span!`, two integers and 16 bytes", &mut || warmed(EVENTS, || drop(span!("fields", rows, id, text)))),
            ("tracy-client", &mut || tracy::drained(|| warmed(EVENTS, || drop(tracy_client::span!("span"))))),
            ("fastrace", &mut || fastrace(|| drop(LocalSpan::enter_with_local_parent("span")))),
            ("puffin", &mut puffin_round),
            ("tracing-chrome", &mut || chrome(2, &|| each(EVENTS, || drop(tracing::info_span!("span").entered())))),
        ],
    );
    print("A span", "ns", &spans);
    drop(measure::stop_having(before + 2 * 4 * u64::from(EVENTS) * ROUNDS as u64));
    chart::draw(&[("An instant", &instants), ("A span", &spans)]);

    let recording = |config: profiler::Config| {
        let before = measure::start_wrapped(config);
        let figure = each(100 * EVENTS, || marker!("instant"));
        drop(measure::stop_having(before + 100 * u64::from(EVENTS)));
        figure
    };
    print(
        "`marker!` into",
        "ns",
        &interleave(
            9,
            &mut [
                ("memory", &mut || recording(measure::config())),
                ("a recording file", &mut || {
                    recording(measure::config().recording_file(measure::scratch_file("events.rec")))
                }),
            ],
        ),
    );
    measure::scratch_file("events.rec");
}

fn fastrace(event: impl FnMut()) -> f64 {
    let collector = LocalCollector::start();
    // Events need a span to belong to.
    let parent = LocalSpan::enter_with_local_parent("round");
    let figure = each(EVENTS, event);
    drop(parent);
    let records = collector.collect().to_span_records(fastrace::prelude::SpanContext::random());
    assert_eq!(records.iter().map(|record| 1 + record.events.len()).sum::<usize>(), EVENTS as usize + 1);
    figure
}

#[inline(always)]
fn puffin_scope() {
    puffin::profile_scope!("span");
}

fn puffin_round() -> f64 {
    let view = puffin::GlobalFrameView::default();
    let figure = {
        // An outermost scope takes a lock as it ends.
        puffin::profile_scope!("round");
        each(EVENTS, puffin_scope)
    };
    puffin::GlobalProfiler::lock().new_frame();
    assert_eq!(view.lock().latest_frame().map(|frame| frame.meta().num_scopes), Some(EVENTS as usize + 1));
    figure
}

static LINES: AtomicUsize = AtomicUsize::new(0);

struct Lines;

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LINES.fetch_add(bytes.iter().filter(|&&byte| byte == b'\n').count(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
