//! Opt-in bridges to other tools.

#[cfg(feature = "allocator")]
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
