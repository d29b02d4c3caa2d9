//! Starting, stopping and asking. Nothing here is for the recording path.

mod callbacks;
mod endings;
mod env;
pub mod files;
#[cfg(unix)]
mod forks;
#[cfg(not(portable))]
mod native;
pub(crate) mod paths;
#[cfg(portable)]
mod portable;
mod recorder;
#[cfg(not(portable))]
mod recording_file;
mod recovery;
#[cfg(not(portable))]
mod retention;
mod save;
mod status;
mod threads;
mod triggers;

use crate::{Config, Sampling};
pub use callbacks::{State, Subscription, on_state_change};
pub use env::start_from_env;
pub use recorder::{pause, resume, snapshot, start, stop};
pub use status::{Status, is_recording, is_running, status};
pub use threads::{ThreadData, ThreadInfo, for_each_thread, is_locked_on_current_thread, with_current_thread};

/// Says on stderr what no caller is there to be told.
fn complain(what: impl std::fmt::Display) {
    crate::os::stderr::say(format!("profiler: {what}\n").as_bytes());
}
