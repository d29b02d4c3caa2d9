//! Gauges and counters: one graph for each name in the process.
//!
//! The viewer draws a counter relative to its minimum, so a gauge is a graph of markers on the main thread instead.

use std::collections::BTreeMap;

use serde_json::json;

use super::json::Json;
use super::levels;
use super::markers::Markers;
use super::points::Point;
use super::rows::When;
use super::stacks::Stacks;
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::profile::records::Record;
use crate::profile::{Ns, Profile};

const COLORS: [&str; 6] = ["teal", "orange", "purple", "green", "magenta", "blue"];

/// How a graph is presented. That is decided by its first point.
pub(super) struct Description {
    pub(super) category: String,
    pub(super) text: String,
    pub(super) format: &'static str,
}

pub(super) struct Series {
    description: Description,
    /// Where the graph stood when the profile begins, if it is older than that.
    pub(super) level: Option<f64>,
    pub(super) points: Vec<(Ns, f64)>,
}

impl Series {
    /// When the graph begins. An `at:` may put a point before the profile's `start`.
    fn beginning(&self, start: Ns) -> Ns {
        self.points.first().map_or(start, |first| first.0.min(start))
    }

    /// The points, the first of which is the level if there is one.
    fn rows(&self, start: Ns) -> impl Iterator<Item = (Ns, f64)> {
        self.level.map(|level| (self.beginning(start), level)).into_iter().chain(self.points.iter().copied())
    }
}

#[derive(Default)]
pub(super) struct Graphs {
    pub(super) gauges: SeriesByName,
    pub(super) counters: SeriesByName,
}

#[derive(Default)]
pub(super) struct SeriesByName(BTreeMap<String, Series>);

impl SeriesByName {
    /// Has `change` work on a series, which is added if it is new and there is memory for it.
    pub(super) fn update(
        &mut self,
        name: &str,
        budget: &Budget,
        describe: impl FnOnce() -> Description,
        change: impl FnOnce(&mut Series),
    ) {
        if let Some(series) = self.0.get_mut(name) {
            return change(series);
        }
        let description = describe();
        if budget.take(name.len() + description.category.len() + description.text.len() + 5 * SMALL_ALLOCATION).is_ok()
        {
            change(self.0.entry(name.to_owned()).or_insert(Series { description, level: None, points: Vec::new() }));
        }
    }
}

impl Graphs {
    /// Adds a record, if it is a point of a graph.
    pub(super) fn add(&mut self, profile: &Profile, record: &Record, budget: &Budget) {
        let Some(point) = Point::of_record(profile, record) else { return };
        let time = point.at.map_or(profile.clock().ns(record.time), |at| at.ns(profile.clock()));
        self.update(profile, &point, budget, |series| {
            budget.push(&mut series.points, (time, point.shown(point.value)))
        });
    }

    /// Lets each graph begin where the points before the profile have left it.
    pub(super) fn add_levels(&mut self, profile: &Profile, budget: &Budget) {
        for (point, level) in levels::at_start(profile, budget) {
            self.update(profile, &point, budget, |series| {
                let other_lanes = series.level.filter(|_| point.is_counter()).unwrap_or(0.0);
                series.level = Some(other_lanes + point.shown(level));
            });
        }
    }

    fn update(&mut self, profile: &Profile, point: &Point, budget: &Budget, change: impl FnOnce(&mut Series)) {
        if point.has_graph(profile) {
            let all = if point.is_counter() { &mut self.counters } else { &mut self.gauges };
            all.update(&point.name, budget, || point.describe(), change);
        }
    }

    pub(super) fn sort(&mut self, budget: &Budget) {
        for series in self.gauges.0.values_mut().chain(self.counters.0.values_mut()) {
            budget.sort_by_key(&mut series.points, |point| point.0);
        }
    }

    pub(super) fn write_gauges(&self, out: &mut Json, markers: &mut Markers, stacks: &mut Stacks, start: Ns) {
        for (number, (name, series)) in self.gauges.0.iter().enumerate() {
            let Description { category, text, format } = &series.description;
            let has_fractions = *format == "integer" && series.rows(start).any(|point| point.1.fract() != 0.0);
            let format = if has_fractions { "decimal" } else { format };
            let schema = format!("gauge#{number}");
            markers.schemas.add_ours(&json!({
                "name": schema, "description": text, "display": ["marker-table"],
                "fields": [{"key": "value", "label": "value", "format": format}],
                "tableLabel": "{marker.data.value}",
                "graphs": [{"key": "value", "type": "line-filled", "color": COLORS[number % COLORS.len()]}],
            }));
            let (name, category) = (stacks.frames.strings.index_of(name.as_str()), stacks.categories.index(category));
            for (time, value) in series.rows(start) {
                markers.row(out, name, category, When::At(time));
                out.object(|out| {
                    out.key("type").string(&schema);
                    if value.is_finite() {
                        out.key("value").float(value);
                    }
                });
            }
        }
    }

    /// The viewer ignores a counter's first row, so each opens with an empty one at `start`. It adds the others up, so
    /// the level is one of them. `levelAtStart` tells our own command that this one is no change within the profile.
    pub(super) fn write_counters(&self, out: &mut Json, pid: &str, start: Ns) {
        out.key("counters").array(self.counters.0.iter().enumerate(), |out, (number, (name, series))| {
            let Description { category, text, format } = &series.description;
            let (unit, rate) = if *format == "bytes" { ("bytes", "bytes-per-second") } else { ("number", "number") };
            let row = |source: &str, label: &str, unit: &str| json!({"type": "value", "source": source, "label": label, "format": {"unit": unit}});
            let first = (series.beginning(start), 0.0);
            let points = || std::iter::once(first).chain(series.rows(start).filter(|point| point.1.is_finite()));
            out.object(|out| {
                out.members(&json!({
                    "name": name, "category": category, "description": text,
                    "pid": pid, "mainThreadIndex": 0,
                    "display": {
                        "graphType": "line-accumulated", "unit": if unit == "bytes" { unit } else { "" }, "label": name,
                        "color": COLORS[(number + 1) % COLORS.len()], "markerSchemaLocation": null, "sortWeight": 50,
                        "tooltipRows": [row("accumulated", "Total", unit), row("rate", "Per second", rate)],
                    },
                }));
                if let Some(level) = series.level.filter(|level| level.is_finite()) {
                    out.key("levelAtStart").float(level);
                }
                out.key("samples").object(|out| {
                    out.key("time").array(points(), |out, point| out.time(point.0));
                    out.key("count").array(points(), |out, point| out.float(point.1));
                    out.key("length").integer(points().count());
                });
            });
        });
    }
}
