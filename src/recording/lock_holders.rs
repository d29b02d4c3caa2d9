//! Lets a wait for a lock name the thread that holds it.

use super::entry::{Entry, Purpose};
use super::field_writer::FieldWriter;
use super::session;
use crate::buffer::wire::tag;
use crate::sync::atomic::Ordering::Relaxed;
use crate::thread;

/// Returns this thread's serial number, by which another thread's event can name it, and makes sure that the recording
/// has its name. Returns 0 while nothing is being recorded.
#[inline(always)]
pub(crate) fn own_serial() -> u32 {
    #[inline(never)]
    fn introduce(active: u32) -> Option<u32> {
        let slot = thread::current()?;
        let token = u64::from(active) << 32 | u64::from(slot.serial());
        if slot.integrations.named_in_recording.swap(token, Relaxed) != token {
            Entry::enter(Purpose::Upkeep).ok()?.spans().introduce_thread();
        }
        Some(slot.serial())
    }
    let active = session::active();
    if active == 0 {
        return 0;
    }
    if let Some(slot) = thread::current_if_cached()
        && let serial = slot.serial()
        && slot.integrations.named_in_recording.load(Relaxed) == u64::from(active) << 32 | u64::from(serial)
    {
        return serial;
    }
    introduce(active).unwrap_or(0)
}

impl FieldWriter<'_, '_> {
    /// Names the thread with this serial number as the holder of a lock.
    pub(crate) fn put_holder(&mut self, serial: u32) {
        self.has_room &= self.record.item(tag::HOLDER, &serial.to_le_bytes()).is_some();
    }
}
