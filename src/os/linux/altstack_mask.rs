//! Blocks the sampling signal while a handler of the program's runs on an alternate stack, by adding the signal to that
//! handler's mask. If that stack had no room for another signal frame, the kernel would kill the process.
//!
//! # Protocol
//!
//! The sampler's thread creates an [`AltStackMask`], which patches the masks of the installed handlers, and now and
//! then has it look for new ones. Where [`interpose`](super::interpose) works, a handler is patched as it is installed,
//! and the change is hidden from the program. Both record the handler in `PATCHED`. A race can at worst leave our
//! signal in a mask, where it delays only a sample.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cpu::syscall;
use super::signal::{Action, bit};

/// The bit of the signal that is added to masks, or 0 while there is no [`AltStackMask`].
static ADDED_SIGNAL: AtomicU64 = AtomicU64::new(0);
/// By signal, the address of the handler whose mask has been changed, or 0.
static PATCHED: [AtomicU64; 65] = [const { AtomicU64::new(0) }; _];

/// The kernel's form of an action: handler, flags, restorer, mask.
type RawAction = [u64; 4];

/// Adds a signal to the masks of handlers that use an alternate stack, and takes it out again when dropped.
pub(crate) struct AltStackMask {
    signal: c_int,
}

impl AltStackMask {
    pub(crate) fn new(signal: c_int) -> Self {
        unpatch_all();
        ADDED_SIGNAL.store(bit(signal), Relaxed);
        let mut mask = Self { signal };
        mask.renew();
        mask
    }

    /// Patches the handlers that have been installed since the last call.
    pub(crate) fn renew(&mut self) {
        for signal in 1..=64 {
            let found @ [handler, flags, _, mask] = swap_action(signal, None);
            if needs_patch(signal, flags as c_int) && handler > libc::SIG_IGN as u64 && mask & bit(self.signal) == 0 {
                PATCHED[signal as usize].store(handler, Relaxed);
                set_mask(signal, found, mask | bit(self.signal));
            }
        }
    }
}

impl Drop for AltStackMask {
    fn drop(&mut self) {
        // One for another signal may have replaced this one.
        if ADDED_SIGNAL.load(Relaxed) == bit(self.signal) {
            unpatch_all();
        }
    }
}

/// Takes our signal out of each patched handler's mask, if that handler is still installed.
fn unpatch_all() {
    let added = ADDED_SIGNAL.swap(0, Relaxed);
    for (signal, patch) in (0..).zip(&PATCHED).filter(|(_, patch)| patch.load(Relaxed) != 0) {
        let found @ [handler, .., mask] = swap_action(signal, None);
        if patch.swap(0, Relaxed) == handler {
            set_mask(signal, found, mask & !added);
        }
    }
}

/// Whether a handler with these flags needs our signal in its mask.
///
/// Runtimes handle faults with `SA_NODEFER` so that they can jump out without restoring the mask. Our signal would then
/// stay blocked for good, so such a handler is left alone.
pub(super) fn needs_patch(signal: c_int, flags: c_int) -> bool {
    let is_fault = matches!(signal, libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP);
    flags & libc::SA_ONSTACK != 0 && !(is_fault && flags & libc::SA_NODEFER != 0)
}

/// Whether a call of `sigaction` has to go through [`action_to_install`] and [`Patch::action_to_report`]. `new_flags` are those of the
/// action that it installs.
pub(super) fn concerns(signal: c_int, new_flags: Option<c_int>) -> bool {
    ADDED_SIGNAL.load(Relaxed) != 0
        && PATCHED
            .get(signal as usize)
            .is_some_and(|patch| patch.load(Relaxed) != 0 || new_flags.is_some_and(|flags| needs_patch(signal, flags)))
}

/// What to install when the program asks for `wanted`.
pub(super) fn action_to_install(signal: c_int, wanted: Action) -> Action {
    let missing = ADDED_SIGNAL.load(Relaxed) & !wanted.mask();
    let is_changed = missing != 0 && needs_patch(signal, wanted.0.sa_flags) && wanted.address() > libc::SIG_IGN;
    PATCHED[signal as usize].store(if is_changed { wanted.address() as u64 } else { 0 }, Relaxed);
    if is_changed { wanted.with_mask(wanted.mask() | missing) } else { wanted }
}

/// Which handler of a signal was patched at one moment, and the bit that was added to its mask.
pub(super) struct Patch {
    handler: u64,
    added: u64,
}

pub(super) fn current_patch(signal: c_int) -> Patch {
    Patch { handler: PATCHED[signal as usize].load(Relaxed), added: ADDED_SIGNAL.load(Relaxed) }
}

impl Patch {
    /// What to tell the program when `installed` was installed.
    pub(super) fn action_to_report(&self, installed: Action) -> Action {
        let is_changed = self.handler != 0 && self.handler == installed.address() as u64;
        if is_changed { installed.with_mask(installed.mask() & !self.added) } else { installed }
    }
}

fn set_mask(signal: c_int, mut expected: RawAction, mask: u64) {
    let mut new = [expected[0], expected[1], expected[2], mask];
    // If the program has installed another action meanwhile, that one is put back.
    while let old = swap_action(signal, Some(&new))
        && old != expected
    {
        (expected, new) = (new, old);
    }
}

fn swap_action(signal: c_int, new: Option<&RawAction>) -> RawAction {
    let (new, mut old) = (new.map_or(0, |new| std::ptr::from_ref(new) as usize), RawAction::default());
    // SAFETY: `old` is writable, and `new` is null or an action that was installed, its mask aside.
    let _ = unsafe { syscall(libc::SYS_rt_sigaction, [signal as usize, new, &raw mut old as usize, 8]) };
    old
}
