//! What the macros call. Each event tries a quick way in its thread's main lane, and otherwise leaves the work to
//! `recording`.

mod marker;
mod point;
mod span;
pub(crate) mod task;
mod trigger;

pub use marker::{bare_marker, marker, plain_marker};
pub use point::point;
pub use span::{Span, bare_span, plain_span, span};
pub use task::{Profiled, Task, bare_task, task};
pub use trigger::trigger;
