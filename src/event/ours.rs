//! The profiler's own markers: triggers, panics and crashes.

use std::fmt;

use super::entry::{Entry, Purpose};
use super::marker::event;
use super::record::{HEAD, Record};
use super::session;
use super::{Key, Site, SiteKind, Value};
use crate::buffer::Counts;
use crate::buffer::wire::{kind, stack};
use crate::os::cpu::{self, Registers};
use crate::os::{self, clock};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

const fn site(kind: SiteKind, name: &'static str, keys: &'static [Key]) -> Site {
    Site::new(kind, Some(name), "", (env!("CARGO_PKG_NAME"), 0), keys)
}

/// Records a marker with a stack and, if [`Config::trigger_folder`](crate::Config::trigger_folder) is set, has the
/// seconds around it saved there in the background. It is safe anywhere, like any event.
///
/// ```
/// # let elapsed = std::time::Duration::ZERO;
/// if elapsed.as_millis() > 500 {
///     profiler::trigger("slow request");
/// }
/// ```
#[inline(always)]
pub fn trigger(reason: &str) {
    if session::is_on() {
        pull(reason, &cpu::here());
    }
}

#[inline(never)]
fn pull(reason: &str, here: &Registers) {
    static SITE: Site = site(SiteKind::Marker, "Trigger", &[Key::new("reason")]);
    event(&SITE, |entry, site| {
        let now = clock::now();
        let leaf = Registers { pc: here.pc - 1, ..*here };
        // First, or the file could be saved without it.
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

/// An ending is recorded even during a pause, and whatever the filters say.
fn write_ending(site: &Site, fields: &[Value], leaf: Registers) {
    if let Ok(entry) = Entry::enter(Purpose::Upkeep)
        && let Ok(site) = entry.session().site_index(site)
    {
        write(&entry, site, clock::now(), fields, leaf, 0);
    }
}

#[inline(never)]
pub(crate) fn record_panic(message: &str, location: Option<&dyn fmt::Display>) {
    static SITE: Site = site(SiteKind::Bridged, "Panic", &[Key::new("message"), Key::new("location")]);
    let here = cpu::here();
    write_ending(
        &SITE,
        &[Value::Text(message), location.map_or(Value::None, Value::Display)],
        Registers { pc: here.pc - 1, ..here },
    );
}

pub(crate) fn record_crash(signal: &str, at: Registers) {
    static SITE: Site = site(SiteKind::Marker, "Crash", &[Key::new("signal")]);
    write_ending(&SITE, &[Value::Text(signal)], at);
}

/// Hands one trigger at a time to the thread that saves them.
///
/// # Protocol
///
/// ```text
///       saver            an event: CAS           the same, having filled in time and reason
/// SHUT ───────▶ ARMED ─────────────────▶ TAKEN ────────────────────────────────────────────▶ PULLED
///                 ▲                                                                            │
///                 └──────────────────────── the saver, after the gap ──────────────────────────┘
/// ```
///
/// `ENDING` may be added in any state, and stays. The saver sleeps on `state`.
#[derive(Default)]
pub(crate) struct Trigger {
    state: AtomicU32,
    time: AtomicU64,
    reason: [AtomicU8; 32],
}

const ARMED: u32 = 1;
const TAKEN: u32 = 2;
const PULLED: u32 = 3;
const ENDING: u32 = 4;

impl Trigger {
    fn pull(&self, time: u64, reason: &str) {
        if self.state.load(Relaxed) == ARMED && self.state.compare_exchange(ARMED, TAKEN, Acquire, Relaxed).is_ok() {
            self.time.store(time, Relaxed);
            let padded = reason.bytes().chain(std::iter::repeat(b' '));
            self.reason.iter().zip(padded).for_each(|(to, byte)| to.store(byte, Relaxed));
            self.state.fetch_or(PULLED, Release);
            os::process::wake(&self.state);
        }
    }

    /// From `SHUT` or `PULLED`.
    pub(crate) fn arm(&self) {
        let _ = self.state.fetch_update(Release, Relaxed, |state| Some(state & ENDING | ARMED));
    }

    pub(crate) fn end(&self) {
        self.state.fetch_or(ENDING, Release);
        os::process::wake(&self.state);
    }

    /// Waits for a trigger, and returns its time and the start of its reason; `None` if the recording ends first.
    pub(crate) fn next(&self) -> Option<(u64, [u8; 32])> {
        loop {
            match self.state.load(Acquire) {
                state if state & PULLED == PULLED => {
                    return Some((self.time.load(Relaxed), self.reason.each_ref().map(|byte| byte.load(Relaxed))));
                }
                state if state & ENDING != 0 => return None,
                state => os::process::wait(&self.state, state, std::time::Duration::MAX),
            }
        }
    }

    /// After [`next`](Self::next): sleeps for `time`, or until the recording ends.
    pub(crate) fn rest(&self, time: std::time::Duration) {
        let start = os::clock::monotonic_ns();
        let left = || time.saturating_sub(std::time::Duration::from_nanos(os::clock::monotonic_ns() - start));
        while self.state.load(Acquire) == PULLED && !left().is_zero() {
            os::process::wait(&self.state, PULLED, left());
        }
    }
}
