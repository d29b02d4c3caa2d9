//! Gives each distinct stack of an await or a wake a number, and writes it only once.
//!
//! So a suspension's record is small, and a parked task needs no more than its own cell to say where it waits. The stacks
//! are blobs, and may take an eighth of the cells. Beyond that, a new stack is written to the ring each time that it
//! occurs. Their labels leave out names that were made at run time, as those have no end.
//!
//! # Protocol
//!
//! A table that only grows maps hashes to numbers. A blob is published first, and then entered by CAS. Two threads that
//! race both publish, which wastes a few cells and is otherwise harmless.

use super::entry::Entry;
use super::open_spans;
use super::record::{HEAD, Record};
#[cfg(not(portable))]
use super::slabs::Slabs;
use super::stacks::{Walked, mix};
use crate::buffer::Pool;
use crate::buffer::cells::{DATA, blob};
use crate::buffer::footprint::Footprint;
use crate::buffer::tasks::{FIRST_STACK_IN_RING, STACKS_END};
use crate::buffer::wire::note;
use crate::os::cpu::Registers;
use crate::os::memory::Mapping;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// An entry of the table has a number in this many bits, and the start of its hash above them.
const NUMBER_BITS: u32 = 16;
/// How many entries a hash may be in.
const PROBES: usize = 32;
const PAGE: usize = 4 << 10;

pub(super) struct KnownStacks {
    /// `None` if there was no memory for it, so that it is always full.
    table: Option<Mapping>,
    /// How many cells the blobs may take, and have asked for.
    cell_limit: usize,
    cells: AtomicUsize,
    in_blobs: AtomicU32,
    in_ring: AtomicU32,
    footprint: Footprint,
    /// For each lane, the memory in which it recognises its stacks.
    #[cfg(not(portable))]
    pub(super) recalls: Slabs,
}

impl KnownStacks {
    pub(super) fn new(pool: &Pool) -> Self {
        let cell_limit = pool.cell_limit(true) / 8;
        let entries = cell_limit.clamp(PROBES, 1 << NUMBER_BITS).next_power_of_two();
        Self {
            table: Mapping::anonymous(entries * size_of::<AtomicU64>()).ok(),
            cell_limit,
            cells: AtomicUsize::new(0),
            in_blobs: AtomicU32::new(0),
            in_ring: AtomicU32::new(0),
            footprint: Footprint::default(),
            #[cfg(not(portable))]
            recalls: Slabs::new(size_of::<crate::stack::Recall>(), 16 << 10),
        }
    }

    /// The entries that `hash` may be in.
    #[inline]
    fn entries(&self, hash: u64) -> impl Iterator<Item = &AtomicU64> {
        let table = self.table.as_ref().map_or(&[][..], |table| {
            // SAFETY: the mapping is aligned, lives as long as `self`, and has that many words, for which zeros are valid.
            unsafe { std::slice::from_raw_parts(table.start().cast(), table.len() / size_of::<AtomicU64>()) }
        });
        let first = (hash ^ hash >> 32) as usize;
        (0..PROBES).filter_map(move |probe| table.get(first.wrapping_add(probe) & table.len().wrapping_sub(1)))
    }

    #[inline]
    fn find(&self, hash: u64) -> Option<u32> {
        let mut used = self.entries(hash).map(|entry| entry.load(Acquire)).take_while(|&entry| entry != 0);
        used.find(|entry| entry >> NUMBER_BITS == hash >> NUMBER_BITS).map(|entry| (entry % (1 << NUMBER_BITS)) as u32)
    }

