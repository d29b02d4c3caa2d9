//! Gauges and counters.
//!
//! The viewer draws a counter relative to its minimum, so a gauge is written as markers with a graph instead.

use std::rc::Rc;

use serde_json::{Value as JsonValue, json};

use super::categories::Categories;
use super::json::Json;
use crate::profile::timeline::{
    Category, CategoryId, FieldType, Format, Graph, GraphKind, Marker, MarkerType, Role, SummaryPart, Timeline, Value,
    When,
};

const COLORS: [&str; 6] = ["teal", "orange", "purple", "green", "magenta", "blue"];

struct Gauge<'a> {
    process: u32,
    graph: &'a Graph,
    category: CategoryId,
    marker_type: Rc<MarkerType>,
}

pub(super) struct Gauges<'a>(Vec<Gauge<'a>>);

impl<'a> Gauges<'a> {
    pub(super) fn new(timeline: &'a Timeline, categories: &mut Categories) -> Self {
        let gauges = timeline.graphs(GraphKind::Gauge).zip(COLORS.into_iter().cycle());
        Self(Vec::from_iter(gauges.map(|((process, graph), color)| {
            let shape = Some(Box::new(("line-filled".to_owned(), color.to_owned())));
            let marker_type = Rc::new(MarkerType {
                role: Role::GaugePoint,
                has_literal_name: true,
                description: Some(graph.description.as_str().into()),
                fields: vec![FieldType { graph: shape, ..FieldType::new("value", "value", graph.format) }],
                summary: Some(vec![SummaryPart::Field("value".to_owned())]),
                stored: None,
            });
            let category = categories.add(&Category::named(&graph.category));
            Gauge { process: process as u32, graph, category, marker_type }
        })))
    }

    pub(super) fn for_each_point(&self, process: u32, visit: &mut dyn FnMut(&Marker)) {
        for Gauge { graph, category, marker_type, .. } in self.0.iter().filter(|gauge| gauge.process == process) {
            for (time, value) in graph.level_and_points() {
                let values: &[Value] = if value.is_finite() { &[Value::Float(value)] } else { &[] };
                let (when, category) = (When::At(time), *category);
                visit(&Marker { name: &graph.name, when, category, marker_type, values, cause: None });
            }
        }
    }
}

/// `holders` has the index of each process's main thread.
///
/// The viewer ignores a counter's first row, so each opens with an empty one. It adds the others up, so the level is one
/// of them. `levelAtStart` tells our reader that this row is no change within the profile.
pub(super) fn write_counters(out: &mut Json, timeline: &Timeline, holders: &[Option<usize>]) {
    let counters = timeline.graphs(GraphKind::Counter).filter(|(process, _)| holders[*process].is_some());
    out.key("counters").array(counters.zip(COLORS.into_iter().cycle().skip(1)), |out, ((process, graph), color)| {
        let finite = || graph.level_and_points().filter(|(_, amount)| amount.is_finite());
        let rows = || std::iter::once((graph.start, 0.0)).chain(finite());
        let display = graph.stored_display.clone().map_or_else(|| display(graph, color), JsonValue::from);
        out.object(|out| {
            out.members(&json!({
                "name": graph.name, "category": graph.category, "description": graph.description, "display": display,
                "pid": timeline.processes[process].pid.to_string(), "mainThreadIndex": holders[process],
            }));
            if let Some(level) = graph.level.filter(|level| level.is_finite()) {
                out.key("levelAtStart").float(level);
            }
            out.key("samples").object(|out| {
                let mut length = 0_usize;
                out.key("time").array(rows().inspect(|_| length += 1), |out, (time, _)| out.time(time));
                out.key("count").array(rows(), |out, (_, amount)| out.float(amount));
                out.key("length").integer(length);
            });
        });
    });
}

fn display(counter: &Graph, color: &str) -> JsonValue {
    let (unit, total, rate) = match counter.format {
        Format::Bytes => ("bytes", "bytes", "bytes-per-second"),
        _ => ("", "number", "number"),
    };
    let row = |source: &str, label: &str, unit: &str| json!({"type": "value", "source": source, "label": label, "format": {"unit": unit}});
    json!({
        "graphType": "line-accumulated", "unit": unit, "label": counter.name, "color": color, "sortWeight": 50,
        "markerSchemaLocation": null,
        "tooltipRows": [row("accumulated", "Total", total), row("rate", "Per second", rate)],
    })
}
