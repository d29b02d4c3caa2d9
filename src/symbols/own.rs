//! The files of a recording that this process has made. It can read them through its mappings, whatever has become of
//! their paths.

#[cfg(not(portable))]
use std::sync::Arc;

use super::Binary;
use super::elf::Elf;
#[cfg(not(portable))]
use crate::os::file_view::{Anchor, FileView};

/// Finds the loaded files that may have an id, and is told whether that is a build id.
#[cfg(not(portable))]
pub(crate) type FindLoaded = fn(&[u8], bool) -> Vec<Anchor>;

#[derive(Clone, Debug)]
pub(crate) struct OwnFile {
    /// For a library that may have been unloaded since.
    #[cfg(not(portable))]
    pub anchor: Option<Arc<Anchor>>,
    #[cfg(not(portable))]
    pub find_loaded: FindLoaded,
}

#[cfg(not(portable))]
impl OwnFile {
    pub(super) fn anchored(&self, binary: &Binary) -> Option<Elf> {
        open(self.anchor.as_deref()?, binary)
    }

    pub(super) fn still_loaded(&self, binary: &Binary) -> Option<Elf> {
        (self.find_loaded)(&binary.id, binary.has_build_id).iter().find_map(|anchor| open(anchor, binary))
    }
}

#[cfg(not(portable))]
fn open(anchor: &Anchor, binary: &Binary) -> Option<Elf> {
    let view = anchor.view().filter(FileView::can_be_read)?;
    // If the file has been moved, its debug files may have gone along.
    let path = view.path(&mut [0; 4096]).map_or_else(|| binary.path.clone(), super::path_from);
    Elf::in_memory(&path, view.into()).ok().filter(|elf| elf.is_build_of(binary))
}

/// The portable back end lists no files in a recording.
#[cfg(portable)]
impl OwnFile {
    pub(super) fn anchored(&self, _: &Binary) -> Option<Elf> {
        None
    }

    pub(super) fn still_loaded(&self, _: &Binary) -> Option<Elf> {
        None
    }
}
