//! The ids of tasks and `tracing` spans, and what ties one to another.
//!
//! Each has a *parent*: the innermost of them that its thread was in when it began. It may also name a *root*: the task
//! whose polls and suspensions it shares. That is the outermost task that is polled with the same waker.
//!
//! # Protocol
//!
//! A thread takes ids from one counter, a block at a time. It keeps the tasks that it is polling in its slot, as numbers
//! rather than pointers, so that a poll which never returns leaves nothing dangling.

use super::anchored::Anchored;
use super::entry::Entry;
use super::field_writer::FieldWriter;
use crate::buffer::cells::blob;
use crate::buffer::wire::{ID_LEN, tag};
use crate::flow::Flow;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread::Slot;

const BLOCK: u64 = 256;

static FLOW_SALT: AtomicU64 = AtomicU64::new(0);

/// Each is 0 if there is none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Links {
    pub(crate) id: u64,
    pub(crate) parent: u64,
    pub(crate) root: u64,
}

impl Links {
    pub(super) const MAX_LEN: usize = 3 * 9;

    /// Returns how many bytes it has filled.
    #[inline(always)]
    pub(super) fn write(self, out: &mut [u8; Self::MAX_LEN]) -> usize {
        let mut len = 0;
        for (tag, id) in [(tag::ID, self.id), (tag::PARENT, self.parent), (tag::TASK, self.root)] {
            // An item has the low six bytes of its id, so the next one overwrites the rest.
            out[len] = tag;
            out[len + 1..len + 9].copy_from_slice(&id.to_le_bytes());
            len += if id == 0 { 0 } else { 1 + ID_LEN };
        }
        len
    }
}

impl FieldWriter<'_, '_> {
    #[inline(always)]
    pub(crate) fn put_links(&mut self, links: Links) {
        let written = self.record.reserve(Links::MAX_LEN).and_then(|room| Some(links.write(room.first_chunk_mut()?)));
        self.record.add(written.unwrap_or(0));
        self.has_room &= written.is_some();
    }

    /// The lane that the fields are written in.
    #[cfg(feature = "tracing")]
    pub(crate) fn entry(&self) -> &Entry {
        self.record.entry
    }
}

/// An id that nothing else in the process has. `slot` must be this thread's.
#[inline]
pub(crate) fn new_id(slot: &Slot) -> u64 {
    static BLOCKS: AtomicU64 = AtomicU64::new(0);
    let mut id = slot.tasks.next_id.load(Relaxed);
    if id.is_multiple_of(BLOCK) {
        id = BLOCKS.fetch_add(1, Relaxed) * BLOCK + 1;
    }
    slot.tasks.next_id.store(id + 1, Relaxed);
    id
}

/// A flow for the task with this id. It differs from those of other processes, and needs neither the clock nor a counter
/// that threads share.
#[inline]
pub(crate) fn flow_of(id: u64) -> Flow {
    Flow::scrambled(id ^ FLOW_SALT.load(Relaxed))
}

/// Gives the flows of a new recording a salt of their own, as it may be that of a forked child.
pub(super) fn renew_flows() {
    FLOW_SALT.store(Flow::new().id(), Relaxed);
}

impl Entry {
    /// The id of the innermost task or `tracing` span that this thread is in, or 0.
    #[inline]
    pub(crate) fn enclosing_id(&self) -> u64 {
        /// Bounds the work on a thread with very many open spans.
        const MOST: usize = 64;
        let cells = self.spans().all().take(MOST).map(|(_, cell)| cell);
        let mut labels = cells
            .filter(|cell| cell.stamp.load(Relaxed) != 0 && cell.kind_and_index.load(Relaxed) as u8 == blob::LABEL);
        match labels.next().and_then(|cell| Some(Anchored::in_cell(cell)?.id(cell))) {
            Some(id @ 1..) => id,
            _ => self.slot.tasks.innermost.load(Relaxed),
        }
    }
}

/// The task whose waker a thread has on offer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Root {
    /// 0 if there is none.
    pub(crate) id: u64,
    /// The id of the recording in which it has that site.
    pub(crate) recording: u32,
    pub(crate) site: u32,
    /// The address in the runtime's waker, which is the same for all futures within one of the runtime's tasks.
    pub(crate) runtime_task: usize,
}

impl Root {
    #[inline(always)]
    pub(crate) fn of(slot: &Slot) -> Self {
        let tasks = &slot.tasks;
        Self {
            id: tasks.root.load(Relaxed),
            recording: tasks.root_recording.load(Relaxed),
            site: tasks.root_site.load(Relaxed),
            runtime_task: tasks.runtime_task.load(Relaxed),
        }
    }

    #[inline(always)]
    fn store(self, slot: &Slot) {
        slot.tasks.root.store(self.id, Relaxed);
        slot.tasks.root_recording.store(self.recording, Relaxed);
        slot.tasks.root_site.store(self.site, Relaxed);
        slot.tasks.runtime_task.store(self.runtime_task, Relaxed);
    }
}

/// Makes a task the one that this thread is in, until this is dropped.
pub(crate) struct InTask {
    slot: &'static Slot,
    outer: u64,
    outer_root: Root,
}

impl InTask {
    /// `slot` must be this thread's. Without a `root`, the thread's root stays as it is.
    #[inline(always)]
    pub(crate) fn enter(slot: &'static Slot, id: u64, root: Option<Root>) -> Self {
        let this = Self { slot, outer: slot.tasks.innermost.load(Relaxed), outer_root: Root::of(slot) };
        slot.tasks.innermost.store(id, Relaxed);
        root.unwrap_or(this.outer_root).store(slot);
        this
    }
}

impl Drop for InTask {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.tasks.innermost.store(self.outer, Relaxed);
        self.outer_root.store(self.slot);
    }
}
