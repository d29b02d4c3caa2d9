//! An event with two integers and 16 bytes of text: ours, and dial9's.
//!
//! `cargo run --release --features dial9 --bin fields`

#[allow(dead_code)]
#[path = "compare/measure.rs"]
mod measure;

use std::hint::black_box;

use dial9::DiskBuffer;
use dial9::core::clock_monotonic_ns;
use dial9::format::TraceEvent;

use measure::{each, interleave, print, rdtsc};

const EVENTS: u32 = 10_000;
const ROUNDS: usize = 200;

#[derive(TraceEvent)]
struct Query<'a> {
    #[traceevent(timestamp)]
    timestamp_ns: u64,
    rows: u64,
    id: u64,
    text: &'a str,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let recorder =
        dial9::recorder(DiskBuffer::builder().base_path(folder.path()).max_total_size(256 << 20).build()?).build();
    let (handle, before) = (recorder.handle(), measure::start_wrapped(measure::config()));
    let (rows, id, text) = black_box((42u64, 1_000_000u64, "sixteen bytes..."));
    let figures = interleave(
        ROUNDS,
        &mut [
            ("one `rdtsc`", &mut || each(EVENTS, || _ = black_box(rdtsc()))),
            ("`marker!`", &mut || each(EVENTS, || profiler::marker!("fields", rows, id, text))),
            ("dial9", &mut || {
                each(EVENTS, || handle.record_event(Query { timestamp_ns: clock_monotonic_ns(), rows, id, text }))
            }),
        ],
    );
    drop(measure::stop_having(before + u64::from(EVENTS) * ROUNDS as u64));
    drop(recorder);
    let sizes = std::fs::read_dir(folder.path())?.map(|entry| Ok(entry?.metadata()?.len()));
    assert!(sizes.sum::<std::io::Result<u64>>()? > 1 << 20, "dial9 has recorded nothing");
    print("An instant with two integers and 16 bytes", "ns", &figures);
    Ok(())
}
