//! Makes one track of the CPU time that belongs to no track of its own, so that the tracks add up to the process.
//!
//! A thread that runs for less than a tick has one sample or none, which says nothing about that thread. Many such
//! samples do say how all those threads together spent their time, and the process's clock says how much that was.
//!
//! Ticks are often missed while a thread is new, and not once the sampler watches it. So the samples up to the end of a
//! thread's first account, which are called *early*, stand for at least the CPU time of those accounts.

use rustc_hash::FxHashMap;

use super::observed::{Account, Edges, Observed, Running};
use crate::buffer::budget::Budget;
use crate::buffer::wire::{Balance, Slice};
use crate::profile::{MAX_NS, Ns};

/// With fewer short threads than this, each that the sampler has found keeps its own samples.
const MANY: usize = 32;
/// Less than this is only what a few threads have used in ending, and gets no track.
const LEAST: Ns = 10_000_000;

/// Whether the thread ended young, or was sampled only by the timer that serves threads which the sampler has not found.
fn is_short(thread: &Observed) -> bool {
    let was_never_found = || !thread.running.is_empty() && thread.running.iter().all(|sample| sample.short_weight != 0);
    thread.is_short || (thread.accounts.is_empty() && was_never_found())
}

/// Takes the short threads' samples, if there are many or if only those tell of their time. `balances` are in order.
pub(super) fn pool(
    threads: &mut FxHashMap<u32, Box<Observed>>,
    balances: &[(Ns, Balance)],
    (start, edges): (Ns, Edges),
    budget: &Budget,
) -> Option<Observed> {
    // Without timers, the perf clock's samples are all that they have.
    let has_ticks = |thread: &Observed| thread.running.iter().any(|sample| sample.short_weight != 0);
    let are_many = threads.values().filter(|thread| is_short(thread)).count() >= MANY
        && threads.values().any(|thread| has_ticks(thread));
    let mut pool = Observed { is_pool: true, ..Observed::default() };
    add_unseen_time(&mut pool.accounts, balances, if edges.follows_piece { -MAX_NS } else { start }, budget);
    // What each piece left out would add up.
    let least = if edges.precedes_piece { 1 } else { LEAST };
    let is_much_unseen = pool.on_cpu() >= least;
    // CPU time to add to the pool's, or to take from it, by when it was used.
    let mut changes: Vec<(Ns, Ns)> = Vec::new();
    for thread in threads.values_mut() {
        if is_short(thread) && (are_many || (is_much_unseen && thread.accounts.is_empty())) {
            thread.is_pooled = true;
            thread.accounts.iter().for_each(|one| budget.push(&mut changes, (one.end, one.slice.on_cpu as Ns)));
            move_samples(thread, &mut pool, budget);
        }
    }
    if let Some(last) = pool.accounts.last() {
        let until = if edges.precedes_piece { Ns::MAX } else { last.end };
        fit_unbooked_samples(threads, pool.on_cpu(), until, edges);
        // Their own tracks show the time of these samples, so the pool must not.
        let unbooked = threads.values_mut().flat_map(|thread| thread.unbooked_samples(until));
        unbooked.for_each(|sample| budget.push(&mut changes, (sample.time.min(last.end), -sample.weight)));
        if edges.precedes_piece {
            // The time of any later sample comes with the next piece.
            pool.running.retain(|sample| sample.time <= last.end);
        }
    }
    budget.sort_by_key(&mut pool.running, |sample| (sample.time, sample.stack));
    budget.sort_by_key(&mut changes, |change| *change);
    apply_changes(&mut pool.accounts, changes);
    for (account, (_, balance)) in pool.accounts.iter_mut().zip(balances) {
        account.unreachable = account.slice.on_cpu / 1000 * balance.signal_blocking_share.min(1000);
    }
    (are_many || !pool.running.is_empty() || pool.on_cpu() >= least).then_some(pool)
}

/// A sample stands for a whole interval, though its thread may have ended just after its last slice. So the samples
/// that no slice will cover are scaled down to `unseen`, the time that the process's clock has left for them.
fn fit_unbooked_samples(threads: &mut FxHashMap<u32, Box<Observed>>, unseen: Ns, until: Ns, edges: Edges) {
    let sampled: f64 = never_to_be_booked(threads, until, edges).map(|sample| sample.weight as f64).sum();
    let factor = unseen as f64 / sampled;
    if factor < 1.0 {
        for sample in never_to_be_booked(threads, until, edges) {
            // A sample without weight would lose its stack.
            sample.weight = ((sample.weight as f64 * factor) as Ns).max(1);
        }
    }
}

/// A piece has already left to the next one those samples that a later slice will cover.
fn never_to_be_booked(
    threads: &mut FxHashMap<u32, Box<Observed>>,
    until: Ns,
    edges: Edges,
) -> impl Iterator<Item = &mut Running> {
    let finished = threads.values_mut().filter(move |thread| thread.is_gone || edges.precedes_piece);
    finished.flat_map(move |thread| thread.unbooked_samples(until))
}

/// Adds each change to the account of its time. What an account cannot give is taken from later ones, or else earlier.
fn apply_changes(accounts: &mut [Account], changes: Vec<(Ns, Ns)>) {
    let (mut changes, mut owed) = (changes.into_iter().peekable(), 0);
    let mut add = |account: &mut Account, change: Ns| {
        let on_cpu = change.saturating_add(account.slice.on_cpu as Ns + owed).clamp(-MAX_NS, MAX_NS);
        (account.slice.on_cpu, owed) = (on_cpu.max(0) as u64, on_cpu.min(0));
    };
    for account in accounts.iter_mut() {
        let due = std::iter::from_fn(|| changes.next_if(|change| change.0 <= account.end));
        let change = due.fold(0, |sum: Ns, change| sum.saturating_add(change.1));
        add(account, change);
    }
    accounts.iter_mut().rev().for_each(|account| add(account, 0));
}

