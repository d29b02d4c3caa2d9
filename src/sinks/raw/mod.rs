//! The raw recording on disk: after a crash, and while a profile is being saved, in case that does not get to its end.
//!
//! Each output has a thread, its [`keeper`], which writes the file. That thread needs nothing that the program may have
//! used up or broken: no heap, no lock, and none of its descriptors. If it cannot be started, the thread that saves
//! writes the file itself, and a crash leaves none.
//!
//! The functions at the top level act on each recording that has hooks and is not saved yet. They are safe in a signal
//! handler.
//!
//! # Protocol
//!
//! A caller takes `LOCK`, stores an [`Order`], and sleeps until the keeper has put `Order::None` back. If that takes
//! too long it leaves, and the keeper gets no more orders until it has caught up. The keeper reads the session only
//! while an order stands, so it gives itself one when it acts unasked.
//!
//! Signal handlers find the recordings in a list, which they walk under `LOCK`. An entry leaves the list under that
//! lock before it is freed. It joins at the head by CAS and without the lock, so that `start` need not wait for a disk.

mod keeper;
mod messages;
mod series;

use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::Source;
use super::signal_safe_lock::{PATIENCE_NS, SignalSafeLock};
use crate::os::stderr::without_write_signals;
use crate::os::thread::OurThread;
use crate::os::{self, clock, process};
use crate::recording::session::Session;
use keeper::Writer;
use messages::Messages;
use series::Names;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    None,
    /// The keeper starts with this order, and clears it once it is ready.
    Prepare,
    Write,
    /// The file is to stay, so the oldest of a full series goes.
    Trim,
    Remove,
    End,
}

impl Order {
    const ALL: [Self; 6] = [Self::None, Self::Prepare, Self::Write, Self::Trim, Self::Remove, Self::End];
}

/// What the owner of a raw recording, its keeper and signal handlers share.
struct Shared {
    /// An [`Order`].
    order: AtomicU32,
    keeper_tid: AtomicU32,
    /// If there is no keeper, this carries out each order on the thread that gives it.
    own_writer: OnceLock<Mutex<Writer>>,
    /// From `Arc::into_raw`; null once the buffer is no longer to be read.
    session: AtomicPtr<Session>,
    names: Arc<Names>,
    /// Whether the keeper is to look out for a change of user.
    expects_setuid: bool,
    /// Whether the file holds the recording. Only a [`Writer`] sets it.
    is_written: AtomicBool,
    /// Why the file could last not be written, or 0.
    errno: AtomicI32,
    /// Whether stderr has been told of the file.
    is_announced: AtomicBool,
    /// Whether the profile is being saved, so that the file must stay until that has succeeded.
    is_saving: AtomicBool,
    messages: Messages,
    has_recording_file: bool,
    /// The next older entry of the list.
    older: AtomicPtr<Shared>,
}

static LOCK: SignalSafeLock = SignalSafeLock::new();
/// The head of the list.
static NEWEST: AtomicPtr<Shared> = AtomicPtr::new(null_mut());

/// The means to write one recording's raw file. Dropping it ends the keeper, and leaves the file as it is.
pub(super) struct RawRecording {
    shared: Arc<Shared>,
    keeper: Option<OurThread>,
}

