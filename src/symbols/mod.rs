//! Names, files and lines for code addresses.
//!
//! A wrong name is worse than none. Every file is checked against the id that was recorded, and an address that no
//! symbol covers stays an address.
#![forbid(unsafe_code)]

mod calls;
mod cost;
mod dwarf;
mod elf;
mod entries;
#[cfg(portable)]
pub(crate) mod loaded;
mod mini_debug_info;
mod names;
mod own;
pub(crate) mod perf_map;
mod search;
pub(crate) mod source_paths;
mod table;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod units;
mod warm;
mod warnings;

use std::cell::OnceCell;
use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::limits::Need;
use cost::Cost;
use dwarf::{Dwarf, DwarfFrame};
use elf::Elf;
#[cfg(feature = "open")]
pub(crate) use elf::open_regular;
use entries::SourceName;
pub(crate) use names::crates_in;
#[cfg(not(portable))]
pub(crate) use own::FindLoaded;
pub(crate) use own::OwnFile;
use search::Files;
use table::SymbolTable;
pub(crate) use warm::WarmSymbols;
use warnings::Gaps;
#[cfg(all(feature = "cli", not(portable)))]
pub(crate) use warnings::is_of_the_system;

/// Where distributions install split debug files.
const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// An executable or shared library, as it was when it was recorded.
#[derive(Clone, Debug)]
pub(crate) struct Binary {
    pub path: PathBuf,
    /// The GNU build id or, without one, a [fingerprint](crate::os::fingerprint).
    pub id: Vec<u8>,
    pub has_build_id: bool,
    /// More places to try, such as `/proc/PID/exe` for a binary that was replaced on disk.
    pub also_at: Vec<PathBuf>,
    /// If this process has made the recording.
    pub own: Option<OwnFile>,
}

impl Binary {
    pub fn new(path: PathBuf, id: Vec<u8>, has_build_id: bool) -> Binary {
        Binary { path, id, has_build_id, also_at: Vec::new(), own: None }
    }
}

/// A binary at the addresses where a process had loaded it.
#[derive(Clone)]
pub(crate) struct Module {
    /// The frames that lie in it.
    pub codes: Range<u64>,
    pub binary: Binary,
    pub is_main: bool,
}

/// What a binary is to a profile, which decides whether a lack is worth a warning.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub is_main_program: bool,
    /// Whether a good share of the CPU time was spent in it, and in those of its functions that have no names.
    pub is_busy: bool,
    pub is_busy_in_unnamed_code: bool,
}

/// What is at one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    /// The function that holds the instruction.
    pub symbol: NativeSymbol,
    /// Outermost first and never empty; all but the first are inlined.
    pub frames: Vec<SourceFrame>,
}

/// A function in the machine code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeSymbol {
    /// Demangled.
    pub name: String,
    /// Relative to the library.
    pub address: u32,
    /// In bytes.
    pub size: Option<u32>,
}

/// A function in the source, and the line that it is executing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// Demangled.
    pub function: String,
    /// As the compiler saw it.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<u32>,
}

/// The symbols of one module, wherever they come from.
pub(crate) trait Lookup {
    /// Says that only these addresses, which are in order, will be looked up. That can save much memory.
    fn expect_only(&mut self, _addresses: &[u32]) {}

    /// Does without lines and inlined functions, unless the library is written in Rust. Those of the C library alone
    /// can take 60 MiB, which is too much to hold for good.
    fn forgo_foreign_lines(&mut self) {}

    /// Frees the debug information that look-ups have parsed. Later ones parse what they need anew.
    fn forget_lines(&mut self) {}

    /// Has the symbols hold none of the program's descriptors, which it may close or run out of. Returns whether they
    /// do not.
    fn close_files(&mut self) -> bool {
        true
    }

    /// Asks for the memory that a look-up of `address` may take. A library gives up its lines rather than the profile.
    fn make_room(&mut self, address: u32, is_main_program: bool, budget: &Budget) -> Result<(), OutOfMemory>;

    /// As [`Symbols::lookup`].
    fn lookup(&self, address: u32) -> Option<Located>;

    /// As [`Symbols::warning`].
    fn warning(&self, is_main_program: bool) -> Option<String>;

    /// The bounds of the function at an address for which [`lookup`](Self::lookup) has no name.
    fn unnamed_function(&self, _address: u32) -> Option<Range<u32>> {
        None
    }

