//! The report without options.

use anyhow::Result;
use serde::Serialize;

use super::failures::{self, Failure};
use super::graphs::{self, Graphs};
use super::waits::{self, Wait};
use super::{Notice, Report, function_table, notices};
use crate::cli::document::{Document, Frame};
use crate::cli::markers::{self, Statistics};
use crate::cli::names::is_standard;
use crate::cli::samples::{BLOCKED, CallTree, FunctionTime, STOPPED, Time, Weights, off_cpu_label};
use crate::cli::terminal::{Page, Show, duration, percent};

/// Deeper branches stop moving right.
const MAX_INDENT: usize = 16;
const MOST_WAITS: usize = 5;

#[derive(Serialize)]
pub struct Summary<'a> {
    program: &'a str,
    duration_ms: f64,
    failures: Vec<Failure<'a>>,
    omitted_failures: usize,
    threads: usize,
    samples: usize,
    cpu_ms: f64,
    blocked_ms: f64,
    waiting_for_cpu_ms: f64,
    stopped_ms: f64,
    /// What the functions and the tree count, and its sum.
    time: Time,
    total_ms: f64,
    functions: Vec<FunctionTime<'a>>,
    omitted_functions: usize,
    tree: Vec<TreeRow<'a>>,
    waits: Vec<Wait<'a>>,
    markers: Vec<Statistics<'a>>,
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

pub fn summarize<'a>(document: &'a Document, options: &Report) -> Result<Summary<'a>> {
    let (mut cpu_ms, mut blocked_ms, mut waiting_for_cpu_ms, mut stopped_ms) = (0.0, 0.0, 0.0, 0.0);
    for (stack, ms) in Weights::of_document(document, Time::Wall).0 {
        match off_cpu_label(&document.shared, stack) {
            None => cpu_ms += ms,
            Some(BLOCKED) => blocked_ms += ms,
            Some(STOPPED) => stopped_ms += ms,
            Some(_) => waiting_for_cpu_ms += ms,
        }
    }
    let weights = Weights::of_document(document, options.time);
    let mut functions = CallTree::new(&document.shared, &weights).functions();
    // Threads, closures and iterators bury a program's own calls in the standard library's.
    let folds = |frame: &Frame| !options.style.is_full() && is_standard(document, frame);
    let tree = CallTree::folding(&document.shared, &weights, folds);
    let cut = functions.iter().filter(|one| one.function.starts_with("[stack cut"));
    let cut_stacks_ms = cut.fold(0.0, |sum, one| sum + one.total_ms);
    let mut markers = markers::statistics(document);
    let omitted_markers = markers.len().saturating_sub(options.limit);
    markers.truncate(options.limit);
    let (start, end) = document.range();
    let (failures, omitted_failures) = failures::list(document)?;
    Ok(Summary {
        program: &document.meta.product,
        duration_ms: end - start,
        failures,
        omitted_failures,
        threads: document.threads.len(),
        samples: samples_taken(document),
        cpu_ms,
        blocked_ms,
        waiting_for_cpu_ms,
        stopped_ms,
        time: options.time,
        total_ms: weights.total(),
        omitted_functions: options.select(&mut functions),
        functions,
        tree: tree_rows(&tree, weights.total() * options.min_percent / 100.0),
        waits: waits::longest(document, options.limit.min(MOST_WAITS)),
        markers,
        omitted_markers,
        graphs: graphs::summarize(document, options.limit)?,
        cut_stacks_ms,
        losses: notices(document),
    })
}

/// A long wait is one sample, but many rows. Only a profile that does not count its samples goes by its rows.
fn samples_taken(document: &Document) -> usize {
    let entries = document.meta.extra.iter().flat_map(|section| &section.entries);
    let counts = entries.filter(|entry| entry.label == "Samples kept").filter_map(|entry| entry.value.as_u64());
    let rows = document.threads.iter().map(|thread| thread.samples.length).sum();
    counts.reduce(u64::saturating_add).map_or(rows, |count| count as usize)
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
        let Summary { program, threads, samples, .. } = self;
        page.line(format_args!("{program}: {}, threads: {threads}, samples: {samples}", duration(self.duration_ms)));
        if *samples > 0 {
            let [cpu, blocked, waiting] = [self.cpu_ms, self.blocked_ms, self.waiting_for_cpu_ms].map(duration);
            page.line(format_args!("On a CPU: {cpu}, blocked: {blocked}, waiting for a CPU: {waiting}"));
        }
        if self.stopped_ms > 0.0 {
            page.line(format_args!("The process was stopped, which cost its threads {}.", duration(self.stopped_ms)));
        }
        if self.time == Time::Cpu && self.blocked_ms + self.waiting_for_cpu_ms > self.cpu_ms {
            page.line("Most of the time was spent off the CPU; `--time off-cpu` shows where.");
        }
        self.failures.iter().for_each(|failure| failure.show(page));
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
        waits::show(&self.waits, page);
        if !self.markers.is_empty() {
            page.heading("Markers");
            page.table(["count", "total", "p50", "p99", "max", "name"], self.markers.iter().map(marker_row));
            page.omitted(self.omitted_markers);
        }
        self.graphs.show(page);
        Notice::show_all(&self.losses, "Losses and warnings", page);
        if self.losses.is_empty() {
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
        0 => marker.name.into(),
        unfinished => format!("{} ({unfinished} unfinished)", marker.name),
    };
    [marker.count.to_string(), total, p50, p99, max, name]
}
