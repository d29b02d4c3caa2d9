//! Promise 6: memory stays within the capacity, the newest events are kept, and every loss is counted.

use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use profiler::{Config, counter, marker, span};
use support::Phase;

use crate::tools::{assert_called_from, assert_numbered, config, finish, leaf, memory, names, numbers, on_thread};
use crate::tools::{read, start, with_background};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        ten_million_unique_strings_then_3000_short_threads: 600,
        unique_stacks_stay_within_the_capacity,
        a_hundred_thousand_threads_leave_nothing_behind: 600,
        a_thousand_idle_threads_cost_their_bytes,
        after_wrapping_all_threads_have_every_event_since_one_moment,
        snapshots_of_a_wrapping_ring_are_whole,
        an_open_span_outlives_the_wrapping_of_the_ring,
        an_event_larger_than_the_ring_spoils_nothing,
        counters_load_after_wrapping,
        stop_gives_the_memory_back,
        max_age_leaves_out_older_events,
    ]
}

const MIB: i64 = 1 << 20;

fn ten_million_unique_strings_then_3000_short_threads() {
    const STRINGS: u64 = 10_000_000;
    const THREADS: u64 = 3000;
    let text =
        |n: u64| format!("{n:08} is a string that no other marker has, of about the length of a query or a path");

    let before = memory("VmRSS");
    profiler::start(config().capacity(16 << 20)).unwrap();
    let mut unique = text(0).into_bytes();
    for n in 0..STRINGS {
        marker!("unique", n, text = str::from_utf8(&unique).unwrap());
        increment(&mut unique[..8]);
    }
    let kept_before_threads = {
        let grown = memory("VmHWM") - before;
        assert!(grown <= 32 * MIB, "the process grew by {grown} bytes");
        profiler::snapshot().unwrap().stats().kept()
    };
    (0..THREADS).for_each(|n| on_thread(&format!("short-{n}"), || marker!("short", n)));

    let profile = profiler::stop().unwrap();
    let stats = profile.stats();
    assert_eq!((stats.recorded(), stats.dropped()), (STRINGS + THREADS, 0));
    assert!(kept_before_threads as usize * unique.len() > 8 << 20, "half of the capacity holds no strings");
    assert!(stats.kept() > kept_before_threads * 9 / 10, "short threads left {stats:?} of {kept_before_threads}");

    let mut json = Vec::new();
    profile.write_json(&mut json).unwrap();
    // So the default capacity stays far below the 512 MiB at which the viewer turns to a slow parser.
    assert!(json.len() < 2 * (16 << 20), "{} bytes of JSON", json.len());

    let file = read(&profile);
    let markers = file.markers("unique");
    let oldest = STRINGS - (stats.kept() - THREADS);
    assert_numbered(&markers, oldest..STRINGS);
    markers.iter().zip(oldest..).for_each(|(marker, n)| assert_eq!(marker.data["text"], text(n)));
    for n in 0..THREADS {
        assert_eq!(file.thread(&format!("short-{n}")).marker("short").data["n"], n);
    }
}

/// Adds one to a decimal number; formatting would take most of the test's time.
fn increment(digits: &mut [u8]) {
    let last = digits.len() - 1;
    digits[last] += 1;
    if digits[last] > b'9' {
        digits[last] = b'0';
        increment(&mut digits[..last]);
    }
}

fn unique_stacks_stay_within_the_capacity() {
    const BITS: u32 = 16;
    /// Spells the low bits of `n` in frames, the lowest next to the root, so that no stack shares much with the last.
    fn spell(n: u64, bit: u32) {
        match (bit, n >> bit & 1) {
            (BITS, _) => leaf("unique", n),
            (_, 0) => zero(n, bit),
            _ => one(n, bit),
        }
    }
    // They differ, or the compiler would make one function of them.
    #[inline(never)]
    fn zero(n: u64, bit: u32) {
        spell(n, bit + 1);
        std::hint::black_box(0);
    }
    #[inline(never)]
    fn one(n: u64, bit: u32) {
        spell(n, bit + 1);
        std::hint::black_box(1);
    }

    profiler::start(config().capacity(1 << 20)).unwrap();
    (0..1 << 13).for_each(|n| spell(n, 0));
    let when_full = memory("VmRSS");
    (1 << 13..1 << BITS).for_each(|n| spell(n, 0));
    let grown = memory("VmRSS") - when_full;
    assert!(grown < MIB, "the process grew by {grown} bytes");

    let file = finish();
    let markers = file.markers("unique");
    assert!(markers.len() > 500);
    assert_numbered(&markers, (1 << BITS) - markers.len() as u64..1 << BITS);
    for marker in markers {
        assert_called_from(marker, "unique_stacks_stay_within_the_capacity");
        let bits = marker.stack.iter().filter(|frame| frame.is("zero") || frame.is("one"));
        assert_eq!(marker.data["n"], bits.fold(0, |n, frame| n << 1 | u64::from(frame.is("one"))));
    }
}

