//! Signal masks, handlers, and what a handler is told.

use std::ffi::{c_int, c_void};
use std::time::Duration;

#[cfg(not(interposes))]
use libc::sigaction;

use super::cpu::{self, Registers, syscall};
#[cfg(interposes)]
use super::interpose::__sigaction as sigaction;
use super::process::timespec;
use super::timers::TIMER_TAG;

/// The signals that the sampler may use. Both are ignored by default, and programs seldom use them.
pub(crate) const FOR_SAMPLING: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];

/// Called as our code is loaded.
pub(crate) fn load() {
    #[cfg(interposes)]
    super::interpose::load();
}

/// The mask of the first few real-time signals, which the C library reserves: glibc two, and musl three. It uses one of
/// them to make every thread repeat a call such as `setuid`.
pub(crate) fn reserved_by_libc() -> u64 {
    (32..libc::SIGRTMIN()).fold(0, |mask, signal| mask | bit(signal))
}

/// Blocks signals on this thread until dropped.
pub(crate) struct Blocked(u64);

impl Blocked {
    /// Blocks all signals. Keep this brief, as it includes the C library's own, which `setuid` waits for.
    pub(crate) fn all() -> Self {
        Self(set_mask(u64::MAX))
    }

    /// Blocks the signals that an application can use. A thread that is started meanwhile never gets one of them.
    pub(crate) fn applications() -> Self {
        Self(set_mask(!reserved_by_libc()))
    }

    /// Blocks the signals in `mask`, on top of those that are blocked already.
    pub(crate) fn also(mask: u64) -> Self {
        Self(change_mask(libc::SIG_BLOCK, mask))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        set_mask(self.0);
    }
}

/// A signal's place in a mask.
pub(crate) const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sets this thread's signal mask, and returns the old one.
pub(crate) fn set_mask(mask: u64) -> u64 {
    change_mask(libc::SIG_SETMASK, mask)
}

