//! What has changed between two sets of runs of the same work.
//!
//! The run is the unit: each gives one figure for each thing, and the spread of those gives the interval of its change.
//! The chance that any interval of a comparison misses its truth is 1%, which all of them share.

mod estimate;
mod functions;
mod run;

use std::collections::BTreeSet;

use serde::Serialize;

pub(crate) use run::Run;

use super::markers::Statistics;
use crate::profile::timeline::Time;
use estimate::{Estimate, Reading, Readings};

/// The chances of a miss that are allowed to the total, to the elapsed time, to all markers and to all functions. They add
/// up to half of 1%. The other half covers what the tests do not know of: that a stray run was left out, and that the
/// narrower of two intervals was chosen.
const RISKS: [f64; 4] = [0.00075, 0.0005, 0.00075, 0.003];
/// One interval is taken to vary by at least this part of its length, and the medians of runs by the second.
const LEAST_NOISE_OF_INTERVAL: f64 = 0.05;
const LEAST_NOISE_OF_MEDIAN: f64 = 0.005;

/// The runs before, and those after. Neither is empty.
pub(crate) type Sides<'a> = [&'a [Run]; 2];

#[derive(Clone, Copy, PartialEq, Serialize)]
pub(crate) enum Verdict {
    #[serde(rename = "worse")]
    Worse,
    #[serde(rename = "better")]
    Better,
    /// The whole interval lies within the tolerance.
    #[serde(rename = "no change")]
    NoChange,
    #[serde(rename = "cannot tell")]
    CannotTell,
}

#[derive(Serialize)]
pub(crate) struct Change {
    pub name: String,
    /// The means of the runs.
    pub before_ms: f64,
    pub after_ms: f64,
    /// The estimated change, and half the width of its interval.
    pub change_ms: f64,
    pub margin_ms: f64,
    /// The change and the ends of its interval. They are `None` if the baseline is zero.
    pub percent: Option<f64>,
    pub low_percent: Option<f64>,
    pub high_percent: Option<f64>,
    pub verdict: Verdict,
    /// How many runs a side would probably tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_needed: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_against_rest: bool,
    /// How many runs lay so far from the others that they were left out.
    pub stray_runs: usize,
    /// What the percentages are of.
    #[serde(skip)]
    base_ms: f64,
}

impl Change {
    /// Percentages are of `base_ms`, or else of the time before.
    fn new(
        name: &str,
        readings: &Readings,
        estimate: Estimate,
        base_ms: Option<f64>,
        risk: f64,
        tolerance_ms: f64,
    ) -> Self {
        let [before_ms, after_ms] = readings.means();
        let (change_ms, margin_ms, base_ms) =
            (estimate.difference, estimate.margin(risk), base_ms.unwrap_or(before_ms));
        let verdict = if change_ms - margin_ms > 0.0 {
            Verdict::Worse
        } else if change_ms + margin_ms < 0.0 {
            Verdict::Better
        } else if change_ms.abs() + margin_ms <= tolerance_ms && readings.fewest_runs() > 1 && readings.strays == 0 {
            Verdict::NoChange
        } else {
            Verdict::CannotTell
        };
        // With a margin of two thirds of the change or of the tolerance, new runs are likely to give a verdict.
        let wanted = change_ms.abs().max(tolerance_ms) * 2.0 / 3.0;
        let runs_needed = (verdict == Verdict::CannotTell && wanted > 0.0)
            .then(|| estimate.runs_for_margin(wanted, risk).max(readings.fewest_runs() + 2));
        let percent_of = |ms: f64| (base_ms > 0.0).then(|| 100.0 * ms / base_ms);
        Change {
            name: name.to_owned(),
            before_ms,
            after_ms,
            change_ms,
            margin_ms,
            percent: percent_of(change_ms),
            low_percent: percent_of(change_ms - margin_ms),
            high_percent: percent_of(change_ms + margin_ms),
            verdict,
            runs_needed,
            is_against_rest: false,
            stray_runs: readings.strays,
            base_ms,
        }
    }

    /// `None` unless each run has a reading.
    fn of(
        name: &str,
        sides: Sides,
        read: impl Fn(usize, &Run) -> Option<Reading>,
        risk: f64,
        tolerance: f64,
    ) -> Option<Self> {
        let [before, after]: [Option<Vec<_>>; 2] =
            sides.map(|side| side.iter().enumerate().map(|(index, run)| read(index, run)).collect());
        let readings = Readings::new([before?, after?]);
        Some(Self::new(name, &readings, readings.estimate(), None, risk, tolerance * readings.means()[0]))
    }

    /// Whether the whole interval lies above this percentage, when `moved_ms` of the change have only come from elsewhere.
    /// The plain means must differ by as much, whatever the change was measured against.
    pub fn is_surely_above(&self, threshold: f64, moved_ms: f64) -> bool {
        let least = (self.change_ms - self.margin_ms).min(self.after_ms - self.before_ms);
        least - moved_ms > self.base_ms * threshold / 100.0
    }

    /// Whether the interval reaches above this percentage, in the same way.
    pub fn may_be_above(&self, threshold: f64, moved_ms: f64) -> bool {
        self.change_ms + self.margin_ms - moved_ms > self.base_ms * threshold / 100.0
    }

    pub fn is_clear(&self) -> bool {
        matches!(self.verdict, Verdict::Worse | Verdict::Better)
    }
}

