//! The product's `os`, except for what has to do with time, threads and shared memory.

#[path = "../../../src/os/mod.rs"]
mod real;

pub(crate) use real::*;

pub(crate) mod barrier {
    use std::cell::Cell;

    thread_local! {
        pub static IS_REFUSED: Cell<bool> = const { Cell::new(false) };
    }

    pub(crate) fn prepare() -> bool {
        !IS_REFUSED.get()
    }

    pub(crate) fn everywhere() -> bool {
        prepare() && (crate::machine::threads::barrier(), true).1
    }
}

/// Each reading is a tick, and a nanosecond, later than the last.
pub(crate) mod clock {
    use std::cell::Cell;

    pub(crate) use super::real::clock::*;

    thread_local! {
        static NOW: Cell<u64> = const { Cell::new(0) };
        /// As a coarse clock is, for a while.
        pub static IS_STANDING: Cell<bool> = const { Cell::new(false) };
    }

    pub(crate) fn power_on() {
        NOW.set(0);
        IS_STANDING.set(false);
    }

    pub(crate) fn now() -> u64 {
        NOW.set(NOW.get() + u64::from(!IS_STANDING.get()));
        NOW.get()
    }

    pub(crate) use now as tsc;

    pub(crate) fn is_tsc() -> bool {
        true
    }

    /// Only calibration waits for this.
    pub(crate) fn monotonic_ns() -> u64 {
        NOW.set(NOW.get() + 1_000_000);
        now()
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Reading {
        pub(crate) ticks: u64,
        pub(crate) ns: u64,
    }

    impl Reading {
        pub(crate) fn take() -> Self {
            let now = now();
            Self { ticks: now, ns: now }
        }

        pub(crate) fn tick_length_since(self, _: Self) -> f64 {
            1.0
        }
    }

    pub(crate) fn paired_with<T>(read: impl Fn() -> T) -> (u64, T) {
        (now(), read())
    }
}

pub(crate) mod memory {
    use std::ops::Range;

    pub(crate) use super::real::memory::*;
    use crate::machine::memory;

    pub(crate) struct Mapping(Range<usize>);

    impl Mapping {
        pub(crate) fn anonymous(len: usize) -> std::io::Result<Self> {
            let real = super::real::memory::Mapping::anonymous(len)?;
            let start = real.start() as usize;
            memory::keep_for_this_run(real);
            Ok(Self(start..start + len))
        }

        /// One whose plain writes are modelled too.
        pub(crate) fn recording(len: usize) -> Self {
            let mapping = Self::anonymous(len).unwrap();
            memory::watch(mapping.0.clone());
            mapping
        }

        pub(crate) fn stack(len: usize) -> std::io::Result<Self> {
            Self::anonymous(len)
        }

        pub(crate) fn start(&self) -> *mut u8 {
            self.0.start as *mut u8
        }

        pub(crate) fn len(&self) -> usize {
            self.0.len()
        }

        pub(crate) fn leak(self) -> *mut u8 {
            std::mem::ManuallyDrop::new(self).start()
        }

        pub(crate) fn keep_from_children(&self) {}

        pub(crate) fn pass_on_to_children(&self) {}

        pub(crate) fn populate(&self, _: Range<usize>) -> bool {
            true
        }

        pub(crate) unsafe fn blank(&self) {
            // SAFETY: the range is ours.
            unsafe { self.start().write_bytes(0, self.len()) };
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            if !std::thread::panicking() {
                memory::unmap(self.0.clone());
            }
        }
    }

    pub(crate) unsafe fn wipe_on_fork(_: *const u8) {}

    pub(crate) unsafe fn copy_racy(from: *const u8, to: &mut [u8]) {
        memory::copy_racy(from as usize, to);
    }
}

pub(crate) mod process {
    pub(crate) use super::real::process::*;
    use crate::sync::atomic::AtomicU32;

    pub(crate) fn wait(_: &AtomicU32, _: u32, _: std::time::Duration) {
        loom::thread::yield_now();
    }

    pub(crate) fn wake(_: &AtomicU32) {}

    /// The test runner forks, outside any model.
    pub(crate) fn after_fork_in_child(_: extern "C" fn()) {}
}

pub(crate) mod thread {
    use std::ffi::c_void;
    use std::sync::OnceLock;

    pub(crate) use super::real::thread::*;
    use crate::machine::threads::{self, current};

    static ON_EXIT: OnceLock<unsafe extern "C" fn(*mut c_void)> = OnceLock::new();

    pub(crate) fn load(on_exit: unsafe extern "C" fn(*mut c_void)) {
        ON_EXIT.get_or_init(|| on_exit);
    }

    /// What the C library does as a thread ends. The thread may go on, as it would in another destructor.
    pub(crate) fn give_exit_notice() {
        if current().wants_exit_notice.take() {
            // SAFETY: it ignores its argument.
            unsafe { ON_EXIT.get().unwrap()(std::ptr::null_mut()) };
        }
    }

    pub(crate) fn want_exit_notice() {
        current().wants_exit_notice.set(true);
    }

    pub(crate) fn wants_exit_notice() -> bool {
        current().wants_exit_notice.get()
    }

    pub(crate) fn word() -> usize {
        current().word.get()
    }

    pub(crate) unsafe fn word_or_decoy(_: isize) -> usize {
        static DECOY: usize = 1;
        if word() == 0 { &raw const DECOY as usize } else { word() }
    }

    pub(crate) fn set_word(word: usize) {
        current().word.set(word);
    }

    pub(crate) fn pointer() -> usize {
        tid() as usize * 4096
    }

    pub(crate) fn tid() -> u32 {
        current().tid.get()
    }

    pub(crate) fn pid() -> u32 {
        1
    }

    pub(crate) fn is_gone(_: u32, tid: u32) -> bool {
        threads::is_gone(tid)
    }

    pub(crate) fn name() -> [u8; 16] {
        [0; 16]
    }

    pub(crate) fn name_of(_: u32) -> Option<Vec<u8>> {
        None
    }
}
