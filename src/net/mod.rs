//! HTTP as a client, and the thread that the endpoint and the push each run on.
#![forbid(unsafe_code)]

#[cfg(feature = "__client")]
pub(crate) mod client;
#[cfg(feature = "__client")]
mod connector;
#[cfg(feature = "cli")]
pub(crate) mod fetch;
pub(crate) mod reactor;
#[cfg(any(feature = "serve", feature = "push"))]
pub(crate) mod thread;
