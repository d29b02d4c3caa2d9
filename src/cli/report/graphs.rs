//! Prints the values of gauges and counters.

use serde::Serialize;

use crate::analysis::graphs::{Counter, Gauge, counters, gauges};
use crate::cli::figures::formatted;
use crate::cli::terminal::{Page, cut_to};
use crate::profile::timeline::Timeline;

#[derive(Serialize)]
pub struct Graphs<'a> {
    gauges: Vec<Gauge<'a>>,
    omitted_gauges: usize,
    counters: Vec<Counter<'a>>,
    omitted_counters: usize,
    #[serde(skip)]
    has_several_processes: bool,
}

pub fn summarize<'a>(timeline: &'a Timeline, limit: usize) -> Graphs<'a> {
    let (mut gauges, mut counters) = (gauges(timeline), counters(timeline));
    let (omitted_gauges, omitted_counters) = (cut_to(&mut gauges, limit), cut_to(&mut counters, limit));
    Graphs { gauges, omitted_gauges, counters, omitted_counters, has_several_processes: timeline.processes.len() > 1 }
}

impl Graphs<'_> {
    pub fn show(&self, page: &mut Page) {
        let label =
            |name: &str, pid: &str| if self.has_several_processes { format!("{name} ({pid})") } else { name.into() };
        if !self.gauges.is_empty() {
            page.heading("Gauges");
            let rows = self.gauges.iter().map(|gauge| {
                let [min, max, last] = [gauge.min, gauge.max, gauge.last].map(|value| formatted(value, gauge.format));
                [gauge.count.to_string(), min, max, last, label(gauge.name, &gauge.pid)]
            });
            page.table(["count", "min", "max", "last", "name"], rows);
            page.omitted(self.omitted_gauges);
        }
        if !self.counters.is_empty() {
            page.heading("Counters");
            let rows = self.counters.iter().map(|&Counter { name, ref pid, format, total, per_second }| {
                [formatted(total, format), formatted(per_second, format) + "/s", label(name, pid)]
            });
            page.table(["total", "rate", "name"], rows);
            page.omitted(self.omitted_counters);
        }
    }
}
