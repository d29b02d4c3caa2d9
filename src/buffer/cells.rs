//! Cells: the part of a recording that is never overwritten.
//!
//! A *cell* is a 128-byte piece of the mapping. A *blob* is a value that lies in a *chain* of one or more cells: a call
//! site, a module, a thread's name, a message, a span that is still open, an allocation that is still live, or a
//! graph's level. The *stamp* of a chain's first cell is a time, and is 0 while the chain holds no valid blob.
//!
//! # Protocol
//!
//! A chain has one writer. It fills the chain, then stores the first cell's `stamp` (release), which is never 0. To
//! reuse the chain it clears the stamp, [counts the reuse](Cell::clear) and issues a release fence. The count is needed
//! because a coarse clock may give the same stamp again. Bytes may be appended to a stamped chain: `len` is stored
//! after them. A reader accepts a blob only if its stamp and reuse count are the same before and after the copy. So
//! once the stamp is cleared, the chain may be [taken apart](Pool::take_apart), and each cell may begin or continue
//! another blob.
//!
//! Fields that were added to a span after it opened may also be rewritten, under a sequence lock: the count in `edits`
//! is odd during a rewrite, and different afterwards. A reader that sees either keeps only the bytes before those
//! fields.

use std::cell::UnsafeCell;

use super::Pool;
use super::layout::CELL;
use crate::os::clock;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64, fence};

/// The kinds of blob.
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
    /// One lane's share of the current value of a call site's graph. Its bytes are its key, and the items of its first
    /// point.
    pub(crate) const LEVEL: u8 = 8;
    /// A `SPAN` of a task whose waits are recorded. Its cell also holds the task's [state](super::super::tasks::State).
    pub(crate) const TASK: u8 = 9;
    /// Only the id and the state of such a task, which has no interval in this recording.
    pub(crate) const LATE_TASK: u8 = 10;
    /// The items of a [known stack](super::super::tasks), whose number is the blob's index.
    pub(crate) const KNOWN_STACK: u8 = 11;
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

    /// Whether its cell has a [task's state](super::Cell::task_state).
    pub(crate) fn has_task_state(kind: u8) -> bool {
        matches!(kind, TASK | LATE_TASK)
    }
}

/// How many bytes of a blob one cell holds.
pub(crate) const DATA: usize = 72;
/// One step of the count in `Cell::edits`.
const EDIT: u32 = 1 << 16;
/// One step of the count in `Cell::home_and_reuses`.
const REUSE: u32 = 1 << 20;

/// A piece of the mapping that the ring never overwrites. Its layout is part of the recording format.
///
/// Links are cell indexes, and 0 means none. A cell that continues a blob uses only `more` and `data`. A field whose
/// meaning depends on the kind of blob has one accessor for each meaning.
#[repr(C)]
pub(crate) struct Cell {
    /// When the blob began, or 0 if the cell begins none. Storing it publishes the blob.
    pub(crate) stamp: AtomicU64,
    /// Low 8 bits: the [kind of blob](blob). High 24 bits: the index of its call site or module.
    pub(crate) kind_and_index: AtomicU32,
    /// The length of the whole blob, in bytes.
    pub(crate) len: AtomicU32,
    /// The chain's next cell.
    pub(crate) more: AtomicU32,
    /// The serial number of a span's thread.
    pub(crate) thread: AtomicU32,
    // Readers of a recording ignore the next two fields.
    /// The next cell in the list that this one is in: a lane's open spans or spare cells, the free cells, or levels.
    pub(crate) next: AtomicU32,
    /// Only the `tracing` layer uses this word. Whoever takes the cell for a label or an interval initialises it.
    ///
    /// | Blob | Accessor | Who uses it, and when |
    /// |---|---|---|
    /// | label | [`label_key`](Self::label_key) | set on entering a `tracing` span; compared by the thread that exits it |
    /// | interval | [`fields_lock`](Self::fields_lock) | held by any thread while it adds fields |
    pub(super) key_or_lock: AtomicU32,
    /// The meaning of this word and the next depends on the blob:
    ///
    /// | Blob | This word | The next word | Written | Read by |
    /// |---|---|---|---|---|
    /// | span, label | `span_sp` | `span_pc` | by its thread, on opening | walks of that thread's stack |
    /// | anchored label | `label_anchor` | `label_opening_sp` | the same | the same |
    /// | allocation | `amount` | unused | on sampling and merging | merges, and readers |
    /// | level | `amount` | `changed` | by its lane, at each point | that lane, and readers |
    /// | task | `task_state` | `changed` | by whoever polls or wakes it | wakers, and readers |
    pub(super) sp_or_amount: AtomicU64,
    pub(super) pc_or_changed: AtomicU64,
    /// Low 20 bits: the [home](Self::home), which is the number of the lane that owns the cell. A thread that closes
    /// another lane's span reads it to ask that lane for a sweep. High 12 bits: [how often the cell has been
    /// reused](Self::count_reuse), which readers compare before and after a copy. Only the cell's owner writes either.
    pub(super) home_and_reuses: AtomicU32,
    /// Low half: 0, or the [length that is never rewritten](Self::fixed_len) plus one. High half: a count that goes up
    /// when a rewrite begins and when it ends.
    pub(crate) edits: AtomicU32,
    pub(super) data: UnsafeCell<[u8; DATA]>,
}

