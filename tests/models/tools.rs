//! Small recordings, and what `control` does with one.

use std::sync::Arc;

use crate::buffer::Pool;
use crate::buffer::copy::Contents;
use crate::buffer::layout::Geometry;
use crate::buffer::wire::{Reader, kind};
use crate::os::memory::Mapping;
use crate::os::{barrier, clock};
use crate::profile::Profile;
use crate::profile::records::{Chunk, Items};
use crate::recording::Filter;
use crate::recording::plain::Item;
use crate::recording::session::{Closed, Open, Session, Takes};
use crate::site::{Key, Site, SiteKind};
use crate::value::Value;

const KEYS: &[Key] = &[Key::new("")];
pub static BARE: Site = Site::new(SiteKind::Marker, Some("b"), "", ("", 0), &[]);
pub static NUMBERED: Site = Site::new(SiteKind::Marker, Some("n"), "", ("", 0), KEYS);
pub static SPAN: Site = Site::new(SiteKind::Span, Some("s"), "", ("", 0), KEYS);
pub static OTHER_SPAN: Site = Site::new(SiteKind::Span, Some("o"), "", ("", 0), KEYS);

pub fn pool(block_size: usize, blocks: usize) -> Pool {
    let geometry = Geometry { block_size, blocks };
    Pool::new(Mapping::recording(geometry.len()), geometry)
}

pub fn start(pool: Pool) -> Open {
    let open = start_with_fences(pool);
    open.session().drop_fences(barrier::prepare);
    open
}

pub fn start_with_fences(pool: Pool) -> Open {
    let all = Filter::default;
    let open = Session::new(pool, 1, all(), all()).open();
    open.set(Takes::Everything);
    open
}

pub fn snapshot(session: &Arc<Session>) -> Profile {
    let until = clock::now();
    checked(Profile::new(Contents::of(&session.pool).unwrap(), Some(until)).unwrap())
}

/// Also returns the session, unless it is deserted and has been unmapped.
pub fn stop(open: Open) -> (Profile, Option<Closed>) {
    let mut closed = open.close();
    let profile = checked(Profile::new(Contents::of(&closed.session().pool).unwrap(), None).unwrap());
    (profile, (!closed.has_no_writers()).then_some(closed))
}

fn checked(profile: Profile) -> Profile {
    assert_eq!(profile.stats().damaged_chunks(), 0);
    profile
}

pub fn numbered(number: u64) {
    crate::event::plain_marker(&NUMBERED, &[Item::of(&Value::Unsigned(number))]);
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub name: String,
    pub numbers: [u64; 2],
    pub tid: u32,
    pub is_open: bool,
}

/// All that a profile shows, sorted.
pub fn events(profile: &Profile) -> Vec<Event> {
    let (index, catalog) = (profile.index(), &profile.catalog);
    let event = |site: u32, items: Items, tid: u32, is_open: bool| Event {
        name: catalog.sites[&site].name.clone().unwrap(),
        numbers: items.numbers(),
        tid,
        is_open,
    };
    let mut events = Vec::new();
    for chunk in profile.contents.chunks().map(|bytes| Chunk::open(bytes).unwrap()) {
        let tid = chunk.thread.tid;
        let shown = chunk.filter(|record| record.kind != kind::NOTE && index.holds(record, profile.clock()));
        events.extend(shown.map(|record| event(record.site, record.items, tid, false)));
    }
    for span in index.open_spans.iter().map(|&number| &catalog.open_spans[number]) {
        events.push(event(span.index, Items(Reader(&span.bytes)), index.threads.get(span.thread).unwrap().tid, true));
    }
    events.sort();
    events
}

/// The numbers of the [`numbered`] markers.
pub fn numbers(profile: &Profile) -> Vec<u64> {
    events(profile).iter().filter(|event| event.name == "n").map(|event| event.numbers[0]).collect()
}
