//! Times while a daemon slews the system's clock, and after a suspend. `tests/fixture/c/clocks.c` plays both.
//!
//! Each length is judged by the true times around it, so it does not matter how long anything takes.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use profiler::{Config, Profile, Sampling, Timestamp, marker, span};
use support::{Child, ProfileFile};

use crate::tools::native::compile;
use crate::tools::{config, finish, read};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        spans_keep_their_length_whenever_the_clock_is_slewed,
        spans_keep_their_length_without_a_tsc,
        an_instant_lies_where_it_was_taken,
        windows_keep_their_length,
        a_suspend_changes_no_later_time,
        a_correction_for_drift_is_followed,
    ]
}

/// The most that chrony slews by, in parts per million.
const FAST: i64 = 83_333;

/// The sampler runs, but takes no stacks of these idle threads, whose symbols would take most of a test's time.
fn sampled() -> Config {
    Config::default().sampling(Sampling::Cpu).interval(Duration::from_millis(50))
}

fn with_clocks(scenario: fn()) {
    Child::scenario(scenario).env("LD_PRELOAD", compile("clocks.c", "clocks", &["-ldl"])).run().assert_success();
}

fn call(function: &CStr, argument: i64) -> i64 {
    // SAFETY: the functions of clocks.c take one such number or none, and callers ignore the result of those with none.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        mem::transmute::<*mut libc::c_void, Option<extern "C" fn(i64) -> i64>>(address).unwrap()(argument)
    }
}

fn slew(parts_per_million: i64) {
    call(c"slew", parts_per_million);
}

/// In milliseconds, like all times here.
fn true_time() -> f64 {
    call(c"true_ns", 0) as f64 / 1e6
}

fn sleep(time: u64) {
    thread::sleep(Duration::from_millis(time));
}

/// Records a span, and returns the lengths that it may truly have.
fn timed_span(time: u64) -> RangeInclusive<f64> {
    let before = true_time();
    let span = span!("span");
    let opened = true_time();
    sleep(time);
    let least = true_time() - opened;
    drop(span);
    least..=true_time() - before
}

#[track_caller]
fn assert_length(file: &ProfileFile, truth: &RangeInclusive<f64>) {
    let length = file.marker("span").end - file.marker("span").start;
    assert!((truth.start() * 0.995..=truth.end() * 1.005).contains(&length), "{length} is not {truth:?}");
}

fn record_spans_under_slews() {
    // The first recording of the process begins during a slew.
    for (at_start, later) in [(FAST, 0), (0, 0), (0, -FAST), (FAST, FAST)] {
        slew(at_start);
        profiler::start(sampled().capacity(1 << 20).recording_file("slewed.rec")).unwrap();
        sleep(5);
        slew(later);
        let truth = timed_span(30);
        // This is what a kill would leave.
        fs::copy("slewed.rec", "copy.rec").unwrap();
        assert_length(&finish(), &truth);
        assert_length(&read(&Profile::recover("copy.rec").unwrap()), &truth);
    }
}

fn spans_keep_their_length_whenever_the_clock_is_slewed() {
    with_clocks(record_spans_under_slews);
}

fn spans_keep_their_length_without_a_tsc() {
    with_clocks(|| {
        support::process::pretend(c"/sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet\n");
        record_spans_under_slews();
    });
}

/// One moment as an `Instant`, between two in ticks.
fn moment() -> [Timestamp; 3] {
    [Timestamp::now(), Instant::now().into(), Timestamp::now()]
}

fn record_moment([before, instant, after]: [Timestamp; 3]) {
    marker!("before", at: before);
    marker!("at", at: instant);
    marker!("since", since: instant);
    marker!("after", at: after);
}

#[track_caller]
fn assert_moments(file: &ProfileFile, count: usize) {
    let [before, at, since, after] = ["before", "at", "since", "after"].map(|name| {
        let mut times = Vec::from_iter(file.markers(name).iter().map(|marker| marker.start));
        times.sort_by(f64::total_cmp);
        times
    });
    assert_eq!(at.len(), count);
    for n in 0..count {
        let truth = before[n] - 0.1..after[n] + 0.1;
        assert!(truth.contains(&at[n]) && truth.contains(&since[n]), "{n}: {} or {} is not {truth:?}", at[n], since[n]);
    }
}

