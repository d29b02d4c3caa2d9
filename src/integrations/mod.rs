//! Opt-in bridges to other tools.

// `profiler record --memory` samples in the same way, without the feature.
#[cfg(any(feature = "allocator", all(engine, not(portable))))]
#[cfg_attr(not(feature = "allocator"), allow(dead_code))]
pub mod allocator;
#[cfg(feature = "criterion")]
pub mod criterion;
#[cfg(feature = "locks")]
pub mod locks;
#[cfg(feature = "log")]
pub mod log;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "tracing")]
pub mod tracing;
#[cfg(feature = "usdt")]
pub mod usdt;
