//! The sampled blocks that have not been freed, by address.
//!
//! # Protocol
//!
//! An address hashes to a counter, which is all that most frees load, and to a bucket of places. A place's `key` says
//! who owns its sample:
//!
//! ```text
//!        inserter: CAS           inserter: release store            a thinner: CAS
//! empty ───────────────▶ HELD ───────────────────────────▶ address ◀──────────────▶ address | HELD
//!   ▲                     │ ▲                                 │                           │
//!   └── its holder ───────┘ └───────── whoever frees the block: CAS ──────────────────────┘
//! ```
//!
//! Whoever sets `HELD` owns the sample. A free that finds it set does not wait: it only takes the address away, and the
//! holder ends the sample when it lets go. Whoever takes an address away lowers its counter. The thread that frees a
//! block has synchronised with its allocation, so it sees both the counter and the key.
//!
//! The table outlives recordings. A place that holds a sample of an earlier one is emptied by whoever comes across it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

use crate::recording::heap::{Heap, Sample};

const COUNTER_BITS: u32 = 16;
const COUNTERS_IN_A_BUCKET: usize = 8;
pub(super) const BUCKETS: usize = (1 << COUNTER_BITS) / COUNTERS_IN_A_BUCKET;

/// Some systems tag the top byte of a pointer. The rest tells blocks apart.
const ADDRESS: usize = (1 << 56) - 1;
const HELD: usize = 1 << 63;

pub(super) struct Place {
    key: AtomicUsize,
    sample: AtomicU64,
}

#[repr(align(128))]
struct Bucket([Place; 8]);

static COUNTERS: [AtomicU8; 1 << COUNTER_BITS] = [const { AtomicU8::new(0) }; _];
/// 1 MiB, of which only the pages that get used cost anything.
static TABLE: [Bucket; BUCKETS] =
    [const { Bucket([const { Place { key: AtomicUsize::new(0), sample: AtomicU64::new(0) } }; _]) }; _];

#[inline(always)]
fn counter_of(address: usize) -> usize {
    // The factor ends in a zero byte, which shifts a pointer's tag out.
    address.wrapping_mul(0x9e37_79b9_7f4a_7d00) >> (64 - COUNTER_BITS)
}

#[inline(always)]
pub(super) fn may_hold(address: usize) -> bool {
    COUNTERS[counter_of(address)].load(Relaxed) != 0
}

pub(super) fn bucket_of(address: usize) -> usize {
    counter_of(address) / COUNTERS_IN_A_BUCKET
}

/// The places of a bucket; none if all are empty, so that a search does not touch unused pages.
pub(super) fn places_in(bucket: usize) -> &'static [Place] {
    let counters = &COUNTERS[bucket * COUNTERS_IN_A_BUCKET..][..COUNTERS_IN_A_BUCKET];
    if counters.iter().all(|counter| counter.load(Relaxed) == 0) { &[] } else { &TABLE[bucket].0 }
}

/// Hands the caller's sample to the table, and returns whether there was room.
pub(super) fn insert(address: usize, sample: Sample) -> bool {
    let take = |place: &&Place| place.key.compare_exchange(0, HELD, Acquire, Relaxed).is_ok();
    let mut empty = TABLE[bucket_of(address)].0.iter().filter(|place| place.key.load(Relaxed) == 0);
    let Some(place) = empty.find(take) else { return false };
    place.sample.store(sample.0, Relaxed);
    COUNTERS[counter_of(address)].fetch_add(1, Relaxed);
    place.key.store(address & ADDRESS, Release);
    true
}

/// For a block that is being freed. Returns its sample, if it has one and that is now the caller's to end.
pub(super) fn remove(address: usize) -> Option<Sample> {
    let take = |key: usize| (key & !HELD == address & ADDRESS).then_some(HELD);
    let mut places = TABLE[bucket_of(address)].0.iter();
    let (place, key) = places.find_map(|place| Some((place, place.key.fetch_update(Acquire, Relaxed, take).ok()?)))?;
    COUNTERS[counter_of(address)].fetch_sub(1, Relaxed);
    if key & HELD != 0 {
        return None;
    }
    let sample = Sample(place.sample.load(Relaxed));
    place.key.store(0, Release);
    Some(sample)
}

impl Place {
    /// The weight of its sample, if it has one of this recording that nobody holds. It may have changed on return.
    pub(super) fn weight(&'static self, heap: Heap) -> Option<u64> {
        let key = self.key.load(Acquire);
        if key == 0 || key & HELD != 0 {
            return None;
        }
        let weight = heap.weight(Sample(self.sample.load(Relaxed)));
        if weight.is_none()
            && let Some(held) = self.hold()
        {
            if heap.is_stale(held.sample) { held.empty() } else { held.let_go(heap) }
        }
        weight
    }

    pub(super) fn hold(&'static self) -> Option<Held> {
        let hold = |key: usize| (key != 0 && key & HELD == 0).then_some(key | HELD);
        let address = self.key.fetch_update(Acquire, Relaxed, hold).ok()?;
        Some(Held { place: self, address, sample: Sample(self.sample.load(Relaxed)) })
    }
}

/// Owns the sample of a place, while its block may be freed at any moment.
#[must_use]
pub(super) struct Held {
    place: &'static Place,
    address: usize,
    pub(super) sample: Sample,
}

impl Held {
    /// Gives the sample back to the table, or ends it if its block has been freed meanwhile.
    pub(super) fn let_go(self, heap: Heap) {
        if self.place.key.compare_exchange(self.address | HELD, self.address, Release, Relaxed).is_err() {
            self.place.key.store(0, Release);
            heap.end(self.sample);
        }
    }

    /// For a sample that no longer exists.
    pub(super) fn empty(self) {
        if self.place.key.swap(0, AcqRel) != HELD {
            COUNTERS[counter_of(self.address)].fetch_sub(1, Relaxed);
        }
    }
}
