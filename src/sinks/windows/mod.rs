//! The sink for a recording that is left on. It sums the recording up as it goes, and hands each *window* of that to a
//! [`folder`] and to a store ([`push`]). It also answers the requests of the [`endpoint`].
//!
//! # Protocol
//!
//! One thread ([`worker`]) does all the reading, and owns the symbols and the sums. Others reach it only through its
//! inbox. The push and the endpoint each have a thread for their sockets, and pass it only bytes and queries, so no
//! peer can hold it up.
//!
//! A router may mount the endpoint at any time. So with the feature `serve`, every recording has this sink, and the
//! worker starts when it is first needed.

#[cfg(feature = "serve")]
pub(crate) mod endpoint;
pub(crate) mod folder;
#[cfg(feature = "push")]
mod push;
mod series;
mod settings;
mod worker;

use std::io::{self, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Sink, Source, complain};
use crate::profile::summary::Summary;
use crate::{Config, Error};
use worker::Worker;

/// A place that each window goes to.
trait Outlet: Send {
    /// The error is a whole sentence. It must not vary much, as each different one is kept as a warning.
    fn take(&mut self, window: &Summary) -> Result<(), String>;
}

pub(super) struct Windows {
    /// The worker takes them when it starts.
    outlets: Vec<Box<dyn Outlet>>,
    worker: Option<Arc<Worker>>,
    #[cfg(feature = "push")]
    push: Option<push::Push>,
    #[cfg(feature = "serve")]
    listener: Option<endpoint::Listener>,
}

impl Sink for Windows {
    fn prepare(config: &Config, time: &str) -> Result<Option<Self>, Error> {
        if !config.has_windows() && !cfg!(feature = "serve") {
            return Ok(None);
        }
        let folder = folder::Folder::prepare(config, time)?;
        Ok(Some(Self {
            outlets: Vec::from_iter(folder.map(|folder| Box::new(folder) as _)),
            worker: None,
            #[cfg(feature = "push")]
            push: push::Push::prepare(config)?,
            #[cfg(feature = "serve")]
            listener: endpoint::Listener::prepare(config)?,
        }))
    }

    fn start(&mut self, source: &Arc<Source>, config: &Config) {
        #[cfg(feature = "push")]
        if let Some(push) = &mut self.push {
            self.outlets.extend(push.start(source));
        }
        let worker = Arc::new(Worker::new(source.clone(), config.window, std::mem::take(&mut self.outlets)));
        if config.has_windows() {
            worker.start();
        }
        #[cfg(feature = "serve")]
        {
            endpoint::attach(&worker);
            self.listener.iter_mut().for_each(|listener| listener.start(source));
        }
        self.worker = Some(worker);
    }

    /// The worker hands the last window over before it ends. The push has until the sink is dropped to send that, so
    /// that it does not hold up the output.
    fn stop(&mut self) {
        if let Some(worker) = self.worker.take() {
            worker.end();
        }
        #[cfg(feature = "serve")]
        drop(self.listener.take());
        #[cfg(feature = "push")]
        self.push.iter_mut().for_each(push::Push::close);
    }

    fn end_threads(&mut self) {
        self.stop();
        #[cfg(feature = "push")]
        drop(self.push.take());
    }

    fn reset_after_fork() {
        #[cfg(feature = "serve")]
        endpoint::reset_after_fork();
    }
}

/// Nobody asks a service for its status, so a failure goes to stderr too, once. Returns whether it is new.
fn report_failure(source: &Source, text: &str) -> bool {
    let is_new = source.warn_if_new(text);
    if is_new {
        complain(text);
    }
    is_new
}

/// What `write` gives, compressed into `out`.
fn gzip<W: Write>(out: W, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<W> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    write(&mut gzip)?;
    gzip.finish()
}