fn a_hundred_thousand_threads_leave_nothing_behind() {
    const THREADS: u64 = 100_000;
    let run = |numbers: std::ops::Range<u64>| {
        // In batches, as waking each thread in turn is slow on a busy machine.
        for batch in numbers.step_by(20) {
            let threads: Vec<_> = (batch..batch + 20).map(|n| thread::spawn(move || marker!("short", n))).collect();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
    };
    let assert_flat = |state: &str, threads: u64| {
        let resources = || (fs::read_dir("/proc/self/fd").unwrap().count(), fs::read("/proc/self/timers").ok());
        run(0..threads / 5);
        let before = (memory("VmRSS"), resources());
        run(threads / 5..threads);
        let grown = memory("VmRSS") - before.0;
        assert!(grown < 2 * MIB, "{state}, the process grew by {grown} bytes");
        assert_eq!(resources(), before.1, "{state}");
    };
    assert_flat("while off", THREADS / 5);
    profiler::start(config().capacity(1 << 20)).unwrap();
    assert_flat("while on", THREADS);
    profiler::pause().unwrap();
    assert_flat("while paused", THREADS / 5);

    let profile = profiler::stop().unwrap();
    assert_eq!(profile.stats().dropped(), 0);
    let newest = numbers(&read(&profile).markers("short"));
    assert!((THREADS - 1000..THREADS).all(|n| newest.contains(&n)));
}

fn a_thousand_idle_threads_cost_their_bytes() {
    const THREADS: usize = 1000;
    profiler::start(config().capacity(1 << 20)).unwrap();
    let turn = Barrier::new(THREADS + 1);
    let profile = thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                marker!("idle");
                turn.wait();
                turn.wait();
            });
        }
        turn.wait();
        (0..1000).for_each(|n| marker!("busy", n));
        let profile = profiler::stop();
        turn.wait();
        profile.unwrap()
    });
    let file = read(&profile);
    assert_eq!(file.markers("idle").len(), THREADS, "{:?}", profile.stats());
    assert_numbered(&file.markers("busy"), 0..1000);
}

/// A slow thread's old events must not linger beside a gap in a fast thread's: that would show a false history.
fn after_wrapping_all_threads_have_every_event_since_one_moment() {
    const EVENTS: u64 = 100_000;
    profiler::start(config().capacity(256 << 10)).unwrap();
    let turn = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..EVENTS).step_by(500) {
                turn.wait();
                marker!("event", n);
                turn.wait();
            }
        });
        for n in 0..EVENTS {
            if n.is_multiple_of(500) {
                turn.wait();
                turn.wait();
            } else {
                marker!("event", n);
            }
        }
    });
    let profile = profiler::stop().unwrap();
    let stats = profile.stats();
    assert!(stats.recorded() == EVENTS && stats.overwritten() > 0 && stats.kept() > 2000, "{stats:?}");
    assert_numbered(&read(&profile).markers("event"), stats.overwritten()..EVENTS);
}

