//! A *summary* is what a stretch of a recording adds up to: how much time or memory each stack has had, but not when.
//!
//! A running recording is cut into successive pieces, which [`fold`] sums up once each. Whatever covers a longer time,
//! such as a window or the answer to a scrape, is the sum of those.

mod contexts;
mod fold;

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Ns;
use super::timeline::{Frame, FrameId, FrameKind, StackId, Stacks};
use crate::buffer::budget::{Budget, OutOfMemory};

/// A sum takes no new stacks once it has this many rows or calls. Spans that are named at run time could otherwise make
/// it grow for ever.
const MOST_ROWS: usize = 50_000;
const MOST_CALLS: usize = 500_000;
/// It takes no new trace ids once it has this many rows.
const MOST_ROWS_WITH_TRACES: usize = 10_000;
const MOST_WARNINGS: usize = 16;

/// What stands for the stacks that a summary or a file has no room for.
const OTHER_STACKS: &str = "[other stacks]";
const OTHER_SPANS: &str = "[other spans]";

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Measure {
    /// The samples of running threads, and the nanoseconds on a CPU.
    Cpu,
    /// The threads' other nanoseconds.
    OffCpu,
    /// Blocks and their bytes.
    Allocated,
    InUse,
    /// The waits that have begun, and the nanoseconds that all waits have taken.
    LockWaits,
    TaskWaits,
    ParkedTasks,
}

impl Measure {
    /// Whether it is the state at the end of a stretch of time, and so does not add up over several.
    pub fn is_level(self) -> bool {
        matches!(self, Self::InUse | Self::ParkedTasks)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Labels {
    /// The thread's name, with `*` for a number at its end.
    pub thread: Option<Rc<str>>,
    /// The route of the request, or else the name of the outermost span or task.
    pub span_name: Option<Rc<str>>,
    pub trace_id: Option<Rc<str>>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Row {
    pub measure: Measure,
    pub stack: Option<StackId>,
    pub labels: Labels,
}

/// Both are negative in a difference that has fallen.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    /// It has a fraction because a sampled allocation stands for a fractional number of blocks.
    pub count: f64,
    /// In nanoseconds or bytes.
    pub size: i64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, more: Self) {
        (self.count, self.size) = (self.count + more.count, self.size.saturating_add(more.size));
    }
}

/// What a summary says about its recording and its stretch of time.
#[derive(Clone, Default)]
pub(crate) struct About {
    pub pid: u64,
    /// The time between two samples of a running thread. It is `None` if there are none.
    pub interval: Option<Ns>,
    /// Whether time off the CPU was sampled.
    pub is_wall: bool,
    pub end_unix_ns: i64,
    pub duration: Ns,
    pub warnings: BTreeSet<String>,
}

pub(crate) struct Summary {
    pub about: About,
    pub stacks: Stacks,
    pub rows: FxHashMap<Row, Amount>,
    /// How many more names of spans its stacks may take. Any beyond those share one name.
    pub room_for_spans: usize,
    /// Pays for all that is held here. Once it is exhausted the summary is incomplete, and must not be used.
    pub budget: Rc<Budget>,
}

impl Default for Summary {
    fn default() -> Self {
        let budget = Rc::new(Budget::new());
        Self::over(Stacks::new(&budget), budget)
    }
}

impl Summary {
    fn over(mut stacks: Stacks, budget: Rc<Budget>) -> Self {
        stacks.add_call(None, Frame::named(FrameKind::Cut, OTHER_STACKS));
        Self { about: About::default(), stacks, rows: FxHashMap::default(), room_for_spans: usize::MAX, budget }
    }

    /// The stack that stands for those which are left out.
    pub fn other_stacks(&self) -> Option<StackId> {
        self.stacks.find_stack(None, self.stacks.find_frame(Frame::named(FrameKind::Cut, OTHER_STACKS))?)
    }

    fn add_row(&mut self, mut row: Row, amount: Amount) {
        if self.rows.len() >= MOST_ROWS_WITH_TRACES && !self.rows.contains_key(&row) {
            row.labels.trace_id = None;
        }
        if self.rows.len() >= MOST_ROWS && !self.rows.contains_key(&row) {
            row = Row { stack: self.other_stacks(), labels: Labels::default(), ..row };
        }
        if self.budget.reserve_entry(&mut self.rows).is_ok() {
            *self.rows.entry(row).or_default() += amount;
        }
    }

    /// Has this summary cover the time of the piece that follows it too. That adds none of its rows.
    pub fn extend_over(&mut self, piece: &Summary) {
        let About { duration, mut warnings, .. } = std::mem::take(&mut self.about);
        warnings.extend(piece.about.warnings.iter().take(MOST_WARNINGS.saturating_sub(warnings.len())).cloned());
        self.about = About { duration: duration + piece.about.duration, warnings, ..piece.about.clone() };
    }

