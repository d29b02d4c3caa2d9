//! The members of `meta` that describe the recording: its times, its counts and its warnings.

use serde_json::{Value, json};

use super::json::Json;
use crate::buffer::layout::Word;
use crate::profile::{DropCause, Profile};

fn entry(label: &str, format: &str, value: impl Into<Value>) -> Value {
    json!({"label": label, "format": format, "value": value.into()})
}

/// `cpu_times` are the nanoseconds that the profiler's threads have used, and those that no sample has reached.
pub(super) fn write(
    out: &mut Json,
    profile: &Profile,
    cpu_times: Option<(f64, f64)>,
    more_warnings: impl Iterator<Item = String>,
) {
    let (index, header) = (profile.index(), |word| profile.contents.header(word));
    out.members(&json!({
        "version": 36,
        "preprocessedProfileVersion": 70,
        "interval": if header(Word::IntervalNs) == 0 { 1.0 } else { header(Word::IntervalNs) as f64 / 1e6 },
        "startTime": (header(Word::StartUnixNs) as f64 + index.earliest as f64) / 1e6,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "oscpu": profile.system(),
        "importedFrom": concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")),
        // Only on Firefox's public channels does the viewer leave text fields out of an upload by default.
        "updateChannel": "release",
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "keepProfileThreadOrder": true,
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "\u{b5}s"},
    }));
    let facts = profile.catalog.facts.iter().map(|(label, text)| entry(label, "string", text.as_str()));
    let rate = (header(Word::IntervalNs) != 0)
        .then(|| entry("Samples per CPU-second", "integer", header(Word::SampleRate) as u32));
    let cpu_times = cpu_times.into_iter().flat_map(|(ours, unsampled)| {
        [("CPU time of the profiler's threads", ours), ("CPU time not sampled", unsampled)]
            .map(|(label, time)| entry(label, "duration", time / 1e6))
    });
    let warnings = profile.catalog.warnings.iter().cloned().chain(profile.findings()).chain(more_warnings);
    out.key("extra").raw("[");
    write_section(out, "Recording", counts(profile).into_iter());
    write_section(out, "Sampler", facts.chain(rate).chain(cpu_times));
    write_section(out, "Warnings", warnings.map(|text| entry("Warning", "string", text)));
    out.raw("]");
    out.key("profilingStartTime").time(index.shown.0);
    // The viewer's ranges exclude their end.
    out.key("profilingEndTime").time(index.shown.1 + 1000);
}

/// Leaves out a section without entries.
fn write_section(out: &mut Json, label: &str, entries: impl Iterator<Item = Value>) {
    let mut entries = entries.peekable();
    if entries.peek().is_some() {
        out.next();
        out.object(|out| {
            out.key("label").string(label);
            out.key("entries").array(entries, |out, entry| out.value(&entry));
        });
    }
}

fn counts(profile: &Profile) -> Vec<Value> {
    let stats = profile.stats();
    let always = [
        ("Events recorded", stats.recorded()),
        ("Events kept", stats.kept()),
        ("Events overwritten", stats.overwritten()),
        ("Events dropped", stats.dropped()),
        ("Events deferred", stats.deferred()),
    ];
    let causes = DropCause::ALL.map(|cause| (format!("Dropped: {}", cause.describe()), stats.dropped_by(cause)));
    let if_any = [
        ("Stacks cut", stats.cut_stacks()),
        ("Fields cut", stats.cut_fields()),
        ("Graph points left out", profile.index().graphs.points_left_out),
        ("Samples kept", stats.samples()),
        ("Samples overwritten", stats.overwritten_samples()),
        ("Samples lost", stats.lost_samples()),
        ("Chunks damaged", stats.damaged_chunks()),
    ];
    let if_any =
        causes.iter().map(|(label, count)| (label.as_str(), *count)).chain(if_any).filter(|(_, count)| *count != 0);
    let counts = always.into_iter().chain(if_any).map(|(label, count)| entry(label, "integer", count));
    counts.chain([entry("Time held", "duration", stats.time_held().as_secs_f64() * 1e3)]).collect()
}
