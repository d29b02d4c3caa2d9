//! Reads the threads, with their samples and allocations, and the processes that they belong to.

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::columns::Index;
use super::document::{Meta, Samples as SampleTable, Thread};
use super::stacks::StackIds;
use super::{Origin, check_index, check_lengths, item, nanoseconds, time};
use crate::buffer::budget::Budget;
use crate::profile::Ns;
use crate::profile::timeline::{
    Allocation, Frame, FrameKind, MAX_TIME, Process, Sample, Samples, StackId, Stacks, State, Track,
};

/// Takes the samples and allocations out of `threads`. A track's marker key is its thread's index.
pub(super) fn read(
    meta: &Meta,
    threads: &mut [Thread],
    stack_ids: &[StackIds],
    stacks: &mut Stacks,
    budget: &Budget,
) -> Result<(Vec<Process>, Vec<Track>)> {
    let visible = meta.initial_visible_threads.as_ref().map(FxHashSet::<&u32>::from_iter);
    for &&index in visible.iter().flatten() {
        check_index("meta.initialVisibleThreads", index, threads.len())?;
    }
    let selected = meta.initial_selected_threads.iter().flatten().next();
    let reader = SampleReader::new(meta, threads);

    let (mut processes, mut process_indexes, mut tracks) = (Vec::new(), FxHashMap::default(), Vec::new());
    for ((index, thread), ids) in (0..).zip(threads).zip(stack_ids) {
        let process = *process_indexes.entry(thread.pid.0).or_insert(processes.len());
        let mut read_thread = || {
            if process == processes.len() {
                processes.push(new_process(meta, thread)?);
            }
            add_to_process(thread, ids, &mut processes[process])?;
            let table = thread.samples.take().context("samples is missing")?;
            Ok::<_, anyhow::Error>(Track {
                process: process as u32,
                tid: thread.tid.0,
                name: thread.name.as_str().into(),
                is_main_thread: thread.is_main_thread,
                is_visible: visible.as_ref().is_none_or(|visible| visible.contains(&index)),
                is_selected: selected == Some(&index),
                start: time("registerTime", thread.register_time.unwrap_or(0.0))?,
                end: thread.unregister_time.map(|ms| time("unregisterTime", ms)).transpose()?,
                samples: reader.read(&table, ids, stacks, budget)?,
                marker_key: index,
            })
        };
        tracks.push(read_thread().with_context(|| format!("threads[{index}]"))?);
    }
    for process in &mut processes {
        process.allocations.sort_by_key(|allocation| allocation.time);
    }
    Ok((processes, tracks))
}

fn new_process(meta: &Meta, thread: &Thread) -> Result<Process> {
    let mut pauses = Vec::new();
    for range in &thread.paused_ranges {
        // A pause that is open at one end is cut to the profile's range, once that is known.
        let edge = |ms: Option<f64>, open: Ns| ms.map_or(Ok(open), |ms| time("pausedRanges", ms));
        pauses.push((edge(range.start_time, -MAX_TIME)?, edge(range.end_time, MAX_TIME)?));
    }
    Ok(Process {
        pid: thread.pid.0,
        name: thread.process_name.as_ref().unwrap_or(&meta.product).clone(),
        start: time("processStartupTime", thread.process_startup_time.unwrap_or(0.0))?,
        end: thread.process_shutdown_time.map(|ms| time("processShutdownTime", ms)).transpose()?,
        pauses,
        graphs: Vec::new(),
        allocations: Vec::new(),
    })
}

fn add_to_process(thread: &mut Thread, ids: &[StackId], process: &mut Process) -> Result<()> {
    let Some(table) = thread.native_allocations.take() else { return Ok(()) };
    let (name, weights) = ("nativeAllocations", table.weight.as_deref().unwrap_or_default());
    let optional = [table.memory_address.as_ref().map(Vec::len), table.thread_id.as_ref().map(Vec::len)];
    check_lengths(name, table.length, optional.into_iter().flatten().chain([table.stack.len(), weights.len()]))?;
    for (row, time) in times(name, &table)?.into_iter().enumerate() {
        process.allocations.push(Allocation {
            time,
            block: table.memory_address.as_ref().map_or(row as u64, |addresses| addresses[row] as u64),
            bytes: weights[row] as i64,
            size: 0,
            stack: stack_at("nativeAllocations.stack", table.stack[row], ids)?,
            thread: table.thread_id.as_ref().map_or(thread.tid.0, |threads| threads[row].0),
        });
    }
    Ok(())
}

