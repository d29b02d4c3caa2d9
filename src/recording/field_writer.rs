//! Takes an event's values one at a time, for callers that cannot hold them all at once.

use super::record::Record;
use crate::buffer::wire::tag;
use crate::os::clock;
use crate::value::Value;

pub(crate) struct FieldWriter<'a, 'b> {
    pub(super) record: &'a mut Record<'b>,
    pub(super) has_room: bool,
}

impl<'b> FieldWriter<'_, 'b> {
    /// Has `fill` add its values to `record`. Returns `None` if any of them did not fit.
    #[inline(always)]
    pub(super) fn fill(record: &mut Record<'b>, fill: impl FnOnce(&mut FieldWriter)) -> Option<()> {
        let mut fields = FieldWriter { record, has_room: true };
        fill(&mut fields);
        if fields.has_room { Some(()) } else { None }
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, value: Value) {
        self.has_room = self.has_room && self.record.values(&[value]).is_some();
    }

    /// Says that the stack which follows is from this thread and moment, wherever the record is written.
    pub(crate) fn put_origin(&mut self) {
        let mut origin = [0; 12];
        origin[..4].copy_from_slice(&self.record.entry.slot.tid().to_le_bytes());
        origin[4..].copy_from_slice(&clock::now().to_le_bytes());
        self.has_room &= self.record.item(tag::ORIGIN, &origin).is_some();
    }
}
