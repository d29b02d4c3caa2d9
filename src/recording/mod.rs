//! How an event gets into the buffer: the session, a thread's lanes, the encoding of records, and open spans.
//!
//! | Term | Meaning |
//! |---|---|
//! | session | one recording, from `start` to `stop` |
//! | lane | all that a thread needs to write an event. It has several, so that one event can interrupt another |
//! | lease | the word that says which session a lane belongs to, with flags that send it the slow way |
//! | entry | proof that the thread holds a lane of a session that has not been freed |
//! | record, item | an event as it lies in a chunk, and one of its values |
//! | note | a record that is not an event, such as a thread's name or a sample |
//! | cell, blob | 128 bytes of the buffer that are never overwritten, and a value that lies in a chain of them |
//! | name blob | the blob that names a thread |
//! | label | an open span as a stack shows it |
//!
//! Unless its comment says otherwise, a function here may run in a signal handler or an allocator: it neither
//! allocates nor waits.

mod anchored;
#[cfg_attr(not(portable), path = "linux/mod.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod back_end;
mod captured_stack;
mod catalog;
pub(crate) mod entry;
pub(crate) mod eviction;
pub(crate) mod field_writer;
mod filter;
#[cfg(any(feature = "log", feature = "tracing"))]
pub(crate) mod foreign;
#[cfg(any(feature = "allocator", not(portable)))]
pub(crate) mod heap;
mod instants;
mod interval;
mod items;
#[cfg(feature = "tracing")]
pub(crate) mod keyed_labels;
mod known_stacks;
pub(crate) mod label;
pub(crate) mod lifecycle;
pub(crate) mod links;
#[cfg(feature = "locks")]
pub(crate) mod lock_holders;
mod notes;
pub(crate) mod open_spans;
pub(crate) mod own_markers;
pub(crate) mod plain;
pub(crate) mod points;
pub(crate) mod record;
pub(crate) mod session;
pub(crate) mod shapes;
mod slabs;
pub(crate) mod span_items;
mod spare_cells;
mod stacks;
pub(crate) mod suspensions;
mod thread_handle;
mod time;
mod trigger;

#[cfg(not(portable))]
pub(crate) use back_end::{Place, StoredWait, Wakeup, in_sample_lane, record_crash, withdraw_crashes};
pub use captured_stack::Stack;
pub use catalog::is_wanted;
pub(crate) use filter::Filter;
pub(crate) use interval::Interval;
pub use session::is_on;
pub use thread_handle::{ThreadHandle, current_thread};
pub use time::Timestamp;
