//! Lets the copies of this crate in one process, such as a program's and its plugin's, end it together.
//!
//! A signal has one handler, which is that of any of them. It has them all save, and the process dies when all have.
//!
//! # Protocol
//!
//! The copies share no symbol, so they meet through that handler. It is [marked](crate::os::signal::Action::marked),
//! and when it is called with signal 0 it stores the address of its [`Directory`] through the second argument. A copy
//! enters itself there and never leaves, as its code is never unloaded. Other versions of the crate rely on all this,
//! and on the layout of both structs: to change either, change the mark.
//!
//! A handler sets `first_signal` and then looks at `unsaved_in`; a copy that has saved clears that and then looks at
//! `first_signal`. All four are sequentially consistent, so at least one of the two sees that it is time to die.

use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::os::signal::Handler;
use crate::os::thread;

/// One copy of the crate.
#[repr(C)]
pub(super) struct Member {
    /// The id of the process in which it has an output still to save, or 0. A forked child has another.
    pub(super) unsaved_in: AtomicU32,
    /// Asks the copy to begin saving. Safe in a signal handler.
    pub(super) save: extern "C" fn(),
    /// Asks the copy to leave its raw recording, as time is up. Safe in a signal handler.
    pub(super) give_up: extern "C" fn(),
}

#[repr(C)]
pub(super) struct Directory {
    /// 0, or when the first signal came, with its number in the low byte.
    pub(super) first_signal: AtomicU64,
    members: [AtomicPtr<Member>; 62],
}

static OWN_DIRECTORY: Directory =
    Directory { first_signal: AtomicU64::new(0), members: [const { AtomicPtr::new(null_mut()) }; _] };
static DIRECTORY: AtomicPtr<Directory> = AtomicPtr::new(from_ref(&OWN_DIRECTORY).cast_mut());

/// The signal number with which a handler is asked for its directory.
pub(super) const ASK_FOR_DIRECTORY: libc::c_int = 0;

pub(super) fn directory() -> &'static Directory {
    // SAFETY: it is a static of some copy of the crate.
    unsafe { &*DIRECTORY.load(Acquire) }
}

/// Answers [`ASK_FOR_DIRECTORY`].
///
/// # Safety
/// `answer` must be the second argument of that call.
pub(super) unsafe fn tell_directory(answer: *mut libc::siginfo_t) {
    // SAFETY: `join` passes the address of a pointer.
    unsafe { answer.cast::<*const Directory>().write(directory()) };
}

/// Enters `member` in the directory of the copy that `handler` belongs to or, without one, in the directory that we
/// have.
pub(super) fn join(member: &'static Member, handler: Option<Handler>) {
    if let Some(handler) = handler {
        let mut theirs = DIRECTORY.load(Acquire);
        handler(ASK_FOR_DIRECTORY, (&raw mut theirs).cast(), null_mut());
        DIRECTORY.store(theirs, Release);
    }
    let member = from_ref(member).cast_mut();
    for place in &directory().members {
        if place.compare_exchange(null_mut(), member, AcqRel, Acquire).err().is_none_or(|found| found == member) {
            return;
        }
    }
}

impl Directory {
    /// The copies that have yet to save.
    pub(super) fn unsaved(&self) -> impl Iterator<Item = &'static Member> {
        let pid = thread::pid();
        // SAFETY: each is null, or a static of some copy of the crate.
        let members = self.members.iter().map_while(|member| unsafe { member.load(Acquire).as_ref() });
        members.filter(move |member| member.unsaved_in.load(SeqCst) == pid)
    }
}
