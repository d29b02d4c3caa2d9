//! Profiles of a stretch of a running recording, which copy only the chunks that the stretch needs.
//!
//! What is left out counts as overwritten, and a recording is made to be whole whatever has been overwritten: waits,
//! open spans, live allocations and levels are in cells. Two things are found only in earlier records, so those are
//! copied too: the beginning of a short wait, and the last `frame!` before the stretch.

use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::catalog::Catalog;
use super::records::Chunk;
use super::{Clock, MAX_NS, Ns, Profile};
use crate::buffer::Pool;
use crate::buffer::budget::OutOfMemory;
use crate::buffer::copy::{Contents, CopyOptions, Older};
use crate::buffer::layout::Word;
use crate::buffer::wire::{kind, site};

/// This much before a window is copied too. A wait that has lasted longer has its stack recorded again when it ends.
const LEAD_IN: Duration = Duration::from_secs(1);

/// The beginning of a window: some time before a tick.
#[derive(Clone, Copy)]
pub(crate) struct WindowStart {
    pub(crate) before: Duration,
    pub(crate) tick: u64,
}

impl Profile {
    /// A copy of a running recording from `start`, or as far back as it goes, until the tick `until`.
    /// A large one is kept in `spill_to`, if that is given.
    pub(crate) fn copy(
        pool: &Pool,
        start: Option<WindowStart>,
        until: u64,
        spill_to: Option<&File>,
    ) -> Result<Self, OutOfMemory> {
        let max_age = pool.header(Word::MaxAgeNs).load(Relaxed);
        let by_age = (max_age != 0).then(|| WindowStart { before: Duration::from_nanos(max_age), tick: until });
        let contents = match start.or(by_age) {
            Some(start) => copy_from(pool, start, spill_to)?,
            None => Contents::copy(pool, CopyOptions { leave_out: None, spill_to })?,
        };
        let profile = Self::new(contents, Some(until))?;
        Ok(match start {
            Some(start) => profile.starting(start),
            None => profile,
        })
    }

    /// Leaves out what is older than `start`.
    pub(crate) fn starting(mut self, WindowStart { before, tick }: WindowStart) -> Self {
        self.from = Some(self.clock().ns(tick) - before.as_nanos().min(MAX_NS as u128) as Ns - 1);
        self
    }
}

fn copy_from(pool: &Pool, start: WindowStart, spill_to: Option<&File>) -> Result<Contents, OutOfMemory> {
    let mut sites = Contents::sites_of(pool)?;
    let than = start.tick.saturating_sub(Clock::of(&sites).ticks_in(start.before.saturating_add(LEAD_IN)));
    let sites = Catalog::read(&mut sites)?.sites;
    let is_frame = |number: &u32| sites.get(number).is_some_and(|site| site.kind == site::FRAME);
    let has_frame = |chunk: &[u8]| {
        Chunk::open(chunk).into_iter().flatten().any(|record| record.kind == kind::MARKER && is_frame(&record.site))
    };
    let except = sites.keys().any(is_frame).then_some(&has_frame as _);
    Contents::copy(pool, CopyOptions { leave_out: Some(Older { than, except }), spill_to })
}
