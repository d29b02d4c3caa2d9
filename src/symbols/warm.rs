//! Symbols that are kept from one export to the next, for a recording that is summed up again and again.
//!
//! To open a program's debug information takes longer than all the rest of a window, and so do its look-ups. So both
//! the open libraries and their answers are kept. Rare addresses keep coming for days, so what has not been needed
//! lately is forgotten now and then. That keeps the memory flat.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::perf_map::PerfMap;
use super::{Located, Lookup, Module, NativeSymbol, Usage};
use crate::buffer::budget::{Budget, OutOfMemory};

/// A library is tidied this often.
const TIDY_EVERY: Duration = Duration::from_secs(180);
/// A library that no stack has run through for this long is closed.
const LONGEST_DISUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct WarmSymbols {
    /// By the path and the id of each library.
    libraries: FxHashMap<(PathBuf, Vec<u8>), WarmLibrary>,
    /// Whether libraries that are not written in Rust keep their lines too.
    has_all_lines: bool,
    perf_map: PerfMap,
}

struct WarmLibrary {
    symbols: Box<dyn Lookup>,
    answers: RefCell<FxHashMap<u32, Answer>>,
    warning: OnceCell<Option<String>>,
    last_used: Instant,
    last_tidied: Instant,
}

struct Answer {
    located: Option<Located>,
    /// Whether it has been asked for since the library was last tidied.
    is_used: bool,
}

impl WarmSymbols {
    /// For a process that holds them only for a short while.
    #[cfg(feature = "cli")]
    pub fn with_all_lines() -> Self {
        Self { has_all_lines: true, ..Self::default() }
    }

    /// The symbols of `module`, which `load` gives if they are not here yet.
    pub fn of(&mut self, module: &Module, load: impl FnOnce() -> Box<dyn Lookup>) -> &mut dyn Lookup {
        let library =
            self.libraries.entry((module.binary.path.clone(), module.binary.id.clone())).or_insert_with(|| {
                let mut symbols = load();
                if !module.is_main && !self.has_all_lines {
                    symbols.forgo_foreign_lines();
                }
                let (answers, warning, now) = (RefCell::default(), OnceCell::new(), Instant::now());
                WarmLibrary { symbols, answers, warning, last_used: now, last_tidied: now }
            });
        library.last_used = Instant::now();
        library
    }

    /// What has been read of the process's perf map.
    pub fn perf_map(&mut self) -> &mut PerfMap {
        &mut self.perf_map
    }

    /// Lets go of what must not, or need not, be held until the next export.
    pub fn rest(&mut self) {
        self.libraries
            .retain(|_, library| library.last_used.elapsed() < LONGEST_DISUSE && library.symbols.close_files());
        for library in self.libraries.values_mut().filter(|library| library.last_tidied.elapsed() >= TIDY_EVERY) {
            library.answers.get_mut().retain(|_, answer| std::mem::take(&mut answer.is_used));
            library.symbols.forget_lines();
            library.last_tidied = Instant::now();
        }
    }
}

/// `expect_only` is not passed on, since later exports will ask for other addresses.
impl Lookup for WarmLibrary {
    fn make_room(&mut self, address: u32, is_main_program: bool, budget: &Budget) -> Result<(), OutOfMemory> {
        if self.answers.get_mut().contains_key(&address) {
            return Ok(());
        }
        budget.reserve_entry(self.answers.get_mut())?;
        self.symbols.make_room(address, is_main_program, budget)
    }

    fn lookup(&self, address: u32) -> Option<Located> {
        let mut answers = self.answers.borrow_mut();
        let answer =
            answers.entry(address).or_insert_with(|| Answer { located: self.symbols.lookup(address), is_used: true });
        answer.is_used = true;
        answer.located.clone()
    }

    fn warning(&self, is_main_program: bool) -> Option<String> {
        self.warning.get_or_init(|| self.symbols.warning(is_main_program)).clone()
    }

    fn unnamed_function(&self, address: u32) -> Option<Range<u32>> {
        self.symbols.unnamed_function(address)
    }

    fn function_called_at(&self, address: u32) -> Option<NativeSymbol> {
        self.symbols.function_called_at(address)
    }

    fn warnings_of_lookups(&self, usage: Usage) -> Vec<String> {
        self.symbols.warnings_of_lookups(usage)
    }
}
