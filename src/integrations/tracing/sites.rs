//! A [`Site`] for each `tracing` call site, made when that is registered and kept for good.
//!
//! # Protocol
//!
//! A hash table of lists that only grow, by CAS at the head. Two threads that race both add a node, which is harmless. A
//! newer node hides an older one for the same call site.

use std::fmt;
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use tracing_core::span::Attributes;
use tracing_core::{Field, Metadata};

use crate::site::{Key, Site, SiteKind};

struct Node {
    metadata: &'static Metadata<'static>,
    site: Site,
    next: *const Node,
}

const BITS: u32 = 12;
static BUCKETS: [AtomicPtr<Node>; 1 << BITS] = [const { AtomicPtr::new(null_mut()) }; 1 << BITS];

pub(super) const LOG_TARGET: &str = "log.target";
/// The `profiling` crate gives this name to the span of each `function_scope!`, and this field to `finish_frame!`.
const FUNCTION_SCOPE: &str = "function_scope";
const FRAME_MARK: &str = "tracy.frame_mark";

/// `tracing-log` has one call site for all the lines of a level, and gives their targets as a field.
#[inline]
pub(super) fn is_from_log(metadata: &Metadata) -> bool {
    metadata.name() == "log event" && metadata.fields().field(LOG_TARGET).is_some()
}

/// Allocates only for a call site that the layer has not been told of.
#[inline]
pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Site {
    let mut next = bucket_of(metadata).load(Acquire).cast_const();
    // SAFETY: nodes are never freed, nor changed once they are in a list.
    while let Some(node) = unsafe { next.as_ref() } {
        if ptr::eq(node.metadata, metadata) {
            return &node.site;
        }
        next = node.next;
    }
    add(metadata, name_of(metadata))
}

/// The site of a new span. One from `function_scope!` is named after its function, which only a span's message tells.
#[inline]
pub(super) fn of_span(attributes: &Attributes) -> &'static Site {
    #[cold]
    fn name_after_function(attributes: &Attributes, site: &'static Site) -> &'static Site {
        let mut function = None;
        attributes.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                function = Some(format!("{value:?}"));
            }
        });
        function
            .filter(|name| name != FUNCTION_SCOPE)
            .map_or(site, |name| add(attributes.metadata(), Some(name.leak())))
    }
    let site = of(attributes.metadata());
    if site.name == Some(FUNCTION_SCOPE) { name_after_function(attributes, site) } else { site }
}

fn is_frame(metadata: &Metadata) -> bool {
    metadata.is_event() && metadata.fields().field(FRAME_MARK).is_some()
}

/// `None` if each event brings its own.
fn name_of(metadata: &'static Metadata<'static>) -> Option<&'static str> {
    // An event's default name is "event file:line", which its schema shows anyway.
    let is_unnamed = metadata.is_event() && metadata.name().starts_with("event ");
    match is_unnamed {
        _ if is_from_log(metadata) => None,
        true if is_frame(metadata) => Some("frame"),
        true => Some(metadata.target()),
        false => Some(metadata.name()),
    }
}

#[inline]
fn bucket_of(metadata: &Metadata) -> &'static AtomicPtr<Node> {
    &BUCKETS[ptr::from_ref(metadata).addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)]
}

#[cold]
fn add(metadata: &'static Metadata<'static>, name: Option<&'static str>) -> &'static Site {
    let kind = if is_frame(metadata) { SiteKind::Frame } else { SiteKind::Integration };
    let level = metadata.is_event().then_some("level");
    let keys = level.into_iter().chain(metadata.fields().iter().map(|field| field.name())).map(Key::new);
    let place = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    let site = Site::new(kind, name, super::CATEGORY, place, keys.collect::<Vec<_>>().leak());
    let node = Box::into_raw(Box::new(Node { metadata, site, next: ptr::null() }));
    let _ = bucket_of(metadata).fetch_update(Release, Acquire, |first| {
        // SAFETY: nobody else sees the node until the exchange succeeds.
        unsafe { (*node).next = first };
        Some(node)
    });
    // SAFETY: it is never freed.
    unsafe { &(*node).site }
}
