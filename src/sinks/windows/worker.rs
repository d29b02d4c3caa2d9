//! The thread that cuts a running recording into pieces, sums each up once, and adds it to the current window.
//!
//! It makes a cut at the end of each window, whenever a query needs one, and before the ring can overwrite what it has
//! yet to read.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[cfg(feature = "serve")]
use super::endpoint::{Answers, Query};
use super::series::Series;
use super::{Outlet, report_failure};
use crate::os::thread::OurThread;
use crate::profile::summary::Summary;
use crate::profile::window::Cut;
use crate::sinks::Source;
use crate::symbols::WarmSymbols;

/// A cut is made once this share of the ring is new. Half of the ring may be taken up by cells.
const RING_SHARE: u64 = 4;
/// The ring is checked at least this often, and more often the faster it fills.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);
/// After a cut, the worker rests for this many times as long, except at the end of a window. So neither a flood of
/// events nor one of queries takes more than a tenth of a core.
pub(super) const REST_PER_CUT: u32 = 9;

/// The worker ends when its inbox is closed.
#[cfg(not(feature = "serve"))]
enum Query {}

pub(super) struct Worker(Mutex<State>);

enum State {
    NotNeededYet(Arc<Source>, Duration, Vec<Box<dyn Outlet>>),
    Running(Arc<Source>, Sender<Query>, OurThread),
    Ended,
}

impl Worker {
    pub(super) fn new(source: Arc<Source>, window: Duration, outlets: Vec<Box<dyn Outlet>>) -> Self {
        Self(Mutex::new(State::NotNeededYet(source, window, outlets)))
    }

    /// Starts the thread, unless that has been done.
    pub(super) fn start(&self) {
        let mut state = self.0.lock();
        *state = match std::mem::replace(&mut *state, State::Ended) {
            State::NotNeededYet(source, window, outlets) => {
                let (shared, (sender, inbox)) = (source.clone(), mpsc::channel());
                match OurThread::spawn("window", move || Work::new(&shared, window, outlets).run(&inbox)) {
                    Ok(thread) => State::Running(source, sender, thread),
                    Err(error) => {
                        report_failure(&source, &format!("there are no windows: cannot start a thread: {error}"));
                        State::Ended
                    }
                }
            }
            other => other,
        };
    }

    /// Drops the query if the worker has ended.
    #[cfg(feature = "serve")]
    pub(super) fn ask(&self, query: Query) {
        if let State::Running(_, sender, _) = &*self.0.lock() {
            let _ = sender.send(query);
        }
    }

    /// Returns once the last window has been handed over.
    pub(super) fn end(&self) {
        let state = std::mem::replace(&mut *self.0.lock(), State::Ended);
        if let State::Running(source, sender, thread) = state {
            drop(sender);
            source.completion.wait_for_helper(thread);
        }
    }
}

struct Work<'a> {
    source: &'a Source,
    symbols: WarmSymbols,
    series: Series,
    last_cut: Cut,
    /// When the last cut began, and the ring's position at that time.
    cut_at: (Instant, u64),
    /// How long the last two cuts took, and when the last one ended.
    costs: [Duration; 2],
    idle_since: Instant,
    outlets: Vec<Box<dyn Outlet>>,
    window: Summary,
    window_length: Duration,
    window_end: Instant,
    #[cfg(feature = "serve")]
    answers: Answers,
}

impl<'a> Work<'a> {
    fn new(source: &'a Source, window_length: Duration, outlets: Vec<Box<dyn Outlet>>) -> Self {
        let now = Instant::now();
        Self {
            source,
            symbols: WarmSymbols::default(),
            series: Series::default(),
            last_cut: Cut::default(),
            cut_at: (now, 0),
            costs: [Duration::ZERO; 2],
            idle_since: now,
            outlets,
            window: Summary::default(),
            window_length,
            window_end: now + window_length,
            #[cfg(feature = "serve")]
            answers: Answers::default(),
        }
    }

