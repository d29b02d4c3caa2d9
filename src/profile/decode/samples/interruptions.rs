//! Gives a stack to the time for which a running thread was preempted or stopped.
//!
//! The place is next to the last sample before that time, but the kernel's time shows only in the sample after it. A
//! tick that preempts a thread also samples it only when it runs again, in the very place where it has waited. So a
//! tick's sample is taken from after the time, and any other from before.
//!
//! Where much of a thread's time is sampled only by ticks, and its turns on a CPU are as short as one, many turns have
//! no sample at all. The time is then shared among the samples around it, by their weights.

use super::layout::{Grain, Row};
use crate::profile::timeline::State;

/// How many samples share their waits.
const SHARERS: usize = 24;
/// Two of the usual ticks.
const SHORT_TURN: f64 = 8e6;

fn lacks_stack(row: &Row) -> bool {
    matches!(row.state, State::WaitingForCpu | State::Stopped) && row.stack.is_none()
}

fn is_sample(row: &Row) -> bool {
    row.state == State::Running
}

pub(super) fn place(rows: &mut [Row], grain: Grain) {
    // Beyond a long time without samples, there is no telling where the thread was.
    let is_long_gap = |row: &Row| row.state == State::Unsampled && row.weight > grain.row_length;
    for rows in rows.split_mut(is_long_gap) {
        let mut samples = 0;
        let ends_group = |row: &Row| {
            samples += usize::from(is_sample(row));
            is_sample(row) && samples % SHARERS == 0
        };
        rows.split_inclusive_mut(ends_group).for_each(|group| share_if_turns_are_short(group, grain));
        let mut before = None;
        for rows in rows.split_inclusive_mut(is_sample) {
            let after = rows.last().copied().filter(is_sample);
            place_between(rows, before, after);
            before = after;
        }
    }
}

fn place_between(rows: &mut [Row], before: Option<Row>, after: Option<Row>) {
    let is_wait = |row: &Row| row.state == State::Blocked && row.stack.is_some();
    let (first_wait, last_wait) = (rows.iter().position(is_wait), rows.iter().rposition(is_wait));
    for (number, row) in rows.iter_mut().enumerate().filter(|(_, row)| lacks_stack(row)) {
        // A sample beyond a wait is of other work, and is the last choice.
        let near_before = before.filter(|_| first_wait.is_none_or(|wait| wait > number));
        let near_after = after.filter(|_| last_wait.is_none_or(|wait| wait < number));
        let choices = [near_after.filter(|sample| sample.is_tick), near_before, near_after, after, before];
        row.stack = choices.into_iter().flatten().next().and_then(|sample| sample.stack);
    }
}

/// Deals the rows that lack a stack out to the samples, in order.
fn share_if_turns_are_short(rows: &mut [Row], grain: Grain) {
    let weight = |counts: fn(&Row) -> bool| rows.iter().filter(|row| counts(row)).map(|row| row.weight as f64).sum();
    let [ran, on_ticks, waited]: [f64; 3] = [weight(is_sample), weight(|row| row.is_tick), weight(lacks_stack)];
    let is_long_wait = |row: &Row| lacks_stack(row) && row.weight > grain.row_length;
    let turns = rows.split(is_sample).filter(|between| between.iter().any(is_long_wait)).count();
    if turns < 4 || ran > turns as f64 * SHORT_TURN || 4.0 * on_ticks <= ran {
        return;
    }
    let mut samples = Vec::from_iter(rows.iter().copied().filter(is_sample)).into_iter();
    // Both are shares of the whole.
    let (mut dealt, mut served, mut stack) = (0.0, 0.0, None);
    for row in rows.iter_mut().filter(|row| lacks_stack(row)) {
        let share = row.weight as f64 / waited;
        while served <= dealt + share / 2.0
            && let Some(sample) = samples.next()
        {
            (served, stack) = (served + sample.weight as f64 / ran, sample.stack);
        }
        (row.stack, dealt) = (stack, dealt + share);
    }
}
