//! The table of markers, and `report --slowest`, `--where`, `--group-by` and `--sort-by`.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::some_of;
use crate::analysis::markers::{self, Filter, Statistics};
use crate::analysis::slowest::{self, SlowMarker, Slowest, fields_of, spell};
use crate::cli::figures::{duration, with_unit};
use crate::cli::terminal::{Page, Show, cut_to};
use crate::profile::timeline::names::without_generic_arguments;
use crate::profile::timeline::{Marker, Timeline};

#[derive(Serialize)]
pub struct Markers<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    grouped_by: Option<&'a str>,
    markers: Vec<Statistics>,
    omitted_markers: usize,
}

impl<'a> Markers<'a> {
    pub fn new(mut markers: Vec<Statistics>, grouped_by: Option<&'a str>, limit: usize) -> Self {
        Self { grouped_by, omitted_markers: cut_to(&mut markers, limit), markers }
    }
}

pub fn tabulate<'a>(
    timeline: &Timeline,
    filter: &Filter,
    group_by: Option<&'a str>,
    limit: usize,
) -> Result<Markers<'a>> {
    let markers = markers::statistics(timeline, filter, group_by)?;
    if markers.is_empty() {
        check_name_and_keys(timeline, filter, group_by)?;
    }
    Ok(Markers::new(markers, group_by, limit))
}

pub fn list<'a>(
    timeline: &'a Timeline,
    (name, filter): (&'a str, &Filter),
    sort_by: Option<&'a str>,
    limit: usize,
) -> Result<Slowest<'a>> {
    let slowest = slowest::list(timeline, (name, filter), sort_by, limit)?;
    // The markers that lack the field come last.
    if slowest.markers.first().is_none_or(|first| sort_by.is_some_and(|key| !first.formats.contains_key(key))) {
        check_name_and_keys(timeline, filter, sort_by)?;
    }
    Ok(slowest)
}

/// Nothing was found. That is an answer, unless the name or a key is one that no marker has.
fn check_name_and_keys(timeline: &Timeline, filter: &Filter, other_key: Option<&str>) -> Result<()> {
    let (mut keys, mut is_any_named) = (BTreeSet::new(), false);
    for track in &timeline.tracks {
        let note_keys = |marker: &Marker| keys.extend(fields_of(marker).into_iter().map(|(key, _)| key));
        Filter { name: filter.name, ..Filter::ALL }
            .for_each(timeline, track, note_keys, |(), _| is_any_named = true)?;
    }
    if !is_any_named {
        let all = markers::statistics(timeline, &Filter::ALL, None)?;
        let names = some_of(&Vec::from_iter(all.iter().map(|one| one.name.as_str())));
        match filter.name.filter(|_| !all.is_empty()) {
            Some(name) => bail!("no marker is named {name}; there are {names}"),
            None => bail!("the profile has no markers"),
        }
    }
    for key in filter.conditions.iter().map(|condition| condition.key.as_str()).chain(other_key) {
        ensure!(!keys.is_empty(), "no such marker has the field {key}, or any other");
        let known = some_of(&Vec::from_iter(keys.iter().map(String::as_str)));
        ensure!(keys.contains(key), "no such marker has the field {key}; there are {known}");
    }
    Ok(())
}

impl Markers<'_> {
    pub fn is_empty(&self) -> bool {
        self.markers.is_empty() && self.omitted_markers == 0
    }

    fn row(&self, marker: &Statistics) -> [String; 6] {
        let times = [marker.total_ms, marker.p50_ms, marker.p99_ms, marker.max_ms];
        let [total, p50, p99, max] = times.map(|ms| ms.map_or("-".into(), duration));
        let mut name = marker.name.clone();
        if let Some((key, value)) = self.grouped_by.zip(marker.value.as_ref()) {
            name += &format!(" {key}={value}");
        }
        if marker.unfinished != 0 {
            name += &format!(" ({} unfinished)", marker.unfinished);
        }
        [marker.count.to_string(), total, p50, p99, max, name]
    }
}

impl Show for Markers<'_> {
    fn show(&self, page: &mut Page) {
        if self.is_empty() {
            return page.heading("No marker matches.");
        }
        page.heading(self.grouped_by.map_or("Markers".to_owned(), |key| format!("Markers by {key}")));
        page.table(["count", "total", "p50", "p99", "max", "name"], self.markers.iter().map(|marker| self.row(marker)));
        page.omitted(self.omitted_markers);
    }
}

impl Show for Slowest<'_> {
    fn show(&self, page: &mut Page) {
        let Slowest { name, count, markers, .. } = self;
        match self.sorted_by {
            _ if *count == 0 => return page.line(format_args!("No marker named {name} matches.")),
            Some(key) => {
                page.line(format_args!("The first {} of {count} markers named {name}, by {key}", markers.len()))
            }
            None => page.line(format_args!("The slowest {} of {count} markers named {name}", markers.len())),
        }
        let is_full = page.is_full();
        let rows = markers.iter().map(|row| {
            let start = format!("{:.6} s", row.start_ms / 1e3);
            [duration(row.duration_ms), start, row.thread.clone(), details(row, is_full)]
        });
        page.table(["duration", "start", "thread", "fields"], rows);
    }
}

fn details(marker: &SlowMarker, is_full: bool) -> String {
    let mut details = Vec::from_iter(marker.fields.iter().map(|(key, value)| {
        let figure = value.as_f64().and_then(|number| with_unit(number, *marker.formats.get(key)?));
        let is_one_word = |text: &String| !text.is_empty() && !text.contains([' ', '"']);
        let text = figure.or_else(|| Some(spell(value)).filter(is_one_word)).unwrap_or_else(|| value.to_string());
        format!("{key}={text}")
    }));
    let function = if is_full {
        marker.stack.first().map(|&leaf| leaf.into())
    } else {
        marker.function.map(without_generic_arguments)
    };
    details.extend(function.map(|function| format!("in {function}")));
    details.extend(marker.unfinished.then(|| "(unfinished)".into()));
    details.join(" ")
}
