//! Writes a [`Summary`] as pprof. A *view* chooses some of its measures, and names them as Go and Pyroscope do.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::encoder::{Encoder, ValueType};
use crate::profile::Ns;
use crate::profile::summary::Measure::{Allocated, Cpu, InUse, LockWaits, OffCpu, ParkedTasks, TaskWaits};
use crate::profile::summary::{About, Amount, Labels, Measure, Summary};
use crate::profile::timeline::StackId;

/// The keys of a sample's labels.
pub(crate) const THREAD: &str = "thread";
pub(crate) const SPAN_NAME: &str = "span_name";
pub(crate) const TRACE_ID: &str = "trace_id";

/// The first comment in the file of a window begins with this. The number is the version of its conventions.
pub(super) const WINDOW_HEADING: &str = "marker-profiler window 1 of process ";

pub(crate) fn heading_of_window(about: &About) -> String {
    format!("{WINDOW_HEADING}{}", about.pid)
}

/// One of the values of each sample.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub(super) value_type: ValueType,
    /// It is the sum of these: of their counts if that is its unit, and else of their sizes.
    measures: &'static [Measure],
}

impl Column {
    const fn new(name: &'static str, unit: &'static str, measures: &'static [Measure]) -> Self {
        Self { value_type: (name, unit), measures }
    }

    fn value(&self, measure: Measure, amount: Amount) -> i64 {
        match self.value_type.1 {
            _ if !self.measures.contains(&measure) => 0,
            "count" => amount.count.round() as i64,
            _ => amount.size,
        }
    }
}

const CPU: Column = Column::new("cpu", "nanoseconds", &[Cpu]);
const WALL: Column = Column::new("wall", "nanoseconds", &[Cpu, OffCpu]);
const MEMORY: [Column; 4] = [
    Column::new("alloc_objects", "count", &[Allocated]),
    Column::new("alloc_space", "bytes", &[Allocated]),
    Column::new("inuse_objects", "count", &[InUse]),
    Column::new("inuse_space", "bytes", &[InUse]),
];

#[derive(Clone, Copy)]
pub(crate) struct View {
    pub(super) columns: &'static [Column],
    /// The name of the column that a viewer shows at first.
    default: &'static str,
    period_type: ValueType,
}

#[cfg_attr(not(feature = "serve"), allow(dead_code, reason = "only the endpoint has a use for all"))]
impl View {
    pub const CPU: Self = Self { columns: &[CPU], default: "cpu", period_type: CPU.value_type };
    pub const WALL: Self = Self { columns: &[WALL], default: "wall", period_type: WALL.value_type };
    pub const HEAP: Self = Self { columns: &MEMORY, default: "inuse_space", period_type: ("space", "bytes") };
    pub const ALLOCS: Self = Self { default: "alloc_space", ..Self::HEAP };
    pub const MUTEX: Self = Self {
        columns: &[
            Column::new("contentions", "count", &[LockWaits]),
            Column::new("delay", "nanoseconds", &[LockWaits]),
        ],
        default: "delay",
        period_type: ("contentions", "count"),
    };
    pub const BLOCK: Self = Self {
        columns: &[
            Column::new("contentions", "count", &[TaskWaits]),
            Column::new("delay", "nanoseconds", &[TaskWaits]),
        ],
        ..Self::MUTEX
    };
    pub const GOROUTINE: Self = Self {
        columns: &[Column::new("goroutine", "count", &[ParkedTasks])],
        default: "goroutine",
        period_type: ("goroutine", "count"),
    };
    /// Everything, as the file of a window has it.
    pub const WINDOW: Self = Self {
        columns: &[
            Column::new("samples", "count", &[Cpu]),
            CPU,
            WALL,
            MEMORY[0],
            MEMORY[1],
            MEMORY[2],
            MEMORY[3],
            Column::new("lock_waits", "count", &[LockWaits]),
            Column::new("lock_delay", "nanoseconds", &[LockWaits]),
            Column::new("task_waits", "count", &[TaskWaits]),
            Column::new("task_delay", "nanoseconds", &[TaskWaits]),
            Column::new("parked_tasks", "count", &[ParkedTasks]),
        ],
        ..Self::CPU
    };

