//! What happens in a forked child: it forgets its parent's recording and, if forks are followed, starts its own.
//!
//! Another thread may have held any lock at the fork, the allocator's too. So unless forks are followed, the handler
//! only stores to atomics, and detaches a recording file if there is one.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{callbacks, recorder, status, threads};
use crate::recording::session;
use crate::sinks::ancestors::{self, Ancestor};
use crate::sinks::{self, Source, complain, paths};
use crate::sync::ForkSafe;
use crate::{Config, os};

/// What a followed child gets from its parent.
struct Inheritance {
    config: Config,
    ancestors: Vec<Ancestor>,
}

static IS_FOLLOWING: AtomicBool = AtomicBool::new(false);
static FOR_CHILDREN: ForkSafe<Option<Inheritance>> = ForkSafe::new();

pub(super) fn watch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| os::process::after_fork_in_child(in_child));
}

/// Has each later child start a recording with these settings.
pub(super) fn follow(config: &Config, source: &Source) {
    let mut config = config.clone();
    for path in [&mut config.output, &mut config.recording_file].into_iter().flatten() {
        *path = paths::per_process(path);
    }
    // The parent has the port, and has checked the signals.
    (config.listen, config.start_signal, config.save_signal) = (None, None, None);
    let ancestors = ancestors::for_children(source);
    *FOR_CHILDREN.get().lock() = Some(Inheritance { config, ancestors });
    IS_FOLLOWING.store(true, Relaxed);
}

pub(super) fn stop_following() {
    IS_FOLLOWING.store(false, Relaxed);
}

extern "C" fn in_child() {
    session::abandon();
    recorder::reset_after_fork();
    threads::REGISTRY.abandon();
    status::STATUS.abandon();
    callbacks::CALLBACKS.abandon_if_locked();
    sinks::reset_after_fork();
    FOR_CHILDREN.abandon_if_locked();
    if IS_FOLLOWING.swap(false, Relaxed) {
        start_in_child();
    }
}

fn start_in_child() {
    let Some(Inheritance { config, ancestors }) = FOR_CHILDREN.get().lock().take() else { return };
    ancestors::inherit(ancestors);
    if let Err(error) = recorder::start_beside_others(config) {
        complain(format_args!("not recording a forked child: {error}"));
    }
}
