//! Cells: the part of a recording that is never overwritten. A chain of them holds one blob: a call site, a module, a
//! thread's name, a message, a span that is still open, an allocation that is still live, or a graph's level.
//!
//! # Protocol
//!
//! A chain has one writer. It fills the chain, then stores the first cell's `stamp` (release), which is never 0. To
//! reuse the chain it clears the stamp, [counts the reuse](Cell::clear), as a coarse clock may give the same stamp
//! again, and passes a release fence. Bytes may be appended to a stamped chain: `len` is stored after them. Readers take
//! a blob only if its stamp and that count are the same before and after they copy it. So once the stamp is cleared,
//! the chain may be [taken apart](Pool::take_apart), and each cell begin or continue another blob.
//!
//! What was added to a span after it opened may also be rewritten. `edits` is odd meanwhile, and different afterwards; a
//! reader that sees either takes only the part before.

use std::cell::UnsafeCell;

use super::Pool;
use super::layout::CELL;
use crate::os::clock;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64, fence};

pub(crate) mod blob {
    pub(crate) const SITE: u8 = 1;
    pub(crate) const MODULE: u8 = 2;
    pub(crate) const THREAD: u8 = 3;
    /// Its bytes are the items of the record that will end it, and its stamp is when it began.
    pub(crate) const SPAN: u8 = 4;
    pub(crate) const WARNING: u8 = 5;
    /// A label and a text that describe the recording. The last one with a label counts.
    pub(crate) const FACT: u8 = 6;
    /// A sampled allocation that has not been freed. Its bytes are items, and its stamp is when it was made.
    pub(crate) const ALLOCATION: u8 = 7;
    /// Where one lane has brought a call site's graph. Its bytes are its key, and the items of its first point.
    pub(crate) const LEVEL: u8 = 8;
    /// From its stamp on, some points have counted towards no level.
    pub(crate) const LEVELS_MISSING: u8 = 13;
    /// Like `LEVEL`, for the graph of a note.
    pub(crate) const NOTE_LEVEL: u8 = 14;
    /// A thread, and the stack of the wait that it has been in since the stamp.
    pub(crate) const WAIT: u8 = 15;
    /// An open span that only names stacks. Readers ignore it.
    pub(crate) const LABEL: u8 = 16;

    /// Whether its cell has an [amount](super::Cell::amount).
    pub(crate) fn has_amount(kind: u8) -> bool {
        matches!(kind, ALLOCATION | LEVEL | NOTE_LEVEL)
    }
}

pub(crate) const DATA: usize = 72;
const EDIT: u32 = 1 << 16;
const REUSE: u32 = 1 << 20;

/// Links are cell indexes; 0 is none.
#[repr(C)]
pub(crate) struct Cell {
    pub(crate) stamp: AtomicU64,
    /// The kind of blob, and above its 8 bits the index of the site or module.
    pub(crate) what: AtomicU32,
    pub(crate) len: AtomicU32,
    /// The chain's next cell.
    pub(crate) more: AtomicU32,
    /// The serial number of a span's thread.
    pub(crate) thread: AtomicU32,
    // Readers of a recording ignore the next two fields.
    /// The next cell in the list that this one is in: a lane's open spans or spare cells, the free cells, or levels.
    pub(crate) next: AtomicU32,
    /// For the `tracing` layer. In a label, the key that it is closed by; in an interval, the lock for adding fields.
    pub(crate) key_or_lock: AtomicU32,
    /// Where the span was opened. Other blobs use these two as `amount` and `changed`.
    pub(crate) sp: AtomicU64,
    pub(crate) pc: AtomicU64,
    /// The lane that has the cell, and above its 20 bits how often the cell has been reused.
    pub(super) home: AtomicU32,
    /// The low half is 0, or 1 more than the length that is never rewritten; the high half
    /// counts the beginnings and ends of rewrites.
    pub(crate) edits: AtomicU32,
    pub(super) data: UnsafeCell<[u8; DATA]>,
}

const _: () = assert!(size_of::<Cell>() == CELL);

