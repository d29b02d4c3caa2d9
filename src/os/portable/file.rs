//! File operations other than reading and writing. Not for the recording path.

use std::fs::{File, Metadata, Permissions};
use std::io;

pub(crate) use std::fs::hard_link as link;

pub(crate) use super::super::lock::Lock;

/// Waits until what was written is on the disk.
pub(crate) fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

#[cfg(unix)]
pub(crate) fn copy_owner(new: &File, old: &Metadata) {
    use std::os::unix::fs::{MetadataExt, fchown};

    let _ = fchown(new, Some(old.uid()), Some(old.gid()));
}

#[cfg(not(unix))]
pub(crate) fn copy_owner(_: &File, _: &Metadata) {}

pub(crate) fn set_permissions(file: &File, permissions: Permissions) {
    let _ = file.set_permissions(permissions);
}

pub(crate) fn try_lock(file: &File) -> Lock {
    file.try_lock().into()
}

pub(crate) fn try_lock_shared(file: &File) -> Lock {
    file.try_lock_shared().into()
}

pub(crate) fn unlock(file: &File) {
    let _ = file.unlock();
}
