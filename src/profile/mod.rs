//! Recordings, decoded. Safe Rust over a copy of their bytes, which may be damaged; it never touches live state.
#![forbid(unsafe_code)]

pub(crate) mod catalog;
pub(crate) mod graphs;
pub(crate) mod index;
pub(crate) mod records;
mod stats;
mod withdrawn;

use std::fmt;
use std::sync::OnceLock;

pub use stats::{DropCause, Stats};

use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::copy::Contents;
use crate::buffer::layout::Word;
use catalog::Catalog;
use index::Index;

/// What was recorded, from [`stop`](crate::stop) or [`snapshot`](crate::snapshot).
#[must_use = "a profile is lost unless it is saved"]
pub struct Profile {
    pub(crate) contents: Contents,
    pub(crate) catalog: Catalog,
    /// When a snapshot began. Later records may have gaps between them, and are left out.
    until: Option<u64>,
    /// Earlier records are not wanted.
    from: Option<Ns>,
    /// Made on first use, to keep `stop` short.
    index: OnceLock<Index>,
    /// Stands in while there is no memory for the index. It has the counts, but lists nothing.
    counts_only: OnceLock<Index>,
}

impl Profile {
    pub(crate) fn new(mut contents: Contents, until: Option<u64>) -> Result<Self, OutOfMemory> {
        let catalog = Catalog::read(&mut contents)?;
        Ok(Self { contents, catalog, until, from: None, index: OnceLock::new(), counts_only: OnceLock::new() })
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

    /// Leaves out what is older than `before` the tick `time`.
    pub(crate) fn starting(mut self, before: std::time::Duration, time: u64) -> Self {
        self.from = Some(self.clock().ns(time) - before.as_nanos().min(MAX_NS as u128) as Ns - 1);
        self
    }

    /// How much was recorded, and what was lost.
    pub fn stats(&self) -> &Stats {
        &self.index().stats
    }

    /// What makes the profile less than it could be, such as missing symbols. The viewer shows these too.
    pub fn warnings(&self) -> Vec<String> {
        self.catalog.warnings.iter().cloned().chain(self.findings()).collect()
    }

    /// The warnings that come of reading the recording, rather than those that it holds.
    pub(crate) fn findings(&self) -> Vec<String> {
        let index = self.index();
        let mut warnings = index.stats.warnings();
        warnings.extend(index.graphs.warnings());
        let main = self.catalog.modules.iter().find(|module| module.is_main);
        warnings.extend(main.and_then(|main| self.catalog.symbols_of(main).warning(true)));
        warnings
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

    pub(crate) fn clock(&self) -> Clock {
        let tick = f64::from_bits(self.contents.header(Word::TickLength));
        Clock {
            start: self.contents.header(Word::StartTicks),
            tick: if tick > 1e-3 && tick < 1e3 { tick } else { 1.0 },
        }
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Profile").field("stats", self.stats()).finish_non_exhaustive()
    }
}

/// Nanoseconds since the recording started.
pub(crate) type Ns = i64;

/// No time or length goes beyond this, 18 years, so that a few can be added up.
pub(crate) const MAX_NS: Ns = 1 << 59;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: u64,
    tick: f64,
}

impl Clock {
    #[inline]
    pub(crate) fn ns(self, ticks: u64) -> Ns {
        ((ticks.wrapping_sub(self.start) as i64 as f64 * self.tick) as Ns).clamp(-MAX_NS, MAX_NS)
    }
}
