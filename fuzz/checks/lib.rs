//! The checks as a library, so that the targets share one build of them.

#[path = "mod.rs"]
mod checks;

pub use checks::*;

// The product's sources that the checks include look for these here.
use profiler::Sampling;
