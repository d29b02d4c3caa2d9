//! The layer's state for each open span. The registry's extensions would allocate and lock, and cost more than all the
//! rest.
//!
//! # Protocol
//!
//! An id has a few places in a fixed table. A span's creator claims one by CAS and fills it before the id is known to
//! anyone else; its closer, who is the last to know it, empties it with a release store. A span from before the
//! recording gets its place from whoever enters it, and has nothing to fill in.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};

use crate::buffer::wire::{Activity, Ending};
use crate::os::memory::Mapping;
use crate::os::thread;
use crate::recording::Interval;
use crate::recording::links::Links;
use crate::site::Site;

/// More than a recording of the default capacity has cells for. Only the pages that get used cost anything.
const LEN: usize = 1 << 19;
const PLACES: u64 = 8;
const SEVERAL: u64 = u64::MAX;

/// All zeros is a free one.
pub(super) struct Span {
    id: AtomicU64,
    site: AtomicPtr<Site>,
    interval: AtomicU64,
    /// Its id in the profile, which unlike the registry's is never used again.
    own_id: AtomicU64,
    /// The root task that it has been entered in: 0 for none, and [`SEVERAL`] for more than one.
    root: AtomicU64,
    /// Where its latest label is.
    pub(super) label: AtomicU64,
    /// The pointer of the creator's thread, which has a tally of its own so that it needs no locked instruction.
    creator: AtomicUsize,
    creators: Tally,
    others: Tally,
}

struct Tally {
    busy: AtomicU64,
    entered: AtomicU64,
}

/// `None` if there was no memory for the table, which is then always full.
pub(super) struct Spans(Option<Mapping>);

impl Spans {
    pub(super) fn new() -> Self {
        Self(Mapping::anonymous(LEN * size_of::<Span>()).ok())
    }

    /// The registry's ids have a slab index at the bottom, then a thread, and a generation on top. Leaving out the
    /// generation and keeping neighbours together keeps the table's working set small; any other ids work too.
    #[inline(always)]
    fn places(&self, id: u64) -> impl Iterator<Item = &Span> {
        // SAFETY: the mapping has that many spans, for which zeros are valid, and lives as long as `self`.
        let table = self.0.as_ref().map(|table| unsafe { &*table.start().cast::<[Span; LEN]>() });
        let thread = (id >> 32) as u16 as u64;
        (0..PLACES).filter_map(move |place| {
            let start = (thread * PLACES + place).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            Some(&table?[id.wrapping_add(start) as usize % LEN])
        })
    }

    #[inline]
    pub(super) fn claim(&self, id: u64) -> Option<&Span> {
        self.places(id).find(|span| span.id.compare_exchange(0, id, Acquire, Relaxed).is_ok())
    }

    /// For a span that other threads may be entering too. Of two that claim it at once, at least one gives way.
    #[cold]
    pub(super) fn claim_late(&self, id: u64) -> Option<&Span> {
        let claimed = self.claim(id)?;
        fence(SeqCst);
        if self.places(id).any(|span| !std::ptr::eq(span, claimed) && span.id.load(Relaxed) == id) {
            claimed.close();
        }
        self.find(id)
    }

    #[inline]
    pub(super) fn find(&self, id: u64) -> Option<&Span> {
        self.places(id).find(|span| span.id.load(Relaxed) == id)
    }
}

impl Span {
    #[inline]
    pub(super) fn fill(&self, site: &'static Site, interval: Interval, own_id: u64) {
        self.own_id.store(own_id, Relaxed);
        self.site.store(std::ptr::from_ref(site).cast_mut(), Relaxed);
        self.interval.store(interval.to_bits(), Relaxed);
        self.creator.store(thread::pointer(), Relaxed);
    }

    #[inline]
    pub(super) fn site(&self) -> Option<&'static Site> {
        // SAFETY: null, or from a `&'static Site`.
        unsafe { self.site.load(Relaxed).as_ref() }
    }

    #[inline]
    pub(super) fn interval(&self) -> Interval {
        Interval::from_bits(self.interval.load(Relaxed))
    }

    #[inline]
    pub(super) fn own_id(&self) -> u64 {
        self.own_id.load(Relaxed)
    }

    /// Takes note of an entry during a poll of the task `root`. An entry outside any task, as when a cancelled future is
    /// dropped, changes nothing.
    #[inline]
    pub(super) fn enter_in(&self, root: u64) {
        let known = self.root.load(Relaxed);
        if root != 0 && root != known {
            self.root.store(if known == 0 { root } else { SEVERAL }, Relaxed);
        }
    }

    #[inline]
    pub(super) fn add_entry(&self, ticks: u64) {
        if self.creator.load(Relaxed) == thread::pointer() {
            let Tally { busy, entered } = &self.creators;
            busy.store(busy.load(Relaxed).wrapping_add(ticks), Relaxed);
            entered.store(entered.load(Relaxed) + 1, Relaxed);
        } else {
            self.others.busy.fetch_add(ticks, Relaxed);
            self.others.entered.fetch_add(1, Relaxed);
        }
    }

    /// Ends the interval, and frees the place.
    #[inline]
    pub(super) fn close(&self) {
        let mut activity = Activity { busy: 0, count: 0, ending: Ending::Closed };
        for Tally { busy, entered } in [&self.creators, &self.others] {
            activity.busy = activity.busy.saturating_add(busy.load(Relaxed));
            activity.count += entered.load(Relaxed);
            busy.store(0, Relaxed);
            entered.store(0, Relaxed);
        }
        let root = self.root.load(Relaxed);
        self.interval().end_with(Some(activity), |fields| {
            if root != 0 && root != SEVERAL {
                fields.put_links(Links { root, ..Links::default() });
            }
        });
        self.root.store(0, Relaxed);
        self.own_id.store(0, Relaxed);
        self.interval.store(0, Relaxed);
        self.site.store(std::ptr::null_mut(), Relaxed);
        self.id.store(0, Release);
    }
}
