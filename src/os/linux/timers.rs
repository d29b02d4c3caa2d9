//! A thread's CPU clocks, and the two sources that signal it as it uses CPU time.
//!
//! Both fire only on a thread's way back to user mode, so neither interrupts a system call.

use std::io;
use std::time::Duration;

use super::cpu::syscall;
use super::descriptor::{self, Descriptor};
use super::process::timespec;
use super::slow_call::{Progress, SlowCall};
use super::{procfs, sandbox, thread};

/// Tells our timers' signals from others.
pub(super) const TIMER_TAG: usize = 0x6d72_6b72;

pub(super) const PERF_CLOSE_ON_EXEC: usize = 8;

#[derive(Clone, Copy)]
enum Clock {
    /// User and system time, by the kernel's ticks.
    Ticked = 4,
    User = 5,
    Exact = 6,
}

fn clock_id(tid: u32, clock: Clock) -> usize {
    ((!tid << 3) as i32 | clock as i32) as usize
}

fn read_clock(tid: u32, clock: Clock) -> io::Result<u64> {
    read_clock_by_id(clock_id(tid, clock))
}

fn read_clock_by_id(id: usize) -> io::Result<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { syscall(libc::SYS_clock_gettime, [id, &raw mut time as usize]) }?;
    Ok(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Whether the kernel says that this process has no such thread.
pub(super) fn has_no_clock(tid: u32) -> bool {
    // Unlike the exact clock, this one takes no lock of the scheduler's.
    read_clock(tid, Clock::User).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// A thread's CPU time, in nanoseconds like all times here. `None` if the thread has ended.
pub(crate) fn cpu_time(tid: u32) -> Option<u64> {
    read_clock(tid, Clock::Exact).ok()
}

/// The CPU time of all threads, including those that have ended.
pub(crate) fn process_cpu_time() -> Option<u64> {
    read_clock_by_id(libc::CLOCK_PROCESS_CPUTIME_ID as usize).ok()
}

/// A thread's CPU time as the ticks have counted it: a whole tick for each that has found the thread running.
pub(crate) fn ticked_time(tid: u32) -> Option<u64> {
    read_clock(tid, Clock::Ticked).ok()
}

/// The part of a thread's CPU time that was spent in the kernel, to within a tick.
pub(crate) fn system_time(tid: u32) -> Option<u64> {
    // In this order, a tick between the two cannot pass for system time.
    let all = ticked_time(tid)?;
    Some(all.saturating_sub(read_clock(tid, Clock::User).ok()?))
}

/// Fires on the first tick that finds a thread running, in user mode or in the kernel, once it has used enough CPU time.
pub(crate) struct CpuTimer(libc::c_int);

impl CpuTimer {
    pub(crate) const CALLS: [libc::c_long; 3] =
        [libc::SYS_timer_create, libc::SYS_timer_settime, libc::SYS_timer_delete];

    /// Whether the kernel is so old that it signals from the tick itself, which may fall within a system call.
    pub(crate) fn may_interrupt_calls() -> bool {
        const HAS_TASK_WORK: [u32; 2] = if cfg!(target_arch = "x86_64") { [5, 9] } else { [5, 16] };
        procfs::kernel_version().is_some_and(|version| version < HAS_TASK_WORK)
    }

    /// Whether the sandbox lets us make one, and delete it again.
    pub(crate) fn is_allowed() -> bool {
        Self::CALLS.into_iter().all(sandbox::allows)
    }

    /// Returns the kernel's id for the timer, which keeps running until the result of [`from_id`](Self::from_id) is
    /// dropped.
    pub(crate) fn into_id(self) -> u32 {
        std::mem::ManuallyDrop::new(self).0 as u32
    }

    /// `id` must come from [`into_id`](Self::into_id), and be used once.
    pub(crate) fn from_id(id: u32) -> Self {
        Self(id as libc::c_int)
    }

    /// Starts a timer that is due after `first`, and then after each `interval` unless that is 0.
    pub(crate) fn start(tid: u32, signal: libc::c_int, first: u64, interval: u64) -> io::Result<Self> {
        // SAFETY: zeros are a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        event.sigev_value.sival_ptr = TIMER_TAG as *mut _;
        (event.sigev_notify, event.sigev_signo, event.sigev_notify_thread_id) =
            (libc::SIGEV_THREAD_ID, signal, tid as _);
        let [it_value, it_interval] = [first, interval].map(|time| timespec(Duration::from_nanos(time)));
        let (times, mut id) = (libc::itimerspec { it_interval, it_value }, 0);
        // SAFETY: all pointers are to live values of the kernel's types.
        unsafe {
            syscall(
                libc::SYS_timer_create,
                [clock_id(tid, Clock::Exact), &raw const event as usize, &raw mut id as usize],
            )?;
            let timer = Self(id);
            syscall(libc::SYS_timer_settime, [id as usize, 0, &raw const times as usize]).map(|_| timer)
        }
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        let _ = unsafe { syscall(libc::SYS_timer_delete, [self.0 as usize]) };
    }
}

/// Fires after each interval of a thread's CPU time, however short, but only if it is in user mode just then.
///
/// It ends when its descriptor is closed, so it is only for a descriptor table that no forked child gets a copy of.
pub(crate) struct PerfClock(Descriptor);

impl PerfClock {
    /// Has the kernel get ready for perf clocks. Unless the machine has had one within the last second, the first makes
    /// it change its scheduler's code and wait for all CPUs. Any other takes microseconds.
    pub(crate) fn warm_up() -> Option<SlowCall> {
        const PATIENCE: Duration = Duration::from_micros(300);
        if !sandbox::allows(libc::SYS_perf_event_open) {
            return None;
        }
        let open_and_close = |progress: &Progress| {
            if descriptor::take_own_table() {
                progress.announce_call();
                drop(open_task_clock(thread::tid(), 0).map(Descriptor::adopt));
            }
        };
        SlowCall::start(PATIENCE, open_and_close).ok()
    }

    pub(crate) fn start(tid: u32, signal: libc::c_int, interval: u64) -> io::Result<Self> {
        const F_SETSIG: libc::c_int = 10;
        const F_SETOWN_EX: libc::c_int = 15;
        const F_OWNER_TID: u32 = 0;
        let clock = Self(Descriptor::adopt(open_task_clock(tid, interval)?));
        let owner = [F_OWNER_TID, tid];
        for (command, argument) in [
            (F_SETOWN_EX, &raw const owner as usize),
            (F_SETSIG, signal as usize),
            (libc::F_SETFL, libc::O_ASYNC as usize),
        ] {
            // SAFETY: `owner` has the layout of `f_owner_ex`, and the other arguments are numbers.
            unsafe { syscall(libc::SYS_fcntl, [clock.0.number(), command as usize, argument]) }?;
        }
        Ok(clock)
    }
}

fn open_task_clock(tid: u32, interval: u64) -> io::Result<usize> {
    const SOFTWARE: u64 = 1;
    const TASK_CLOCK: u64 = 1;
    const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 0b11 << 5;
    // The first version of `perf_event_attr`.
    let attributes: [u64; 8] = [SOFTWARE | 64 << 32, TASK_CLOCK, interval, 0, 0, EXCLUDE_KERNEL_AND_HYPERVISOR, 1, 0];
    // SAFETY: the attributes are as long as they say.
    unsafe {
        syscall(
            libc::SYS_perf_event_open,
            [attributes.as_ptr() as usize, tid as usize, usize::MAX, usize::MAX, PERF_CLOSE_ON_EXEC],
        )
    }
}
