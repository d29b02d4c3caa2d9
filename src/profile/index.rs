//! One pass over a recording: which chunks are whole, whose they are, what time they cover, and the counts.
//!
//! A profile holds every record of one stretch of time. Records from before it may have survived in some chunk, but
//! their neighbours have not, so showing them would mislead: they count as overwritten.
//!
//! The counts need no memory. So they can be had even when the budget refuses all the lists.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::graphs::GraphNames;
use super::records::{Chunk, Item, Items, Record};
use super::task_records::Unfinished;
use super::threads::{SHORT_THREADS, Threads};
use super::{Clock, Ns, Profile, Stats};
use crate::buffer::budget::Budget;
use crate::buffer::copy::Contents;
use crate::buffer::layout::Word;
use crate::buffer::wire::{Identity, Reader, kind, note, site};

/// Four months of a hundred million events a second. A few of them add up to a number that JSON still holds.
const MAX_COUNT: u64 = 1 << 50;

/// The thread, site and beginning of each of the catalog's open spans whose end has not been seen.
type OpenSpans = FxHashMap<(u32, u32, u64), ()>;

/// A chunk that makes sense.
#[derive(Clone, Copy, Default)]
pub(crate) struct ChunkEntry {
    /// The serial number of the thread that wrote it.
    pub(crate) writer: u32,
    /// Its place among the recording's chunks.
    pub(crate) number: u32,
    /// Whether it has markers in the profile for its writer's own track.
    pub(crate) has_own_markers: bool,
    /// Whether it has records that belong anywhere else.
    pub(crate) is_mixed: bool,
    /// Whether it has records that are not in the profile.
    pub(crate) has_records_outside: bool,
    pub(crate) has_stacks: bool,
    /// Whether it has polls or suspensions that reach into the profile.
    pub(crate) has_task_notes: bool,
}

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) stats: Stats,
    pub(crate) threads: Threads,
    /// By writer, and then in the order of their opening.
    pub(crate) chunks: Vec<ChunkEntry>,
    /// Of the catalog's, those that had not ended.
    pub(crate) open_spans: Vec<usize>,
    /// The polls and suspensions that had not ended. The polls come first, by their threads.
    pub(super) unfinished_tasks: Vec<Unfinished>,
    /// Of the catalog's waits, those that began before the stretch of time.
    pub(crate) earlier_waits: Vec<usize>,
    pub(crate) pauses: Vec<(Ns, Ns)>,
    pub(crate) graphs: GraphNames,
    /// The stretch of time.
    pub(crate) start: Ns,
    pub(crate) end: Ns,
    /// That stretch, widened to take in each time that an `at:` names.
    pub(crate) shown: (Ns, Ns),
    /// The first time that anything names.
    pub(crate) earliest: Ns,
    /// A record is in the profile if it is later than this,
    pub(crate) after: Ns,
    /// and had begun by this tick.
    pub(crate) until: u64,
}

#[derive(Default)]
struct FoundItems {
    is_about_another_thread: bool,
    has_stack: bool,
}

impl Record<'_> {
    /// When a span began; for other records, their time.
    #[inline]
    pub(crate) fn began(&self) -> u64 {
        if self.kind != kind::SPAN || self.duration != 0 {
            return self.time.wrapping_sub(self.duration.into());
        }
        { self.items }
            .find_map(|item| if let Item::Began(time) = item { Some(time) } else { None })
            .unwrap_or(self.time)
    }
}

impl Index {
    #[inline]
    pub(crate) fn holds(&self, record: &Record, clock: Clock) -> bool {
        clock.ns(record.time) > self.after && (record.time <= self.until || record.began() <= self.until)
    }

    /// If `budget` runs out, the result is of no use.
    pub(super) fn build(profile: &Profile, budget: &Budget) -> Self {
        let mut whole = Vec::new();
        let mut index = Self::survey(profile, |opened, number| budget.push(&mut whole, (opened, number)));
        whole.sort_unstable();
        index.graphs = GraphNames::new(&profile.catalog, budget);
        let mut open = OpenSpans::default();
        for span in &profile.catalog.open_spans {
            if budget.reserve_entry(&mut open).is_ok() {
                open.insert((span.thread, span.index, span.stamp), ());
            }
        }
        for (_, number) in whole.into_iter().take_while(|_| !budget.is_exhausted()) {
            index.add_chunk(profile, number, &mut open, budget);
        }
        index.add_open_spans(profile, &open, budget);
        index.add_unfinished_tasks(profile, budget);
        index.add_earlier_waits(profile, budget);
        index.graphs.add_earlier(profile, index.start, budget);
        index.finish(profile, budget)
    }

