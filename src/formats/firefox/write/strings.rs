//! The file's `stringArray`, in bounded memory.
//!
//! Each marker may bring a string of its own, as its name or its flow, and the array comes after all the markers. So
//! only the first strings are kept. Later ones pass through a small table that is emptied when it is full, and one
//! that comes again after that gets a second index, which is harmless. If any have passed through, the markers are read
//! once more to write the array.

use std::io;
use std::rc::Rc;

use super::json::Json;
use crate::buffer::budget::Budget;
use crate::profile::timeline::table::Strings;
use crate::profile::timeline::{Format, Marker, Value};

/// A table of strings, and the index that each has in the file.
struct Part {
    strings: Strings,
    indexes: Vec<u32>,
}

impl Part {
    fn new(budget: &Rc<Budget>) -> Self {
        Self { strings: Strings::new(budget), indexes: Vec::new() }
    }

    #[inline]
    fn find(&self, text: &str) -> Option<u32> {
        self.indexes.get(self.strings.find(text)? as usize).copied()
    }

    fn is_full(&self) -> bool {
        self.indexes.len() >= 1 << 16 || self.strings.list().text_len() >= 2 << 20
    }
}

pub(super) struct StringArray {
    kept: Part,
    passing: Part,
    /// The last literal name, and its index. The next marker is likely to have the same.
    last_literal: Option<(String, u32)>,
    len: u32,
    /// How many strings the markers have brought. Those after them are all kept.
    from_markers: u32,
    budget: Rc<Budget>,
}

impl StringArray {
    pub(super) fn new(budget: &Rc<Budget>) -> Self {
        Self {
            kept: Part::new(budget),
            passing: Part::new(budget),
            last_literal: None,
            len: 0,
            from_markers: 0,
            budget: budget.clone(),
        }
    }

    /// Gives `on_index` the index of the marker's name, and then that of each value that [`is_indexed`].
    #[inline]
    pub(super) fn add_marker(&mut self, marker: &Marker, mut on_index: impl FnMut(u32), mut on_new: impl FnMut(&str)) {
        on_index(match marker.marker_type.has_literal_name {
            true => self.index_of_literal(marker.name, &mut on_new),
            false => self.index_of(marker.name, false, &mut on_new),
        });
        for (_, value) in marker.fields().filter(|(field, value)| is_indexed(field.format, value)) {
            match value {
                Value::Flow(id) => {
                    let digits = hexadecimal(*id);
                    on_index(self.index_of(str::from_utf8(&digits).unwrap_or_default(), false, &mut on_new));
                }
                Value::Text(text) => on_index(self.index_of(text, false, &mut on_new)),
                _ => {}
            }
        }
        self.from_markers = self.len;
    }

    /// A literal name is always kept, as the viewer gathers a graph's points by the index of their name.
    #[inline]
    fn index_of_literal(&mut self, name: &str, on_new: &mut impl FnMut(&str)) -> u32 {
        if let Some((_, index)) = self.last_literal.as_ref().filter(|(last, _)| last == name) {
            return *index;
        }
        let index = self.index_of(name, true, on_new);
        let last = self.last_literal.get_or_insert_default();
        name.clone_into(&mut last.0);
        last.1 = index;
        index
    }

    /// For the strings of the tables, which come after all the markers.
    pub(super) fn add_lasting(&mut self, text: &str) -> u32 {
        self.index_of(text, true, &mut |_| ())
    }

    #[inline]
    fn index_of(&mut self, text: &str, must_keep: bool, on_new: &mut impl FnMut(&str)) -> u32 {
        if let Some(index) = self.kept.find(text) {
            return index;
        }
        let part = if must_keep || !self.kept.is_full() {
            &mut self.kept
        } else if let Some(index) = self.passing.find(text) {
            return index;
        } else {
            if self.passing.is_full() {
                self.passing = Part::new(&self.budget);
            }
            &mut self.passing
        };
        part.strings.add(text);
        self.budget.push(&mut part.indexes, self.len);
        on_new(text);
        self.len += 1;
        self.len - 1
    }

    /// `replay` must add the same markers again, in the same order, to the array that it is given.
    pub(super) fn write(
        self,
        out: &mut Json,
        replay: impl FnOnce(&mut Self, &mut dyn FnMut(&str)) -> io::Result<()>,
    ) -> io::Result<()> {
        out.key("stringArray").raw("[");
        let mut write = |text: &str| {
            out.next();
            out.string(text);
        };
        let Self { kept, passing, from_markers, budget, .. } = self;
        let replayed = if passing.indexes.is_empty() { 0 } else { from_markers };
        drop(passing);
        if replayed != 0 {
            replay(&mut Self::new(&budget), &mut write)?;
        }
        let rest = kept.strings.list().iter().zip(&kept.indexes).filter(|(_, index)| **index >= replayed);
        rest.for_each(|(text, _)| write(text));
        out.raw("]");
        Ok(())
    }
}

/// Whether a value is written as an index into the strings.
#[inline]
pub(super) fn is_indexed(format: Format, value: &Value) -> bool {
    matches!(format, Format::RepeatedText | Format::Flow | Format::EndOfFlow)
        && matches!(value, Value::Flow(_) | Value::Text(_))
}

/// The width is fixed, since the viewer's search matches parts of a text.
fn hexadecimal(number: u64) -> [u8; 16] {
    std::array::from_fn(|place| b"0123456789abcdef"[(number >> (60 - 4 * place) & 15) as usize])
}
