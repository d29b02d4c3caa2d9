//! The main loop of the sampler's thread. Each iteration is a round.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::process::Gauges;
use super::requests::Request;
use super::schedule::Schedule;
use super::sources::Sources;
use super::thread_list::{Round, ThreadList};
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
    let mut process = Gauges::new(&session.pool, &shared.quotas, has_own_table);
    let mut schedule = Schedule::new(shared.tick, clock::monotonic_ns());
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
        let sleep = if session.pool.header(Word::PauseTicks).load(Relaxed) != 0 {
            threads.release_all(false);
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
            let needed = threads.look(Round { now, slack: wanted / 2, someone_woke, is_flush });
            process.tick(now);
            let ticks = clock::now();
            session.pool.header(Word::Heartbeat).store(ticks, Relaxed);
            session.refresh_if_due(ticks);
            let spacing = threads.ticks_wanted(now);
            if spacing.is_some() && !is_flush {
                schedule.find_ticks(now);
            }
            // After a long round, sleep at least as long. No time is lost by that, since slices come from the kernel's
            // totals.
            let end = sources.stops.now();
            let rest = (end - now).clamp(period / 4, period * 4);
            wanted = needed.max(now + period).saturating_sub(end).max(rest);
            schedule.plan(end, wanted, spacing)
        };
        requests.answer(request);
        answered = request;
        sources.stops.expect_sleep(sleep);
        someone_woke = session.wakeup.sleep(Duration::from_nanos(sleep), wanted > period && sleep != u64::MAX);
    }
    if !requests.is_abandoned() {
        threads.release_all(true);
    }
}
