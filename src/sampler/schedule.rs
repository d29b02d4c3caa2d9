//! Decides when the sampler's next round is.
//!
//! Rounds come at random times, so that no loop of the program's can run in step with them. On request, some come just
//! before a kernel tick instead. The timers that they start then fire on that tick, and the stacks that they read are
//! those that it samples.

use crate::os::ticks::Ticks;

const MICROSECOND: u64 = 1000;
/// Within this time of a tick, a thread is assumed to be where the tick finds it.
const NEAR: u64 = 150 * MICROSECOND;
/// Finding the ticks takes a spin, so each try waits this much longer than the last.
const BACK_OFF: u64 = 5_000_000;

pub(super) struct Random(u64);

impl Random {
    pub(super) fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// A number below `limit`. Its quality hardly matters, as long as it is unrelated to what the program does.
    pub(super) fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((u128::from(self.0) * u128::from(limit)) >> 64) as u64
    }
}

/// The tick that a round comes before.
#[derive(Clone, Copy)]
pub(super) struct Tick {
    pub(super) time: u64,
}

impl Tick {
    pub(super) fn is_near(self, now: u64) -> bool {
        self.time.abs_diff(now) < NEAR
    }
}

pub(super) struct Schedule {
    random: Random,
    /// `None` if no timer follows the ticks.
    tick_period: Option<u64>,
    ticks: Option<Ticks>,
    /// When to next try to measure the ticks, and how many tries there have been.
    search: (u64, u64),
    /// How long before a tick to wake. It follows how long waking and arming take on this machine.
    lead: u64,
    /// The last tick that was aimed at, and whether the coming round is for it.
    aim: (u64, bool),
    /// When the coming round is to be.
    planned: u64,
}

impl Schedule {
    pub(super) fn new(tick_period: Option<u64>, now: u64) -> Self {
        Self {
            random: Random::new(now),
            tick_period,
            ticks: None,
            search: (0, 0),
            lead: NEAR,
            aim: (0, false),
            planned: 0,
        }
    }

    /// Measures when the ticks come, if that is not known yet.
    pub(super) fn find_ticks(&mut self, now: u64) {
        if self.ticks.is_none() && now >= self.search.0 {
            self.ticks = self.tick_period.and_then(Ticks::find);
            self.search = (now + self.search.1 * BACK_OFF, self.search.1 + 1);
        }
    }

    /// Returns how long to sleep, which is `wanted` on average, or less for a round before every `spacing` ticks.
    pub(super) fn plan(&mut self, now: u64, wanted: u64, spacing: Option<u64>) -> u64 {
        (self.aim.1, self.planned) = (false, now + wanted / 2 + self.random.below(wanted));
        if let Some((ticks, spacing)) = self.ticks.zip(spacing) {
            let (next, period) = (now + ticks.until_next(), ticks.period);
            let earliest = (now + self.lead).max(self.aim.0 + spacing * period - period / 2);
            let tick = next + earliest.saturating_sub(next).next_multiple_of(period);
            if tick - self.lead - now <= wanted + wanted / 2 {
                (self.aim, self.planned) = ((tick, true), tick - self.lead);
            }
        }
        self.planned - now
    }

    /// Whether this round came when it was planned. One that has waited for a CPU mostly gets it at a tick, and so its
    /// time is not random.
    pub(super) fn is_on_time(&self, now: u64) -> bool {
        now.abs_diff(self.planned) < 2 * NEAR
    }

    /// The tick that this round is for, unless something else has woken the sampler early.
    pub(super) fn tick(&self, now: u64) -> Option<Tick> {
        (self.aim.1 && now + self.lead >= self.aim.0).then_some(Tick { time: self.aim.0 })
    }

    /// Adjusts the lead so that about one round in eight is late. Call it when the work that had to precede `tick` is
    /// done.
    pub(super) fn adapt(&mut self, tick: Tick, now: u64) {
        if now < tick.time {
            self.lead -= self.lead / 64;
        } else if now - tick.time < 2 * NEAR {
            // Any later, and the sampler has waited for a CPU, which no lead would help. Rounds that arm threads can be
            // rare, so a lead that is far too short must grow in few steps.
            self.lead += (self.lead / 8).max((now - tick.time) / 2);
        }
        self.lead = self.lead.clamp(20 * MICROSECOND, 600 * MICROSECOND);
    }
}
