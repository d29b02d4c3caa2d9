//! The files whose code stacks have run through.
//!
//! A permanent module's code goes by its address. A late one may be unloaded, and another loaded in its place with
//! nothing but its contents to tell them apart, so each walk identifies it anew, and its code goes by index and offset.
//!
//! A build id is quick to read. A fingerprint is not, so it is taken once each time that a file is loaded. Later walks
//! know that load by a *key*.
//!
//! # Protocol
//!
//! The list of late modules only grows. A writer takes an index, fills that entry, then sets its `ready` (release). Two
//! that race may list one file twice, which is harmless. A key shares one word with its index, and may be overwritten
//! at any time, which costs one more fingerprint.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use rustc_hash::FxBuildHasher;

use super::{Memory, anchors};
use crate::buffer::wire::stack::RELATIVE;
use crate::os::elf::{FileId, Image};
use crate::os::file_view::{Anchor, path_of_mapping};
use crate::os::fingerprint::Read;
use crate::os::loader::{self, Object};

pub(crate) struct Permanent {
    pub(crate) image: Image,
    pub(crate) id: FileId,
    pub(crate) path: Vec<u8>,
}

/// The main program comes first.
static PERMANENT: OnceLock<Vec<Permanent>> = OnceLock::new();

pub(super) fn add_permanent() {
    let describe = |(object, path): (Object, Vec<u8>)| {
        // SAFETY: the headers of a permanent module, and what they point to, stay mapped.
        let read = &mut |address: u64, out: &mut [u8]| unsafe { loader::read_in_place(address, out) };
        let image = Image::read(&object, read)?;
        // SAFETY: it is never unloaded.
        let anchor = image.build_id.is_none().then(|| unsafe { Anchor::of_loaded(image.addresses.start) }).flatten();
        Some(Permanent { id: image.id(object.headers, anchor.as_ref(), read)?, image, path })
    };
    let _ = PERMANENT.set(loader::permanent_objects().into_iter().filter_map(describe).collect());
}

pub(crate) fn permanent() -> &'static [Permanent] {
    PERMANENT.get().map_or(&[], Vec::as_slice)
}

/// The loaded files that may have this id. Not for the recording path.
pub(crate) fn loaded_files(id: &[u8], is_build_id: bool) -> Vec<Anchor> {
    match permanent().iter().find(|module| module.id.bytes() == id) {
        // SAFETY: it is never unloaded.
        Some(module) => Vec::from_iter(unsafe { Anchor::of_loaded(module.image.addresses.start) }),
        // The loader's lock is the last resort, since a thread that is ending the program may hold it.
        None => loader::anchors_of(is_build_id.then_some(id)),
    }
}

const PATH_LIMIT: usize = 984;

pub(crate) struct Late {
    ready: AtomicBool,
    /// Whether this recording has tried to anchor its file.
    is_anchored: AtomicBool,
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
static LATE: [Late; anchors::MAX_MODULES] = unsafe { std::mem::zeroed() };
static LATE_TAKEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn late(index: usize) -> Option<&'static Late> {
    LATE.get(index).filter(|module| module.ready.load(Acquire))
}

pub(crate) fn all_late() -> impl Iterator<Item = (usize, &'static Late)> {
    (0..LATE_TAKEN.load(Relaxed).min(LATE.len())).filter_map(|index| Some((index, late(index)?)))
}

