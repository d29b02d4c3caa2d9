//! The layer behind a filter. `Filtered` asks only the filter which levels are wanted, so this goes around it.

use std::any::TypeId;
use std::sync::Arc;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use super::demand::Demand;

pub(super) struct WhileRecording<L> {
    pub(super) filtered: L,
    /// That of the layer inside.
    pub(super) demand: Arc<Demand>,
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        fn $method(&self, $($argument: $type),*) $(-> $result)? {
            self.filtered.$method($($argument),*)
        }
    )*};
}

impl<S: Subscriber, L: Layer<S>> Layer<S> for WhileRecording<L> {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        if self.demand.is_idle::<S>() { Some(LevelFilter::OFF) } else { self.filtered.max_level_hint() }
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        !self.demand.catches_probe(metadata) && self.filtered.enabled(metadata, context)
    }

    fn on_layer(&mut self, subscriber: &mut S) {
        self.filtered.on_layer(subscriber);
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        self.demand.note_inspected();
        // SAFETY: the caller's contract is the same, and the result points into `self`.
        unsafe { self.filtered.downcast_raw(id) }
    }

    pass_on! {
        on_register_dispatch(dispatch: &Dispatch);
        register_callsite(metadata: &'static Metadata<'static>) -> Interest;
        event_enabled(event: &Event<'_>, context: Context<'_, S>) -> bool;
        on_event(event: &Event<'_>, context: Context<'_, S>);
        on_new_span(attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>);
        on_record(id: &Id, values: &Record<'_>, context: Context<'_, S>);
        on_follows_from(id: &Id, follows: &Id, context: Context<'_, S>);
        on_enter(id: &Id, context: Context<'_, S>);
        on_exit(id: &Id, context: Context<'_, S>);
        on_close(id: Id, context: Context<'_, S>);
        on_id_change(old: &Id, new: &Id, context: Context<'_, S>);
    }
}
