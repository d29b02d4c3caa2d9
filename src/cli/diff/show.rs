//! Prints a comparison, as text or as Markdown.

use anyhow::Result;

use super::outcome::Outcome;
use crate::analysis::compare::{Change, Verdict};
use crate::cli::figures::duration;
use crate::cli::terminal::{Page, Show};
use crate::formats::text::escape;
use crate::profile::timeline::Time;
use crate::profile::timeline::names::shorten;

/// A function with less of the total than this is listed only if it has clearly changed.
const LEAST_SHARE: f64 = 0.01;
/// No useful number of runs is larger.
const MOST_RUNS: usize = 999;
const ROOM_IN_MARKDOWN: usize = 80;

struct Table {
    heading: String,
    header: [&'static str; 5],
    rows: Vec<[String; 5]>,
    omitted: usize,
}

fn row(change: &Change, name: String) -> [String; 5] {
    let Change { before_ms, after_ms, change_ms, margin_ms, .. } = *change;
    let [size, margin] = [change_ms, margin_ms].map(|ms| 100.0 * ms / before_ms);
    let decimals = usize::from(margin < 9.95 && size.abs() < 99.95);
    // A percentage of next to nothing says no more than that.
    let mut interval =
        if size.max(margin) < 1e4 { format!("{size:+.decimals$}% ±{margin:.decimals$}%") } else { "new".to_owned() };
    interval.extend(change.is_against_rest.then_some('*'));
    interval.extend((change.stray_runs > 0).then_some('†'));
    let verdict = match (change.verdict, change.runs_needed) {
        (Verdict::Worse, _) => "worse".to_owned(),
        (Verdict::Better, _) => "better".to_owned(),
        (Verdict::NoChange, _) => "no change".to_owned(),
        (Verdict::CannotTell, Some(runs @ ..=MOST_RUNS)) => format!("cannot tell ({runs})"),
        (Verdict::CannotTell, _) => "cannot tell".to_owned(),
    };
    [duration(before_ms), duration(after_ms), interval, verdict, name]
}

impl Outcome<'_> {
    /// `quote` makes a name safe to print.
    fn title(&self, quote: fn(&str) -> String) -> String {
        let runs = |count| if count == 1 { "1 run".to_owned() } else { format!("{count} runs") };
        let per = self.per.map(|marker| format!(", in time for each {}", quote(marker))).unwrap_or_default();
        format!("{} before and {} after{per}", runs(self.runs_before), runs(self.runs_after))
    }

    /// The elapsed time and the total.
    fn wholes(&self) -> impl Iterator<Item = &Change> {
        let (total, elapsed) = (&self.comparison.total, &self.comparison.elapsed);
        // The sum of the threads' time grows with their number, so the elapsed time says it better.
        let shows_total = (self.time != Time::Wall || elapsed.is_none()) && total.before_ms + total.after_ms > 0.0;
        elapsed.iter().chain(shows_total.then_some(total))
    }

    fn tables(&self, is_full: bool) -> Vec<Table> {
        let table = |heading: &str, last, rows, omitted| Table {
            heading: heading.to_owned(),
            header: ["before", "after", "change", "verdict", last],
            rows,
            omitted,
        };
        let (total, functions, markers) =
            (&self.comparison.total, &self.comparison.functions, &self.comparison.markers);
        let least = if is_full { 0.0 } else { LEAST_SHARE * total.before_ms };
        let notable = functions.iter().filter(|it| it.is_clear() || it.before_ms.max(it.after_ms) >= least);
        let named = |change: &Change| row(change, change.name.clone());
        let tails = markers.iter().map(|it| {
            let [before, after] = [it.before_p99_ms, it.after_p99_ms].map(duration);
            [before, after, it.before_count.to_string(), it.after_count.to_string(), it.median.name.clone()]
        });
        let mut tables = vec![
            table("In all", "", self.wholes().map(named).collect(), 0),
            table(
                &format!("Functions, by their own {}", total.name),
                "function",
                notable.map(named).collect(),
                self.omitted_functions,
            ),
            table(
                "Medians of markers",
                "marker",
                markers.iter().map(|it| named(&it.median)).collect(),
                self.omitted_markers,
            ),
            Table {
                header: ["p99 before", "after", "count before", "after", "marker"],
                ..table("Their tails and counts, which are not judged", "", tails.collect(), 0)
            },
        ];
        tables.retain(|table| !table.rows.is_empty() || table.omitted != 0);
        tables
    }