impl Cell {
    #[inline(always)]
    pub(crate) fn describe(&self, kind: u8, index: u32) {
        self.what.store(u32::from(kind) | index << 8, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.what.load(Relaxed) >> 8
    }

    /// An allocation's weight in bytes, or the bits of a level's `f64`. It may change while the blob has its stamp.
    #[inline(always)]
    pub(crate) fn amount(&self) -> &AtomicU64 {
        &self.sp
    }

    /// When a level last changed; 0 before its first point.
    #[inline(always)]
    pub(crate) fn changed(&self) -> &AtomicU64 {
        &self.pc
    }

    /// Has `write` fill a cell that is the caller's and has no stamp, and say how much of that is the blob.
    #[inline(always)]
    pub(crate) fn encode_with(&self, write: impl FnOnce(&mut [u8; DATA]) -> Option<usize>) -> Option<()> {
        // SAFETY: nobody else writes the data, and readers discard what they copy from a cell without a stamp.
        let len = write(unsafe { &mut *self.data.get() })?;
        self.len.store(len.min(DATA) as u32, Relaxed);
        Some(())
    }

    /// All the data of a cell that nobody is writing.
    #[inline(always)]
    pub(crate) fn data(&self) -> [u8; DATA] {
        // SAFETY: any bytes are valid.
        unsafe { self.data.get().read() }
    }

    /// Empties a cell that has no stamp.
    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.len.store(0, Release);
        self.edits.store(0, Release);
        self.count_reuse();
    }

    /// Whether nothing has been added to the blob, nor tried to be.
    #[inline(always)]
    pub(crate) fn is_untouched(&self) -> bool {
        self.len.load(Relaxed) | self.edits.load(Relaxed) == 0
    }

    /// All that [`clear`](Self::clear) has to do for an untouched cell.
    #[inline(always)]
    pub(crate) fn count_reuse(&self) {
        self.home.store(self.home.load(Relaxed).wrapping_add(REUSE), Release);
    }

    pub(crate) fn home(&self) -> u32 {
        self.home.load(Relaxed) % REUSE
    }

    /// For a cell that is the caller's and has no stamp.
    #[inline(always)]
    pub(crate) fn set_home(&self, lane: u32) {
        self.home.store(self.home.load(Relaxed) / REUSE * REUSE + lane, Release);
    }

    /// How much of the blob is never rewritten: what it held when this was first asked.
    pub(crate) fn fixed_len(&self) -> usize {
        if self.edits.load(Relaxed) == 0 {
            self.edits.store(self.len.load(Relaxed) + 1, Relaxed);
        }
        usize::from(self.edits.load(Relaxed) as u16).saturating_sub(1)
    }

    /// Cuts the blob to its [fixed part](Self::fixed_len), for `append` to add to.
    pub(crate) fn rewrite<R>(&self, append: impl FnOnce() -> R) -> R {
        let fixed = self.fixed_len() as u32;
        self.edits.fetch_add(EDIT, Relaxed);
        fence(Release);
        self.len.store(fixed, Release);
        let result = append();
        self.edits.fetch_add(EDIT, Release);
        result
    }

    /// How much of a blob a reader can trust, given its `edits` before and after the copy.
    pub(super) fn steady_len(len: u32, before: u32, after: u32) -> u32 {
        let is_steady = before >> 16 == after >> 16 && after & EDIT == 0;
        if is_steady { len } else { len.min(u32::from(after as u16).saturating_sub(1)) }
    }
}

/// How many cells the blob takes that starts with this one.
pub(crate) fn cells_for(first: &Cell) -> usize {
    (first.len.load(Relaxed) as usize).div_ceil(DATA)
}

impl Pool {
    #[inline]
    pub(crate) fn cell(&self, index: u32) -> Option<&Cell> {
        // One comparison rules out both 0 and what lies beyond the mapping.
        let is_valid = index.wrapping_sub(1) < self.last_cell;
        // SAFETY: in bounds and aligned, and any bytes that we write there are a valid `Cell`.
        is_valid.then(|| unsafe { &*self.mapping().start().add(index as usize * CELL).cast() })
    }

    /// The cells of the list that starts at index `first`, with their indexes.
    #[inline(always)]
    pub(crate) fn list(&self, first: u32) -> impl Iterator<Item = (u32, &Cell)> {
        let mut link = first;
        std::iter::from_fn(move || {
            let cell = self.cell(link)?;
            Some((std::mem::replace(&mut link, cell.next.load(Relaxed)), cell))
        })
    }

    /// The cells of the chain that starts at `first`.
    #[inline]
    fn chain<'a>(&'a self, first: &'a Cell) -> impl Iterator<Item = &'a Cell> {
        std::iter::successors(Some(first), |cell| self.cell(cell.more.load(Relaxed)))
    }