    /// Publishes `items` as a blob, if there is room for one.
    fn publish(&self, pool: &Pool, hash: u64, items: &[u8]) -> Option<u32> {
        self.entries(hash).find(|entry| entry.load(Relaxed) == 0)?;
        let cells = items.len().div_ceil(DATA);
        self.cells
            .fetch_update(Relaxed, Relaxed, |used| Some(used + cells).filter(|&used| used <= self.cell_limit))
            .ok()?;
        let next = |last: u32| Some(last + 1).filter(|next| next >> NUMBER_BITS == 0);
        let number = self.in_blobs.fetch_update(Relaxed, Relaxed, next).ok()? + 1;
        pool.publish(blob::KNOWN_STACK, number, |blob| blob.bytes(items))?;
        // Entries are scattered, so at first each touches another page.
        if number as usize * PAGE <= self.table.as_ref().map_or(0, Mapping::len) {
            self.footprint.add(PAGE);
        }
        let entry = hash >> NUMBER_BITS << NUMBER_BITS | u64::from(number);
        self.entries(hash).find(|free| free.compare_exchange(0, entry, Release, Relaxed).is_ok());
        Some(number)
    }
}

impl Entry {
    /// The number of this thread's stack from `here`, whose `pc` is a return address. It is 0 if there was no room.
    #[inline]
    pub(crate) fn known_stack(&self, here: &Registers) -> u32 {
        let (session, leaf, mut labels) = (self.session(), Registers { pc: here.pc - 1, ..*here }, 0);
        open_spans::of_thread(self.slot, &session.pool, session.id, |cell| {
            let place = cell.span_sp().load(Relaxed) ^ cell.span_pc().load(Relaxed).rotate_left(32);
            labels = mix(labels ^ u64::from(cell.index()), place);
        });
        self.recall_stack(leaf, labels).or_else(|| self.walk_to_known_stack(leaf, labels)).unwrap_or(0)
    }

    #[inline(never)]
    fn walk_to_known_stack(&self, leaf: Registers, labels: u64) -> Option<u32> {
        let work = || {
            let walker = self.walk(leaf)?;
            let walked = Walked::with_names(self.session(), self.slot, walker, false);
            let start = mix(walked.labels, walker.cut().map_or(0, |cut| cut as u64));
            let hash = walker.frames().iter().fold(start, |hash, frame| mix(hash, frame.code));
            let number = self.number_of(hash, |record| record.stack_alone(&walked, 0))?;
            // The ring may lose a stack, so one that lies there is written again each time.
            if number < FIRST_STACK_IN_RING {
                self.remember_stack(walker, leaf, labels, number);
            }
            Some(number)
        };
        #[cfg(unoptimized)]
        return self.off_signal_stack(work);
        #[cfg(not(unoptimized))]
        work()
    }

    /// The number that stands for the stacks of `first` followed by those of `second`.
    #[inline]
    pub(crate) fn known_pair(&self, first: u32, second: u32) -> u32 {
        if first == 0 || second == 0 {
            return first | second;
        }
        let numbers = [first, second].map(u64::from);
        let hash = numbers.into_iter().fold(u64::MAX, mix);
        self.number_of(hash, |record| record.numbers(numbers)).unwrap_or(first)
    }

    #[inline]
    fn number_of(&self, hash: u64, items: impl Fn(&mut Record) -> Option<()>) -> Option<u32> {
        let known = self.session().known_stacks.as_ref()?;
        known.find(hash).or_else(|| self.add_known(known, hash, &items))
    }

    #[cold]
    fn add_known(&self, known: &KnownStacks, hash: u64, items: &dyn Fn(&mut Record) -> Option<()>) -> Option<u32> {
        if known.cells.load(Relaxed) < known.cell_limit {
            let mut draft = Record::draft(self, HEAD);
            items(&mut draft)?;
            if let Some(number) = known.publish(&self.session().pool, hash, draft.bytes()) {
                return Some(number);
            }
        }
        let number = FIRST_STACK_IN_RING + known.in_ring.fetch_add(1, Relaxed) % (STACKS_END - FIRST_STACK_IN_RING);
        let note = |record: &mut Record| record.numbers([number.into()]).and_then(|()| items(record));
        self.write_note(note::KNOWN_STACK, note).map(|()| number)
    }
}
