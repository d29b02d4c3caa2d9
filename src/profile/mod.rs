//! Reads a recording, and decodes it into a [`timeline`].
//!
//! This is safe Rust over a copy of the recording's bytes, which may be damaged. It never touches a running recording,
//! so the same code serves `stop`, `snapshot` and `recover`.
#![forbid(unsafe_code)]

pub(crate) mod catalog;
mod decode;
pub(crate) mod graphs;
pub(crate) mod index;
pub(crate) mod records;
mod stats;
pub(crate) mod summary;
mod task_records;
mod threads;
pub(crate) mod timeline;
pub(crate) mod window;
mod withdrawn;

use std::fmt;
use std::sync::OnceLock;

pub use stats::{DropCause, Stats};

use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::copy::Contents;
use crate::buffer::layout::Word;
use catalog::Catalog;
use index::Index;
use timeline::Meaning;

/// What was recorded, from [`stop`](crate::stop) or [`snapshot`](crate::snapshot).
#[must_use = "a profile is lost unless it is saved"]
pub struct Profile {
    pub(crate) contents: Contents,
    pub(crate) catalog: Catalog,
    clock: Clock,
    /// When a snapshot began. Later records may have gaps between them, and are left out.
    until: Option<u64>,
    /// Earlier records are not wanted.
    from: Option<Ns>,
    /// If it is one of the successive pieces of a recording: where the one before it has ended.
    follows: Option<window::Cut>,
    /// Made on first use, to keep `stop` short.
    index: OnceLock<Index>,
    /// Stands in while there is no memory for the index. It has the counts, but lists nothing.
    counts_only: OnceLock<Index>,
}

impl Profile {
    pub(crate) fn new(mut contents: Contents, until: Option<u64>) -> Result<Self, OutOfMemory> {
        let catalog = Catalog::read(&mut contents)?;
        let clock = Clock::of(&contents);
        let (from, follows, index, counts_only) = Default::default();
        Ok(Self { contents, catalog, clock, until, from, follows, index, counts_only })
    }

    /// For a recording of this process's.
    #[cfg(portable)]
    pub(crate) fn with_loader(mut self, loader: crate::symbols::loaded::Loader) -> Self {
        self.catalog.modules.extend(loader.module_of(loader.program_start));
        self.catalog.loader = Some(loader);
        self
    }

    /// For a recording of this process's, with the ids and files of libraries that may be gone by the time of saving.
    #[cfg(not(portable))]
    pub(crate) fn with_own_files(
        mut self,
        mut files: Vec<(Vec<u8>, crate::os::file_view::Anchor)>,
        find_loaded: crate::symbols::FindLoaded,
    ) -> Self {
        for binary in self.catalog.modules.iter_mut().map(|module| &mut module.binary) {
            let anchor = files.iter().position(|(id, _)| *id == binary.id).map(|at| files.swap_remove(at).1.into());
            binary.own = Some(crate::symbols::OwnFile { anchor, find_loaded });
        }
        self
    }

    /// The system that it was recorded on.
    pub(crate) fn system(&self) -> &'static str {
        #[cfg(portable)]
        match self.catalog.loader.map(|_| std::env::consts::OS) {
            Some("macos") => return "macOS",
            Some("windows") => return "Windows",
            _ => {}
        }
        "Linux"
    }

    /// How much was recorded, and what was lost.
    pub fn stats(&self) -> &Stats {
        &self.index().stats
    }

    /// What makes the profile less than it could be, such as missing symbols. The viewer shows these too.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.warnings_about_records().map(|(text, _)| text));
        let program = self.catalog.modules.iter().find(|module| module.is_main);
        warnings.extend(program.and_then(|program| self.catalog.symbols_of(program).warning(true)));
        warnings
    }

    /// The warnings that the recording holds, and those that come of reading it.
    fn warnings_about_records(&self) -> impl Iterator<Item = (String, Meaning)> {
        let index = self.index();
        let kinds = [
            (self.catalog.warnings.clone(), Meaning::Warning),
            (index.stats.warnings(), Meaning::RestatedLoss),
            (index.graphs.warnings(), Meaning::Warning),
        ];
        kinds.into_iter().flat_map(|(texts, meaning)| texts.into_iter().map(move |text| (text, meaning.clone())))
    }

    /// The whole index. If there is no memory for it now, a later call tries again.
    pub(crate) fn try_index(&self) -> Result<&Index, OutOfMemory> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let budget = Budget::new();
        let index = Index::build(self, &budget);
        budget.check()?;
        Ok(self.index.get_or_init(|| index))
    }

    /// Has only the counts, unless [`try_index`](Self::try_index) succeeds or has done so.
    #[inline]
    pub(crate) fn index(&self) -> &Index {
        if let Some(index) = self.index.get().or(self.counts_only.get()) {
            return index;
        }
        self.try_index().unwrap_or_else(|_| self.counts_only.get_or_init(|| Index::count(self)))
    }

    #[inline]
    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("stats", self.stats()).finish_non_exhaustive()
    }
}

/// The file name of the library through which `profiler record --memory` sees the calls of `malloc`.
pub(crate) const MALLOC_SHIM: &str = "marker-profiler-malloc.so";
/// The file name of this crate as the library that `profiler record` has a program load. The shims know it.
pub(crate) const ENGINE: &str = "marker-profiler.so";

/// Nanoseconds since the recording started.
pub(crate) type Ns = i64;

/// No time or length goes beyond this, 18 years, so that a few can be added up.
pub(crate) const MAX_NS: Ns = 1 << 59;

/// Turns a recording's ticks into time.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: u64,
    /// In nanoseconds.
    tick: f64,
}

impl Clock {
    fn of(contents: &Contents) -> Self {
        let tick = f64::from_bits(contents.header(Word::TickLength));
        Self { start: contents.header(Word::StartTicks), tick: if tick > 1e-3 && tick < 1e3 { tick } else { 1.0 } }
    }

    fn ticks_in(self, duration: std::time::Duration) -> u64 {
        (duration.as_nanos() as f64 / self.tick) as u64
    }

    #[inline]
    pub(crate) fn ns(self, ticks: u64) -> Ns {
        ((ticks.wrapping_sub(self.start) as i64 as f64 * self.tick) as Ns).clamp(-MAX_NS, MAX_NS)
    }
}
