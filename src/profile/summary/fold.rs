//! Sums up one piece of a recording.

use std::io;
use std::rc::Rc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::contexts::{Contexts, Home, integer};
use super::{About, Amount, Labels, MOST_WARNINGS, Measure, Row, Summary};
use crate::buffer::layout::Word;
use crate::os::clock;
use crate::profile::decode::from_first_label;
use crate::profile::timeline::tasks::key;
use crate::profile::timeline::{
    Frame, FrameKind, Marker, Meaning, Role, Sample, StackId, Stacks, State, Time, Timeline, Track, When,
};
use crate::profile::window::{CpuBooks, Cut};
use crate::profile::{Ns, Profile};
use crate::symbols::WarmSymbols;

/// A thread that has used less CPU time than this many intervals is *light*.
const LIGHT: Ns = 4;
/// A sample of a light thread stands for at most this many intervals.
const MOST_INTERVALS_PER_SAMPLE: Ns = 2;

const PROFILER: &str = "[profiler]";
const OVERWRITTEN: &str = "[overwritten before it was read]";
const GAP: &str =
    "records were overwritten before they were summed up, so the sums lack part of their time: raise `capacity`";

impl Profile {
    /// Sums up a [piece](Self::piece). Also returns the cut at its end, where the next one begins.
    pub(crate) fn sum_up(&self, symbols: &mut WarmSymbols) -> io::Result<(Summary, Cut)> {
        let (mut timeline, mut books) = self.decode(Some(symbols))?;
        let (start, end) = (self.index().start, self.end_of_piece());
        // Over weeks, the recording's clock and the date drift apart. So the date is counted back from now.
        let age = self.clock().ns(clock::now()) - end;
        let end_unix_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64 - age;
        let stacks = std::mem::replace(&mut timeline.stacks, Stacks::new(&timeline.budget));
        let mut fold = Fold {
            summary: Summary::over(stacks, timeline.budget.clone()),
            contexts: Contexts::new(&timeline.budget),
            threads: timeline.tracks.iter().map(|track| thread_label(&track.name)).collect(),
            timeline: &timeline,
            range: (self.shown(start), self.shown(end)),
        };
        let waits = fold.read_markers()?;
        fold.add_threads();
        fold.add_allocations();
        fold.add_waits(waits);
        fold.add_cpu_of_no_thread(&mut books);

        let is_warning =
            |meaning: &Meaning| matches!(meaning, Meaning::Warning | Meaning::RestatedLoss | Meaning::LacksSymbols(_));
        let warnings = timeline.facts.iter().filter(|fact| is_warning(&fact.meaning));
        let (warnings, gap) =
            (warnings.filter_map(|fact| fact.value.as_str()), (!self.is_seamless_piece()).then_some(GAP));
        let about = About {
            pid: self.contents.header(Word::Pid),
            interval: (self.contents.header(Word::IntervalNs) != 0).then_some(timeline.interval),
            is_wall: self.contents.header(Word::IsWallClock) != 0,
            end_unix_ns,
            duration: end - self.start_of_piece(),
            warnings: gap.into_iter().chain(warnings).take(MOST_WARNINGS).map(str::to_owned).collect(),
        };
        timeline.budget.check()?;
        Ok((Summary { about, ..fold.summary }, books.cut))
    }
}

/// The threads of a pool share one label: `worker-*` for `worker-12`.
fn thread_label(name: &str) -> Rc<str> {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if stem.len() == name.len() { name.into() } else { format!("{stem}*").into() }
}

/// A wait of a task or for a lock.
struct Wait {
    home: Home,
    stack: Option<StackId>,
    start: Ns,
    end: Ns,
}

struct Fold<'a> {
    /// It has the timeline's stacks.
    summary: Summary,
    timeline: &'a Timeline<'a>,
    contexts: Contexts,
    /// The label of each track.
    threads: Vec<Rc<str>>,
    /// The piece is the time after the first of these, up to and including the second.
    range: (Ns, Ns),
}

