//! An in-process profiler: record markers, spans and stacks from anywhere, and open them in
//! <https://profiler.firefox.com>.
//!
//! ```no_run
//! use profiler::{Config, gauge, marker, span};
//!
//! fn main() -> Result<(), profiler::Error> {
//!     profiler::start(Config::default())?;
//!     marker!("cache miss");
//!     marker!("query", stack: true, rows = 42, sql = "SELECT 1");
//!     {
//!         let _span = span!("parse", category: "Parsing");
//!         gauge!("queue depth", 3);
//!     }
//!     profiler::stop()?.save("profile.json.gz")
//! }
//! ```
//!
//! An event never blocks, allocates or panics, so it is safe in a signal handler, in an allocator, and under the
//! profiler's own locks. Start with [`marker!`], [`span!`] and [`start`].
//!
//! Without the default feature `record`, the macros type-check and compile to nothing.

// The files beside this one, and `integrations`, are the same with the engine and without it.
mod config;
#[cfg_attr(engine, path = "engine.rs")]
#[cfg_attr(not(engine), path = "off.rs")]
mod engine;
mod error;
mod flow;
mod integrations;
mod macros;
mod site;
mod value;

pub use config::{Config, Sampling};
pub use engine::*;
pub use error::Error;
pub use flow::Flow;
/// Makes a struct a typed payload for the option `data:`, with labels, formats and graphs.
///
/// | On | `#[profiler(...)]` | Meaning |
/// |---|---|---|
/// | the struct | `label = "{key} text"` | what the chart and the table show |
/// | a field | `label = "Text"` | its name in the tooltip |
/// | | `format = "bytes"` | or `integer`, `decimal`, `hexadecimal`, `percentage`, `duration`, `milliseconds`, `microseconds`, `nanoseconds`; for text, `url`, `file-path`, or `string`, which is never scrubbed |
/// | | `graph = "line"`, `color = "teal"` | a track of its values; or `line-filled`, `bar` |
/// | | `display`, `debug`, `skip` | record its `Display`, its `Debug`, or nothing |
///
/// ```
/// #[derive(profiler::Marker)]
/// #[profiler(label = "{route} ({size})")]
/// struct Response<'a> {
///     route: &'a str,
///     #[profiler(label = "Body", format = "bytes", graph = "bar")]
///     size: usize,
/// }
///
/// profiler::marker!("response", data: &Response { route: "/", size: 512 });
/// ```
pub use marker_profiler_macros::Marker;
/// Calls [`start_from_env`] at the start of `main`. It combines with `#[tokio::main]`, in either order.
///
/// ```
/// #[profiler::main]
/// fn main() {
///     // Recorded if the program is run with PROFILER_OUTPUT=profile.json.gz
///     profiler::marker!("hello");
/// }
/// ```
pub use marker_profiler_macros::main;
/// Records a span for each call of a function, named after it.
///
/// It takes a name, and the fields and options of [`span!`]; they can use the function's parameters. An `async fn`
/// is recorded as by [`task!`]. So is the future of a function that returns `impl Future` or a boxed one, such as an
/// `#[async_trait]` method.
///
/// ```
/// #[profiler::profile]
/// fn parse() {}
///
/// #[profiler::profile("load", category: "IO", path)]
/// fn read_settings(path: &str) {}
///
/// #[profiler::profile(id)]
/// async fn fetch(id: u64) {}
/// ```
pub use marker_profiler_macros::profile;
pub use value::{Bytes, Field, Fraction, Marker, Url};
/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use marker_profiler_macros::event;

    pub use crate::engine::private::*;
    #[cfg(feature = "usdt")]
    pub use crate::integrations::usdt::{Semaphore, with_arguments};
    pub use crate::site::{Key, Site, SiteKind};
    pub use crate::value::{Field, Number, StackOption, Value};

    #[inline(always)]
    pub fn timestamp(time: impl Into<crate::Timestamp>) -> crate::Timestamp {
        time.into()
    }
}

#[cfg(feature = "allocator")]
pub use integrations::allocator::Allocator;
#[cfg(feature = "criterion")]
pub use integrations::criterion::CriterionProfiler;
#[cfg(feature = "locks")]
pub use integrations::locks;
#[cfg(feature = "log")]
pub use integrations::log::Logger;
#[cfg(feature = "tower")]
pub use integrations::tower::{TowerFuture, TowerLayer, TowerService};
#[cfg(feature = "tracing")]
pub use integrations::tracing::TracingLayer;
