//! What a report says of windows alone: the time that they cover, and their sums of waits.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::cli::figures::duration;
use crate::cli::terminal::Page;
use crate::cli::windows::date;
use crate::formats::pprof::read::Sums;
use crate::profile::Ns;
use crate::profile::timeline::places::Place;
use crate::profile::timeline::{NO_STACK, StackId, Timeline, milliseconds};

#[derive(Serialize)]
pub struct Windows<'a> {
    count: usize,
    from: String,
    to: String,
    covered_ms: f64,
    lock_waits: Vec<Waits<'a>>,
    task_waits: Vec<Waits<'a>>,
}

/// All the waits at one place.
#[derive(Serialize)]
struct Waits<'a> {
    count: i64,
    total_ms: f64,
    #[serde(flatten)]
    place: Place<'a>,
}

pub fn summarize<'a>(timeline: &'a Timeline, sums: &Sums, limit: usize) -> Windows<'a> {
    let date = |time: Ns| date(((timeline.start_unix_ms * 1e6) as i64).saturating_add(time));
    Windows {
        count: sums.windows,
        from: date(timeline.range.0),
        to: date(timeline.range.1),
        covered_ms: milliseconds(sums.covered),
        lock_waits: by_place(timeline, &sums.lock_waits, limit),
        task_waits: by_place(timeline, &sums.task_waits, limit),
    }
}

fn by_place<'a>(timeline: &'a Timeline, waits: &FxHashMap<Option<StackId>, (i64, Ns)>, limit: usize) -> Vec<Waits<'a>> {
    let mut places = BTreeMap::new();
    for (stack, &(count, time)) in waits {
        let place = stack.and_then(|stack| Place::of(&timeline.stacks, stack)).unwrap_or(Place::named(NO_STACK));
        let sum = places.entry(place).or_insert(Waits { count: 0, total_ms: 0.0, place });
        (sum.count, sum.total_ms) = (sum.count.saturating_add(count), sum.total_ms + milliseconds(time));
    }
    let mut places = Vec::from_iter(places.into_values());
    places.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    places.truncate(limit);
    places
}

impl Windows<'_> {
    pub fn heading(&self) -> String {
        format!("windows: {}, {} to {}", self.count, self.from, self.to)
    }

    pub fn show_waits(&self, page: &mut Page) {
        for (heading, waits) in [("Waits for locks", &self.lock_waits), ("Waits of tasks", &self.task_waits)] {
            if !waits.is_empty() {
                page.heading(heading);
                let rows = waits.iter().map(|it| [duration(it.total_ms), it.count.to_string(), it.place.with_call()]);
                page.function_table(["total", "begun", "at"], rows);
            }
        }
    }
}
