//! Writes a [`Profile`](crate::Profile) in the Firefox Profiler's processed format, version 70, with symbols.
//!
//! The output is streamed: threads first, then the tables that they have filled. Memory grows with the distinct
//! strings, frames and stacks, the samples and graph points, and a few bytes for each marker of the largest thread.
//! All of that is asked of one [`Budget`], and the loops over records stop once it is exhausted.
#![forbid(unsafe_code)]

mod allocations;
mod categories;
mod document;
mod fields;
mod file;
mod frames;
mod gather;
mod graphs;
mod interruptions;
mod json;
mod levels;
mod markers;
mod meta;
mod observations;
mod observed;
mod plumbing;
mod points;
mod rows;
mod samples;
mod schemas;
mod short_threads;
mod stacks;
mod table;
mod threads;
mod timeline;

pub(crate) use file::write;

/// For the buffers of the JSON writer and the compressor, and the stack of its thread.
pub(crate) const BUFFERS: usize = 4 << 20;
