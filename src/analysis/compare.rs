//! What has changed between two timelines of the same work.

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde::Serialize;

use super::call_tree::CallTree;
use super::markers;
use super::rewrite::edit_samples;
use crate::profile::Ns;
use crate::profile::timeline::{MAX_TIME, Sample, Time, Timeline, Weights, milliseconds};

/// Markers that take less of the run than this are too noisy to fail a build unasked.
const LEAST_SHARE_OF_RUN: f64 = 0.01;

#[derive(Serialize)]
pub(crate) struct Change {
    pub name: String,
    pub before_ms: f64,
    pub after_ms: f64,
    /// `None` if the baseline is zero.
    pub percent: Option<f64>,
}

impl Change {
    fn new(name: &str, before_ms: f64, after_ms: f64, base_ms: f64) -> Self {
        let percent = (base_ms > 0.0).then(|| 100.0 * (after_ms - before_ms) / base_ms);
        Change { name: name.to_owned(), before_ms, after_ms, percent }
    }

    pub(crate) fn grew_by_more_than(&self, threshold: f64) -> bool {
        self.percent.map_or(self.after_ms > 0.0, |percent| percent > threshold)
    }
}

#[derive(Serialize)]
pub(crate) struct MarkerChange {
    #[serde(flatten)]
    pub median: Change,
    pub before_count: usize,
    pub after_count: usize,
    pub before_p99_ms: Option<f64>,
    pub after_p99_ms: Option<f64>,
    /// Whether it takes enough of either run to be judged.
    #[serde(skip)]
    pub matters: bool,
}

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub total: Change,
    /// Self times that differ, the largest difference first. Their percentages are of the baseline's total.
    pub functions: Vec<Change>,
    pub markers: Vec<MarkerChange>,
}

pub(crate) fn compare(before: &Timeline, after: &Timeline, time: Time) -> io::Result<Comparison> {
    let mut self_times: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    let [total_before, total_after] = [(0, before), (1, after)].map(|(side, timeline)| {
        let weights = Weights::of(timeline, time);
        for function in CallTree::new(&timeline.stacks, &weights).functions() {
            self_times.entry(function.function).or_default()[side] = function.self_ms;
        }
        weights.total_ms()
    });
    let changed = self_times.into_iter().filter(|(_, [before, after])| before != after);
    let mut functions = Vec::from_iter(changed.map(|(name, [a, b])| Change::new(name, a, b, total_before)));
    let size = |change: &Change| (change.after_ms - change.before_ms).abs();
    functions.sort_by(|a, b| size(b).total_cmp(&size(a)));

    let [least_before, least_after] =
        [before.range, after.range].map(|(start, end)| milliseconds(end - start) * LEAST_SHARE_OF_RUN);
    let baseline = markers::statistics(before)?;
    let baseline: HashMap<&str, _> = baseline.iter().map(|one| (one.name.as_str(), one)).collect();
    let markers = Vec::from_iter(markers::statistics(after)?.into_iter().filter_map(|new| {
        let old = baseline.get(new.name.as_str())?;
        Some(MarkerChange {
            median: Change::new(&new.name, old.p50_ms?, new.p50_ms?, old.p50_ms?),
            before_count: old.count,
            after_count: new.count,
            before_p99_ms: old.p99_ms,
            after_p99_ms: new.p99_ms,
            matters: old.total_ms? >= least_before || new.total_ms? >= least_after,
        })
    }));
    Ok(Comparison { total: Change::new(time.name(), total_before, total_after, total_before), functions, markers })
}

/// Multiplies the time of each sample by `factor`.
pub(crate) fn stretch(timeline: &mut Timeline, factor: f64) {
    let scaled = |time: Ns| ((time as f64 * factor) as Ns).min(MAX_TIME);
    edit_samples(timeline, |sample| Sample {
        weight: scaled(sample.weight),
        cpu_time: scaled(sample.cpu_time),
        ..sample
    });
}
