//! Everything that talks to the kernel, the C library or the CPU.
//!
//! Unless its comment says otherwise, a function here runs in any context: it neither allocates, locks nor changes
//! `errno`.

#[cfg_attr(not(portable), path = "linux/mod.rs")]
#[cfg_attr(portable, path = "portable/mod.rs")]
mod back_end;
pub(crate) mod fingerprint;
pub(crate) mod heap;
mod lock;
pub(crate) mod shared_bytes;

pub(crate) use back_end::*;

/// What the names of the profiler's own threads start with.
pub(crate) const OUR_PREFIX: &str = "profiler:";
