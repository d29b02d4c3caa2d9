//! Keeps the live samples within their room, however large the heap grows.
//!
//! Room is made by merging two samples: one of them stays, with the weight of both. Each stays with a chance in
//! proportion to its own weight. So the weights add up to what they did before, and the bytes of any stack or stretch of
//! time are still estimated without bias. Light samples are merged first, which keeps the error of those estimates low.

use super::live::{self, BUCKETS, Place};
use super::random::Random;
use crate::recording::heap::{Heap, Sample};

/// Among how many samples the two lightest are chosen.
const CANDIDATES: usize = 8;
/// Bounds what one allocation does for others. A sample with the deepest stack takes fewer cells than this.
const MOST_MERGES: usize = 512;

/// Hands a new sample to the table, and makes room for it. Returns false if it is still the caller's.
pub(super) fn admit(heap: Heap, address: usize, sample: Sample, random: Random) -> bool {
    // The new sample is not among the candidates yet. Most are freed soon, and would take an old one's weight along.
    for _ in 0..heap.excess().min(MOST_MERGES) {
        let first = (random.uniform() * BUCKETS as f64) as usize;
        let places = (first..first + BUCKETS).flat_map(|bucket| live::places_in(bucket % BUCKETS));
        if heap.excess() == 0 || merge_lightest(heap, places, random).is_none() {
            break;
        }
    }
    // Other threads may take the place that a merge has emptied.
    for _ in 0..4 {
        if live::insert(address, sample) {
            return true;
        }
        merge_lightest(heap, live::places_in(live::bucket_of(address)).iter(), random);
    }
    false
}

/// Fails if the places hold fewer than two samples, or if another thread was faster.
fn merge_lightest(heap: Heap, places: impl Iterator<Item = &'static Place>, random: Random) -> Option<()> {
    let mut lightest = [(u64::MAX, None); 2];
    for candidate in places.filter_map(|place| Some((place.weight(heap)?, Some(place)))).take(CANDIDATES) {
        if candidate.0 < lightest[0].0 {
            lightest = [candidate, lightest[0]];
        } else if candidate.0 < lightest[1].0 {
            lightest[1] = candidate;
        }
    }
    let (first, second) = (lightest[0].1?, lightest[1].1?);
    let first = first.hold()?;
    let Some(second) = second.hold() else {
        first.let_go(heap);
        return None;
    };
    let (Some(first_weight), Some(second_weight)) = (heap.weight(first.sample), heap.weight(second.sample)) else {
        first.let_go(heap);
        second.let_go(heap);
        return None;
    };
    let first_stays = random.uniform() * (first_weight as f64 + second_weight as f64) <= first_weight as f64;
    let (staying, leaving) = if first_stays { (first, second) } else { (second, first) };
    heap.merge(staying.sample, leaving.sample);
    leaving.empty();
    staying.let_go(heap);
    Some(())
}
