//! Orders to the sampler's thread, and its answers.
//!
//! # Protocol
//!
//! Orders are numbered upwards. Whoever gives one raises `asked` (release) and signals the `Wakeup` that the thread
//! sleeps on. The thread copies the number to `answered` (release) after a round that began later, and wakes those who
//! sleep on that. The two highest numbers mean "end" and "end, and nobody waits for you any more".

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::os::process::{wait, wake};
use crate::recording::Wakeup;

const END: u32 = u32::MAX - 1;
const ABANDONED: u32 = u32::MAX;

/// The default is none yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Order(u32);

impl Order {
    pub(super) fn is_to_end(self) -> bool {
        self.0 >= END
    }
}

#[derive(Default)]
pub(super) struct Orders {
    asked: AtomicU32,
    answered: AtomicU32,
}

/// For those who give orders.
impl Orders {
    /// `None` if the thread has been told to end.
    pub(super) fn ask_for_round(&self, wakeup: &Wakeup) -> Option<Order> {
        let last = self.asked.fetch_update(Release, Relaxed, |last| (last < END - 1).then(|| last + 1)).ok()?;
        wakeup.wake_for_order();
        Some(Order(last + 1))
    }

    pub(super) fn ask_to_end(&self, wakeup: &Wakeup) -> Order {
        self.ask(END, wakeup)
    }

    pub(super) fn abandon(&self, wakeup: &Wakeup) {
        self.ask(ABANDONED, wakeup);
    }

    fn ask(&self, number: u32, wakeup: &Wakeup) -> Order {
        self.asked.store(number, Release);
        wakeup.wake_for_order();
        Order(number)
    }

    /// Returns whether the answer has come. It waits for at most `limit`, and perhaps less.
    pub(super) fn await_answer(&self, order: Order, limit: Duration) -> bool {
        let answered = self.answered.load(Acquire);
        if answered < order.0 {
            wait(&self.answered, answered, limit);
        }
        self.answered.load(Acquire) >= order.0
    }

    /// Whether the thread has done all its work, as opposed to having died.
    pub(super) fn has_finished(&self) -> bool {
        self.answered.load(Acquire) == END
    }
}

/// For the sampler's thread.
impl Orders {
    pub(super) fn newest(&self) -> Order {
        Order(self.asked.load(Acquire))
    }

    pub(super) fn answer(&self, order: Order) {
        if self.answered.swap(order.0, Release) != order.0 {
            wake(&self.answered);
        }
    }

    pub(super) fn answer_for_good(&self) {
        self.answer(Order(END));
    }

    /// Once this is true another recording may have begun, which the thread must leave alone.
    pub(super) fn is_abandoned(&self) -> bool {
        self.asked.load(Relaxed) == ABANDONED
    }
}
