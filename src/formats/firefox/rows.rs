//! The columns of a marker table other than `data`, kept in a few bytes a row until that one has been streamed.

use super::json::Json;
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Reader, Writer};
use crate::profile::Ns;

#[derive(Clone, Copy)]
pub(super) enum When {
    At(Ns),
    Between(Ns, Ns),
    Unfinished(Ns),
}

impl When {
    #[inline]
    pub(super) fn start(self) -> Ns {
        let (Self::At(start) | Self::Between(start, _) | Self::Unfinished(start)) = self;
        start
    }
}

/// Varints. A row adds fewer bytes here than to the JSON, so the checks that the writer makes cover spare capacity.
#[derive(Default)]
struct Log(Vec<u8>);

impl Log {
    #[inline]
    fn push(&mut self, number: i64, budget: &Budget) {
        let mut bytes = [0; 10];
        if self.0.capacity() - self.0.len() < bytes.len() && budget.grow(&mut self.0, bytes.len()).is_err() {
            return;
        }
        let mut out = Writer::new(&mut bytes);
        out.zigzag(number);
        let end = self.0.len() + out.len();
        self.0.extend_from_slice(&bytes);
        self.0.truncate(end);
    }

    fn numbers(&self) -> impl Iterator<Item = i64> {
        let mut from = Reader(&self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || from.zigzag(),
        )
    }
}

/// A column in which a value tends to repeat: each value, and how often.
#[derive(Default)]
struct Runs {
    log: Log,
    last: (u32, i64),
}

impl Runs {
    #[inline]
    fn push(&mut self, value: u32, budget: &Budget) {
        if value != self.last.0 {
            self.log.push(self.last.0.into(), budget);
            self.log.push(self.last.1, budget);
            self.last = (value, 0);
        }
        self.last.1 += 1;
    }

    fn write(&self, out: &mut Json) {
        let mut numbers = self.log.numbers();
        let runs = std::iter::from_fn(|| Some((numbers.next()? as u32, numbers.next()?))).chain([self.last]);
        out.raw("[");
        runs.for_each(|(value, count)| out.repeat(itoa::Buffer::new().format(value), count as usize));
        out.raw("]");
    }
}

#[derive(Default)]
pub(super) struct Rows {
    len: usize,
    names: Runs,
    categories: Runs,
    phases: Runs,
    /// Each from the last.
    starts: Log,
    last_start: Ns,
    /// -1 for no end.
    durations: Log,
}

impl Rows {
    #[inline]
    pub(super) fn push(&mut self, name: u32, category: u32, when: When, budget: &Budget) {
        let (phase, duration) = match when {
            When::At(_) => (0, -1),
            When::Between(start, end) => (1, (end - start).max(0)),
            When::Unfinished(_) => (2, -1),
        };
        self.len += 1;
        self.names.push(name, budget);
        self.categories.push(category, budget);
        self.phases.push(phase, budget);
        self.starts.push(when.start() - std::mem::replace(&mut self.last_start, when.start()), budget);
        self.durations.push(duration, budget);
    }

    pub(super) fn write(&self, out: &mut Json) {
        self.names.write(out.key("name"));
        self.categories.write(out.key("category"));
        self.phases.write(out.key("phase"));
        let starts = || {
            self.starts.numbers().scan(0, |start, step| {
                *start += step;
                Some(*start)
            })
        };
        out.key("startTime").array(starts(), Json::time);
        out.key("endTime").array(starts().zip(self.durations.numbers()), |out, (start, duration)| match duration {
            -1 => out.raw("null"),
            _ => out.time(start + duration),
        });
        out.key("length").integer(self.len);
    }
}
