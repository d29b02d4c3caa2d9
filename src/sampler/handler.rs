//! The signal handler with which a running thread samples itself.
//!
//! The perf clock fires only in user mode, and each of its samples stands for its period. The CPU timer fires on the
//! kernel's ticks, in either mode, and its signal arrives where the thread returns to user mode. So if a thread has
//! both, a timer sample stands only for the ticks that found it in the kernel, which attributes that time to the code
//! that entered the kernel. If it has only the timer, a sample stands for all CPU time since the previous one.
//!
//! # Protocol
//!
//! The handler runs with all signals blocked, and writes to the thread's sample lane, which nothing else uses. It
//! shares only the atomics of `thread::Sampling` with the sampler's thread, where a stale value costs one sample's
//! weight.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::{SHORT_THREAD, health};
use crate::buffer::layout::Word;
use crate::buffer::wire::Sample;
use crate::os::signal::{Delivery, FOR_SAMPLING, Sender};
use crate::os::{self, clock, shared_signals, timers};
use crate::recording::entry::Entry;
use crate::recording::in_sample_lane;
use crate::thread::{Slot, registry};

/// The most user time beyond the interval that a timer sample may stand for. On a crowded CPU, a thread can run only
/// between ticks for dozens of milliseconds. A longer gap means that the signal was blocked, and is not attributed.
const MAX_LATENESS: u64 = 100_000_000;

/// The longest pause after slow samples. It is short enough for the next timer sample to stand for all of it.
const LONGEST_PAUSE: u64 = MAX_LATENESS / 2;

/// The error in the ticks' count of kernel time is corrected gradually, over about this much kernel time.
const CORRECTION_TIME: u64 = 32_000_000;

/// The perf clock's period. It is a little more than the interval, and by no simple fraction, so that its samples drift
/// through any loop whose period is a round number.
pub(super) fn perf_period(interval: u64) -> u64 {
    interval + (interval as f64 * 0.016_180_34) as u64
}

/// Handles the sampling signal. It uses as little as it can of the stack that it is called on, which may be nearly
/// full.
pub(super) extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: these are the arguments of the running handler.
    let delivery = unsafe { Delivery::new(signal, info, context) };
    if delivery.sender() == Sender::Other {
        shared_signals::pass_on(&delivery);
    } else if let Some(slot) = registry::current_when_sampled() {
        // SAFETY: the slot is ours, and the handler was installed to run with all signals blocked.
        unsafe { in_sample_lane(slot, &mut |entry| sample(entry, slot, &delivery)) };
    }
}

/// Restores the program's action for each signal that still has our handler. While a handler is installed, the same
/// signal from another sender would interrupt system calls.
pub(super) fn uninstall() {
    FOR_SAMPLING.into_iter().for_each(shared_signals::hand_back);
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
    // If samples are slow, sampling pauses for as long as one takes, so that the thread still makes progress. It takes
    // two slow samples in a row, as a single one may only have waited for a CPU.
    let cost = ended.saturating_sub(began);
    let steady_cost = cost.min(state.last_cost.swap(cost, Relaxed));
    if steady_cost > interval / 4 {
        state.paused_until.store(ended + steady_cost.min(LONGEST_PAUSE), Relaxed);
    }
}

/// Works out the weights of a sample from the CPU timer. `None` if the sample would add no information.
fn timer_sample(slot: &Slot, interval: u64, now: u64) -> Option<Sample> {
    let state = &slot.sampling;
    let system =
        timers::system_time(slot.tid()).map_or(0, |now| now.saturating_sub(state.system_time.fetch_max(now, Relaxed)));
    let cpu = timers::cpu_time(slot.tid())?;
    let claimed = state.cpu_time.load(Relaxed).max(cpu.saturating_sub(system + interval + MAX_LATENESS));
    let weight = if state.has_perf_clock.load(Relaxed) {
        kernel_weight(system, cpu as i64 - claimed as i64)
    } else {
        cpu.saturating_sub(claimed)
    };
    state.cpu_time.store(claimed + weight, Relaxed);
    let short_weight = if cpu < SHORT_THREAD { state.short_weight.load(Relaxed) } else { 0 };
    // A tick that preempts a thread signals it once it runs again, in the very place where it has waited.
    let away = now.saturating_sub(cpu);
    let was_away = away.saturating_sub(state.off_cpu_time.swap(away, Relaxed)) > interval;
    (weight != 0 || short_weight != 0 || was_away).then_some(Sample { cpu: 0, weight, short_weight, is_tick: true })
}

/// The kernel time that a timer sample stands for. `system`, which the ticks have counted, is an unbiased sample of
/// that time, but on a busy CPU it misses much. `unclaimed`, the CPU time that no sample accounts for, is exact, but
/// includes the end of an earlier system call. So the weight is `system`, corrected slowly towards `unclaimed`.
fn kernel_weight(system: u64, unclaimed: i64) -> u64 {
    let (system, error) = (system as f64, unclaimed as f64 - system as f64);
    (system + error * system / (system + CORRECTION_TIME as f64)) as u64
}
