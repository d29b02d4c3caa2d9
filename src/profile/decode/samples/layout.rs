//! Joins a thread's two kinds of samples into rows whose weights add up to its wall time.
//!
//! The kernel's accounts say exactly how long the thread ran, waited for a CPU and was blocked. The stacks say where.
//! Samples of the running thread keep their times and are scaled to the CPU time; the rest fills the gaps between them.

use super::interruptions;
use super::observed::{Account, Observed, Running};
use crate::buffer::budget::Budget;
use crate::buffer::wire::Slice;
use crate::profile::Ns;
use crate::profile::timeline::{StackId, State};

/// Samples are scaled over this much CPU time, which evens out the kernel's ticks.
const SCALED_OVER: Ns = 100_000_000;
/// Less time than this gets no row.
const LEAST: Ns = 1000;

/// A row stands for `weight` of time before `end`. A blocked one without a stack is a wait that the sampler did not see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) end: Ns,
    pub(crate) weight: Ns,
    pub(crate) state: State,
    pub(crate) stack: Option<StackId>,
    /// It is a sample that a tick has taken.
    pub(crate) is_tick: bool,
}

/// How rows are laid out.
#[derive(Clone, Copy)]
pub(crate) struct Grain {
    /// Whether time off the CPU is shown.
    pub(crate) is_wall: bool,
    /// Whether the rows are only going to be added up, so that waits need not be cut into short ones.
    pub(crate) is_summed: bool,
    /// The most time that one row of the file stands for: an interval, unless there would be too many.
    pub(crate) row_length: Ns,
}

impl Grain {
    /// Long waits are spread over about this many rows in all.
    const SPREAD_ROWS: f64 = 500_000.0;

    pub(crate) fn new<'a>(
        is_wall: bool,
        is_summed: bool,
        interval: Ns,
        all: impl Iterator<Item = &'a Observed>,
    ) -> Self {
        let time_of = |thread: &Observed| {
            let booked = thread.accounts.iter().map(|account| account.slice.wall.max(account.slice.on_cpu) as f64);
            let doubted = thread.running.iter().filter(|sample| sample.doubt != 0).map(|sample| sample.weight as f64);
            booked.chain(doubted).sum::<f64>()
        };
        let row_length = interval.max((all.map(time_of).sum::<f64>() / Self::SPREAD_ROWS) as Ns).max(1);
        Self { is_wall, is_summed, row_length }
    }
}

/// Time that is still to be laid out.
type Piece = (State, Option<StackId>, Ns);

/// The factors by which samples' weights are multiplied, so that they add up to the CPU time.
#[derive(Clone, Copy)]
struct Scale {
    early: f64,
    other: f64,
}

impl Scale {
    fn weight_of(self, sample: &Running) -> f64 {
        sample.weight as f64 * if sample.is_early { self.early } else { self.other }
    }
}

impl Observed {
    pub(crate) fn rows(&self, grain: Grain, budget: &Budget) -> Vec<Row> {
        let (rows, last_blocked, blocked_in) = Default::default();
        let grain = Grain { is_wall: grain.is_wall && !self.is_pool, ..grain };
        let mut layout = Layout { thread: self, budget, grain, rows, last_blocked, blocked_in };
        let (mut accounts, mut running) = (&self.accounts[..], &self.running[..]);
        let scaled_over = if self.is_pool { 10 * SCALED_OVER } else { SCALED_OVER };
        while !accounts.is_empty() && !budget.is_exhausted() {
            let mut on_cpu = 0;
            let len = accounts.iter().position(|account| {
                on_cpu += account.slice.on_cpu as Ns;
                on_cpu >= scaled_over
            });
            let len = len.map_or(accounts.len(), |last| with_long_call(accounts, last + 1, running));
            let (group, rest) = accounts.split_at(len);
            accounts = rest;
            layout.add_group(group, take_until(&mut running, group[group.len() - 1].end));
        }
        running.iter().for_each(|sample| layout.add_running(sample, Scale { early: 1.0, other: 1.0 }));
        interruptions::place(&mut layout.rows, grain);
        layout.rows.retain(|row| row.weight != 0);
        layout.rows
    }
}

/// A long system call is sampled when it returns. If the first `len` accounts end within one, this adds the rest of it.
fn with_long_call(accounts: &[Account], len: usize, samples: &[Running]) -> usize {
    let Some(next) = samples.get(samples.partition_point(|sample| sample.time <= accounts[len - 1].end)) else {
        return len;
    };
    let mut reaches_back = next.weight;
    for (number, account) in accounts.iter().enumerate().skip(len) {
        if account.end >= next.time {
            return number + 1;
        }
        reaches_back -= account.slice.on_cpu as Ns;
        if reaches_back <= 0 {
            break;
        }
    }
    len
}

fn take_until<'a>(samples: &mut &'a [Running], end: Ns) -> &'a [Running] {
    samples.split_off(..samples.partition_point(|sample| sample.time <= end)).unwrap_or(&[])
}

