//! The system calls that we can do without, and how to try each harmlessly.

use std::ffi::c_long;

use super::super::timers::PERF_CLOSE_ON_EXEC;

/// One bit for each of [`CALLS`], by its place there.
pub(super) type CallSet = u32;

pub(super) const ALL: CallSet = (1 << CALLS.len()) - 1;

pub(super) fn only(number: c_long) -> CallSet {
    CALLS.iter().position(|call| call.number == number).map_or(0, |index| 1 << index)
}

/// The calls that the sampler's thread makes.
pub(super) fn for_sampling() -> CallSet {
    let timers = only(libc::SYS_timer_create) | only(libc::SYS_timer_settime) | only(libc::SYS_timer_delete);
    let own_table = only(libc::SYS_close_range) | only(libc::SYS_unshare);
    timers | own_table | only(libc::SYS_perf_event_open) | only(libc::SYS_process_vm_readv)
}

/// The calls that the file writer makes.
pub(super) fn for_files() -> CallSet {
    let ownership = only(libc::SYS_fchmod) | only(libc::SYS_fchown);
    ownership | only(libc::SYS_fdatasync) | only(libc::SYS_flock) | only(libc::SYS_linkat)
}

pub(super) struct Call {
    pub(super) number: c_long,
    /// Arguments for each way in which we make it. A filter may look at commands and flags, so those are the real ones.
    /// Pointers are null and descriptors invalid, so that the kernel does nothing.
    pub(super) trials: &'static [&'static [usize]],
    /// `None` if there is another way to the same end, or if the call's user has a warning of its own.
    pub(super) warning: Option<&'static str>,
}

macro_rules! call {
    ($number:ident $(, [$($argument:expr),*])+) => {
        Call { number: libc::$number, trials: &[$(&[$($argument as usize),*]),+], warning: None }
    };
    ($number:ident $(, $trial:tt)+; $name:literal, $loss:literal) => {
        Call { warning: Some(concat!("a seccomp filter forbids ", $name, ", so ", $loss)), ..call!($number $(, $trial)+) }
    };
}

/// A value that is invalid as a descriptor, as a timer and as a set of flags.
const BAD: usize = usize::MAX;

pub(super) const CALLS: [Call; 19] = [
    call!(SYS_wait4, [1, 0, libc::__WCLONE as u32];
        "wait4", "the child process that found this out is left as a zombie"),
    call!(SYS_prlimit64, [0, libc::RLIMIT_FSIZE]),
    call!(SYS_prctl, [libc::PR_GET_NAME], [libc::PR_SET_NAME]),
    // The flags are invalid because registering would otherwise wait for milliseconds, as the child shares our memory.
    call!(
        SYS_membarrier,
        [libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, BAD],
        [libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED, BAD]
    ),
    call!(SYS_madvise, [0, 0, libc::MADV_DONTNEED], [0, 0, libc::MADV_POPULATE_WRITE],
        [0, 0, libc::MADV_POPULATE_READ], [0, 0, libc::MADV_COLD],
        [0, 0, libc::MADV_WIPEONFORK], [0, 0, libc::MADV_KEEPONFORK];
        "madvise", "a fork copies the buffer, and `stop` needs more memory and gives less back"),
    call!(SYS_mremap, [1, 0, 0, libc::MREMAP_MAYMOVE], [1, 0, 0, libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP]),
    // The child has a copy of the descriptor table.
    call!(SYS_close_range, [0, u32::MAX, libc::CLOSE_RANGE_UNSHARE]),
    call!(SYS_unshare, [libc::CLONE_FILES]),
    call!(SYS_perf_event_open, [0, 1, BAD, BAD, PERF_CLOSE_ON_EXEC]),
    call!(SYS_timer_create, [libc::CLOCK_THREAD_CPUTIME_ID], [libc::CLOCK_MONOTONIC];
        "timer_create", "running threads are sampled only by the perf clock, if there is one"),
    call!(SYS_timer_settime, [BAD];
        "timer_settime", "running threads are sampled only by the perf clock, if there is one"),
    call!(SYS_timer_delete, [BAD];
        "timer_delete", "running threads are sampled only by the perf clock, if there is one"),
    call!(SYS_process_vm_readv, [1, 0, 1, 0, 1]),
    call!(SYS_fdatasync, [BAD];
        "fdatasync", "a power cut soon after a file is saved may lose it"),
    call!(SYS_fallocate, [BAD, 0, 0, 1];
        "fallocate", "the recording file's room on disk cannot be reserved in one step"),
    call!(SYS_flock, [BAD, libc::LOCK_EX | libc::LOCK_NB];
        "flock", "other processes cannot tell that the recording file is in use"),
    call!(SYS_fchmod, [BAD, 0o600];
        "fchmod", "a file that is replaced does not keep its mode"),
    call!(SYS_fchown, [BAD, BAD, BAD];
        "fchown", "a file that is replaced does not keep its owner"),
    call!(SYS_linkat, [libc::AT_FDCWD, 0, libc::AT_FDCWD, 0, libc::AT_SYMLINK_FOLLOW]),
];

/// The warning for when none of them can be tried.
pub(super) const UNTRIED: &str = "there is no safe way to find out what the seccomp filter allows, so running threads \
    have no stacks, and these calls are not made: wait4, prlimit64, prctl, membarrier, madvise, mremap, close_range, \
    unshare, perf_event_open, timer_create, timer_settime, timer_delete, process_vm_readv, fdatasync, fallocate, \
    flock, fchmod, fchown, linkat. Call `start` before installing the filter";
