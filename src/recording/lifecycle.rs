//! The profiler's own records about threads and pauses, and the hooks that the loader and the C library call.

use std::ffi::c_void;

use super::entry::{Entry, Purpose};
use super::session::{self, Session};
use crate::buffer::wire::{Identity, note, tag};
use crate::os;
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread::{Slot, lease, registry};

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static ON_LOAD: extern "C" fn() = on_load;

/// Constructors run in no certain order, so one that records calls this first. Only the first call does anything.
pub(crate) extern "C" fn on_load() {
    static HAS_RUN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    if !HAS_RUN.swap(true, Relaxed) {
        os::thread::load(on_thread_exit);
        os::stderr::load();
        os::signal::load();
        os::process::after_fork_in_child(registry::abandon);
    }
}

/// macOS never unloads Rust code, and Windows forgets the exit notices of a DLL with it.
#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = {
    extern "C" fn on_unload() {
        os::thread::unload();
    }
    on_unload
};

/// Records the thread's end, and gives its chunks and spare cells back. The thread may still record afterwards.
extern "C" fn on_thread_exit(_: *mut c_void) {
    let Some(slot) = registry::begin_exit().filter(|_| session::is_running()) else { return };
    let mut has_written_exit = false;
    for (index, lane) in slot.lanes.iter().enumerate() {
        if !slot.held.has_lane(index)
            && lane.owner.get() == slot.serial()
            && let Ok(entry) = Entry::enter_lane(slot, index, Purpose::Upkeep)
        {
            if lane.refusals.get() == 0 && !has_written_exit {
                has_written_exit = true;
                entry.write_note(note::EXIT, |record| record.thread(&slot.own_identity()));
            }
            lane.cursor.release(&entry.session().pool);
            entry.spans().give_up_cells();
        }
    }
}

/// Tells the recording and the thread's lanes that the calling thread has a new name.
pub(crate) fn renamed(slot: &Slot) {
    for lane in &slot.lanes {
        lane.lease.fetch_or(lease::RENAMED, Relaxed);
    }
    write_name(&slot.own_identity());
}

/// Records the names of the running threads that have recorded, in case they have changed. Not for the recording path.
pub(crate) fn write_names(session: &Session) {
    let has_recorded =
        |slot: &&Slot| slot.lanes.iter().any(|lane| lane.lease.load(Relaxed) & !lease::FLAGS == session.id);
    registry::slots().iter().filter(has_recorded).filter_map(Slot::identity).for_each(|thread| write_name(&thread));
}

pub(crate) fn write_name(thread: &Identity) {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep) {
        entry.write_note(note::NAME, |record| record.thread(thread));
    }
}

/// Records that a pause, which began at the tick `since`, ends now.
pub(crate) fn write_pause(since: u64) {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep) {
        entry.write_note(note::PAUSE, |record| record.word(tag::SINCE_TICKS, since));
    }
}
