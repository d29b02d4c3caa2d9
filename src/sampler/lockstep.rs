//! Detects a thread that is sampled only on kernel ticks and runs in step with them, as a loop that is paced by the
//! clock may.
//!
//! Its samples then always fall in the same part of the loop, and so are biased. No other source can signal it without
//! the risk of `EINTR`, but its stack can be read from outside at any time. There are two checks:
//!
//! - A [`Probe`] notes the return addresses on the stack, and counts how often each is in its place at a tick, and how
//!   often between ticks. Apart from chance, the two differ only for such a loop, and by the share of its time that the
//!   samples misattribute.
//! - A [`Pace`] compares the number of samples with the CPU time. A thread that sleeps in such a loop meets far more
//!   ticks than its CPU time predicts, or far fewer.
//!
//! Shares are in thousandths.

use crate::stack::{Memory, RemoteStack, modules};

/// How much of a stack is looked at, and how many of the addresses there.
const WINDOW: usize = 8 << 10;
const WORDS: usize = 64;
/// The square of how many standard errors apart two counts must be. Each probe tries many words, several times.
const SIGNIFICANT: f64 = 25.0;

/// The kinds of reading: between ticks, or in the earlier or later half of the moments around a tick. The halves are
/// counted apart because a loop may pass from one function to the next just at the tick. Together they would then look
/// unbiased, while each alone does not.
const BETWEEN: usize = 0;
const EARLY: usize = 1;
const LATE: usize = 2;
/// The nanoseconds by which each reading moves the line between the two halves.
const STEP: i64 = 3000;

/// Which check has produced a result. These numbers are part of the recording format.
pub(super) enum Check {
    Pace = 0,
    Probe = 1,
}

/// A code address that was found on the stack, and its offset from `Probe::start`.
#[derive(Clone, Copy)]
struct Word {
    offset: usize,
    value: u64,
    /// How often it was in its place, by kind of reading.
    matches: [u32; 3],
}

/// Counts how often the return addresses on one thread's stack are in place, at ticks and between them.
pub(super) struct Probe {
    start: u64,
    words: [Word; WORDS],
    len: usize,
    readings: [u32; 3],
    /// How long before its tick the median reading comes.
    usual_lead: Option<i64>,
}

impl Probe {
    /// It is done after this many readings at ticks, and as many between them.
    pub(super) const ENOUGH: u32 = 256;

    /// Takes the addresses that are on a stack now, from `sp` up.
    pub(super) fn new(sp: u64, memory: &mut RemoteStack) -> Option<Self> {
        let mut probe = Self {
            start: sp & !7,
            words: [Word { offset: 0, value: 0, matches: [0; 3] }; _],
            len: 0,
            readings: [0; 3],
            usual_lead: None,
        };
        memory.forget_stack();
        let stack =
            (0..WINDOW).step_by(8).map_while(|offset| Some((offset, memory.word(probe.start + offset as u64)?)));
        for (word, (offset, value)) in probe.words.iter_mut().zip(stack.filter(|word| modules::is_in_any(word.1))) {
            (word.offset, word.value) = (offset, value);
            probe.len += 1;
        }
        (probe.len != 0).then_some(probe)
    }

    /// `lead` is the time until the tick that the reading is for, if any.
    pub(super) fn read(&mut self, lead: Option<i64>, memory: &mut RemoteStack) {
        let kind = lead.map_or(BETWEEN, |lead| self.half_of(lead));
        let (mut bytes, words) = ([0; WINDOW], &mut self.words[..self.len]);
        let bytes = &mut bytes[..words[words.len() - 1].offset + 8];
        if memory.copy(self.start, bytes) {
            self.readings[kind] += 1;
            for word in words {
                word.matches[kind] += u32::from(bytes[word.offset..][..8] == word.value.to_ne_bytes());
            }
        }
    }

    fn half_of(&mut self, lead: i64) -> usize {
        let usual = self.usual_lead.get_or_insert(lead);
        *usual += (lead - *usual).clamp(-STEP, STEP);
        if lead > *usual { EARLY } else { LATE }
    }

    /// The readings at ticks or those between them, whichever are fewer.
    pub(super) fn progress(&self) -> u32 {
        self.readings[BETWEEN].min(self.readings[EARLY] + self.readings[LATE])
    }

    /// The share of the thread's time that the ticks misattribute.
    pub(super) fn biased_share(&self) -> u64 {
        self.words[..self.len].iter().map(|word| largest_difference(word.matches, self.readings)).max().unwrap_or(0)
    }
}

/// Compares the readings between ticks with each half of those at ticks, and with both halves together.
fn largest_difference(matches: [u32; 3], readings: [u32; 3]) -> u64 {
    let pairs = |[between, early, late]: [u32; 3]| [[between, early], [between, late], [between, early + late]];
    let differences = std::iter::zip(pairs(matches), pairs(readings)).map(|(matches, all)| difference(matches, all));
    differences.max().unwrap_or(0)
}

/// The difference between two shares, each given as a count out of a number of readings. It is 0 if chance could
/// explain it.
fn difference(matches: [u32; 2], readings: [u32; 2]) -> u64 {
    // With fewer, the counts are too far from a normal distribution.
    if readings.iter().any(|readings| *readings < 16) {
        return 0;
    }
    let ([between, at], [all_between, all_at]) = (matches.map(f64::from), readings.map(f64::from));
    let (difference, mean) = (at / all_at - between / all_between, (at + between) / (all_at + all_between));
    let variance = mean * (1.0 - mean) * (1.0 / all_at + 1.0 / all_between);
    if difference * difference <= SIGNIFICANT * variance {
        return 0;
    }
    // No reading is exactly at its tick, which hides some of the difference. A tenth is added, to err on the high side.
    ((difference.abs() * 1100.0) as u64).min(1000)
}

/// A thread's sample count and CPU time at some moment, with which later values are compared.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// That moment, as a timestamp of `os::clock`.
    pub(super) since: u64,
    pub(super) samples: u64,
    pub(super) cpu: u64,
    /// The CPU time as the kernel's ticks had counted it.
    pub(super) ticked: u64,
}

impl Pace {
    /// A result is final once the CPU time should have given this many samples.
    pub(super) const ENOUGH: u64 = 100;

    /// The share of the thread's time whose samples may be biased, given how many ticks it should have met.
    pub(super) fn biased_share(expected: u64, samples: u64) -> u64 {
        let (less, more) = (expected.min(samples), expected.max(samples));
        // A crowded CPU alone moves the count by less than this.
        let is_far = samples > 2 * expected || 3 * samples < expected;
        if is_far && samples != 0 && (more - less).pow(2) > SIGNIFICANT as u64 * (more + less) {
            1000 - 1000 * less / more
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chance_is_not_taken_for_lockstep() {
        assert_eq!(difference([50, 70], [128, 128]), 0);
        assert_eq!(difference([0, 8], [8, 8]), 0);
        assert_eq!(difference([64, 128], [128, 128]), 550);
        assert_eq!([(100, 140), (100, 60), (4, 12)].map(|(expected, met)| Pace::biased_share(expected, met)), [0; 3]);
        assert_eq!([(100, 250), (100, 10)].map(|(expected, met)| Pace::biased_share(expected, met)), [600, 900]);
    }

    #[test]
    fn a_loop_that_changes_function_at_the_tick_is_found() {
        assert_eq!(largest_difference([64, 64, 0], [128, 64, 64]), 550);
        assert_eq!(largest_difference([64, 36, 28], [128, 64, 64]), 0);
    }
}
