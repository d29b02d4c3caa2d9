//! The application's view of the thread registry, and of its own thread.

use std::marker::PhantomData;
use std::{fmt, io};

use crate::buffer::wire::Identity;
use crate::recording::lifecycle;
use crate::sync::{LockError, Rank, RankedMutex};
use crate::thread::{self, Slot, registry};
use crate::{Error, ThreadHandle};

/// The lock under which `for_each_thread` runs, and the listing that it hands out. Threads come and go without this
/// lock, as an event must never wait.
pub(super) static REGISTRY: RankedMutex<Vec<ThreadInfo>> = RankedMutex::new(Rank::Registry);

impl From<LockError> for Error {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Reentrant => Self::Reentrant,
            LockError::Busy => Self::Busy,
        }
    }
}

pub(super) fn slot() -> Result<&'static Slot, Error> {
    thread::current().ok_or_else(|| Error::io("register this thread", None)(io::ErrorKind::OutOfMemory.into()))
}

/// A running thread, from [`for_each_thread`].
#[derive(Clone, Debug)]
pub struct ThreadInfo {
    name: String,
    handle: ThreadHandle,
}

impl ThreadInfo {
    fn new(identity: Identity) -> Self {
        Self { name: String::from_utf8_lossy(identity.name()).into_owned(), handle: ThreadHandle(identity) }
    }

    /// The name that [`ThreadData::set_name`] gave it, or else the kernel's, which has at most 15 bytes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kernel's id for it.
    pub fn tid(&self) -> u32 {
        self.handle.0.tid
    }

    /// For the option `thread:`.
    pub fn handle(&self) -> ThreadHandle {
        self.handle
    }
}

/// Calls `visit` for each running thread that the profiler knows, **under the registry lock**.
///
/// It knows those that have recorded or called it, and while it samples, all.
pub fn for_each_thread(visit: impl FnMut(&ThreadInfo)) -> Result<(), Error> {
    super::forks::watch();
    let mut listing = REGISTRY.lock(&slot()?.held)?;
    *listing = registry::slots().iter().filter_map(Slot::identity).map(ThreadInfo::new).collect();
    listing.iter().for_each(visit);
    *listing = Vec::new();
    Ok(())
}

/// The calling thread, from [`with_current_thread`].
pub struct ThreadData {
    slot: &'static Slot,
    info: ThreadInfo,
    /// Only its own thread may name a slot.
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl ThreadData {
    /// See [`ThreadInfo::name`].
    pub fn name(&self) -> &str {
        self.info.name()
    }

    /// The kernel's id for the thread.
    pub fn tid(&self) -> u32 {
        self.info.tid()
    }

    /// Names the thread's track, in this recording and later ones, with up to 63 bytes. The kernel's name stays.
    pub fn set_name(&mut self, name: impl AsRef<str>) {
        self.slot.name.set(name.as_ref());
        self.info = ThreadInfo::new(self.slot.own_identity());
        lifecycle::renamed(self.slot);
    }
}

impl fmt::Debug for ThreadData {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ThreadData").field("name", &self.name()).field("tid", &self.tid()).finish()
    }
}

/// Calls `work` **under this thread's own lock**.
///
/// ```
/// profiler::with_current_thread(|thread| thread.set_name("request handler 12")).unwrap();
/// ```
pub fn with_current_thread<R>(work: impl FnOnce(&mut ThreadData) -> R) -> Result<R, Error> {
    let slot = slot()?;
    let _lock = slot.held.hold(Rank::Thread).ok_or(Error::Reentrant)?;
    let info = ThreadInfo::new(slot.own_identity());
    Ok(work(&mut ThreadData { slot, info, _stays_on_its_thread: PhantomData }))
}

/// Whether this thread holds one of the profiler's locks, so that an event here would be deferred.
pub fn is_locked_on_current_thread() -> bool {
    thread::holds_any_lock()
}
