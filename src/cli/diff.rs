//! `profiler diff`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::input::Reader;
use super::report::show_notices;
use super::terminal::{Page, Show, Style, cut_to, duration, note};
use crate::analysis::compare::{Change, Comparison, compare, stretch};
use crate::analysis::notices::{Notice, notices};
use crate::profile::timeline::{Time, milliseconds};

/// Compare two profiles of the same work
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler diff before.json.gz after.json.gz
  profiler diff before.json.gz after.json.gz --fail-above 5%
  profiler diff before.json.gz after.json.gz --fail-above 10% --marker request
  profiler diff windows@40min..30min windows@10min")]
pub struct Diff {
    /// The baseline: a profile, or windows as FOLDER or FOLDER@FROM..TO
    before: PathBuf,
    /// The profile to judge
    after: PathBuf,
    /// Exit with 1 if something grew by more than this
    ///
    /// Judged are the total time, each function's self time as a share of the baseline's total, and the median of
    /// each marker that lasts at least 1% of a run in all.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Judge only the median of this marker; may be repeated
    #[arg(long, value_name = "NAME", requires = "fail_above")]
    marker: Vec<String>,
    /// Which samples count
    #[arg(long, value_enum, default_value = "cpu")]
    time: Time,
    /// The most rows in a table
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reader: Reader,
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("expected a percentage such as 5%".into())
}

fn cells(change: &Change) -> [String; 4] {
    let percent = change.percent.map_or("new".into(), |percent| format!("{percent:+.1}%"));
    [duration(change.before_ms), duration(change.after_ms), percent, change.name.clone()]
}

#[derive(Serialize)]
struct Verdict<'a> {
    #[serde(flatten)]
    comparison: Comparison,
    omitted_functions: usize,
    omitted_markers: usize,
    notices_before: Vec<Notice<'a>>,
    notices_after: Vec<Notice<'a>>,
    regressions: Vec<String>,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let (mut before, sums_before) = self.reader.read_profile_or_windows(&self.before)?;
        let (after, sums_after) = self.reader.read_profile_or_windows(&self.after)?;
        if let Some((sums_before, sums_after)) = sums_before.zip(sums_after) {
            // A service that is watched for longer has not become slower.
            stretch(&mut before, sums_after.covered as f64 / sums_before.covered.max(1) as f64);
            let [from, to] = [sums_before, sums_after].map(|sums| duration(milliseconds(sums.covered)));
            if from != to {
                note(format_args!("The baseline's windows cover {from}, and are scaled to the {to} of the others."));
            }
        }
        let mut comparison = compare(&before, &after, self.time)?;
        let regressions = self.fail_above.map_or(Ok(Vec::new()), |threshold| self.judge(&comparison, threshold))?;
        let failed = regressions.len();
        let verdict = Verdict {
            omitted_functions: cut_to(&mut comparison.functions, self.limit),
            omitted_markers: cut_to(&mut comparison.markers, self.limit),
            comparison,
            notices_before: notices(&before),
            notices_after: notices(&after),
            regressions,
        };
        verdict.print(&self.style)?;
        ensure!(failed == 0, "{failed} of the times grew by more than {}%", self.fail_above.unwrap_or_default());
        Ok(())
    }

    /// A check that has nothing to look at must not pass.
    fn judge(&self, comparison: &Comparison, threshold: f64) -> Result<Vec<String>> {
        let Comparison { total, functions, markers, .. } = comparison;
        let mut judged = Vec::new();
        for name in &self.marker {
            let marker = markers.iter().find(|marker| marker.median.name == *name);
            ensure!(marker.is_some(), "{name} is not a finished interval marker in both profiles");
            judged.extend(marker.map(|marker| ("median of ", &marker.median)));
        }
        if self.marker.is_empty() {
            let sampled = total.before_ms > 0.0;
            ensure!(sampled == (total.after_ms > 0.0), "only one of the profiles has samples of {}", total.name);
            if sampled {
                judged.push(("", total));
                judged.extend(functions.iter().map(|function| ("self time of ", function)));
            }
            judged.extend(markers.iter().filter(|one| one.matters).map(|marker| ("median of ", &marker.median)));
            ensure!(!judged.is_empty(), "the profiles have no samples and no long markers in common; try --marker");
        }
        let regressions =
            judged.into_iter().filter(|(_, change)| change.grew_by_more_than(threshold)).map(|(kind, change)| {
                let [before, after, change, name] = cells(change);
                format!("{kind}{name}: {before} to {after} ({change})")
            });
        Ok(regressions.collect())
    }
}

impl Show for Verdict<'_> {
    fn show(&self, page: &mut Page) {
        let Comparison { total, functions, markers } = &self.comparison;
        match cells(total) {
            _ if total.before_ms == 0.0 && total.after_ms == 0.0 => page.line("No samples"),
            [before, after, change, name] => page.line(format_args!("Total {name}: {before} to {after} ({change})")),
        }
        if !functions.is_empty() {
            page.heading("Self time; the change is a share of the baseline's total");
            page.function_table(["before", "after", "change", "function"], functions.iter().map(cells));
            page.omitted(self.omitted_functions);
        }
        if !markers.is_empty() {
            page.heading("Markers");
            let rows = markers.iter().map(|marker| {
                let [before, after, change, name] = cells(&marker.median);
                let [p99_before, p99_after] =
                    [marker.before_p99_ms, marker.after_p99_ms].map(|ms| duration(ms.unwrap_or(0.0)));
                let counts = format!("{} to {}", marker.before_count, marker.after_count);
                [before, after, change, p99_before, p99_after, counts, name]
            });
            page.table(["p50 before", "after", "change", "p99 before", "after", "count", "marker"], rows);
            page.omitted(self.omitted_markers);
        }
        show_notices(&self.notices_before, "Losses and warnings, before", page);
        show_notices(&self.notices_after, "Losses and warnings, after", page);
        if !self.regressions.is_empty() {
            page.heading("Above the threshold");
            self.regressions.iter().for_each(|regression| page.line(format_args!("  {regression}")));
        }
    }
}
