//! A global allocator that measures its peak, and that can be jammed as if its lock were held for good.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Mutex, OnceLock};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static IS_JAMMED: AtomicBool = AtomicBool::new(false);
static JAMS_OTHERS: AtomicBool = AtomicBool::new(false);
/// If not 0, the only process in which it works.
static ONLY_PROCESS: AtomicU32 = AtomicU32::new(0);
static REFUSES_OTHERS: AtomicBool = AtomicBool::new(false);
static JAMS_IN_EXPORT: AtomicBool = AtomicBool::new(false);
static COUNTED_THREAD: OnceLock<&str> = OnceLock::new();
static COUNTED_CALLS: AtomicUsize = AtomicUsize::new(0);
static IN_NEXT_EXPORT: Mutex<Option<fn()>> = Mutex::new(None);
static UNDER_LOCK: OnceLock<fn()> = OnceLock::new();

pub fn held() -> usize {
    HELD.load(Relaxed)
}

/// The most bytes that `body` held at once.
pub fn peak_of<R>(body: impl FnOnce() -> R) -> (R, usize) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    (body(), PEAK.load(Relaxed) - before)
}

/// From now on every allocation, on any thread, blocks for ever.
pub fn jam() {
    IS_JAMMED.store(true, SeqCst);
}

/// The same, but not for the main thread.
pub fn jam_other_threads() {
    JAMS_OTHERS.store(true, SeqCst);
}

/// The same, but only for forked children.
pub fn jam_other_processes() {
    ONLY_PROCESS.store(std::process::id(), SeqCst);
}

/// From now on every allocation fails, but on the main thread.
pub fn refuse_other_threads() {
    REFUSES_OTHERS.store(true, SeqCst);
}

/// Jams, and says "ready", when the export asks for its buffer.
pub fn jam_in_export() {
    JAMS_IN_EXPORT.store(true, SeqCst);
}

/// Runs `body` on the thread of the next export, when that asks for its buffer.
pub fn in_next_export(body: fn()) {
    *IN_NEXT_EXPORT.lock().unwrap() = Some(body);
}

const EXPORT_BUFFER: usize = 256 << 10;

/// From now on, counts the calls of threads with this name.
pub fn count_calls_of(thread: &'static str) {
    COUNTED_THREAD.set(thread).unwrap();
}

pub fn counted_calls() -> usize {
    COUNTED_CALLS.load(SeqCst)
}

fn has_name(wanted: &str) -> bool {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(wanted.as_bytes())
}

/// Makes an allocation that jams the allocator and then runs `body`.
pub fn while_allocating(body: fn()) {
    UNDER_LOCK.set(body).unwrap();
    std::hint::black_box(Vec::<u8>::with_capacity(CHOSEN_SIZE));
}

const CHOSEN_SIZE: usize = 123_457;

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn lock() {
    if COUNTED_THREAD.get().is_some_and(|name| has_name(name)) {
        COUNTED_CALLS.fetch_add(1, SeqCst);
    }
    if ONLY_PROCESS.load(SeqCst) != 0 && ONLY_PROCESS.load(SeqCst) != std::process::id() {
        jam();
    }
    // SAFETY: neither call has preconditions.
    while IS_JAMMED.load(SeqCst) || (JAMS_OTHERS.load(SeqCst) && unsafe { libc::gettid() != libc::getpid() }) {
        // SAFETY: `pause` has no preconditions.
        unsafe { libc::pause() };
    }
}

// SAFETY: every call fails, never returns, or is passed on to `System` unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if REFUSES_OTHERS.load(SeqCst) && support::process::tid() != std::process::id() {
            return std::ptr::null_mut();
        }
        if JAMS_IN_EXPORT.load(SeqCst) && layout.size() == EXPORT_BUFFER {
            jam();
            super::system::say("ready\n");
        }
        if layout.size() == EXPORT_BUFFER {
            let body = IN_NEXT_EXPORT.lock().unwrap().take();
            body.into_iter().for_each(|body| body());
        }
        lock();
        if let Some(body) = UNDER_LOCK.get().filter(|_| layout.size() == CHOSEN_SIZE) {
            jam();
            body();
        }
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        lock();
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}
