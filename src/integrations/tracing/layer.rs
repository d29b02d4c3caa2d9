//! Turns the subscriber's calls into events.

use std::any::TypeId;
use std::error::Error;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::spans::Span;
use super::{TracingLayer, sites};
use crate::os::clock;
use crate::os::cpu::{self, Registers};
use crate::recording::field_writer::FieldWriter;
use crate::recording::links::{self, Links};
use crate::recording::{Interval, foreign, keyed_labels};
use crate::recording::{is_on, is_wanted, session};
use crate::site::SiteKind;
use crate::value::Value;

impl TracingLayer {
    #[inline(always)]
    fn stack<'a>(&self, metadata: &Metadata, here: &'a Registers) -> Option<Value<'a>> {
        // In `tracing`, the more severe level is the lesser.
        self.stacks_from.is_some_and(|least| *metadata.level() <= least).then_some(Value::Stack(here))
    }
}

/// Tells a thread's entered spans apart.
#[inline(always)]
fn label_key(id: &Id) -> u32 {
    (id.into_u64().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 | 1
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for TracingLayer {
    fn on_layer(&mut self, _: &mut S) {
        self.demand.note_attached();
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.demand.subscribe(dispatch);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.demand.is_idle::<S>().then_some(LevelFilter::OFF)
    }

    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        self.downcast::<S>(id)
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        !self.demand.catches_probe(metadata)
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        sites::of(metadata);
        Interest::always()
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if is_on() {
            let (metadata, here) = (event.metadata(), cpu::here());
            let site = sites::of(metadata);
            foreign::marker_with(site, |fields| {
                if matches!(site.kind, SiteKind::Frame) {
                    return;
                }
                if sites::is_from_log(metadata) {
                    event.record(&mut LogTarget(fields));
                }
                if metadata.is_event() {
                    fields.put(Value::Text(metadata.level().as_str()));
                }
                event.record(&mut Fields { fields, next: 0 });
                self.stack(metadata, &here).into_iter().for_each(|stack| fields.put(stack));
            });
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        let metadata = attributes.metadata();
        let Some(site) = is_on().then(|| sites::of_span(attributes)).filter(|site| is_wanted(site)) else { return };
        let Some(span) = self.spans.claim(id.into_u64()) else { return foreign::count_dropped() };
        /// The place must be freed if a field's `Debug` panics, as the span will then never close.
        struct Claim<'a>(&'a Span);
        impl Drop for Claim<'_> {
            fn drop(&mut self) {
                self.0.close();
            }
        }
        let (claim, here, mut own_id) = (Claim(span), cpu::here(), 0);
        let interval = Interval::new(site, true, |fields| {
            own_id = links::new_id(fields.entry().slot);
            let parent = match attributes.parent() {
                Some(parent) => self.spans.find(parent.into_u64()).map_or(0, Span::own_id),
                None if attributes.is_contextual() => fields.entry().enclosing_id(),
                None => 0,
            };
            fields.put_links(Links { id: own_id, parent, root: 0 });
            if !metadata.fields().is_empty() {
                attributes.record(&mut Fields { fields, next: 0 });
            }
            self.stack(metadata, &here).into_iter().for_each(|stack| fields.put(stack));
        });
        std::mem::forget(claim);
        span.fill(site, interval, own_id);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        if let Some(span) = self.spans.find(id.into_u64()) {
            span.interval().add(|fields| values.record(&mut Fields { fields, next: usize::MAX }));
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if !is_on() {
            return;
        }
        // A span from before the recording has no interval, but still labels stacks. Its place says where that label is.
        let span = self.spans.find(id.into_u64()).or_else(|| self.spans.claim_late(id.into_u64()));
        if let Some(site) = span.and_then(Span::site).or_else(|| context.metadata(id).map(sites::of)) {
            // The id lies in the `tracing::Span`, which may be in the frame of the function that owns it.
            let object = std::ptr::from_ref(id).addr() as u64;
            let label = keyed_labels::open_label(site, label_key(id), object, span.map_or(0, Span::own_id));
            if let Some((span, (label, root))) = span.zip(label) {
                span.label.store(label, Relaxed);
                span.enter_in(root);
            }
        }
    }

    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if !session::is_running() {
            return;
        }
        let (key, since) = (label_key(id), keyed_labels::close_label(label_key(id)));
        // A guard that is held across an `.await` may be dropped on another thread.
        if let Some(span) = self.spans.find(id.into_u64())
            && let Some(since) = since.or_else(|| keyed_labels::close_stray_label(key, span.label.load(Relaxed)))
        {
            span.add_entry(clock::now().saturating_sub(since));
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        if let Some(span) = self.spans.find(id.into_u64()) {
            span.close();
        }
    }
}

/// Names a line from `log` after its target.
struct LogTarget<'a, 'b, 'c>(&'a mut FieldWriter<'b, 'c>);

impl Visit for LogTarget<'_, '_, '_> {
    fn record_str(&mut self, field: &Field, text: &str) {
        if field.name() == sites::LOG_TARGET {
            self.0.put(Value::Name(text));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

/// A field that comes in its site's order needs no key.
struct Fields<'a, 'b, 'c> {
    fields: &'a mut FieldWriter<'b, 'c>,
    next: usize,
}

impl Fields<'_, '_, '_> {
    #[inline(always)]
    fn put(&mut self, field: &Field, value: Value) {
        if field.index() == self.next {
            self.next += 1;
        } else {
            self.fields.put(Value::Key(field.name()));
        }
        self.fields.put(value);
    }
}

macro_rules! typed {
    ($($method:ident($value:ident: $type:ty) => $converted:expr;)*) => {$(
        fn $method(&mut self, field: &Field, $value: $type) {
            self.put(field, $converted);
        }
    )*};
}

impl Visit for Fields<'_, '_, '_> {
    typed! {
        record_u64(number: u64) => Value::Unsigned(number);
        record_i64(number: i64) => Value::Signed(number);
        record_u128(number: u128) => Value::U128(&number);
        record_i128(number: i128) => Value::I128(&number);
        record_f64(number: f64) => Value::F64(number);
        record_bool(flag: bool) => Value::Bool(flag);
        record_str(text: &str) => Value::Text(text);
        record_error(error: &(dyn Error + 'static)) => Value::Display(&error);
        record_debug(value: &dyn fmt::Debug) => Value::Debug(value);
    }
}
