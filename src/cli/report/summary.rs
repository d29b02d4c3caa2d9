//! The report without options.

use anyhow::Result;
use serde::Serialize;

use super::graphs::{self, Graphs};
use super::tasks::{self, Tasks};
use super::windows::{self, Windows};
use super::{Report, function_table, show_notices};
use crate::analysis::call_tree::{CallTree, FunctionTime};
use crate::analysis::explain::Explainer;
use crate::analysis::failures::{self, Failure};
use crate::analysis::markers::{self, Statistics};
use crate::analysis::notices::{Notice, notices};
use crate::analysis::totals::{Totals, cut_stacks_ms, totals};
use crate::analysis::waits::{self, Wait};
use crate::cli::terminal::{Page, Show, cut_to, duration, percent};
use crate::formats::pprof::read::Sums;
use crate::profile::timeline::names::is_standard;
use crate::profile::timeline::{Frame, Time, Timeline, Weights, milliseconds};

/// Deeper branches stop moving right.
const MAX_INDENT: usize = 16;
const MOST_WAITS: usize = 5;
const MOST_FAILURES: usize = 3;

#[derive(Serialize)]
pub struct Summary<'a> {
    program: &'a str,
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    windows: Option<Windows<'a>>,
    failures: Vec<Failure<'a>>,
    omitted_failures: usize,
    threads: usize,
    #[serde(flatten)]
    totals: Totals,
    /// What the functions and the tree count, and its sum.
    time: Time,
    total_ms: f64,
    functions: Vec<FunctionTime<'a>>,
    omitted_functions: usize,
    tree: Vec<TreeRow<'a>>,
    waits: Vec<Wait<'a>>,
    #[serde(flatten)]
    tasks: Tasks<'a>,
    markers: Vec<Statistics>,
    omitted_markers: usize,
    #[serde(flatten)]
    graphs: Graphs<'a>,
    /// The part of `total_ms` whose stacks lack their outer frames.
    cut_stacks_ms: f64,
    losses: Vec<Notice<'a>>,
}

/// Rows come in depth-first order.
#[derive(Serialize)]
struct TreeRow<'a> {
    depth: usize,
    #[serde(flatten)]
    time: FunctionTime<'a>,
    /// As in perf, a callee with all of its caller's time stays in line, so that deep stacks fit the screen.
    #[serde(skip)]
    indent: usize,
    #[serde(skip)]
    starts_branch: bool,
}

pub fn summarize<'a>(
    timeline: &'a Timeline,
    explainer: Option<&'a Explainer<'a>>,
    sums: Option<&Sums>,
    options: &Report,
) -> Result<Summary<'a>> {
    let (stacks, weights) = (&timeline.stacks, Weights::of(timeline, options.time));
    let mut functions = CallTree::new(stacks, &weights).functions();
    // Threads, closures and iterators bury a program's own calls in the standard library's.
    let folds = |frame: &Frame<&str>| !options.style.is_full() && is_standard(stacks, frame);
    let tree = CallTree::folding(stacks, &weights, folds);
    let mut markers = markers::statistics(timeline)?;
    let (failures, omitted_failures) = failures::list(timeline, MOST_FAILURES)?;
    Ok(Summary {
        program: &timeline.program,
        duration_ms: milliseconds(timeline.range.1 - timeline.range.0),
        windows: sums.map(|sums| windows::summarize(timeline, sums, options.limit)),
        failures,
        omitted_failures,
        threads: timeline.tracks.iter().filter(|track| track.is_of_threads()).count(),
        totals: totals(timeline),
        time: options.time,
        total_ms: weights.total_ms(),
        omitted_functions: options.select(&mut functions),
        functions,
        tree: tree_rows(&tree, weights.total_ms() * options.min_percent / 100.0),
        // A sample of a window stands for any number of waits.
        waits: if sums.is_some() { Vec::new() } else { waits::longest(timeline, options.limit.min(MOST_WAITS)) },
        tasks: explainer.map(|explainer| tasks::summarize(timeline, explainer, options.limit)).unwrap_or_default(),
        omitted_markers: cut_to(&mut markers, options.limit),
        markers,
        graphs: graphs::summarize(timeline, options.limit),
        cut_stacks_ms: cut_stacks_ms(stacks, &weights),
        losses: notices(timeline),
    })
}

