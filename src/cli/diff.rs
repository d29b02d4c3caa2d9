//! `profiler diff`

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::cli::document::{Document, Reader};
use crate::cli::markers;
use crate::cli::report::{Notice, notices};
use crate::cli::samples::{CallTree, Time, Weights};
use crate::cli::terminal::{Page, Show, Style, duration};

/// Markers that take less of the run than this are too noisy to fail a build unasked.
const LEAST_SHARE_OF_RUN: f64 = 0.01;

/// Compare two profiles of the same work
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler diff before.json.gz after.json.gz
  profiler diff before.json.gz after.json.gz --fail-above 5%
  profiler diff before.json.gz after.json.gz --fail-above 10% --marker request")]
pub struct Diff {
    /// The baseline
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

#[derive(Serialize)]
struct Change<'a> {
    name: &'a str,
    before_ms: f64,
    after_ms: f64,
    /// `None` if the baseline is zero.
    percent: Option<f64>,
}

impl<'a> Change<'a> {
    fn new(name: &'a str, before_ms: f64, after_ms: f64, base_ms: f64) -> Self {
        Change { name, before_ms, after_ms, percent: (base_ms > 0.0).then(|| 100.0 * (after_ms - before_ms) / base_ms) }
    }

    fn cells(&self) -> [String; 4] {
        let change = self.percent.map_or("new".into(), |percent| format!("{percent:+.1}%"));
        [duration(self.before_ms), duration(self.after_ms), change, self.name.into()]
    }
}

#[derive(Serialize)]
struct MarkerChange<'a> {
    #[serde(flatten)]
    median: Change<'a>,
    before_count: usize,
    after_count: usize,
    before_p99_ms: Option<f64>,
    after_p99_ms: Option<f64>,
    #[serde(skip)]
    matters: bool,
}

#[derive(Serialize)]
struct Comparison<'a> {
    total: Change<'a>,
    functions: Vec<Change<'a>>,
    omitted_functions: usize,
    markers: Vec<MarkerChange<'a>>,
    omitted_markers: usize,
    notices_before: Vec<Notice<'a>>,
    notices_after: Vec<Notice<'a>>,
    regressions: Vec<String>,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let (before, after) = (self.reader.read(&self.before)?, self.reader.read(&self.after)?);
        let (before, after) = (before.parse()?, after.parse()?);
        let mut comparison = compare(&before, &after, self.time);
        let verdict = self.fail_above.map_or(Ok(Vec::new()), |threshold| self.judge(&comparison, threshold));
        comparison.regressions = verdict?;
        comparison.omitted_functions = comparison.functions.len().saturating_sub(self.limit);
        comparison.omitted_markers = comparison.markers.len().saturating_sub(self.limit);
        comparison.functions.truncate(self.limit);
        comparison.markers.truncate(self.limit);
        comparison.print(&self.style)?;
        let failed = comparison.regressions.len();
        ensure!(failed == 0, "{failed} of the times grew by more than {}%", self.fail_above.unwrap_or_default());
        Ok(())
    }

    /// A check that has nothing to look at must not pass.
    fn judge(&self, comparison: &Comparison, threshold: f64) -> Result<Vec<String>> {
        let Comparison { total, functions, markers, .. } = comparison;
        let mut judged = Vec::new();
        for name in &self.marker {
            let marker = markers.iter().find(|marker| marker.median.name == name);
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
        let grew = |change: &Change| change.percent.map_or(change.after_ms > 0.0, |percent| percent > threshold);
        let regressions = judged.into_iter().filter(|(_, change)| grew(change)).map(|(kind, change)| {
            let [before, after, change, name] = change.cells();
            format!("{kind}{name}: {before} to {after} ({change})")
        });
        Ok(regressions.collect())
    }
}

fn compare<'a>(before: &'a Document, after: &'a Document, time: Time) -> Comparison<'a> {
    let mut self_times: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    let [total_before, total_after] = [(0, before), (1, after)].map(|(side, document)| {
        let weights = Weights::of_document(document, time);
        for function in CallTree::new(&document.shared, &weights).functions() {
            self_times.entry(function.function).or_default()[side] = function.self_ms;
        }
        weights.total()
    });
    let changed = self_times.into_iter().filter(|(_, [before, after])| before != after);
    let mut functions = Vec::from_iter(changed.map(|(name, [a, b])| Change::new(name, a, b, total_before)));
    let size = |change: &Change| (change.after_ms - change.before_ms).abs();
    functions.sort_by(|a, b| size(b).total_cmp(&size(a)));

    let [least_before, least_after] = [before.range(), after.range()].map(|(a, b)| (b - a) * LEAST_SHARE_OF_RUN);
    let baseline: HashMap<_, _> = markers::statistics(before).into_iter().map(|one| (one.name, one)).collect();
    let markers = Vec::from_iter(markers::statistics(after).into_iter().filter_map(|new| {
        let old = baseline.get(new.name)?;
        Some(MarkerChange {
            median: Change::new(new.name, old.p50_ms?, new.p50_ms?, old.p50_ms?),
            before_count: old.count,
            after_count: new.count,
            before_p99_ms: old.p99_ms,
            after_p99_ms: new.p99_ms,
            matters: old.total_ms? >= least_before || new.total_ms? >= least_after,
        })
    }));
    Comparison {
        total: Change::new(time.name(), total_before, total_after, total_before),
        functions,
        omitted_functions: 0,
        markers,
        omitted_markers: 0,
        notices_before: notices(before),
        notices_after: notices(after),
        regressions: Vec::new(),
    }
}

impl Show for Comparison<'_> {
    fn show(&self, page: &mut Page) {
        match self.total.cells() {
            _ if self.total.before_ms == 0.0 && self.total.after_ms == 0.0 => page.line("No samples"),
            [before, after, change, name] => page.line(format_args!("Total {name}: {before} to {after} ({change})")),
        }
        if !self.functions.is_empty() {
            page.heading("Self time; the change is a share of the baseline's total");
            page.function_table(["before", "after", "change", "function"], self.functions.iter().map(Change::cells));
            page.omitted(self.omitted_functions);
        }
        if !self.markers.is_empty() {
            page.heading("Markers");
            let rows = self.markers.iter().map(|marker| {
                let [before, after, change, name] = marker.median.cells();
                let [p99_before, p99_after] =
                    [marker.before_p99_ms, marker.after_p99_ms].map(|ms| duration(ms.unwrap_or(0.0)));
                let counts = format!("{} to {}", marker.before_count, marker.after_count);
                [before, after, change, p99_before, p99_after, counts, name]
            });
            page.table(["p50 before", "after", "change", "p99 before", "after", "count", "marker"], rows);
            page.omitted(self.omitted_markers);
        }
        Notice::show_all(&self.notices_before, "Losses and warnings, before", page);
        Notice::show_all(&self.notices_after, "Losses and warnings, after", page);
        if !self.regressions.is_empty() {
            page.heading("Above the threshold");
            self.regressions.iter().for_each(|regression| page.line(format_args!("  {regression}")));
        }
    }
}