    /// How to read the tables.
    fn remarks(&self) -> Vec<String> {
        let markers = self.comparison.markers.iter().map(|marker| &marker.median);
        let changes = Vec::from_iter(self.wholes().chain(&self.comparison.functions).chain(markers));
        let mut remarks = vec![if self.runs_before + self.runs_after == 2 {
            "One run a side shows little. The intervals hold only the error of counting samples, and two runs of one \
             build often differ by more. Give several with --before and --after, or use --run."
                .to_owned()
        } else {
            format!(
                "All intervals hold together with 99% confidence. \"No change\" means within {}%.",
                self.tolerance_percent
            )
        }];
        if changes.iter().any(|change| change.runs_needed.is_some_and(|runs| runs <= MOST_RUNS)) {
            remarks.push("In brackets is about how many runs a side it would take to tell.".to_owned());
        }
        if self.time != Time::Cpu {
            remarks.push("Idle threads are left out; `profiler report` lists them.".to_owned());
        }
        if changes.iter().any(|change| change.is_against_rest) {
            remarks
                .push("* is measured against the rest of the program, which takes out the machine's noise.".to_owned());
        }
        if changes.iter().any(|change| change.stray_runs > 0) {
            remarks.push("† leaves out a run that was far from the others, so a rare delay may not show.".to_owned());
        }
        remarks
    }

    /// What the threshold has made of it.
    fn ruling(&self) -> Option<String> {
        let threshold = self.threshold_percent?;
        let mut ruling = match (self.regressions.len(), self.undecided) {
            (0, 0) => format!("Passed: nothing that is judged has grown by more than {threshold}%."),
            (0, open) => format!(
                "Passed: nothing is sure to have grown by more than {threshold}%, though {open} of the times may have."
            ),
            _ => format!("Failed: these have grown by more than {threshold}%."),
        };
        let has_passed = self.regressions.is_empty();
        if has_passed && self.comparison.functions.iter().any(|function| function.verdict == Verdict::Worse) {
            ruling += " A function's growth counts as a share of the total before.";
        }
        let takes_longer = self.comparison.elapsed.as_ref().is_some_and(|it| it.is_surely_above(threshold, 0.0));
        if has_passed && takes_longer && self.time != Time::Wall {
            ruling += " The elapsed time has grown by more, but is judged only with --time wall.";
        }
        Some(ruling)
    }

    fn losses(&self) -> impl Iterator<Item = (String, Vec<&String>)> {
        let sides = [("before", &self.notices_before), ("after", &self.notices_after)];
        let with_losses = sides.into_iter().filter(|(_, losses)| !losses.is_empty());
        with_losses.map(|(side, losses)| {
            (format!("Losses and warnings, {side}"), losses.iter().flat_map(|it| &it.lines).collect())
        })
    }

    /// A profile's text is anyone's, so all of it goes into code spans and blocks.
    pub fn print_markdown(&self) -> Result<()> {
        let mut page = Page::default();
        let block = |page: &mut Page, heading: &str, lines: &[&String]| {
            page.heading(format_args!("**{heading}**"));
            if !lines.is_empty() {
                page.line("");
                lines
                    .iter()
                    .for_each(|line| page.line(format_args!("    {}", line.strip_prefix("  ").unwrap_or(line))));
            }
        };
        page.line(format_args!("### {}", self.title(code_span)));
        self.warnings.iter().for_each(|warning| block(&mut page, "Warning", &[warning]));
        self.ruling().iter().for_each(|ruling| block(&mut page, ruling, &Vec::from_iter(&self.regressions)));
        for Table { heading, header, rows, omitted } in self.tables(false) {
            page.heading(format_args!("**{heading}**"));
            page.heading(format_args!("| {} | {} |", header[4], header[..4].join(" | ")));
            page.line("|---|--:|--:|--:|--:|");
            for [cells @ .., name] in rows {
                let cells =
                    cells.map(|cell| if cell == "worse" { "**worse**".into() } else { cell.replace('*', "\\*") });
                let name = code_span(&shorten(&name, ROOM_IN_MARKDOWN)).replace('|', "\\|");
                page.line(format_args!("| {name} | {} |", cells.join(" | ")));
            }
            if omitted != 0 {
                page.heading(format_args!("And {omitted} more."));
            }
        }
        page.heading(self.remarks().join(" ").replace('*', "\\*"));
        self.losses().for_each(|(heading, lines)| block(&mut page, &heading, &lines));
        page.print()
    }
}

/// The fence is longer than any run of backticks in the text.
fn code_span(text: &str) -> String {
    let text = escape(text);
    match text.split(|c| c != '`').map(str::len).max().unwrap_or(0) {
        0 if !text.is_empty() => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

impl Show for Outcome<'_> {
    fn show(&self, page: &mut Page) {
        page.line(self.title(str::to_owned));
        self.warnings.iter().for_each(|warning| page.line(format_args!("Warning: {warning}.")));
        for Table { heading, header, rows, omitted } in self.tables(page.is_full()) {
            page.heading(heading);
            page.function_table(header, rows);
            page.omitted(omitted);
        }
        page.line("");
        self.remarks().iter().for_each(|remark| page.line(remark));
        for (heading, lines) in self.losses() {
            page.heading(heading);
            lines.iter().for_each(|line| page.line(line));
        }
        if let Some(ruling) = self.ruling() {
            page.heading(ruling);
            self.regressions.iter().for_each(|regression| page.line(format_args!("  {regression}")));
        }
    }
}
