//! Estimates of the memory that `addr2line` takes, which allocates without asking.
//!
//! Opening a file maps it, inflates its compressed sections and indexes its units. The first look-up in a unit then
//! parses that unit's lines and functions, and keeps them.

use super::elf::Elf;
use crate::buffer::budget::SMALL_ALLOCATION;
use crate::buffer::limits::Need;

/// A row of a line table takes about 4 bytes in the file and 24 in a vector, which grows by doubling.
const LINE_FACTOR: usize = 12;
/// Parsed functions take less than their entries, but are in vectors that double too.
const INFO_FACTOR: usize = 2;
/// An attribute of an abbreviation takes 2 bytes in the file and 16 in memory, where all units have theirs at once.
const ABBREVIATION_FACTOR: usize = 16;
/// In bytes, for a small unit of C.
const ABBREVIATIONS_OF_A_UNIT: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub(super) opening: Need,
    /// Of the largest unit, as there is no telling which one an address lies in.
    pub(super) unit: usize,
}

impl Cost {
    /// For the file with the line tables, and those that are opened along with it.
    pub(super) fn of<'a>(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        let (mut opening, mut unit) = (Need::heap(0), 0usize);
        for elf in files {
            let add = |total: &mut usize, bytes: usize, factor: usize| {
                *total = total.saturating_add(bytes.saturating_mul(factor));
            };
            // An unoptimised build maps it once for `addr2line`, and once for the names of generic functions.
            add(&mut opening.mapped, elf.file_size(), if cfg!(unoptimized) { 2 } else { 1 });
            add(&mut opening.heap, elf.symbol_table_size(), 3);
            let inflations = if elf.is_from_rustc() { 2 } else { 1 };
            for section in elf.debug_sections() {
                add(&mut opening.heap, section.size, if section.is_compressed { inflations } else { 0 });
                match section.name {
                    b"abbrev" => {
                        add(&mut opening.heap, section.size, ABBREVIATION_FACTOR);
                        // Compressed units cannot be counted, but each has abbreviations of its own.
                        let units = if section.is_compressed { section.size / ABBREVIATIONS_OF_A_UNIT } else { 0 };
                        add(&mut opening.heap, units, 2 * SMALL_ALLOCATION);
                        add(&mut opening.mapped, units, 8 * SMALL_ALLOCATION);
                    }
                    b"aranges" => add(&mut opening.heap, section.size, 7),
                    b"info" => add(&mut unit, elf.units(&section).1, INFO_FACTOR),
                    b"line" => {
                        let (count, largest) = elf.units(&section);
                        add(&mut opening.heap, count, 2 * SMALL_ALLOCATION);
                        add(&mut opening.mapped, count, 8 * SMALL_ALLOCATION);
                        add(&mut unit, largest, LINE_FACTOR);
                    }
                    _ => {}
                }
            }
        }
        Self { opening, unit }
    }
}
