//! The raw recording on disk: after a crash, and while a profile is being saved, in case that does not get to its end.
//!
//! One thread, the [`keeper`], writes it. That thread needs nothing that the program may have used up or broken: no
//! heap, no lock, and none of its descriptors. The functions here are safe in a signal handler, but for `begin`, `end`
//! and the one that does without the keeper.
//!
//! # Protocol
//!
//! A caller takes `TURN`, which also keeps the [`Shared`] behind `RUNNING` alive. It stores an [`Order`], and sleeps
//! until the keeper has put `Order::None` back. If that takes too long it leaves, and the keeper gets no more orders
//! until it has caught up. The keeper reads the session only while an order stands, so it gives itself one to act unasked.

mod keeper;
mod messages;
mod series;

use std::io;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};
use std::time::Duration;

use super::turn::{PATIENCE_NS, Turn};
use crate::control::{complain, save};
use crate::os::thread::OurThread;
use crate::os::{self, clock, process};
use crate::recording::session::Session;
use messages::Messages;
use series::Names;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    None,
    /// The keeper starts with this one.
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

struct Shared {
    /// An [`Order`].
    order: AtomicU32,
    /// The keeper's.
    tid: AtomicU32,
    /// From `Arc::into_raw`; null once the buffer is no longer to be read.
    session: AtomicPtr<Session>,
    names: Names,
    /// Whether the keeper is to look out for a change of user.
    expects_setuid: bool,
    /// Whether the file holds the recording. Only the keeper sets it.
    is_written: AtomicBool,
    /// Why it last could not be written, or 0.
    errno: AtomicI32,
    /// Whether stderr has been told of the file.
    is_announced: AtomicBool,
    messages: Messages,
    has_recording_file: bool,
}

struct Running {
    shared: Arc<Shared>,
    keeper: OurThread,
}

static TURN: Turn = Turn::new();
/// From a box; null without an output.
static RUNNING: AtomicPtr<Running> = AtomicPtr::new(null_mut());

/// Gets ready to write `session` to `path`.
pub(super) fn begin(session: &Arc<Session>, path: &Path, recording_file: Option<&Path>) -> io::Result<()> {
    let shared = Arc::new(Shared {
        order: AtomicU32::new(Order::Prepare as u32),
        tid: 0.into(),
        session: AtomicPtr::new(Arc::into_raw(session.clone()).cast_mut()),
        names: Names::of(path),
        expects_setuid: recording_file.is_none() && process::can_drop_privileges(),
        is_written: false.into(),
        errno: 0.into(),
        is_announced: false.into(),
        messages: Messages::new(path, recording_file),
        has_recording_file: recording_file.is_some(),
    });
    // The keeper's reference is never the last, so it frees nothing.
    let keepers = shared.clone();
    let keeper = OurThread::spawn("keep", move || keeper::run(&keepers))?;
    shared.tid.store(keeper.tid(), Relaxed);
    shared.wait_for_keeper();
    RUNNING.store(Box::into_raw(Box::new(Running { shared, keeper })), Release);
    Ok(())
}

/// Ends the keeper. One that is stuck is left behind, with all that it refers to.
pub(super) fn end() {
    let running = TURN.take(|| RUNNING.swap(null_mut(), Acquire)).filter(|running| !running.is_null());
    // SAFETY: it came from a box, and nobody else can reach it any more.
    let Some(running) = running.map(|running| unsafe { Box::from_raw(running) }) else { return };
    if running.shared.ask(Order::End) {
        running.keeper.join();
    } else {
        std::mem::forget(running);
    }
}

/// For a forked child, which has no keeper.
pub(super) fn forget() {
    RUNNING.store(null_mut(), Relaxed);
    TURN.forget();
}

fn with_shared<R>(work: impl FnOnce(&Shared) -> R) -> Option<R> {
    // SAFETY: `end` takes the turn before it frees the box.
    TURN.take(|| unsafe { RUNNING.load(Acquire).as_ref() }.map(|running| work(&running.shared)))?
}

/// Puts the recording on disk until the profile is, unless it lives in a file anyway.
pub(super) fn write_for_now() {
    with_shared(|shared| !shared.has_recording_file && shared.ask(Order::Write));
}

/// From now on the buffer is not read, as `stop` is about to empty it.
pub(super) fn let_go_of_buffer() {
    let session = with_shared(|shared| {
        let session = shared.session.swap(null_mut(), SeqCst);
        // A keeper that is stuck may still be reading it.
        if shared.order() == Order::None { session } else { null_mut() }
    });
    release(session.unwrap_or(null_mut()));
}

/// Writes the recording as it is now.
pub(super) fn write() {
    with_shared(|shared| shared.ask(Order::Write));
}

/// After [`write`]: says where the recording is, or why it is not there.
pub(super) fn keep_what_is_written() {
    with_shared(Shared::announce);
}

/// After [`write`]: the program has outlived the signal that the file was written for.
pub(super) fn take_back() {
    if with_shared(|shared| shared.is_announced.load(Relaxed) && shared.is_written.load(Relaxed)) == Some(true) {
        os::stderr::say(b"profiler: the program has dealt with that signal, so the raw recording is removed again\n");
    }
    remove();
}

/// There will be no profile: sees to it that the recording is on disk, and says where.
pub(super) fn keep() {
    with_shared(|shared| {
        if !shared.is_written.load(Relaxed) && !shared.has_recording_file {
            shared.ask(Order::Write);
        }
        shared.announce()
    });
}

/// For a process that could not start the keeper, and has failed to save the profile.
pub(super) fn write_if_there_is_no_keeper(session: &Session, path: &Path) {
    if RUNNING.load(Relaxed).is_null() {
        match save::raw_to(path, session) {
            Ok(()) => Messages::new(path, None).say_written(),
            Err(error) => complain(error),
        }
    }
}

/// The file is no longer needed.
pub(super) fn remove() {
    with_shared(|shared| {
        shared.is_announced.store(false, Relaxed);
        shared.ask(Order::Remove)
    });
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

    /// Fails while another order stands.
    fn give(&self, order: Order) -> bool {
        self.order.compare_exchange(Order::None as u32, order as u32, SeqCst, SeqCst).is_ok()
    }

    /// Returns whether the keeper has carried the order out.
    fn ask(&self, order: Order) -> bool {
        if !self.give(order) {
            return false;
        }
        process::wake(&self.order);
        self.wait_for_keeper()
    }

    fn wait_for_keeper(&self) -> bool {
        let start = clock::monotonic_ns();
        loop {
            let (order, tid) = (self.order.load(Acquire), self.tid.load(Relaxed));
            if order == Order::None as u32 {
                return true;
            }
            // A sandbox may have killed it.
            if clock::monotonic_ns() - start > PATIENCE_NS || os::thread::is_gone(os::thread::pid(), tid) {
                return self.order() == Order::None;
            }
            process::wait(&self.order, order, Duration::from_millis(100));
        }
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
