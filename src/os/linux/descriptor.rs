//! Open files, through system calls alone. The C library's functions may allocate, or be replaced by the program's.

use std::ffi::{CStr, c_int};
use std::io;

use super::cpu::syscall;

/// An open file or folder in the calling thread's descriptor table, closed on drop.
pub(crate) struct Descriptor(usize);

impl Descriptor {
    /// Opens for reading.
    pub(crate) fn open(path: &CStr) -> io::Result<Self> {
        Self::open_at(libc::AT_FDCWD as usize, path, libc::O_RDONLY)
    }

    /// Opens a file in this folder. One that `flags` create gets mode 0600.
    pub(crate) fn open_inside(&self, path: &CStr, flags: c_int) -> io::Result<Self> {
        Self::open_at(self.0, path, flags)
    }

    pub(super) fn open_at(folder: usize, path: &CStr, flags: c_int) -> io::Result<Self> {
        let flags = (flags | libc::O_CLOEXEC) as usize;
        // SAFETY: the path is a C string.
        unsafe { syscall(libc::SYS_openat, [folder, path.as_ptr() as usize, flags, 0o600]) }.map(Self)
    }

    /// Takes over a descriptor that a system call has just returned.
    pub(super) fn adopt(number: usize) -> Self {
        Self(number)
    }

    pub(super) fn number(&self) -> usize {
        self.0
    }

    pub(crate) fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        // SAFETY: the buffer is writable for its length.
        unsafe { syscall(libc::SYS_pread64, [self.0, out.as_mut_ptr() as usize, out.len(), offset as usize]) }
    }

    pub(super) fn status(&self) -> io::Result<libc::stat> {
        status_at(self.0, c"", libc::AT_EMPTY_PATH)
    }

    /// Calls `visit` with each name in this folder that is a number, as are those of threads and descriptors in `/proc`.
    pub(crate) fn for_each_number(&self, mut visit: impl FnMut(u32)) -> io::Result<()> {
        // Where `linux_dirent64` has its own length, and its name.
        const LENGTH: usize = 16;
        const NAME: usize = 19;
        // SAFETY: the call takes no pointers.
        unsafe { syscall(libc::SYS_lseek, [self.0, 0, libc::SEEK_SET as usize]) }?;
        let mut bytes = [0u8; 8192];
        loop {
            // SAFETY: the buffer is writable for its length.
            let len = unsafe { syscall(libc::SYS_getdents64, [self.0, bytes.as_mut_ptr() as usize, bytes.len()]) }?;
            if len == 0 {
                return Ok(());
            }
            let mut rest = &bytes[..len];
            while !rest.is_empty() {
                let entry;
                (entry, rest) = rest.split_at(u16::from_ne_bytes([rest[LENGTH], rest[LENGTH + 1]]).into());
                let name = CStr::from_bytes_until_nul(&entry[NAME..]).unwrap_or_default();
                if let Ok(number) = name.to_str().unwrap_or_default().parse() {
                    visit(number);
                }
            }
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(libc::SYS_close, [self.0]) };
    }
}

pub(super) fn status_at(folder: usize, path: &CStr, flags: c_int) -> io::Result<libc::stat> {
    // SAFETY: zeros are a valid `stat`, whose layout is the kernel's on both CPUs, and the path is a C string.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        syscall(libc::SYS_newfstatat, [folder, path.as_ptr() as usize, &raw mut status as usize, flags as usize])?;
        Ok(status)
    }
}

/// Gives this thread a descriptor table of its own, with nothing of the program's in it, and returns whether it could.
/// Our descriptors then use up none of the program's, which can neither close them nor pass them to a child.
///
/// From then on the thread must run none of the program's code, its allocator included: to that code, each descriptor
/// would mean another file.
pub(crate) fn take_own_table() -> bool {
    // SAFETY: the other threads keep their descriptors, and this one has been given none.
    let emptied = unsafe { syscall(libc::SYS_close_range, [0, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize]) };
    if emptied.is_err() && copy_and_empty_table().is_err() {
        return false;
    }
    // Descriptors 0 to 2 are filled, so that a stray write to stderr cannot reach a file of ours.
    for _ in 0..3 {
        std::mem::forget(Descriptor::open(c"/dev/null"));
    }
    true
}

/// Gets an empty table by copying the program's and closing each descriptor. This is for Linux before 5.9, and for
/// sandboxes that forbid `close_range`.
fn copy_and_empty_table() -> io::Result<()> {
    const LISTING: &CStr = c"/proc/thread-self/fd";
    // First check that the table can be listed. Otherwise the copies could not be closed, and would keep the program's
    // files open.
    match Descriptor::open(LISTING) {
        Ok(listing) => listing.for_each_number(|_| ())?,
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => _ = status_at(libc::AT_FDCWD as usize, LISTING, 0)?,
        Err(error) => return Err(error),
    }
    // SAFETY: the other threads keep their descriptors.
    unsafe { syscall(libc::SYS_unshare, [libc::CLONE_FILES as usize]) }?;
    // This makes room for the listing in a table that is full.
    drop(Descriptor(0));
    let listing = Descriptor::open(LISTING)?;
    listing.for_each_number(|number| {
        if number as usize != listing.0 {
            drop(Descriptor(number as usize));
        }
    })
}
