//! Hides the sampler's handler from a program that `profiler record` has loaded us into, and shares its signal.
//!
//! The program's calls of `sigaction` are redirected to [`change`]. Where the sampler's handler is installed, that only
//! stores the program's action, and reports the one stored before. The handler passes other senders' signals on to it.
//!
//! A signal is lost if the same one is already pending for its thread, and Go hangs if that happens to its SIGURG. So
//! the sampler leaves SIGURG to a program that handles it, and shares SIGWINCH. That is sent to the whole process, and
//! so never collides with ours.
//!
//! # Protocol
//!
//! A stored action is three words, of which the handler's address is written last (release) and read first (acquire). A
//! signal that races with a change may get the old handler with the new flags and mask, which is harmless. Without a
//! redirection nothing is ever stored, and the sampler acts as if this module did not exist.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

use super::signal::{Action, Delivery, FOR_SAMPLING, Handler};
use super::thread;

struct Stored {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

/// The program's actions, in the order of [`FOR_SAMPLING`]. Zeros are the default action.
static STORED: [Stored; 2] =
    [const { Stored { handler: AtomicUsize::new(0), flags: AtomicI32::new(0), mask: AtomicU64::new(0) } }; _];
/// The address of the sampler's handler, and the process that has last installed it.
static HANDLER: AtomicUsize = AtomicUsize::new(usize::MAX - 1);
static PROCESS: AtomicU32 = AtomicU32::new(0);
static AVOIDS_ALTERNATE_STACKS: AtomicBool = AtomicBool::new(false);

fn stored_for(signal: c_int) -> &'static Stored {
    &STORED[usize::from(signal != FOR_SAMPLING[0])]
}

fn programs_action(signal: c_int) -> Action {
    let (stored, mut action) = (stored_for(signal), Action::default());
    action.0.sa_sigaction = stored.handler.load(Acquire);
    action.0.sa_flags = stored.flags.load(Relaxed);
    action.with_mask(stored.mask.load(Relaxed))
}

fn store(signal: c_int, action: &Action) {
    let stored = stored_for(signal);
    stored.flags.store(action.0.sa_flags, Relaxed);
    stored.mask.store(action.mask(), Relaxed);
    stored.handler.store(action.address(), Release);
}

fn is_samplers(action: &Action) -> bool {
    action.address() == HANDLER.load(Relaxed)
}

/// The action with which the sampler installs its handler.
pub(crate) fn action_for_sampling(signal: c_int, handler: Handler) -> Action {
    HANDLER.store(handler as usize, Relaxed);
    PROCESS.store(thread::pid(), Relaxed);
    fitted_to_program(signal, Action::calling(handler))
}

/// Keeps the handler hidden in a forked child, which has inherited it.
pub(crate) fn adopt_after_fork() {
    PROCESS.store(thread::pid(), Relaxed);
}

/// The kernel applies these flags before any handler runs, so ours has to have the program's.
fn fitted_to_program(signal: c_int, mut ours: Action) -> Action {
    const BY_KERNEL: c_int = libc::SA_RESTART | libc::SA_ONSTACK;
    let programs = programs_action(signal);
    let flags = if programs.has_handler() { programs.0.sa_flags } else { BY_KERNEL };
    ours.0.sa_flags = ours.0.sa_flags & !BY_KERNEL | flags & BY_KERNEL;
    if AVOIDS_ALTERNATE_STACKS.load(Relaxed) {
        ours.0.sa_flags &= !libc::SA_ONSTACK;
    }
    ours
}

/// From now on, the sampler's handler runs on each thread's own stack.
pub(crate) fn avoid_alternate_stacks() {
    AVOIDS_ALTERNATE_STACKS.store(true, Relaxed);
    for signal in FOR_SAMPLING {
        fitted_to_program(signal, Action::of(signal)).install_over(signal, is_samplers);
    }
}

/// Whether the sampler has to do without `signal`, although its handler is installed.
pub(crate) fn is_reserved_for_program(signal: c_int) -> bool {
    signal == libc::SIGURG && programs_action(signal).has_handler()
}

/// Replaces the sampler's handler, if that is installed, with the program's action. If that is a handler too, ours
/// stays to pass signals on to it, so that the next sampler can share the signal.
pub(crate) fn hand_back(signal: c_int) {
    let programs = programs_action(signal);
    if !programs.has_handler() && programs.install_over(signal, is_samplers) {
        store(signal, &Action::default());
    }
}

/// Gives the program a signal that the sampler's sources have not sent.
#[inline(never)]
pub(crate) fn pass_on(delivery: &Delivery) {
    let mut action = programs_action(delivery.signal);
    if !action.has_handler() {
        return;
    }
    if action.is_one_shot() {
        store(delivery.signal, &Action::default());
        action.0.sa_flags &= !libc::SA_RESETHAND;
    }
    delivery.pass_to(&action);
}

/// Does what `sigaction` does for one of the [sampling signals](FOR_SAMPLING), and returns the old action.
pub(crate) fn change(signal: c_int, new: Option<Action>) -> Action {
    let installed = Action::of(signal);
    let old = if is_samplers(&installed) { programs_action(signal) } else { installed };
    let Some(new) = new else { return old };
    // The child of a `vfork` has our memory, but its own actions. Another copy's sampler needs a signal to itself.
    if !is_samplers(&installed) || PROCESS.load(Relaxed) != thread::pid() || new.is_of_a_sampler() {
        new.install(signal);
        return old;
    }
    share(signal, &new, installed);
    let fallback = Action::of(libc::SIGWINCH);
    if is_reserved_for_program(signal) && !is_samplers(&fallback) && !fallback.is_of_a_sampler() {
        share(libc::SIGWINCH, &fallback, installed);
    }
    old
}

fn share(signal: c_int, programs: &Action, ours: Action) {
    store(signal, programs);
    fitted_to_program(signal, ours).install(signal);
}
