//! Handles the signals that mean a crash, unless a handler of the program's deals with them. Our handler passes each
//! one on, and has the [`verdict`] recorded.
//!
//! # Protocol
//!
//! `EARLIER` is written only while our handler is not installed for that signal.

mod verdict;

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{is_hooked, service};
use crate::os::signal::{self, Action, Delivery};
use crate::os::{loader, process};
use crate::stack::modules;

const SIGNALS: &[(c_int, &str)] = &[
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    // There, compilers abort with `brk`, where on x86-64 they use an illegal instruction.
    #[cfg(target_arch = "aarch64")]
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGABRT, "SIGABRT"),
];
const ABORT: usize = SIGNALS.len() - 1;

struct Earlier {
    action: UnsafeCell<MaybeUninit<Action>>,
    /// Whether our handler can be reached: it is installed, or a later handler may pass the signal to it.
    is_chained: AtomicBool,
    /// For each [`Cause`]: the earlier handler has had it before, and the process lived. It is some runtime's way of
    /// trapping, and too frequent to write the recording for.
    is_routine: [AtomicBool; 3],
}

// SAFETY: see the protocol.
unsafe impl Sync for Earlier {}

// SAFETY: zeros are valid for all its fields.
static EARLIER: [Earlier; SIGNALS.len()] = unsafe { std::mem::zeroed() };

/// Whether our handler for SIGABRT has been removed for as long as a fault is suspected.
static IS_ABORT_UNHANDLED: AtomicBool = AtomicBool::new(false);

impl Earlier {
    fn action(&self) -> &Action {
        // SAFETY: zeros are a valid action too, and see the protocol.
        unsafe { (*self.action.get()).assume_init_ref() }
    }
}

pub(super) fn install() {
    verdict::reset();
    for (&(signal, _), earlier) in SIGNALS.iter().zip(&EARLIER) {
        let found = Action::of(signal);
        // If the handler that we find may pass the signal to ours, installing ours over it would make a loop.
        if !found.is_ignored() && !found.calls(on_signal) && (found.is_default() || !earlier.is_chained.load(Relaxed)) {
            // SAFETY: see the protocol.
            unsafe { earlier.action.get().write(MaybeUninit::new(found)) };
            earlier.is_routine.iter().for_each(|is_routine| is_routine.store(false, Relaxed));
            install_one(signal, earlier);
        }
    }
}

fn install_one(signal: c_int, earlier: &Earlier) {
    earlier.is_chained.store(true, Release);
    // The earlier handler runs on our stack, and one that did not ask for the alternate stack may not fit on it.
    let (handler, found) = (Action::calling(on_signal).marked(), earlier.action());
    let handler =
        if found.is_default() || found.is_on_alternate_stack() { handler } else { handler.on_the_threads_stack() };
    if !handler.install_over(signal, |installed| installed.address() == found.address()) {
        earlier.is_chained.store(false, Relaxed);
    }
}

pub(super) fn uninstall() {
    IS_ABORT_UNHANDLED.store(false, Relaxed);
    (0..SIGNALS.len()).for_each(|index| _ = uninstall_one(index));
}

/// Puts the earlier handler back, if ours is still the one installed. Returns whether it was.
fn uninstall_one(index: usize) -> bool {
    let is_ours = EARLIER[index].action().install_over(SIGNALS[index].0, |installed| installed.calls(on_signal));
    if is_ours {
        EARLIER[index].is_chained.store(false, Relaxed);
    }
    is_ours
}

pub(super) fn reset_after_fork() {
    verdict::reset_after_fork();
}

/// Withdraws a suspected crash that the program has outlived; see [`verdict`]. The service thread calls this now and
/// then.
pub(super) fn settle_if_due() {
    if verdict::settle_if_due() {
        reinstall_for_abort();
    }
}