fn stack_at(place: &str, Index(index): Index, ids: &[StackId]) -> Result<Option<StackId>> {
    index.map(|index| item(place, ids, index).copied()).transpose()
}

/// The time of each row of the table called `name`.
pub(super) fn times(name: &str, table: &SampleTable) -> Result<Vec<Ns>> {
    let times: Vec<Ns> = match (&table.time_deltas, &table.time) {
        (Some(deltas), _) => {
            let mut sum = 0.0;
            let sums = deltas.iter().map(|delta| {
                sum += delta;
                time(name, sum)
            });
            sums.collect::<Result<_>>()?
        }
        (None, Some(column)) => {
            column.check(name)?;
            column.iter().collect::<Option<_>>().with_context(|| format!("{name} lacks a time"))?
        }
        (None, None) => Vec::new(),
    };
    check_lengths(name, table.length, [times.len()]).map(|()| times)
}

struct SampleReader {
    interval_ms: f64,
    /// The nanoseconds in a unit of `threadCPUDelta`, if that is a unit of time.
    cpu_unit: Option<f64>,
    /// Other programs sample threads that sleep too, and tell them only by their having used no CPU time.
    is_idle_without_cpu_time: bool,
}

impl SampleReader {
    fn new(meta: &Meta, threads: &[Thread]) -> Self {
        let cpu_unit = match meta.sample_units.as_ref().and_then(|units| units["threadCPUDelta"].as_str()) {
            Some("ns") => Some(1.0),
            Some("\u{b5}s") => Some(1e3),
            _ => None,
        };
        // Some write zeros throughout when they cannot measure it.
        let mut deltas = threads.iter().filter_map(|thread| thread.samples.as_ref()?.cpu_delta.as_ref()).flatten();
        let is_idle_without_cpu_time =
            meta.origin() == Origin::AnotherProgram && deltas.any(|delta| delta.is_some_and(|delta| delta > 0.0));
        Self { interval_ms: meta.interval, cpu_unit, is_idle_without_cpu_time }
    }

    fn read(&self, table: &SampleTable, ids: &[StackId], stacks: &mut Stacks, budget: &Budget) -> Result<Samples> {
        let optional = [table.weight.as_ref().map(Vec::len), table.cpu_delta.as_ref().map(Vec::len)];
        check_lengths("samples", table.length, optional.into_iter().flatten().chain([table.stack.len()]))?;
        let ms_in_unit = match table.weight_type.as_deref() {
            None | Some("samples") => self.interval_ms,
            Some("tracing-ms") => 1.0,
            Some(other) => bail!("its samples are weighed in {other}, not in time"),
        };
        let cpu_delta = |row: usize| *table.cpu_delta.as_ref()?.get(row)?;
        let (mut samples, mut last_state) = (Samples::default(), State::Running);
        for (row, time) in times("samples", table)?.into_iter().enumerate() {
            let ms = table.weight.as_ref().map_or(1.0, |weights| weights[row]) * ms_in_unit;
            let weight = nanoseconds(ms).unwrap_or(-1);
            ensure!(weight >= 0 && ms >= 0.0, "a sample weighs {ms:?} ms, which is out of range");

            let mut stack = stack_at("samples.stack", table.stack[row], ids)?;
            let mut state = match stack.map(|stack| stacks.kind_of(stacks.leaf_id(stack))) {
                Some(FrameKind::State(state)) => state,
                None if !last_state.is_of_thread() => last_state,
                _ => State::Running,
            };
            last_state = state;
            // The first row has no earlier one to be measured from, so it goes with the second.
            if self.is_idle_without_cpu_time && state == State::Running && cpu_delta(row.max(1)) == Some(0.0) {
                state = State::Blocked;
                stack = Frame::of_state(state).map(|leaf| stacks.add_call(stack, leaf));
            }
            let measured =
                cpu_delta(row).zip(self.cpu_unit).map(|(delta, unit)| ((delta * unit) as Ns).clamp(0, MAX_TIME));
            let cpu_time = measured.unwrap_or(if state.is_on_cpu() { weight } else { 0 });
            samples.push(Sample { time, weight, cpu_time, state, stack }, budget);
        }
        Ok(samples)
    }
}
