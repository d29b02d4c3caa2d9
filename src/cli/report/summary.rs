//! The report without options.

use anyhow::Result;
use serde::Serialize;

use super::calls::{Calls, Cut};
use super::graphs::{self, Graphs};
use super::highlights::{Outlier, Peak, Retained};
use super::markers::Markers;
use super::tasks::{self, Tasks};
use super::windows::{self, Windows};
use super::{Subject, show_notices};
use crate::analysis::explain::Explainer;
use crate::analysis::failures::{self, Failure};
use crate::analysis::markers::{self, Filter};
use crate::analysis::notices::{Notice, notices};
use crate::analysis::totals::{Totals, in_cut_stacks, totals};
use crate::analysis::waits::{self, Parking, Wait};
use crate::cli::figures::{duration, percent};
use crate::cli::terminal::{Page, Show};
use crate::formats::pprof::read::Sums;
use crate::profile::timeline::{Time, Weights, milliseconds};

const MOST_WAITS: usize = 5;
const MOST_FAILURES: usize = 3;

#[derive(Serialize)]
pub struct Summary<'a> {
    program: &'a str,
    /// Where the selected range begins, if one is selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    from_ms: Option<f64>,
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    windows: Option<Windows<'a>>,
    failures: Vec<Failure<'a>>,
    omitted_failures: usize,
    threads: usize,
    #[serde(flatten)]
    totals: Totals,
    outlier: Option<Outlier>,
    retained: Option<Retained<'a>>,
    peak: Option<Peak>,
    /// What the functions and the tree count.
    time: Time,
    #[serde(flatten)]
    calls: Calls<'a>,
    waits: Vec<Wait<'a>>,
    idle: Vec<Parking<'a>>,
    #[serde(flatten)]
    tasks: Tasks<'a>,
    #[serde(flatten)]
    markers: Markers<'a>,
    #[serde(flatten)]
    graphs: Graphs<'a>,
    /// The part of `total_ms` whose stacks lack their outer frames.
    cut_stacks_ms: f64,
    losses: Vec<Notice<'a>>,
}

pub fn summarize<'a>(
    subject: &Subject<'a>,
    filter: &Filter,
    explainer: Option<&'a Explainer<'a>>,
    sums: Option<&Sums>,
) -> Result<Summary<'a>> {
    let &Subject { timeline, ref origins, idle, options } = subject;
    let (time, limit) = (options.selection.time, options.layout.limit);
    let weights = Weights::of(timeline, time);
    let markers = markers::statistics(timeline, filter, None)?;
    let mut outlier = Outlier::among(&markers);
    if let Some(outlier) = outlier.as_mut().filter(|_| Outlier::can_be_explained(&markers)) {
        outlier.explain(subject)?;
    }
    let (failures, omitted_failures) = failures::list(timeline, filter.times.clone(), MOST_FAILURES)?;
    let mut parkings = waits::parkings(timeline, origins, idle);
    parkings.truncate(limit.min(MOST_WAITS));
    Ok(Summary {
        program: &timeline.program,
        from_ms: options.selection.has_range().then(|| milliseconds(timeline.range.0)),
        duration_ms: milliseconds(timeline.range.1 - timeline.range.0),
        windows: sums.map(|sums| windows::summarize(timeline, sums, limit)),
        failures,
        omitted_failures,
        threads: timeline.tracks.iter().filter(|track| track.is_of_threads()).count(),
        totals: totals(timeline, idle),
        outlier,
        retained: Retained::of(subject),
        peak: Peak::of(timeline),
        time,
        calls: Calls::new(subject, &weights, &Cut::None),
        // A sample of a window stands for any number of waits.
        waits: if sums.is_some() { Vec::new() } else { waits::longest(timeline, origins, idle, limit.min(MOST_WAITS)) },
        idle: parkings,
        tasks: explainer.map(|explainer| tasks::summarize(timeline, explainer, limit)).unwrap_or_default(),
        markers: Markers::new(markers, None, limit),
        graphs: graphs::summarize(timeline, limit),
        cut_stacks_ms: in_cut_stacks(&timeline.stacks, &weights),
        losses: notices(timeline),
    })
}

impl Summary<'_> {
    /// Whether no thread ran for most of the time, and that was not for lack of work.
    fn is_held_up(&self) -> bool {
        let Totals { cpu_ms, blocked_ms, idle_ms, waiting_for_cpu_ms, .. } = self.totals;
        cpu_ms < self.duration_ms / 2.0 && blocked_ms - idle_ms + waiting_for_cpu_ms > cpu_ms
    }

    fn show_totals(&self, page: &mut Page) {
        let Summary { program, threads, .. } = self;
        let Totals { samples, cpu_ms, blocked_ms, idle_ms, waiting_for_cpu_ms, stopped_ms } = self.totals;
        let extent = self.windows.as_ref().map_or_else(|| format!("threads: {threads}"), Windows::heading);
        let from = self.from_ms.map(|ms| format!(" from {}", duration(ms))).unwrap_or_default();
        page.line(format_args!("{program}: {}{from}, {extent}, samples: {samples}", duration(self.duration_ms)));
        if cpu_ms + blocked_ms + waiting_for_cpu_ms > 0.0 || samples > 0 {
            let [cpu, blocked, waiting] = [cpu_ms, blocked_ms - idle_ms, waiting_for_cpu_ms].map(duration);
            let idle = if idle_ms > 0.0 { format!(", idle: {}", duration(idle_ms)) } else { String::new() };
            page.line(format_args!("On a CPU: {cpu}, blocked: {blocked}, waiting for a CPU: {waiting}{idle}"));
        }
        if stopped_ms > 0.0 {
            page.line(format_args!("The process was stopped, which cost its threads {}.", duration(stopped_ms)));
        }
        if self.time == Time::Cpu && self.is_held_up() {
            page.line("Most of the time was spent off the CPU; `--time off-cpu` shows where.");
        }
    }
}

impl Show for Summary<'_> {
    fn show(&self, page: &mut Page) {
        self.show_totals(page);
        self.failures.iter().for_each(|failure| super::failures::show(failure, page));
        if self.omitted_failures > 0 {
            page.heading(format_args!(
                "And {} more; `--slowest Panic` and `--slowest Crash` list them.",
                self.omitted_failures
            ));
        }
        self.outlier.iter().for_each(|outlier| outlier.show(page));
        self.retained.iter().for_each(|retained| retained.show(page));
        self.peak.iter().for_each(|peak| peak.show(page));
        if self.is_held_up() {
            super::waits::show(&self.waits, page);
            self.calls.show(self.time.name(), page);
        } else {
            self.calls.show(self.time.name(), page);
            super::waits::show(&self.waits, page);
        }
        super::waits::show_idle(&self.idle, page);
        self.windows.iter().for_each(|windows| windows.show_waits(page));
        self.tasks.show(page);
        if !self.markers.is_empty() {
            self.markers.show(page);
        }
        self.graphs.show(page);
        show_notices(&self.losses, "Losses and warnings", page);
        if self.losses.is_empty() && self.windows.is_none() {
            page.heading("No events were lost.");
        }
        if self.cut_stacks_ms > 0.0 {
            page.line(format_args!("{} of the time has cut stacks.", percent(self.cut_stacks_ms, self.calls.all)));
        }
    }
}