/// Does the same without waiting for the fault to come again, as a profile is about to be made.
pub(crate) fn settle_now() {
    if verdict::settle_now() {
        reinstall_for_abort();
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = SIGNALS.iter().position(|&(known, _)| known == signal) else { return };
    // SAFETY: these are our arguments.
    let (earlier, delivery) = (&EARLIER[index], unsafe { Delivery::new(signal, info, context) });
    if is_hooked() && service::is_finishing_here() {
        service::give_up_finishing();
    }
    let (name, handler) = (SIGNALS[index].1, earlier.action());
    if handler.is_default() {
        return act_by_default(index, &delivery);
    }

    let cause = Cause::of(&delivery);
    let is_routine = &earlier.is_routine[cause as usize];
    let is_suspected = cause != Cause::GeneratedCode
        && !is_routine.load(Relaxed)
        && verdict::suspect(name, &delivery, handler, cause == Cause::Other);
    // Rust's report of a stack overflow ends in `abort`, and its small signal stack has no room for a second handler.
    if is_suspected && index != ABORT && delivery.is_on_small_stack() && uninstall_one(ABORT) {
        IS_ABORT_UNHANDLED.store(true, Relaxed);
    }
    is_routine.store(true, Relaxed);
    delivery.pass_to(handler);

    if is_suspected && cause == Cause::ProtectedPage && handler.is_one_shot() {
        // The default action is back in any case. If the page is not repaired the process dies, and the file is there.
    } else if is_fatal_now(&delivery) {
        verdict::confirm(name, &delivery, is_suspected);
    } else if is_suspected {
        verdict::withdraw();
        reinstall_for_abort();
    }
}

/// What a signal looks like. Runtimes fault on purpose in the first two ways.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// A trap in code that is in no file, such as a WebAssembly engine's.
    GeneratedCode,
    /// An access to a page that has been protected, as by a garbage collector.
    ProtectedPage,
    Other,
}

impl Cause {
    #[inline(never)]
    fn of(delivery: &Delivery) -> Self {
        /// How far from the stack pointer an overflow may hit the guard page.
        const FRAME: u64 = 64 << 10;
        let (Some(address), at) = (delivery.fault_address(), delivery.registers()) else { return Self::Other };
        let is_memory_fault = matches!(delivery.signal, libc::SIGSEGV | libc::SIGBUS);
        let is_wild_jump = is_memory_fault && address == at.pc;
        let is_overflow = is_memory_fault && address.abs_diff(at.sp) < FRAME;
        // A loader that cannot even find our own code may have loaded the file of any other.
        let is_in_file = modules::is_in_any(at.pc) || loader::find(on_signal as *const () as u64).is_none();
        // An engine that handles overflows itself has a larger signal stack than Rust's.
        if is_wild_jump || (is_overflow && (is_in_file || delivery.is_on_small_stack())) {
            Self::Other
        } else if !is_in_file {
            Self::GeneratedCode
        } else if delivery.is_protection_fault() {
            Self::ProtectedPage
        } else {
            Self::Other
        }
    }
}

/// Handles a signal whose earlier action was the default, by ending the process if that is up to us.
///
/// It is up to us after a fault: a later handler that passes one on has found that it is not its own, and would be
/// called for ever if we only returned. That handler may have dealt with any other signal, unless it belongs to another
/// copy of this crate or the signal comes from `abort`.
#[inline(never)]
fn act_by_default(index: usize, delivery: &Delivery) {
    let is_up_to_us = delivery.is_fault() || is_profilers(delivery.signal);
    if is_up_to_us || is_abort(delivery) {
        verdict::confirm(SIGNALS[index].1, delivery, false);
    }
    if is_up_to_us {
        uninstall_one(index);
        Action::default().install(delivery.signal);
        if !delivery.will_recur() {
            process::raise(delivery.signal);
        }
    }
}

/// Whether the installed handler is that of some copy of this crate.
#[inline(never)]
fn is_profilers(signal: c_int) -> bool {
    let installed = Action::of(signal);
    installed.calls(on_signal) || installed.is_marked()
}

/// Whether the signal comes from `abort`, which goes on to kill the process when a handler returns.
fn is_abort(delivery: &Delivery) -> bool {
    delivery.signal == libc::SIGABRT && delivery.was_raised()
}

/// Whether the process will die of the signal, now that the earlier handler has returned.
#[inline(never)]
fn is_fatal_now(delivery: &Delivery) -> bool {
    let will_come_again = || delivery.is_fault() || signal::pending() & signal::bit(delivery.signal) != 0;
    is_abort(delivery) || (Action::of(delivery.signal).is_default() && will_come_again())
}

#[inline(never)]
fn reinstall_for_abort() {
    if IS_ABORT_UNHANDLED.swap(false, Relaxed) {
        install_one(libc::SIGABRT, &EARLIER[ABORT]);
    }
}
