//! What can be told about a thread's seccomp filters without a call that they might kill for.

use std::ffi::CStr;

use super::super::cpu::syscall;
use super::super::descriptor::status_at;
use super::super::procfs::{self, PathBuffer};
use super::probe::CloneCall;

#[derive(Default)]
pub(super) struct Filters {
    /// How many filters the thread has. Before Linux 5.9, and without `/proc`, any number counts as one.
    pub(super) count: u64,
    /// The parent's pid, which is 0 if the parent is outside our pid namespace.
    parent: Option<u64>,
    /// Whether `no_new_privs` is off, in which case it took privileges to install the filters.
    needed_privileges: bool,
    is_systemd: bool,
}

impl Filters {
    pub(super) fn from_proc() -> Option<Self> {
        Self::read(c"/proc/thread-self/status")
    }

    /// Asks `prctl` whether there is a filter. This is the last resort, since a filter may kill for this call too.
    pub(super) fn from_prctl() -> Self {
        // SAFETY: the call takes no pointers.
        let has_filter = match unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_SECCOMP as usize]) } {
            Ok(mode) => mode != 0,
            // That is the answer of a kernel without seccomp.
            Err(error) => error.raw_os_error() != Some(libc::EINVAL),
        };
        Self { count: has_filter.into(), ..Self::default() }
    }

    fn read(status: &CStr) -> Option<Self> {
        let mut filters = Self::default();
        let note = |line: &[u8]| {
            let number = |key| procfs::number_in_line(line, key);
            if let Some(mode) = number("Seccomp:") {
                filters.count = filters.count.max((mode != 0).into());
            }
            filters.count = number("Seccomp_filters:").unwrap_or(filters.count);
            filters.parent = number("PPid:").or(filters.parent);
            filters.needed_privileges |= number("NoNewPrivs:") == Some(0);
            filters.is_systemd |= line == b"Name:\tsystemd";
        };
        procfs::for_each_line(status, note).ok()?;
        Some(filters)
    }

    /// The calls for making a child that these filters are not expected to kill for, the safest first.
    /// `may_start_threads` says that the filters must let us start a thread in any case.
    pub(super) fn ways_to_make_a_child(&self, may_start_threads: bool) -> [Option<CloneCall>; 2] {
        if children_get_a_namespace() {
            return [None, None];
        }
        let parent = self.parent.and_then(|pid| Self::read(PathBuffer::new(format_args!("/proc/{pid}/status")).get()));
        // If the parent has as many filters, ours are inherited, and it has forked under them.
        let is_inherited = parent.as_ref().is_some_and(|parent| parent.count >= self.count);
        // The filters of container runtimes and service managers let a process fork. With `ProtectProc=`, systemd hides
        // itself.
        let is_container = self.parent == Some(0) && self.count == 1;
        let is_service = parent.map_or(self.parent == Some(1), |parent| parent.is_systemd);
        let is_imposed = is_container || is_service || self.needed_privileges;
        // A filter cannot see the flags of `clone3`, so it answers as it does for a thread.
        let allows_clone3 = may_start_threads && threads_start_with_clone3();
        [allows_clone3.then_some(CloneCall::Clone3), (is_inherited || is_imposed).then_some(CloneCall::Clone)]
    }
}

/// Whether the thread has called `unshare(CLONE_NEWPID)`. Our child would then be the first process of the new
/// namespace, and its exit would end that namespace.
fn children_get_a_namespace() -> bool {
    let identify = |link| status_at(libc::AT_FDCWD as usize, link, 0).ok().map(|namespace| namespace.st_ino);
    let link = c"/proc/thread-self/ns/pid_for_children";
    // Kernels before 4.12 lack the link. It leads nowhere until the namespace has a process.
    status_at(libc::AT_FDCWD as usize, link, libc::AT_SYMLINK_NOFOLLOW).is_ok()
        && identify(link) != identify(c"/proc/thread-self/ns/pid")
}

#[cfg(target_env = "gnu")]
fn threads_start_with_clone3() -> bool {
    const SINCE: [u32; 2] = if cfg!(target_arch = "x86_64") { [2, 34] } else { [2, 38] };
    // SAFETY: it returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    procfs::version(version.to_bytes()).is_some_and(|version| version >= SINCE)
}

#[cfg(not(target_env = "gnu"))]
fn threads_start_with_clone3() -> bool {
    false
}
