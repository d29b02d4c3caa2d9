//! The requests that wait for the store, and the count of what has become of all.
//!
//! # Protocol
//!
//! The worker adds requests, and the push's thread takes them. Both hold the lock only to change the state, and each
//! change wakes the taker. Every request ends up counted once: as delivered, or as given up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::sinks::source::PushCounts;

/// Beyond this many bytes or requests, the oldest are given up.
const MOST_BYTES: usize = 4 << 20;
const MOST_REQUESTS: usize = 1024;
/// With the longest window and all its retries, a profile is then still younger than the hour that Pyroscope allows.
const LONGEST_WAIT: Duration = Duration::from_secs(20 * 60);

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Notify,
    counts: Arc<PushCounts>,
}

#[derive(Default)]
struct State {
    /// With the time at which each was added, oldest first.
    waiting: VecDeque<(Instant, Bytes)>,
    bytes: usize,
    /// How many there have been.
    added: u64,
    is_closed: bool,
    last_failure: Option<String>,
}

impl Queue {
    pub(super) fn new(counts: Arc<PushCounts>) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), counts }
    }

    /// The error says that older requests had to make way.
    pub(super) fn add(&self, body: Bytes) -> Result<(), String> {
        let mut state = self.state.lock();
        (state.added, state.bytes) = (state.added + 1, state.bytes + body.len());
        state.waiting.push_back((Instant::now(), body));
        self.changed.notify_one();
        let mut outcome = Ok(());
        while let Some((added, oldest)) = state.waiting.front()
            && (state.bytes > MOST_BYTES || state.waiting.len() > MOST_REQUESTS || added.elapsed() > LONGEST_WAIT)
        {
            state.bytes -= oldest.len();
            state.waiting.pop_front();
            self.counts.given_up.fetch_add(1, Relaxed);
            outcome = Err("too many are waiting for the store".to_owned());
        }
        outcome
    }

    /// Counts a request that could not even be made, and passes the reason on.
    pub(super) fn add_lost(&self, why: String) -> Result<(), String> {
        self.state.lock().added += 1;
        self.note_failure(&why);
        self.settle(false);
        Err(why)
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// The oldest request or, once time is short, the newest. `None` when the queue is closed and empty.
    pub(super) async fn next(&self) -> Option<Bytes> {
        loop {
            {
                let mut state = self.state.lock();
                let next = if state.is_closed { state.waiting.pop_back() } else { state.waiting.pop_front() };
                if let Some((_, body)) = next {
                    state.bytes -= body.len();
                    return Some(body);
                }
                if state.is_closed {
                    return None;
                }
            }
            self.changed.notified().await;
        }
    }

    pub(super) async fn closed(&self) {
        while !self.is_closed() {
            self.changed.notified().await;
        }
    }

    pub(super) fn note_failure(&self, why: &str) {
        self.state.lock().last_failure = Some(why.to_owned());
    }

    /// Counts a request that has been taken.
    pub(super) fn settle(&self, is_delivered: bool) {
        if is_delivered { &self.counts.delivered } else { &self.counts.given_up }.fetch_add(1, Relaxed);
    }

    /// How many requests were not delivered, how many there were, and why the last attempt that failed did so.
    pub(super) fn final_count(&self) -> (u64, u64, String) {
        let state = self.state.lock();
        let why = state.last_failure.clone().unwrap_or_else(|| "the store did not answer in time".to_owned());
        (state.added - self.counts.delivered.load(Relaxed), state.added, why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_requests_make_way_and_are_counted() {
        let queue = Queue::new(Arc::default());
        let outcomes = [0, 1, 2, 3, 4, 5].map(|number| queue.add(vec![number; MOST_BYTES / 4].into()).is_ok());
        assert_eq!(outcomes, [true, true, true, true, false, false]);
        assert_eq!(Vec::from_iter(queue.state.lock().waiting.iter().map(|(_, body)| body[0])), [2, 3, 4, 5]);
        assert_eq!(queue.counts.given_up.load(Relaxed), 2);
    }
}
