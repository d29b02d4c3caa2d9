//! Memory mappings, and safe ways to read addresses that may not be mapped.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::cpu::{self, syscall};
use super::process::auxiliary;
use super::procfs::{self, PolledFile};
use super::sandbox;

/// The smallest size that a page can have: if a byte can be read, so can its aligned `PAGE`.
pub(crate) const PAGE: usize = 4096;

pub(super) fn page_size() -> usize {
    if cpu::LARGEST_PAGE == PAGE { PAGE } else { auxiliary(libc::AT_PAGESZ) as usize }
}

const READ_WRITE: usize = (libc::PROT_READ | libc::PROT_WRITE) as usize;
const ANONYMOUS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// Readable, writable pages, unmapped on drop.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and gives out raw pointers only.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives out only raw pointers, whose users synchronise their own accesses.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Zeroed memory, which costs nothing until it is touched.
    pub(crate) fn anonymous(len: usize) -> io::Result<Self> {
        Self::map(len, ANONYMOUS | libc::MAP_NORESERVE, -1)
    }

    /// A stack whose first [`cpu::LARGEST_PAGE`] bytes are a guard. Without that, an overflow would run into whatever
    /// the program has mapped below.
    pub(crate) fn stack(len: usize) -> io::Result<Self> {
        let stack = Self::map(len, ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK, -1)?;
        // SAFETY: the pages are ours, and nothing uses them yet.
        unsafe { syscall(libc::SYS_mprotect, [stack.start() as usize, cpu::LARGEST_PAGE, libc::PROT_NONE as usize]) }?;
        Ok(stack)
    }

    /// The start of a file.
    pub(super) fn shared(file: libc::c_int, len: usize) -> io::Result<Self> {
        Self::map(len, libc::MAP_SHARED, file)
    }

    #[inline(always)]
    fn map(len: usize, flags: libc::c_int, file: libc::c_int) -> io::Result<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { syscall(libc::SYS_mmap, [0, len, READ_WRITE, flags as usize, file as usize]) }?;
        let start = NonNull::new(start as *mut u8).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { start, len })
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Keeps the pages mapped for good.
    pub(crate) fn leak(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).start()
    }

    /// Gives forked children zeros instead of a copy, which also spares the parent copy-on-write faults. A file's
    /// mapping is still shared with them.
    pub(crate) fn keep_from_children(&self) {
        // SAFETY: the advice changes nothing in this process.
        unsafe { advise(self.start(), self.len, libc::MADV_WIPEONFORK) };
    }

    /// Undoes [`keep_from_children`](Self::keep_from_children).
    pub(crate) fn pass_on_to_children(&self) {
        // SAFETY: the advice changes nothing in this process.
        unsafe { advise(self.start(), self.len, libc::MADV_KEEPONFORK) };
    }

    /// Faults `range` in with one call. Returns false if a write there would raise SIGBUS, as it does in a hole of a
    /// file when the disk is full. Kernels before 5.14 cannot tell, and fault page by page later.
    pub(crate) fn populate(&self, range: Range<usize>) -> bool {
        self.try_populate(range).err().is_none_or(|error| error.raw_os_error() != Some(libc::EFAULT))
    }

    pub(super) fn try_populate(&self, range: Range<usize>) -> io::Result<usize> {
        let start = range.start & !(page_size() - 1);
        let arguments = [self.start() as usize + start, range.end - start, libc::MADV_POPULATE_WRITE as usize];
        // SAFETY: the advice changes no contents.
        unsafe { syscall(libc::SYS_madvise, arguments) }
    }

    /// Has a fault bring in only its own page of a file.
    pub(super) fn forgo_read_ahead(&self) {
        // SAFETY: the advice changes no contents.
        unsafe { advise(self.start(), self.len, libc::MADV_RANDOM) };
    }

    /// Puts the mapping in the place of what is at `address`.
    ///
    /// # Safety
    /// The users of that memory must cope with its being replaced.
    #[cfg(feature = "cli")]
    pub(crate) unsafe fn move_to(self, address: usize) -> io::Result<Self> {
        let (len, flags) = (self.len, (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize);
        // SAFETY: the old range is ours, and the caller vouches for the new one.
        let start = unsafe { syscall(libc::SYS_mremap, [self.start() as usize, len, len, flags, address]) }?;
        self.leak();
        Ok(Self { start: NonNull::new(start as *mut u8).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// Swaps the pages for untouched private ones, so that a late writer harms nothing and holds no memory.
    ///
    /// # Safety
    /// Whoever still uses the mapping must cope with its turning to zeros.
    pub(crate) unsafe fn blank(&self) {
        let flags = (ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED) as usize;
        // SAFETY: the range is ours, and the caller vouches for its users.
        let _ = unsafe { syscall(libc::SYS_mmap, [self.start() as usize, self.len, READ_WRITE, flags, usize::MAX]) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and pointers into it do not outlive it.
        let _ = unsafe { syscall(libc::SYS_munmap, [self.start() as usize, self.len]) };
    }
}

/// # Safety
/// The advice must be harmless to the range's users.
unsafe fn advise(start: *const u8, len: usize, advice: libc::c_int) {
    // SAFETY: the caller guarantees that the advice is harmless to the range's users.
    let _ = unsafe { syscall(libc::SYS_madvise, [start as usize, len, advice as usize]) };
}

/// Gives the whole pages within a range back to the system.
///
/// # Safety
/// The range must be the caller's, and its contents no longer needed.
pub(crate) unsafe fn discard(start: *mut u8, len: usize) {
    // The kernel would round the length up, into what follows.
    let (first, end) = (start.addr().next_multiple_of(page_size()), (start.addr() + len) & !(page_size() - 1));
    // SAFETY: these pages lie within the caller's range, whose contents are no longer needed.
    unsafe { advise(start.with_addr(first), end.saturating_sub(first), libc::MADV_DONTNEED) };
}

/// Makes a page read as zeros in forked children, even before their `atfork` handlers run.
///
/// # Safety
/// `page` must start an aligned [`cpu::LARGEST_PAGE`] for which zeros are valid.
pub(crate) unsafe fn wipe_on_fork(page: *const u8) {
    // SAFETY: the caller guarantees that zeros are valid for the whole page.
    unsafe { advise(page, page_size(), libc::MADV_WIPEONFORK) };
}

/// Whether the word at `address` can be read.
pub(crate) fn is_readable(address: u64) -> bool {
    // The kernel copies the mask in before it checks `how`, so a bad `how` tells EINVAL from EFAULT and does nothing.
    // SAFETY: the kernel checks the address.
    let result = unsafe { syscall(libc::SYS_rt_sigprocmask, [usize::MAX, address as usize, 0, 8]) };
    result.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Copies bytes that another thread may be changing. The caller finds out afterwards whether they were.
///
/// # Safety
/// `from` must be readable for `to.len()` bytes.
pub(crate) unsafe fn copy_racy(from: *const u8, to: &mut [u8]) {
    // SAFETY: both ranges are valid. The copy is in assembly, because a racing read has no meaning in Rust itself.
    unsafe { cpu::copy(from, to) }
}

/// The machine's memory in bytes, or the largest number if there is no telling.
pub(crate) fn installed() -> u64 {
    procfs::number_in_file(c"/proc/meminfo", "MemTotal:").map_or(u64::MAX, |kibibytes| kibibytes << 10)
}

/// Reads this process's memory through the kernel, so that what another thread has just unmapped is an error rather
/// than a fault.
pub(crate) struct MemoryReader {
    tid: u32,
    /// The fallback for when `process_vm_readv` is refused.
    file: PolledFile<'static>,
}

impl MemoryReader {
    pub(crate) fn new(has_own_table: bool) -> Self {
        let needs_file = !sandbox::allows(libc::SYS_process_vm_readv);
        Self { tid: super::thread::tid(), file: PolledFile::new(c"/proc/thread-self/mem", has_own_table && needs_file) }
    }

    /// Whether it can read anything.
    pub(crate) fn works(&self) -> bool {
        let probe = 1u8;
        self.read(&raw const probe as u64, &mut [0]) == 1
    }

    /// Returns how many bytes could be read, which stops short at a page that cannot.
    pub(crate) fn read(&self, address: u64, out: &mut [u8]) -> usize {
        let [to, from] = [out.as_mut_ptr(), address as *mut u8]
            .map(|start| libc::iovec { iov_base: start.cast(), iov_len: out.len() });
        let arguments = [self.tid as usize, &raw const to as usize, 1, &raw const from as usize, 1];
        // SAFETY: `to` is `out`, and the kernel checks `from`.
        match unsafe { syscall(libc::SYS_process_vm_readv, arguments) } {
            Ok(len) => len,
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => 0,
            Err(_) => self.file.with(|file| file.read_at(out, address)).unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discarding_spares_the_pages_that_a_range_only_touches() {
        let page = page_size();
        for (range, zeroed) in [(0..page / 2, 0..0), (0..page + 8, 0..page), (8..3 * page - 8, page..2 * page)] {
            let mapping = Mapping::anonymous(3 * page).unwrap();
            // SAFETY: the mapping is ours, and holds the range.
            let bytes = unsafe {
                mapping.start().write_bytes(1, 3 * page);
                discard(mapping.start().add(range.start), range.len());
                std::slice::from_raw_parts(mapping.start(), 3 * page)
            };
            assert!(bytes.iter().enumerate().all(|(at, &byte)| (byte == 0) == zeroed.contains(&at)), "{range:?}");
        }
    }

    #[test]
    fn a_racy_copy_takes_exactly_its_bytes() {
        let from: [u8; 64] = std::array::from_fn(|at| at as u8 + 1);
        for len in 0..50 {
            let mut to = [0; 64];
            // SAFETY: `from` is longer.
            unsafe { copy_racy(from[3..].as_ptr(), &mut to[..len]) };
            assert!(to[..len] == from[3..][..len] && to[len..].iter().all(|&byte| byte == 0), "{len}");
        }
    }
}