/// Moves the thread's samples to the pool, and notes there how much of its time was early.
fn move_samples(thread: &mut Observed, pool: &mut Observed, budget: &Budget) {
    let first = thread.accounts.first();
    for sample in std::mem::take(&mut thread.running).into_iter().filter(|sample| sample.short_weight != 0) {
        let is_early = first.is_none_or(|first| sample.time <= first.end);
        budget.push(&mut pool.running, Running { weight: sample.short_weight, is_early, ..sample });
    }
    let Some(first) = first else { return };
    let covering = pool.accounts.partition_point(|account| account.end < first.end);
    if let Some(account) = pool.accounts.get_mut(covering) {
        account.early = account.early.saturating_add(first.slice.on_cpu);
    }
}

/// A total that a later one falls below was too high by that much, so each counts as the least from it on.
fn add_unseen_time(accounts: &mut Vec<Account>, balances: &[(Ns, Balance)], start: Ns, budget: &Budget) {
    let mut least = u64::MAX;
    for &(end, balance) in balances.iter().rev() {
        let after = least.min(balance.unseen);
        least = after.min(balance.unseen_before);
        let wall = balance.wall.min((end - start).max(0) as u64);
        let on_cpu = ((after - least) as f64 * wall as f64 / balance.wall.max(1) as f64) as u64;
        budget.push(accounts, Account::new(end, Slice { wall, on_cpu, ..Slice::default() }, None));
    }
    accounts.reverse();
}

#[cfg(test)]
mod tests {
    use super::super::layout::Grain;
    use super::*;
    use crate::buffer::wire::Sample;
    use crate::profile::timeline::State;

    const MS: u64 = 1_000_000;

    /// Forty threads each work for a millisecond, wait, and work for another. Ticks are 4 ms apart, so ten would find
    /// each part, but only `early_samples` find the first. Returns the milliseconds shown for each part, and for neither.
    fn shown(early_samples: u32) -> [Ns; 3] {
        let (budget, mut threads) = (Budget::new(), FxHashMap::default());
        let at = |thread: u32, ms: u64| ((u64::from(thread) * 20 + ms) * MS) as Ns;
        // The two parts are told apart by their times.
        let tick = |time| Running::new(time, Sample { short_weight: 4 * MS, is_tick: true, ..Sample::default() }, None);
        for number in 0..40 {
            let account =
                |ms| Account::new(at(number, ms), Slice { wall: 10 * MS, on_cpu: MS, ..Slice::default() }, None);
            let mut thread =
                Observed { accounts: vec![account(10), account(20)], is_short: true, ..Observed::default() };
            if number < early_samples {
                thread.running.push(tick(at(number, 1)));
            }
            if number % 4 == 0 {
                thread.running.push(tick(at(number, 19)));
            }
            threads.insert(number, Box::new(thread));
        }
        let balances = [(at(40, 0), Balance { wall: 800 * MS, ..Balance::default() })];
        let pool = pool(&mut threads, &balances, (0, Edges::default()), &budget).unwrap();
        let mut parts = [0; 3];
        for row in pool.rows(Grain { is_wall: true, is_summed: false, row_length: MS as Ns }, &budget) {
            let part = if row.state == State::Running { usize::from(row.end % at(1, 0) > at(0, 10)) } else { 2 };
            parts[part] += row.weight;
        }
        parts.map(|time| (time as f64 / MS as f64).round() as Ns)
    }

    #[test]
    fn time_that_new_threads_ran_unsampled_does_not_go_to_their_later_work() {
        assert_eq!(shown(10), [40, 40, 0]);
        assert_eq!(shown(3), [40, 40, 0]);
        assert_eq!(shown(1), [12, 40, 28]);
        assert_eq!(shown(0), [0, 40, 40]);
    }

    /// Threads have used `unseen` milliseconds after their last slices, half in each of two balances. Two samples of
    /// 10 ms each have found one of them in the second. Returns the milliseconds of those, and of the pool.
    fn shown_of_an_ended_thread(unseen: u64, edges: Edges) -> [u64; 2] {
        let running = vec![Running::new(150 * MS as Ns, Sample { weight: 10 * MS, ..Sample::default() }, None); 2];
        let thread = Observed { running, is_gone: true, ..Observed::default() };
        let mut threads = FxHashMap::from_iter([(1, Box::new(thread))]);
        let balances = [1, 2].map(|number| {
            let [unseen_before, unseen] = [number - 1, number].map(|halves| halves * unseen * MS / 2);
            ((number * 100 * MS) as Ns, Balance { wall: 100 * MS, unseen_before, unseen, ..Balance::default() })
        });
        let pool = pool(&mut threads, &balances, (0, edges), &Budget::new()).map_or(0, |pool| pool.on_cpu());
        [threads[&1].running.iter().map(|sample| sample.weight).sum(), pool].map(|time| time as u64 / MS)
    }

    #[test]
    fn samples_show_no_more_time_than_the_process_has_used() {
        for edges in [Edges::default(), Edges { follows_piece: true, precedes_piece: true }] {
            assert_eq!(shown_of_an_ended_thread(4, edges), [4, 0]);
            assert_eq!(shown_of_an_ended_thread(32, edges), [20, 12]);
            assert_eq!(shown_of_an_ended_thread(100, edges), [20, 80]);
        }
    }
}
