//! Reads the file behind a loaded library without a path, a descriptor or privileges.
//!
//! The loader maps only a part of a file, without its symbols. But `mremap` with `MREMAP_DONTUNMAP` makes a second
//! mapping from the first page of that part, and this one can grow to the file's end. It refers to the very file that
//! was loaded, whatever has become of its name. This needs Linux 5.14.
//!
//! That call moves the page, and the library reads it in again from the page cache when it next needs it. So a page is
//! left alone unless the page cache has the same bytes.
//!
//! Nothing here calls the allocator, and nothing is tried if the thread's first seccomp filter has come since `start`.

use std::ops::Range;

use super::cpu::syscall;
use super::memory::{is_readable, page_size};
use super::procfs::PathBuffer;
use super::sandbox::has_late_filter;

/// Pages of a file from its start, unmapped on drop.
#[derive(Debug)]
struct Pages {
    start: usize,
    len: usize,
}

impl Pages {
    /// A second mapping of the page at `start`, with the given access.
    ///
    /// # Safety
    /// The page must stay mapped during the call, and hold nothing but what its file does.
    unsafe fn duplicate(start: usize, access: libc::c_int) -> Option<Self> {
        if has_late_filter() {
            return None;
        }
        let (len, flags) = (page_size(), (libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP) as usize);
        // SAFETY: the caller vouches for the old page, and the kernel picks an unused address for the new one.
        let pages = Self { start: unsafe { syscall(libc::SYS_mremap, [start, len, len, flags]) }.ok()?, len };
        // SAFETY: the page is ours.
        unsafe { syscall(libc::SYS_mprotect, [pages.start, len, access as usize]) }.ok()?;
        Some(pages)
    }

    fn resize(&mut self, len: usize) -> Option<()> {
        let arguments = [self.start, self.len, len, libc::MREMAP_MAYMOVE as usize];
        // SAFETY: the pages are ours, and nothing borrows them.
        (self.start, self.len) = (unsafe { syscall(libc::SYS_mremap, arguments) }.ok()?, len);
        Some(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and nothing borrows them.
        let _ = unsafe { syscall(libc::SYS_munmap, [self.start, self.len]) };
    }
}

/// An *anchor* is a mapping of a file's first page, through which the whole file can be mapped later, even if it has
/// been unloaded or deleted. The page is not readable, so that code which looks for libraries in `/proc/self/maps`
/// skips it.
#[derive(Debug)]
pub(crate) struct Anchor(Pages);

impl Anchor {
    /// For the file whose first page is loaded at `start`.
    ///
    /// # Safety
    /// It must stay loaded during the call.
    pub(crate) unsafe fn of_loaded(start: u64) -> Option<Self> {
        let start = start as usize;
        if !start.is_multiple_of(page_size()) || has_late_filter() || !is_safe_to_move(start) {
            return None;
        }
        // SAFETY: the page stays mapped, and is its file's.
        unsafe { Pages::duplicate(start, libc::PROT_NONE) }.map(Self)
    }

    pub(crate) fn try_clone(&self) -> Option<Self> {
        // SAFETY: the page is ours, and is never written.
        unsafe { Pages::duplicate(self.0.start, libc::PROT_NONE) }.map(Self)
    }

    /// Gives up the page, and returns its address.
    pub(crate) fn into_raw(self) -> usize {
        std::mem::ManuallyDrop::new(self).0.start
    }

    /// # Safety
    /// `start` must come from [`into_raw`](Self::into_raw), and be used only once.
    pub(crate) unsafe fn from_raw(start: usize) -> Self {
        Self(Pages { start, len: page_size() })
    }

