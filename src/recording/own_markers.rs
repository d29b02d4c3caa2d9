//! The profiler's own markers, for triggers and panics.

use std::fmt;

use super::entry::record_event;
use super::entry::{Entry, Purpose};
use super::record::{HEAD, Record};
use crate::buffer::Counts;
use crate::buffer::wire::{kind, stack};
use crate::os::clock;
use crate::os::cpu::{self, Registers};
use crate::site::{Key, Site, SiteKind};
use crate::value::Value;

pub(super) const fn site(kind: SiteKind, name: &'static str, keys: &'static [Key]) -> Site {
    Site::new(kind, Some(name), "", (env!("CARGO_PKG_NAME"), 0), keys)
}

#[inline(never)]
pub(crate) fn record_trigger(reason: &str, here: &Registers) {
    static SITE: Site = site(SiteKind::Marker, "Trigger", &[Key::new("reason")]);
    record_event(&SITE, |entry, site| {
        let now = clock::now();
        let leaf = Registers { pc: here.pc - 1, ..*here };
        // The marker is written before the trigger is pulled, or the file could be saved without it.
        let written = write(entry, site, now, &[Value::Text(reason)], leaf, stack::OUR_LEAF);
        entry.session().trigger.pull(now, reason);
        written
    });
}

fn write(entry: &Entry, site: u32, time: u64, fields: &[Value], leaf: Registers, flags: u8) -> Option<()> {
    let mut record = Record::begin(entry, time, HEAD)?;
    record.values(fields)?;
    record.stack_from(leaf, flags)?;
    record.commit(kind::MARKER, site, None, Counts::Event)
}

/// Writes the marker of a panic or a crash. It does so even during a pause, and whatever the filters say.
pub(super) fn write_ending(site: &Site, fields: &[Value], leaf: Registers) {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep)
        && let Ok(site) = entry.session().site_index(site)
    {
        write(&entry, site, clock::now(), fields, leaf, 0);
    }
}

#[inline(never)]
pub(crate) fn record_panic(message: &str, location: Option<&dyn fmt::Display>) {
    static SITE: Site = site(SiteKind::Integration, "Panic", &[Key::new("message"), Key::new("location")]);
    let here = cpu::here();
    write_ending(
        &SITE,
        &[Value::Text(message), location.map_or(Value::None, Value::Display)],
        Registers { pc: here.pc - 1, ..here },
    );
}
