//! What a recording has only on Linux: samples, crashes, modules, and stacks from our own unwinder.

mod crashes;
mod modules;
mod samples;
mod waits;
mod wakeup;
mod walk;

pub(crate) use crashes::{record_crash, withdraw_crashes};
pub(crate) use samples::{Place, in_sample_lane};
pub(crate) use waits::StoredWait;
pub(crate) use wakeup::Wakeup;
pub(super) use walk::depth_of;
#[cfg(feature = "tracing")]
pub(super) use walk::holds_or_visit_callers;

use super::session::Session;
use crate::sync::atomic::Ordering::Relaxed;

/// Runs when a recording ends.
pub(super) fn free_idle_stacks() {
    crate::stack::SideStack::unmap_idle();
}

impl Session {
    /// Keeps the clock calibrated, and watches the system's clock for a slew. The sampler calls this in each round, so
    /// that events need not.
    pub(crate) fn refresh_if_due(&self, now: u64) {
        self.calibrate_if_due(now);
        if now >= self.instants.due.load(Relaxed) {
            self.instants.now(self.tick_length());
        }
    }
}
