//! The threads that a recording names. There may be one for each event, so each takes few bytes.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Ns;
use crate::buffer::budget::Budget;
use crate::buffer::wire::Identity;

/// The serial number of a thread that stands for all the short ones. No real thread has it.
pub(crate) const SHORT_THREADS: u32 = 0;

pub(crate) struct Thread {
    pub(crate) serial: u32,
    pub(crate) tid: u32,
    /// The tick at which the profiler first saw it.
    pub(crate) born: u64,
    /// It is empty if no name is known.
    pub(crate) name: Arc<str>,
    /// The tick at which it had that name.
    named: u64,
    /// A hash of the name in its last slice, or 0 if it has had none.
    name_in_slices: u32,
    pub(crate) ended: Option<Ns>,
    /// Whether it recorded an event or a sample, or one is about it.
    pub(crate) is_involved: bool,
    /// Whether its chunks hold an event for its own track.
    pub(crate) has_own_events: bool,
    /// The tick of its last slice before the profile's start, if none since is missing, and whether that left it blocked.
    pub(crate) last_earlier_slice: (u64, bool),
}

#[derive(Default)]
pub(crate) struct Threads {
    /// After [`finish`](Self::finish), in order of their serial numbers.
    all: Vec<Thread>,
    /// Until then, where each serial number is in `all`,
    positions: FxHashMap<u32, u32>,
    /// and the names so far, so that threads of one name share it.
    names: FxHashMap<Arc<str>, ()>,
}

impl Threads {
    /// Finds or adds a thread, which had this identity at the tick `time`. It fails if there is no memory for that.
    pub(super) fn add(&mut self, identity: &Identity, time: u64, budget: &Budget) -> Option<&mut Thread> {
        let Identity { serial, tid, born, .. } = *identity;
        if !self.contains(serial) {
            let name = self.shared_name(identity, budget)?;
            budget.reserve_entry(&mut self.positions).ok()?;
            budget.reserve(&mut self.all, 1).ok()?;
            self.positions.insert(serial, self.all.len() as u32);
            let (named, name_in_slices, ended, is_involved, has_own_events, last_earlier_slice) = Default::default();
            let thread = Thread {
                serial,
                tid,
                born,
                name,
                named,
                name_in_slices,
                ended,
                is_involved,
                has_own_events,
                last_earlier_slice,
            };
            self.all.push(thread);
        }
        let position = self.positions[&serial] as usize;
        if time > self.all[position].named && !identity.name().is_empty() {
            if self.all[position].name.as_bytes() != identity.name() {
                self.all[position].name = self.shared_name(identity, budget)?;
            }
            let thread = &mut self.all[position];
            (thread.tid, thread.born, thread.named) = (tid, born, time);
        }
        Some(&mut self.all[position])
    }

    /// As [`add`](Self::add), for the identity in a slice that lasts from the tick `start` to `end`.
    ///
    /// The sampler reads a name only now and then, and repeats it in each slice. So that name dates from when it first
    /// appeared, and must not replace one that the thread has recorded since.
    pub(super) fn add_from_slice(
        &mut self,
        identity: &Identity,
        (start, end): (u64, u64),
        budget: &Budget,
    ) -> Option<&mut Thread> {
        let hash = FxBuildHasher.hash_one(identity.name()) as u32 | 1;
        let time = match std::mem::replace(&mut self.add(identity, 0, budget)?.name_in_slices, hash) {
            0 => start.max(1),
            previous if previous == hash => 0,
            _ => end,
        };
        self.add(identity, time, budget)
    }

    fn shared_name(&mut self, identity: &Identity, budget: &Budget) -> Option<Arc<str>> {
        let name = String::from_utf8_lossy(identity.name());
        if let Some((known, ())) = self.names.get_key_value(&*name) {
            return Some(known.clone());
        }
        budget.reserve_entry(&mut self.names).ok()?;
        budget.take(name.len() + budget.overhead()).ok()?;
        let name = Arc::<str>::from(name);
        self.names.insert(name.clone(), ());
        Some(name)
    }

    /// Makes sure that a thread gets a track.
    pub(super) fn involve(&mut self, identity: &Identity, budget: &Budget) {
        if let Some(thread) = self.add(identity, 0, budget) {
            thread.is_involved = true;
        }
    }

    pub(super) fn contains(&self, serial: u32) -> bool {
        self.positions.contains_key(&serial)
    }

    pub(super) fn get_mut(&mut self, serial: u32) -> Option<&mut Thread> {
        self.all.get_mut(*self.positions.get(&serial)? as usize)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.all.iter_mut()
    }

    /// Ends the adding. Only the methods below work after it, and only after it.
    pub(super) fn finish(&mut self) {
        (self.positions, self.names) = Default::default();
        self.all.sort_unstable_by_key(|thread| thread.serial);
    }

    pub(crate) fn all(&self) -> &[Thread] {
        &self.all
    }

    /// Where a thread is in [`all`](Self::all).
    pub(crate) fn position(&self, serial: u32) -> Option<usize> {
        self.all.binary_search_by_key(&serial, |thread| thread.serial).ok()
    }

    pub(crate) fn get(&self, serial: u32) -> Option<&Thread> {
        Some(&self.all[self.position(serial)?])
    }
}
