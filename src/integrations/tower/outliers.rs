//! Tells which requests are far slower than the others of their route. Each thread keeps its own tallies, so that the
//! threads share nothing.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use http::Method;
use rustc_hash::{FxHashMap, FxHasher};
use thread_local::ThreadLocal;

/// A request that is quicker than this is no outlier, as the scheduler alone can delay it that much.
const LEAST_TIME: Duration = Duration::from_millis(10);
/// With fewer requests, there is no 99th percentile.
const LEAST_COUNT: u16 = 100;
/// At this count a tally is halved, so that it follows a service whose speed changes.
const MOST_COUNT: u16 = 4096;
const MOST_ROUTES: usize = 1024;

/// A hash of a method and a route.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route(u64);

impl Route {
    /// Without a router, `route` is a path. Its segments that look like ids are left out, so that those paths add up.
    pub(super) fn new(method: &Method, route: &str) -> Self {
        let is_id = |segment: &&str| segment.bytes().any(|byte| byte.is_ascii_digit()) && !segment.contains('.');
        let mut hasher = FxHasher::default();
        method.hash(&mut hasher);
        route.split('/').for_each(|segment| Some(segment).filter(|segment| !is_id(segment)).hash(&mut hasher));
        Self(hasher.finish())
    }
}

/// How many requests have taken each number of bits of microseconds.
#[derive(Default)]
struct Tally {
    count: u16,
    by_bits: [u16; 32],
}

impl Tally {
    /// Adds a request, and returns whether it is an outlier among the earlier ones.
    fn add(&mut self, time: Duration) -> bool {
        let bits = (u128::BITS - time.as_micros().leading_zeros()).min(31) as usize;
        // It takes over twice the rounded percentile if at most 1% are in its own class, the one below, or any above.
        let is_outlier = time >= LEAST_TIME
            && self.count >= LEAST_COUNT
            && self.by_bits[bits - 1..].iter().sum::<u16>() <= self.count / 100;
        self.by_bits[bits] += 1;
        self.count += 1;
        if self.count == MOST_COUNT {
            self.by_bits.iter_mut().for_each(|count| *count /= 2);
            self.count = self.by_bits.iter().sum();
        }
        is_outlier
    }
}

#[derive(Default)]
pub(super) struct Outliers(ThreadLocal<RefCell<FxHashMap<Route, Tally>>>);

impl Outliers {
    /// Adds a request, and returns whether it is an outlier.
    pub(super) fn add(&self, route: Route, time: Duration) -> bool {
        let mut tallies = self.0.get_or_default().borrow_mut();
        if tallies.len() == MOST_ROUTES && !tallies.contains_key(&route) {
            // Anyone can ask for paths without end. Those make way, and the routes that are in use stay if they can.
            tallies.retain(|_, tally| tally.count >= LEAST_COUNT / 10);
            if tallies.len() > MOST_ROUTES / 2 {
                tallies.clear();
            }
        }
        tallies.entry(route).or_default().add(time)
    }
}