    /// Only the counts. A span that ended while a snapshot was being copied may be counted twice.
    pub(super) fn count(profile: &Profile) -> Self {
        let (mut index, budget) = (Self::survey(profile, |_, _| ()), &Budget::exhausted());
        for (number, bytes) in profile.contents.chunks().enumerate() {
            if check(profile, bytes).is_some() {
                index.add_chunk(profile, number, &mut OpenSpans::default(), budget);
            }
        }
        index.stats.kept += profile.catalog.open_spans.iter().filter(|span| span.stamp <= index.until).count() as u64;
        index.finish(profile, budget)
    }

    /// Finds the stretch of time. `on_whole_chunk` is told when each chunk that makes sense was opened, and its number.
    fn survey(profile: &Profile, mut on_whole_chunk: impl FnMut(u64, usize)) -> Self {
        let (contents, clock) = (&profile.contents, profile.clock());
        let header = |word| contents.header(word);
        let mut index = Self { until: profile.until.unwrap_or(u64::MAX), ..Self::default() };
        index.stats = counts(contents);

        let marks =
            [profile.until.unwrap_or(0), header(Word::StopTicks), header(Word::Heartbeat), header(Word::PauseTicks)];
        let live = || profile.catalog.live_allocations.iter().map(|allocation| allocation.stamp);
        index.stats.kept += live().filter(|&stamp| stamp <= index.until).count() as u64;
        let marks = marks.into_iter().chain(profile.catalog.open_spans.iter().map(|span| span.stamp)).chain(live());
        let mut last = marks.filter(|ticks| *ticks != 0).map(|ticks| clock.ns(ticks)).fold(0, Ns::max);
        for (number, bytes) in contents.chunks().enumerate() {
            match check(profile, bytes) {
                Some((opened, latest)) => {
                    on_whole_chunk(opened, number);
                    last = last.max(latest);
                }
                None => index.stats.damaged += 1,
            }
        }
        index.end = profile.until.map_or(last, |until| clock.ns(until).clamp(0, last));
        let mut by_room = (contents.horizon != 0).then(|| clock.ns(contents.horizon));
        // What was overwritten cannot be newer than all that is left, and believing it would hide every chunk.
        index.stats.damaged += u64::from(by_room.take_if(|time| *time > last && profile.until.is_none()).is_some());
        let by_age = Ns::try_from(header(Word::MaxAgeNs)).ok().filter(|age| *age != 0).map(|age| index.end - age);
        // A piece goes back to the one before it, whatever the age.
        let by_age = by_age.filter(|_| profile.follows.is_none());
        index.after = by_room.max(by_age).max(profile.from).unwrap_or(Ns::MIN);
        index.start = index.after.clamp(0, index.end);
        index.shown = (index.start, index.end);
        index
    }

    fn finish(mut self, profile: &Profile, budget: &Budget) -> Self {
        let pause_ticks = profile.contents.header(Word::PauseTicks);
        let paused = profile.clock().ns(pause_ticks).max(0);
        if pause_ticks != 0 && paused <= self.end {
            budget.push(&mut self.pauses, (paused, self.end));
        }
        self.threads.finish();
        budget.sort_by_key(&mut self.chunks, |chunk| chunk.writer);
        self.pauses.sort_unstable();
        self.pauses.dedup_by_key(|pause| pause.0);
        self.shown = (self.shown.0.min(self.start), self.shown.1.max(self.end));
        self.stats.time_held = Duration::from_nanos((self.end - self.start) as u64);
        self
    }

    /// If the clock has stepped, a record may lie before the start or after the end.
    #[inline]
    fn show(&mut self, time: Ns) {
        self.end = self.end.max(time);
        self.shown.0 = self.shown.0.min(time);
    }

    /// The chunks that a thread wrote, in the order of their opening.
    pub(crate) fn chunks_of(&self, writer: u32) -> &[ChunkEntry] {
        let rest = &self.chunks[self.chunks.partition_point(|chunk| chunk.writer < writer)..];
        &rest[..rest.partition_point(|chunk| chunk.writer == writer)]
    }

