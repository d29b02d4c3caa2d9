//! What heads a report because no list of hot functions would show it: an interval that was far slower than its like,
//! and memory that was not freed.

use anyhow::Result;
use serde::Serialize;

use super::Subject;
use crate::analysis::call_tree::CallTree;
use crate::analysis::explain::{Explainer, Part};
use crate::analysis::markers::Statistics;
use crate::analysis::paths::{Detail, Paths};
use crate::analysis::totals::peak_of_heap;
use crate::cli::explain::describe_reason;
use crate::cli::figures::{amount, duration, percent};
use crate::cli::terminal::Page;
use crate::profile::timeline::{Memory, Quantity, Timeline, Unit, Weights, milliseconds};

/// An outlier is one of at least so many intervals, takes so many times their median, and lasts at least so long.
const LEAST_INTERVALS: usize = 5;
const TIMES_THE_MEDIAN: f64 = 5.0;
const LEAST_MS: f64 = 10.0;
/// To explain an interval takes memory for every other one, which a plain report must not spend without bound.
const MOST_MARKERS_TO_EXPLAIN: usize = 500_000;
/// A cause or a function is named if it has this share.
const LEAST_SHARE: f64 = 0.1;
const MOST_ROWS: usize = 4;
const LEAST_BYTES: f64 = 1024.0 * 1024.0;

#[derive(Serialize)]
pub struct Outlier {
    name: String,
    count: usize,
    max_ms: f64,
    p50_ms: f64,
    /// Of the slowest, and of others that were slow for other reasons.
    causes: Vec<Cause>,
}

#[derive(Serialize)]
struct Cause {
    ms: f64,
    reason: String,
    is_of_slowest: bool,
}

impl Outlier {
    /// The longest one. Of nested intervals that is the outermost.
    pub fn among(markers: &[Statistics]) -> Option<Self> {
        let outliers = markers.iter().filter_map(|marker| {
            let (count, max_ms, p50_ms) = (marker.finished, marker.max_ms?, marker.p50_ms?);
            let stands_out = count >= LEAST_INTERVALS && max_ms >= LEAST_MS.max(TIMES_THE_MEDIAN * p50_ms);
            stands_out.then(|| Self { name: marker.name.clone(), count, max_ms, p50_ms, causes: Vec::new() })
        });
        outliers.max_by(|a, b| a.max_ms.total_cmp(&b.max_ms))
    }

    pub fn can_be_explained(markers: &[Statistics]) -> bool {
        let intervals = markers.iter().filter(|marker| marker.total_ms.is_some());
        intervals.map(|marker| marker.count).sum::<usize>() <= MOST_MARKERS_TO_EXPLAIN
    }

    pub fn explain(&mut self, subject: &Subject) -> Result<()> {
        let explainer = Explainer::new(subject.timeline)?;
        let (mut chosen, times) =
            (explainer.choose(&self.name, &[])?.unwrap_or_default(), subject.options.selection.times());
        // The samples of what lies outside the selected times are gone.
        chosen.retain(|it| it.is_finished && times.contains(&it.start) && times.contains(&it.end));
        if chosen.first().is_none_or(|slowest| milliseconds(slowest.duration()) != self.max_ms) {
            return Ok(());
        }
        let explanation = explainer.explain(&chosen)?;
        let cause =
            |part: &Part, is_of_slowest| Cause { ms: part.ms, reason: describe_reason(&part.reason), is_of_slowest };
        let parts = explanation.parts.iter().filter(|part| part.ms >= LEAST_SHARE * self.max_ms).take(2);
        let others = explanation.others.iter().map(|other| cause(&other.largest_part, false));
        self.causes = parts.map(|part| cause(part, true)).chain(others).take(MOST_ROWS).collect();
        Ok(())
    }

    pub fn show(&self, page: &mut Page) {
        let (Self { name, count, .. }, [max, median]) = (self, [self.max_ms, self.p50_ms].map(duration));
        page.heading(format_args!("Outlier: {name} took {max}, and the median of {count} is {median}"));
        for Cause { ms, reason, is_of_slowest } in &self.causes {
            let whose = if *is_of_slowest { "" } else { "another: " };
            page.line_after(&format!("{:>9}  ", duration(*ms)), &format!("{whose}{reason}"));
        }
        page.line("  `profiler explain` has more.");
    }
}

#[derive(Serialize)]
pub struct Retained<'a> {
    total_bytes: f64,
    functions: Vec<Holder<'a>>,
}

#[derive(Serialize)]
struct Holder<'a> {
    function: &'a str,
    self_bytes: f64,
}

impl<'a> Retained<'a> {
    /// `None` if there is little.
    pub fn of(subject: &Subject<'a>) -> Option<Self> {
        let weights = Weights::of_quantity(subject.timeline, Quantity::Memory(Memory::Retained));
        let total_bytes = Some(weights.total()).filter(|&bytes| bytes >= LEAST_BYTES)?;
        let costs = CallTree::from_iter(Paths::new(&subject.origins, Detail::Folded).weighed(&weights)).functions();
        let largest = costs.into_iter().take_while(|cost| cost.own >= LEAST_SHARE * total_bytes).take(MOST_ROWS);
        let functions = largest.map(|cost| Holder { function: cost.function, self_bytes: cost.own }).collect();
        Some(Self { total_bytes, functions })
    }

    pub fn show(&self, page: &mut Page) {
        let total = amount(self.total_bytes, Unit::Bytes);
        page.heading(format_args!("Not freed at the end: {total}; `--memory retained` has the stacks"));
        for Holder { function, self_bytes } in &self.functions {
            let (share, bytes) = (percent(*self_bytes, self.total_bytes), amount(*self_bytes, Unit::Bytes));
            page.line_with_name(&format!("  {share:>6}  {bytes:>8}  "), function, "");
        }
    }
}

/// The most that was in use at once, if much of that was freed before the end. An interpreter or a destructor frees at
/// exit what has leaked until then.
#[derive(Serialize)]
pub struct Peak {
    bytes: f64,
    at_ms: f64,
}

impl Peak {
    pub fn of(timeline: &Timeline) -> Option<Self> {
        let (time, bytes, at_end) = peak_of_heap(timeline)?;
        (bytes >= LEAST_BYTES.max(2.0 * at_end)).then(|| Self { bytes, at_ms: milliseconds(time) })
    }

    pub fn show(&self, page: &mut Page) {
        // Rounding up keeps the last allocation in the range.
        let (bytes, seconds) = (amount(self.bytes, Unit::Bytes), (self.at_ms * 1e3).ceil() / 1e6);
        page.heading(format_args!("The heap peaked at {bytes}; `--memory retained --to {seconds}s` has the stacks"));
    }
}
