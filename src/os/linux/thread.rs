//! The calling thread: its ids, its name, one word of its own, and notice of its end.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::cpu::{self, syscall};
use super::descriptor::Descriptor;
pub(crate) use super::our_thread::OurThread;
use super::process::{auxiliary, keeping_errno};
use super::{loader, procfs, timers};

thread_local! {
    static WORD: Cell<*const AtomicUsize> = const { Cell::new(&raw const NOT_SET) };
}

/// What `WORD` points to while it is not set.
static NOT_SET: AtomicUsize = AtomicUsize::new(1);

/// Where `WORD` lies from the thread pointer. Zero in a shared library, whose TLS the loader may have to allocate.
static WORD_OFFSET: AtomicIsize = AtomicIsize::new(0);

/// glibc stores the values of keys below this without allocating.
const INLINE_KEYS: u32 = 32;
const NO_KEY: u32 = u32::MAX;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// Sets up the thread word and exit notices. Called as our code is loaded, while low keys are still free.
pub(crate) fn load(on_exit: unsafe extern "C" fn(*mut c_void)) {
    if loader::we_are_the_main_program() {
        WORD_OFFSET.store(WORD.with(|word| word.as_ptr() as usize).wrapping_sub(pointer()) as isize, Relaxed);
    }
    let mut key = 0;
    // SAFETY: `key` is writable, and `unload` deletes it before the destructor's code goes away.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        EXIT_KEY.store(key, Relaxed);
        if key >= INLINE_KEYS {
            unload();
        }
    }
}

/// Ends exit notices.
pub(crate) fn unload() {
    let key = EXIT_KEY.swap(NO_KEY, Relaxed);
    if key != NO_KEY {
        // SAFETY: the key is ours, and the swap makes this its only deletion.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// What this thread last gave to [`set_word`]; always 0 in a shared library.
#[inline(always)]
pub(crate) fn word() -> usize {
    let word = match word_offset() {
        0 => return 0,
        // SAFETY: the main program's TLS has one offset on all threads.
        offset => unsafe { cpu::thread_word(offset) },
    };
    if word == &raw const NOT_SET as usize { 0 } else { word }
}

/// What [`word_or_decoy`] takes.
#[inline(always)]
pub(crate) fn word_offset() -> isize {
    WORD_OFFSET.load(Relaxed)
}

/// Like [`word`], but instead of 0 it gives the address of a *decoy*: a word that is never 0 and never changes. A
/// caller that goes on only if it finds 0 at the address then needs no other test.
///
/// # Safety
/// `offset` must be [`word_offset`], or 0 to get a decoy.
#[inline(always)]
pub(crate) unsafe fn word_or_decoy(offset: isize) -> usize {
    // On x86-64, the word at the thread pointer holds its own address, and so is a decoy.
    if offset == 0 && !cfg!(target_arch = "x86_64") {
        return &raw const NOT_SET as usize;
    }
    // SAFETY: the offset is that of `WORD`, or of the thread's control block.
    unsafe { cpu::thread_word(offset) }
}

pub(crate) fn set_word(word: usize) {
    let (offset, word) = (word_offset(), if word == 0 { &raw const NOT_SET as usize } else { word });
    if offset != 0 {
        // SAFETY: that is this thread's `WORD`. Naming it would let the compiler look its address up too early.
        unsafe { (pointer().wrapping_add_signed(offset) as *mut usize).write_volatile(word) };
    }
}

/// Asks for an *exit notice*: a call of `on_exit`, as a TLS destructor, when this thread ends. Called from `on_exit`,
/// it asks for another in the next round of destructors.
pub(crate) fn want_exit_notice() {
    let key = EXIT_KEY.load(Relaxed);
    if key != NO_KEY {
        // SAFETY: the value is never read through.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

pub(crate) fn wants_exit_notice() -> bool {
    let key = EXIT_KEY.load(Relaxed);
    // SAFETY: any key may be asked for.
    key != NO_KEY && !unsafe { libc::pthread_getspecific(key) }.is_null()
}

/// The address of the thread's control block. Unique among live threads.
#[inline]
pub(crate) fn pointer() -> usize {
    cpu::thread_pointer()
}

#[inline]
pub(crate) fn tid() -> u32 {
    // SAFETY: this thread is alive, and `gettid` takes no arguments.
    unsafe { tid_of(libc::pthread_self()).unwrap_or_else(|| syscall(libc::SYS_gettid, []).unwrap_or(0) as u32) }
}

/// The kernel's id for a thread, or `None` if it has ended.
///
/// # Safety
/// It must be alive, or joinable.
#[inline]
pub(super) unsafe fn tid_of(thread: libc::pthread_t) -> Option<u32> {
    let mut clock = 0;
    // The C library builds this id from the tid that it caches, which saves a system call.
    // SAFETY: the caller vouches for the thread, and `clock` is writable.
    let is_known = unsafe { libc::pthread_getcpuclockid(thread, &mut clock) } == 0;
    Some(!(clock >> 3) as u32).filter(|&tid| is_known && tid != 0)
}

pub(crate) fn pid() -> u32 {
    // SAFETY: the call takes no arguments.
    unsafe { syscall(libc::SYS_getpid, []) }.unwrap_or(0) as u32
}

/// Whether this process has no thread `tid` any more.
pub(crate) fn is_gone(pid: u32, tid: u32) -> bool {
    // Only a thread's own process can name its clock, so a forked child cannot tell of its parent's.
    timers::has_no_clock(tid) && pid == self::pid()
}

/// A thread's name, padded with zeros.
pub(crate) type KernelName = [u8; 16];

/// The kernel's name for this thread.
pub(crate) fn name() -> KernelName {
    let mut name = [0; 16];
    // SAFETY: the kernel writes 16 bytes.
    let asked = unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) };
    if asked.is_ok() { name } else { name_from_proc().unwrap_or_default() }
}

#[cold]
fn name_from_proc() -> Option<[u8; 16]> {
    let mut line = [0; 16];
    let len = Descriptor::open(c"/proc/thread-self/comm").ok()?.read_at(&mut line, 0).ok()?;
    Some(procfs::padded_name(line[..len].strip_suffix(b"\n")?))
}

/// The kernel's name for another thread. Not for the recording path.
pub(crate) fn name_of(tid: u32) -> Option<Vec<u8>> {
    let mut name = std::fs::read(format!("/proc/self/task/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// An address just above the frames on this thread's own stack. A guess: check that the pages below it are readable.
pub(crate) fn stack_top() -> u64 {
    if tid() == pid() { main_stack_top() } else { pointer() as u64 }
}

/// The same for the main thread. For any other, it is the thread's [`pointer`].
pub(crate) fn main_stack_top() -> u64 {
    auxiliary(libc::AT_RANDOM)
}

/// The CPU that this thread is running on.
pub(crate) fn cpu() -> u32 {
    // SAFETY: the call takes no arguments.
    keeping_errno(|| unsafe { libc::sched_getcpu() as u32 })
}
