//! Events that are written at once: markers and frames.

use super::catalog::Unlisted;
use super::entry::{Entry, Purpose, in_main_lane};
use super::record::{HEAD, Record};
use super::{Site, Value};
use crate::buffer::Counts;
use crate::buffer::layout::Word;
use crate::buffer::wire::kind;
use crate::os::clock;
use crate::sync::MAIN_LANE;

/// Records a marker that has nothing but its name.
#[inline(never)]
pub fn bare_marker(site: &'static Site) {
    let written = in_main_lane(|slot, lease| {
        let site = site.index_in(lease)?;
        // SAFETY: the lane is held, and its lease is current.
        unsafe { slot.lanes[MAIN_LANE].cursor.push(kind::MARKER, site, clock::tsc(), None) }
    });
    if written.is_none() {
        marker(site, &[]);
    }
}

/// Records a marker.
#[inline(never)]
pub fn marker(site: &'static Site, values: &[Value]) {
    event(
        site,
        #[cfg_attr(not(unoptimized), inline(always))]
        |entry, site| {
            let mut record = Record::begin(entry, clock::now(), HEAD)?;
            record.values(values)?;
            record.commit(kind::MARKER, site, None, Counts::Event)
        },
    );
}

/// Enters a lane for a new event, has `write` write it, and counts what became of it.
#[cfg_attr(not(unoptimized), inline(always))]
pub(super) fn event<R>(site: &Site, write: impl FnOnce(&Entry, u32) -> Option<R>) -> Option<R> {
    let entry = Entry::enter(Purpose::Event).map_err(|refusal| refusal.count(|session| session.admits(site))).ok()?;
    #[cfg(all(unoptimized, not(portable)))]
    return entry.off_signal_stack(|| counted(&entry, site, write));
    #[cfg(any(not(unoptimized), portable))]
    counted(&entry, site, write)
}

#[cfg_attr(not(unoptimized), inline(always))]
fn counted<R>(entry: &Entry, site: &Site, write: impl FnOnce(&Entry, u32) -> Option<R>) -> Option<R> {
    let written = match entry.session().site_index(site) {
        Ok(site) => write(entry, site),
        Err(Unlisted::NoRoom) => None,
        Err(Unlisted::SwitchedOff) => return None,
    };
    if written.is_none() {
        entry.session().pool.count(Word::DroppedBufferFull);
    } else if entry.is_deferred() {
        entry.session().pool.count(Word::Deferred);
    }
    written
}
