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

/// The same for a piece. Those are summed up often, and need no frames.
const LEAD_IN_OF_PIECE: Duration = Duration::from_millis(100);

/// Where one *piece* of a recording ends and the next begins. Successive pieces hold each nanosecond once: a slice of a
/// thread's time that crosses a cut gives all its CPU time to the piece in which it ends.
///
/// The default is the start of the recording.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cut {
    pub(super) tick: u64,
    /// The sampler's running totals of CPU time that earlier pieces have covered: that of no known thread, and all.
    pub(super) unseen_cpu: u64,
    pub(super) process_cpu: u64,
    /// The piece has lost records, and all readings of the process's clock with them. So the next must tell how much.
    pub(super) has_open_gap: bool,
}

/// The CPU time in a piece, by the process's clock.
pub(crate) struct CpuBooks {
    pub(super) process: Ns,
    /// The part of it that the profiler's threads have used.
    pub(super) profiler: Ns,
    /// Whether records that hold a part of that time have been overwritten.
    pub(super) has_gap: bool,
    /// The cut at its end.
    pub(super) cut: Cut,
}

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

    /// A copy of the piece of a recording from the cut `after` until the tick `until`.
    pub(crate) fn piece(pool: &Pool, after: Cut, until: u64) -> Result<Self, OutOfMemory> {
        let tick_length = f64::from_bits(pool.header(Word::TickLength).load(Relaxed));
        let than = after.tick.saturating_sub((LEAD_IN_OF_PIECE.as_nanos() as f64 / tick_length) as u64);
        let options = CopyOptions { leave_out: Some(Older { than, except: None }), spill_to: None };
        let profile = Self::new(Contents::copy(pool, options)?, Some(until.max(after.tick)))?;
        Ok(Self { from: (after.tick != 0).then(|| profile.clock().ns(after.tick)), follows: Some(after), ..profile })
    }

    pub(super) fn start_of_piece(&self) -> Ns {
        self.from.unwrap_or(0)
    }

    /// Spans that end during the copy move the index's end on, but not this.
    pub(super) fn end_of_piece(&self) -> Ns {
        self.until.map_or(self.index().end, |until| self.clock().ns(until))
    }

    /// Whether it is a piece that begins right where the one before it has ended.
    pub(super) fn is_seamless_piece(&self) -> bool {
        self.follows.is_some() && self.index().start <= self.start_of_piece()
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
