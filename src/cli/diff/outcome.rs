//! Compares the two sides, and holds the changes against the threshold.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{Diff, Loss, Side};
use crate::analysis::compare::{Change, Comparison, Verdict, compare, difference_of_programs, markers_left_out};
use crate::cli::figures::duration;
use crate::cli::report::some_of;
use crate::cli::terminal::cut_to;
use crate::profile::timeline::Time;

/// Without a threshold, a smaller change than this counts as none.
const USUAL_TOLERANCE_PERCENT: f64 = 5.0;
const SELF_TIME: &str = "self time of ";

#[derive(Serialize)]
pub struct Outcome<'a> {
    pub runs_before: usize,
    pub runs_after: usize,
    /// The marker that times are given for each of.
    pub per: Option<&'a str>,
    pub tolerance_percent: f64,
    pub threshold_percent: Option<f64>,
    #[serde(flatten)]
    pub comparison: Comparison,
    pub omitted_functions: usize,
    pub omitted_markers: usize,
    pub warnings: Vec<String>,
    pub(super) notices_before: Vec<Loss>,
    pub(super) notices_after: Vec<Loss>,
    /// The changes whose whole interval lies above the threshold, and how many more have a part of theirs there.
    pub regressions: Vec<String>,
    pub undecided: usize,
    #[serde(skip)]
    pub time: Time,
}

impl<'a> Outcome<'a> {
    pub(super) fn new([before, after]: [Side; 2], options: &'a Diff) -> Result<Self> {
        let (sides, threshold) = ([&before.runs[..], &after.runs[..]], options.fail_above);
        let tolerance_percent = threshold.filter(|&percent| percent > 0.0).unwrap_or(USUAL_TOLERANCE_PERCENT);
        let mut comparison = compare(sides, options.time, tolerance_percent / 100.0);
        let (mut regressions, mut undecided) = (Vec::new(), 0);
        if let Some(threshold) = threshold {
            // A function that is new may have been renamed or split off, and so have the time that others have lost.
            let faster = comparison.functions.iter().filter(|function| function.verdict == Verdict::Better);
            let lost_by_others: f64 = faster.map(|function| -function.change_ms).sum();
            for (kind, change) in judged(&comparison, options)? {
                let moved_ms = if change.before_ms == 0.0 { lost_by_others } else { 0.0 };
                if change.is_surely_above(threshold, moved_ms) {
                    regressions.push(describe(kind, change));
                } else {
                    undecided += usize::from(change.may_be_above(threshold, moved_ms));
                }
            }
        }
        let left_out = Vec::from_iter(markers_left_out(sides));
        if options.marker.is_empty() && threshold.is_some() {
            undecided += left_out.len();
        }
        let left_out = (!left_out.is_empty()).then(|| {
            format!("these markers are not compared, as some runs have no finished one: {}", some_of(&left_out))
        });
        Ok(Self {
            runs_before: before.runs.len(),
            runs_after: after.runs.len(),
            per: options.per.as_deref(),
            tolerance_percent,
            threshold_percent: threshold,
            omitted_functions: cut_to(&mut comparison.functions, options.limit),
            omitted_markers: cut_to(&mut comparison.markers, options.limit),
            comparison,
            warnings: difference_of_programs(sides).into_iter().chain(left_out).collect(),
            notices_before: before.losses,
            notices_after: after.losses,
            regressions,
            undecided,
            time: options.time,
        })
    }
}

/// What the threshold applies to, each with the words that go before its name. A check that has nothing to look at must
/// not pass.
fn judged<'c>(comparison: &'c Comparison, options: &Diff) -> Result<Vec<(&'static str, &'c Change)>> {
    let Comparison { total, elapsed, functions, markers } = comparison;
    if !options.marker.is_empty() {
        let find = |name: &String| {
            let marker = markers.iter().find(|marker| marker.median.name == *name);
            Ok((
                "median of ",
                &marker.with_context(|| format!("{name} is not a finished interval marker in every run"))?.median,
            ))
        };
        return options.marker.iter().map(find).collect();
    }
    let is_sampled = total.before_ms > 0.0;
    ensure!(is_sampled == (total.after_ms > 0.0), "only one of the sides has samples of {}", total.name);
    let whole = elapsed.as_ref().filter(|_| options.time == Time::Wall).or(is_sampled.then_some(total));
    let mut judged = Vec::from_iter(whole.map(|whole| ("", whole)));
    judged.extend(functions.iter().map(|function| (SELF_TIME, function)));
    judged.extend(markers.iter().filter(|marker| marker.matters).map(|marker| ("median of ", &marker.median)));
    ensure!(!judged.is_empty(), "the profiles have no samples and no long markers in common; try --marker");
    Ok(judged)
}

fn describe(kind: &str, change: &Change) -> String {
    let [before, after] = [change.before_ms, change.after_ms].map(duration);
    let base = if kind == SELF_TIME { " of the total" } else { "" };
    let percent = change.percent.map_or("new".into(), |percent| format!("{percent:+.1}%{base}"));
    format!("{kind}{}: {before} to {after} ({percent})", change.name)
}
