//! Names a thread, for events about it.

use std::fmt;

use crate::buffer::wire::Identity;
use crate::{os, thread};

/// A thread, for the option `thread:`. It stays valid after the thread has ended.
#[derive(Clone, Copy)]
pub struct ThreadHandle(pub(crate) Identity);

/// The calling thread. Works anywhere, also while the profiler is off.
///
/// ```
/// let main = profiler::current_thread();
/// std::thread::spawn(move || profiler::marker!("woken", thread: main)).join().unwrap();
/// ```
pub fn current_thread() -> ThreadHandle {
    ThreadHandle(match thread::current() {
        Some(slot) => slot.own_identity(),
        None => Identity::new(0, os::thread::tid(), 0, &os::thread::name()),
    })
}

impl PartialEq for ThreadHandle {
    fn eq(&self, other: &Self) -> bool {
        (self.0.serial, self.0.tid) == (other.0.serial, other.0.tid)
    }
}

impl Eq for ThreadHandle {}

impl fmt::Debug for ThreadHandle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ThreadHandle").field("tid", &self.0.tid).finish_non_exhaustive()
    }
}
