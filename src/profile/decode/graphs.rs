//! Gauges and counters: one graph for each name in the process.

use std::collections::BTreeMap;

use super::levels;
use super::points::Point;
use crate::buffer::budget::{Budget, SMALL_ALLOCATION};
use crate::profile::records::Record;
use crate::profile::timeline::{Format, Graph, GraphKind, Points};
use crate::profile::{Ns, Profile};

/// How a graph is presented. That is decided by its first point.
pub(super) struct Description {
    pub(super) category: String,
    pub(super) text: String,
    pub(super) format: Format,
}

/// A graph in the making.
pub(super) struct Series {
    description: Description,
    /// Where the graph stood when the profile begins, if it is older than that.
    pub(super) level: Option<f64>,
    points: Points,
    first_time: Ns,
}

impl Series {
    #[inline]
    pub(super) fn push(&mut self, time: Ns, value: f64, budget: &Budget) {
        self.first_time = self.first_time.min(time);
        self.points.push(time, value, budget);
    }
}

#[derive(Default)]
pub(super) struct Graphs {
    gauges: BTreeMap<String, Series>,
    counters: BTreeMap<String, Series>,
}

impl Graphs {
    /// Fails if the graph is new and there is no memory for it.
    pub(super) fn find_or_add(
        &mut self,
        kind: GraphKind,
        name: &str,
        describe: impl FnOnce() -> Description,
        budget: &Budget,
    ) -> Option<&mut Series> {
        let all = if kind == GraphKind::Counter { &mut self.counters } else { &mut self.gauges };
        if !all.contains_key(name) {
            let description = describe();
            budget
                .take(name.len() + description.category.len() + description.text.len() + 5 * SMALL_ALLOCATION)
                .ok()?;
            let series = Series { description, level: None, points: Points::default(), first_time: Ns::MAX };
            all.insert(name.to_owned(), series);
        }
        all.get_mut(name)
    }

    /// Adds a record, if it is a point of a graph.
    pub(super) fn add(&mut self, profile: &Profile, record: &Record, budget: &Budget) {
        let Some(point) = Point::of_record(profile, record) else { return };
        let time = point.at.map_or(profile.clock().ns(record.time), |at| at.ns(profile.clock()));
        if let Some(series) = self.series_of(profile, &point, budget) {
            series.push(profile.shown(time), point.shown(point.value), budget);
        }
    }

    /// Lets each graph begin where the points before the profile have left it.
    pub(super) fn add_levels(&mut self, profile: &Profile, budget: &Budget) {
        for (point, level) in levels::at_start(profile, budget) {
            if let Some(series) = self.series_of(profile, &point, budget) {
                let other_lanes = series.level.filter(|_| point.is_counter()).unwrap_or(0.0);
                series.level = Some(other_lanes + point.shown(level));
            }
        }
    }

    fn series_of(&mut self, profile: &Profile, point: &Point, budget: &Budget) -> Option<&mut Series> {
        if !point.has_graph(profile) {
            return None;
        }
        let kind = if point.is_counter() { GraphKind::Counter } else { GraphKind::Gauge };
        self.find_or_add(kind, &point.name, || point.describe(), budget)
    }

    pub(super) fn finish(self, profile: &Profile) -> Vec<Graph> {
        let gauges = self.gauges.into_iter().map(|named| (GraphKind::Gauge, named));
        let counters = self.counters.into_iter().map(|named| (GraphKind::Counter, named));
        let graphs = gauges.chain(counters).map(|(kind, (name, series))| {
            let Series { description: Description { category, text, mut format }, level, points, first_time } = series;
            let has_fractions = || points.iter().map(|point| point.1).chain(level).any(|value| value.fract() != 0.0);
            if kind == GraphKind::Gauge && format == Format::Integer && has_fractions() {
                format = Format::Decimal;
            }
            // An `at:` may put a point before the profile's start.
            let start = first_time.min(profile.shown(profile.index().start));
            Graph { kind, name, category, description: text, format, start, level, points, stored_display: None }
        });
        graphs.collect()
    }
}