/// The counts and the 99th percentiles are the means of the runs.
#[derive(Serialize)]
pub(crate) struct MarkerChange {
    #[serde(flatten)]
    pub median: Change,
    pub before_count: usize,
    pub after_count: usize,
    pub before_p99_ms: f64,
    pub after_p99_ms: f64,
    /// Whether it takes enough of some run to be judged.
    #[serde(skip)]
    pub matters: bool,
}

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub total: Change,
    pub elapsed: Option<Change>,
    /// Self times that differ: those with a clear verdict first, and then the largest difference. Their percentages are
    /// of the baseline's total.
    pub functions: Vec<Change>,
    /// Those that have finished intervals in every run.
    pub markers: Vec<MarkerChange>,
}

/// A time that was measured by counting samples, whose number is taken to be a Poisson variable. A sampler that runs
/// steadily does better than that, but no better than a sample at each end of a function's time.
fn sampled(index: usize, run: &Run, ms: f64) -> Reading {
    let own_variance = ms * run.sample_ms;
    Reading { run: index, ms, own_variance, least_variance: own_variance.min((2.0 * run.sample_ms).powi(2)) }
}

fn sampled_in_each(sides: Sides, time: impl Fn(&Run) -> f64) -> Readings {
    Readings::new(
        sides.map(|side| side.iter().enumerate().map(|(index, run)| sampled(index, run, time(run))).collect()),
    )
}

fn median_of(index: usize, marker: &Statistics) -> Option<Reading> {
    let (ms, finished) = (marker.p50_ms?, marker.finished as f64);
    let own_variance = marker.p50_error_ms.powi(2).max((LEAST_NOISE_OF_INTERVAL * ms).powi(2) / finished);
    Some(Reading { run: index, ms, own_variance, least_variance: (LEAST_NOISE_OF_MEDIAN * ms).powi(2) })
}

/// A change within `tolerance`, such as 0.05, counts as none.
pub(crate) fn compare(sides: Sides, time: Time, tolerance: f64) -> Comparison {
    let [total_risk, elapsed_risk, markers_risk, functions_risk] = RISKS;
    let readings = sampled_in_each(sides, |run| run.total_ms);
    let total_before = readings.means()[0];
    let total = Change::new(time.name(), &readings, readings.estimate(), None, total_risk, tolerance * total_before);
    let read_elapsed = |index, run: &Run| Some(sampled(index, run, run.elapsed_ms?));
    let elapsed = Change::of("elapsed time", sides, read_elapsed, elapsed_risk, tolerance);

    let mut functions = functions::changes(sides, total_before, functions_risk, tolerance);
    functions.retain(|change| change.before_ms != change.after_ms);
    functions.sort_by(|a, b| b.is_clear().cmp(&a.is_clear()).then(b.change_ms.abs().total_cmp(&a.change_ms.abs())));
    Comparison { total, elapsed, functions, markers: marker_changes(sides, markers_risk, tolerance) }
}

fn marker_changes(sides: Sides, risk: f64, tolerance: f64) -> Vec<MarkerChange> {
    let mut names = Vec::from_iter(sides[1][0].markers.values().filter(|marker| marker.p50_ms.is_some()));
    names.sort_by(|a, b| b.total_ms.unwrap_or(0.0).total_cmp(&a.total_ms.unwrap_or(0.0)));
    let risk = risk / names.len() as f64;
    let change = |Statistics { name, .. }: &Statistics| {
        let median = Change::of(name, sides, |index, run| median_of(index, run.markers.get(name)?), risk, tolerance)?;
        let means = |value: fn(&Statistics) -> f64| {
            sides.map(|side| side.iter().map(|run| value(&run.markers[name])).sum::<f64>() / side.len() as f64)
        };
        let [before_count, after_count] = means(|marker| marker.count as f64).map(|count| count.round() as usize);
        let [before_p99_ms, after_p99_ms] = means(|marker| marker.p99_ms.unwrap_or(0.0));
        let matters = sides.into_iter().flatten().any(|run| run.takes_enough(name));
        Some(MarkerChange { median, before_count, after_count, before_p99_ms, after_p99_ms, matters })
    };
    let mut changes = Vec::from_iter(names.into_iter().filter_map(change));
    changes.sort_by_key(|change| !change.median.is_clear());
    changes
}

/// The markers that would be judged, had they not lacked a finished interval in some run. One that hangs is among them.
pub(crate) fn markers_left_out<'a>(sides: Sides<'a>) -> BTreeSet<&'a str> {
    let lacks =
        |name: &str| sides.into_iter().flatten().any(|run| run.markers.get(name).is_none_or(|it| it.finished == 0));
    let judged = sides[0].iter().flat_map(|run| run.markers.keys().filter(|name| run.takes_enough(name)));
    judged.map(String::as_str).filter(|name| lacks(name)).collect()
}

/// Why the runs do not seem to be of one program, if they do not.
pub(crate) fn difference_of_programs(sides: Sides) -> Option<String> {
    let first = &sides[0][0];
    sides.into_iter().flatten().find_map(|run| {
        // A copy of a program under another name has the same `main`.
        if run.program != first.program && !run.mains.iter().any(|main| first.mains.contains(main)) {
            return Some(format!("the runs are of different programs, {} and {}", first.program, run.program));
        }
        let in_common = |one: &Run, other: &Run| {
            let shared = one.functions.iter().filter(|(name, _)| other.functions.contains_key(*name));
            shared.map(|(_, ms)| ms).sum::<f64>() >= one.total_ms / 2.0
        };
        let is_alike = in_common(first, run) || in_common(run, first);
        (!is_alike).then(|| {
            "the runs have few functions in common, so they are of different programs or do different work".to_owned()
        })
    })
}
