//! Triggers, which have the time around them saved.

use crate::os::cpu;
use crate::recording::{is_on, own_markers};

/// Records a marker with a stack and, if [`Config::trigger_folder`](crate::Config::trigger_folder) is set, has the
/// seconds around it saved there in the background. It is safe anywhere, like any event.
///
/// ```
/// # let elapsed = std::time::Duration::ZERO;
/// if elapsed.as_millis() > 500 {
///     profiler::trigger("slow request");
/// }
/// ```
#[inline(always)]
pub fn trigger(reason: &str) {
    if is_on() {
        own_markers::record_trigger(reason, &cpu::here());
    }
}
