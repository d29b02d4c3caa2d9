//! Tries system calls in a child process, which a filter may kill in our place.
//!
//! # Protocol
//!
//! The child shares our memory, so nothing is copied, and this thread sleeps until the child has ended. The child notes
//! each call in [`Progress`] before it makes it. If it dies, the call that is noted is forbidden, and the next child leaves
//! that one out. A child has no exit signal, so the program hears nothing of it, and a plain `wait` does not see it.
//!
//! Death by a filter dumps core, and before Linux 5.16 a dump kills all who share the memory. So a child's first calls
//! see to it that there is no dump, and it goes no further if they fail.

use std::ffi::c_long;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::super::cpu::{self, ungated_syscall};
use super::super::procfs;
use super::calls::{self, CALLS, CallSet};

/// The call that makes the child.
#[derive(Clone, Copy)]
pub(super) enum CloneCall {
    Clone,
    Clone3,
}

/// What the children have found so far. The fields are atomic so that each store is made before the next system call,
/// which may be the child's last.
#[derive(Default)]
struct Progress {
    /// The call in progress, as a [`CallSet`] that is empty between calls.
    trying: AtomicU32,
    forbidden: AtomicU32,
    has_cleared_dumpable: AtomicBool,
    is_complete: AtomicBool,
}

/// Adds the calls that the filter forbids to `forbidden`, and returns whether all have been tried. All of this thread's
/// signals must be blocked.
pub(super) fn try_calls(way: CloneCall, forbidden: &mut CallSet) -> bool {
    let progress = Progress { forbidden: AtomicU32::new(*forbidden), ..Progress::default() };
    let prevention = DumpPrevention::for_this_machine();
    // Each child but the last has died at another call.
    let mut children = [None; CALLS.len() + 1];
    for child in &mut children {
        *child = run_child(way, &mut || progress.try_all(prevention)).ok();
        match progress.trying.swap(0, SeqCst) {
            0 => break,
            fatal => progress.forbidden.fetch_or(fatal, SeqCst),
        };
    }
    if progress.has_cleared_dumpable.load(SeqCst) {
        // SAFETY: the call takes no pointers.
        let _ = unsafe { ungated_syscall(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as usize, 1]) };
    }
    *forbidden = progress.forbidden.load(SeqCst);
    let is_complete = progress.is_complete.load(SeqCst);
    if is_complete && *forbidden & calls::only(libc::SYS_wait4) == 0 {
        for child in children.into_iter().flatten() {
            // SAFETY: the pointers may be null.
            let _ = unsafe { ungated_syscall(libc::SYS_wait4, [child, 0, libc::__WCLONE as u32 as usize]) };
        }
    }
    is_complete
}

/// Returns the child's pid, once it has ended.
fn run_child(way: CloneCall, work: &mut dyn FnMut()) -> io::Result<usize> {
    const FLAGS: usize = (libc::CLONE_VM | libc::CLONE_VFORK) as usize;
    // The first version of `clone_args`.
    let arguments = [FLAGS, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: both calls have those flags and name no stack. Signals are blocked, and `work` makes only system calls.
    unsafe {
        match way {
            CloneCall::Clone => cpu::in_child(libc::SYS_clone, [FLAGS, 0], work),
            CloneCall::Clone3 => {
                cpu::in_child(libc::SYS_clone3, [arguments.as_ptr() as usize, size_of_val(&arguments)], work)
            }
        }
    }
}

/// The least intrusive way to keep a dying child from dumping core.
#[derive(Clone, Copy)]
enum DumpPrevention {
    NotNeeded,
    /// Limit dumps to one byte, which the kernel honours for a pipe too. The limit applies only to the child.
    LimitSize,
    /// Clear the dumpable flag. It belongs to the shared memory, so the program loses it too until the probe is over.
    ClearDumpable,
}

impl DumpPrevention {
    fn for_this_machine() -> Self {
        if procfs::kernel_version().is_none_or(|version| version < [5, 16]) {
            return Self::ClearDumpable;
        }
        match procfs::read_file(c"/proc/sys/kernel/core_pattern", |pattern| pattern.first().copied()) {
            // A socket gets the dump whatever the limit is.
            Err(_) | Ok(b'@') => Self::ClearDumpable,
            Ok(first) if first != b'|' && procfs::limit("Max core file size") == Some(0) => Self::NotNeeded,
            Ok(_) => Self::LimitSize,
        }
    }
}

/// These run in the child.
impl Progress {
    fn try_all(&self, prevention: DumpPrevention) {
        let may_die = match prevention {
            DumpPrevention::NotNeeded => true,
            DumpPrevention::LimitSize => self.limit_dump_size() || self.clear_dumpable(),
            DumpPrevention::ClearDumpable => self.clear_dumpable(),
        };
        if !may_die {
            return;
        }
        for call in &CALLS {
            for arguments in call.trials {
                // SAFETY: a trial's pointers are null, and it changes nothing outside the child.
                let error =
                    unsafe { self.attempt(call.number, arguments) }.err().and_then(|error| error.raw_os_error());
                // `perf_event_paranoid` gives that error too, and the sampler reports that case itself.
                let may_be_policy = (call.number, error) == (libc::SYS_perf_event_open, Some(libc::EACCES));
                if matches!(error, Some(libc::EPERM | libc::ENOSYS | libc::EACCES)) && !may_be_policy {
                    self.forbidden.fetch_or(calls::only(call.number), SeqCst);
                }
            }
        }
        self.is_complete.store(true, SeqCst);
    }

    fn limit_dump_size(&self) -> bool {
        let limit = libc::rlimit { rlim_cur: 1, rlim_max: 1 };
        // SAFETY: the pointer is to a live value.
        unsafe { self.attempt(libc::SYS_prlimit64, &[0, libc::RLIMIT_CORE as usize, &raw const limit as usize]) }
            .is_ok()
    }

    fn clear_dumpable(&self) -> bool {
        // SAFETY: neither command takes a pointer.
        let prctl = |command: libc::c_int| unsafe { self.attempt(libc::SYS_prctl, &[command as usize]) };
        if self.has_cleared_dumpable.load(SeqCst) {
            return true;
        }
        match prctl(libc::PR_GET_DUMPABLE) {
            Ok(0) => true,
            Ok(1) if prctl(libc::PR_SET_DUMPABLE).is_ok() => {
                self.has_cleared_dumpable.store(true, SeqCst);
                true
            }
            // The third state, that of a setuid program, could not be put back.
            _ => false,
        }
    }

    /// # Safety
    /// The arguments, padded with zeros, must be valid for the call.
    unsafe fn attempt(&self, call: c_long, arguments: &[usize]) -> io::Result<usize> {
        if self.forbidden.load(SeqCst) & calls::only(call) != 0 {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        let all: [usize; 6] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.trying.store(calls::only(call), SeqCst);
        // SAFETY: the caller guarantees that the arguments are valid for the call.
        let result = unsafe { ungated_syscall(call, all) };
        self.trying.store(0, SeqCst);
        result
    }
}
