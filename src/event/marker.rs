//! Events that are written at once: markers and frames.

use crate::buffer::Counts;
use crate::buffer::wire::kind;
use crate::os::clock;
use crate::recording::entry::{in_main_lane, record_event};
use crate::recording::plain::{Item, Plain};
use crate::recording::record::{HEAD, Record};
use crate::recording::shapes::{self, for_each_shape};
use crate::site::Site;
use crate::sync::MAIN_LANE;
use crate::value::Value;

/// Records a marker that has nothing but its name.
#[inline(never)]
pub fn bare_marker(site: &'static Site) {
    let written = in_main_lane(|slot, lease| {
        let head = site.head_in(lease)?;
        // SAFETY: the lane is held, and its lease is current.
        unsafe { slot.lanes[MAIN_LANE].cursor.push(head, clock::tsc(), None) }
    });
    if written.is_none() {
        marker(site, &[]);
    }
}

/// Records a marker whose items are likely to be plain. There is at least one.
#[inline(always)]
pub fn plain_marker(site: &'static Site, items: &[Item]) {
    static WRITERS: [unsafe fn(&'static Site, &[Item]); shapes::COUNT] = for_each_shape!(write_plain);
    // SAFETY: this is the copy for their shape.
    unsafe { WRITERS[shapes::of(items)](site, items) }
}

/// # Safety
/// `SHAPE` must be that of the items.
unsafe fn write_plain<const SHAPE: usize>(site: &'static Site, items: &[Item]) {
    // SAFETY: the caller vouches for the shape.
    let items = unsafe { shapes::all::<SHAPE>(items) };
    let written = in_main_lane(|slot, lease| {
        let (head, cursor) = (site.head_in(lease)?, &slot.lanes[MAIN_LANE].cursor);
        // SAFETY: as above. The lane is held, and its lease is current.
        unsafe {
            let items = Plain::<SHAPE>::with_shape(items)?;
            cursor.push_with_items(head, (clock::tsc(), None), items.max_len(), |room| items.encode(room))
        }
    });
    if written.is_none() {
        write_items_slowly(site, items);
    }
}

#[inline(never)]
fn write_items_slowly(site: &'static Site, items: &[Item]) {
    write_slowly(site, |record| items.iter().try_for_each(|&item| record.put(item)));
}

/// Records any marker.
#[inline(never)]
pub fn marker(site: &'static Site, values: &[Value]) {
    write_slowly(site, |record| record.values(values));
}

#[cfg_attr(not(unoptimized), inline(always))]
fn write_slowly(site: &Site, fill: impl FnOnce(&mut Record) -> Option<()>) {
    record_event(
        site,
        #[cfg_attr(not(unoptimized), inline(always))]
        |entry, site| {
            let mut record = Record::begin(entry, clock::now(), HEAD)?;
            fill(&mut record)?;
            record.commit(kind::MARKER, site, None, Counts::Event)
        },
    );
}
