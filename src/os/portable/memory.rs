//! Mappings.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

pub(crate) use super::system::installed;
use super::system::{self, keeping_error};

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
    /// Zeroed memory, which takes no physical memory until it is touched.
    pub(crate) fn anonymous(len: usize) -> io::Result<Self> {
        keeping_error(|| system::map(len).ok_or_else(io::Error::last_os_error)).map(|start| Self { start, len })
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

    /// Does nothing, as these systems cannot fault a range in at once.
    pub(crate) fn populate(&self, _range: Range<usize>) -> bool {
        true
    }

    /// These systems cannot keep a mapping from a forked child, whose fork handler lets go of it instead.
    pub(crate) fn keep_from_children(&self) {}

    pub(crate) fn pass_on_to_children(&self) {}

    /// Gives the pages back, so that a late writer harms nothing and holds little memory.
    ///
    /// # Safety
    /// Whoever still uses the mapping must cope with any of its pages turning to zeros.
    pub(crate) unsafe fn blank(&self) {
        // SAFETY: the range is ours, and the caller vouches for its users.
        unsafe { discard(self.start(), self.len) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and pointers into it do not outlive it.
        keeping_error(|| unsafe { system::unmap(self.start(), self.len) });
    }
}

/// Gives the whole pages within a range back to the system. Each keeps its contents or, by its next write, turns to
/// zeros.
///
/// # Safety
/// The range must lie in a [`Mapping`] of the caller's, and its contents be no longer needed.
pub(crate) unsafe fn discard(start: *mut u8, len: usize) {
    let page = system::page_size();
    let (first, end) = (start.addr().next_multiple_of(page), (start.addr() + len) / page * page);
    if first < end {
        // SAFETY: these pages lie within the caller's range, whose contents are no longer needed.
        keeping_error(|| unsafe { system::discard(start.with_addr(first), end - first) });
    }
}

/// These systems cannot wipe a page in a forked child, whose fork handler clears it instead.
///
/// # Safety
/// It asks nothing of the caller, and is `unsafe` only as its counterpart for Linux is.
pub(crate) unsafe fn wipe_on_fork(_page: *const u8) {}

/// Copies bytes that another thread may be changing. The caller finds out afterwards whether they were.
///
/// # Safety
/// `from` must be readable for `to.len()` bytes.
pub(crate) unsafe fn copy_racy(from: *const u8, to: &mut [u8]) {
    let (words, rest) = to.as_chunks_mut::<8>();
    // SAFETY: the caller guarantees that the range is readable. The reads are volatile, so that the compiler assumes
    // nothing about the bytes.
    unsafe {
        let is_aligned = from.cast::<u64>().is_aligned();
        for (index, word) in words.iter_mut().enumerate() {
            *word = if is_aligned {
                from.cast::<u64>().add(index).read_volatile().to_ne_bytes()
            } else {
                from.cast::<[u8; 8]>().add(index).read_volatile()
            };
        }
        for (index, byte) in (words.len() * 8..).zip(rest) {
            *byte = from.add(index).read_volatile();
        }
    }
}
