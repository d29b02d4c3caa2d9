//! A folder and its files, for a thread that may not allocate.

use std::ffi::CStr;
use std::io;

use super::cpu::syscall;
use super::descriptor::{Descriptor, status_at};
use super::file::Lock;
use super::memory::Mapping;

pub(crate) struct Folder(Descriptor);

/// A file that [`Folder::create`] has made.
pub(crate) struct NewFile(Descriptor);

impl Folder {
    pub(crate) fn open(path: &CStr) -> io::Result<Self> {
        // A folder that may not be listed can still be written to, though not locked.
        let unlisted = |_| Descriptor::open_at(libc::AT_FDCWD as usize, path, libc::O_PATH);
        Descriptor::open(path).or_else(unlisted).map(Self)
    }

    /// Makes a file that only its owner can read. Its lock tells others that it is no leftover, even while it is empty.
    pub(crate) fn create(&self, name: &CStr) -> io::Result<NewFile> {
        let file = self.0.open_inside(name, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL)?;
        flock(&file, libc::LOCK_SH | libc::LOCK_NB);
        Ok(NewFile(file))
    }

    fn status(&self, name: &CStr) -> io::Result<libc::stat> {
        status_at(self.0.number(), name, libc::AT_SYMLINK_NOFOLLOW)
    }

    /// Whether there is a file of that name, other than an empty one that a dead process has left.
    pub(crate) fn is_taken(&self, name: &CStr) -> bool {
        let is_unused = || {
            let file = self.0.open_inside(name, libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOFOLLOW);
            file.is_ok_and(|file| flock(&file, libc::LOCK_EX | libc::LOCK_NB) == Lock::Taken)
        };
        self.status(name).is_ok_and(|status| status.st_size != 0 || !is_unused())
    }

    pub(crate) fn is_name_of(&self, name: &CStr, file: &NewFile) -> bool {
        let identity = |status: libc::stat| (status.st_dev, status.st_ino);
        self.status(name).is_ok_and(|named| file.0.status().is_ok_and(|open| identity(open) == identity(named)))
    }

    pub(crate) fn rename(&self, from: &CStr, to: &CStr) -> io::Result<()> {
        let folder = self.0.number();
        // SAFETY: the names are C strings.
        unsafe { syscall(libc::SYS_renameat, [folder, from.as_ptr() as usize, folder, to.as_ptr() as usize]) }.map(drop)
    }

    pub(crate) fn remove(&self, name: &CStr) -> io::Result<()> {
        // SAFETY: the name is a C string.
        unsafe { syscall(libc::SYS_unlinkat, [self.0.number(), name.as_ptr() as usize]) }.map(drop)
    }

    pub(crate) fn try_lock(&self) -> Lock {
        flock(&self.0, libc::LOCK_EX | libc::LOCK_NB)
    }

    pub(crate) fn unlock(&self) {
        flock(&self.0, libc::LOCK_UN);
    }
}

fn flock(file: &Descriptor, operation: libc::c_int) -> Lock {
    // SAFETY: the call takes no pointers.
    match unsafe { syscall(libc::SYS_flock, [file.number(), operation as usize]) } {
        Ok(_) => Lock::Taken,
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Lock::HeldByAnother,
        Err(_) => Lock::Unavailable,
    }
}

impl NewFile {
    /// Writes the first `len` bytes of a mapping to the start of the file.
    pub(crate) fn write(&self, mapping: &Mapping, len: usize) -> io::Result<()> {
        let (len, mut done) = (len.min(mapping.len()), 0);
        while done < len {
            let arguments = [self.0.number(), mapping.start() as usize + done, len - done, done];
            // SAFETY: the bytes lie in the mapping.
            done += unsafe { syscall(libc::SYS_pwrite64, arguments) }?;
        }
        Ok(())
    }

    pub(crate) fn empty(&self) {
        // SAFETY: the call takes no pointers.
        let _ = unsafe { syscall(libc::SYS_ftruncate, [self.0.number(), 0]) };
    }
}
