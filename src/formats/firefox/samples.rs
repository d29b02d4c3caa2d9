//! Writes a thread's table of samples, and the markers that come of them.

use serde_json::{Value, json};

use super::categories::{IDLE, PROFILER, WAITING};
use super::json::Json;
use super::markers::Markers;
use super::observed::{Observed, Running};
use super::rows::When;
use super::stacks::Stacks;
use super::timeline::{Row, State};
use crate::buffer::wire::Slice;
use crate::profile::Ns;

const UNSAMPLED: &str = "[running, not sampled]";

/// Long waits are spread over rows, so that any part of one can be selected; over about this many in all.
const SPREAD_ROWS: f64 = 500_000.0;

/// The most time that one row stands for.
pub(super) fn row_length<'a>(interval: Ns, all: impl Iterator<Item = &'a Observed>) -> Ns {
    let time_of = |thread: &Observed| {
        let booked = thread.accounts.iter().map(|account| account.slice.wall.max(account.slice.on_cpu) as f64);
        booked
            .chain(thread.running.iter().filter(|sample| sample.doubt != 0).map(|sample| sample.weight as f64))
            .sum::<f64>()
    };
    interval.max((all.map(time_of).sum::<f64>() / SPREAD_ROWS) as Ns).max(1)
}

/// The CPU time in a profile, and how much of it has no stack.
#[derive(Default)]
pub(super) struct Coverage {
    on_cpu: f64,
    pub(super) unsampled: f64,
}

impl Coverage {
    pub(super) fn add(&mut self, rows: &[Row]) {
        let time_in = |state| rows.iter().filter(|row| row.state == state).map(|row| row.weight as f64).sum::<f64>();
        self.unsampled += time_in(State::Unsampled);
        self.on_cpu += time_in(State::Unsampled) + time_in(State::Running);
    }

    /// Every thread has a moment at its start and its end that no sample reaches. That is no cause for one.
    pub(super) fn warning(&self, interval: Ns) -> Option<String> {
        let (milliseconds, percent) = (self.unsampled / 1e6, 100.0 * self.unsampled / self.on_cpu);
        (self.unsampled >= 20.0 * interval as f64 && percent >= 2.0).then(|| {
            format!("samples missed {milliseconds:.0} ms of CPU time ({percent:.0}%), which shows as {UNSAMPLED}")
        })
    }
}

pub(super) fn write_table(out: &mut Json, stacks: &mut Stacks, mut rows: Vec<Row>, row_length: Ns) {
    for row in &mut rows {
        row.stack = match row.state {
            State::Running => row.stack,
            State::Unsampled => stacks.with_label(None, UNSAMPLED, None),
            State::Waiting => stacks.with_label(row.stack, "[waiting for a CPU]", Some(WAITING)),
            State::Blocked => {
                let place = row.stack.or_else(|| stacks.with_label(None, "[wait not sampled]", None));
                stacks.with_label(place, "[blocked]", Some(IDLE))
            }
            State::Stopped => stacks.with_label(row.stack, "[process stopped]", Some(IDLE)),
        };
    }
    let spread = || {
        let befores = std::iter::once(Ns::MIN).chain(rows.iter().map(|row| row.end));
        rows.iter().zip(befores).flat_map(|(&row, before)| {
            let parts = if row.state == State::Running { 1 } else { (row.weight / row_length).max(1) };
            let weight = row.weight / parts;
            (0..parts).rev().map(move |later| {
                let rest = if later == 0 { row.weight % parts } else { 0 };
                Row { end: (row.end - later * weight).max(before), weight: weight + rest, ..row }
            })
        })
    };
    let on_cpu = |row: Row| if matches!(row.state, State::Running | State::Unsampled) { row.weight } else { 0 };
    out.key("samples").object(|out| {
        out.key("weightType").string("tracing-ms");
        out.key("time").array(spread(), |out, row| out.time(row.end));
        out.column("stack", spread().map(|row| row.stack));
        out.key("weight").array(spread(), |out, row| out.milliseconds(row.weight));
        // The graph is scaled to its highest ratio, so no row may claim more than the time since the last.
        let (mut last, mut owed) = (Ns::MIN / 2, 0);
        let deltas = spread().map(|row| {
            owed = on_cpu(row).saturating_add(owed);
            let paid = owed.min(row.end - std::mem::replace(&mut last, row.end)) / 1000;
            owed -= paid * 1000;
            Some(paid)
        });
        out.column("threadCPUDelta", deltas);
        out.key("length").integer(spread().count());
    });
}

pub(super) fn schemas() -> [Value; 2] {
    let field = |key: &str, label: &str, format: &str| json!({"key": key, "label": label, "format": format});
    let summary = "{marker.data.on_cpu} on a CPU, {marker.data.context_switches} context switches, \
                   {marker.data.migrations} migrations";
    [
        json!({
            "name": "OnCpu", "display": ["marker-chart", "marker-table"], "fields": [field("cpu", "CPU", "integer")],
            "chartLabel": "CPU {marker.data.cpu}", "tableLabel": "CPU {marker.data.cpu}",
            "description": "A run of samples that were all taken on this CPU",
        }),
        json!({
            "name": "Scheduling", "display": ["marker-table"], "tableLabel": summary,
            "fields": [
                field("on_cpu", "On a CPU", "duration"),
                field("waiting", "Waiting for a CPU", "duration"),
                field("context_switches", "Context switches", "integer"),
                field("migrations", "Migrations", "integer"),
            ],
            "description": "The kernel's account of this thread",
        }),
    ]
}

pub(super) fn write_markers(out: &mut Json, markers: &mut Markers, stacks: &mut Stacks, thread: &Observed) {
    let is_same_run =
        |one: &Running, next: &Running| one.cpu == next.cpu && next.time - one.time <= 2 * next.weight.max(one.weight);
    for run in thread.running.chunk_by(is_same_run) {
        // Where the thread was before the first sample is not known.
        let when = When::Between(run[0].time, run[run.len() - 1].time);
        markers.row(out, stacks.frames.strings.index_of("On CPU"), PROFILER, when);
        out.value(&json!({"type": "OnCpu", "cpu": run[0].cpu}));
    }

    let (Some(first), Some(last)) = (thread.accounts.first(), thread.accounts.last()) else { return };
    let total =
        |part: fn(&Slice) -> u64| thread.accounts.iter().map(|account| part(&account.slice) as f64).sum::<f64>();
    // The kernel does not always tell.
    let moves_seen = thread.running.windows(2).filter(|pair| pair[0].cpu != pair[1].cpu).count();
    markers.row(out, stacks.frames.strings.index_of("Scheduling"), PROFILER, When::Between(first.start(), last.end));
    out.value(&json!({
        "type": "Scheduling",
        "on_cpu": total(|slice| slice.on_cpu) / 1e6,
        "waiting": total(|slice| slice.waiting) / 1e6,
        "context_switches": total(|slice| slice.switches) as u64,
        "migrations": (total(|slice| slice.migrations) as u64).max(moves_seen as u64),
    }));
}