    fn run(mut self, inbox: &Receiver<Query>) {
        loop {
            match inbox.recv_timeout(self.next_check().saturating_duration_since(Instant::now())) {
                #[cfg(feature = "serve")]
                Ok(query) => {
                    self.answers.add(query);
                    // Queries that come together share a cut.
                    inbox.try_iter().for_each(|query| self.answers.add(query));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) if self.outlets.is_empty() => return,
                Err(RecvTimeoutError::Disconnected) => {
                    #[cfg(feature = "serve")]
                    drop(std::mem::take(&mut self.answers));
                    return self.cut(true);
                }
            }
            let now = Instant::now();
            if now >= self.window_end {
                self.cut(true);
                // A window that is late does not shorten the next.
                self.window_end = self.window_end.max(now - self.window_length / 10) + self.window_length;
            } else if now >= self.end_of_rest() && (self.new_share_of_ring() >= 1.0 || self.is_asked_for_cut(now)) {
                self.cut(false);
            }
        }
    }

    /// A single slow cut, such as the one that reads the symbols, earns no long rest.
    fn end_of_rest(&self) -> Instant {
        self.idle_since + self.costs[0].min(self.costs[1]) * REST_PER_CUT
    }

    /// It is 1 when a cut is due.
    fn new_share_of_ring(&self) -> f64 {
        let pool = &self.source.session.pool;
        ((pool.ring_position() - self.cut_at.1) * RING_SHARE) as f64 / pool.geometry().blocks as f64
    }

    fn next_query(&mut self) -> Option<Instant> {
        #[cfg(feature = "serve")]
        return self.answers.next_due();
        #[cfg(not(feature = "serve"))]
        None
    }

    fn is_asked_for_cut(&mut self, now: Instant) -> bool {
        self.next_query().is_some_and(|due| due <= now)
    }

    fn next_check(&mut self) -> Instant {
        let (now, share) = (Instant::now(), self.new_share_of_ring());
        let until_due = (now - self.cut_at.0).as_secs_f64() * (1.0 - share) / share.max(1e-6);
        let sleep = until_due.clamp(SHORTEST_SLEEP.as_secs_f64(), LONGEST_SLEEP.as_secs_f64());
        let wanted = self.next_query().into_iter().fold(now + Duration::from_secs_f64(sleep), Instant::min);
        wanted.max(self.end_of_rest()).min(self.window_end)
    }

    fn cut(&mut self, ends_window: bool) {
        self.cut_at = (Instant::now(), self.source.session.pool.ring_position());
        let piece = self.next_piece();
        match &piece {
            Ok(piece) => self.add_to_window(piece, ends_window),
            // The next piece begins at the same cut, and so holds this one's time too.
            Err(error) => _ = report_failure(self.source, &format!("a window is late: {error}")),
        }
        #[cfg(feature = "serve")]
        self.answers.add_piece(self.cut_at.0, piece.as_ref());
        self.idle_since = Instant::now();
        self.costs = [self.costs[1], self.idle_since - self.cut_at.0];
        #[cfg(feature = "serve")]
        self.answers.answer_with_timeline(self.source, &mut self.symbols);
        self.symbols.rest();
    }

    fn next_piece(&mut self) -> io::Result<Summary> {
        let (mut piece, cut) = self.source.piece_after(self.last_cut)?.sum_up(&mut self.symbols)?;
        self.last_cut = cut;
        self.series.limit(&mut piece);
        Ok(piece)
    }

    fn add_to_window(&mut self, piece: &Summary, is_last: bool) {
        if self.outlets.is_empty() {
            return;
        }
        self.window.extend_over(piece);
        if self.window.add_rows(piece, |row, _| is_last || !row.measure.is_level()).is_err() {
            self.window = Summary::default();
            report_failure(self.source, "a window was lost: out of memory");
            return;
        }
        if is_last {
            let window = std::mem::take(&mut self.window);
            // A recording that is paused has nothing to show, nor one that had stopped before this window.
            let is_empty = window.rows.is_empty() || window.about.duration <= 0;
            for outlet in self.outlets.iter_mut().filter(|_| !is_empty) {
                if let Err(text) = outlet.take(&window) {
                    report_failure(self.source, &text);
                }
            }
        }
    }
}
