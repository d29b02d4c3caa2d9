//! Whether a fault was a crash, and the marker and raw recording that go with one.
//!
//! A handler of the program's may repair a fault, or end the process in a way that we never see. So before it is called
//! the fault is *suspected*: it is recorded as a crash. Afterwards that is *confirmed*, or *withdrawn*. If the handler
//! does not return, as with `siglongjmp`, another thread *settles* the matter later.
//!
//! It uses nothing but system calls and a stack of its own, as the heap or the thread's stack may be what broke.
//!
//! # Protocol
//!
//! `LOCK` is a lock on that stack and on the [`Verdict`]. Another crashing thread waits for it, since passing its
//! signal on would end the process. `IS_IN_DOUBT` says without the lock whether there is a suspicion.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::is_hooked;
use crate::os::procfs::TaskFile;
use crate::os::signal::{self, Action, Delivery};
use crate::os::{clock, cpu, thread};
use crate::recording::{record_crash, withdraw_crashes};
use crate::sinks::raw;
use crate::sinks::signal_safe_lock::SignalSafeLock;

/// One crash may hit several threads, or come back.
const SAME_CRASH_NS: u64 = 2_000_000_000;
/// How long a handler is given to end the process, where nothing shows whether it is still running.
const HANDLER_NS: u64 = 10_000_000_000;
/// How long a handler that has returned is given for its fault to come again.
const RECURRENCE_NS: u64 = 200_000_000;

/// A fault that has been recorded as a crash.
#[derive(Clone, Copy)]
struct Fault {
    signal: c_int,
    tid: u32,
    /// When its raw recording was finished.
    written_ns: u64,
}

#[derive(Clone, Copy)]
struct Suspicion {
    fault: Fault,
    /// Whether the signal is blocked while the program's handler runs. That shows when the thread has left it.
    is_blocked_meanwhile: bool,
    /// Where the handler's frames begin. If the signal is not blocked, a stack pointer outside them shows that the
    /// thread has left it.
    handler_sp: u64,
}

struct Verdict {
    suspected: Option<Suspicion>,
    confirmed: Option<Fault>,
}

#[repr(align(16))]
struct Locked<T>(UnsafeCell<T>);

// SAFETY: only the holder of `LOCK` uses it.
unsafe impl<T> Sync for Locked<T> {}

static LOCK: SignalSafeLock = SignalSafeLock::new();
static STACK: Locked<[u8; 256 << 10]> = Locked(UnsafeCell::new([0; _]));
static VERDICT: Locked<Verdict> = Locked(UnsafeCell::new(Verdict { suspected: None, confirmed: None }));
static IS_IN_DOUBT: AtomicBool = AtomicBool::new(false);

fn with_verdict(work: &mut dyn FnMut(&mut Verdict)) {
    let mut work = || {
        // SAFETY: this runs under `LOCK`.
        let verdict = unsafe { &mut *VERDICT.0.get() };
        work(verdict);
        IS_IN_DOUBT.store(verdict.suspected.is_some(), Relaxed);
    };
    // SAFETY: `LOCK` blocks signals, and makes the stack ours.
    LOCK.with(|| unsafe { cpu::on_stack(STACK.0.get().add(1).cast(), &mut work) });
}

/// Clears the verdict, for a new recording.
pub(super) fn reset() {
    // SAFETY: this runs under `LOCK`.
    LOCK.with(|| unsafe { VERDICT.0.get().write(Verdict { suspected: None, confirmed: None }) });
    IS_IN_DOUBT.store(false, Relaxed);
}

/// Clears the suspicion and the lock, in a forked child.
pub(super) fn reset_after_fork() {
    LOCK.reset_after_fork();
    IS_IN_DOUBT.store(false, Relaxed);
}

/// Records the fault as a crash before `handler` gets it. Returns whether it has. If it `is_likely`, stderr is told
/// too.
#[inline(never)]
pub(super) fn suspect(name: &str, delivery: &Delivery, handler: &Action, is_likely: bool) -> bool {
    let (mut is_suspected, handler_sp) = (false, delivery.frame_address());
    with_verdict(&mut |verdict| {
        verdict.clear_other_thread();
        if is_hooked() && !verdict.has_fault_like(delivery) {
            let fault = verdict.record(name, delivery);
            verdict.suspected =
                Some(Suspicion { fault, is_blocked_meanwhile: handler.blocks(delivery.signal), handler_sp });
            is_suspected = true;
            if is_likely {
                raw::announce_all();
            }
        }
    });
    is_suspected
}