fn change_mask(how: c_int, mask: u64) -> u64 {
    let mut old = 0u64;
    let arguments = [how as usize, &raw const mask as usize, &raw mut old as usize, 8];
    // SAFETY: both masks are 8 valid bytes.
    let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// The blocked signals that wait for this thread.
pub(crate) fn pending() -> u64 {
    let mut mask = 0u64;
    // SAFETY: the mask is 8 writable bytes.
    let _ = unsafe { syscall(libc::SYS_rt_sigpending, [&raw mut mask as usize, 8]) };
    mask
}

/// Takes the signals of `mask` that are pending, so that they are never delivered.
pub(super) fn discard(mask: u64) {
    let at_once = timespec(Duration::ZERO);
    let arguments = [&raw const mask as usize, 0, &raw const at_once as usize, 8];
    // SAFETY: both pointers are to live values.
    while unsafe { syscall(libc::SYS_rt_sigtimedwait, arguments) }.is_ok() {}
}

#[cfg(unoptimized)]
pub(crate) fn is_on_alternate_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: `stack` is writable.
    let _ = unsafe { syscall(libc::SYS_sigaltstack, [0, &raw mut stack as usize]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What happens on a signal.
#[derive(Clone, Copy)]
pub(crate) struct Action(pub(super) libc::sigaction);

const USUAL: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;

/// The flags that mark a handler as ours. They have an effect only for SIGCHLD, but the kernel stores them for any
/// signal.
const MARK: c_int = libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT;

impl Default for Action {
    fn default() -> Self {
        // SAFETY: zeros are `SIG_DFL`.
        Self(unsafe { std::mem::zeroed() })
    }
}

impl From<libc::sigaction> for Action {
    fn from(action: libc::sigaction) -> Self {
        Self(action)
    }
}

impl From<Action> for libc::sigaction {
    fn from(action: Action) -> Self {
        action.0
    }
}

impl Action {
    pub(crate) fn of(signal: c_int) -> Self {
        // SAFETY: zeros are a valid action, and it is writable. With a valid signal the call cannot fail.
        unsafe {
            let mut action = std::mem::zeroed();
            sigaction(signal, std::ptr::null(), &mut action);
            Self(action)
        }
    }

    /// Runs `handler` on the alternate stack if there is one, with every signal blocked, and restarts system calls.
    pub(crate) fn calling(handler: Handler) -> Self {
        // SAFETY: any bytes are a valid action, and a valid mask. `sigfillset` would leave out the C library's own.
        let mut action: libc::sigaction = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (&raw mut action.sa_mask).write_bytes(0xff, 1);
            action
        };
        action.sa_sigaction = handler as usize;
        action.sa_flags = USUAL;
        Self(action)
    }

    pub(crate) fn on_the_threads_stack(mut self) -> Self {
        self.0.sa_flags &= !libc::SA_ONSTACK;
        self
    }

    /// Lets any copy of this crate in the process tell the handler from one of the program's.
    pub(crate) fn marked(mut self) -> Self {
        self.0.sa_flags |= MARK;
        self
    }

    pub(crate) fn is_marked(&self) -> bool {
        self.0.sa_flags & MARK == MARK && self.mask() & reserved_by_libc() != 0 && self.has_handler()
    }

    /// For a sampling signal: whether it has come from [`calling`](Self::calling), in any copy of this crate.
    /// `sigfillset` leaves out the C library's own signals.
    pub(crate) fn is_of_a_sampler(&self) -> bool {
        self.0.sa_flags & USUAL == USUAL && self.mask() & reserved_by_libc() != 0 && self.has_handler()
    }

    pub(super) fn has_handler(&self) -> bool {
        self.address() > libc::SIG_IGN
    }

    /// The address of its handler, or `SIG_DFL` or `SIG_IGN`.
    pub(crate) fn address(&self) -> usize {
        self.0.sa_sigaction
    }

    /// The signals that are blocked while its handler runs.
    pub(super) fn mask(&self) -> u64 {
        first_word(&self.0.sa_mask)
    }

    pub(super) fn with_mask(mut self, mask: u64) -> Self {
        // SAFETY: the C library's mask starts with the kernel's.
        unsafe { (&raw mut self.0.sa_mask).cast::<u64>().write(mask) };
        self
    }

    pub(crate) fn is_on_alternate_stack(&self) -> bool {
        self.0.sa_flags & libc::SA_ONSTACK != 0
    }

    /// Whether `signal`, which it is the action for, is blocked while its handler runs.
    pub(crate) fn blocks(&self, signal: c_int) -> bool {
        self.0.sa_flags & libc::SA_NODEFER == 0 || self.mask() & bit(signal) != 0
    }

    /// Whether the default action takes its place as its handler is called.
    pub(crate) fn is_one_shot(&self) -> bool {
        self.0.sa_flags & libc::SA_RESETHAND != 0
    }

    pub(crate) fn is_ignored(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_IGN
    }

    pub(crate) fn install(&self, signal: c_int) {
        // SAFETY: the action is one that we made or found. With a valid signal the call cannot fail.
        unsafe { sigaction(signal, &self.0, std::ptr::null_mut()) };
    }

    /// Installs this action if `is_replaceable` accepts the current one, and returns whether it did. There is no atomic
    /// compare-and-swap for actions, so one that the program has installed in between is put back.
    pub(crate) fn install_over(&self, signal: c_int, is_replaceable: impl Fn(&Self) -> bool) -> bool {
        let mut found = Self::of(signal);
        if !is_replaceable(&found) {
            return false;
        }
        // SAFETY: the action is one that we made or found, and `found` is writable.
        unsafe { sigaction(signal, &self.0, &mut found.0) };
        let is_replaced = is_replaceable(&found);
        if !is_replaced {
            found.install(signal);
        }
        is_replaced
    }

    pub(crate) fn calls(&self, handler: Handler) -> bool {
        self.0.sa_sigaction == handler as usize
    }

    pub(crate) fn is_default(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_DFL
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    CpuTimer,
    PerfClock,
    Other,
}

impl Sender {
    pub(crate) fn of(info: &libc::siginfo_t) -> Self {
        const POLL_IN: c_int = 1;
        match info.si_code {
            // SAFETY: a timer's signal has a value.
            libc::SI_TIMER if unsafe { info.si_value() }.sival_ptr as usize == TIMER_TAG => Self::CpuTimer,
            POLL_IN => Self::PerfClock,
            _ => Self::Other,
        }
    }
}

/// A handler's arguments.
pub(crate) struct Delivery {
    pub(crate) signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
}

impl Delivery {
    /// # Safety
    /// The arguments must be those of a [`Handler`] that is running.
    #[inline(always)]
    pub(crate) unsafe fn new(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) -> Self {
        Self { signal, info, context: context.cast() }
    }

    pub(crate) fn sender(&self) -> Sender {
        // SAFETY: the kernel has filled the info in.
        Sender::of(unsafe { &*self.info })
    }

    /// Where the thread was interrupted.
    pub(crate) fn registers(&self) -> Registers {
        // SAFETY: the kernel has filled the context in.
        Registers::in_context(unsafe { &(*self.context).uc_mcontext })
    }

    /// Whether the thread blocks this signal, and got it only because a system call such as `ppoll` swapped its mask.
    pub(crate) fn came_through_swapped_mask(&self) -> bool {
        self.mask() & bit(self.signal) != 0
    }

    /// Whether the interrupted code blocks `signal`.
    pub(crate) fn blocks(&self, signal: c_int) -> bool {
        self.mask() & bit(signal) != 0
    }

    /// The mask of the interrupted code.
    fn mask(&self) -> u64 {
        // SAFETY: the kernel has filled the context in.
        first_word(unsafe { &raw const (*self.context).uc_sigmask })
    }

    /// Lets in the signals that the interrupted code would take, but for those in `more`.
    pub(crate) fn restore_mask(&self, more: u64) {
        set_mask(self.mask() | more);
    }

    /// The result of the system call from which the interrupted code has just returned, if it has.
    fn call_result(&self) -> Option<i64> {
        // SAFETY: the kernel has filled the context in.
        cpu::result_of_last_call(unsafe { &(*self.context).uc_mcontext })
    }

    /// Whether returning would make a system call fail with `EINTR`.
    pub(crate) fn has_interrupted_a_call(&self) -> bool {
        self.call_result() == Some(-i64::from(libc::EINTR))
    }

    /// Whether this thread seems to have sent the signal itself, by `raise` or by `kill`.
    pub(crate) fn was_raised(&self) -> bool {
        let is_direct =
            self.code() == libc::SI_TKILL || (self.code() == libc::SI_USER && self.call_result() == Some(0));
        // SAFETY: the kernel has filled the info in, with a sender for those codes.
        is_direct && unsafe { (*self.info).si_pid() } as u32 == super::thread::pid()
    }

    fn code(&self) -> c_int {
        // SAFETY: the kernel has filled the info in.
        unsafe { (*self.info).si_code }
    }

    /// Whether the thread cannot go on unless a handler repairs something.
    pub(crate) fn is_fault(&self) -> bool {
        const BUS_MCEERR_AO: c_int = 5;
        self.code() > 0 && (self.signal, self.code()) != (libc::SIGBUS, BUS_MCEERR_AO)
    }

    /// The address of the data or the instruction that has caused a fault.
    pub(crate) fn fault_address(&self) -> Option<u64> {
        // SAFETY: the kernel has filled the info in, with an address for a fault.
        self.is_fault().then(|| unsafe { (*self.info).si_addr() }.addr() as u64)
    }

    /// Whether it is a fault on a page that is mapped, but protected.
    pub(crate) fn is_protection_fault(&self) -> bool {
        const SEGV_ACCERR: c_int = 2;
        (self.signal, self.code()) == (libc::SIGSEGV, SEGV_ACCERR)
    }

    /// Whether it comes of an instruction that will fault again when the handler returns.
    pub(crate) fn will_recur(&self) -> bool {
        const SEGV_MTEAERR: c_int = 8;
        self.is_fault()
            && match (self.signal, self.code()) {
                (_, libc::SI_KERNEL) | (libc::SIGSEGV, SEGV_MTEAERR) => false,
                (libc::SIGTRAP, code) => code == libc::TRAP_BRKPT,
                _ => true,
            }
    }

    /// Where the kernel has put the signal's frame. The frames of its handlers lie below.
    pub(crate) fn frame_address(&self) -> u64 {
        self.context.addr() as u64
    }

    /// Whether the handler runs on an alternate stack that may have no room for a second one.
    pub(crate) fn is_on_small_stack(&self) -> bool {
        // SAFETY: the kernel has filled the context in.
        let stack = unsafe { &(*self.context).uc_stack };
        self.context.addr().wrapping_sub(stack.ss_sp.addr()) < stack.ss_size.min(32 << 10)
    }

    /// Calls the handler that `action` names, as the kernel would have.
    pub(crate) fn pass_to(&self, action: &Action) {
        let has = |flag: c_int| action.0.sa_flags & flag != 0;
        if has(libc::SA_RESETHAND) {
            reset(self.signal);
        }
        // Block the sampling signals too, as `altstack_mask` would have done had this action been the installed one.
        let sampling_signals = if super::altstack_mask::needs_patch(self.signal, action.0.sa_flags) {
            bit(FOR_SAMPLING[0]) | bit(FOR_SAMPLING[1])
        } else {
            0
        };
        self.restore_mask(action.mask() | sampling_signals | if has(libc::SA_NODEFER) { 0 } else { bit(self.signal) });
        // SAFETY: the action was installed for this signal, and is neither `SIG_DFL` nor `SIG_IGN`. A handler that
        // takes only the number ignores the other registers.
        let handler = unsafe { std::mem::transmute::<usize, Handler>(action.0.sa_sigaction) };
        handler(self.signal, self.info, self.context.cast());
    }
}

#[inline(never)]
fn reset(signal: c_int) {
    Action::default().install(signal);
}

/// The kernel's mask is the first word of the C library's.
fn first_word(mask: *const libc::sigset_t) -> u64 {
    // SAFETY: both callers pass a mask that is at least that long.
    unsafe { mask.cast::<u64>().read() }
}