fn an_instant_lies_where_it_was_taken() {
    with_clocks(|| {
        profiler::start(sampled()).unwrap();
        let mut earlier = Vec::new();
        for rate in [0, FAST, 0, -FAST, FAST] {
            // The sampler would see the change too, but only once it gets a CPU.
            let seen = || marker!("seen", at: Instant::now());
            seen();
            slew(rate);
            seen();
            sleep(10);
            record_moment(moment());
            sleep(10);
            earlier.push(moment());
            sleep(10);
        }
        earlier.into_iter().for_each(record_moment);
        assert_moments(&finish(), 10);
    });
}

fn windows_keep_their_length() {
    const WINDOW: u64 = 100;
    /// Records a marker each millisecond, and returns the true times before each, and one more.
    fn tick() -> Vec<f64> {
        let mut times = vec![true_time()];
        while times[times.len() - 1] < times[0] + WINDOW as f64 + 30.0 {
            marker!("tick");
            sleep(1);
            times.push(true_time());
        }
        times
    }
    #[track_caller]
    fn assert_window(file: &ProfileFile, times: &[f64], end: RangeInclusive<f64>) {
        let left_out = times.len() - 1 - file.markers("tick").len();
        let begins = end.start() - WINDOW as f64 - 0.5..end.end() - WINDOW as f64 + 0.5;
        assert!(times[..left_out].iter().all(|&time| time < begins.end), "the window is too short");
        assert!(times.get(left_out + 1).is_none_or(|&time| time > begins.start), "the window is too long");
    }
    with_clocks(|| {
        slew(FAST);
        let window = Duration::from_millis(WINDOW);
        profiler::start(sampled().max_age(window)).unwrap();
        let (times, before) = (tick(), true_time());
        let profile = profiler::snapshot().unwrap();
        let taken = before..=true_time();
        drop(profiler::stop().unwrap());
        assert_window(&read(&profile), &times, taken);

        let config = sampled().trigger_folder("triggers").trigger_before(window).trigger_after(window);
        profiler::start(config).unwrap();
        let (times, before) = (tick(), true_time());
        profiler::trigger("now");
        let pulled = before..=true_time();
        let mut surely_within = 0;
        while true_time() < before + WINDOW as f64 + 10.0 {
            marker!("afterwards");
            surely_within += usize::from(true_time() < before + WINDOW as f64);
            sleep(1);
        }
        drop(profiler::stop().unwrap());
        let file = ProfileFile::read(fs::read_dir("triggers").unwrap().next().unwrap().unwrap().path());
        assert_window(&file, &times, pulled);
        assert!(file.markers("afterwards").len() >= surely_within, "the file was saved too soon");
    });
}

fn a_suspend_changes_no_later_time() {
    with_clocks(|| {
        // The sampler is off, as it would read the clocks during the suspend.
        profiler::start(config()).unwrap();
        sleep(5);
        record_moment(moment());
        let began = true_time();
        sleep(50);
        call(c"was_suspended", ((true_time() - began) * 1e6) as i64);
        sleep(5);
        let after = moment();
        let truth = timed_span(30);
        record_moment(after);
        let file = finish();
        assert_length(&file, &truth);
        assert_moments(&file, 2);
    });
}

/// Otherwise a recording that runs for days would be seconds off the date.
fn a_correction_for_drift_is_followed() {
    with_clocks(|| {
        slew(400);
        profiler::start(sampled()).unwrap();
        let truth = timed_span(1100);
        let file = finish();
        let span = file.marker("span");
        let corrected = truth.start() * 1.000_35..=truth.end() * 1.000_45;
        assert!(corrected.contains(&(span.end - span.start)), "{span:?} is not {corrected:?}");
    });
}
