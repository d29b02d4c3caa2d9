//! Finds the names that a timeline's stripped libraries lack: on this computer, or else on a debuginfod server.

use std::sync::LazyLock;

use super::debuginfod::Servers;
use super::terminal::{note, with_progress};
use crate::analysis::symbolicate::{Found, unnamed_addresses};
use crate::profile::timeline::{Library, Timeline};
use crate::symbols::Symbols;

/// A command may complete several timelines, and should wait for a dead server only once.
static SERVERS: LazyLock<Servers> = LazyLock::new(Servers::from_env);

/// Also removes the warnings that no longer hold. A failure is only noted. Returns whether any frame has changed.
pub fn complete(timeline: &mut Timeline) -> bool {
    let mut found = Found::default();
    for (index, addresses) in unnamed_addresses(&timeline.stacks) {
        let library = &mut timeline.stacks.libraries[index as usize];
        let local = Symbols::load(&library.binary());
        let has_new_names = addresses.iter().any(|&address| local.symbol(address).is_some());
        if !local.has_private_names() && download(library) {
            note(format_args!("{}: symbols from debuginfod", library.name));
        } else if !has_new_names {
            continue;
        }
        with_progress("Finding symbols", || found.add(timeline, index));
    }
    if !found.is_empty() {
        with_progress("Symbolicating", || found.apply(timeline));
    }
    !found.is_empty()
}

/// Points `library` at its debug file, if a server has that. Later, `open` and `report --annotate` look there too.
fn download(library: &mut Library) -> bool {
    let binary = library.binary();
    // The vDSO's debug file is in the kernel's package, which is too large to unpack for a few names.
    if !binary.has_build_id || binary.id.is_empty() || binary.is_vdso() {
        return false;
    }
    let name = library.name.clone();
    let get = |id: &[u8]| with_progress(format_args!("Downloading the symbols of {name}"), || SERVERS.debug_file(id));
    let Some(path) = get(&binary.id) else { return false };
    library.debug_path = path.to_string_lossy().into_owned();
    if let Some(id) = Symbols::load(&library.binary()).id_of_missing_shared_dwarf() {
        get(id);
    }
    true
}
