//! Tells the application when the profiler's state changes.
//!
//! # Protocol
//!
//! The list has a lock of its own, which is never held while a callback runs. So a callback may subscribe and
//! unsubscribe, and dropping a subscription waits for nobody.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use crate::sync::ForkSafe;

/// A change of the profiler's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// A recording has begun.
    Started,
    /// It is about to stop taking events.
    Paused,
    /// It takes them again.
    Resumed,
    /// It is about to end.
    Stopping,
}

type Callback = dyn Fn(State) + Send + Sync;

#[derive(Clone)]
pub(super) struct Subscriber {
    callback: Weak<Callback>,
    /// It is called before the others when events begin to be taken, and after them when that ends.
    is_outermost: bool,
}

pub(super) static CALLBACKS: ForkSafe<Vec<Subscriber>> = ForkSafe::new();

/// Keeps a callback of [`on_state_change`] subscribed, until it is dropped.
#[must_use = "the callback is unsubscribed when this is dropped"]
pub struct Subscription {
    _callback: Arc<Callback>,
}

impl Subscription {
    fn new(callback: Arc<Callback>, is_outermost: bool) -> Self {
        let mut list = CALLBACKS.get().lock();
        list.retain(|old| old.callback.strong_count() != 0);
        list.push(Subscriber { callback: Arc::downgrade(&callback), is_outermost });
        Self { _callback: callback }
    }

    /// Subscribes an integration that turns a source of events on and off. The application's callbacks may use that
    /// source, so this one runs around theirs.
    #[cfg(any(feature = "log", feature = "tracing"))]
    pub(crate) fn outermost(callback: impl Fn(State) + Send + Sync + 'static) -> Self {
        Self::new(Arc::new(callback), true)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// Calls `callback` on each change of state, on the thread that makes it and **under the control lock**.
///
/// Its events are in the recording, also for [`State::Stopping`]. Calls that need the control lock return
/// [`Error::Reentrant`](crate::Error::Reentrant) there. If it panics, the change goes on, with a warning.
///
/// ```
/// let _subscription = profiler::on_state_change(|state| profiler::marker!("profiler", stack: true, ?state));
/// ```
pub fn on_state_change(callback: impl Fn(State) + Send + Sync + 'static) -> Subscription {
    Subscription::new(Arc::new(callback), false)
}

/// Calls each callback. Returns whether all of them came back without a panic.
pub(super) fn notify(state: State) -> bool {
    let mut list = CALLBACKS.get().lock().clone();
    let is_ending = matches!(state, State::Paused | State::Stopping);
    list.sort_by_key(|subscriber| subscriber.is_outermost == is_ending);
    let call = |Subscriber { callback, .. }: &Subscriber| {
        catch_unwind(AssertUnwindSafe(|| callback.upgrade().map(|call| call(state)))).is_ok()
    };
    list.iter().filter(|subscriber| !call(subscriber)).count() == 0
}
