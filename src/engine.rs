//! The parent of all that is built only with the feature `record`. Without it, `off.rs` takes this file's place.
//!
//! `lib.rs` loads this file by its path, so its modules are the folders beside it. It also imports them all, so that
//! code names them as `crate::buffer` and so on.

#[cfg(feature = "cli")]
pub(crate) mod analysis;
pub(crate) mod buffer;
#[cfg(feature = "cli")]
pub(crate) mod cli;
pub(crate) mod control;
pub(crate) mod event;
pub(crate) mod formats;
#[cfg(feature = "__http")]
pub(crate) mod net;
pub(crate) mod os;
#[cfg(not(portable))]
pub(crate) mod preload;
pub(crate) mod profile;
pub(crate) mod recording;
#[cfg_attr(portable, path = "sampler/portable.rs")]
pub(crate) mod sampler;
pub(crate) mod sinks;
#[cfg_attr(portable, path = "stack/portable.rs")]
pub(crate) mod stack;
pub(crate) mod symbols;
pub(crate) mod sync;
pub(crate) mod thread;
#[cfg(feature = "open")]
pub(crate) mod viewer;

pub use control::{
    State, Status, Subscription, ThreadData, ThreadInfo, for_each_thread, is_locked_on_current_thread, is_recording,
    is_running, on_state_change, pause, resume, snapshot, start, start_from_env, status, stop, with_current_thread,
};
pub use event::{Profiled, Span, Task, trigger};
pub use formats::PprofKind;
pub use profile::{DropCause, Profile, Stats};
pub use recording::{Stack, ThreadHandle, Timestamp, current_thread};
#[cfg(feature = "serve")]
pub use sinks::windows::endpoint::PprofService;

/// The engine's part of `__private`.
pub(crate) mod private {
    pub use crate::event::{bare_marker, bare_span, bare_task, marker, plain_marker, plain_span, point, span, task};
    pub use crate::os::cpu::{Registers, here};
    pub use crate::recording::plain::Item;
    pub use crate::recording::{is_on, is_wanted};
}

/// The `profiler` command, for its `main` and for fuzzers. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __cli {
    pub use crate::cli::{Arguments, Libraries, main};
    #[cfg(not(portable))]
    pub use crate::preload::start_preloaded;
}

#[cfg(feature = "__fuzzing")]
#[doc(hidden)]
#[path = "fuzzing.rs"]
pub mod __fuzzing;
