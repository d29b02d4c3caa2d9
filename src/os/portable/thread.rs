//! The calling thread: its ids, its name, one word of its own, and notice of its end.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};
use std::thread::{Builder, JoinHandle};

use super::clock;
pub(crate) use super::system::pointer;
#[cfg(target_os = "linux")]
pub(crate) use super::system::unload;
use super::system::{self, keeping_error, local, set_local};

/// Flags in the thread's word, below the address of its slot.
const WANTS_NOTICE: usize = 1;
const IS_UNWINDING: usize = 2;
const FLAGS: usize = WANTS_NOTICE | IS_UNWINDING;

/// The system's id for the thread that loaded our code.
static MAIN: AtomicU32 = AtomicU32::new(0);
static PID: AtomicU32 = AtomicU32::new(0);

extern "C" fn note_main() {
    let pid = std::process::id();
    MAIN.store(if cfg!(target_os = "linux") { pid } else { system::thread_id() }, Relaxed);
    PID.store(pid, Relaxed);
}

/// Sets up the thread word and exit notices. Called as our code is loaded.
pub(crate) fn load(on_exit: unsafe extern "C" fn(*mut c_void)) {
    pid();
    #[cfg(unix)]
    system::after_fork_in_child(note_main);
    system::load(on_exit);
    clock::now();
}

/// What this thread last gave to [`set_word`]; 0 from its first exit notice on.
#[inline]
pub(crate) fn word() -> usize {
    local() & !FLAGS
}

pub(crate) fn word_offset() -> isize {
    0
}

/// Like [`word`], but instead of 0 it gives the address of a word that is never 0 and never changes.
///
/// # Safety
/// None is needed here. The Linux back end has a condition.
#[inline]
pub(crate) unsafe fn word_or_decoy(_offset: isize) -> usize {
    static DECOY: AtomicUsize = AtomicUsize::new(1);
    match word() {
        0 => &raw const DECOY as usize,
        word => word,
    }
}

pub(crate) fn set_word(word: usize) {
    set_local(word | local() & FLAGS);
}

/// Asks for `on_exit` to run when this thread ends; from `on_exit`, for another round if there is one.
pub(crate) fn want_exit_notice() {
    set_local(local() | WANTS_NOTICE);
}

pub(crate) fn wants_exit_notice() -> bool {
    local() & WANTS_NOTICE != 0
}

/// Runs `walk`, unless this call has interrupted another. The system's unwinder may be holding a lock then.
pub(crate) fn with_unwinder<R>(walk: impl FnOnce() -> R) -> Option<R> {
    (local() & IS_UNWINDING == 0).then(|| {
        set_local(local() | IS_UNWINDING);
        compiler_fence(SeqCst);
        let result = keeping_error(walk);
        compiler_fence(SeqCst);
        set_local(local() & !IS_UNWINDING);
        result
    })
}

/// Converts between the system's thread ids and ours, in either direction. The rest of the crate recognises the main
/// thread by its id being the pid, so those two values are swapped.
fn swap_main_id(id: u32) -> u32 {
    match (pid(), MAIN.load(Relaxed)) {
        (pid, main) if id == main => pid,
        (pid, main) if id == pid => main,
        _ => id,
    }
}

pub(crate) fn tid() -> u32 {
    swap_main_id(system::thread_id())
}

pub(crate) fn pid() -> u32 {
    // The application's constructors may run before `load`.
    if PID.load(Relaxed) == 0 {
        note_main();
    }
    PID.load(Relaxed)
}

/// Whether this process has no thread `tid` any more.
pub(crate) fn is_gone(_pid: u32, tid: u32) -> bool {
    keeping_error(|| system::is_gone(swap_main_id(tid)))
}

/// A thread's name, padded with zeros.
pub(crate) type KernelName = [u8; 64];

/// The system's name for this thread.
pub(crate) fn name() -> KernelName {
    name_or_main(tid())
}

/// The system's name for another thread. Not for the recording path.
pub(crate) fn name_of(tid: u32) -> Option<Vec<u8>> {
    Some(name_or_main(tid).to_vec())
}

fn name_or_main(tid: u32) -> [u8; 64] {
    let mut name = [0; 64];
    keeping_error(|| system::thread_name(swap_main_id(tid), &mut name));
    if name[0] == 0 && tid == pid() {
        name[..4].copy_from_slice(b"main");
    }
    name
}

/// A thread of the profiler's own, which gets none of the application's signals. Not for the recording path.
pub(crate) struct OurThread(JoinHandle<()>);

impl OurThread {
    pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let spawn = || {
            Builder::new().name(format!("{}{name:.6}", crate::os::OUR_PREFIX)).stack_size(4 << 20).spawn(work).map(Self)
        };
        #[cfg(unix)]
        return system::without_signals(spawn);
        #[cfg(windows)]
        spawn()
    }

    pub(crate) fn join(self) {
        let _ = self.0.join();
    }
}
