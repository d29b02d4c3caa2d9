//! How far down a thread's own stack reaches, which tells it from a coroutine's stack that lies below.
//!
//! It reaches as far as the pages are readable without a gap, since a guard page follows it.
//!
//! # Protocol
//!
//! What has been found out is one word, which the thread and the sampler may both replace at any time. It names its
//! thread, so a lost or late store only means probing again. No memory is read on the strength of it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::os::memory::{PAGE, is_readable};
use crate::os::thread;

/// All zeros: nothing is known.
pub(crate) struct Extent(AtomicU64);

/// An address that is this many pages below the top is taken to be on another stack.
const MOST_PAGES: u16 = ((64 << 20) / PAGE) as u16;

/// Pages are counted down from the top of the stack.
struct Findings {
    serial: u32,
    is_main: bool,
    last_readable: u16,
    /// A page that is not on the stack. Never 0.
    gap: u16,
}

impl Findings {
    fn pack(&self) -> u64 {
        let Self { serial, is_main, last_readable, gap } = *self;
        u64::from(serial) << 32 | u64::from(is_main) << 31 | u64::from(last_readable) << 16 | u64::from(gap)
    }

    fn unpack(word: u64) -> Self {
        let last_readable = (word >> 16) as u16 & 0x7fff;
        Self { serial: (word >> 32) as u32, is_main: word >> 31 & 1 != 0, last_readable, gap: word as u16 }
    }
}

impl Extent {
    /// Whether `address` is on the stack of the thread with this serial number, id and thread pointer.
    pub(crate) fn holds(&self, address: u64, serial: u32, tid: u32, pointer: usize) -> bool {
        let mut found = Findings::unpack(self.0.load(Relaxed));
        if found.gap == 0 || found.serial != serial {
            found = Findings { serial, is_main: tid == thread::pid(), last_readable: 0, gap: MOST_PAGES };
            self.0.store(found.pack(), Relaxed);
        }
        let top = if found.is_main { thread::main_stack_top() } else { pointer as u64 };
        let top_page = top / PAGE as u64;
        let Ok(page) = u16::try_from(top_page.wrapping_sub(address / PAGE as u64)) else { return false };
        if found.last_readable < page && page < found.gap {
            let is_gap = |&page: &u16| !is_readable((top_page - u64::from(page)) * PAGE as u64);
            // From the far end, as probing below the main thread's frames would make its stack grow.
            match (found.last_readable + 1..=page).rfind(is_gap) {
                Some(gap) => found.gap = gap,
                None => found.last_readable = page,
            }
            self.0.store(found.pack(), Relaxed);
        }
        address < top && page <= found.last_readable
    }
}
