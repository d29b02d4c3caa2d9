//! A [`Site`] for each `tracing` call site, made when that is registered and kept for good.
//!
//! # Protocol
//!
//! A hash table of lists that only grow, by CAS at the head. Two threads that race both add a node, which is harmless.

use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use tracing_core::Metadata;

use crate::site::{Key, Site, SiteKind};

struct Node {
    metadata: &'static Metadata<'static>,
    site: Site,
    next: *const Node,
}

const BITS: u32 = 12;
static BUCKETS: [AtomicPtr<Node>; 1 << BITS] = [const { AtomicPtr::new(null_mut()) }; 1 << BITS];

pub(super) const LOG_TARGET: &str = "log.target";

/// `tracing-log` has one call site for all the lines of a level, and gives their targets as a field.
#[inline]
pub(super) fn is_from_log(metadata: &Metadata) -> bool {
    metadata.name() == "log event" && metadata.fields().field(LOG_TARGET).is_some()
}

/// Allocates only for a call site that the layer has not been told of.
#[inline]
pub(super) fn of(metadata: &'static Metadata<'static>) -> &'static Site {
    let bucket = &BUCKETS[ptr::from_ref(metadata).addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)];
    let mut next = bucket.load(Acquire).cast_const();
    // SAFETY: nodes are never freed, nor changed once they are in a list.
    while let Some(node) = unsafe { next.as_ref() } {
        if ptr::eq(node.metadata, metadata) {
            return &node.site;
        }
        next = node.next;
    }
    add(bucket, metadata)
}

#[cold]
fn add(bucket: &AtomicPtr<Node>, metadata: &'static Metadata<'static>) -> &'static Site {
    // An event's default name is "event file:line", which its schema shows anyway.
    let is_unnamed = metadata.is_event() && metadata.name().starts_with("event ");
    let name = if is_unnamed { metadata.target() } else { metadata.name() };
    let name = (!is_from_log(metadata)).then_some(name);
    let level = metadata.is_event().then_some("level");
    let keys = level.into_iter().chain(metadata.fields().iter().map(|field| field.name())).map(Key::new);
    let place = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    let site = Site::new(SiteKind::Integration, name, super::CATEGORY, place, keys.collect::<Vec<_>>().leak());
    let node = Box::into_raw(Box::new(Node { metadata, site, next: ptr::null() }));
    let _ = bucket.fetch_update(Release, Acquire, |first| {
        // SAFETY: nobody else sees the node until the exchange succeeds.
        unsafe { (*node).next = first };
        Some(node)
    });
    // SAFETY: it is never freed.
    unsafe { &(*node).site }
}
