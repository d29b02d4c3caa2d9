//! Keeps a frugal sampler's own CPU time within a budget, however many threads there are and whatever they do.
//!
//! Each round stops looking at threads when its time is up, and the next goes on from there. The sleep in between lasts
//! until the round is paid for. No time is lost by that: a slice comes from the kernel's totals, so a late look only
//! makes it longer. Unused budget is saved up, so a process that is seldom active is watched closely when it is.
//!
//! To start watching a thread costs as much as many looks, and a program starts its threads in bursts. So that has an
//! account of its own, which saves up far more.

use crate::os::{clock, thread, timers};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// The CPU time that rounds may use each second: this much, more for each thread and for each CPU that the process
/// keeps busy, and at most a hundredth of a core.
const BASE_RATE: u64 = 1_200_000;
const RATE_PER_THREAD: u64 = 20_000;
const RATE_PER_BUSY_CPU: f64 = 800_000.0;
const MOST_RATE: u64 = 10 * MS;
/// A round counts as at least this much. To wake a CPU costs the program more than our clock shows.
const LEAST_COST: u64 = 120_000;
/// Rounds save up, or owe, at most what they get in this many seconds.
const SECONDS_SAVED: u64 = 2;
/// A round looks at threads for as long as it takes this much time to pay for.
const PAID_IN: u64 = 200 * MS;
/// Rounds must come well within `health::OVERDUE`.
const LONGEST_REST: u64 = 400 * MS;

/// The CPU time that starting to watch threads may use each second, and the most of it that is saved up.
const ADOPTION_RATE: u64 = 2 * MS;
const ADOPTION_SAVINGS: u64 = SECOND;

/// The time by which a part of a round must end.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<u64>);

impl Deadline {
    pub(super) const NEVER: Self = Self(None);

    pub(super) fn after(time: u64) -> Self {
        Self(Some(clock::monotonic_ns() + time))
    }

    pub(super) fn has_passed(self) -> bool {
        self.0.is_some_and(|deadline| clock::monotonic_ns() >= deadline)
    }
}

pub(super) struct CpuBudget {
    rate: u64,
    /// The CPU time that rounds may still use. It is negative while they are in debt.
    for_rounds: i64,
    for_adoptions: u64,
    /// The time, and the sampler's CPU clock, up to which both accounts are settled.
    settled: (u64, u64),
}

pub(super) fn own_cpu_time() -> u64 {
    timers::cpu_time(thread::tid()).unwrap_or(0)
}

impl CpuBudget {
    pub(super) fn new(now: u64) -> Self {
        let for_rounds = (BASE_RATE * SECONDS_SAVED) as i64;
        Self { rate: BASE_RATE, for_rounds, for_adoptions: ADOPTION_SAVINGS, settled: (now, own_cpu_time()) }
    }

    /// For how long a round may look at threads.
    pub(super) fn time_for_looks(&self) -> u64 {
        self.rate * PAID_IN / SECOND
    }

    /// Runs `adopt`, which is told when to stop unless it `must_finish`, and pays for it.
    pub(super) fn spend_on_adoptions(&mut self, must_finish: bool, adopt: impl FnOnce(Deadline)) {
        let before = own_cpu_time();
        adopt(if must_finish { Deadline::NEVER } else { Deadline::after(self.for_adoptions) });
        let cost = own_cpu_time().saturating_sub(before);
        self.for_adoptions = self.for_adoptions.saturating_sub(cost);
        self.settled.1 += cost;
    }

    /// Pays for the round that has just ended, and returns how long the sampler must now rest.
    pub(super) fn pay_for_round(&mut self, now: u64, threads: usize, busy_cpus: f64) -> u64 {
        let cpu = own_cpu_time();
        let (elapsed, cost) = (now.saturating_sub(self.settled.0), cpu.saturating_sub(self.settled.1).max(LEAST_COST));
        self.settled = (now, cpu);
        self.rate =
            (BASE_RATE + RATE_PER_THREAD * threads as u64 + (RATE_PER_BUSY_CPU * busy_cpus) as u64).min(MOST_RATE);
        let earned = |rate: u64| elapsed.min(1000 * SECOND) * rate / SECOND;
        let most = (self.rate * SECONDS_SAVED) as i64;
        self.for_rounds = (self.for_rounds + earned(self.rate) as i64 - cost as i64).clamp(-most, most);
        self.for_adoptions = (self.for_adoptions + earned(ADOPTION_RATE)).min(ADOPTION_SAVINGS);
        (self.for_rounds.min(0).unsigned_abs() * SECOND / self.rate).min(LONGEST_REST)
    }
}