    /// The function that the call instruction which ends at `address` names, if it names one.
    fn function_called_at(&self, _address: u32) -> Option<NativeSymbol> {
        None
    }

    /// What the look-ups so far have lacked, beyond that warning.
    fn warnings_of_lookups(&self, _usage: Usage) -> Vec<String> {
        Vec::new()
    }
}

impl Lookup for Symbols {
    fn expect_only(&mut self, addresses: &[u32]) {
        let base = self.files.with_dwarf().map_or(0, Elf::base);
        self.expected = Some(addresses.iter().map(|&address| base.saturating_add(address.into())).collect());
    }

    fn forgo_foreign_lines(&mut self) {
        self.files.ignore_dwarf_unless(Elf::is_from_rustc);
    }

    fn forget_lines(&mut self) {
        (self.dwarf, self.functions_seen, self.lacks_room) = Default::default();
    }

    fn close_files(&mut self) -> bool {
        self.files.close().is_ok()
    }

    fn make_room(&mut self, address: u32, is_main_program: bool, budget: &Budget) -> Result<(), OutOfMemory> {
        if let Some(elf) = self.files.with_symbols().filter(|_| self.table.get().is_none()) {
            // The entries stay in the cache of reads too, and the table may get an index of its names.
            budget.take(4 * elf.symbol_table_size() + elf.symbol_names_size())?;
            // The decoder holds two more copies of what it unpacks, and so does the making of the table.
            budget.take(4 * elf.mini_debug_info_size())?;
        }
        let start = self.table().start_of(address);
        if start.is_none() && !std::mem::replace(&mut self.has_room_for_bounds, true) {
            budget.take(self.files.all().iter().map(Elf::unwind_tables_size).sum())?;
        }
        // A function lies in one unit, so only its first address can have one parsed.
        let function = start.unwrap_or(address);
        budget.reserve_entry(&mut self.functions_seen)?;
        if self.functions_seen.insert(function, ()).is_some() || self.files.with_dwarf().is_none() || self.lacks_room {
            return Ok(());
        }
        let cost = *self.dwarf_cost.get_or_init(|| self.files.dwarf_cost());
        let is_open = self.dwarf.get().is_some();
        let opening = Need { heap: cost.opening.heap.saturating_add(cost.unit), ..cost.opening };
        // The C library's DWARF alone can take 60 MiB, so as much again must be left for the rest of the export.
        let is_affordable = || match is_open {
            true => budget.has_room_for(cost.unit),
            false => budget.has_room(Need { heap: opening.heap.saturating_mul(2), ..opening }),
        };
        if !is_main_program && !is_affordable() {
            (self.dwarf, self.lacks_room) = (OnceCell::from(None), true);
            return Ok(());
        }
        if is_open { budget.take(cost.unit) } else { budget.renew(opening) }
    }

    fn lookup(&self, address: u32) -> Option<Located> {
        self.lookup(address)
    }

    fn warning(&self, is_main_program: bool) -> Option<String> {
        self.warning(is_main_program)
    }

    fn unnamed_function(&self, address: u32) -> Option<Range<u32>> {
        self.files.all().iter().find_map(|elf| elf.function_around(address))
    }

    fn function_called_at(&self, address: u32) -> Option<NativeSymbol> {
        let target = self.files.all().iter().find_map(|elf| calls::target(elf, address))?;
        self.table().covering(target).filter(|symbol| symbol.address == target)
    }

    fn warnings_of_lookups(&self, usage: Usage) -> Vec<String> {
        self.warnings_of_lookups(usage)
    }
}

/// The symbols of one ELF binary.
pub(crate) struct Symbols {
    path: PathBuf,
    files: Files,
    /// These two are read by the first look-up: a system library's DWARF is large and compressed.
    table: OnceCell<SymbolTable>,
    dwarf: OnceCell<Option<Dwarf>>,
    dwarf_cost: OnceCell<Cost>,
    /// The addresses that will be looked up, as the DWARF has them, if they are known.
    expected: Option<Vec<u64>>,
    /// The addresses of the functions that room has been made for.
    functions_seen: FxHashMap<u32, ()>,
    /// Whether the DWARF has been given up to save memory.
    lacks_room: bool,
    /// Whether the budget has been asked for the unwind tables.
    has_room_for_bounds: bool,
    gaps: Gaps,
}

