//! Names for code that is loaded in this process, from the `backtrace` crate, which reads Mach-O and PDB files.
//!
//! Recordings of the portable back end list no modules, so they are exported by the process that made them.

use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use super::warnings::cargo_advice;
use super::{Binary, Located, Lookup, Module, NativeSymbol, SourceFrame, names};
use crate::buffer::budget::{Budget, OutOfMemory};

/// What the system's loader knows.
#[derive(Clone, Copy)]
pub(crate) struct Loader {
    pub(crate) program_start: u64,
    /// Where the file that holds an address is loaded, and its path.
    pub(crate) file_at: fn(u64) -> Option<(u64, PathBuf)>,
}

impl Loader {
    /// Its codes are only known to reach `code`.
    pub(crate) fn module_of(self, code: u64) -> Option<Module> {
        let (start, path) = (self.file_at)(code).filter(|(start, _)| code.wrapping_sub(*start) <= u32::MAX.into())?;
        let binary = Binary::new(path, Vec::new(), false);
        Some(Module { codes: start..code + 1, binary, is_main: start == self.program_start })
    }
}

/// The symbols of one loaded file.
pub(crate) struct Loaded {
    path: PathBuf,
    start: u64,
    /// Whether the budget has been asked for the reading of the file.
    has_room: bool,
}

impl Loaded {
    pub(crate) fn new(module: &Module) -> Self {
        Self { path: module.binary.path.clone(), start: module.codes.start, has_room: false }
    }

    /// What `backtrace` takes to read the file cannot be known, so its size serves as an estimate.
    fn cost(&self) -> usize {
        self.path.metadata().map_or(0, |file| file.len() as usize)
    }
}

impl Lookup for Loaded {
    fn make_room(&mut self, _address: u32, _is_main_program: bool, budget: &Budget) -> Result<(), OutOfMemory> {
        if !self.has_room {
            budget.take(self.cost())?;
            self.has_room = true;
        }
        Ok(())
    }

    fn lookup(&self, address: u32) -> Option<Located> {
        // `backtrace` misplaces the symbols of macOS's own libraries.
        if cfg!(target_os = "macos") && ["/usr/lib", "/System"].iter().any(|folder| self.path.starts_with(folder)) {
            return None;
        }
        let mut frames = frames_at(self.start + u64::from(address));
        // The one symbol that a stripped Mach-O program keeps, and so the nearest to all of its code.
        frames.retain(|frame| frame.function != "__mh_execute_header");
        // Where the function starts is not told.
        Some(Located { symbol: NativeSymbol { name: frames.first()?.function.clone(), address, size: None }, frames })
    }

    fn warning(&self, is_main_program: bool) -> Option<String> {
        // The advice comes of a look-up, and is not worth running out of memory for.
        if is_main_program && Budget::new().has_room_for(self.cost()) { build_advice(&self.path) } else { None }
    }
}

/// Judges by the profiler's own code.
pub(super) fn build_advice(program: &Path) -> Option<String> {
    // Not its first byte, which Wine does not find.
    let frames = frames_at(frames_at as *const () as u64 + 4);
    // The name of an exported neighbour stands in for one that was stripped.
    let has_names = frames.iter().any(|frame| frame.function.contains("frames_at"));
    frames.iter().all(|frame| frame.line.is_none()).then(|| cargo_advice(program, has_names))
}

/// Outermost first.
fn frames_at(code: u64) -> Vec<SourceFrame> {
    let resolve = || {
        let mut frames = Vec::new();
        // It takes a return address.
        backtrace::resolve((code + 1) as *mut _, |symbol| {
            frames.extend(symbol.name().map(|name| SourceFrame {
                function: names::readable(&String::from_utf8_lossy(name.as_bytes())),
                file: symbol.filename().map(Path::to_string_lossy).map(String::from),
                line: symbol.lineno().filter(|&line| line != 0),
            }));
        });
        frames.reverse();
        frames
    };
    catch_unwind(resolve).unwrap_or_default()
}
