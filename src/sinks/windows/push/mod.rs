//! Sends each window to Pyroscope. The worker makes a [`request`] of each kind of profile in it, and a thread of its
//! own takes those from the [`queue`] and [delivers](delivery) them.

mod delivery;
mod queue;
mod request;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Outlet, report_failure};
use crate::net::thread::NetworkThread;
use crate::profile::summary::Summary;
use crate::sinks::{Source, complain};
use crate::{Config, Error};
use delivery::Store;
use queue::Queue;
use request::SeriesLabels;

/// For how long the end of a recording waits for the store.
const LAST_CHANCE: Duration = Duration::from_secs(3);
/// Some failures say something new each time, as that of an expired certificate says what time it is.
const MOST_REPORTS: usize = 10;

/// Dropping it gives up what has not been delivered by the deadline.
pub(super) struct Push {
    /// `start` takes these.
    prepared: Option<(Store, SeriesLabels)>,
    running: Option<(Arc<Queue>, NetworkThread)>,
    deadline: Instant,
}

impl Push {
    pub(super) fn prepare(config: &Config) -> Result<Option<Self>, Error> {
        let Some(store) = Store::prepare(config)? else { return Ok(None) };
        let labels = SeriesLabels::new(config).map_err(|reason| Error::InvalidConfig { reason })?;
        Ok(Some(Self { prepared: Some((store, labels)), running: None, deadline: Instant::now() }))
    }

    /// Returns the outlet that feeds it.
    pub(super) fn start(&mut self, source: &Arc<Source>) -> Option<Box<dyn Outlet>> {
        let (store, labels) = self.prepared.take()?;
        let queue = Arc::new(Queue::new(source.pushes.clone()));
        // The thread outlives the recording, and must not keep its buffer.
        let source_if_any = Arc::downgrade(source);
        let mut reported = 0;
        let report = move |text: &str| {
            if let Some(source) = source_if_any.upgrade().filter(|_| reported < MOST_REPORTS) {
                reported += usize::from(report_failure(&source, text));
            }
        };
        match NetworkThread::spawn("push", |sockets| Ok(store.deliver_all(sockets, queue.clone(), report))) {
            Ok(thread) => self.running = Some((queue.clone(), thread)),
            Err(error) => {
                report_failure(source, &format!("nothing is pushed: {error}"));
                return None;
            }
        }
        Some(Box::new(Feed { queue, labels }))
    }

    /// Says that the last window is in the queue.
    pub(super) fn close(&mut self) {
        self.running.iter().for_each(|(queue, _)| queue.close());
        self.deadline = Instant::now() + LAST_CHANCE;
    }
}

impl Drop for Push {
    fn drop(&mut self) {
        let Some((queue, thread)) = self.running.take() else { return };
        thread.end_by(self.deadline);
        let (undelivered, all, last_failure) = queue.final_count();
        if undelivered != 0 {
            complain(format_args!("{undelivered} of {all} profiles were not pushed: {last_failure}"));
        }
    }
}

struct Feed {
    queue: Arc<Queue>,
    labels: SeriesLabels,
}

impl Outlet for Feed {
    fn take(&mut self, window: &Summary) -> Result<(), String> {
        let mut outcome = Ok(());
        for body in request::bodies(window, &self.labels) {
            let queued = match body {
                Ok(body) => self.queue.add(body.into()),
                Err(error) => self.queue.add_lost(error.to_string()),
            };
            outcome = outcome.and(queued.map_err(|why| format!("a profile was not pushed: {why}")));
        }
        outcome
    }
}
