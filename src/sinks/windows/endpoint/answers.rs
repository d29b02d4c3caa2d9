//! The worker's side of the endpoint: the totals since the start, and the queries that wait for their time to pass.
//!
//! A query begins at one cut and ends at another, and has a sum of its own. So any number may overlap.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http::StatusCode;
use hyper::body::Bytes;
use tokio::sync::oneshot;

use super::routes::{Refusal, Subject};
use crate::buffer::budget::OutOfMemory;
use crate::formats::firefox;
use crate::formats::pprof::summary::{Table, View};
use crate::profile::summary::{Amount, Labels, Measure, Summary};
use crate::sinks::Source;
use crate::sinks::windows::gzip;
use crate::sinks::windows::worker::REST_PER_CUT;
use crate::symbols::WarmSymbols;

const MOST_OPEN_QUERIES: usize = 16;
/// All answers that clients have yet to take may hold this much together.
const MOST_UNSENT_BYTES: usize = 64 << 20;
/// The totals never forget a stack, so spans that are named at run time would soon leave no room for new code.
const MOST_SPANS_IN_TOTALS: usize = 256;

/// What a program must use for a profile to have anything in it.
const SOURCES: [(Measure, &str); 4] = [
    (Measure::Allocated, "what `profiler::Allocator` samples, which needs the feature `allocator`"),
    (Measure::LockWaits, "waits for the locks of `profiler::locks`, which needs the feature `locks`"),
    (Measure::TaskWaits, "waits of futures in `task!`, `#[profile]` or `TowerLayer`"),
    (Measure::ParkedTasks, "futures in `task!`, `#[profile]` or `TowerLayer`"),
];

static OPEN_QUERIES: AtomicUsize = AtomicUsize::new(0);
static UNSENT_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(super) fn reset_after_fork() {
    OPEN_QUERIES.store(0, Relaxed);
    UNSENT_BYTES.store(0, Relaxed);
}

/// A part of one of the two counts, which is given back on drop.
struct Share(&'static AtomicUsize, usize);

impl Share {
    fn grow(&mut self, more: usize, limit: usize) -> bool {
        let fits = self.0.fetch_update(Relaxed, Relaxed, |all| (all + more <= limit).then_some(all + more)).is_ok();
        self.1 += if fits { more } else { 0 };
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // A forked child has started its counts afresh.
        let _ = self.0.fetch_update(Relaxed, Relaxed, |all| Some(all.saturating_sub(self.1)));
    }
}

pub(super) type Answer = Result<Bytes, Refusal>;

pub(in super::super) struct Query {
    subject: Subject,
    reply: oneshot::Sender<Answer>,
    _share: Share,
}

impl Query {
    /// Also returns where its answer will come. That is closed if the recording ends first.
    pub(super) fn new(subject: Subject) -> Result<(Self, oneshot::Receiver<Answer>), Refusal> {
        let (mut share, (reply, answer)) = (Share(&OPEN_QUERIES, 0), oneshot::channel());
        if !share.grow(1, MOST_OPEN_QUERIES) {
            let text = format!("{MOST_OPEN_QUERIES} requests are being answered already");
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, text));
        }
        Ok((Self { subject, reply, _share: share }, answer))
    }

    fn answer(self, answer: io::Result<Bytes>) {
        let _ = self.reply.send(answer.map_err(refusal));
    }
}

struct Waiting {
    query: Query,
    /// When it needs its next cut.
    due: Instant,
    /// What it has gathered since its first cut, once that has been made.
    sum: Option<Summary>,
}

pub(in super::super) struct Answers {
    /// Of what Go counts since the start. Scrapers subtract one from the next, so they must never fall.
    totals: Summary,
    waiting: Vec<Waiting>,
    next_timeline: Instant,
}

impl Default for Answers {
    fn default() -> Self {
        Self { totals: no_totals(), waiting: Vec::new(), next_timeline: Instant::now() }
    }
}

fn no_totals() -> Summary {
    Summary { room_for_spans: MOST_SPANS_IN_TOTALS, ..Summary::default() }
}

impl Answers {
    pub(in super::super) fn add(&mut self, query: Query) {
        self.waiting.push(Waiting { query, due: Instant::now(), sum: None });
    }

    /// When the next cut is needed. It also forgets the queries whose clients have left.
    pub(in super::super) fn next_due(&mut self) -> Option<Instant> {
        self.waiting.retain(|waiting| !waiting.query.reply.is_closed());
        let due = |waiting: &Waiting| match waiting.query.subject {
            Subject::Recent(_) => waiting.due.max(self.next_timeline),
            Subject::Sums(..) => waiting.due,
        };
        self.waiting.iter().map(due).min()
    }

    /// Takes the piece that ends with the cut at `now`, and answers the queries for sums that are due.
    pub(in super::super) fn add_piece(&mut self, now: Instant, piece: Result<&Summary, &io::Error>) {
        if let Ok(piece) = piece {
            self.add_to_totals(piece);
        }
        for mut waiting in std::mem::take(&mut self.waiting) {
            let answer = match (waiting.query.subject, piece) {
                (Subject::Recent(_), _) => None,
                (Subject::Sums(..), Err(error)) => Some(Err(io::Error::from(error.kind()))),
                (Subject::Sums(view, None), Ok(piece)) => Some(self.totals(view, piece)),
                (Subject::Sums(view, Some(time)), Ok(piece)) => waiting.advance(view, time, now, piece).transpose(),
            };
            match answer {
                Some(answer) => waiting.query.answer(answer),
                None => self.waiting.push(waiting),
            }
        }
    }

