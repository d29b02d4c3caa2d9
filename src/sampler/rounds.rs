//! The main loop of the sampler's thread. Each iteration is a round.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::fresh_blocks::FreshBlocks;
use super::process::Gauges;
use super::report::Warning;
use super::requests::Request;
use super::schedule::Schedule;
use super::sources::Sources;
use super::thread_list::{Flush, Round, ThreadList};
use super::{Shared, health};
use crate::buffer::layout::Word;
use crate::os::{clock, descriptor};

pub(super) fn run(shared: &Shared) {
    if shared.requests.is_abandoned() {
        return;
    }
    let has_own_table = descriptor::take_own_table();
    sample_until_told(shared, has_own_table);
    shared.requests.mark_finished();
}

fn sample_until_told(shared: &Shared, has_own_table: bool) {
    let Shared { session, settings, requests, .. } = shared;
    let sources = Sources::new(shared, has_own_table);
    let mut threads = ThreadList::new(&sources);
    let mut process = Gauges::new(shared, has_own_table);
    let mut schedule = Schedule::new(shared.tick, clock::monotonic_ns());
    let mut fresh_blocks = FreshBlocks::new(settings.is_frugal);
    let period = settings.period();
    let (mut answered, mut wanted, mut someone_woke) = (Request::default(), period, false);
    while requests.newest() == answered {
        sources.stops.expect_sleep(u64::MAX);
        session.wakeup.sleep(Duration::MAX, false);
    }
    loop {
        let request = requests.newest();
        if request.is_to_end() {
            break;
        }
        let now = sources.stops.now();
        health::note_round(now);
        let mut may_be_woken = false;
        let sleep = if session.pool.header(Word::PauseTicks).load(Relaxed) != 0 {
            threads.release_all(false);
            beat(shared);
            u64::MAX
        } else {
            let (tick, is_flush) = (schedule.tick(now), request != answered);
            threads.discover(now, tick, is_flush);
            if let Some(tick) = tick
                && threads.should_adapt_lead(now)
            {
                schedule.adapt(tick, sources.stops.now());
            }
            if tick.is_some() || schedule.is_on_time(now) {
                threads.probe(now, tick);
            }
            let flush = match (is_flush, settings.is_frugal) {
                (false, _) => Flush::No,
                (true, true) => Flush::Light,
                (true, false) => Flush::Thorough,
            };
            let needed = threads.look(Round { now, slack: wanted / 2, someone_woke, flush });
            if !is_flush {
                fresh_blocks.stay_ahead(&session.pool);
            }
            process.tick(now);
            if session.pool.is_short_of_disk() {
                shared.warn(Warning::OutOfDisk);
            }
            session.refresh_if_due(beat(shared));
            let spacing = threads.ticks_wanted(now);
            if spacing.is_some() && !is_flush {
                schedule.find_ticks(now);
            }
            // After a long round, sleep at least as long. No time is lost by that, since slices come from the kernel's
            // totals.
            let end = sources.stops.now();
            let rest = (end - now).clamp(period / 4, period * 4);
            let rest_for_budget = threads.pay_for_round(end);
            wanted = needed.max(now + period).saturating_sub(end).max(rest).max(rest_for_budget);
            may_be_woken = wanted > period && rest_for_budget == 0;
            // A frugal sampler has no rounds to spare for ticks, so it only moves those that it would make anyway.
            let slowdown = if settings.is_frugal { wanted.div_ceil(sources.timer_spacing()) } else { 1 };
            schedule.plan(end, wanted, spacing.map(|spacing| spacing * slowdown))
        };
        requests.answer(request);
        answered = request;
        sources.stops.expect_sleep(sleep);
        someone_woke = session.wakeup.sleep(Duration::from_nanos(sleep), may_be_woken);
    }
    if !requests.is_abandoned() {
        threads.release_all(true);
        // The end also answers any request for a round that is still open.
        beat(shared);
    }
}

/// Publishes the current tick, and returns it. Whoever reads it (acquire) finds all the sampler's records up to then.
fn beat(shared: &Shared) -> u64 {
    let ticks = clock::now();
    shared.session.pool.header(Word::Heartbeat).store(ticks, Release);
    ticks
}
