//! The columns of a marker table other than `data`, kept in a few bytes a row until that one has been streamed.

use super::json::Json;
use crate::buffer::budget::Budget;
use crate::profile::timeline::When;
use crate::profile::timeline::varints::{Runs, Steps, Varints};

const INSTANT: u32 = 0;
const INTERVAL: u32 = 1;
const START: u32 = 2;
const END: u32 = 3;

#[derive(Default)]
pub(super) struct Columns {
    len: usize,
    names: Runs,
    categories: Runs,
    phases: Runs,
    times: Steps,
    /// One for each row that is an interval.
    durations: Varints,
}

impl Columns {
    #[inline]
    pub(super) fn push(&mut self, name: u32, category: u32, when: When, budget: &Budget) {
        let phase = match when {
            When::At(_) => INSTANT,
            When::Between(start, end) => {
                self.durations.push((end - start).max(0), budget);
                INTERVAL
            }
            When::Began(_) => START,
            When::Ended(_) => END,
        };
        self.len += 1;
        self.names.push(name, budget);
        self.categories.push(category, budget);
        self.phases.push(phase, budget);
        self.times.push(when.time(), budget);
    }

    pub(super) fn write(&self, out: &mut Json) {
        for (key, column) in [("name", &self.names), ("category", &self.categories), ("phase", &self.phases)] {
            out.key(key).raw("[");
            column.runs().for_each(|(number, count)| out.repeat(itoa::Buffer::new().format(number), count));
            out.raw("]");
        }
        let rows = || self.phases.iter().zip(self.times.iter());
        out.key("startTime").array(rows(), |out, (phase, time)| out.optional_time((phase != END).then_some(time)));
        let mut durations = self.durations.iter();
        out.key("endTime").array(rows(), |out, (phase, time)| match phase {
            INTERVAL => out.time(time + durations.next().unwrap_or(0)),
            END => out.time(time),
            _ => out.raw("null"),
        });
        out.key("length").integer(self.len);
    }
}
