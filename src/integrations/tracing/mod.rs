//! A layer for `tracing-subscriber`.

mod demand;
mod filtered;
#[cfg(engine)]
mod layer;
#[cfg(engine)]
mod sites;
#[cfg(engine)]
mod spans;

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use tracing_core::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Filter, Identity};
use tracing_subscriber::registry::LookupSpan;

#[cfg(engine)]
const CATEGORY: &str = "tracing";

/// Records `tracing` spans as intervals and labels, and events as markers, in the category `tracing`.
///
/// An interval runs from a span's creation to its close. An event is named after its target, unless it has a name.
/// While a recording runs, the layer takes every level. At other times it turns none on.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// let layer = profiler::TracingLayer::new().stacks_from(tracing::Level::WARN);
/// tracing_subscriber::registry().with(layer).init();
/// ```
pub struct TracingLayer {
    stacks_from: Option<Level>,
    #[cfg(engine)]
    spans: spans::Spans,
    demand: Arc<demand::Demand>,
}

impl TracingLayer {
    /// A layer that takes no stacks.
    pub fn new() -> Self {
        Self {
            stacks_from: None,
            #[cfg(engine)]
            spans: spans::Spans::new(),
            demand: Arc::default(),
        }
    }

    /// Takes a stack for each span and event of this level or a more severe one.
    #[must_use]
    pub fn stacks_from(mut self, level: Level) -> Self {
        self.stacks_from = Some(level);
        self
    }

    /// Records only what `filter` lets through. Unlike with [`Layer::with_filter`], the filter's levels are on only
    /// while a recording runs.
    pub fn with_filter<F, S>(self, filter: F) -> impl Layer<S>
    where
        F: Filter<S> + 'static,
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        filtered::WhileRecording { demand: self.demand.clone(), filtered: Layer::with_filter(self, filter) }
    }

    /// While it is idle, the layer answers as `None` does in a layer's place. Only then does `tracing-subscriber` let the
    /// other layers have their levels although this one wants none.
    fn downcast<S: Subscriber>(&self, id: TypeId) -> Option<*const ()> {
        static ABSENT: Option<Identity> = None;
        self.demand.note_inspected();
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the result points to a static of the type that `id` names.
        if self.demand.is_idle::<S>() { unsafe { Layer::<S>::downcast_raw(&ABSENT, id) } } else { None }
    }
}

#[cfg(not(engine))]
impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_layer(&mut self, _: &mut S) {
        self.demand.note_attached();
    }

    fn max_level_hint(&self) -> Option<tracing_core::LevelFilter> {
        self.demand.is_idle::<S>().then_some(tracing_core::LevelFilter::OFF)
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        self.downcast::<S>(id)
    }
}

impl Default for TracingLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for TracingLayer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("TracingLayer").field("stacks_from", &self.stacks_from).finish_non_exhaustive()
    }
}
