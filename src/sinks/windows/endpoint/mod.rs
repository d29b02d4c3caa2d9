//! An endpoint with the paths and habits of Go's `net/http/pprof`.
//!
//! The [`service`] checks a request and turns it into a query by its [`routes`]. The worker gives the [`answers`]. The
//! service runs in the program's own router, or behind our [`listener`].
//!
//! # Protocol
//!
//! `WORKER` leads to the worker of the running recording. A service that is made while there is none sets `IS_MOUNTED`,
//! so that later recordings start theirs at once, and have totals from their beginning. Both change under `WORKER`'s
//! lock.

mod answers;
mod listener;
mod routes;
mod service;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub(super) use answers::{Answers, Query};
pub(super) use listener::Listener;
pub use service::PprofService;

use super::worker::Worker;
use crate::sync::ForkSafe;

static WORKER: ForkSafe<Weak<Worker>> = ForkSafe::new();
static IS_MOUNTED: AtomicBool = AtomicBool::new(false);

/// Has `worker` answer all services from now on.
pub(super) fn attach(worker: &Arc<Worker>) {
    let mut current = WORKER.get().lock();
    *current = Arc::downgrade(worker);
    if IS_MOUNTED.load(Relaxed) {
        worker.start();
    }
}

fn note_mounted_service() {
    let current = WORKER.get().lock();
    IS_MOUNTED.store(true, Relaxed);
    current.upgrade().inspect(|worker| worker.start());
}

/// Drops the query if no recording is running.
fn ask(query: Query) {
    let worker = WORKER.get().lock().upgrade();
    worker.inspect(|worker| worker.ask(query));
}

pub(super) fn reset_after_fork() {
    WORKER.abandon();
    answers::reset_after_fork();
}