impl Symbols {
    /// Finds the binary and its debug files. What could not be found is told by [`Symbols::warning`].
    pub fn load(binary: &Binary) -> Symbols {
        Self::load_with_debug_dir(binary, Path::new(SYSTEM_DEBUG_DIR))
    }

    fn load_with_debug_dir(binary: &Binary, debug_dir: &Path) -> Symbols {
        let files = Files::find(binary, debug_dir);
        let (table, dwarf, dwarf_cost, functions_seen, lacks_room, has_room_for_bounds, gaps) = Default::default();
        let (path, expected) = (binary.path.clone(), None);
        Symbols {
            path,
            files,
            table,
            dwarf,
            dwarf_cost,
            expected,
            functions_seen,
            lacks_room,
            has_room_for_bounds,
            gaps,
        }
    }

    fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| self.files.with_symbols().map(Elf::symbols).unwrap_or_default())
    }

    /// Looks up an address relative to the first `PT_LOAD`. For a caller's frame, pass the return address minus 1.
    pub fn lookup(&self, address: u32) -> Option<Located> {
        let dwarf = self.dwarf_frames(address);
        let outermost = dwarf.first().filter(|outermost| outermost.name.is_some());
        let from_dwarf = || Some(NativeSymbol { name: inlined_name(outermost?), address, size: None });
        let Some(symbol) = self.table().covering(address).or_else(from_dwarf) else {
            self.gaps.has_unnamed_code.set(true);
            return None;
        };
        let function = self.outermost_name(address, &symbol, &dwarf);

        let mut frames = Vec::from_iter(dwarf.into_iter().map(|frame| SourceFrame {
            function: inlined_name(&frame),
            file: frame.file,
            line: frame.line,
        }));
        match frames.first_mut() {
            Some(outermost) => outermost.function = function,
            None => frames.push(SourceFrame { function, file: None, line: None }),
        }
        Some(Located { symbol, frames })
    }

    /// Also notes what a Rust function's DWARF lacks.
    fn outermost_name(&self, address: u32, symbol: &NativeSymbol, dwarf: &[DwarfFrame]) -> String {
        // Of functions that were merged into one, DWARF names the one that its lines belong to.
        if let Some(name) = dwarf.first().and_then(demangled_name) {
            return name;
        }
        let mangled = self.table().mangled_name(address).unwrap_or_default();
        // The compiler's own shims, such as those of the allocator, never have lines.
        if !names::is_rust(mangled) || symbol.name.starts_with("__rustc::") {
            return symbol.name.clone();
        }
        if dwarf.is_empty() && !self.gaps.has_damage.get() && warnings::could_have_lines(&symbol.name) {
            self.gaps.without_lines.get_or_init(|| symbol.name.clone());
        }
        if dwarf.len() > 1 {
            self.gaps.without_paths.get_or_init(|| symbol.name.clone());
        }
        let Some((path, hash)) = names::split_legacy(mangled) else { return symbol.name.clone() };
        // With `debug = "line-tables-only"`, DWARF has the generic arguments of a function that has inlined code.
        let source = dwarf.first().and_then(|outermost| outermost.name.clone());
        let completed =
            source.map(|name| names::with_instance(&symbol.name, &SourceName { name, ..Default::default() }));
        let is_vague = completed.as_ref().is_none_or(|name| name.contains(names::ANY_CLOSURE));
        let name = completed.unwrap_or_else(|| symbol.name.clone());
        if is_vague && self.table().has_several(path) { format!("{name}::<#{}>", &hash[..8]) } else { name }
    }

    /// Outermost first.
    fn dwarf_frames(&self, address: u32) -> Vec<DwarfFrame> {
        let Some(file) = self.files.with_dwarf().filter(|_| !self.lacks_room) else { return Vec::new() };
        let dwarf = self.dwarf.get_or_init(|| Dwarf::open(&self.files, self.expected.as_deref())).as_ref();
        let frames = dwarf.and_then(|dwarf| dwarf.frames(file.base().checked_add(address.into())?, &self.files));
        self.gaps.has_damage.set(self.gaps.has_damage.get() || frames.is_none());
        frames.unwrap_or_default()
    }

    /// Says why names or lines are missing, as far as the files' headers tell.
    pub fn warning(&self, is_main_program: bool) -> Option<String> {
        warnings::about_files(&self.path, &self.files, is_main_program)
    }
}