fn snapshots_of_a_wrapping_ring_are_whole() {
    let text = |n: u64| n.to_string().repeat(n as usize % 40);
    let written = AtomicU64::new(0);
    let write = |_, n| {
        marker!("event", stack: n % 8 == 0, n, text = text(n).as_str());
        written.fetch_add(1, Relaxed);
    };
    profiler::start(config().capacity(256 << 10)).unwrap();
    let snapshots = with_background(3, write, || {
        let snapshot_later = |round: u64| {
            while written.load(Relaxed) < round * 10_000 {
                thread::yield_now();
            }
            profiler::snapshot().unwrap()
        };
        (1..=5).map(snapshot_later).collect::<Vec<_>>()
    });
    assert!(snapshots[4].stats().overwritten() > 0);
    let mut checked = 0;
    for snapshot in &snapshots {
        for thread in &read(snapshot).threads {
            let markers = thread.markers("event");
            let found = numbers(&markers);
            assert!(found.is_sorted_by(|a, b| a + 1 == *b) || snapshot.stats().dropped() > 0, "a gap in {found:?}");
            for (marker, n) in markers.iter().zip(found) {
                assert_eq!((marker.data["text"].as_str(), marker.stack.is_empty()), (Some(&*text(n)), n % 8 != 0));
                checked += 1;
            }
        }
    }
    assert!(checked > 1000);
}

fn an_open_span_outlives_the_wrapping_of_the_ring() {
    profiler::start(config().capacity(128 << 10)).unwrap();
    let span = span!("long", file = "a.txt");
    (0..50_000).for_each(|n| marker!("filler", n));
    leaf("inside", 0);
    let open = read(&profiler::snapshot().unwrap());
    drop(span);
    for (file, phase) in [(open, Phase::Start), (finish(), Phase::Interval)] {
        assert_eq!((file.marker("long").phase, file.marker("long").data["file"].as_str()), (phase, Some("a.txt")));
        assert!(file.marker("inside").stack.has("long"));
    }
}

fn an_event_larger_than_the_ring_spoils_nothing() {
    profiler::start(config().capacity(64 << 10)).unwrap();
    let text = "x".repeat(4096);
    let span = span!("large");
    (0..100).for_each(|n| span.record(["a", "b"][n % 2], text.as_str()));
    drop(span);
    let t = text.as_str();
    marker!(
        "large",
        a = t,
        b = t,
        c = t,
        d = t,
        e = t,
        f = t,
        g = t,
        h = t,
        i = t,
        j = t,
        k = t,
        l = t,
        m = t,
        n = t,
        o = t,
        p = t,
        q = t
    );
    marker!("later");
    let profile = profiler::stop().unwrap();
    let stats = profile.stats();
    assert!(stats.recorded() == 3 && stats.dropped() + stats.cut_fields() > 0, "{stats:?}");
    assert_eq!(names(&read(&profile)).last(), Some(&"later"));
}

fn counters_load_after_wrapping() {
    profiler::start(config().capacity(64 << 10)).unwrap();
    (0..50_000).for_each(|_| counter!("sent", 2));
    let profile = profiler::stop().unwrap();
    assert!(profile.stats().overwritten() > 0);
    assert_eq!(read(&profile).counter("sent").total(), 100_000.0);
}

fn stop_gives_the_memory_back() {
    let text = "x".repeat(2000);
    let fill_and_stop = || {
        start();
        (0..20_000).for_each(|_| marker!("filler", text = text.as_str()));
        let while_full = memory("VmRSS");
        drop(profiler::stop().unwrap());
        #[cfg(target_env = "gnu")]
        // SAFETY: `malloc_trim` has no preconditions. What glibc caches is not the profiler's to give back.
        unsafe {
            libc::malloc_trim(0)
        };
        while_full
    };
    let before = memory("VmRSS");
    for _ in 0..3 {
        assert!(fill_and_stop() - before > 32 * MIB);
        let left = memory("VmRSS") - before;
        assert!(left < 8 * MIB, "{left} bytes were not given back");
    }
}

fn max_age_leaves_out_older_events() {
    const AGE: Duration = Duration::from_millis(200);
    // A stall between the last marker and `stop` ages that marker too; then the attempt shows nothing.
    let attempt = |_| {
        profiler::start(Config::default().max_age(AGE)).unwrap();
        marker!("old");
        thread::sleep(2 * AGE);
        let before_new = Instant::now();
        marker!("new");
        let profile = profiler::stop().unwrap();
        (before_new.elapsed() < AGE / 2).then_some(profile)
    };
    let profile = (0..).find_map(attempt).unwrap();
    assert_eq!((profile.stats().kept(), profile.stats().overwritten()), (1, 1));
    let file = read(&profile);
    assert!(file.markers("old").is_empty() && file.markers("new").len() == 1);
}
