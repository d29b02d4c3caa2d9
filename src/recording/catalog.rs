//! Tells a recording of call sites and modules, each before its first use.
//!
//! # Protocol
//!
//! The blob is published first, and then the recording's id is stored with the site or module. Two threads that race
//! both publish, which wastes a few cells and is otherwise harmless.

use super::entry::{Entry, Purpose, Refusal};
use super::eviction::evict_for_cell;
use super::session::{self, Session};
use crate::buffer::cells::{Blob, blob};
use crate::buffer::wire::{self, MAX_SITE, kind};
use crate::site::{Site, SiteKind};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::thread::lease;

/// Added to the id in a site's state if that recording has the site's category switched off.
const SWITCHED_OFF: u32 = lease::NEVER_SET;

/// Why a site has no index in a recording.
pub(super) enum Unlisted {
    SwitchedOff,
    NoRoom,
}

impl Site {
    /// Returns the site's index in the recording `id`, if it has been published there.
    #[inline(always)]
    pub(crate) fn index_in(&self, id: u32) -> Option<u32> {
        self.head_in(id).map(|head| head >> 8)
    }

    /// The same index above a byte for the kind, as the quick ways store them: in a span's cell, or in the record of
    /// any other event.
    #[inline(always)]
    pub(crate) fn head_in(&self, id: u32) -> Option<u32> {
        let state = self.state.load(Acquire);
        (state as u32 == id).then_some((state >> 32) as u32)
    }
}

/// Whether an event from `site` would be recorded, so that its arguments are worth evaluating.
#[inline(always)]
pub fn is_wanted(site: &'static Site) -> bool {
    let active = session::active();
    active != 0 && (site.index_in(active).is_some() || is_wanted_slowly(site, active))
}

#[cold]
fn is_wanted_slowly(site: &'static Site, active: u32) -> bool {
    if site.index_in(active | SWITCHED_OFF).is_some() {
        return false;
    }
    match Entry::enter(Purpose::Event) {
        Ok(entry) => !matches!(entry.session().site_index(site), Err(Unlisted::SwitchedOff)),
        // An event that is going to be dropped must still be made, so that the loss is counted.
        Err(refusal) => !matches!(refusal, Refusal::Unwanted),
    }
}

impl Session {
    #[inline(always)]
    pub(super) fn site_index(&self, site: &Site) -> Result<u32, Unlisted> {
        site.index_in(self.id).map_or_else(|| self.publish_site(site), Ok)
    }

    /// Whether the filter lets the site through. The profiler's own sites and those of `Data` have no category, and
    /// always pass.
    pub(super) fn admits(&self, site: &Site) -> bool {
        site.category.is_empty() || self.categories.admits_category(site.category)
    }

    pub(super) fn publish(&self, kind: u8, index: u32, fill: impl Fn(&Blob) -> Option<()>) -> Option<()> {
        let publish = || self.pool.publish(kind, index, &fill);
        publish().or_else(|| evict_for_cell(self, true, publish))
    }

    #[cold]
    fn publish_site(&self, site: &Site) -> Result<u32, Unlisted> {
        let kind = if matches!(site.kind, SiteKind::Span) { blob::SPAN } else { kind::MARKER };
        let set = |id: u32, index: u32| site.state.store(wire::head(kind, index, id).rotate_left(32), Release);
        if site.index_in(self.id | SWITCHED_OFF).is_some() || !self.admits(site) {
            set(self.id | SWITCHED_OFF, 0);
            return Err(Unlisted::SwitchedOff);
        }
        let index = self.sites.fetch_update(Relaxed, Relaxed, |index| (index < MAX_SITE).then_some(index + 1));
        let index = index.map_err(|_| Unlisted::NoRoom)?;
        let published = self.publish(blob::SITE, index, |blob| {
            blob.bytes(&[site.kind as u8, site.name.is_none().into()])?;
            blob.bytes(&site.line.to_le_bytes())?;
            for text in [site.name.unwrap_or(""), site.category, site.file] {
                blob.text(text.as_bytes())?;
            }
            for key in site.keys {
                for text in [key.key, key.label, key.format, key.graph, key.color] {
                    blob.text(text.as_bytes())?;
                }
            }
            Some(())
        });
        published.ok_or(Unlisted::NoRoom)?;
        set(self.id, index);
        Ok(index)
    }
}
