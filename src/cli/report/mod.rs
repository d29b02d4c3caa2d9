//! `profiler report`

mod annotate;
mod failures;
mod graphs;
mod groups;
mod losses;
mod slowest;
mod summary;
mod tasks;
mod waits;
mod windows;

use std::path::PathBuf;

use anyhow::{Result, ensure};

pub use losses::{notice_lines, show_notices};

use super::diff::parse_percent;
use super::input::Reader;
use super::terminal::{Page, Show, Style, cut_to, duration, percent, with_progress};
use crate::analysis::call_tree::FunctionTime;
use crate::analysis::explain::Explainer;
use crate::profile::timeline::Time;

/// Print crashes, hot functions, a call tree, waits, tasks, markers, graphs and losses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler report profile.json.gz
  profiler report profile.json.gz --time off-cpu --thread worker
  profiler report profile.json.gz --slowest request
  profiler report profile.json.gz --by cpu
  profiler report profile.json.gz --annotate parse_header
  profiler report windows@10min
  profiler report windows@2027-01-31T14:00..2027-01-31T14:05
  profiler report 'http://localhost:6060?seconds=30'")]
pub struct Report {
    /// The profile, an endpoint's URL, or windows: FOLDER or FOLDER@FROM..TO
    file: PathBuf,
    /// List the longest markers of this name, with their fields
    #[arg(long, value_name = "NAME", group = "view")]
    slowest: Option<String>,
    /// Show which functions ran on each thread or CPU
    #[arg(long, value_enum, group = "view")]
    by: Option<groups::By>,
    /// Show a function's time by source line and by instruction
    #[arg(long, value_name = "FUNCTION", group = "view")]
    annotate: Option<String>,
    /// Which samples count
    #[arg(long, value_enum, default_value = "cpu")]
    time: Time,
    /// Only threads with this id, or with this in their name
    #[arg(long, value_name = "NAME")]
    thread: Option<String>,
    /// The order of functions
    #[arg(long, value_enum, default_value = "self")]
    sort: Sort,
    /// The most rows in a table
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    /// Leave branches with less than this out of the call tree
    #[arg(long, value_name = "PERCENT", default_value = "2%", value_parser = parse_percent)]
    min_percent: f64,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reader: Reader,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    /// Time in the function itself
    #[value(name = "self")]
    Own,
    /// Time in the function and in what it calls
    Total,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let (mut timeline, sums) = self.reader.read_profile_or_windows(&self.file)?;
        if let Some(wanted) = &self.thread {
            timeline.tracks.retain(|track| track.name.contains(wanted) || track.tid.to_string() == *wanted);
            ensure!(!timeline.tracks.is_empty(), "no thread matches {wanted}; `--by thread` lists them");
        }
        const WORKING: &str = "Adding up";
        if let Some(name) = &self.slowest {
            with_progress(WORKING, || slowest::list(&timeline, name, self.limit))?.print(&self.style)
        } else if let Some(by) = self.by {
            with_progress(WORKING, || groups::split(&timeline, by, &self))?.print(&self.style)
        } else if let Some(function) = &self.annotate {
            with_progress(WORKING, || annotate::annotate(&timeline, function, self.time))?.print(&self.style)
        } else {
            let explainer = with_progress(WORKING, || Explainer::if_there_are_tasks(&timeline))?;
            let summarize = || summary::summarize(&timeline, explainer.as_ref(), sums.as_ref(), &self);
            with_progress(WORKING, summarize)?.print(&self.style)
        }
    }

    /// Sorts `functions` and cuts them to the limit. Returns how many were cut.
    fn select(&self, functions: &mut Vec<FunctionTime>) -> usize {
        match self.sort {
            Sort::Own => functions.retain(|function| function.self_ms != 0.0),
            Sort::Total => functions.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms)),
        }
        cut_to(functions, self.limit)
    }
}

fn function_table(page: &mut Page, functions: &[FunctionTime], whole_ms: f64) {
    let rows = functions.iter().map(|&FunctionTime { function, self_ms: own, total_ms: total }| {
        [percent(own, whole_ms), duration(own), percent(total, whole_ms), duration(total), function.into()]
    });
    page.function_table(["self", "", "total", "", "function"], rows);
}

/// The end of a message about a name that matched nothing, or too much.
pub fn some_of(names: &[&str]) -> String {
    let more = if names.len() > 8 { format!(", and {} more", names.len() - 8) } else { String::new() };
    names[..names.len().min(8)].join(", ") + &more
}
