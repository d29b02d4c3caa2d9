//! Samples: where a thread was, for how long, and in which state.

use super::StackId;
use super::varints::Varints;
use crate::buffer::budget::Budget;
use crate::profile::Ns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    Running,
    /// On a CPU, at a place that no sample reached.
    Unsampled,
    WaitingForCpu,
    Blocked,
    /// The whole process was stopped, as by SIGSTOP.
    Stopped,
    /// These two are the states of tasks, before and after their wakes. They are no part of any thread's time.
    Awaiting,
    Queued,
}

impl State {
    const ALL: [Self; 7] = [
        Self::Running,
        Self::Unsampled,
        Self::WaitingForCpu,
        Self::Blocked,
        Self::Stopped,
        Self::Awaiting,
        Self::Queued,
    ];

    pub fn is_of_thread(self) -> bool {
        !matches!(self, Self::Awaiting | Self::Queued)
    }

    pub fn is_on_cpu(self) -> bool {
        matches!(self, Self::Running | Self::Unsampled)
    }
}

/// A sample stands for `weight` of its thread's time before `time`.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub time: Ns,
    pub weight: Ns,
    /// The CPU time that the thread has used since its last sample.
    pub cpu_time: Ns,
    pub state: State,
    /// Unless the thread was running, it ends in a frame that shows the state.
    pub stack: Option<StackId>,
}

/// The samples of one track, in order.
#[derive(Default)]
pub(crate) struct Samples {
    numbers: Varints,
    last_time: Ns,
}

impl Samples {
    pub fn push(&mut self, sample: Sample, budget: &Budget) {
        self.push_spread(sample, 1, budget);
    }

    /// Adds `parts` samples in a row that share the weight of `sample`, and of which the last has its time.
    pub fn push_spread(&mut self, sample: Sample, parts: i64, budget: &Budget) {
        let stack = sample.stack.map_or(0, |stack| i64::from(stack) + 1);
        let step = sample.time - std::mem::replace(&mut self.last_time, sample.time);
        for number in [step, parts, sample.weight, sample.cpu_time, stack << 3 | sample.state as i64] {
            self.numbers.push(number, budget);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Sample> {
        let (mut numbers, mut time) = (self.numbers.iter(), 0);
        let rows = std::iter::from_fn(move || {
            let time_before = time;
            time += numbers.next()?;
            let (parts, weight, cpu_time) = (numbers.next()?, numbers.next()?, numbers.next()?);
            let stack_and_state = numbers.next()?;
            let state = *State::ALL.get(stack_and_state as usize & 7)?;
            let stack = StackId::try_from((stack_and_state >> 3) - 1).ok();
            Some(spread(Sample { time, weight, cpu_time, state, stack }, parts, time_before))
        });
        rows.flatten()
    }

    /// Those that count as `time`.
    pub fn of(&self, time: Time) -> impl Iterator<Item = Sample> {
        let of_threads = self.iter().filter(|sample| sample.state.is_of_thread());
        of_threads.filter(move |sample| time == Time::Wall || (time == Time::Cpu) == sample.state.is_on_cpu())
    }
}

/// The last part gets what does not divide evenly. No part is earlier than `time_before`.
fn spread(whole: Sample, parts: i64, time_before: Ns) -> impl Iterator<Item = Sample> {
    (0..parts).rev().map(move |parts_after| {
        let (weight, cpu_time) = (whole.weight / parts, whole.cpu_time / parts);
        match parts_after {
            0 => Sample { weight: weight + whole.weight % parts, cpu_time: cpu_time + whole.cpu_time % parts, ..whole },
            _ => Sample { time: (whole.time - parts_after * weight).max(time_before), weight, cpu_time, ..whole },
        }
    })
}

/// Which samples count.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, clap::ValueEnum), serde(rename_all = "kebab-case"))]
pub(crate) enum Time {
    /// Running on a CPU
    Cpu,
    /// Blocked, waiting for a CPU, or stopped
    OffCpu,
    /// Both
    Wall,
}

impl Time {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::OffCpu => "off-CPU time",
            Self::Wall => "wall-clock time",
        }
    }
}
