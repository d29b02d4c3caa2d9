//! Keeps the files of the latest late modules within reach, since a module may be unloaded and its file deleted before
//! the profile is saved. They are few, as each keeps a deleted file's room in use.
//!
//! # Protocol
//!
//! A slot is 0, or an anchor's address plus the index of its module. Whoever swaps an anchor out of a slot owns it. A
//! copier takes it out, and puts it back unless a newer one has come. A second copier at that moment misses the anchor,
//! which at worst leaves a library without names.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::os::file_view::Anchor;
use crate::os::memory::PAGE;

/// An index must fit in the bits that a page's address leaves free.
pub(super) const MAX_MODULES: usize = PAGE;

static SLOTS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; _];
static TURN: AtomicUsize = AtomicUsize::new(0);

fn swap(slot: &AtomicUsize, new: usize) -> Option<(usize, Anchor)> {
    let old = slot.swap(new, AcqRel);
    // SAFETY: the slot held a raw anchor, and only we have it now.
    (old != 0).then(|| (old % MAX_MODULES, unsafe { Anchor::from_raw(old - old % MAX_MODULES) }))
}

/// Drops the oldest if there is no room. Safe on the recording path.
pub(super) fn keep(module: usize, anchor: Anchor) {
    swap(&SLOTS[TURN.fetch_add(1, Relaxed) % SLOTS.len()], anchor.into_raw() + module);
}

/// Empties the slots.
pub(super) fn take_all() -> impl Iterator<Item = (usize, Anchor)> {
    SLOTS.iter().filter_map(|slot| swap(slot, 0))
}

pub(super) fn copy_all() -> impl Iterator<Item = (usize, Anchor)> {
    SLOTS.iter().filter_map(|slot| {
        let (module, anchor) = swap(slot, 0)?;
        let (copy, raw) = (anchor.try_clone(), anchor.into_raw());
        if slot.compare_exchange(0, raw + module, AcqRel, Relaxed).is_err() {
            // SAFETY: it did not get into the slot, so it is still ours.
            drop(unsafe { Anchor::from_raw(raw) });
        }
        Some((module, copy?))
    })
}
