//! Finds the functions whose self time has changed.
//!
//! On a shared machine, most of the noise between runs is common to many functions: a run is slow as a whole. So a
//! function is also measured *against the rest* of the program, as long as that has not plainly changed itself. The
//! clearest change is taken first, and then left out of the rest, so that it does not show in reverse in all the others.

use std::collections::BTreeSet;

use super::estimate::{Estimate, Readings};
use super::{Change, Run, Sides, sampled_in_each};

/// Functions with less of the time are not measured against the rest. They are many, and their noise is their own.
const LEAST_SHARE: f64 = 0.01;
/// At least this part of a change against the rest must show in the function's plain time. Otherwise it is the rest that
/// has moved.
const LEAST_PLAIN_PART: f64 = 0.25;

struct Function<'a> {
    name: &'a str,
    readings: Readings,
    risk: f64,
    share: f64,
    /// Set once it is known to have changed.
    found: Option<Finding>,
}

#[derive(Clone, Copy)]
struct Finding {
    estimate: Estimate,
    is_against_rest: bool,
}

fn self_ms(run: &Run, function: &str) -> f64 {
    run.functions.get(function).copied().unwrap_or(0.0)
}

/// Each function gets a part of `risk` in proportion to its time, so the many small ones do not blunt the test of the
/// few that matter. Percentages are of `total_before`.
pub(super) fn changes(sides: Sides, total_before: f64, risk: f64, tolerance: f64) -> Vec<Change> {
    let runs = || sides.into_iter().flatten();
    let all_time: f64 = runs().map(|run| run.total_ms).sum();
    let names = BTreeSet::from_iter(runs().flat_map(|run| run.functions.keys()));
    let mut functions = Vec::from_iter(names.into_iter().map(|name| {
        let share = runs().map(|run| self_ms(run, name)).sum::<f64>() / all_time;
        let readings = sampled_in_each(sides, |run| self_ms(run, name));
        Function { name, readings, risk: risk * share, share, found: None }
    }));

    let mut unchanged = sides.map(|side| Vec::from_iter(side.iter().map(|run| run.total_ms)));
    let without = |times: &[Vec<f64>; 2], name: &str| {
        [0, 1].map(|side| Vec::from_iter(times[side].iter().zip(sides[side]).map(|(ms, run)| ms - self_ms(run, name))))
    };
    loop {
        let open = functions.iter_mut().filter(|function| function.found.is_none() && function.share >= LEAST_SHARE);
        let judged = open.map(|function| {
            let finding = function.best_finding(&without(&unchanged, function.name));
            (finding.estimate.difference.abs() / finding.estimate.margin(function.risk), finding, function)
        });
        let clear = judged.filter(|(clarity, ..)| *clarity > 1.0);
        let Some((_, finding, function)) = clear.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        function.found = Some(finding);
        unchanged = without(&unchanged, function.name);
    }

    let change = |Function { name, readings, risk, found, .. }: Function| {
        let estimate = found.map_or_else(|| readings.estimate(), |finding| finding.estimate);
        // A change in a small function is judged on the scale of one that has a tenth of the time.
        let tolerance_ms = tolerance * readings.means()[0].max(total_before / 10.0);
        Change {
            is_against_rest: found.is_some_and(|finding| finding.is_against_rest),
            ..Change::new(name, &readings, estimate, Some(total_before), risk, tolerance_ms)
        }
    };
    functions.into_iter().map(change).collect()
}

impl Function<'_> {
    fn best_finding(&self, rest: &[Vec<f64>; 2]) -> Finding {
        let plain = self.readings.estimate();
        let is_better = |it: &Estimate| {
            it.standard_error < plain.standard_error && plain.difference / it.difference >= LEAST_PLAIN_PART
        };
        match self.readings.estimate_against(rest).filter(is_better) {
            Some(estimate) => Finding { estimate, is_against_rest: true },
            None => Finding { estimate: plain, is_against_rest: false },
        }
    }
}
