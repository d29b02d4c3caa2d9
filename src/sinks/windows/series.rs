//! Limits how many different labels a recording's samples have.
//!
//! A store makes a *series* of each pair of a thread and a span name, and refuses a tenant that has too many. Names
//! that are made at run time, or the paths of a router without patterns, could use them all up within seconds.

use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::profile::summary::{Labels, Summary};

const MOST_SERIES: usize = 128;
/// A series that has had no sample for this long makes way for another.
const LONGEST_DISUSE: Duration = Duration::from_secs(1800);
const OTHER: &str = "[other]";

/// When each series last had a sample. The keys have no trace ids.
#[derive(Default)]
pub(super) struct Series(FxHashMap<Labels, Instant>);

impl Series {
    /// Renames the labels of the rows for which there is no room.
    pub(super) fn limit(&mut self, piece: &mut Summary) {
        let (now, other) = (Instant::now(), Rc::<str>::from(OTHER));
        self.0.retain(|_, used| now - *used < LONGEST_DISUSE);
        let refused = Vec::from_iter(piece.rows.extract_if(|row, _| !self.admit(&row.labels, now)));
        for (mut row, amount) in refused {
            for label in [&mut row.labels.thread, &mut row.labels.span_name].into_iter().flatten() {
                *label = other.clone();
            }
            *piece.rows.entry(row).or_default() += amount;
        }
    }

    fn admit(&mut self, labels: &Labels, now: Instant) -> bool {
        let series = Labels { trace_id: None, ..labels.clone() };
        let has_room = self.0.len() < MOST_SERIES || self.0.contains_key(&series);
        if has_room {
            self.0.insert(series, now);
        }
        has_room
    }
}
