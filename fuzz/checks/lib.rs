//! The checks as a library, so that the targets share one build of them.

#[path = "mod.rs"]
mod checks;

pub use checks::*;
