//! Lines and inlined functions from the DWARF of one binary.

use std::cell::{OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, FrameIter, Loader, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, ReaderOffset, SectionId, UnitOffset};

use super::elf::Elf;
use super::entries::{Entries, Reader, SourceName};
use super::search::Files;
use super::{names, path_from, units};

type Sections = gimli::Dwarf<Reader>;

pub(super) struct DwarfFrame {
    /// The mangled one, if there is one.
    pub name: Option<String>,
    /// Looked up only if `name` is in Rust's legacy mangling, which lacks generic arguments and the numbers of
    /// closures.
    pub source_name: Option<SourceName>,
    pub file: Option<String>,
    pub line: Option<u32>,
    entry: Option<UnitOffset>,
}

enum Index {
    /// It is compiled as part of `addr2line`, and so is fast even where this crate is not optimised. But it maps the file
    /// a second time, needs its path, and keeps quiet about split files that it cannot find.
    Loader(Box<Loader>),
    Context(Context<Reader>),
}

pub(super) struct Dwarf {
    index: Index,
    entries: OnceCell<Option<Entries>>,
    /// The `.dwp` files at hand. Each unit in them has an id, so one of another build does no harm.
    packages: Vec<DwarfPackage<Reader>>,
    /// The first `.dwo` file that was needed, and is neither in a package nor at its path.
    missing_unit: RefCell<Option<PathBuf>>,
    /// If some units are hidden: the same file with all of them, once a look-up has needed one of those.
    with_all_units: Option<OnceCell<Option<Box<Dwarf>>>>,
}

impl Dwarf {
    /// `expected` are the only addresses that will be looked up, in order, if those are known.
    pub fn open(files: &Files, expected: Option<&[u64]>) -> Option<Dwarf> {
        catch_unwind(AssertUnwindSafe(|| Self::try_open(files, expected))).ok().flatten()
    }

    fn try_open(files: &Files, expected: Option<&[u64]>) -> Option<Dwarf> {
        let (file, entries) = (files.with_dwarf()?, OnceCell::new());
        // Rust's units are few and refer to each other, so nothing is gained by hiding some.
        let expected = expected.filter(|_| !file.is_from_rustc() && !file.may_have_split_units());
        let wants_loader = cfg!(unoptimized) && expected.is_none();
        let loader = if wants_loader { open_loader(file, files.shared_dwarf().as_ref()) } else { None };
        let index = match loader {
            Some(loader) => Index::Loader(Box::new(loader)),
            None => {
                let mut sections = load_sections(files, |id| !is_about_variables(id))?;
                sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                if let Some(addresses) = expected {
                    units::hide_all_but(addresses, &mut sections).ok()?;
                }
                let sections = Arc::new(sections);
                entries.get_or_init(|| Some(Entries::new(sections.clone())));
                Index::Context(Context::from_arc_dwarf(sections).ok()?)
            }
        };
        let load_package =
            |package: &Elf| DwarfPackage::load(package.sections_of_dwarf(|id| id.dwo_name())?, empty()).ok();
        let packages = files.packages().iter().filter_map(load_package).collect();
        let with_all_units = expected.map(|_| OnceCell::new());
        Some(Dwarf { index, entries, packages, missing_unit: RefCell::default(), with_all_units })
    }

    pub fn missing_unit(&self) -> Option<PathBuf> {
        self.missing_unit.borrow().clone()
    }

    /// Outermost first. `None` if the DWARF is damaged.
    pub fn frames(&self, address: u64, files: &Files) -> Option<Vec<DwarfFrame>> {
        // The DWARF reader indexes and subtracts with numbers from the file.
        let frames = catch_unwind(AssertUnwindSafe(|| self.try_frames(address, files))).ok().flatten();
        // After link-time optimisation, or `dwz`, a function's name may be in a unit that is hidden.
        frames.or_else(|| {
            let whole = self.with_all_units.as_ref()?.get_or_init(|| Self::open(files, None).map(Box::new));
            whole.as_ref()?.frames(address, files)
        })
    }

