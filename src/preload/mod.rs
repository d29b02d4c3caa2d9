//! What a copy of this crate does when it is loaded into a process under `profiler record`.
//!
//! | The copy is in | It records |
//! |---|---|
//! | the program | everything, and the preloaded copy stands down |
//! | the library that the command preloads | samples and allocations |
//! | another library | its own events |
//!
//! Each starts a background recording before `main`: see `control::collector`. Outside the command, all that happens is
//! a look at one variable.

#[cfg(feature = "cli")]
mod foreign_buffer;
mod forks;
mod making_way;
mod malloc;
#[cfg(feature = "cli")]
mod signals;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::control::collector;
use crate::os::{imports, loader};
use crate::recording::lifecycle;

/// An ELF note, by which the preloaded copy knows that the program has one of its own. It survives stripping.
#[repr(C)]
struct Note {
    name_size: u32,
    description_size: u32,
    kind: u32,
    name: [u8; 16],
}

const NOTE_NAME: [u8; 16] = *b"marker-profiler\0";

#[used]
#[unsafe(link_section = ".note.marker-profiler")]
static NOTE: Note = Note { name_size: NOTE_NAME.len() as u32, description_size: 0, kind: 1, name: NOTE_NAME };

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = start_linked;

static IS_PRELOADED: AtomicBool = AtomicBool::new(false);

extern "C" fn start_linked() {
    if IS_PRELOADED.load(Relaxed) || !collector::is_below_collector() {
        return;
    }
    lifecycle::on_load();
    let is_program = loader::we_are_the_main_program();
    if collector::join(is_program) && is_program {
        malloc::watch();
        // The program may have an allocator of its own.
        let redirections = Vec::from_iter(making_way::redirections().into_iter().chain(forks::redirections(false)));
        // SAFETY: those functions take integers and pointers, and the loader runs one constructor at a time.
        unsafe { imports::redirect(&redirections) };
    }
}

/// The preloaded library's constructor, which runs before the crate's own.
#[cfg(feature = "cli")]
pub extern "C" fn start_preloaded() {
    IS_PRELOADED.store(true, Relaxed);
    if loader::program_has_note(&NOTE_NAME) {
        return;
    }
    lifecycle::on_load();
    if collector::join(true) {
        malloc::watch();
        let mut redirections = making_way::redirections();
        redirections.extend(forks::redirections(imports::has_glibcs_malloc()));
        redirections.extend(signals::redirections().into_iter().chain([making_way::of_syscall()]));
        // SAFETY: as above, and nothing unloads this library.
        unsafe { imports::redirect(&redirections) };
    }
}
