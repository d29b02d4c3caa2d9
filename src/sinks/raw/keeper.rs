//! The thread that writes the raw recording. It has a descriptor table of its own, so it never allocates.
//!
//! # A program that gives up its privileges
//!
//! After `setuid`, the folder may be closed to us. A file that is made at `start` would be in the program's way, and
//! stay behind after SIGKILL. But the C library has each thread change its own user, by a signal, and waits for all of
//! them. So the keeper blocks that signal, and when it finds it pending, reserves the file before it lets it in.
//!
//! # A process that has overstayed a termination signal
//!
//! Each keeper writes its recording if that is not on disk, and counts `UNREADY` down. The last one ends the process.
//! None of them takes the lock, whose holder may be waiting for it.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::Duration;

use super::series::RawFile;
use super::{Order, PATIENCE_NS, Shared};
use crate::os::folder::Folder;
use crate::os::signal::{self, Blocked};
use crate::os::{clock, descriptor, process};
use crate::sinks::endings::termination;

/// The longest that the program's first change of user or group is held up.
const SETUID_POLL: Duration = Duration::from_millis(100);
/// How often it looks whether a process that was told to end has overstayed.
const DEADLINE_POLL: Duration = Duration::from_secs(1);

/// How many keepers are not ready for the process to end.
static UNREADY: AtomicU32 = AtomicU32::new(0);

pub(super) fn reset_after_fork() {
    UNREADY.store(0, Relaxed);
}

pub(super) fn run(shared: &Shared) {
    UNREADY.fetch_add(1, SeqCst);
    let mut ready_since = None;
    // In the program's table, a descriptor that we kept open could be closed and become another file's.
    let may_keep_files_open = descriptor::take_own_table();
    let mut setuid_blocked =
        (shared.expects_setuid && may_keep_files_open).then(|| Blocked::also(signal::reserved_by_libc()));
    let first_folder = setuid_blocked.as_ref().and_then(|_| Folder::open(&shared.names.folder).ok());
    let mut writer = Writer::new(shared, first_folder);
    loop {
        termination::start_deadline();
        let order = shared.order();
        if order != Order::None {
            let _ = writer.obey(shared, order);
            clear_order(shared);
        }
        if order == Order::End {
            UNREADY.fetch_sub(ready_since.is_none().into(), SeqCst);
            return;
        }
        if setuid_blocked.is_some() && signal::pending() & signal::reserved_by_libc() != 0 {
            let _ = writer.in_folder(shared, RawFile::reserve);
            setuid_blocked = None;
        }
        if let Some(signal) = termination::overdue() {
            if ready_since.is_none() && shared.give(Order::Write) {
                if !shared.is_written.load(Relaxed) {
                    let _ = writer.write(shared);
                }
                clear_order(shared);
                ready_since = Some(clock::monotonic_ns());
                UNREADY.fetch_sub(1, SeqCst);
            }
            if ready_since.is_some_and(|since| UNREADY.load(SeqCst) == 0 || clock::monotonic_ns() - since > PATIENCE_NS)
            {
                process::die_by(signal);
            }
        }
        let limit = if setuid_blocked.is_some() { SETUID_POLL } else { DEADLINE_POLL };
        process::wait(&shared.order, Order::None as u32, limit);
    }
}

fn clear_order(shared: &Shared) {
    shared.order.store(Order::None as u32, Release);
    process::wake(&shared.order);
}

/// Carries out orders.
pub(super) struct Writer {
    file: RawFile,
    /// The folder as it was at the start, if the process may come to `chroot`.
    first_folder: Option<Folder>,
}

impl Writer {
    pub(super) fn new(shared: &Shared, first_folder: Option<Folder>) -> Self {
        Self { file: RawFile::new(shared.names.clone()), first_folder }
    }

    pub(super) fn obey(&mut self, shared: &Shared, order: Order) -> io::Result<()> {
        match order {
            Order::Write => self.write(shared),
            Order::Trim => self.in_folder(shared, |file, folder| file.trim(folder)),
            Order::Remove => {
                shared.is_written.store(false, Relaxed);
                self.in_folder(shared, RawFile::remove)
            }
            Order::None | Order::Prepare | Order::End => Ok(()),
        }
    }

    fn write(&mut self, shared: &Shared) -> io::Result<()> {
        // SAFETY: the session is released only after this has become null, at a moment when no order stands. A keeper
        // is here only while one does. Without a keeper, the caller is the one that would release it.
        let Some(session) = (unsafe { shared.session.load(SeqCst).as_ref() }) else { return Ok(()) };
        session.refresh();
        let written = self.in_folder(shared, |file, folder| file.write(folder, &session.pool)).flatten();
        match &written {
            Ok(()) => shared.is_written.store(true, Relaxed),
            Err(error) => shared.errno.store(error.raw_os_error().unwrap_or(libc::EIO), Relaxed),
        }
        written
    }

    fn in_folder<R>(&mut self, shared: &Shared, work: impl FnOnce(&mut RawFile, &Folder) -> R) -> io::Result<R> {
        match (Folder::open(&shared.names.folder), &self.first_folder) {
            (Ok(folder), _) => Ok(work(&mut self.file, &folder)),
            (Err(_), Some(folder)) => Ok(work(&mut self.file, folder)),
            (Err(error), None) => Err(error),
        }
    }
}
