//! Tells `tracing` that the layer wants nothing while nothing records, so that no level is on for its sake.
//!
//! # Protocol
//!
//! `tracing` caches the highest level that any layer wants. Each change of the profiler's state, under the control lock,
//! stores `is_recording` and then has that cache rebuilt.
#![cfg_attr(not(engine), allow(dead_code, unused_imports, reason = "without the engine, the layer is always idle"))]

use std::any::TypeId;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use tracing_core::{Dispatch, LevelFilter, Metadata, callsite, dispatcher};
use tracing_subscriber::Registry;

#[cfg(engine)]
use crate::recording::foreign;
use crate::{State, Subscription};

/// The target of the line with which we find out whether `log` leads to the layer.
const PROBE: &str = "profiler::is_log_forwarded";

#[derive(Default)]
pub(super) struct Demand {
    is_recording: AtomicBool,
    /// Whether it hears of changes. Until it does, it cannot afford to turn a level off.
    is_subscribed: AtomicBool,
    subscription: Mutex<Option<Subscription>>,
    is_attached: AtomicBool,
    /// Whether it has been joined to another layer with `and_then`.
    is_paired: AtomicBool,
    /// Whether the maximum level of `log` is a copy of that of `tracing`, as `init` makes it.
    log_follows: AtomicBool,
    has_seen_probe: AtomicBool,
}

impl Demand {
    /// Whether the layer is to count as absent. `S` is the subscriber that it lies on.
    pub(super) fn is_idle<S: 'static>(&self) -> bool {
        // Right on the registry, `tracing-subscriber` takes the level of a pair's second layer for that of both.
        let speaks_for_another = self.is_paired.load(Relaxed) && TypeId::of::<S>() == TypeId::of::<Registry>();
        let will_hear_of_start = self.is_subscribed.load(Relaxed) || cfg!(not(engine));
        will_hear_of_start && !self.is_recording.load(Relaxed) && !speaks_for_another
    }

    pub(super) fn note_attached(&self) {
        self.is_attached.store(true, Relaxed);
    }

    /// Only `and_then` inspects a layer before it is attached to a subscriber.
    pub(super) fn note_inspected(&self) {
        if !self.is_attached.load(Relaxed) {
            self.is_paired.store(true, Relaxed);
        }
    }

    #[cfg(engine)]
    pub(super) fn subscribe(self: &Arc<Self>, dispatch: &Dispatch) {
        // A level that `log` has already is the program's own choice.
        self.log_follows.store(log::max_level() == log::LevelFilter::Off, Relaxed);
        let (demand, dispatch) = (Arc::downgrade(self), dispatch.downgrade());
        let subscription = Subscription::outermost(move |state| {
            if let Some((demand, dispatch)) = demand.upgrade().zip(dispatch.upgrade()) {
                let is_recording =
                    matches!(state, State::Started | State::Resumed) && foreign::takes_category(super::CATEGORY);
                demand.set(is_recording, &dispatch);
            }
        });
        *self.subscription.lock().unwrap_or_else(PoisonError::into_inner) = Some(subscription);
        self.is_recording.fetch_or(foreign::takes_category(super::CATEGORY), Relaxed);
        self.is_subscribed.store(true, Relaxed);
    }

    fn set(&self, is_recording: bool, dispatch: &Dispatch) {
        if self.is_recording.swap(is_recording, Relaxed) == is_recording {
            return;
        }
        // A lone subscriber is asked only if it is this thread's default.
        dispatcher::with_default(dispatch, || {
            let (before, was_forwarded) = (as_log(LevelFilter::current()), self.is_log_forwarded());
            callsite::rebuild_interest_cache();
            if log::max_level() != before {
                self.log_follows.store(false, Relaxed);
            }
            // Another logger may rely on the maximum level, and print whatever it gets.
            if self.log_follows.load(Relaxed) && (was_forwarded || self.is_log_forwarded()) {
                log::set_max_level(as_log(LevelFilter::current()));
            }
        });
    }

    /// Says no while `tracing` has all levels off.
    fn is_log_forwarded(&self) -> bool {
        log::logger().enabled(&log::Metadata::builder().level(log::Level::Error).target(PROBE).build());
        self.has_seen_probe.swap(false, Relaxed)
    }

    /// The layer must refuse the probe, since that resets the state that other layers' filters have set for it.
    #[inline]
    pub(super) fn catches_probe(&self, metadata: &Metadata) -> bool {
        let is_probe = metadata.target() == PROBE;
        if is_probe {
            self.has_seen_probe.store(true, Relaxed);
        }
        is_probe
    }
}

fn as_log(level: LevelFilter) -> log::LevelFilter {
    match level {
        LevelFilter::OFF => log::LevelFilter::Off,
        LevelFilter::ERROR => log::LevelFilter::Error,
        LevelFilter::WARN => log::LevelFilter::Warn,
        LevelFilter::INFO => log::LevelFilter::Info,
        LevelFilter::DEBUG => log::LevelFilter::Debug,
        LevelFilter::TRACE => log::LevelFilter::Trace,
    }
}
