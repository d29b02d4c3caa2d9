//! `Crash` markers of faults that the program has outlived. They are no events: not shown, and not counted.

use super::Profile;
use super::records::Record;
use crate::buffer::layout::Word;
use crate::buffer::wire::kind;

impl Profile {
    #[inline]
    pub(crate) fn is_withdrawn(&self, record: &Record) -> bool {
        let is_crash = |site: &super::catalog::Site| site.name_if_profilers() == Some("Crash");
        record.time < self.contents.header(Word::CrashesWithdrawn)
            && record.kind == kind::MARKER
            && self.catalog.sites.get(&record.site).is_some_and(is_crash)
    }
}
