//! What the sampler has recorded of one thread, cut to the profile's stretch of time.

use std::ops::Range;

use crate::buffer::budget::Budget;
use crate::buffer::wire::{Sample, Slice};
use crate::profile::Ns;
use crate::profile::timeline::StackId;

/// A sample of a running thread.
#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub(crate) time: Ns,
    pub(crate) weight: Ns,
    pub(crate) short_weight: Ns,
    pub(crate) cpu: u32,
    pub(crate) is_tick: bool,
    /// It is one of the pool's [early](super::short_threads) samples.
    pub(crate) is_early: bool,
    /// The thousandths of its weight that may have been spent elsewhere.
    pub(crate) doubt: u16,
    pub(crate) stack: Option<StackId>,
}

impl Running {
    pub(crate) fn new(time: Ns, sample: Sample, stack: Option<StackId>) -> Self {
        let Sample { cpu, weight, short_weight, is_tick } = sample;
        let (weight, short_weight, cpu) = (weight as Ns, short_weight as Ns, cpu as u32);
        Self { time, weight, short_weight, cpu, is_tick, is_early: false, doubt: 0, stack }
    }
}

/// A slice of a thread's time, with where that left the thread.
#[derive(Clone, Copy)]
pub(crate) struct Account {
    pub(crate) end: Ns,
    pub(crate) slice: Slice,
    /// The thread's stack, if it was blocked at the end.
    pub(crate) blocked_in: Option<StackId>,
    /// The part of its CPU time that no sample can stand for.
    pub(crate) unreachable: u64,
    /// The part of its CPU time that only early samples can stand for.
    pub(crate) early: u64,
}

impl Account {
    pub(crate) fn new(end: Ns, slice: Slice, blocked_in: Option<StackId>) -> Self {
        Self { end, slice, blocked_in, unreachable: 0, early: 0 }
    }

    pub(crate) fn start(&self) -> Ns {
        self.end - self.slice.wall as Ns
    }
}

/// Whether other [pieces](crate::profile::window::Cut) hold the time before a profile, and the time after it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Edges {
    pub(crate) follows_piece: bool,
    pub(crate) precedes_piece: bool,
}

#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) running: Vec<Running>,
    pub(crate) accounts: Vec<Account>,
    /// The last that is known of it from before the profile's start: when, and where it was blocked if it was.
    pub(crate) earlier: Option<(Ns, Option<StackId>)>,
    /// The first account that says which wait it began in: its end, and that wait.
    pub(crate) recalled: Option<(Ns, Option<StackId>)>,
    /// For each of the sampler's two checks, the stretches of time in which the thread ran in step with the kernel's
    /// ticks, and the thousandths of its samples' weight that may therefore be in the wrong place.
    pub(crate) doubts: [Vec<(Range<Ns>, u16)>; 2],
    /// The sampler has found that it has ended, and whether that was with little CPU time.
    pub(crate) is_gone: bool,
    pub(crate) is_short: bool,
    /// Its CPU time is shown with that of the other short threads.
    pub(crate) is_pooled: bool,
    /// It is no thread, but all those short ones together.
    pub(crate) is_pool: bool,
}

impl Observed {
    /// Sorts what was gathered, and cuts it to `start..end`. A thread that was last seen blocked stayed so to the end.
    pub(crate) fn settle(&mut self, start: Ns, end: Ns, edges: Edges, budget: &Budget) {
        budget.sort_by_key(&mut self.running, |sample| sample.time);
        budget.sort_by_key(&mut self.accounts, |account| account.end);
        self.cast_doubts(budget);
        self.begin_at(start, edges, budget);
        if let Some(last) = self.accounts.last().filter(|_| edges.precedes_piece) {
            // The time of any later sample comes with the next piece.
            self.running.retain(|sample| sample.time <= last.end);
        }
        if let Some(&last) = self.accounts.last().filter(|last| last.blocked_in.is_some() && last.end < end) {
            let woke =
                self.running.iter().find(|sample| sample.time > last.end).map(|sample| sample.time - sample.weight);
            let wall = (woke.unwrap_or(end) - last.end).max(0);
            let slice = Slice { wall: wall as u64, still: wall as u64, ..Slice::default() };
            budget.push(&mut self.accounts, Account { end: last.end + wall, slice, ..last });
        }
    }

    /// Cuts the first account, and puts an empty one before it for a wait that began earlier.
    fn begin_at(&mut self, start: Ns, edges: Edges, budget: &Budget) {
        let recalled = self.recalled.filter(|(time, _)| self.accounts.first().is_some_and(|first| first.end == *time));
        let blocked_in = recalled.or(self.earlier).and_then(|(_, stack)| stack);
        let first = self.accounts.first_mut().map(|first| {
            let excess = (start - first.start()).max(0) as u64;
            if !edges.follows_piece {
                first.slice = without_first(excess, first.slice);
            } else if blocked_in.is_some() {
                // The piece before has taken the thread to be blocked to its end, and has none of this CPU time.
                let on_cpu = first.slice.on_cpu;
                let off_cpu = Slice { wall: first.slice.wall.saturating_sub(on_cpu), ..first.slice };
                let left = without_first(excess, off_cpu);
                first.slice = Slice { wall: left.wall + on_cpu, on_cpu, ..left };
            }
            *first
        });
        if blocked_in.is_some() {
            let end = first.map_or(start, |first| first.start());
            budget.push(&mut self.accounts, Account::new(end, Slice::default(), blocked_in));
            let pushed = self.accounts.len().min(1);
            self.accounts.rotate_right(pushed);
        }
    }

    fn cast_doubts(&mut self, budget: &Budget) {
        for verdicts in &mut self.doubts {
            // Of those with one start, the last counts.
            budget.sort_by_key(verdicts, |(range, _)| (range.start, range.end));
            for sample in &mut self.running {
                let newest = verdicts[..verdicts.partition_point(|(range, _)| range.start < sample.time)].last();
                let doubt = newest.filter(|(range, _)| sample.time <= range.end).map_or(0, |(_, doubt)| *doubt);
                sample.doubt = sample.doubt.max(doubt);
            }
        }
    }

    /// Its samples up to `until` that no slice covers.
    pub(crate) fn unbooked_samples(&mut self, until: Ns) -> impl Iterator<Item = &mut Running> {
        let booked = self.accounts.last().map_or(Ns::MIN, |last| last.end);
        self.running.iter_mut().filter(move |sample| sample.time > booked && sample.time <= until)
    }

    pub(crate) fn has_blocked(&self) -> bool {
        self.accounts.iter().any(|account| account.blocked_in.is_some())
    }

    pub(crate) fn on_cpu(&self) -> Ns {
        self.accounts.iter().fold(0, |sum: Ns, account| sum.saturating_add(account.slice.on_cpu as Ns))
    }
}

/// A slice opens with the time for which it stayed still. The order of the rest is not known.
fn without_first(time: u64, slice: Slice) -> Slice {
    let wall = slice.wall.saturating_sub(time);
    if time <= slice.still {
        return Slice { wall, still: slice.still - time, ..slice };
    }
    let kept = wall as f64 / slice.wall.saturating_sub(slice.still).max(1) as f64;
    Slice { wall, still: 0, ..Slice::from_numbers(slice.numbers().map(|number| (number as f64 * kept) as u64)) }
}
