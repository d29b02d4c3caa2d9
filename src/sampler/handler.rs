//! The signal handler with which a running thread samples itself.
//!
//! The perf clock fires only in user mode, and each of its samples stands for its period. The CPU timer fires on the
//! kernel's ticks, in either mode, and its signal arrives where the thread returns to user mode. So beside the perf
//! clock, a timer sample stands for the ticks that have found the thread in the kernel, which charges that time to its
//! caller. Alone, it stands for all CPU time since the last.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::{SHORT_THREAD, health};
use crate::buffer::layout::Word;
use crate::buffer::wire::Sample;
use crate::os::signal::{Action, Delivery, FOR_SAMPLING, Sender};
use crate::os::{self, clock, timers};
use crate::recording::entry::Entry;
use crate::recording::in_sample_lane;
use crate::thread::{self, Slot};

/// User time that a timer sample may stand for, beyond the interval. On a crowded CPU, a thread's turns can fall
/// between the ticks for dozens of milliseconds. If there was more, the signal was held up.
const LATENESS: u64 = 100_000_000;

/// The longest pause after slow samples. It is short enough for the next timer sample to stand for all of it.
const LONGEST_PAUSE: u64 = LATENESS / 2;

/// Over about this much time in the kernel, the samples make up for what its ticks have counted too much or too little.
const EVENED_OVER: u64 = 32_000_000;

/// The perf clock's. A little more than the interval, and by no simple fraction, so that its samples drift through any
/// loop whose period is a round number.
pub(super) fn perf_period(interval: u64) -> u64 {
    interval + (interval as f64 * 0.016_180_34) as u64
}

/// Uses as little as it can of the stack that it is called on, which may be nearly full.
pub(super) extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are our arguments.
    let delivery = unsafe { Delivery::new(signal, info, context) };
    if delivery.sender() != Sender::Other
        && let Some(slot) = thread::current()
    {
        // SAFETY: the slot is ours, and the handler was installed to run with all signals blocked.
        unsafe { in_sample_lane(slot, &mut |entry| sample(entry, slot, &delivery)) };
    }
}

/// Puts the default back where the handler is still ours. With a handler, a signal from anyone else would interrupt calls.
pub(super) fn uninstall() {
    for signal in FOR_SAMPLING {
        Action::default().install_over(signal, |found| found.calls(on_signal));
    }
}

fn sample(entry: &Entry, slot: &Slot, delivery: &Delivery) {
    let (state, pool) = (&slot.sampling, &entry.session().pool);
    let cpu = os::thread::cpu().into();
    entry.end_doze();
    if delivery.came_through_swapped_mask() {
        state.waits_with_signal_mask.store(true, Relaxed);
        return;
    }
    if delivery.sender() == Sender::CpuTimer {
        health::check_if_overdue(entry.session());
    }
    let interval = pool.header(Word::IntervalNs).load(Relaxed);
    let (is_perf, began) = (delivery.sender() == Sender::PerfClock, clock::monotonic_ns());
    if is_perf {
        state.cpu_time.fetch_add(perf_period(interval), Relaxed);
    }
    if began < state.paused_until.load(Relaxed) {
        // The next sample from the same source stands for this one's time too.
        if is_perf {
            state.postponed_weight.fetch_add(perf_period(interval), Relaxed);
        }
        return;
    }
    if is_perf && began < state.next_perf_sample_at.load(Relaxed) {
        return pool.count(Word::LostSamples);
    }
    let sample = if is_perf {
        Some(Sample { weight: perf_period(interval) + state.postponed_weight.swap(0, Relaxed), ..Sample::default() })
    } else {
        timer_sample(slot, interval, began)
    };
    let Some(sample) = sample else { return };
    entry.write_running(Sample { cpu, ..sample }, delivery.registers());
    state.sp.store(delivery.registers().sp, Relaxed);
    state.samples.fetch_add((sample.weight != 0).into(), Relaxed);

    let ended = clock::monotonic_ns();
    if is_perf {
        state.next_perf_sample_at.store(ended + interval / 4, Relaxed);
    }
    // Where samples are slow, the thread gets as long to run between two. One slow sample alone does not count, as it
    // may only have waited for a CPU.
    let cost = ended.saturating_sub(began);
    let steady_cost = cost.min(state.last_cost.swap(cost, Relaxed));
    if steady_cost > interval / 4 {
        state.paused_until.store(ended + steady_cost.min(LONGEST_PAUSE), Relaxed);
    }
}

/// `None` if it would tell nothing.
fn timer_sample(slot: &Slot, interval: u64, now: u64) -> Option<Sample> {
    let state = &slot.sampling;
    let system =
        timers::system_time(slot.tid()).map_or(0, |now| now.saturating_sub(state.system_time.fetch_max(now, Relaxed)));
    let cpu = timers::cpu_time(slot.tid())?;
    let claimed = state.cpu_time.load(Relaxed).max(cpu.saturating_sub(system + interval + LATENESS));
    let weight = match state.has_perf_clock.load(Relaxed) {
        true => kernel_weight(system, cpu as i64 - claimed as i64),
        false => cpu.saturating_sub(claimed),
    };
    state.cpu_time.store(claimed + weight, Relaxed);
    let short_weight = if cpu < SHORT_THREAD { state.short_weight.load(Relaxed) } else { 0 };
    // A tick that preempts a thread signals it once it runs again, in the very place where it has waited.
    let away = now.saturating_sub(cpu);
    let was_away = away.saturating_sub(state.off_cpu_time.swap(away, Relaxed)) > interval;
    (weight != 0 || short_weight != 0 || was_away).then_some(Sample { cpu: 0, weight, short_weight, is_tick: true })
}

/// The ticks are a fair draw of the time in the kernel, but on a busy CPU they miss much of it. The `unclaimed` time is
/// exact, but holds the end of whichever call came before. So that only corrects the ticks' count, and slowly.
fn kernel_weight(system: u64, unclaimed: i64) -> u64 {
    let (system, error) = (system as f64, unclaimed as f64 - system as f64);
    (system + error * system / (system + EVENED_OVER as f64)) as u64
}
