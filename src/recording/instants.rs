//! Turns an `Instant` into ticks.
//!
//! A single rate would not do. An `Instant` runs up to a tenth fast or slow while a time daemon slews the system's
//! clock, and stands still while the machine is suspended. So both clocks are read together now and then, and the
//! readings at which the rate has changed, the *bends*, are kept. Between two of them, an instant is placed on a
//! straight line.
//!
//! # Protocol
//!
//! Whoever sets `is_adding` may add a reading, and anyone else goes on without. A [`Log`] only grows: an entry is
//! written before it is counted, and a reader discards one that the count says may have been overwritten. Nobody waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::Instant;

use crate::os::clock;

/// The least time between two readings that are kept, and so how far beyond the latest one its rate is trusted.
const SPACING_NS: u64 = 1_000_000;
/// How often a reading is wanted although no instant needs one.
const PERIOD_NS: f64 = 10e6;
/// How far a reading may lie from the line between the bends around it.
const TOLERANCE_NS: f64 = 5000.0;
/// Linux slews by no more than a tenth. Where the clocks differ by more, one of them has stood still or jumped.
const MOST_SLEW: f64 = 0.12;

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub(super) struct Point {
    /// The nanoseconds since the start, as `Instant` counts them.
    ns: u64,
    ticks: u64,
}

impl Point {
    /// The ticks for each nanosecond between the two points.
    fn rate_since(self, earlier: Self) -> f64 {
        self.ticks.wrapping_sub(earlier.ticks) as i64 as f64 / self.ns.saturating_sub(earlier.ns).max(1) as f64
    }

    fn ticks_at(self, ns: u64, rate: f64) -> u64 {
        self.ticks.saturating_add_signed(((ns as i64 - self.ns as i64) as f64 * rate) as i64)
    }
}

pub(super) struct Instants {
    pub(super) start: Instant,
    pub(super) start_ticks: u64,
    /// Only the newest reading is used. The other entries let a writer add one while that is being read.
    readings: Log<4>,
    bends: Log<64>,
    /// The tick from which the next reading is wanted.
    pub(super) due: AtomicU64,
    is_adding: AtomicBool,
    /// The least and the greatest rate, as bits, of a line from the last bend that passes near every reading since.
    fitting_rates: [AtomicU64; 2],
}

impl Instants {
    pub(super) fn starting_now() -> Self {
        let (start_ticks, start) = clock::paired_with(Instant::now);
        Self {
            start,
            start_ticks,
            readings: Log::new(),
            bends: Log::new(),
            due: 0.into(),
            is_adding: false.into(),
            fitting_rates: [f64::MIN, f64::MAX].map(|rate| rate.to_bits().into()),
        }
    }

    /// Returns the tick of an instant, or `None` if it lies before the start. Safe anywhere.
    pub(super) fn ticks_at(&self, instant: Instant, tick_length: f64) -> Option<u64> {
        let ns = instant.checked_duration_since(self.start)?.as_nanos().min(1 << 62) as u64;
        let usual_rate = tick_length.recip();
        let latest = self.readings.newest_first().next();
        let mut later = latest.filter(|latest| ns <= latest.ns + SPACING_NS).unwrap_or_else(|| self.now(tick_length));
        if ns > later.ns + SPACING_NS {
            return Some(later.ticks_at(ns, usual_rate));
        }
        let mut rate = usual_rate;
        for earlier in self.bends.newest_first().chain([self.first_point()]) {
            // Another thread may have added bends since `later` was read.
            if earlier.ns >= later.ns {
                continue;
            }
            if earlier.ns <= ns {
                rate = later.rate_since(earlier);
                break;
            }
            later = earlier;
        }
        Some(later.ticks_at(ns, if (rate * tick_length - 1.0).abs() < MOST_SLEW { rate } else { usual_rate }))
    }

    fn first_point(&self) -> Point {
        Point { ns: 0, ticks: self.start_ticks }
    }

    /// Compares the clocks. Safe anywhere.
    #[cold]
    pub(super) fn now(&self, tick_length: f64) -> Point {
        let (ticks, instant) = clock::paired_with(Instant::now);
        let now = Point { ns: instant.duration_since(self.start).as_nanos() as u64, ticks };
        if !self.is_adding.swap(true, Acquire) {
            let latest = self.readings.newest_first().next().unwrap_or(self.first_point());
            if now.ns >= latest.ns + SPACING_NS {
                self.add(latest, now, TOLERANCE_NS / tick_length);
                self.due.store(ticks.saturating_add((PERIOD_NS / tick_length) as u64), Relaxed);
            }
            self.is_adding.store(false, Release);
        }
        now
    }

    /// Adds the reading `now`, and makes `latest` a bend if no straight line fits any more. The caller must have set
    /// `is_adding`. `tolerance` is in ticks.
    fn add(&self, latest: Point, now: Point, tolerance: f64) {
        let mut bend = self.bends.newest_first().next().unwrap_or(self.first_point());
        let [mut least, mut greatest] = self.fitting_rates.each_ref().map(|bits| f64::from_bits(bits.load(Relaxed)));
        if !(least..=greatest).contains(&now.rate_since(bend)) {
            self.bends.push(latest);
            (bend, least, greatest) = (latest, f64::MIN, f64::MAX);
        }
        let (rate, slack) = (now.rate_since(bend), tolerance / (now.ns - bend.ns) as f64);
        self.fitting_rates[0].store(least.max(rate - slack).to_bits(), Relaxed);
        self.fitting_rates[1].store(greatest.min(rate + slack).to_bits(), Relaxed);
        self.readings.push(now);
    }
}

/// The newest `LEN - 1` points that one writer at a time has pushed.
struct Log<const LEN: usize> {
    count: AtomicU64,
    entries: [[AtomicU64; 2]; LEN],
}

impl<const LEN: usize> Log<LEN> {
    fn new() -> Self {
        Self { count: 0.into(), entries: [const { [const { AtomicU64::new(0) }; 2] }; LEN] }
    }

    fn push(&self, point: Point) {
        let count = self.count.load(Relaxed);
        let [ns, ticks] = &self.entries[count as usize % LEN];
        // A reader that sees any of the new entry also sees the count that rules out the old one.
        fence(Release);
        ns.store(point.ns, Relaxed);
        ticks.store(point.ticks, Relaxed);
        self.count.store(count + 1, Release);
    }

    fn newest_first(&self) -> impl Iterator<Item = Point> {
        (0..self.count.load(Acquire)).rev().map_while(|index| {
            let [ns, ticks] = &self.entries[index as usize % LEN];
            let point = Point { ns: ns.load(Relaxed), ticks: ticks.load(Relaxed) };
            fence(Acquire);
            (self.count.load(Relaxed) - index < LEN as u64).then_some(point)
        })
    }
}