    /// Copies the start of a blob that nobody is writing, and returns how much that was.
    pub(crate) fn read_blob(&self, first: &Cell, out: &mut [u8]) -> usize {
        let len = out.len().min(first.len.load(Acquire) as usize);
        for (part, cell) in out[..len].chunks_mut(DATA).zip(self.chain(first)) {
            // SAFETY: `part` is no longer than the data.
            unsafe { part.as_mut_ptr().copy_from_nonoverlapping(cell.data.get().cast(), part.len()) };
        }
        len
    }

    /// Fills `out` from the caller's blob, leaving out its first `skip` bytes.
    pub(crate) fn read_blob_from(&self, first: &Cell, skip: usize, mut out: &mut [u8]) {
        let mut start = skip % DATA;
        for cell in self.chain(first).skip(skip / DATA) {
            let Some(part) = out.split_off_mut(..out.len().min(DATA - start)).filter(|part| !part.is_empty()) else {
                return;
            };
            // SAFETY: `part` fits behind `start`.
            unsafe { part.as_mut_ptr().copy_from_nonoverlapping(cell.data.get().cast::<u8>().add(start), part.len()) };
            start = 0;
        }
    }

    /// Adds bytes to the caller's blob. Its chain grows by the empty cells that `grow` gives. On failure the blob keeps
    /// its length.
    #[inline]
    pub(crate) fn append_blob(&self, first: &Cell, mut bytes: &[u8], grow: impl Fn() -> Option<u32>) -> Option<()> {
        let mut skip = first.len.load(Relaxed) as usize;
        let len = u32::try_from(skip + bytes.len()).ok()?;
        let mut cell = first;
        loop {
            let start = skip.min(DATA);
            let part = bytes.split_off(..bytes.len().min(DATA - start))?;
            // SAFETY: `part` fits behind `start`, and readers look no further than `len`.
            unsafe { cell.data.get().cast::<u8>().add(start).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            if bytes.is_empty() {
                first.len.store(len, Release);
                return Some(());
            }
            skip -= start;
            if cell.more.load(Relaxed) == 0 {
                cell.more.store(grow()?, Relaxed);
            }
            cell = self.cell(cell.more.load(Relaxed))?;
        }
    }

    /// Passes each cell of the caller's chain, which has no stamp, to `free`.
    ///
    /// While the pool is frozen the chain stays whole, as the copy may already hold its first cell with the stamp. The
    /// rest then goes wherever that cell does, and continues its next blob.
    #[inline]
    pub(crate) fn take_apart(&self, first: u32, mut free: impl FnMut(u32, &Cell)) {
        let (mut index, is_frozen) = (first, self.is_frozen());
        while let Some(cell) = self.cell(index) {
            if is_frozen {
                return free(index, cell);
            }
            let more = cell.more.load(Relaxed);
            // A reader that finds the chain cut must also see that its stamp has gone.
            cell.more.store(0, Release);
            free(index, cell);
            index = more;
        }
    }

    /// Gives back the caller's chain, which has no stamp.
    pub(crate) fn free_blob(&self, first: u32) {
        self.take_apart(first, |index, cell| {
            cell.clear();
            self.give_free_cells(index, cell);
        });
    }

    /// Adds a blob that stays for the whole recording.
    pub(crate) fn publish(&self, kind: u8, index: u32, fill: impl FnOnce(&Blob) -> Option<()>) -> Option<()> {
        let start = self.take_cells(1, true)?;
        let first = self.cell(start)?;
        first.describe(kind, index);
        first.thread.store(0, Relaxed);
        if fill(&Blob { pool: self, first }).is_none() {
            self.free_blob(start);
            return None;
        }
        first.stamp.store(clock::now(), Release);
        Some(())
    }
}

/// A blob that is being written for [`Pool::publish`].
pub(crate) struct Blob<'a> {
    pool: &'a Pool,
    first: &'a Cell,
}

impl Blob<'_> {
    pub(crate) fn bytes(&self, bytes: &[u8]) -> Option<()> {
        self.pool.append_blob(self.first, bytes, || self.pool.take_cells(1, true))
    }

    pub(crate) fn text(&self, text: &[u8]) -> Option<()> {
        let text = &text[..text.len().min(super::wire::TEXT_LIMIT)];
        self.bytes(&(text.len() as u16).to_le_bytes())?;
        self.bytes(text)
    }
}