/// The files of the late modules that stacks have run through lately, with their ids. At the end of a recording, they
/// are no longer kept here. Not for the recording path.
pub(crate) fn anchored_files(is_at_end: bool) -> Vec<(Vec<u8>, Anchor)> {
    let with_id = |(index, anchor)| Some((late(index)?.id().bytes().to_vec(), anchor));
    if !is_at_end {
        return anchors::copy_all().filter_map(with_id).collect();
    }
    let files = anchors::take_all().filter_map(with_id).collect();
    all_late().for_each(|(_, module)| module.is_anchored.store(false, Relaxed));
    files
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
    pub(crate) fn at<M: Memory>(address: u64, memory: &mut M) -> Option<Self> {
        if let Some(module) = permanent().iter().find(|module| module.image.addresses.contains(&address)) {
            return Some(Self { image: module.image.clone(), late: None });
        }
        let (addresses, link_map) = loader::find(address)?;
        let read = &mut |address: u64, out: &mut [u8]| memory.copy(address, out);
        let object = loader::describe(addresses.start, link_map, read)?;
        let image = Image::read(&object, read)?;
        u32::try_from(address.checked_sub(image.addresses.start)?).ok()?;
        let key = if image.build_id.is_some() { None } else { Some(Key::of(link_map, &image, read)?) };
        let mut index = key.map_or_else(|| index_of(image.build_id?), Key::index);
        if index.is_none() {
            memory.with_room(&mut |memory| index = identify(&object, &image, memory));
            key.zip(index).inspect(|(key, index)| key.remember(*index));
        }
        let (index, is_anchored) = (index?, &late(index?)?.is_anchored);
        if M::IS_OWN
            && !is_anchored.load(Relaxed)
            && !is_anchored.swap(true, Relaxed)
            && let Some(anchor) = anchor::<M>(&image)
        {
            anchors::keep(index, anchor);
        }
        Some(Self { image, late: Some(index) })
    }

    /// What a frame at `address` goes by.
    pub(crate) fn code(&self, address: u64) -> u64 {
        self.late.map_or(address, |index| RELATIVE | (index as u64) << 32 | (address - self.image.addresses.start))
    }
}

/// Stands for one load of a file without a build id. Its low bits are 0, and leave room for an index.
#[derive(Clone, Copy)]
struct Key(u64);

static KEYS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];
static KEYS_TAKEN: AtomicUsize = AtomicUsize::new(0);

impl Key {
    const INDEX: u64 = anchors::MAX_MODULES as u64 - 1;

    /// The sum of the first pages is for a C library whose mark does not change.
    fn of(link_map: u64, image: &Image, read: Read) -> Option<Self> {
        let load = (loader::load_mark(link_map, read), image.quick_sum(read)?);
        Some(Self((FxBuildHasher.hash_one(load) | 1 << 63) & !Self::INDEX))
    }

    fn index(self) -> Option<usize> {
        let mut known = KEYS.iter().take(KEYS_TAKEN.load(Relaxed)).map(|word| word.load(Acquire));
        known.find(|word| word & !Self::INDEX == self.0).map(|word| (word & Self::INDEX) as usize)
    }

    fn remember(self, index: usize) {
        KEYS[KEYS_TAKEN.fetch_add(1, Relaxed) % KEYS.len()].store(self.0 | index as u64, Release);
    }
}

fn index_of(id: FileId) -> Option<usize> {
    all_late().find(|(_, module)| *module.id() == id).map(|(index, _)| index)
}

/// For a module on a stack that is walked through `M`.
#[cold]
fn anchor<M: Memory>(image: &Image) -> Option<Anchor> {
    if !M::IS_OWN {
        return None;
    }
    // SAFETY: a module cannot be unloaded while its code is on the running thread's stack.
    unsafe { Anchor::of_loaded(image.addresses.start) }
}

/// The index of a module whose build id or key is new.
#[cold]
fn identify<M: Memory>(object: &Object, image: &Image, memory: &mut M) -> Option<usize> {
    let read = &mut |address: u64, out: &mut [u8]| memory.copy(address, out);
    let file = if image.build_id.is_none() { anchor::<M>(image) } else { None };
    let id = image.id(object.headers, file.as_ref(), read)?;
    if let Some(index) = index_of(id) {
        return Some(index);
    }
    let index = LATE_TAKEN.fetch_add(1, Relaxed);
    let entry = LATE.get(index)?;
    // SAFETY: the index is ours, and nobody reads the entry until it is ready.
    let file = unsafe { &mut *entry.file.get() };
    file.0 = id;
    write_path(&mut file.1, object, image, read);
    entry.ready.store(true, Release);
    Some(index)
}

fn write_path(path: &mut [u8; PATH_LIMIT], object: &Object, image: &Image, read: Read) {
    // Byte by byte, as the string may end just before an unmapped page.
    for (address, byte) in (object.path..).zip(path.chunks_mut(1)) {
        if !read(address, byte) || byte[0] == 0 {
            break;
        }
    }
    if loader::is_unstable_path(path)
        && let Some(lasting) = path_of_mapping(image.head.clone(), &mut [0; PATH_LIMIT])
    {
        path.fill(0);
        path[..lasting.len()].copy_from_slice(lasting);
    }
}
