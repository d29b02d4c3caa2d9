//! Keeps `addr2line` from indexing the units of DWARF in which no address will be looked up.
//!
//! It parses the abbreviations and file names of every unit as it opens a file, which for the C library's thousands of
//! units takes 50 MiB. It passes over a unit that it cannot parse, so the unwanted ones are given no abbreviations.

use std::sync::Arc;

use gimli::{Abbreviations, Dwarf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries::Reader;

/// Hides each unit that is known to hold none of `addresses`, which are in order. It fails if the DWARF is damaged.
pub(super) fn hide_all_but(addresses: &[u64], sections: &mut Dwarf<Reader>) -> gimli::Result<()> {
    // Whether each unit that lists its code is wanted, by its offset.
    let mut listed: FxHashMap<usize, bool> = FxHashMap::default();
    let mut is_placed = vec![false; addresses.len()];
    let mut lists = sections.debug_aranges.headers();
    while let Some(list) = lists.next()? {
        let is_wanted = listed.entry(list.debug_info_offset().0).or_default();
        for range in list.entries().flatten().map(|entry| entry.range()) {
            let [first, end] = [range.begin, range.end].map(|bound| addresses.partition_point(|&one| one < bound));
            *is_wanted |= first < end;
            is_placed[first..end.max(first)].fill(true);
        }
    }
    // A unit that lists no code may still have some.
    let wants_unlisted = is_placed.contains(&false);

    // Units can share their abbreviations.
    let (mut wanted, mut unwanted) = (FxHashSet::default(), Vec::new());
    let mut units = sections.units();
    while let Some(unit) = units.next()? {
        if listed.get(&unit.offset().0).copied().unwrap_or(wants_unlisted) {
            wanted.insert(unit.debug_abbrev_offset());
        } else {
            unwanted.push(unit.debug_abbrev_offset());
        }
    }
    let none = Arc::new(Abbreviations::default());
    for offset in unwanted.into_iter().filter(|offset| !wanted.contains(offset)) {
        sections.abbreviations_cache.set::<Reader>(offset, none.clone());
    }
    Ok(())
}