    fn try_frames(&self, address: u64, files: &Files) -> Option<Vec<DwarfFrame>> {
        let mut frames = match &self.index {
            Index::Loader(loader) => collect(loader.find_frames(address).ok()?)?,
            Index::Context(context) => collect(self.finish(context.find_frames(address)).ok()?)?,
        };
        for frame in &mut frames {
            if let Some((name, entry)) = frame.name.as_deref().filter(|name| names::is_legacy(name)).zip(frame.entry) {
                frame.source_name = self.source_name(address, entry, name, files);
            }
        }
        Some(frames)
    }

    fn source_name(&self, address: u64, entry: UnitOffset, mangled: &str, files: &Files) -> Option<SourceName> {
        // The loader has the other sections already, and they may have to be inflated.
        let is_needed = |id| !is_about_variables(id) && id != SectionId::DebugRanges;
        let load = || Some(Entries::new(Arc::new(load_sections(files, is_needed)?)));
        let entries = self.entries.get_or_init(load).as_ref()?;
        match &self.index {
            Index::Loader(_) => {
                entries.units_at(address).find_map(|unit| entries.name(entries.refer(&unit), entry, mangled))
            }
            Index::Context(context) => entries.name(self.finish(context.find_dwarf_and_unit(address))?, entry, mangled),
        }
    }

    /// Brings a look-up the split units that it asks for.
    fn finish<L: LookupContinuation<Buf = Reader>>(&self, mut lookup: LookupResult<L>) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        }
    }

    fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Sections> {
        let packed = self.packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?);
        packed.or_else(|| {
            let parts = [&wanted.comp_dir, &wanted.path].into_iter().flatten();
            let path = PathBuf::from_iter(parts.map(|part| path_from(part.bytes())));
            let unit = load_unpacked(&path, wanted);
            if unit.is_none() {
                self.missing_unit.borrow_mut().get_or_insert(path);
            }
            unit
        })
    }
}

fn is_about_variables(section: SectionId) -> bool {
    matches!(section, SectionId::DebugLoc | SectionId::DebugLocLists)
}

fn open_loader(file: &Elf, shared: Option<&Elf>) -> Option<Loader> {
    if file.may_have_split_units() || !file.is_at_its_path() {
        return None;
    }
    let loader = Loader::new_with_sup(&file.path, shared.map(|shared| &shared.path)).ok()?;
    // The loader opened the path anew, and a build may have replaced the file just then.
    file.is_at_its_path().then_some(loader)
}

fn load_sections(files: &Files, is_needed: fn(SectionId) -> bool) -> Option<Sections> {
    let name = move |id: SectionId| is_needed(id).then(|| id.name());
    let mut sections = Sections::load(files.with_dwarf()?.sections_of_dwarf(name)?).ok()?;
    if let Some(shared) = files.shared_dwarf() {
        sections.load_sup(shared.sections_of_dwarf(name)?).ok()?;
    }
    Some(sections)
}

fn load_unpacked(path: &Path, wanted: &SplitDwarfLoad<Reader>) -> Option<Sections> {
    let mut sections = Sections::load(Elf::open(path).ok()?.sections_of_dwarf(|id| id.dwo_name())?).ok()?;
    let id = sections.unit(sections.units().next().ok()??).ok()?.dwo_id;
    sections.make_dwo(&wanted.parent);
    (id == Some(wanted.dwo_id)).then_some(sections)
}

fn empty() -> Reader {
    Reader::new(Vec::new().into(), gimli::LittleEndian)
}

fn collect(mut found: FrameIter<impl gimli::Reader>) -> Option<Vec<DwarfFrame>> {
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        frames.push(DwarfFrame {
            name: frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            source_name: None,
            file: frame.location.as_ref().and_then(|at| at.file).map(str::to_owned),
            line: frame.location.and_then(|at| at.line).filter(|&line| line != 0),
            entry: frame.dw_die_offset.map(|offset| UnitOffset(offset.0.into_u64() as usize)),
        });
    }
    frames.reverse();
    Some(frames)
}
