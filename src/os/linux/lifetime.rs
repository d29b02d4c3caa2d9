//! Finds out whether the program's last thread has ended, which `pthread_exit` in `main` makes possible.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::cpu::syscall;
use crate::os::OUR_PREFIX;

const THREADS: &str = "/proc/self/task";

/// Whether only profilers' threads are left: those of this copy of the crate, or of another. Not for the recording
/// path.
pub(crate) fn has_program_ended() -> bool {
    main_thread_may_have_ended() && only_profilers_are_left()
}

/// Whether the kernel lists a thread of any profiler's. Not for the recording path.
pub(crate) fn has_threads_of_ours() -> bool {
    let names =
        fs::read_dir(THREADS).into_iter().flatten().flatten().map(|thread| fs::read(thread.path().join("comm")));
    names.flatten().any(|name| name.starts_with(OUR_PREFIX.as_bytes()))
}

/// Whether the main thread has ended, as far as a link in `/proc` tells. It is cheap, and opens nothing.
fn main_thread_may_have_ended() -> bool {
    let mut first = 0u8;
    let arguments = [libc::AT_FDCWD as usize, c"/proc/self/exe".as_ptr() as usize, &raw mut first as usize, 1];
    // SAFETY: the path is a C string, and one byte is writable.
    unsafe { syscall(libc::SYS_readlinkat, arguments) }.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
        && super::descriptor::status_at(libc::AT_FDCWD as usize, c"/proc/self/task", 0).is_ok()
}

fn only_profilers_are_left() -> bool {
    let Ok(threads) = fs::read_dir(THREADS) else { return false };
    let mut seen = 0;
    for thread in threads {
        let Ok(stat) = thread.and_then(|thread| fs::read(thread.path().join("stat"))) else { return false };
        let stat = String::from_utf8_lossy(&stat);
        let Some((name, rest)) = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')) else { return false };
        if !name.starts_with(OUR_PREFIX) && !rest.starts_with(" Z") {
            return false;
        }
        seen += 1;
    }
    // A thread may have started another and ended while we read. The folder has two links, and one for each thread.
    fs::metadata(THREADS).is_ok_and(|folder| folder.nlink() == seen + 2)
}