const _: () = assert!(size_of::<Cell>() == CELL);

impl Cell {
    /// Sets the kind of blob, and the index of its call site or module.
    #[inline(always)]
    pub(crate) fn describe(&self, kind: u8, index: u32) {
        self.kind_and_index.store(u32::from(kind) | index << 8, Relaxed);
    }

    /// The index of the blob's call site or module.
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.kind_and_index.load(Relaxed) >> 8
    }

    /// The key by which a `tracing` span's label is found and closed. It is 0 in any other label.
    #[inline(always)]
    pub(crate) fn label_key(&self) -> &AtomicU32 {
        &self.key_or_lock
    }

    /// An interval's spin lock, which is 1 while a thread adds fields to it.
    #[inline(always)]
    pub(crate) fn fields_lock(&self) -> &AtomicU32 {
        &self.key_or_lock
    }

    /// The stack pointer with which a span or a label was opened. An anchored label has its anchor here.
    #[inline(always)]
    pub(crate) fn span_sp(&self) -> &AtomicU64 {
        &self.sp_or_amount
    }

    /// The code address at which a span or a label was opened.
    #[inline(always)]
    pub(crate) fn span_pc(&self) -> &AtomicU64 {
        &self.pc_or_changed
    }

    /// An address in the frame that owns an anchored label; see `recording::anchored`.
    #[inline(always)]
    pub(crate) fn label_anchor(&self) -> &AtomicU64 {
        &self.sp_or_amount
    }

    /// The stack pointer with which an anchored label was opened. Its top bit is set, which tells it from a code address.
    #[inline(always)]
    pub(crate) fn label_opening_sp(&self) -> &AtomicU64 {
        &self.pc_or_changed
    }

    /// An allocation's weight in bytes, or the bits of a level's `f64`. It may change while the blob has its stamp.
    #[inline(always)]
    pub(crate) fn amount(&self) -> &AtomicU64 {
        &self.sp_or_amount
    }

    /// What a task has been doing since it last [changed](Self::changed).
    #[inline(always)]
    pub(crate) fn task_state(&self) -> &AtomicU64 {
        &self.sp_or_amount
    }

    /// When a level or a task's state last changed; 0 before a level's first point.
    #[inline(always)]
    pub(crate) fn changed(&self) -> &AtomicU64 {
        &self.pc_or_changed
    }

    /// Lets `write` fill the cell's data and return the blob's length. The cell must be the caller's, and have no
    /// stamp.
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
        // SAFETY: the pointer is to this cell's data, for which any bytes are valid.
        unsafe { self.data.get().read() }
    }

    /// Fills the data of a label's cell, which is the caller's and has no stamp. The words are no part of its blob.
    #[cfg(feature = "tracing")]
    #[inline(always)]
    pub(crate) fn set_words(&self, fill: impl FnOnce(&mut [u64; DATA / 8])) {
        // SAFETY: nobody else writes the data, which is aligned. Any bytes are valid words.
        fill(unsafe { &mut *self.data.get().cast() });
    }

    /// What [`set_words`](Self::set_words) has written.
    #[inline(always)]
    pub(crate) fn words(&self) -> [u64; DATA / 8] {
        // SAFETY: the pointer is to this cell's data, which is aligned. Any bytes are valid words.
        unsafe { self.data.get().cast::<[u64; DATA / 8]>().read() }
    }

    /// Empties a cell that has no stamp.
    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.len.store(0, Release);
        self.edits.store(0, Release);
        self.count_reuse();
    }

    /// Counts one reuse of the cell. For an empty blob, this does all that [`clear`](Self::clear) would.
    #[inline(always)]
    pub(crate) fn count_reuse(&self) {
        self.home_and_reuses.store(self.home_and_reuses.load(Relaxed).wrapping_add(REUSE), Release);
    }

    /// The number of the lane that owns the cell, counted over the lanes of all slots.
    pub(crate) fn home(&self) -> u32 {
        self.home_and_reuses.load(Relaxed) % REUSE
    }

    /// Assigns the cell to a lane. The cell must be the caller's, and have no stamp.
    #[inline(always)]
    pub(crate) fn set_home(&self, lane: u32) {
        self.home_and_reuses.store(self.home_and_reuses.load(Relaxed) / REUSE * REUSE + lane, Release);
    }

    /// The length of the part of the blob that is never rewritten. The first call fixes it at the blob's current
    /// length.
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
        let is_valid = index.wrapping_sub(1) < self.last_cell();
        // SAFETY: the cell lies within the mapping and is aligned, and any bytes are a valid `Cell`.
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
            // SAFETY: `part` is no longer than the cell's data from `start` on.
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
            // SAFETY: `part` fits in the cell's data from `start` on, and readers look no further than `len`.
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
    /// While the pool is frozen the chain stays whole, because the copy in progress may already hold its first cell
    /// with the stamp. Then only the first cell is passed, and the others stay linked to it for its next blob to use.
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
