//! A thread of ours that runs one future, and can be ended whatever a peer does.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::reactor::{Reactor, Sockets};
use crate::os::OUR_PREFIX;
use crate::os::thread::OurThread;

pub(crate) struct NetworkThread {
    deadline: oneshot::Sender<Instant>,
    thread: OurThread,
    _reactor: Reactor,
}

impl NetworkThread {
    /// Runs the future that `make` returns.
    pub(crate) fn spawn<F>(name: &str, make: impl FnOnce(Arc<Sockets>) -> io::Result<F>) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let reactor = Reactor::start()?;
        let work = make(reactor.sockets())?;
        let (deadline, told) = oneshot::channel();
        // The runtime is made and dropped on the new thread, as this one may be running the program's own.
        let thread = OurThread::spawn(name, move || {
            let mut builder = Builder::new_current_thread();
            builder.enable_time().max_blocking_threads(1).thread_name(format!("{OUR_PREFIX}dial"));
            // Only an I/O driver can make this fail.
            let Ok(runtime) = builder.thread_keep_alive(Duration::from_millis(100)).build() else { return };
            runtime.block_on(async {
                let work = tokio::spawn(work);
                if let Ok(deadline) = told.await {
                    let _ = tokio::time::timeout_at(Instant::into(deadline), work).await;
                }
            });
            // A look-up of a name cannot be cancelled, so it is left to finish by itself.
            runtime.shutdown_background();
        })?;
        Ok(Self { deadline, thread, _reactor: reactor })
    }

    /// Waits until the future has finished, but drops it at `deadline`.
    pub(crate) fn end_by(self, deadline: Instant) {
        let _ = self.deadline.send(deadline);
        self.thread.join();
    }
}
