//! The back end for macOS and Windows. It has no sampler, and handles no crash.
//!
//! What `std` lacks comes from [`system`]. Its Unix side also runs on Linux, where the test suite covers it.

pub(crate) mod clock;
pub(crate) mod cpu;
pub(crate) mod file;
pub(crate) mod memory;
pub(crate) mod process;
pub(crate) mod stderr;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
pub(crate) mod thread;

/// There is no barrier on all threads at once, so each event has a fence of its own.
pub(crate) mod barrier {
    pub(crate) fn prepare() -> bool {
        false
    }

    pub(crate) use prepare as everywhere;
}

/// There are no seccomp filters to look for.
pub(crate) mod sandbox {
    pub(crate) fn survey_for_ending() {}

    pub(crate) fn survey_for_files() {}

    pub(crate) fn may_kill_for_threads() -> bool {
        false
    }
}

/// These systems do not tell whether only the profiler's threads are left.
pub(crate) mod lifetime {
    pub(crate) fn has_program_ended() -> bool {
        false
    }
}

/// Only perf maps need to know whose a process is, and those are a convention of Linux.
pub(crate) mod identity {
    use std::time::Duration;

    pub(crate) struct Identity {
        pub(crate) user: u32,
        pub(crate) start_after_boot: Duration,
    }

    impl Identity {
        pub(crate) fn of(_process: impl std::fmt::Display) -> Option<Self> {
            None
        }

        pub(crate) fn start_unix(&self) -> Duration {
            Duration::ZERO
        }
    }
}

pub(crate) mod signal {
    pub(crate) fn load() {}

    pub(crate) fn set_mask(_blocked: u64) {}
}

/// Another thread's CPU time is not read here.
pub(crate) mod timers {
    pub(crate) fn cpu_time(_tid: u32) -> Option<u64> {
        None
    }
}
