//! Starting, stopping and asking. Nothing here is for the recording path.

#[cfg_attr(not(portable), path = "linux/mod.rs")]
#[cfg_attr(portable, path = "portable.rs")]
mod back_end;
mod background;
mod callbacks;
mod choices;
pub(crate) mod env;
mod forks;
mod recorder;
mod running;
mod settings;
#[cfg_attr(not(portable), path = "linux/signals.rs")]
#[cfg_attr(portable, path = "portable_signals.rs")]
mod signals;
mod status;
mod threads;
pub(crate) mod units;

#[cfg(not(portable))]
pub(crate) use back_end::collector;
#[cfg(not(portable))]
pub(crate) use background::{start_background, start_background_soon, stop_background};

pub use callbacks::{State, Subscription, on_state_change};
pub use env::start_from_env;
pub use recorder::{pause, resume, snapshot, start, stop};
pub use status::{Status, is_recording, is_running, status};
pub use threads::{ThreadData, ThreadInfo, for_each_thread, is_locked_on_current_thread, with_current_thread};
