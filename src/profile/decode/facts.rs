//! What a timeline says about the recording that it comes from: its counts, its sampler and its warnings.

use std::path::Path;

use serde_json::Value;

use super::samples::Coverage;
use crate::buffer::layout::Word;
use crate::profile::timeline::{Fact, Format, Meaning};
use crate::profile::{DropCause, ENGINE, Ns, Profile};

/// `our_cpu` is the nanoseconds that the profiler's threads have used. `symbol_warnings` come with their library's path.
pub(super) fn collect(
    profile: &Profile,
    our_cpu: Option<f64>,
    coverage: &Coverage,
    interval: Ns,
    symbol_warnings: Vec<(String, String)>,
) -> Vec<Fact> {
    let mut facts = counts(profile);

    let mut about_sampler = |label: &str, format, value: Value| {
        facts.push(Fact::new("Sampler", label, format, value, Meaning::Sampler));
    };
    for (label, text) in &profile.catalog.facts {
        about_sampler(label, Format::PublicText, text.as_str().into());
    }
    if profile.contents.header(Word::IntervalNs) != 0 {
        let rate = profile.contents.header(Word::SampleRate) as u32;
        about_sampler("Samples per CPU-second", Format::Integer, rate.into());
    }
    if let Some(ours) = our_cpu {
        about_sampler("CPU time of the profiler's threads", Format::Duration, (ours / 1e6).into());
        about_sampler("CPU time not sampled", Format::Duration, (coverage.unsampled / 1e6).into());
    }

    let mut warn = |text: String, meaning| facts.push(Fact::warning(text, meaning));
    for (text, meaning) in profile.warnings_about_records() {
        warn(text, meaning);
    }
    // How our own library was built is nothing that a user could change.
    for (path, text) in symbol_warnings.into_iter().filter(|(path, _)| !Path::new(path).ends_with(ENGINE)) {
        warn(text, Meaning::LacksSymbols(path));
    }
    // A summary gives stacks to much of that time, by pooling its light threads.
    if let Some(text) = coverage.warning(interval).filter(|_| profile.follows.is_none()) {
        warn(text, Meaning::Warning);
    }
    facts
}

fn counts(profile: &Profile) -> Vec<Fact> {
    let stats = profile.stats();
    let count =
        |(label, count, meaning): (&str, u64, Meaning)| Fact::new("Recording", label, Format::Integer, count, meaning);
    // What lies before the stretch that was asked for is no loss, and no reason for a larger buffer.
    let is_whole = profile.from.is_some_and(|from| profile.index().after <= from);
    let earlier = |overwritten, left_out, count| match is_whole {
        true => (left_out, count, Meaning::Other),
        false => (overwritten, count, Meaning::Overwritten),
    };
    let always = [
        ("Events recorded", stats.recorded(), Meaning::Other),
        ("Events kept", stats.kept(), Meaning::Other),
        earlier("Events overwritten", "Events before this time", stats.overwritten()),
        ("Events dropped", stats.dropped(), Meaning::Lost),
        ("Events deferred", stats.deferred(), Meaning::Other),
    ];
    let causes = DropCause::ALL.map(|cause| (format!("Dropped: {}", cause.describe()), stats.dropped_by(cause)));
    let causes = causes.iter().map(|(label, count)| (label.as_str(), *count, Meaning::Lost));
    let if_any = [
        ("Stacks cut", stats.cut_stacks(), Meaning::Lost),
        ("Fields cut", stats.cut_fields(), Meaning::Lost),
        ("Graph points left out", profile.index().graphs.points_left_out, Meaning::Lost),
        ("Samples kept", stats.samples(), Meaning::SamplesKept),
        earlier("Samples overwritten", "Samples before this time", stats.overwritten_samples()),
        ("Samples lost", stats.lost_samples(), Meaning::Lost),
        ("Chunks damaged", stats.damaged_chunks(), Meaning::Lost),
    ];
    let if_any = causes.chain(if_any).filter(|(_, count, _)| *count != 0);
    let held =
        Fact::new("Recording", "Time held", Format::Duration, stats.time_held().as_secs_f64() * 1e3, Meaning::Other);
    always.into_iter().chain(if_any).map(count).chain([held]).collect()
}
