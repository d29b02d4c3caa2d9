//! Bytes that many readers can own at once, such as those of DWARF.

use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, io};

#[derive(Clone)]
pub(crate) struct SharedBytes(Arc<Owner>);

enum Owner {
    Heap(Vec<u8>),
    File(memmap2::Mmap),
    #[cfg(not(portable))]
    LoadedFile(super::file_view::FileView),
}

impl SharedBytes {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: a linker or an installer puts a new file in the place of a binary, and leaves the old one as it is.
        // The dynamic loader relies on the same. Our other files have no name by which they could be changed.
        unsafe { memmap2::Mmap::map(file) }.map(|map| Self(Arc::new(Owner::File(map))))
    }

    /// Takes a mapped file's pages out of the process's memory. They come back when they are next read.
    pub(crate) fn release_pages(&self) {
        #[cfg(not(portable))]
        if let Owner::File(map) = &*self.0
            && super::sandbox::allows(libc::SYS_madvise)
        {
            // SAFETY: the mapping is shared and is never written, so each page comes back with the same bytes.
            let _ = unsafe { map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Owner::Heap(bytes)))
    }
}

#[cfg(not(portable))]
impl From<super::file_view::FileView> for SharedBytes {
    fn from(view: super::file_view::FileView) -> Self {
        Self(Arc::new(Owner::LoadedFile(view)))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.0 {
            Owner::Heap(bytes) => bytes,
            Owner::File(map) => map,
            #[cfg(not(portable))]
            Owner::LoadedFile(view) => view.bytes(),
        }
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

// SAFETY: the owner is never changed, so its bytes stay where they are until the last clone is dropped.
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: clones share one owner.
unsafe impl gimli::CloneStableDeref for SharedBytes {}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.len())
    }
}
