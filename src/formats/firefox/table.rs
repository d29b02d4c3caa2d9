//! Gives each distinct value an index.
//!
//! A table that the budget will not let grow answers 0 for a new value. That is a valid index, so the current record
//! can be finished, and the export fails before anyone reads the result.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::buffer::budget::Budget;

/// The rows of a table, each once.
pub(super) struct Table<'a, T> {
    pub(super) rows: Vec<T>,
    slots: Slots,
    budget: &'a Budget,
}

impl<'a, T: Clone + Eq + Hash> Table<'a, T> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        Self { rows: Vec::new(), slots: Slots::new(), budget }
    }

    #[inline]
    pub(super) fn index(&mut self, row: T) -> u32 {
        self.index_of(&row)
    }

    /// Copies the row if it is new.
    #[inline]
    pub(super) fn index_of(&mut self, row: &T) -> u32 {
        let hash = hash_of(row);
        self.slots.find(hash, |index| self.rows[index] == *row).unwrap_or_else(|| self.add(hash, row))
    }

    fn add(&mut self, hash: u32, row: &T) -> u32 {
        let Self { rows, slots, budget } = self;
        let index = rows.len();
        let has_room =
            budget.reserve(rows, 1).is_ok() && slots.make_room(index, |index| hash_of(&rows[index]), budget).is_some();
        if !has_room && index != 0 {
            return 0;
        }
        rows.push(row.clone());
        slots.insert(hash, index)
    }
}

/// A table of strings, which lie end to end: there may be one for each event.
pub(super) struct Strings<'a> {
    bytes: Vec<u8>,
    /// Where each starts, and where the last ends.
    bounds: Vec<u32>,
    slots: Slots,
    budget: &'a Budget,
}

impl<'a> Strings<'a> {
    pub(super) fn new(budget: &'a Budget) -> Self {
        Self { bytes: Vec::new(), bounds: vec![0], slots: Slots::new(), budget }
    }

    pub(super) fn get(&self, index: u32) -> &str {
        str::from_utf8(bytes_at(&self.bytes, &self.bounds, index as usize)).unwrap_or_default()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.bounds.len() as u32 - 1).map(|index| self.get(index))
    }

    #[inline]
    pub(super) fn index_of(&mut self, text: &str) -> u32 {
        let (text, hash) = (text.as_bytes(), hash_of(text.as_bytes()));
        let found = self.slots.find(hash, |index| bytes_at(&self.bytes, &self.bounds, index) == text);
        found.unwrap_or_else(|| self.add(hash, text))
    }

    fn add(&mut self, hash: u32, text: &[u8]) -> u32 {
        let Self { bytes, bounds, slots, budget } = self;
        let index = bounds.len() - 1;
        let Ok(end) = u32::try_from(bytes.len() + text.len()) else {
            budget.refuse();
            return 0;
        };
        let has_room = budget.reserve(bytes, text.len()).is_ok()
            && budget.reserve(bounds, 1).is_ok()
            && slots.make_room(index, |index| hash_of(bytes_at(bytes, bounds, index)), budget).is_some();
        if !has_room && index != 0 {
            return 0;
        }
        bytes.extend_from_slice(text);
        bounds.push(end);
        slots.insert(hash, index)
    }
}

#[inline]
fn bytes_at<'a>(bytes: &'a [u8], bounds: &[u32], index: usize) -> &'a [u8] {
    &bytes[bounds[index] as usize..bounds[index + 1] as usize]
}

#[inline]
fn hash_of(value: &(impl Hash + ?Sized)) -> u32 {
    // Linear probing needs better mixed bits than Fx gives for neighbouring numbers.
    (FxBuildHasher.hash_one(value).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// A hash table of row indexes, with linear probing. It takes a fraction of the memory of a map with the rows as keys.
///
/// The number of slots is a power of two, and an empty one is 0. In the others, the low bits that can number a slot
/// hold the index plus 1, and the high bits those of the row's hash, which spares most comparisons of rows.
struct Slots(Vec<u32>);

impl Slots {
    fn new() -> Self {
        Self(vec![0; 16])
    }

    #[inline]
    fn mask(&self) -> u32 {
        (self.0.len() - 1) as u32
    }

    #[inline]
    fn find(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> Option<u32> {
        let (mask, mut place) = (self.mask(), hash);
        loop {
            let slot = self.0[(place & mask) as usize];
            let index = (slot & mask).checked_sub(1)?;
            if (slot ^ hash) & !mask == 0 && is_wanted(index as usize) {
                return Some(index);
            }
            place = place.wrapping_add(1);
        }
    }

    fn insert(&mut self, hash: u32, index: usize) -> u32 {
        let (mask, mut place) = (self.mask(), hash);
        while self.0[(place & mask) as usize] != 0 {
            place = place.wrapping_add(1);
        }
        self.0[(place & mask) as usize] = hash & !mask | (index as u32 + 1);
        index as u32
    }

    /// Makes room for one more than `rows`, keeping an eighth of the slots empty.
    fn make_room(&mut self, rows: usize, hash_of_row: impl Fn(usize) -> u32, budget: &Budget) -> Option<()> {
        if rows < self.0.len() / 8 * 7 {
            return Some(());
        }
        let Ok(len) = u32::try_from(2 * self.0.len()) else {
            budget.refuse();
            return None;
        };
        let mut larger = Vec::new();
        budget.grow(&mut larger, len as usize).ok()?;
        larger.resize(len as usize, 0);
        self.0 = larger;
        for index in 0..rows {
            self.insert(hash_of_row(index), index);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_keeps_its_index_as_a_table_grows() {
        let budget = Budget::new();
        let (mut numbers, mut strings) = (Table::new(&budget), Strings::new(&budget));
        for index in (0..5000).chain(0..5000) {
            assert_eq!((numbers.index(index * 64), strings.index_of(&format!("é{index}"))), (index, index));
        }
        assert_eq!((strings.iter().count(), strings.get(0), strings.get(2)), (5000, "é0", "é2"));
    }

    #[test]
    fn without_memory_every_index_is_still_valid() {
        let budget = Budget::exhausted();
        let (mut numbers, mut strings) = (Table::new(&budget), Strings::new(&budget));
        assert_eq!([numbers.index(7), numbers.index(8), strings.index_of("a"), strings.index_of("b")], [0; 4]);
        assert_eq!((numbers.rows[0], strings.get(0)), (7, "a"));
    }
}
