//! Events that are written at once: markers and frames.

use crate::buffer::Counts;
use crate::buffer::wire::kind;
use crate::os::clock;
use crate::recording::entry::{in_main_lane, record_event};
use crate::recording::record::{HEAD, Record};
use crate::site::Site;
use crate::sync::MAIN_LANE;
use crate::value::Value;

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
    record_event(
        site,
        #[cfg_attr(not(unoptimized), inline(always))]
        |entry, site| {
            let mut record = Record::begin(entry, clock::now(), HEAD)?;
            record.values(values)?;
            record.commit(kind::MARKER, site, None, Counts::Event)
        },
    );
}