    fn add_chunk(&mut self, profile: &Profile, number: usize, open: &mut OpenSpans, budget: &Budget) {
        let Some(chunk) = Chunk::open(profile.contents.chunk(number)) else { return };
        let (writer, opened, clock) = (chunk.thread, chunk.time, profile.clock());
        let mut entry = ChunkEntry { writer: writer.serial, number: number as u32, ..ChunkEntry::default() };
        let (mut is_involved, mut sites) = (false, profile.catalog.site_finder());
        for record in chunk {
            if profile.is_withdrawn(&record) {
                entry.has_records_outside = true;
                continue;
            }
            if record.kind == kind::SPAN && !open.is_empty() {
                let opener = record.items.opener().map_or(writer.serial, |(serial, _)| serial);
                open.remove(&(opener, record.site, record.began()));
            }
            let is_sample = record.kind == kind::NOTE && matches!(record.site, note::RUNNING | note::SLICE);
            let is_held = self.holds(&record, clock);
            let is_past = u64::from(!is_held && record.time <= self.until);
            if record.kind != kind::NOTE {
                self.stats.kept += u64::from(is_held);
                self.stats.overwritten = self.stats.overwritten.saturating_add(is_past);
            } else if is_sample {
                self.stats.samples += u64::from(is_held);
                self.stats.overwritten_samples = self.stats.overwritten_samples.saturating_add(is_past);
            }
            if is_held {
                self.show(clock.ns(record.time));
            } else {
                entry.has_records_outside = true;
            }
            if record.kind == kind::NOTE {
                is_involved |= is_held && record.site == note::RUNNING;
                entry.is_mixed |= record.site >= note::RUNNING;
                entry.has_stacks |= is_sample || matches!(record.site, note::WAS_BLOCKED | note::KNOWN_STACK);
                entry.has_task_notes = entry.has_task_notes || self.task_note(&record, clock).is_some();
                self.add_note(profile, &record, is_held, budget);
            } else if is_held && let Some(site) = sites(record.site) {
                self.earliest = self.earliest.min(clock.ns(record.began().min(record.time)));
                is_involved = true;
                let found = self.add_items(record.items, writer.serial, clock, budget);
                entry.has_stacks |= found.has_stack;
                if found.is_about_another_thread || site::is_process_wide(site.kind) {
                    entry.is_mixed = true;
                    self.graphs.add(site, record.items, budget);
                } else {
                    entry.has_own_markers = true;
                }
            }
        }
        let Some(thread) = self.threads.add(&writer, opened, budget) else { return };
        thread.is_involved |= is_involved || entry.has_task_notes;
        thread.has_own_events |= entry.has_own_markers || entry.has_task_notes;
        budget.push(&mut self.chunks, entry);
    }

    /// Takes note of the times and threads that an event's items name.
    #[inline]
    fn add_items(&mut self, items: Items, writer: u32, clock: Clock, budget: &Budget) -> FoundItems {
        let mut found = FoundItems::default();
        for item in items {
            match item {
                Item::Since(time) => self.earliest = self.earliest.min(time.ns(clock)),
                Item::At(time) => {
                    let time = time.ns(clock);
                    self.earliest = self.earliest.min(time);
                    self.shown = (self.shown.0.min(time), self.shown.1.max(time));
                }
                // The name in a thread's handle may be old, so it is used only if no other is found.
                Item::Thread(identity) => {
                    self.threads.involve(&identity, budget);
                    found.is_about_another_thread = true;
                }
                Item::Opener { serial, tid } if serial != writer => {
                    self.threads.involve(&Identity::new(serial, tid, 0, &[]), budget);
                    found.is_about_another_thread = true;
                }
                Item::Stack(_) => found.has_stack = true,
                _ => {}
            }
        }
        found
    }

    fn add_note(&mut self, profile: &Profile, record: &Record, is_held: bool, budget: &Budget) {
        let clock = profile.clock();
        match (record.site, { record.items }.next()) {
            (note::NAME, Some(Item::Thread(identity))) => drop(self.threads.add(&identity, record.time, budget)),
            (note::SLICE, Some(Item::Thread(identity))) => {
                let is_earlier = clock.ns(record.time) <= self.after && record.time > profile.contents.whole_after();
                let [wall] = record.items.numbers();
                let start = record.time.saturating_sub(clock.ticks_in(Duration::from_nanos(wall)));
                if let Some(thread) = self.threads.add_from_slice(&identity, (start, record.time), budget) {
                    thread.is_involved |= is_held;
                    if is_earlier && record.time >= thread.last_earlier_slice.0 {
                        let is_blocked = { record.items }.any(|item| matches!(item, Item::Stack(_)));
                        thread.last_earlier_slice = (record.time, is_blocked);
                    }
                }
            }
            (note::RUNNING | note::BALANCE, _) if is_held && !self.threads.contains(SHORT_THREADS) => {
                self.threads.involve(&Identity::new(SHORT_THREADS, 0, record.time, b"[short threads]"), budget);
            }
            (note::EXIT, Some(Item::Thread(identity))) => {
                if let Some(thread) = self.threads.add(&identity, u64::MAX, budget) {
                    thread.ended = Some(clock.ns(record.time));
                }
            }
            (note::PAUSE, Some(Item::Since(since))) if is_held => {
                let end = clock.ns(record.time).max(0);
                budget.push(&mut self.pauses, (since.ns(clock).clamp(0, end), end));
            }
            // It ended while a snapshot was being copied.
            (note::PAUSE, Some(Item::Since(since))) if record.time > self.until && since.ns(clock) <= self.end => {
                budget.push(&mut self.pauses, (since.ns(clock).max(0), self.end));
            }
            _ => {}
        }
    }

