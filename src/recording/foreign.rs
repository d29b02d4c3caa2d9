//! Events that come from another crate's macros: those of `log` and `tracing`.

use super::entry::{Entry, Purpose, record_event};
use super::field_writer::FieldWriter;
use super::record::{HEAD, Record};
use super::session;
use crate::buffer::Counts;
use crate::buffer::wire::kind;
use crate::os::clock;
use crate::site::Site;

/// Records a marker with the values that `fill` gives, and returns whether it has.
#[inline]
pub(crate) fn marker_with(site: &Site, fill: impl FnOnce(&mut FieldWriter)) -> bool {
    record_event(site, |entry, site| write_marker(entry, site, fill)).is_some()
}

#[inline(always)]
fn write_marker(entry: &Entry, site: u32, fill: impl FnOnce(&mut FieldWriter)) -> Option<()> {
    let mut record = Record::begin(entry, clock::now(), HEAD)?;
    FieldWriter::fill(&mut record, fill)?;
    record.commit(kind::MARKER, site, None, Counts::Event)
}

/// Whether events of that category are being recorded, on any thread.
pub(crate) fn takes_category(category: &str) -> bool {
    let is_admitted = |entry: Entry| entry.session().categories.admits_category(category);
    session::is_on() && Entry::enter(Purpose::Upkeep).map_or(true, is_admitted)
}

/// Counts an event that an integration has dropped for lack of room.
#[cfg(feature = "tracing")]
#[cold]
pub(crate) fn count_dropped() {
    if let Ok(entry) = Entry::enter(Purpose::Event) {
        entry.session().pool.count(crate::buffer::layout::Word::DroppedBufferFull);
    }
}
