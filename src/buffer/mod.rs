//! The recording: one mapping that many threads write without locks, and that any process can read.
//!
//! `layout` says where things are and `wire` how they are encoded; docs/recording-format.md describes both.

pub(crate) mod budget;
pub(crate) mod cells;
pub(crate) mod copy;
mod cursor;
mod exited_thread_names;
pub(crate) mod footprint;
mod free_cells;
pub(crate) mod layout;
mod levels;
pub(crate) mod limits;
mod pool;
mod spill;
pub(crate) mod tasks;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

pub(crate) use cursor::{Counts, Cursor};
pub(crate) use pool::Pool;