/// `None` if DWARF has no mangled name for it.
fn demangled_name(frame: &DwarfFrame) -> Option<String> {
    let path = names::demangle(frame.name.as_deref()?)?;
    Some(match &frame.source_name {
        Some(source) => names::with_instance(&path, source),
        None => path,
    })
}

/// The best name that DWARF alone gives.
fn inlined_name(frame: &DwarfFrame) -> String {
    let plain = || frame.name.as_deref().map_or_else(|| "[inlined]".to_owned(), names::without_path);
    demangled_name(frame).unwrap_or_else(plain)
}

#[cfg(feature = "cli")]
impl Binary {
    /// Whether the file at `path` is this build, stripped or not, or its debug file.
    pub fn is_at(&self, path: &Path) -> std::io::Result<bool> {
        Ok(Elf::open(path)?.is_build_of(self))
    }

    /// Whether the file at `path` is of this build, and has more symbols than a stripped one.
    pub fn has_symbols_at(&self, path: &Path) -> bool {
        Elf::open(path).is_ok_and(|elf| elf.is_build_of(self) && (elf.has_symtab() || elf.has_dwarf()))
    }

    /// Whether it is the kernel's code in each process, which has no file.
    pub fn is_vdso(&self) -> bool {
        search::is_vdso(&self.path)
    }
}

#[cfg(feature = "cli")]
impl Symbols {
    /// Whether its files have names for the functions that it does not export.
    pub fn has_private_names(&self) -> bool {
        self.files.with_dwarf().is_some() || self.files.with_symbols().is_some_and(Elf::has_private_names)
    }

    /// The build id of the file into which `dwz` moved part of its DWARF, if that file is missing.
    pub fn id_of_missing_shared_dwarf(&self) -> Option<&[u8]> {
        self.files.missing_shared_dwarf()?;
        self.files.with_dwarf()?.debug_alt_link().map(|(_, id)| id)
    }
}

#[cfg(feature = "open")]
impl Symbols {
    /// Up to `size` bytes of machine code; fewer at the end of a segment.
    pub fn code(&self, address: u32, size: u32) -> Option<&[u8]> {
        self.files.all().iter().find_map(|elf| elf.code(address, size))
    }

    /// The ELF number of its instruction set.
    pub fn machine(&self) -> Option<u16> {
        self.files.all().iter().find_map(|elf| elf.machine())
    }

    /// The function that contains `address`, from the symbol table alone.
    pub fn symbol(&self, address: u32) -> Option<NativeSymbol> {
        self.table().covering(address)
    }
}

/// [`Symbols::warning`] for the running executable.
#[cfg(portable)]
pub(crate) fn main_program_warning() -> Option<String> {
    loaded::build_advice(&std::env::current_exe().ok()?)
}

/// [`Symbols::warning`] for the running executable. Reads headers only.
#[cfg(not(portable))]
pub(crate) fn main_program_warning() -> Option<String> {
    let elf = Elf::open(Path::new("/proc/self/exe")).ok()?;
    let path =
        path_from(crate::os::file_view::without_deleted(std::env::current_exe().ok()?.as_os_str().as_encoded_bytes()));
    let binary = Binary::new(path, elf.build_id().unwrap_or_default().to_vec(), elf.build_id().is_some());
    warnings::about_files(&binary.path, &Files::around(vec![elf], &binary, Path::new(SYSTEM_DEBUG_DIR)), true)
}

/// A path from the bytes that a Linux process or an ELF file has for it.
pub(crate) fn path_from(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// The id as the viewer and symbol servers spell it: a little-endian GUID and an age of 0.
pub(crate) fn breakpad_id(id: &[u8]) -> String {
    let mut guid = [0; 16];
    guid.iter_mut().zip(id).for_each(|(to, from)| *to = *from);
    for field in [0..4, 4..6, 6..8] {
        guid[field].reverse();
    }
    code_id(&guid).to_uppercase() + "0"
}

/// The whole id in lower-case hex.
pub(crate) fn code_id(id: &[u8]) -> String {
    id.iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// The bytes of an id, as far as it is hex.
pub(crate) fn from_hex(hex: &str) -> Vec<u8> {
    hex.as_bytes().chunks_exact(2).map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}
