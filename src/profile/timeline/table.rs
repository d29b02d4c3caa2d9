//! Gives each distinct value an index.
//!
//! A table that the budget will not let grow answers 0 for a new value. That is a valid index, so the current record
//! can be finished, and the work fails on the exhausted budget before anyone reads the result.

use std::hash::{BuildHasher, Hash};
use std::rc::Rc;

use rustc_hash::FxBuildHasher;

use crate::buffer::budget::{Budget, OutOfMemory};

/// The rows of a table, each once.
pub(crate) struct Table<T> {
    rows: Vec<T>,
    slots: Slots,
    budget: Rc<Budget>,
}

impl<T: Clone + Eq + Hash> Table<T> {
    pub(crate) fn new(budget: &Rc<Budget>) -> Self {
        Self { rows: Vec::new(), slots: Slots::new(), budget: budget.clone() }
    }

    #[inline]
    pub(crate) fn rows(&self) -> &[T] {
        &self.rows
    }

    pub(crate) fn find(&self, row: &T) -> Option<u32> {
        self.slots.find(hash_of(row), |index| self.rows[index] == *row)
    }

    /// Copies the row if it is new.
    #[inline]
    pub(crate) fn index_of(&mut self, row: &T) -> u32 {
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

/// Strings that lie end to end, as there may be one for each event.
pub(crate) struct StringList {
    text: String,
    /// Where each starts, and where the last ends.
    bounds: Vec<u32>,
}

impl Default for StringList {
    fn default() -> Self {
        Self { text: String::new(), bounds: vec![0] }
    }
}

impl StringList {
    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// The bytes of all the strings.
    pub(crate) fn text_len(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> &str {
        &self.text[self.bounds[index as usize] as usize..self.bounds[index as usize + 1] as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len() as u32).map(|index| self.get(index))
    }

    pub(crate) fn push(&mut self, text: &str, budget: &Budget) -> Result<(), OutOfMemory> {
        let end = u32::try_from(self.text.len() + text.len()).map_err(|_| budget.refuse())?;
        budget.reserve_text(&mut self.text, text.len())?;
        budget.reserve(&mut self.bounds, 1)?;
        self.text.push_str(text);
        self.bounds.push(end);
        Ok(())
    }
}

/// A table of strings.
pub(crate) struct Strings {
    list: StringList,
    slots: Slots,
    budget: Rc<Budget>,
}

impl Strings {
    pub(crate) fn new(budget: &Rc<Budget>) -> Self {
        Self { list: StringList::default(), slots: Slots::new(), budget: budget.clone() }
    }

    pub(crate) fn list(&self) -> &StringList {
        &self.list
    }

    /// It is empty if there was no memory for even the first string.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> &str {
        if self.list.len() == 0 { "" } else { self.list.get(index) }
    }

    #[inline]
    pub(crate) fn find(&self, text: &str) -> Option<u32> {
        self.slots.find(hash_of(text), |index| self.list.get(index as u32) == text)
    }

    #[inline]
    pub(crate) fn index_of(&mut self, text: &str) -> u32 {
        self.find(text).unwrap_or_else(|| self.add(text))
    }

    /// For a string that is not there yet.
    pub(crate) fn add(&mut self, text: &str) -> u32 {
        let Self { list, slots, budget } = self;
        let index = list.len();
        let has_room = slots.make_room(index, |index| hash_of(list.get(index as u32)), budget).is_some();
        if has_room && list.push(text, budget).is_ok() { slots.insert(hash_of(text), index) } else { 0 }
    }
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
        let budget = Rc::new(Budget::new());
        let (mut numbers, mut strings) = (Table::new(&budget), Strings::new(&budget));
        for index in (0..5000).chain(0..5000) {
            assert_eq!((numbers.index_of(&(index * 64)), strings.index_of(&format!("é{index}"))), (index, index));
        }
        assert_eq!((strings.list().len(), strings.get(0), strings.get(2)), (5000, "é0", "é2"));
    }

    #[test]
    fn without_memory_every_index_is_still_valid() {
        let budget = Rc::new(Budget::exhausted());
        let (mut numbers, mut strings) = (Table::new(&budget), Strings::new(&budget));
        assert_eq!([numbers.index_of(&7), numbers.index_of(&8), strings.index_of("a"), strings.index_of("b")], [0; 4]);
        assert_eq!((numbers.rows[0], strings.get(0)), (7, ""));
    }
}
