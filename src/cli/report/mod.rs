//! `profiler report`

mod annotate;
mod calls;
mod failures;
mod graphs;
mod groups;
mod highlights;
mod losses;
mod markers;
mod stacks;
mod summary;
mod tasks;
mod tree;
mod waits;
mod windows;

use std::path::PathBuf;

use anyhow::Result;

pub use losses::{notice_lines, show_notices};

use super::input::Reader;
use super::selection::{Selected, Selection};
use super::terminal::{Show, Style, with_progress};
use crate::analysis::condition::Condition;
use crate::analysis::explain::Explainer;
use crate::analysis::idle::Idle;
use crate::analysis::markers::Filter;
use crate::analysis::paths::Origins;
use crate::profile::timeline::Timeline;

/// Print crashes, outliers, hot functions, a call tree, waits, tasks, markers, graphs and losses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler report profile.json.gz
  profiler report profile.json.gz --time off-cpu --thread worker
  profiler report profile.json.gz --focus parse --from 2s --to 2.5s
  profiler report profile.json.gz --callers malloc
  profiler report profile.json.gz --memory retained
  profiler report profile.json.gz --slowest request --where status=500
  profiler report profile.json.gz --marker query --sort-by rows
  profiler report profile.json.gz --group-by route
  profiler report profile.json.gz --by cpu
  profiler report profile.json.gz --annotate parse_header
  profiler report windows@10min
  profiler report windows@2027-01-31T14:00..2027-01-31T14:05
  profiler report 'http://localhost:6060?seconds=30'")]
#[command(group = clap::ArgGroup::new("of_stacks").args(["focus", "callers", "by", "annotate"]).conflicts_with("of_markers"))]
#[command(group = clap::ArgGroup::new("of_markers").multiple(true).conflicts_with("memory"))]
pub struct Report {
    /// The profile, an endpoint's URL, or windows: FOLDER or FOLDER@FROM..TO
    file: PathBuf,
    /// Show only this function or span, and what it calls
    #[arg(long, value_name = "FUNCTION")]
    focus: Option<String>,
    /// Show what calls this function or span
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show which functions ran on each thread or CPU
    #[arg(long, value_enum)]
    by: Option<groups::By>,
    /// Show a function's time by source line and by instruction
    #[arg(long, value_name = "FUNCTION", conflicts_with = "memory")]
    annotate: Option<String>,
    /// List the markers of this name with their fields, the longest first
    #[arg(long, visible_alias = "marker", value_name = "NAME", group = "of_markers")]
    slowest: Option<String>,
    /// Only markers with such a field, as in status=500 or 'rows>100'; may be repeated
    #[arg(long = "where", value_name = "KEY=VALUE", group = "of_markers")]
    conditions: Vec<Condition>,
    /// Sum markers up for each value of this field
    #[arg(long, value_name = "KEY", group = "of_markers")]
    group_by: Option<String>,
    /// List markers by this field, the greatest first
    #[arg(long, value_name = "KEY", group = "of_markers", requires = "slowest", conflicts_with = "group_by")]
    sort_by: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    layout: calls::Layout,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reader: Reader,
}

/// A timeline, and what the views of its stacks share.
struct Subject<'a> {
    timeline: &'a Timeline<'a>,
    origins: Origins<'a>,
    idle: &'a Idle,
    options: &'a Report,
}

impl Report {
    pub fn run(self) -> Result<()> {
        const WORKING: &str = "Adding up";
        let Selected { timeline, sums, idle } = self.selection.read(&self.reader, &self.file)?;
        let (timeline, limit) = (&timeline, self.layout.limit);
        let subject = || Subject { timeline, origins: Origins::new(&timeline.stacks), idle: &idle, options: &self };
        let (name, group_by) = (self.slowest.as_deref(), self.group_by.as_deref());
        let filter = Filter { name, conditions: &self.conditions, times: self.selection.times() };
        if let Some(name) = name.filter(|_| group_by.is_none()) {
            let list = || markers::list(timeline, (name, &filter), self.sort_by.as_deref(), limit);
            with_progress(WORKING, list)?.print(&self.style)
        } else if group_by.is_some() || !self.conditions.is_empty() {
            with_progress(WORKING, || markers::tabulate(timeline, &filter, group_by, limit))?.print(&self.style)
        } else if let Some(by) = self.by {
            with_progress(WORKING, || groups::split(&subject(), by))?.print(&self.style)
        } else if let Some(function) = &self.annotate {
            with_progress(WORKING, || annotate::annotate(timeline, function, self.selection.time))?.print(&self.style)
        } else if self.focus.is_some() || self.callers.is_some() || self.selection.memory.is_some() {
            with_progress(WORKING, || stacks::sum_up(&subject()))?.print(&self.style)
        } else {
            let explainer = with_progress(WORKING, || Explainer::if_there_are_tasks(timeline))?;
            let summarize = || summary::summarize(&subject(), &filter, explainer.as_ref(), sums.as_ref());
            with_progress(WORKING, summarize)?.print(&self.style)
        }
    }
}

/// The end of a message about a name that matched nothing, or too much.
pub fn some_of(names: &[&str]) -> String {
    let more = if names.len() > 8 { format!(", and {} more", names.len() - 8) } else { String::new() };
    names[..names.len().min(8)].join(", ") + &more
}
