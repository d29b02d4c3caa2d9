//! A thread of ours that runs one future, and can be ended whatever a peer does.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::os::OUR_PREFIX;
use crate::os::thread::OurThread;

pub(crate) struct NetworkThread {
    deadline: oneshot::Sender<Instant>,
    thread: OurThread,
}

impl NetworkThread {
    pub(crate) fn spawn(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<Self> {
        let ((deadline, told), (report, outcome)) = (oneshot::channel(), mpsc::channel());
        // The runtime is made and dropped on the new thread, as this one may be running the program's own.
        let thread = OurThread::spawn(name, move || {
            let mut builder = Builder::new_current_thread();
            builder.enable_io().enable_time().max_blocking_threads(1).thread_name(format!("{OUR_PREFIX}dns"));
            let runtime = match builder.thread_keep_alive(Duration::from_millis(100)).build() {
                Ok(runtime) => runtime,
                Err(error) => return drop(report.send(Err(error))),
            };
            let _ = report.send(Ok(()));
            runtime.block_on(async {
                let work = tokio::spawn(work);
                if let Ok(deadline) = told.await {
                    let _ = tokio::time::timeout_at(Instant::into(deadline), work).await;
                }
            });
            // A look-up of a name cannot be cancelled, so it is left to finish by itself.
            runtime.shutdown_background();
        })?;
        match outcome.recv().map_err(io::Error::other).flatten() {
            Ok(()) => Ok(Self { deadline, thread }),
            Err(error) => {
                thread.join();
                Err(error)
            }
        }
    }

    /// Waits until the future has finished, but drops it at `deadline`.
    pub(crate) fn end_by(self, deadline: Instant) {
        let _ = self.deadline.send(deadline);
        self.thread.join();
    }
}
