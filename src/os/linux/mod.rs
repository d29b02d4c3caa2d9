//! The native back end.

#[cfg_attr(not(interposes), allow(dead_code))]
pub(crate) mod altstack_mask;
pub(crate) mod barrier;
pub(crate) mod cgroup;
pub(crate) mod clock;
pub(crate) mod cpu;
#[cfg_attr(not(interposes), allow(dead_code))]
pub(crate) mod default_proxy;
pub(crate) mod descriptor;
pub(crate) mod elf;
pub(crate) mod file;
pub(crate) mod file_view;
pub(crate) mod folder;
pub(crate) mod identity;
pub(crate) mod imports;
#[cfg(interposes)]
mod interpose;
pub(crate) mod lifetime;
pub(crate) mod loader;
pub(crate) mod mapped_vec;
pub(crate) mod memory;
mod our_thread;
pub(crate) mod page_map;
pub(crate) mod process;
pub(crate) mod procfs;
pub(crate) mod sandbox;
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) mod shared_signals;
pub(crate) mod signal;
pub(crate) mod slow_call;
mod startup_libraries;
pub(crate) mod stderr;
pub(crate) mod thread;
pub(crate) mod ticks;
pub(crate) mod timers;
