//! The name that the application gave a thread.
//!
//! # Protocol
//!
//! The name is double-buffered. The thread writes the buffer that is not in use, then increments `version` (release),
//! whose parity selects the current buffer. A signal handler that interrupts it reads the other buffer, which is
//! complete. Another thread retries its read if the version has changed meanwhile.

use crate::buffer::wire::NAME_LIMIT;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU8, AtomicU32, fence};

/// All zeros is no name.
pub(crate) struct GivenName {
    version: AtomicU32,
    buffers: [[AtomicU8; NAME_LIMIT]; 2],
}

impl GivenName {
    /// Only the thread itself may call this.
    pub(crate) fn set(&self, name: &str) {
        let name = &name.as_bytes()[..name.floor_char_boundary(NAME_LIMIT)];
        let version = self.version.load(Relaxed).wrapping_add(1).max(1);
        fence(Release);
        for (index, byte) in self.buffers[version as usize % 2].iter().enumerate() {
            byte.store(name.get(index).copied().unwrap_or(0), Relaxed);
        }
        self.version.store(version, Release);
    }

    /// The name, padded with zeros. `None` if there is none, or if it changed during each of eight tries.
    pub(crate) fn get(&self) -> Option<[u8; NAME_LIMIT]> {
        (0..8).find_map(|_| {
            let version = self.version.load(Acquire);
            if version == 0 {
                return None;
            }
            let name = self.buffers[version as usize % 2].each_ref().map(|byte| byte.load(Relaxed));
            fence(Acquire);
            (self.version.load(Relaxed) == version).then_some(name)
        })
    }

    pub(super) fn clear(&self) {
        self.version.store(0, Relaxed);
    }
}
