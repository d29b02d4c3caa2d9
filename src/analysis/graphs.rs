//! The values of gauges and counters.

use serde::{Serialize, Serializer};

use crate::profile::timeline::{Format, Graph, GraphKind, Timeline, milliseconds};

#[derive(Serialize)]
pub(crate) struct Gauge<'a> {
    pub name: &'a str,
    pub pid: String,
    #[serde(serialize_with = "format_by_name")]
    pub format: Format,
    pub count: usize,
    pub min: f64,
    pub max: f64,
    pub last: f64,
}

#[derive(Serialize)]
pub(crate) struct Counter<'a> {
    pub name: &'a str,
    pub pid: String,
    #[serde(serialize_with = "format_by_name")]
    pub format: Format,
    /// Since the recording began, which may be before the timeline does. The rate is the timeline's own.
    pub total: f64,
    pub per_second: f64,
}

fn format_by_name<S: Serializer>(format: &Format, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(format.name())
}

/// The graphs of one kind, each with its process's id.
fn graphs<'a>(timeline: &'a Timeline, kind: GraphKind) -> impl Iterator<Item = (String, &'a Graph)> {
    timeline.graphs(kind).map(|(process, graph)| (timeline.processes[process].pid.to_string(), graph))
}

/// In order of their names. Values that are not finite are left out.
pub(crate) fn gauges<'a>(timeline: &'a Timeline) -> Vec<Gauge<'a>> {
    let mut all = Vec::from_iter(graphs(timeline, GraphKind::Gauge).filter_map(|(pid, graph)| {
        let mut values = graph.level_and_points().map(|(_, value)| value).filter(|value| value.is_finite());
        let (name, format, first) = (graph.name.as_str(), graph.format, values.next()?);
        let mut gauge = Gauge { name, pid, format, count: 1, min: first, max: first, last: first };
        for value in values {
            gauge.count += 1;
            (gauge.min, gauge.max, gauge.last) = (gauge.min.min(value), gauge.max.max(value), value);
        }
        Some(gauge)
    }));
    all.sort_by(|a, b| (a.name, &a.pid).cmp(&(b.name, &b.pid)));
    all
}

pub(crate) fn counters<'a>(timeline: &'a Timeline) -> Vec<Counter<'a>> {
    let seconds = milliseconds(timeline.range.1 - timeline.range.0) / 1e3;
    let all = graphs(timeline, GraphKind::Counter).map(|(pid, graph)| {
        let amounts = graph.points.iter().map(|(_, amount)| amount).filter(|amount| amount.is_finite());
        // An empty `sum` is -0.0, which would print with its sign.
        let added = amounts.fold(0.0, |sum, amount| sum + amount);
        let total = graph.level.unwrap_or(0.0) + added;
        Counter { name: &graph.name, pid, format: graph.format, total, per_second: added / seconds }
    });
    all.collect()
}