    pub(crate) fn view(&self) -> Option<FileView> {
        // SAFETY: the page is ours, and is never written.
        let mut pages = unsafe { Pages::duplicate(self.0.start, libc::PROT_READ) }?;
        // The file's length is not known, but pages beyond its end cannot be read. So search for the last readable
        // page.
        let page = page_size();
        let reaches = |pages: &Pages, count: usize| is_readable((pages.start + (count - 1) * page) as u64);
        let (mut within, mut beyond) = (0, 1);
        while reaches(&pages, beyond) {
            (within, beyond) = (beyond, beyond + beyond.div_ceil(4));
            pages.resize(beyond * page)?;
        }
        while beyond - within > 1 {
            let middle = within.midpoint(beyond);
            if reaches(&pages, middle) { within = middle } else { beyond = middle }
        }
        pages.resize(within * page)?;
        Some(FileView(pages))
    }
}

/// Whether the page is read-only and comes from the page cache. A debugger or a hook may have given the process a
/// changed copy, which a move would take away; and a move would undo `mlock`.
fn is_safe_to_move(start: usize) -> bool {
    // SAFETY: none of the three kinds of advice below changes any contents.
    let advise = |advice: libc::c_int| unsafe { syscall(libc::SYS_madvise, [start, page_size(), advice as usize]) };
    let is_unlocked = || advise(libc::MADV_COLD).is_ok();
    // A kernel that does not know the advice gives the same error, so the first call shows that it does.
    let is_read_only = || {
        advise(libc::MADV_POPULATE_READ).is_ok()
            && advise(libc::MADV_POPULATE_WRITE).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    };
    // The kernel refuses a shared futex in a read-only page that is not a file's.
    // SAFETY: nobody waits on an ELF header.
    let is_cached = || unsafe { syscall(libc::SYS_futex, [start, libc::FUTEX_WAKE as usize, 0]) }.is_ok();
    is_unlocked() && is_read_only() && is_cached()
}

/// A whole file, padded with zeros to a whole page.
pub(crate) struct FileView(Pages);

impl FileView {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are ours and readable. Nobody may change a file that is loaded.
        unsafe { std::slice::from_raw_parts(self.0.start as *const u8, self.0.len) }
    }

    /// Reads the whole file in, and returns whether that worked. A file that has been deleted from a network file
    /// system is gone although it is mapped, and touching one of its pages would raise `SIGBUS`.
    pub(crate) fn can_be_read(&self) -> bool {
        populate(self.bytes())
    }

    pub(crate) fn read_at(&self, offset: u64, out: &mut [u8]) -> bool {
        let bytes = self.bytes().get(offset as usize..).and_then(|rest| rest.get(..out.len()));
        let Some(bytes) = bytes else { return false };
        if !populate(bytes) {
            return false;
        }
        out.copy_from_slice(bytes);
        true
    }

    /// As [`path_of_mapping`].
    pub(crate) fn path<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        path_of_mapping(self.0.start as u64..(self.0.start + self.0.len) as u64, buffer)
    }
}

/// Has the kernel read the pages in, so that a failure is an error and not a fault.
fn populate(bytes: &[u8]) -> bool {
    let lead = bytes.as_ptr().addr() % page_size();
    let arguments = [bytes.as_ptr().addr() - lead, lead + bytes.len(), libc::MADV_POPULATE_READ as usize];
    // SAFETY: the advice changes no contents.
    unsafe { syscall(libc::SYS_madvise, arguments) }.is_ok()
}

/// Where the file of a mapping is now, or was last. `addresses` must be those of the whole mapping.
pub(crate) fn path_of_mapping(addresses: Range<u64>, buffer: &mut [u8]) -> Option<&[u8]> {
    if has_late_filter() {
        return None;
    }
    let end = addresses.end.next_multiple_of(page_size() as u64);
    let link = PathBuffer::new(format_args!("/proc/self/map_files/{:x}-{end:x}", addresses.start));
    let arguments = [libc::AT_FDCWD as usize, link.get().as_ptr() as usize, buffer.as_mut_ptr() as usize, buffer.len()];
    // SAFETY: the link's path is a C string, and the buffer is writable for its length.
    let len = unsafe { syscall(libc::SYS_readlinkat, arguments) }.ok().filter(|&len| len < buffer.len())?;
    Some(without_deleted(&buffer[..len]))
}

/// Removes the suffix that the kernel adds to the path of a file that has been deleted or replaced.
pub(crate) fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::os::memory::Mapping;

    #[test]
    fn pages_that_their_file_has_lost_are_an_error_and_no_fault() {
        let (file, page) = (tempfile::tempfile().unwrap(), page_size());
        file.set_len(2 * page as u64).unwrap();
        let start = Mapping::shared(file.as_raw_fd(), 2 * page).unwrap().leak().expose_provenance();
        let view = FileView(Pages { start, len: 2 * page });
        assert!(view.can_be_read());
        file.set_len(page as u64).unwrap();
        assert!(view.read_at(page as u64 - 8, &mut [0; 8]));
        assert!(!view.read_at(page as u64 - 7, &mut [0; 8]) && !view.can_be_read());
    }
}
