//! What the DWARF entry of a Rust function knows beyond its mangled name, which is all that `addr2line` gives.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, DebugAranges, DebugInfoOffset, DwoId, Reader as _, Section, UnitOffset};
use rustc_hash::FxHashMap;

use crate::os::shared_bytes::SharedBytes;

pub(super) type Reader = gimli::EndianReader<gimli::LittleEndian, SharedBytes>;
type Unit = gimli::Unit<Reader>;
type UnitRef<'a> = gimli::UnitRef<'a, Reader>;

/// An inlined call refers to a definition, and that to a declaration. More steps are damage, and may be a loop.
const MAX_REFERENCES: usize = 4;

#[derive(Debug, Default)]
pub(super) struct SourceName {
    /// Such as `encode<app::Fast>` or `{closure#1}`.
    pub name: String,
    /// The closures and `async` bodies that it is defined in, outermost first.
    pub outer_closures: Vec<String>,
}

/// A closure that has other items inside it: the offsets of their entries, and its name.
type Scope = (Range<usize>, String);
/// A unit's id, if it is a split one, and its offset.
type UnitKey = (Option<DwoId>, usize);

pub(super) struct Entries {
    sections: Arc<gimli::Dwarf<Reader>>,
    /// In order of their starts, with the offset of the unit that each belongs to.
    addresses: OnceCell<Vec<(Range<u64>, usize)>>,
    /// The offsets of all units, in order.
    offsets: OnceCell<Vec<usize>>,
    units: RefCell<FxHashMap<usize, Option<Rc<Unit>>>>,
    scopes: RefCell<FxHashMap<UnitKey, Vec<Scope>>>,
}

impl Entries {
    pub fn new(sections: Arc<gimli::Dwarf<Reader>>) -> Self {
        let (addresses, offsets, units, scopes) = Default::default();
        Self { sections, addresses, offsets, units, scopes }
    }

    /// There are several where the linker has folded functions into one.
    pub fn units_at(&self, address: u64) -> impl Iterator<Item = Rc<Unit>> {
        let addresses = self.addresses.get_or_init(|| self.read_addresses());
        let before = &addresses[..addresses.partition_point(|(range, _)| range.start <= address)];
        before
            .iter()
            .rev()
            .take_while(move |(range, _)| range.contains(&address))
            .filter_map(|(_, unit)| self.unit(*unit))
    }

    fn read_addresses(&self) -> Vec<(Range<u64>, usize)> {
        let section = DebugAranges::new(self.sections.debug_aranges.reader().bytes(), gimli::LittleEndian);
        let (mut addresses, mut headers) = (Vec::new(), section.headers());
        while let Ok(Some(header)) = headers.next() {
            // The linker leaves the address 0 for code that it has dropped.
            let ranges = header.entries().flatten().map(|entry| entry.range()).filter(|range| range.begin != 0);
            addresses.extend(ranges.map(|range| (range.begin..range.end, header.debug_info_offset().0)));
        }
        addresses.retain(|(range, _)| !range.is_empty());
        addresses.sort_unstable_by_key(|(range, _)| range.start);
        addresses
    }

    fn unit(&self, offset: usize) -> Option<Rc<Unit>> {
        let parse = || self.sections.unit(self.sections.unit_header(DebugInfoOffset(offset)).ok()?).ok().map(Rc::new);
        self.units.borrow_mut().entry(offset).or_insert_with(parse).clone()
    }

    fn unit_around(&self, entry: DebugInfoOffset) -> Option<Rc<Unit>> {
        let read = || self.sections.units().map_while(Result::ok).map(|header| header.offset().0).collect();
        let offsets: &Vec<_> = self.offsets.get_or_init(read);
        self.unit(*offsets[..offsets.partition_point(|&start| start <= entry.0)].last()?)
    }

    pub fn refer<'a>(&'a self, unit: &'a Unit) -> UnitRef<'a> {
        unit.unit_ref(&self.sections)
    }

    /// The name at `entry`, provided that its mangled name is this one.
    pub fn name(&self, unit: UnitRef, entry: UnitOffset, mangled: &str) -> Option<SourceName> {
        self.follow(unit, entry, mangled, MAX_REFERENCES)
    }

    fn follow(&self, unit: UnitRef, offset: UnitOffset, mangled: &str, steps: usize) -> Option<SourceName> {
        let entry = unit.entry(offset).ok()?;
        let text = |attribute| unit.attr_string(entry.attr_value(attribute)?).ok();
        if let Some(linkage_name) = text(gimli::DW_AT_linkage_name) {
            if linkage_name.bytes() != mangled.as_bytes() {
                return None;
            }
            if let Some(name) = text(gimli::DW_AT_name) {
                let name = name.to_string_lossy().ok()?.into_owned();
                let is_nested = mangled.matches("$u7b$$u7b$closure").count() > usize::from(name.starts_with('{'));
                let outer_closures = if is_nested { self.closures_around(unit, offset) } else { Vec::new() };
                return Some(SourceName { name, outer_closures });
            }
        }
        let steps = steps.checked_sub(1)?;
        match entry.attr_value(gimli::DW_AT_abstract_origin).or_else(|| entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(offset) => self.follow(unit, offset, mangled, steps),
            AttributeValue::DebugInfoRef(offset) => {
                let unit = self.unit_around(offset)?;
                self.follow(self.refer(&unit), offset.to_unit_offset(&unit.header)?, mangled, steps)
            }
            _ => None,
        }
    }

    fn closures_around(&self, unit: UnitRef, entry: UnitOffset) -> Vec<String> {
        let mut scopes = self.scopes.borrow_mut();
        let scopes = scopes.entry((unit.dwo_id, unit.header.offset().0));
        let scopes = scopes.or_insert_with(|| read_scopes(unit).unwrap_or_default());
        scopes.iter().filter(|(entries, _)| entries.contains(&entry.0)).map(|(_, name)| name.clone()).collect()
    }
}

/// Outer ones come first. An entry does not point to its parent, so this reads the whole unit.
fn read_scopes(unit: UnitRef) -> gimli::Result<Vec<Scope>> {
    let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<(isize, usize)>::new());
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        while let Some((_, scope)) = open.pop_if(|(its_depth, _)| *its_depth >= depth) {
            scopes[scope].0.end = offset.0;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        if abbreviation.tag() == gimli::DW_TAG_namespace
            && let Some(name) = unit.entry(offset)?.attr_value(gimli::DW_AT_name)
        {
            let name = unit.attr_string(name)?;
            if [&b"{closure"[..], b"{async_", b"{coroutine", b"{gen_"].iter().any(|kind| name.starts_with(kind)) {
                open.push((depth, scopes.len()));
                scopes.push((offset.0..usize::MAX, name.to_string_lossy()?.into_owned()));
            }
        }
    }
    Ok(scopes)
}
