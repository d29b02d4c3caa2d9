//! The marker that a crash leaves.

use crate::buffer::layout::Word;
use crate::os::clock;
use crate::os::cpu::Registers;
use crate::recording::entry::{Entry, Purpose};
use crate::recording::own_markers::{site, write_ending};
use crate::site::{Key, Site, SiteKind};
use crate::sync::atomic::Ordering::Relaxed;
use crate::value::Value;

/// Records a `Crash` marker with the stack that begins `at`.
pub(crate) fn record_crash(signal: &str, at: Registers) {
    static SITE: Site = site(SiteKind::Marker, "Crash", &[Key::new("signal")]);
    write_ending(&SITE, &[Value::Text(signal)], at);
}

/// Takes back the `Crash` markers so far.
pub(crate) fn withdraw_crashes() {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep) {
        entry.session().pool.header(Word::CrashesWithdrawn).store(clock::now(), Relaxed);
    }
}
