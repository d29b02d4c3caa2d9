//! Questions that can be asked of a timeline, and changes that can be made to one. Nothing here prints.
//!
//! Results can be serialised: their fields are the keys of the command's `--json`, with times in milliseconds.
#![forbid(unsafe_code)]

pub(crate) mod call_tree;
pub(crate) mod compare;
pub(crate) mod condition;
pub(crate) mod crowd;
pub(crate) mod explain;
pub(crate) mod failures;
pub(crate) mod function_costs;
pub(crate) mod graphs;
pub(crate) mod groups;
pub(crate) mod idle;
pub(crate) mod join;
pub(crate) mod markers;
pub(crate) mod merge;
pub(crate) mod narrow;
pub(crate) mod notices;
pub(crate) mod paths;
mod rewrite;
pub(crate) mod scrub;
pub(crate) mod slowest;
pub(crate) mod symbolicate;
pub(crate) mod task_summary;
pub(crate) mod tasks;
pub(crate) mod test_threads;
pub(crate) mod totals;
pub(crate) mod waits;
