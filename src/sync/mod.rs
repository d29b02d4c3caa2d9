//! The profiler's locks, and the word in which each thread marks those it holds.

mod fork_safe;
mod held;
mod own_word;
mod ranked;

/// The recording path takes its atomics from here, so that `tests/models` can put loom's in their place.
pub(crate) use std::sync::atomic;

pub(crate) use fork_safe::ForkSafe;
#[cfg(not(portable))]
pub(crate) use held::SAMPLE_LANE;
pub(crate) use held::{DEFERRED_LANES, Held, Hold, LANES, MAIN_LANE, Rank};
pub(crate) use own_word::OwnWord;
pub(crate) use ranked::{LockError, RankedGuard, RankedMutex};