impl Fold<'_> {
    /// Collects the contexts, and returns the waits.
    fn read_markers(&mut self) -> io::Result<Vec<Wait>> {
        let (mut waits, timeline) = (Vec::new(), self.timeline);
        for (index, track) in timeline.tracks.iter().enumerate() {
            timeline.for_each_marker(track, |marker| {
                let (start, end) = match marker.when {
                    When::Between(start, end) => (start, end),
                    When::Began(start) => (start, Ns::MAX / 2),
                    When::At(_) | When::Ended(_) => return,
                };
                if let Some(wait) = self.read_interval(marker, index, (start, end)) {
                    timeline.budget.push(&mut waits, wait);
                }
            })?;
        }
        self.contexts.sort();
        Ok(waits)
    }

    fn read_interval(&mut self, marker: &Marker, track: usize, (start, end): (Ns, Ns)) -> Option<Wait> {
        let wait = |home| Wait { home, stack: marker.cause.map(|cause| cause.stack), start, end };
        match marker.marker_type.role {
            Role::LockWait => return Some(wait(Home::Thread(track))),
            Role::Await => return Some(wait(Home::Task(integer(marker, key::TASK)?))),
            Role::Poll => self.contexts.add_poll(marker, track, (start, end)),
            Role::Event | Role::Task => self.contexts.add_interval(marker, track, (start, end)),
            _ => {}
        }
        None
    }

    fn labels(&mut self, stack: Option<StackId>, home: Home, time: Ns, length: Ns) -> Labels {
        let thread = if let Home::Thread(track) = home { Some(self.threads[track].clone()) } else { None };
        Labels { thread, ..self.contexts.labels(&self.summary.stacks, stack, home, time, length) }
    }

    fn add_sample(&mut self, track: usize, sample: Sample) {
        // A running thread was seen at the end of its sample's time. For a wait, the moment is not known.
        let length = if sample.state == State::Running { 0 } else { sample.weight };
        let labels = self.labels(sample.stack, Home::Thread(track), sample.time - length / 2, length);
        let measure = if sample.state.is_on_cpu() { Measure::Cpu } else { Measure::OffCpu };
        let amount = Amount { count: f64::from(sample.state == State::Running), size: sample.weight };
        self.summary.add_row(Row { measure, stack: sample.stack, labels }, amount);
    }

    /// A light thread has few samples or none, which say little about that thread. Those of all light threads together
    /// do say where their time went, so they share it.
    fn add_threads(&mut self) {
        let Timeline { tracks, interval, budget, .. } = self.timeline;
        let cpu_time = |track: &Track| track.samples.of(Time::Cpu).map(|sample| sample.weight).sum::<Ns>();
        let (mut light_samples, mut light_time) = (Vec::new(), 0);
        for (index, track) in tracks.iter().enumerate() {
            let is_light = cpu_time(track) < LIGHT * interval;
            for sample in track.samples.of(Time::Wall) {
                if is_light && sample.state.is_on_cpu() {
                    light_time += sample.weight;
                    budget.push(&mut light_samples, (index, sample));
                } else {
                    self.add_sample(index, sample);
                }
            }
        }
        let (seen, unseen): (Vec<_>, Vec<_>) = light_samples.into_iter().partition(|it| it.1.state == State::Running);
        let unseen_time: Ns = unseen.iter().map(|(_, sample)| sample.weight).sum();
        let most = (seen.len() as Ns * MOST_INTERVALS_PER_SAMPLE * interval).max(light_time - unseen_time);
        let (shared, count) = (light_time.min(most), seen.len() as Ns);
        for (index, sample) in seen {
            self.add_sample(index, Sample { weight: shared / count, ..sample });
        }
        let left = (light_time - shared) as f64 / unseen_time.max(1) as f64;
        for (index, sample) in unseen.into_iter().filter(|_| left > 0.0) {
            self.add_sample(index, Sample { weight: (sample.weight as f64 * left) as Ns, ..sample });
        }
    }

    fn add_allocations(&mut self) {
        let timeline = self.timeline;
        let tracks = FxHashMap::from_iter(timeline.tracks.iter().enumerate().map(|(index, track)| (track.tid, index)));
        for allocation in timeline.processes.iter().flat_map(|process| &process.allocations) {
            let (stack, amount) = (allocation.stack, Amount { count: allocation.blocks(), size: allocation.bytes });
            self.summary.add_row(Row { measure: Measure::InUse, stack, labels: Labels::default() }, amount);
            // The timeline moves older blocks to its start.
            if allocation.bytes > 0 && allocation.time > self.range.0 {
                let labels = tracks
                    .get(&allocation.thread)
                    .map(|&track| self.labels(stack, Home::Thread(track), allocation.time, 0));
                let labels = labels.unwrap_or_default();
                self.summary.add_row(Row { measure: Measure::Allocated, stack, labels }, amount);
            }
        }
        self.summary.rows.retain(|row, amount| row.measure != Measure::InUse || amount.size != 0);
    }

    /// A wait is counted in the piece in which it begins, and each piece has its own part of the wait's time.
    fn add_waits(&mut self, waits: Vec<Wait>) {
        let pauses = &self.timeline.processes[0].pauses;
        let mut within_tasks = FxHashMap::default();
        for Wait { home, mut stack, start, end } in waits {
            let (from, to) = (start.max(self.range.0), end.min(self.range.1));
            let paused: Ns = pauses.iter().map(|pause| (pause.1.min(to) - pause.0.max(from)).max(0)).sum();
            let amount = Amount { count: f64::from(start > self.range.0), size: (to - from - paused).max(0) };
            let mut labels = self.labels(stack, home, from, 0);
            // Short waits are too many to have a row each.
            labels.trace_id.take_if(|_| end - start < self.timeline.interval);
            let mut measure = Measure::LockWaits;
            if matches!(home, Home::Task(_)) {
                let stacks = &mut self.summary.stacks;
                stack = *within_tasks.entry(stack).or_insert_with(|| from_first_label(stacks, stack?));
                measure = Measure::TaskWaits;
                if end > self.range.1 {
                    let row = Row { measure: Measure::ParkedTasks, stack, labels: Labels::default() };
                    self.summary.add_row(row, Amount { count: 1.0, size: 0 });
                }
            }
            self.summary.add_row(Row { measure, stack, labels }, amount);
        }
    }

    /// Adds what the threads lack to make up the process's CPU time.
    fn add_cpu_of_no_thread(&mut self, books: &mut CpuBooks) {
        let cpu_rows = self.summary.rows.iter().filter(|(row, _)| row.measure == Measure::Cpu);
        let counted = books.profiler + cpu_rows.map(|(_, amount)| amount.size).sum::<Ns>();
        let overwritten = if books.has_gap { books.process - counted } else { 0 };
        if books.cut.has_open_gap {
            books.cut.process_cpu += counted.max(0) as u64;
        }
        for (name, size) in [(PROFILER, books.profiler), (OVERWRITTEN, overwritten)] {
            if size > 0 {
                let stack = Some(self.summary.stacks.add_call(None, Frame::named(FrameKind::Label, name)));
                let row = Row { measure: Measure::Cpu, stack, labels: Labels::default() };
                self.summary.add_row(row, Amount { count: 0.0, size });
            }
        }
    }
}