    /// Adds the rows of `other`, each as `edit` leaves it, unless that returns false.
    pub fn add_rows(
        &mut self,
        other: &Summary,
        edit: impl Fn(&mut Row, &mut Amount) -> bool,
    ) -> Result<(), OutOfMemory> {
        let mut copies = Copies::new(&other.stacks, &mut self.stacks, &self.budget)?;
        for (row, amount) in &other.rows {
            let (mut row, mut amount) = (row.clone(), *amount);
            if edit(&mut row, &mut amount) {
                let copy = row.stack.map(|stack| copies.of_stack(stack, self));
                row.stack = copy.and_then(|copy| copy.or_else(|| self.other_stacks()));
                self.add_row(row, amount);
            }
        }
        self.budget.check()
    }
}

/// Copies stacks from one table to another, and each of their frames only once.
struct Copies<'a> {
    from: &'a Stacks,
    /// The ids in the other table, by those in this one.
    libraries: Vec<u32>,
    frames: Vec<Option<FrameId>>,
    stacks: Vec<Option<StackId>>,
}

impl<'a> Copies<'a> {
    fn new(from: &'a Stacks, into: &mut Stacks, budget: &Budget) -> Result<Self, OutOfMemory> {
        let (frames, stacks) = (from.frames().len(), from.stacks().len());
        budget.take((frames + stacks) * size_of::<Option<StackId>>())?;
        let libraries = from.libraries.iter().map(|library| into.add_library(library)).collect();
        Ok(Self { from, libraries, frames: vec![None; frames], stacks: vec![None; stacks] })
    }

    /// Fails if `into` is full, and does not have the stack already.
    fn of_stack(&mut self, stack: StackId, into: &mut Summary) -> Option<StackId> {
        let has_room = into.rows.len() < MOST_ROWS && into.stacks.stacks().len() < MOST_CALLS;
        let missing = Vec::from_iter(self.from.ancestry(stack).take_while(|&it| self.stacks[it as usize].is_none()));
        for &original in missing.iter().rev() {
            let caller = self.from.caller(original).and_then(|caller| self.stacks[caller as usize]);
            let leaf = self.of_frame(self.from.leaf_id(original), into, has_room)?;
            let copy =
                if has_room { into.stacks.add_stack(caller, leaf) } else { into.stacks.find_stack(caller, leaf)? };
            self.stacks[original as usize] = Some(copy);
        }
        self.stacks[stack as usize]
    }

    fn of_frame(&mut self, frame: FrameId, into: &mut Summary, has_room: bool) -> Option<FrameId> {
        if self.frames[frame as usize].is_none() {
            let original = self.from.frame(frame);
            let place = original.place.map(|(library, address)| (self.libraries[library as usize], address));
            let mut copy = Frame { place, symbol: None, category: None, ..original };
            if copy.kind == FrameKind::Label && into.stacks.find_frame(copy).is_none() {
                match into.room_for_spans.checked_sub(1) {
                    Some(left) => into.room_for_spans = left,
                    None => copy.function = OTHER_SPANS,
                }
            }
            self.frames[frame as usize] =
                if has_room { Some(into.stacks.add_frame(copy)) } else { into.stacks.find_frame(copy) };
        }
        self.frames[frame as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(names: std::ops::Range<usize>) -> Summary {
        let mut piece = Summary::default();
        for name in names {
            let stack = Some(piece.stacks.add_call(None, Frame::named(FrameKind::Label, &name.to_string())));
            let row = Row { measure: Measure::LockWaits, stack, labels: Labels::default() };
            piece.add_row(row, Amount { count: 1.0, size: 2 });
        }
        piece
    }

    #[test]
    fn endless_new_stacks_keep_their_total_and_take_no_more_room() {
        let mut sum = Summary::default();
        for names in [0..MOST_ROWS, MOST_ROWS..MOST_ROWS + 100, 0..1] {
            sum.add_rows(&piece(names), |_, _| true).unwrap();
        }
        let size_of = |name: &str| {
            let is_it = |row: &Row| sum.stacks.leaf(row.stack.unwrap()).function == name;
            sum.rows.iter().find(|(row, _)| is_it(row)).unwrap().1.size
        };
        assert_eq!((sum.rows.len(), sum.stacks.stacks().len()), (MOST_ROWS + 1, MOST_ROWS + 1));
        assert_eq!([size_of("0"), size_of("1"), size_of(OTHER_STACKS)], [4, 2, 200]);
    }
}
