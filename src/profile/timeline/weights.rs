//! How much time or memory each stack has.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Allocation, Process, Sample, StackId, Time, Timeline};

/// Which allocations count.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, clap::ValueEnum), serde(rename_all = "kebab-case"))]
pub(crate) enum Memory {
    /// All that was allocated, whether or not it was freed
    Allocated,
    /// What had not been freed at the end
    Retained,
}

/// What stacks are weighed by.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub(crate) enum Quantity {
    Time(Time),
    Memory(Memory),
}

impl Quantity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Time(time) => time.name(),
            Self::Memory(Memory::Allocated) => "allocated memory",
            Self::Memory(Memory::Retained) => "retained memory",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Time(_) => Unit::Milliseconds,
            Self::Memory(_) => Unit::Bytes,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Unit {
    #[default]
    Milliseconds,
    Bytes,
}

#[derive(Clone, Default)]
pub(crate) struct Weights {
    pub unit: Unit,
    /// In nanoseconds or bytes.
    by_stack: BTreeMap<Option<StackId>, i128>,
}

impl Weights {
    pub fn of(timeline: &Timeline, time: Time) -> Self {
        timeline.tracks.iter().flat_map(|track| track.samples.of(time)).collect()
    }

    pub fn of_quantity(timeline: &Timeline, quantity: Quantity) -> Self {
        match quantity {
            Quantity::Time(time) => Self::of(timeline, time),
            Quantity::Memory(memory) => {
                let processes = timeline.processes.iter();
                Self::of_allocations(processes.flat_map(|process| timeline.allocations(process, memory)))
            }
        }
    }

    pub fn of_allocations<'a>(allocations: impl IntoIterator<Item = &'a Allocation>) -> Self {
        let mut by_stack = BTreeMap::new();
        for allocation in allocations {
            *by_stack.entry(allocation.stack).or_default() += i128::from(allocation.bytes);
        }
        Self { unit: Unit::Bytes, by_stack }
    }

    pub fn add(&mut self, sample: Sample) {
        *self.by_stack.entry(sample.stack).or_default() += i128::from(sample.weight);
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(Option<StackId>) -> bool) {
        self.by_stack.retain(|&stack, _| keeps(stack));
    }

    /// In nanoseconds or bytes.
    pub fn exact(&self) -> impl Iterator<Item = (Option<StackId>, i128)> {
        self.by_stack.iter().map(|(&stack, &weight)| (stack, weight))
    }

    /// In their [`unit`](Self::unit), as the total is.
    pub fn amounts(&self) -> impl Iterator<Item = (Option<StackId>, f64)> {
        self.exact().map(|(stack, weight)| (stack, self.in_unit(weight)))
    }

    pub fn total(&self) -> f64 {
        self.in_unit(self.by_stack.values().sum())
    }

    fn in_unit(&self, weight: i128) -> f64 {
        match self.unit {
            Unit::Milliseconds => weight as f64 / 1e6,
            Unit::Bytes => weight as f64,
        }
    }
}

impl FromIterator<Sample> for Weights {
    fn from_iter<I: IntoIterator<Item = Sample>>(samples: I) -> Self {
        let mut weights = Self::default();
        samples.into_iter().for_each(|sample| weights.add(sample));
        weights
    }
}

impl Timeline<'_> {
    /// Those of a process's allocations that count as `memory`.
    pub fn allocations<'a>(&self, process: &'a Process, memory: Memory) -> Vec<&'a Allocation> {
        let all = process.allocations.iter();
        if memory == Memory::Allocated {
            return all.filter(|allocation| allocation.bytes > 0 && !self.is_older(allocation)).collect();
        }
        let mut live = FxHashMap::default();
        for allocation in all {
            if allocation.bytes > 0 {
                live.insert(allocation.block, allocation);
            } else {
                live.remove(&allocation.block);
            }
        }
        live.into_values().collect()
    }

    /// Blocks that were allocated before the timeline began are moved to its start.
    pub fn is_older(&self, allocation: &Allocation) -> bool {
        allocation.time <= self.range.0
    }
}