    /// A thread that has been blocked since before the stretch of time has no record in it.
    fn add_earlier_waits(&mut self, profile: &Profile, budget: &Budget) {
        for (number, wait) in profile.catalog.waits.iter().enumerate() {
            let items = Items(Reader(&wait.bytes));
            match items.thread().filter(|_| are_whole(profile, items)) {
                Some(identity) if profile.clock().ns(wait.stamp) <= self.after => {
                    self.threads.involve(&identity, budget);
                    budget.push(&mut self.earlier_waits, number);
                }
                Some(_) => {}
                None => self.stats.damaged += 1,
            }
        }
        for thread in self.threads.iter_mut() {
            thread.is_involved |= thread.last_earlier_slice.1 && thread.ended.is_none_or(|ended| ended > self.start);
        }
    }

    fn add_open_spans(&mut self, profile: &Profile, open: &OpenSpans, budget: &Budget) {
        let catalog = &profile.catalog;
        for (time, identity) in &catalog.threads {
            self.threads.add(identity, *time, budget);
        }
        for (number, span) in catalog.open_spans.iter().enumerate() {
            if span.stamp > self.until || !open.contains_key(&(span.thread, span.index, span.stamp)) {
                continue;
            }
            let items = Items(Reader(&span.bytes));
            // The span may have outlived its thread, and every record that named that thread.
            if let Some((serial, tid)) = items.opener() {
                self.threads.add(&Identity::new(serial, tid, 0, &[]), 0, budget);
            }
            match self.threads.get_mut(span.thread) {
                Some(thread) if catalog.sites.contains_key(&span.index) && are_whole(profile, items) => {
                    thread.is_involved = true;
                    self.earliest = self.earliest.min(profile.clock().ns(span.stamp));
                    self.end = self.end.max(profile.clock().ns(span.stamp));
                    self.add_items(items, span.thread, profile.clock(), budget);
                    budget.push(&mut self.open_spans, number);
                    self.stats.kept += 1;
                }
                _ => self.stats.damaged += 1,
            }
        }
    }
}

/// What the recording has counted by itself. A count that none could reach is damage.
fn counts(contents: &Contents) -> Stats {
    let mut damaged = contents.damaged;
    let mut checked = |count: u64| {
        damaged += u64::from(count > MAX_COUNT);
        if count > MAX_COUNT { 0 } else { count }
    };
    let (overwritten, overwritten_samples) =
        (checked(contents.overwritten_events), checked(contents.overwritten_samples));
    let mut header = |word| checked(contents.header(word));
    Stats {
        overwritten,
        overwritten_samples,
        dropped: [Word::DroppedBufferFull, Word::DroppedTooDeep, Word::DroppedPanicked, Word::DroppedNoMemory]
            .map(&mut header),
        deferred: header(Word::Deferred),
        cut_stacks: header(Word::CutStacks),
        cut_fields: header(Word::CutFields),
        lost_samples: header(Word::LostSamples),
        damaged,
        ..Stats::default()
    }
}

/// The times of a chunk's opening and of its latest record, if all of it makes sense.
fn check(profile: &Profile, bytes: &[u8]) -> Option<(u64, Ns)> {
    let (mut chunk, clock) = (Chunk::open(bytes)?, profile.clock());
    let (opened, mut latest, mut events) = (chunk.time, clock.ns(chunk.time), 0);
    let mut sites = profile.catalog.site_finder();
    for record in &mut chunk {
        latest = latest.max(clock.ns(record.time));
        events += u64::from(record.kind != kind::NOTE);
        let is_known = record.kind == kind::NOTE || sites(record.site).is_some();
        if !is_known || !are_whole(profile, record.items) {
            return None;
        }
    }
    (chunk.is_finished() && events == chunk.commit.events()).then_some((opened, latest))
}

#[inline]
fn are_whole(profile: &Profile, mut items: Items) -> bool {
    items.all(|item| !matches!(item, Item::Data(site) if !profile.catalog.sites.contains_key(&site)))
        && items.is_finished()
}
