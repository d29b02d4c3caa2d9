//! Requests to the sampler's thread, and its answers.
//!
//! # Protocol
//!
//! Requests are numbered upwards. A requester raises `asked` (release) and signals the `Wakeup` that the thread sleeps
//! on. After a round that began later than that, the thread copies the number to `answered` (release) and wakes those
//! who sleep on that word. The two highest numbers mean "end" and "end, and nobody waits for you any more".

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::os::process::{wait, wake};
use crate::recording::Wakeup;

const END: u32 = u32::MAX - 1;
const ABANDONED: u32 = u32::MAX;

/// The number of a request. The default stands for no request yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Request(u32);

impl Request {
    pub(super) fn is_to_end(self) -> bool {
        self.0 >= END
    }
}

#[derive(Default)]
pub(super) struct Requests {
    asked: AtomicU32,
    answered: AtomicU32,
}

/// The requesters' side.
impl Requests {
    /// Asks for a round that records all pending time. `None` if the thread has been told to end.
    pub(super) fn ask_for_round(&self, wakeup: &Wakeup) -> Option<Request> {
        let last = self.asked.fetch_update(Release, Relaxed, |last| (last < END - 1).then(|| last + 1)).ok()?;
        wakeup.wake_for_request();
        Some(Request(last + 1))
    }

    pub(super) fn ask_to_end(&self, wakeup: &Wakeup) -> Request {
        self.ask(END, wakeup)
    }

    /// Tells the thread to end, when the caller has given up waiting for it.
    pub(super) fn abandon(&self, wakeup: &Wakeup) {
        self.ask(ABANDONED, wakeup);
    }

    fn ask(&self, number: u32, wakeup: &Wakeup) -> Request {
        self.asked.store(number, Release);
        wakeup.wake_for_request();
        Request(number)
    }

    /// Returns whether the answer has come. It waits for at most `limit`, and perhaps less.
    pub(super) fn await_answer(&self, request: Request, limit: Duration) -> bool {
        let answered = self.answered.load(Acquire);
        if answered < request.0 {
            wait(&self.answered, answered, limit);
        }
        self.answered.load(Acquire) >= request.0
    }

    /// Whether the thread has done all its work, as opposed to having died.
    pub(super) fn has_finished(&self) -> bool {
        self.answered.load(Acquire) == END
    }
}

/// The side of the sampler's thread.
impl Requests {
    pub(super) fn newest(&self) -> Request {
        Request(self.asked.load(Acquire))
    }

    pub(super) fn answer(&self, request: Request) {
        if self.answered.swap(request.0, Release) != request.0 {
            wake(&self.answered);
        }
    }

    pub(super) fn mark_finished(&self) {
        self.answer(Request(END));
    }

    /// Once this is true another recording may have begun, which the thread must leave alone.
    pub(super) fn is_abandoned(&self) -> bool {
        self.asked.load(Relaxed) == ABANDONED
    }
}