/// The process is about to die of this signal, which may have been suspected.
#[inline(never)]
pub(super) fn confirm(name: &str, delivery: &Delivery, was_suspected: bool) {
    with_verdict(&mut |verdict| {
        if !is_hooked() {
            return;
        }
        verdict.clear_other_thread();
        let is_recorded = (was_suspected && verdict.suspected.is_some()) || verdict.has_fault_like(delivery);
        let fault = if is_recorded { None } else { Some(verdict.record(name, delivery)) };
        let suspected = verdict.suspected.take().map(|suspicion| suspicion.fault);
        verdict.confirmed = fault.or(suspected).or(verdict.confirmed);
        raw::announce_all();
    });
}

/// The handler has dealt with the fault that this thread was suspected of.
#[inline(never)]
pub(super) fn withdraw() {
    with_verdict(&mut |verdict| {
        if verdict.suspected.is_some_and(|suspicion| suspicion.fault.tid == thread::tid()) {
            verdict.withdraw();
        }
    });
}

/// Withdraws a suspicion that is at least `age_ns` old, if its thread has gone on. Returns whether it has.
fn settle_after(age_ns: u64) -> bool {
    let mut suspected = None;
    if IS_IN_DOUBT.load(Relaxed) {
        with_verdict(&mut |verdict| suspected = verdict.suspected);
    }
    let Some(suspicion @ Suspicion { fault, .. }) = suspected else { return false };
    // This is checked outside the lock, which would block the signal and change the stack if the thread is this one.
    let has_gone_on = fault.age_ns() >= age_ns && suspicion.has_gone_on();
    let mut is_withdrawn = false;
    if has_gone_on {
        with_verdict(&mut |verdict| {
            is_withdrawn = verdict.suspected.is_some_and(|suspicion| suspicion.fault.written_ns == fault.written_ns);
            if is_withdrawn {
                verdict.withdraw();
            }
        });
    }
    is_withdrawn
}

/// Withdraws a suspicion if its fault has had time to come again, and has not. Returns whether it has withdrawn one.
pub(super) fn settle_if_due() -> bool {
    settle_after(RECURRENCE_NS)
}

/// Withdraws a suspicion of any age if its thread has gone on. Returns whether it has withdrawn one.
pub(super) fn settle_now() -> bool {
    settle_after(0)
}

impl Fault {
    fn age_ns(&self) -> u64 {
        clock::monotonic_ns().saturating_sub(self.written_ns)
    }
}

impl Suspicion {
    /// Whether its thread has left the handler. One that seems to be in it still is given time to end the process.
    fn has_gone_on(&self) -> bool {
        /// More than a handler uses of its stack.
        const HANDLERS_FRAMES: u64 = 256 << 10;
        let Fault { signal, tid, .. } = self.fault;
        let read = |name| TaskFile::open(tid, name).ok();
        if self.is_blocked_meanwhile
            && let Some(stat) = read("stat").and_then(|file| file.stat().ok())
        {
            return stat.blocked_signals & signal::bit(signal) == 0;
        }
        // The kernel gives a thread's stack pointer only if the thread is blocked, or is the one that asks.
        let sp = read("syscall").and_then(|file| file.blocked().ok()?).map(|blocked| blocked.sp);
        sp.is_some_and(|sp| !(self.handler_sp.saturating_sub(HANDLERS_FRAMES)..self.handler_sp).contains(&sp))
            || self.fault.age_ns() >= HANDLER_NS
            || thread::is_gone(thread::pid(), tid)
    }
}

impl Verdict {
    /// Withdraws the suspicion of another thread that has gone on, so that its fault is not mistaken for this thread's.
    fn clear_other_thread(&mut self) {
        if self.suspected.is_some_and(|suspicion| suspicion.fault.tid != thread::tid() && suspicion.has_gone_on()) {
            self.withdraw();
        }
    }

    /// Whether the signal seems to belong to a crash that is recorded already.
    fn has_fault_like(&self, delivery: &Delivery) -> bool {
        // A thread that faults again has outlived what it was suspected of.
        let suspected = self.suspected.map(|suspicion| suspicion.fault).filter(|fault| fault.tid != thread::tid());
        let mut faults = suspected.iter().chain(&self.confirmed);
        faults.any(|fault| fault.signal == delivery.signal && fault.age_ns() < SAME_CRASH_NS)
    }

    /// Records the marker, and has the raw recording written.
    fn record(&mut self, name: &str, delivery: &Delivery) -> Fault {
        let tid = thread::tid();
        // A handler that aborts is still running, and its fault is the cause.
        if self.suspected.is_some_and(|Suspicion { fault, .. }| fault.tid == tid && !delivery.blocks(fault.signal)) {
            withdraw_crashes();
        }
        record_crash(name, delivery.registers());
        raw::write_all();
        Fault { signal: delivery.signal, tid, written_ns: clock::monotonic_ns() }
    }

    fn withdraw(&mut self) {
        self.suspected = None;
        // Another thread's crash keeps the file.
        if self.confirmed.is_none_or(|fault| fault.age_ns() >= SAME_CRASH_NS) {
            withdraw_crashes();
            raw::take_back_all();
        }
    }
}
