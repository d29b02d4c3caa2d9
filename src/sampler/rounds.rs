//! The sampler's thread, from its start to its end.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::process::Gauges;
use super::roster::Roster;
use super::sources::Sources;
use super::{Shared, health};
use crate::buffer::layout::Word;
use crate::os::{clock, descriptor};

pub(super) fn run(shared: &Shared) {
    if shared.orders.is_abandoned() {
        return;
    }
    let has_own_table = descriptor::take_own_table();
    sample_until_told(shared, has_own_table);
    shared.orders.answer_for_good();
}

fn sample_until_told(shared: &Shared, has_own_table: bool) {
    let Shared { session, settings, orders, .. } = shared;
    let sources = Sources::new(shared, has_own_table);
    let mut roster = Roster::new(&sources);
    let mut process = Gauges::new(&session.pool, &shared.quotas, has_own_table);
    // Threads come and go, and a hang should be seen, however long the interval is.
    let period = settings.interval.clamp(if settings.is_wall { 250_000 } else { 2_000_000 }, 100_000_000);
    let mut due = 0;
    let mut order = orders.first();
    while !order.is_to_end() {
        let now = clock::monotonic_ns();
        health::note_round(now);
        let is_paused = session.pool.header(Word::PauseTicks).load(Relaxed) != 0;
        let mut needed = now;
        if is_paused {
            roster.dismiss();
        } else {
            needed = roster.tick(now, period);
            process.tick(now);
            let ticks = clock::now();
            session.pool.header(Word::Heartbeat).store(ticks, Relaxed);
            session.refresh_if_due(ticks);
        }
        orders.answer(order);
        // If a round takes long, rest at least as long: the ledger loses no time by it.
        let end = clock::monotonic_ns();
        due = (due + period).max(end + (end - now).clamp(period / 4, period * 4)).min(end + period * 4).max(needed);
        order = orders.next(order, if is_paused { Duration::MAX } else { Duration::from_nanos(due - end) });
    }
    if !orders.is_abandoned() {
        roster.dismiss();
    }
}
