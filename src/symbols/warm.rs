//! Symbols that are kept from one export to the next, for a recording that is summed up again and again.
//!
//! To open a program's debug information takes longer than all the rest of a window, and so do its look-ups. So both the
//! open libraries and their answers are kept.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Located, Lookup, Module, NativeSymbol, Usage};
use crate::buffer::budget::{Budget, OutOfMemory};

/// A library with more answers than this forgets them all. Those that matter come back with the next window.
const MOST_ANSWERS: usize = 16_384;
/// A library that no stack has run through for this long is closed.
const LONGEST_DISUSE: Duration = Duration::from_secs(600);

/// By the path and the id of each library.
#[derive(Default)]
pub(crate) struct WarmSymbols(FxHashMap<(PathBuf, Vec<u8>), WarmLibrary>);

struct WarmLibrary {
    symbols: Box<dyn Lookup>,
    answers: RefCell<FxHashMap<u32, Option<Located>>>,
    warning: OnceCell<Option<String>>,
    last_used: Instant,
}

impl WarmSymbols {
    /// The symbols of `module`, which `load` gives if they are not here yet.
    pub fn of(&mut self, module: &Module, load: impl FnOnce() -> Box<dyn Lookup>) -> &mut dyn Lookup {
        let library = self.0.entry((module.binary.path.clone(), module.binary.id.clone())).or_insert_with(|| {
            let mut symbols = load();
            if !module.is_main {
                symbols.forgo_foreign_lines();
            }
            WarmLibrary { symbols, answers: RefCell::default(), warning: OnceCell::new(), last_used: Instant::now() }
        });
        library.last_used = Instant::now();
        library
    }

    /// Lets go of what must not, or need not, be held until the next export.
    pub fn rest(&mut self) {
        self.0.retain(|_, library| library.last_used.elapsed() < LONGEST_DISUSE && library.symbols.close_files());
        for answers in self.0.values_mut().map(|library| library.answers.get_mut()) {
            if answers.len() > MOST_ANSWERS {
                answers.clear();
            }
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
        self.answers.borrow_mut().entry(address).or_insert_with(|| self.symbols.lookup(address)).clone()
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