    /// A view of memory with only its bytes.
    pub(super) fn without_counts(self) -> Self {
        Self { columns: &[MEMORY[1], MEMORY[3]], ..self }
    }

    pub fn shows(&self, measure: Measure) -> bool {
        self.columns.iter().any(|column| column.measures.contains(&measure))
    }

    /// `interval` is the time between samples.
    pub(super) fn describe(&self, encoder: &mut Encoder, interval: Option<Ns>) {
        encoder.add_types(self.columns.iter().map(|column| column.value_type), self.default);
        encoder.add_period(self.period_type, interval.filter(|_| self.period_type.1 == "nanoseconds").unwrap_or(1));
    }
}

/// A summary as a view has it: the values for each stack and set of labels, unless all are 0.
pub(crate) struct Table<'a> {
    summary: &'a Summary,
    view: View,
    samples: BTreeMap<(Option<StackId>, Labels), Vec<i64>>,
    most_locations: usize,
}

impl<'a> Table<'a> {
    pub fn new(summary: &'a Summary, view: View) -> io::Result<Self> {
        let mut table = Self { summary, view, samples: BTreeMap::new(), most_locations: usize::MAX };
        for (row, &amount) in summary.rows.iter().filter(|(row, _)| view.shows(row.measure)) {
            summary.budget.take(256)?;
            // Without the time off the CPU, the time on it would pass for all of it.
            let is_known = |column: &Column| summary.about.is_wall || !column.measures.contains(&OffCpu);
            let values = view.columns.iter().map(|it| if is_known(it) { it.value(row.measure, amount) } else { 0 });
            table.add((row.stack, row.labels.clone()), values);
        }
        table.samples.retain(|_, values| values.iter().any(|&value| value != 0));
        Ok(table)
    }

    fn add(&mut self, key: (Option<StackId>, Labels), values: impl IntoIterator<Item = i64>) {
        let sums = self.samples.entry(key).or_insert_with(|| vec![0; self.view.columns.len()]);
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(value));
    }

    /// Writes it without compression. `comments` come before the summary's warnings.
    pub fn write(&self, comments: &[String], out: &mut dyn Write) -> io::Result<()> {
        let Summary { about, stacks, budget, .. } = self.summary;
        let mut encoder = Encoder::new(stacks, budget, out);
        encoder.most_locations = self.most_locations;
        self.view.describe(&mut encoder, about.interval);
        comments.iter().chain(&about.warnings).for_each(|text| encoder.add_comment(text));
        for ((stack, Labels { thread, span_name, trace_id }), values) in &self.samples {
            let labels = [(THREAD, thread), (SPAN_NAME, span_name), (TRACE_ID, trace_id)];
            let labels = labels.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?)));
            encoder.add_sample(*stack, values.iter().copied(), labels.filter(|(_, text)| !text.is_empty()))?;
        }
        encoder.finish(about.end_unix_ns - about.duration, about.duration)
    }
}

#[cfg(feature = "push")]
impl Table<'_> {
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// Leaves at most this many samples, with the same totals. Trace ids go first, and then the lightest stacks.
    pub fn shrink_to(&mut self, most_samples: usize, most_locations: usize) {
        self.most_locations = most_locations;
        if self.len() > most_samples {
            for ((stack, labels), values) in std::mem::take(&mut self.samples) {
                self.add((stack, Labels { trace_id: None, ..labels }), values);
            }
        }
        if self.len() > most_samples {
            let mut samples = Vec::from_iter(std::mem::take(&mut self.samples));
            samples.sort_by_key(|(_, values)| std::cmp::Reverse(values.iter().max().copied()));
            for (rank, (key, values)) in (1..).zip(samples) {
                self.add(
                    if rank < most_samples { key } else { (self.summary.other_stacks(), Labels::default()) },
                    values,
                );
            }
        }
    }
}
