//! What the tests in this binary share.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use profiler::{Config, Profile, Sampling};
use support::ProfileFile;

pub fn config() -> Config {
    Config::default().sampling(Sampling::Off).exclude_categories(["Memory"])
}

pub fn start() {
    profiler::start(config()).unwrap();
}

/// Exports and validates a profile, and asserts that it has lost nothing.
#[track_caller]
pub fn read(profile: Profile) -> ProfileFile {
    assert_eq!((profile.stats().dropped(), profile.stats().damaged_chunks()), (0, 0), "{:?}", profile.stats());
    let mut json = Vec::new();
    profile.write_json(&mut json).unwrap();
    ProfileFile::from_bytes(&json)
}

#[track_caller]
pub fn finish() -> ProfileFile {
    read(profiler::stop().unwrap())
}

#[track_caller]
pub fn snapshot() -> ProfileFile {
    read(profiler::snapshot().unwrap())
}

#[track_caller]
pub fn record(body: impl FnOnce()) -> ProfileFile {
    start();
    body();
    finish()
}

/// Runs `body` to its end on a new thread with this name.
pub fn on_thread<R: Send>(name: &str, body: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| thread::Builder::new().name(name.into()).spawn_scoped(scope, body).unwrap().join().unwrap())
}

pub fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static FREES: Cell<u64> = const { Cell::new(0) };
}

/// How often `body` calls the global allocator.
pub fn allocations_in(body: impl FnOnce()) -> u64 {
    let before = ALLOCATIONS.get();
    body();
    ALLOCATIONS.get() - before
}

/// How many more blocks `body` allocates than it frees.
pub fn live_blocks_after(body: impl FnOnce()) -> i64 {
    let before = FREES.get();
    allocations_in(body) as i64 - (FREES.get() - before) as i64
}

pub struct Counting;

/// It samples only in the tests that have not switched the category off.
#[global_allocator]
static ALLOCATOR: profiler::Allocator<Counting> = profiler::Allocator::new(Counting);

// SAFETY: every call is passed on to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREES.set(FREES.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}
