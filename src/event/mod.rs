//! Events: what the macros expand to, and how it gets into the buffer.

mod flow;
mod site;
mod value;

pub use flow::Flow;
pub use site::{Key, Site, SiteKind};
pub use value::{Bytes, Field, Fraction, Marker, Number, StackOption, Url, Value};

#[cfg(all(engine, not(portable)))]
mod bell;
#[cfg(engine)]
pub(crate) mod bridge;
#[cfg(engine)]
mod catalog;
#[cfg(engine)]
mod entry;
#[cfg(engine)]
pub(crate) mod eviction;
#[cfg(engine)]
mod filter;
#[cfg(engine)]
mod handle;
#[cfg(all(engine, feature = "allocator"))]
pub(crate) mod heap;
#[cfg(engine)]
mod instants;
#[cfg(engine)]
pub(crate) mod interval;
#[cfg(engine)]
mod items;
#[cfg(engine)]
mod kept;
#[cfg(engine)]
mod label;
#[cfg(engine)]
pub(crate) mod lifecycle;
#[cfg(engine)]
mod marker;
#[cfg(engine)]
mod notes;
#[cfg(engine)]
mod open_spans;
#[cfg(engine)]
pub(crate) mod ours;
#[cfg(engine)]
mod points;
#[cfg(engine)]
mod record;
#[cfg(all(engine, not(portable)))]
mod sample;
#[cfg(engine)]
pub(crate) mod session;
#[cfg(engine)]
mod sink;
#[cfg(engine)]
mod span;
#[cfg(engine)]
mod span_items;
#[cfg(engine)]
mod spare_cells;
#[cfg(engine)]
mod stacks;
#[cfg(engine)]
mod task;
#[cfg(engine)]
mod time;
#[cfg(all(engine, not(portable)))]
mod waits;
#[cfg(engine)]
mod walkers;
#[cfg(all(engine, not(portable)))]
pub(crate) use bell::Bell;
#[cfg(engine)]
pub use catalog::is_wanted;
#[cfg(engine)]
pub(crate) use entry::{Entry, Purpose};
#[cfg(engine)]
pub(crate) use filter::Filter;
#[cfg(engine)]
pub use handle::{ThreadHandle, current_thread};
#[cfg(engine)]
pub use kept::Stack;
#[cfg(engine)]
pub use marker::{bare_marker, marker};
#[cfg(engine)]
pub use points::point;
#[cfg(all(engine, not(portable)))]
pub(crate) use sample::{Place, in_sample_lane};
#[cfg(engine)]
pub use session::is_on;
#[cfg(engine)]
pub use span::{Span, bare_span, span};
#[cfg(engine)]
pub use task::{Profiled, Task, bare_task, task};
#[cfg(engine)]
pub use time::Timestamp;
#[cfg(all(engine, not(portable)))]
pub(crate) use waits::KeptWait;
