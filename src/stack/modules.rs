//! The files whose code stacks have run through.
//!
//! A permanent module's code goes by its address. A late one may be unloaded, and another loaded in its place with
//! nothing but its contents to tell them apart, so each walk identifies it anew, and its code goes by index and offset.
//!
//! # Protocol
//!
//! The list of late modules only grows. A writer takes an index, fills that entry, then sets its `ready` (release). Two
//! that race may list one file twice, which is harmless.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::Memory;
use crate::buffer::wire::stack::RELATIVE;
use crate::os::elf::{FileId, Image};
use crate::os::loader;

pub(crate) struct Permanent {
    pub(crate) image: Image,
    pub(crate) path: Vec<u8>,
}

/// The main program comes first.
static PERMANENT: OnceLock<Vec<Permanent>> = OnceLock::new();

pub(super) fn add_permanent() {
    let describe = |(object, path)| {
        let image = Image::read(&object, &mut |address, out| {
            // SAFETY: the headers of a permanent module, and what they point to, stay mapped.
            unsafe { out.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, out.len()) };
            true
        })?;
        Some(Permanent { image, path })
    };
    let _ = PERMANENT.set(loader::permanent_objects().into_iter().filter_map(describe).collect());
}

pub(crate) fn permanent() -> &'static [Permanent] {
    PERMANENT.get().map_or(&[], Vec::as_slice)
}

const PATH_LIMIT: usize = 984;

pub(crate) struct Late {
    ready: AtomicBool,
    /// The last recording that has been told of the module.
    pub(crate) published: AtomicU32,
    file: UnsafeCell<(FileId, [u8; PATH_LIMIT])>,
}

// SAFETY: `file` is written once, by whoever took the entry's index, and read only after `ready`.
unsafe impl Sync for Late {}

impl Late {
    pub(crate) fn id(&self) -> &FileId {
        // SAFETY: entries are handed out only when ready.
        unsafe { &(*self.file.get()).0 }
    }

    pub(crate) fn path(&self) -> &[u8] {
        // SAFETY: as above.
        let path = unsafe { &(*self.file.get()).1 };
        CStr::from_bytes_until_nul(path).map_or(path, CStr::to_bytes)
    }
}

// SAFETY: zeros are a valid entry that is not ready.
static LATE: [Late; 4096] = unsafe { std::mem::zeroed() };
static LATE_TAKEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn late(index: usize) -> Option<&'static Late> {
    LATE.get(index).filter(|module| module.ready.load(Acquire))
}

pub(crate) fn all_late() -> impl Iterator<Item = (usize, &'static Late)> {
    (0..LATE_TAKEN.load(Relaxed).min(LATE.len())).filter_map(|index| Some((index, late(index)?)))
}

/// The index of the late module that a frame's code is in.
#[inline]
pub(crate) fn late_index(code: u64) -> Option<usize> {
    (code & RELATIVE != 0).then_some((code >> 32) as u16 as usize)
}

/// Whether an address lies in a file that is loaded.
pub(crate) fn is_in_any(address: u64) -> bool {
    permanent().iter().any(|module| module.image.addresses.contains(&address)) || loader::find(address).is_some()
}

/// A module, where it is loaded now.
pub(crate) struct Placed {
    pub(crate) image: Image,
    pub(crate) late: Option<usize>,
}

impl Placed {
    pub(crate) fn at(address: u64, memory: &mut impl Memory) -> Option<Self> {
        if let Some(module) = permanent().iter().find(|module| module.image.addresses.contains(&address)) {
            return Some(Self { image: module.image.clone(), late: None });
        }
        let (addresses, link_map) = loader::find(address)?;
        let read = &mut |address: u64, out: &mut [u8]| memory.copy(address, out);
        let object = loader::describe(addresses.start, link_map, read)?;
        let image = Image::read(&object, read)?;
        u32::try_from(address.checked_sub(image.addresses.start)?).ok()?;
        let known = all_late().find(|(_, module)| *module.id() == image.id).map(|(index, _)| index);
        let index = known.or_else(|| add_late(image.id, object.path, read))?;
        Some(Self { image, late: Some(index) })
    }

    /// What a frame at `address` goes by.
    pub(crate) fn code(&self, address: u64) -> u64 {
        self.late.map_or(address, |index| RELATIVE | (index as u64) << 32 | (address - self.image.addresses.start))
    }
}

fn add_late(id: FileId, path: u64, read: &mut dyn FnMut(u64, &mut [u8]) -> bool) -> Option<usize> {
    let index = LATE_TAKEN.fetch_add(1, Relaxed);
    let entry = LATE.get(index)?;
    // SAFETY: the index is ours, and nobody reads the entry until it is ready.
    let file = unsafe { &mut *entry.file.get() };
    file.0 = id;
    // Byte by byte, as the string may end just before an unmapped page.
    for (address, byte) in (path..).zip(file.1.chunks_mut(1)) {
        if !read(address, byte) || byte[0] == 0 {
            break;
        }
    }
    entry.ready.store(true, Release);
    Some(index)
}