    /// Answers the oldest query for a timeline. That can take far longer than a cut, so it earns a rest of its own,
    /// which holds up no window.
    pub(in super::super) fn answer_with_timeline(&mut self, source: &Source, symbols: &mut WarmSymbols) {
        let began = Instant::now();
        let oldest = self.waiting.iter().enumerate().find_map(|(index, waiting)| match waiting.query.subject {
            Subject::Recent(time) if began >= self.next_timeline && source.session.is_running() => Some((index, time)),
            _ => None,
        });
        if let Some((index, time)) = oldest {
            let Waiting { query, due: asked, .. } = self.waiting.remove(index);
            // What the client has asked to see must not slip away while it waits.
            query.answer(recent(source, time + (began - asked), symbols));
            self.next_timeline = Instant::now() + began.elapsed() * REST_PER_CUT;
        }
    }

    fn add_to_totals(&mut self, piece: &Summary) {
        self.totals.extend_over(piece);
        let added = self.totals.add_rows(piece, |row, _| {
            row.labels = Labels::default();
            matches!(row.measure, Measure::Allocated | Measure::LockWaits | Measure::TaskWaits)
        });
        if added.is_err() {
            // To a scraper, this looks like a restart of the process.
            self.totals = no_totals();
        }
    }

    fn totals(&self, view: View, piece: &Summary) -> io::Result<Bytes> {
        let mut sum = Summary { about: self.totals.about.clone(), ..Summary::default() };
        sum.add_rows(&self.totals, |row, _| view.shows(row.measure))?;
        add_levels(&mut sum, view, piece, 1)?;
        pprof(&sum, view)
    }
}

impl Waiting {
    /// Returns the answer, if its time has come.
    fn advance(&mut self, view: View, time: Duration, now: Instant, piece: &Summary) -> io::Result<Option<Bytes>> {
        let Some(sum) = &mut self.sum else {
            check_sampling(view, piece)?;
            self.due = now + time;
            add_levels(self.sum.insert(Summary::default()), view, piece, -1)?;
            return Ok(None);
        };
        sum.extend_over(piece);
        sum.add_rows(piece, |row, _| view.shows(row.measure) && !row.measure.is_level())?;
        if now < self.due {
            return Ok(None);
        }
        add_levels(sum, view, piece, 1)?;
        pprof(sum, view).map(Some)
    }
}

fn add_levels(sum: &mut Summary, view: View, piece: &Summary, sign: i8) -> Result<(), OutOfMemory> {
    sum.add_rows(piece, |row, amount| {
        *amount = Amount { count: amount.count * f64::from(sign), size: amount.size * i64::from(sign) };
        view.shows(row.measure) && row.measure.is_level()
    })
}

/// An empty profile would say that the program had done nothing.
fn check_sampling(view: View, piece: &Summary) -> io::Result<()> {
    if view.shows(Measure::OffCpu) && !piece.about.is_wall {
        return Err(io::Error::other("this recording does not sample time off the CPU; that takes `Sampling::Wall`"));
    }
    if view.shows(Measure::Cpu) && piece.about.interval.is_none() {
        return Err(io::Error::other("this recording takes no samples"));
    }
    Ok(())
}

fn pprof(sum: &Summary, view: View) -> io::Result<Bytes> {
    let table = Table::new(sum, view)?;
    // `go tool pprof` prints the comments.
    let hints = SOURCES.iter().filter(|(measure, _)| view.shows(*measure) && sum.rows.is_empty());
    let hints = Vec::from_iter(hints.map(|(_, source)| format!("This profile is empty. It has only {source}.")));
    Body::gzipped(|out| table.write(&hints, out))
}

fn recent(source: &Source, time: Duration, symbols: &mut WarmSymbols) -> io::Result<Bytes> {
    let profile = source.last(time)?;
    let (timeline, _) = profile.decode(Some(symbols))?;
    Body::gzipped(|out| firefox::write_timeline(&timeline, &mut WhileRunning(source, out)))
}

/// Fails once the recording has ended, so that no client delays the exit.
struct WhileRunning<'a>(&'a Source, &'a mut dyn Write);

impl Write for WhileRunning<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.session.is_running() {
            self.1.write(bytes)
        } else {
            Err(io::Error::other("the profiler has stopped"))
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

fn refusal(error: io::Error) -> Refusal {
    let is_passing = matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::QuotaExceeded);
    Refusal(
        if is_passing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR },
        error.to_string(),
    )
}

/// The bytes of an answer, which count as unsent until they are dropped.
struct Body(Vec<u8>, Share);

impl Body {
    fn gzipped(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Bytes> {
        gzip(Self(Vec::new(), Share(&UNSENT_BYTES, 0)), write).map(Bytes::from_owner)
    }
}

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.1.grow(bytes.len(), MOST_UNSENT_BYTES) {
            let text = format!("unsent answers may take {} MiB; ask for fewer seconds", MOST_UNSENT_BYTES >> 20);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, text));
        }
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