impl RawRecording {
    /// Gets ready to write the recording to `path`. Signal handlers can reach it only if it `has_hooks`.
    pub(super) fn start(source: &Source, path: &Path, has_hooks: bool) -> Self {
        let recording_file = source.recording_file.as_deref();
        let shared = Arc::new(Shared {
            order: AtomicU32::new(Order::Prepare as u32),
            keeper_tid: 0.into(),
            own_writer: OnceLock::new(),
            session: AtomicPtr::new(Arc::into_raw(source.session.clone()).cast_mut()),
            names: Arc::new(Names::of(path)),
            expects_setuid: recording_file.is_none() && process::can_drop_privileges(),
            is_written: false.into(),
            errno: 0.into(),
            is_announced: false.into(),
            is_saving: false.into(),
            messages: Messages::new(path, recording_file),
            has_recording_file: recording_file.is_some(),
            older: AtomicPtr::default(),
        });
        // The keeper's reference is never the last, so it frees nothing.
        let for_keeper = shared.clone();
        match OurThread::spawn("keep", move || keeper::run(&for_keeper)) {
            Ok(keeper) => {
                shared.keeper_tid.store(keeper.tid(), Relaxed);
                shared.wait_for_keeper();
                if has_hooks {
                    add_to_list(&shared);
                }
                Self { shared, keeper: Some(keeper) }
            }
            Err(error) => {
                source.warn(&format!("nothing is saved after a crash: cannot start a thread: {error}"));
                shared.order.store(Order::None as u32, Relaxed);
                shared.own_writer.get_or_init(|| Writer::new(&shared, None).into());
                Self { shared, keeper: None }
            }
        }
    }

    /// Puts the recording on disk until the profile is, unless it lives in a file anyway. After this the buffer is no
    /// longer read, as it is about to be emptied.
    pub(super) fn write_before_saving(&self) {
        let shared = &*self.shared;
        shared.is_saving.store(true, Relaxed);
        if !shared.has_recording_file {
            LOCK.with(|| shared.ask(Order::Write));
        }
        let session = shared.session.swap(null_mut(), SeqCst);
        // While an order stands, the keeper may still be reading the session, which is then never freed.
        let is_keeper_idle = LOCK.with(|| shared.order() == Order::None);
        if is_keeper_idle == Some(true) {
            release(session);
        }
    }

    /// There will be no profile: says where the recording is, or why it is not there.
    pub(super) fn keep(&self) {
        LOCK.with(|| self.shared.keep());
    }

    /// The profile is saved, so the file is no longer needed.
    pub(super) fn remove(self) {
        LOCK.with(|| {
            remove_from_list(&self.shared);
            self.shared.remove();
        });
    }
}

impl Drop for RawRecording {
    fn drop(&mut self) {
        if std::thread::panicking() && self.shared.is_written.load(Relaxed) {
            self.keep();
        }
        let Some(keeper) = self.keeper.take() else { return };
        let is_unreachable = LOCK.with(|| remove_from_list(&self.shared)).is_some();
        if self.shared.ask(Order::End) && is_unreachable {
            keeper.join();
        } else {
            // The list may still point to it, and a keeper that is never joined must not be the one to free it.
            std::mem::forget(self.shared.clone());
        }
    }
}

/// The entry must stay alive until it has been [removed](remove_from_list).
fn add_to_list(entry: &Arc<Shared>) {
    let _ = NEWEST.fetch_update(AcqRel, Acquire, |newest| {
        entry.older.store(newest, Relaxed);
        Some(Arc::as_ptr(entry).cast_mut())
    });
}

/// The caller must hold `LOCK`. The entry need not be in the list.
fn remove_from_list(entry: &Arc<Shared>) {
    let (this, older) = (Arc::as_ptr(entry).cast_mut(), entry.older.load(Acquire));
    let mut link = &NEWEST;
    while let Err(next) = link.compare_exchange(this, older, AcqRel, Acquire) {
        // SAFETY: an entry is freed only after it has left the list, under the lock that the caller holds.
        let Some(next) = (unsafe { next.as_ref() }) else { return };
        link = &next.older;
    }
}

fn for_each_in_list(work: impl Fn(&Shared)) {
    LOCK.with(|| {
        let mut link = &NEWEST;
        // SAFETY: an entry is freed only after it has left the list, under the lock that we hold.
        while let Some(entry) = unsafe { link.load(Acquire).as_ref() } {
            work(entry);
            link = &entry.older;
        }
    });
}

/// Forgets the parent's keepers, which do not exist in a forked child.
pub(super) fn reset_after_fork() {
    NEWEST.store(null_mut(), Relaxed);
    LOCK.reset_after_fork();
    keeper::reset_after_fork();
}

/// Writes the recordings as they are now.
pub(super) fn write_all() {
    for_each_in_list(|shared| _ = shared.ask(Order::Write));
}

