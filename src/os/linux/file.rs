//! File operations other than reading and writing. A sandbox may forbid any of it. Not for the recording path.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

pub(crate) use super::super::lock::Lock;
use super::memory::Mapping;
use super::sandbox::allows;
use super::stderr::without_write_signals;

/// Reserves `len` bytes on disk, so that no later write through the mapping can fail, and maps them. The mapping keeps
/// the file open, and with it any lock on it. The file opens with `magic` from the first moment on.
pub(crate) fn reserve_and_map(file: &File, magic: &[u8], len: usize) -> io::Result<Mapping> {
    without_write_signals(|| reserve(file, magic, len))?;
    Mapping::shared(file.as_raw_fd(), len)
}

/// Like [`reserve_and_map`], but reserves only the first `head` bytes. The caller must [populate](Mapping::populate)
/// any other range before it writes there. Where that cannot tell of a full disk, all is reserved.
pub(crate) fn map_sparse(file: &File, magic: &[u8], head: usize, len: usize) -> io::Result<Mapping> {
    without_write_signals(|| reserve(file, magic, head).and_then(|()| file.set_len(len as u64)))?;
    let mapping = Mapping::shared(file.as_raw_fd(), len)?;
    mapping.forgo_read_ahead();
    if mapping.try_populate(0..magic.len()).is_err() {
        without_write_signals(|| reserve(file, &[], len))?;
    }
    Ok(mapping)
}

fn reserve(mut file: &File, magic: &[u8], len: usize) -> io::Result<()> {
    file.write_all(magic)?;
    if !allows(libc::SYS_fallocate) {
        return io::copy(&mut io::repeat(0).take((len - magic.len()) as u64), &mut file).map(drop);
    }
    loop {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// Waits until what was written is on the disk.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    if allows(libc::SYS_fdatasync) { file.sync_data() } else { Ok(()) }
}

pub(crate) fn copy_owner(new: &File, old: &Metadata) {
    // Only root may give a file away, but its owner may change its group.
    if allows(libc::SYS_fchown) && fchown(new, Some(old.uid()), Some(old.gid())).is_err() {
        let _ = fchown(new, None, Some(old.gid()));
    }
}

pub(crate) fn set_permissions(file: &File, permissions: Permissions) {
    if allows(libc::SYS_fchmod) {
        let _ = file.set_permissions(permissions);
    }
}

pub(crate) fn link(original: &Path, link: &Path) -> io::Result<()> {
    if !allows(libc::SYS_linkat) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    fs::hard_link(original, link)
}

pub(crate) fn try_lock(file: &File) -> Lock {
    if allows(libc::SYS_flock) { file.try_lock().into() } else { Lock::Unavailable }
}

pub(crate) fn try_lock_shared(file: &File) -> Lock {
    if allows(libc::SYS_flock) { file.try_lock_shared().into() } else { Lock::Unavailable }
}

pub(crate) fn unlock(file: &File) {
    if allows(libc::SYS_flock) {
        let _ = file.unlock();
    }
}
