//! The sampler's thread, from its start to its end.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::orders::Order;
use super::process::Gauges;
use super::roster::{Roster, Round};
use super::schedule::Schedule;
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
    let mut schedule = Schedule::new(shared.tick, clock::monotonic_ns());
    let period = settings.period();
    let (mut answered, mut wanted, mut someone_woke) = (Order::default(), period, false);
    while orders.newest() == answered {
        sources.stops.allow(u64::MAX);
        session.wakeup.sleep(Duration::MAX, false);
    }
    loop {
        let order = orders.newest();
        if order.is_to_end() {
            break;
        }
        let now = sources.stops.now();
        health::note_round(now);
        let sleep = if session.pool.header(Word::PauseTicks).load(Relaxed) != 0 {
            roster.dismiss(false);
            u64::MAX
        } else {
            let (tick, is_thorough) = (schedule.tick(now), order != answered);
            roster.glance(now, tick, is_thorough);
            if let Some(tick) = tick.filter(|_| roster.sets_the_lead(now)) {
                schedule.adapt(tick, sources.stops.now());
            }
            if tick.is_some() || schedule.is_on_time(now) {
                roster.probe(now, tick);
            }
            let needed = roster.look(Round { now, slack: wanted / 2, someone_woke, is_thorough });
            process.tick(now);
            let ticks = clock::now();
            session.pool.header(Word::Heartbeat).store(ticks, Relaxed);
            session.refresh_if_due(ticks);
            let spacing = roster.ticks_wanted(now);
            if spacing.is_some() && !is_thorough {
                schedule.find_ticks(now);
            }
            // If a round takes long, rest at least as long: the ledger loses no time by it.
            let end = sources.stops.now();
            let rest = (end - now).clamp(period / 4, period * 4);
            wanted = needed.max(now + period).saturating_sub(end).max(rest);
            schedule.plan(end, wanted, spacing)
        };
        orders.answer(order);
        answered = order;
        sources.stops.allow(sleep);
        someone_woke = session.wakeup.sleep(Duration::from_nanos(sleep), wanted > period && sleep != u64::MAX);
    }
    if !orders.is_abandoned() {
        roster.dismiss(true);
    }
}