/// After [`write_all`], says where the recordings are, or why they are not there.
pub(super) fn announce_all() {
    for_each_in_list(Shared::announce);
}

/// Undoes [`write_all`], as the program has outlived the signal that it was called for.
pub(super) fn take_back_all() {
    for_each_in_list(|shared| {
        if shared.is_saving.load(Relaxed) {
            return;
        }
        if shared.is_announced.load(Relaxed) && shared.is_written.load(Relaxed) {
            os::stderr::say(
                b"profiler: the program has dealt with that signal, so the raw recording is removed again\n",
            );
        }
        shared.remove();
    });
}

/// There will be no profiles: sees to it that the recordings are on disk, and says where.
pub(super) fn keep_all() {
    for_each_in_list(Shared::keep);
}

fn release(session: *mut Session) {
    if !session.is_null() {
        // SAFETY: it came from `into_raw`, and the caller has taken it out of its only place.
        drop(unsafe { Arc::from_raw(session) });
    }
}

impl Shared {
    fn order(&self) -> Order {
        Order::ALL[self.order.load(SeqCst) as usize]
    }

    /// Stores an order, unless another still stands.
    fn give(&self, order: Order) -> bool {
        self.order.compare_exchange(Order::None as u32, order as u32, SeqCst, SeqCst).is_ok()
    }

    /// Returns whether the order has been carried out, successfully or not.
    fn ask(&self, order: Order) -> bool {
        if let Some(writer) = self.own_writer.get() {
            let _ = without_write_signals(|| writer.lock().obey(self, order));
            return true;
        }
        if !self.give(order) {
            return false;
        }
        process::wake(&self.order);
        self.wait_for_keeper()
    }

    fn wait_for_keeper(&self) -> bool {
        let start = clock::monotonic_ns();
        loop {
            let (order, tid) = (self.order.load(Acquire), self.keeper_tid.load(Relaxed));
            if order == Order::None as u32 {
                return true;
            }
            // A sandbox may have killed the keeper.
            if clock::monotonic_ns() - start > PATIENCE_NS || os::thread::is_gone(os::thread::pid(), tid) {
                return self.order() == Order::None;
            }
            process::wait(&self.order, order, Duration::from_millis(100));
        }
    }

    fn keep(&self) {
        if !self.is_written.load(Relaxed) && !self.has_recording_file {
            self.ask(Order::Write);
        }
        self.announce();
    }

    fn remove(&self) {
        self.is_announced.store(false, Relaxed);
        self.ask(Order::Remove);
    }

    /// Says where the recording is, or that it could not be written.
    fn announce(&self) {
        let is_written = self.is_written.load(Relaxed);
        if is_written {
            self.ask(Order::Trim);
        }
        if !self.is_announced.swap(true, Relaxed) {
            if is_written { self.messages.say_written() } else { self.messages.say_failed(self.errno.load(Relaxed)) }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        release(*self.session.get_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::Pool;
    use crate::buffer::layout::{Geometry, MIN_CAPACITY};
    use crate::os::memory::Mapping;
    use crate::recording::Filter;

    /// The lock is refused at once to its own holder, which stands in for the 30 s after which others go without.
    #[test]
    fn an_entry_that_cannot_leave_the_list_is_never_freed() {
        let geometry = Geometry::within(MIN_CAPACITY);
        let pool = Pool::new(Mapping::anonymous(geometry.len()).unwrap(), geometry);
        let session = Session::new(pool, 1, Filter::new(None, &[]), Filter::new(None, &[]));
        let raw = RawRecording::start(&Source::new(session.into(), None), Path::new("never-written.rec"), true);
        let (entry, keeper) = (Arc::downgrade(&raw.shared), raw.shared.keeper_tid.load(Relaxed));
        LOCK.with(|| drop(raw));
        while !os::thread::is_gone(os::thread::pid(), keeper) {
            std::thread::yield_now();
        }
        let entry = entry.upgrade().expect("the list points to freed memory");
        LOCK.with(|| remove_from_list(&entry));
    }
}
