//! Gauges and counters.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::varints::Varints;
use super::{Format, JsonObject};
use crate::buffer::budget::Budget;
use crate::profile::Ns;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GraphKind {
    /// Each point is the value itself.
    Gauge,
    /// Each point is an amount to add.
    Counter,
}

pub(crate) struct Graph {
    pub kind: GraphKind,
    pub name: String,
    pub category: String,
    pub description: String,
    pub format: Format,
    /// No point is earlier.
    pub start: Ns,
    /// Where the graph stood at its start, if it is older than the timeline.
    pub level: Option<f64>,
    pub points: Points,
    /// How the file that it was read from draws it.
    pub stored_display: Option<JsonObject>,
}

impl Graph {
    /// The level, if there is one, and then the points.
    pub fn level_and_points(&self) -> impl Iterator<Item = (Ns, f64)> {
        self.level.map(|level| (self.start, level)).into_iter().chain(self.points.iter())
    }
}

/// Takes points in any order, and gives them back in order of time.
///
/// They are sorted in small batches and packed into runs, each of which is in order. Reading merges the runs.
#[derive(Default)]
pub(crate) struct Points {
    runs: Vec<Run>,
    batch: Vec<(Ns, f64)>,
}

impl Points {
    const BATCH: usize = 256;

    #[inline]
    pub fn push(&mut self, time: Ns, value: f64, budget: &Budget) {
        budget.push(&mut self.batch, (time, value));
        if self.batch.len() == Self::BATCH {
            self.pack_batch(budget);
        }
    }

    fn pack_batch(&mut self, budget: &Budget) {
        self.batch.sort_by_key(|point| point.0);
        if self.runs.last().is_none_or(|run| run.last_time > self.batch[0].0) {
            budget.push(&mut self.runs, Run::default());
        }
        if let Some(run) = self.runs.last_mut() {
            self.batch.iter().for_each(|&(time, value)| run.push(time, value, budget));
        }
        self.batch.clear();
    }

    /// Points of the same time keep the order in which they came.
    pub fn iter(&self) -> impl Iterator<Item = (Ns, f64)> {
        let mut batch = self.batch.clone();
        batch.sort_by_key(|point| point.0);
        let mut runs: Vec<Box<dyn Iterator<Item = (Ns, f64)>>> = Vec::new();
        for run in &self.runs {
            runs.push(Box::new(run.iter()));
        }
        runs.push(Box::new(batch.into_iter()));

        // The next point of each run. The value is kept as bits, since floats have no order.
        let head = |run: usize, (time, value): (Ns, f64)| Reverse((time, run, value.to_bits()));
        let firsts = runs.iter_mut().enumerate().filter_map(|(number, run)| Some(head(number, run.next()?)));
        let mut heads = BinaryHeap::from_iter(firsts);
        std::iter::from_fn(move || {
            let mut earliest = heads.peek_mut()?;
            let Reverse((time, run, bits)) = *earliest;
            match runs[run].next() {
                Some(next) => *earliest = head(run, next),
                None => drop(PeekMut::pop(earliest)),
            }
            Some((time, f64::from_bits(bits)))
        })
    }
}

/// A point is its step in time, and then twice its step from the last whole value. Any other value is a 1 and its bits.
#[derive(Default)]
struct Run {
    numbers: Varints,
    last_time: Ns,
    last_whole_value: i64,
}

impl Run {
    fn push(&mut self, time: Ns, value: f64, budget: &Budget) {
        self.numbers.push(time - std::mem::replace(&mut self.last_time, time), budget);
        let whole = value as i64;
        if (whole as f64).to_bits() == value.to_bits() && whole.unsigned_abs() <= 1 << 53 {
            self.numbers.push(2 * (whole - std::mem::replace(&mut self.last_whole_value, whole)), budget);
        } else {
            self.numbers.push(1, budget);
            self.numbers.push(value.to_bits() as i64, budget);
        }
    }

    fn iter(&self) -> impl Iterator<Item = (Ns, f64)> {
        let (mut numbers, mut time, mut whole) = (self.numbers.iter(), 0, 0);
        std::iter::from_fn(move || {
            time += numbers.next()?;
            let step = numbers.next()?;
            if step == 1 {
                return Some((time, f64::from_bits(numbers.next()? as u64)));
            }
            whole += step / 2;
            Some((time, whole as f64))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_come_back_exact_and_in_order() {
        let values = [0.0, -0.0, 0.1, -7.0, 1e300, 9_007_199_254_740_992.0, f64::NAN, f64::NEG_INFINITY, 42.0];
        let (mut points, mut expected, budget) = (Points::default(), Vec::new(), Budget::new());
        for (row, value) in (0..2000).zip(values.into_iter().cycle()) {
            let time = row * 7919 % 500 - 100;
            points.push(time, value, &budget);
            expected.push((time, value.to_bits()));
        }
        expected.sort_by_key(|point| point.0);
        assert_eq!(Vec::from_iter(points.iter().map(|(time, value)| (time, value.to_bits()))), expected);
    }
}