struct Layout<'a> {
    thread: &'a Observed,
    budget: &'a Budget,
    grain: Grain,
    rows: Vec<Row>,
    last_blocked: Option<StackId>,
    /// Where the last account left the thread blocked.
    blocked_in: Option<StackId>,
}

impl Layout<'_> {
    fn add_group(&mut self, accounts: &[Account], mut samples: &[Running]) {
        let on_cpu = accounts.iter().map(|account| account.slice.on_cpu as f64).sum::<f64>();
        let reachable = on_cpu - accounts.iter().map(|account| account.unreachable as f64).sum::<f64>();
        let early = accounts.iter().map(|account| account.early as f64).sum::<f64>();
        let scale = self.scale(samples, reachable, early.min(reachable));
        let weight = |samples: &[Running]| samples.iter().map(|sample| scale.weight_of(sample)).sum::<f64>();
        let sampled = weight(samples);
        // What the samples leave over goes to the accounts that are short of them.
        let shortfall =
            |account: &Account, samples: &[Running]| (account.slice.on_cpu as f64 - weight(samples)).max(0.0);
        let mut rest = samples;
        let all_shortfalls: f64 =
            accounts.iter().map(|account| shortfall(account, take_until(&mut rest, account.end))).sum();
        let is_any_left = !self.thread.is_pooled && all_shortfalls > 0.0;
        let unsampled_share = if is_any_left { (on_cpu - sampled) / all_shortfalls } else { 0.0 };
        for account in accounts {
            let own = take_until(&mut samples, account.end);
            let pieces = self.pieces(account, (shortfall(account, own) * unsampled_share) as Ns);
            self.add_account(account, own, scale, pieces);
        }
    }

    /// Has `samples` stand for `time`, and the early ones among them for at least `early_time` of it.
    fn scale(&self, samples: &[Running], time: f64, early_time: f64) -> Scale {
        let early = || samples.iter().filter(|sample| sample.is_early);
        let common = self.factor(samples.iter(), time);
        if early().map(|sample| sample.weight as f64).sum::<f64>() * common >= early_time {
            return Scale { early: common, other: common };
        }
        let others = samples.iter().filter(|sample| !sample.is_early);
        Scale { early: self.factor(early(), early_time), other: self.factor(others, time - early_time) }
    }

    /// The factor that brings the weights of `samples` as near to `time` as their number allows.
    fn factor<'a>(&self, samples: impl Iterator<Item = &'a Running>, time: f64) -> f64 {
        let (count, sampled) = samples.fold((0, 0.0), |(count, sum), sample| (count + 1, sum + sample.weight as f64));
        if sampled > 0.0 { (time / sampled).min(self.most_scale(count)) } else { 0.0 }
    }

    /// A thread's samples fall short of its time by chance alone, and any more was not really sampled. Short threads on
    /// a crowded machine mostly run between ticks, and the sampler misses many, but what it gets is still a fair draw.
    /// The fewer those are, the less each may stand for.
    fn most_scale(&self, samples: usize) -> f64 {
        if self.thread.is_pool {
            1.0 + 2.0 * samples as f64
        } else {
            1.0 + (2.0 / (samples as f64).sqrt()).clamp(0.1, 0.5)
        }
    }

    /// An account's time between its samples, in its likeliest order, the last first.
    fn pieces(&mut self, account: &Account, unsampled: Ns) -> Vec<Piece> {
        let (mut pieces, budget) = (Vec::new(), self.budget);
        let mut add = |piece: Piece| {
            if piece.2 >= LEAST {
                budget.push(&mut pieces, piece);
            }
        };
        if !self.grain.is_wall {
            add((State::Unsampled, None, unsampled));
            return pieces;
        }
        let Slice { wall, on_cpu, waiting, still, arrived, unplaced, stopped, switches, .. } = account.slice;
        let mut left = wall.saturating_sub(on_cpu);
        let [stopped, waiting, still, arrived, unplaced, loose] =
            [stopped, waiting, still, arrived, unplaced, u64::MAX].map(|part| {
                let part = part.min(left);
                left -= part;
                part as Ns
            });
        // What is loose may have been spent where the thread was seen before, or after.
        let (before, after) = (std::mem::replace(&mut self.blocked_in, account.blocked_in), account.blocked_in);
        let late = match (before, after) {
            (Some(_), None) => 0,
            (Some(_), Some(_)) => loose / 2,
            (None, _) => loose,
        };
        let stayed = before.or(after.filter(|_| on_cpu == 0));
        self.last_blocked = after.or(self.last_blocked);

        self.split_waits(stayed, still, loose - late, switches).for_each(&mut add);
        add((State::Blocked, None, unplaced));
        add((State::Stopped, before, stopped));
        // A thread that wakes waits for a CPU where it slept. Two waits always have this row between them.
        let has_woken = before.is_some() && on_cpu != 0;
        add((State::WaitingForCpu, before, if has_woken { waiting.max(LEAST) } else { waiting }));
        add((State::Unsampled, None, unsampled));
        self.split_waits(self.last_blocked, arrived, late, switches).rev().for_each(&mut add);
        pieces.reverse();
        pieces
    }

    /// One wait that is known to have lasted for `known`, and then `loose` time in the same place. That may have been
    /// any number of waits, so it is broken up by wake-ups, and never reads as a single long one.
    fn split_waits(
        &self,
        stack: Option<StackId>,
        known: Ns,
        loose: Ns,
        switches: u64,
    ) -> impl DoubleEndedIterator<Item = Piece> + use<> {
        let joined = if self.grain.is_summed { loose } else { loose.min(self.grain.row_length / 2) };
        let (rest, count) = (loose - joined, (loose - joined + self.grain.row_length - 1) / self.grain.row_length);
        // The kernel has counted the wake-ups. Twice as many make each part shorter than the average wait.
        let count = count.min(2 * switches.max(1) as Ns);
        let others = (0..count)
            .flat_map(move |_| [(State::WaitingForCpu, stack, LEAST), (State::Blocked, stack, rest / count - LEAST)]);
        std::iter::once((State::Blocked, stack, known + joined)).chain(others)
    }

    fn add_account(&mut self, account: &Account, samples: &[Running], scale: Scale, mut pieces: Vec<Piece>) {
        // The wait in which the account ends began after its last sample, whatever gaps lie before that.
        let is_last_wait =
            |&(state, stack, _): &Piece| state == State::Blocked && stack.is_some() && stack == account.blocked_in;
        let last_wait = pieces.first().is_some_and(is_last_wait).then(|| pieces.remove(0));
        let mut time = account.start();
        for sample in samples {
            let gap = sample.time - sample.weight - time;
            if gap > sample.weight.max(self.grain.row_length).min(1_000_000) / 2 {
                self.fill(&mut pieces, time, gap, sample.time);
            }
            self.add_running(sample, scale);
            time = sample.time;
        }
        pieces.splice(..0, last_wait);
        self.fill(&mut pieces, time, Ns::MAX, account.end);
    }

    /// Lays out `room` worth of pieces from `time` on, none ending after `limit`.
    fn fill(&mut self, pieces: &mut Vec<Piece>, mut time: Ns, mut room: Ns, limit: Ns) {
        while room > 0
            && let Some((state, stack, left)) = pieces.pop()
        {
            // A wait is not cut in two: no sample can have come in the middle of it.
            let weight = if state == State::Blocked { left } else { left.min(room) };
            (time, room) = (time + weight, room - weight);
            self.push(Row { end: time.min(limit), weight, state, stack, is_tick: false });
            if left > weight {
                pieces.push((state, stack, left - weight));
            }
        }
    }

    fn add_running(&mut self, sample: &Running, scale: Scale) {
        let weight = scale.weight_of(sample) as Ns;
        let doubted = weight / 1000 * Ns::from(sample.doubt);
        let row = Row { end: sample.time, weight, state: State::Running, stack: sample.stack, is_tick: sample.is_tick };
        self.push(Row { weight: weight - doubted, ..row });
        if doubted != 0 {
            self.push(Row { weight: doubted, state: State::Unsampled, stack: None, ..row });
        }
    }

    fn push(&mut self, mut row: Row) {
        row.end = row.end.max(self.rows.last().map_or(Ns::MIN, |last| last.end));
        self.budget.push(&mut self.rows, row);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::wire::Sample;
    use crate::profile::timeline::{Frame, Stacks};

    #[test]
    fn the_wait_that_ends_a_slice_follows_its_samples() {
        const MS: u64 = 1_000_000;
        let budget = std::rc::Rc::new(Budget::new());
        let stack = Some(Stacks::new(&budget).add_call(None, Frame::UNSEEN_WAIT));
        let slice = Slice { wall: 10 * MS, on_cpu: 2 * MS, waiting: 3 * MS, arrived: 5 * MS, ..Slice::default() };
        // The gap between the samples is a little longer than the wait for a CPU that fills it.
        let running = [MS, 5 * MS + MS / 10]
            .map(|time| Running::new(time as Ns, Sample { weight: MS, ..Sample::default() }, stack));
        let accounts = vec![Account::new(10 * MS as Ns, slice, stack)];
        let thread = Observed { running: running.into(), accounts, ..Observed::default() };
        let rows = thread.rows(Grain { is_wall: true, is_summed: false, row_length: MS as Ns }, &budget);
        let states = Vec::from_iter(rows.iter().map(|row| row.state));
        assert_eq!(states, [State::Running, State::WaitingForCpu, State::Running, State::Blocked]);
        assert_eq!(rows[3].end, 10 * MS as Ns);
    }
}
