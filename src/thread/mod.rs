//! The threads that the profiler knows, and what it keeps for each.

mod name;
pub(crate) mod registry;
mod slot;

#[cfg(any(feature = "allocator", feature = "locks", not(portable)))]
pub(crate) use registry::current_if_cached;
pub(crate) use registry::{current, current_if_known, with_idle_slot};
pub(crate) use slot::{Lane, Slot, Spans, lease};

/// Whether the calling thread holds one of the profiler's locks or lanes. Safe in a signal handler.
pub(crate) fn holds_any_lock() -> bool {
    current_if_known().is_some_and(|slot| !slot.held.is_empty())
}
