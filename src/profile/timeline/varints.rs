//! Long sequences of numbers, in a byte or two each.

use crate::buffer::budget::Budget;
use crate::buffer::wire::{Reader, Writer};

/// Signed numbers. Those near zero take the least room, so callers store differences.
#[derive(Default)]
pub(crate) struct Varints(Vec<u8>);

impl Varints {
    /// Leaves the number out if the budget refuses the room.
    #[inline]
    pub fn push(&mut self, number: i64, budget: &Budget) {
        const ROOM: [u8; 10] = [0; _];
        let len = self.0.len();
        if self.0.capacity() - len < ROOM.len() && budget.grow(&mut self.0, ROOM.len()).is_err() {
            return;
        }
        self.0.extend_from_slice(&ROOM);
        let mut out = Writer::new(&mut self.0[len..]);
        out.zigzag(number);
        let end = len + out.len();
        self.0.truncate(end);
    }

    pub fn iter(&self) -> Numbers<'_> {
        Numbers(Reader(&self.0))
    }
}

pub(crate) struct Numbers<'a>(Reader<'a>);

impl Iterator for Numbers<'_> {
    type Item = i64;

    #[inline(always)]
    fn next(&mut self) -> Option<i64> {
        self.0.zigzag()
    }
}

/// Numbers that each lie near the one before, such as times.
#[derive(Default)]
pub(crate) struct Steps {
    differences: Varints,
    last: i64,
}

impl Steps {
    #[inline]
    pub fn push(&mut self, number: i64, budget: &Budget) {
        self.differences.push(number.wrapping_sub(self.last), budget);
        self.last = number;
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        self.differences.iter().scan(0_i64, |number, difference| {
            *number = number.wrapping_add(difference);
            Some(*number)
        })
    }
}

/// Numbers that tend to repeat. Each run of one number is stored with its length.
#[derive(Default)]
pub(crate) struct Runs {
    numbers: Steps,
    lengths: Varints,
    /// The run that is still growing.
    last: (u32, usize),
}

impl Runs {
    #[inline]
    pub fn push(&mut self, number: u32, budget: &Budget) {
        if number != self.last.0 {
            self.numbers.push(self.last.0.into(), budget);
            self.lengths.push(self.last.1 as i64, budget);
            self.last = (number, 0);
        }
        self.last.1 += 1;
    }

    /// Each number, and how often it is repeated. The first run may be empty.
    pub fn runs(&self) -> impl Iterator<Item = (u32, usize)> {
        let finished = self.numbers.iter().zip(self.lengths.iter());
        finished.map(|(number, length)| (number as u32, length as usize)).chain([self.last])
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.runs().flat_map(|(number, length)| std::iter::repeat_n(number, length))
    }
}