fn tree_rows<'a>(tree: &CallTree<'a>, least_ms: f64) -> Vec<TreeRow<'a>> {
    let mut rows = Vec::new();
    let mut to_visit = vec![(0, 0, 0, false)];
    while let Some((index, depth, indent, starts_branch)) = to_visit.pop() {
        let node = &tree.nodes[index];
        let branches = index == 0 || node.children.len() > 1 || node.time.self_ms != 0.0;
        if index != 0 {
            rows.push(TreeRow { depth: depth - 1, time: node.time.clone(), indent: indent - 1, starts_branch });
        }
        let shown = node.children.iter().filter(|&&child| tree.nodes[child].time.total_ms >= least_ms);
        to_visit.extend(shown.rev().map(|&child| (child, depth + 1, indent + usize::from(branches), branches)));
    }
    rows
}

impl Show for Summary<'_> {
    fn show(&self, page: &mut Page) {
        let Summary { program, threads, .. } = self;
        let Totals { samples, cpu_ms, blocked_ms, waiting_for_cpu_ms, stopped_ms } = self.totals;
        let extent = self.windows.as_ref().map_or_else(|| format!("threads: {threads}"), Windows::heading);
        page.line(format_args!("{program}: {}, {extent}, samples: {samples}", duration(self.duration_ms)));
        if cpu_ms + blocked_ms + waiting_for_cpu_ms > 0.0 || samples > 0 {
            let [cpu, blocked, waiting] = [cpu_ms, blocked_ms, waiting_for_cpu_ms].map(duration);
            page.line(format_args!("On a CPU: {cpu}, blocked: {blocked}, waiting for a CPU: {waiting}"));
        }
        if stopped_ms > 0.0 {
            page.line(format_args!("The process was stopped, which cost its threads {}.", duration(stopped_ms)));
        }
        if self.time == Time::Cpu && blocked_ms + waiting_for_cpu_ms > cpu_ms {
            page.line("Most of the time was spent off the CPU; `--time off-cpu` shows where.");
        }
        self.failures.iter().for_each(|failure| super::failures::show(failure, page));
        if self.omitted_failures > 0 {
            page.heading(format_args!(
                "And {} more; `--slowest Panic` and `--slowest Crash` list them.",
                self.omitted_failures
            ));
        }
        if !self.functions.is_empty() {
            page.heading(format_args!("Functions by {}", self.time.name()));
            function_table(page, &self.functions, self.total_ms);
            page.omitted(self.omitted_functions);
        }
        if !self.tree.is_empty() {
            page.heading("Call tree");
            let rows = self.tree.iter().map(|TreeRow { time, indent, starts_branch, .. }| {
                let lead = "  ".repeat(MAX_INDENT.min(*indent)) + if *starts_branch { "- " } else { "  " };
                let own = if time.self_ms == 0.0 { String::new() } else { percent(time.self_ms, self.total_ms) };
                [percent(time.total_ms, self.total_ms), duration(time.total_ms), own, lead + time.function]
            });
            page.function_table(["total", "", "self", "function"], rows);
        }
        super::waits::show(&self.waits, page);
        self.windows.iter().for_each(|windows| windows.show_waits(page));
        self.tasks.show(page);
        if !self.markers.is_empty() {
            page.heading("Markers");
            page.table(["count", "total", "p50", "p99", "max", "name"], self.markers.iter().map(marker_row));
            page.omitted(self.omitted_markers);
        }
        self.graphs.show(page);
        show_notices(&self.losses, "Losses and warnings", page);
        if self.losses.is_empty() && self.windows.is_none() {
            page.heading("No events were lost.");
        }
        if self.cut_stacks_ms > 0.0 {
            page.line(format_args!("{} of the time has cut stacks.", percent(self.cut_stacks_ms, self.total_ms)));
        }
    }
}

fn marker_row(marker: &Statistics) -> [String; 6] {
    let times = [marker.total_ms, marker.p50_ms, marker.p99_ms, marker.max_ms];
    let [total, p50, p99, max] = times.map(|ms| ms.map_or("-".into(), duration));
    let name = match marker.unfinished {
        0 => marker.name.clone(),
        unfinished => format!("{} ({unfinished} unfinished)", marker.name),
    };
    [marker.count.to_string(), total, p50, p99, max, name]
}
