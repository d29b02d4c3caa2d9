//! Reads gauges, which are stored as markers, and counters.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::document::Counter;
use super::markers::StoredMarkers;
use super::{check_lengths, item, tracks};
use crate::buffer::budget::Budget;
use crate::profile::timeline::{Format, Graph, GraphKind, Points, Process, Role, Stacks, Track};

pub(super) fn read_gauges(
    markers: &StoredMarkers,
    tracks: &[Track],
    stacks: &Stacks,
    processes: &mut [Process],
    budget: &Budget,
) -> Result<()> {
    for track in tracks {
        let mut gauges: BTreeMap<String, Graph> = BTreeMap::new();
        markers.for_each(track.marker_key, |role| role == Role::GaugePoint, &mut |marker| {
            let time = marker.when.time();
            if !gauges.contains_key(marker.name) {
                let graph = Graph {
                    kind: GraphKind::Gauge,
                    name: marker.name.to_owned(),
                    category: stacks.categories()[marker.category as usize].name.clone(),
                    description: marker.marker_type.description.as_deref().unwrap_or_default().to_owned(),
                    format: Format::Decimal,
                    start: time,
                    level: None,
                    points: Points::default(),
                    stored_display: None,
                };
                gauges.insert(marker.name.to_owned(), graph);
            }
            let Some(gauge) = gauges.get_mut(marker.name) else { return };
            // A point whose value is not finite is stored without one.
            let field = marker.fields().next();
            gauge.format =
                field.map(|(field, _)| field.format).filter(|format| format.is_number()).unwrap_or(gauge.format);
            gauge.start = gauge.start.min(time);
            gauge.points.push(time, field.and_then(|(_, value)| value.as_f64()).unwrap_or(f64::NAN), budget);
        })?;
        processes[track.process as usize].graphs.extend(gauges.into_values());
    }
    Ok(())
}

pub(super) fn read_counters(
    counters: Vec<Counter>,
    tracks: &[Track],
    processes: &mut [Process],
    budget: &Budget,
) -> Result<()> {
    for (index, counter) in counters.into_iter().enumerate() {
        let place = || format!("counters[{index}]");
        let process = item("mainThreadIndex", tracks, counter.main_thread_index).with_context(place)?.process;
        processes[process as usize].graphs.push(read_counter(counter, budget).with_context(place)?);
    }
    Ok(())
}

fn read_counter(counter: Counter, budget: &Budget) -> Result<Graph> {
    let Counter { name, category, description, samples, display, level_at_start: level, .. } = counter;
    check_lengths("samples", samples.length, [samples.count.len()])?;
    let times = tracks::times("samples", &samples)?;
    // The viewer ignores the first row. The second is the level, if there is one.
    let mut points = Points::default();
    for (&time, &amount) in times.iter().zip(&samples.count).skip(1 + usize::from(level.is_some())) {
        points.push(time, amount, budget);
    }
    // Before version 62, the viewer went by the category.
    let unit = display.as_ref().and_then(|display| display.get("unit"));
    let is_bytes = unit.map_or(category == "Memory", |unit| unit == "bytes");
    Ok(Graph {
        kind: GraphKind::Counter,
        name,
        category,
        description,
        format: if is_bytes { Format::Bytes } else { Format::Decimal },
        start: times.iter().copied().min().unwrap_or(0),
        level,
        points,
        stored_display: display,
    })
}
