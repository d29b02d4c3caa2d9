//! Checks that columns are as long as their tables, that indexes point into theirs, and that times can be added up.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Document, Markers, Samples, Thread};

/// No time lies further from 1970, and none lasts longer: 31,000 years.
const MAX_MS: f64 = 1e15;

/// Checks that each of a table's columns has its `length`.
macro_rules! lengths {
    ($name:expr, $table:expr, $($column:ident),+) => {
        for found in [$($table.$column.len()),+] {
            ensure!(found == $table.length, "{} has the length {}, but a column of {found}", $name, $table.length);
        }
    };
}

fn indexes<'a>(column: &str, values: impl IntoIterator<Item = &'a u32>, limit: usize) -> Result<()> {
    match values.into_iter().find(|&&index| index as usize >= limit) {
        Some(index) => bail!("{column} has the index {index}, which is out of range (there are {limit})"),
        None => Ok(()),
    }
}

/// `values` count from `meta.startTime`.
fn times(column: &str, values: impl IntoIterator<Item = f64>, document: &Document) -> Result<()> {
    match values.into_iter().find(|time| (document.meta.start_time + time).abs() > MAX_MS) {
        Some(time) => bail!("{column} has the time {time:?}, which is out of range"),
        None => Ok(()),
    }
}

pub(super) fn document(document: &Document) -> Result<()> {
    shared(document)?;
    let threads = document.threads.len();
    ensure!(threads > 0, "it has no threads");
    let meta = &document.meta;
    ensure!(meta.interval > 0.0, "meta.interval is not positive");
    ensure!(meta.interval <= MAX_MS, "meta.interval is out of range");
    ensure!(meta.start_time.abs() <= MAX_MS, "meta.startTime is out of range");
    let (start, end) = (meta.profiling_start_time, meta.profiling_end_time);
    times("meta", start.into_iter().chain(end), document)?;
    ensure!(start.zip(end).is_none_or(|(start, end)| start <= end), "meta.profilingEndTime is before its start");
    for (index, one) in document.threads.iter().enumerate() {
        thread(one, document).with_context(|| format!("threads[{index}]"))?;
    }
    let visible = document.meta.initial_visible_threads.iter().flatten();
    let mut named = visible.chain(document.counters.iter().map(|counter| &counter.main_thread_index));
    if let Some(index) = named.find(|&&index| index >= threads) {
        bail!("the thread index {index} is out of range (there are {threads})");
    }
    Ok(())
}

fn shared(Document { shared, libs, meta, .. }: &Document) -> Result<()> {
    let (stacks, frames, funcs) = (&shared.stack_table, &shared.frame_table, &shared.func_table);
    let (symbols, sources, strings) = (&shared.native_symbols, &shared.sources, shared.string_array.len());
    lengths!("stackTable", stacks, frame, prefix_offset);
    lengths!("frameTable", frames, address, lib, inline_depth, func, native_symbol, category, subcategory, line);
    lengths!("funcTable", funcs, name, relevant_for_js, source);
    lengths!("nativeSymbols", symbols, address, name, function_size);
    lengths!("sources", sources, filename, content);

    indexes("stackTable.frame", &stacks.frame, frames.length)?;
    indexes("frameTable.func", &frames.func, funcs.length)?;
    indexes("frameTable.nativeSymbol", frames.native_symbol.iter().flatten(), symbols.length)?;
    indexes("frameTable.category", frames.category.iter().flatten(), meta.categories.len())?;
    indexes("funcTable.name", &funcs.name, strings)?;
    indexes("funcTable.source", funcs.source.iter().flatten(), sources.length)?;
    indexes("nativeSymbols.name", &symbols.name, strings)?;
    indexes("sources.filename", &sources.filename, strings)?;
    if let Some(lib) = frames.lib.iter().find(|lib| !(-1..libs.len() as i64).contains(lib)) {
        bail!("frameTable.lib has the index {lib}, which is out of range (there are {})", libs.len());
    }
    if let Some((row, _)) = stacks.prefix_offset.iter().enumerate().find(|&(row, &offset)| offset as usize > row) {
        bail!("stackTable.prefixOffset is out of range in row {row}");
    }
    Ok(())
}

fn thread(thread: &Thread, document: &Document) -> Result<()> {
    let stacks = document.shared.stack_table.length;
    samples("samples", &thread.samples, stacks)?;
    let weight_type = thread.samples.weight_type.as_str();
    ensure!(matches!(weight_type, "samples" | "tracing-ms"), "its samples are weighed in {weight_type}, not in time");
    times("samples", thread.samples.time.iter().copied(), document)?;
    let mut weights = (0..thread.samples.length).map(|row| thread.samples.milliseconds(row, document.meta.interval));
    if let Some(ms) = weights.find(|ms| !(0.0..=MAX_MS).contains(ms)) {
        bail!("a sample weighs {ms:?} ms, which is out of range");
    }
    for key in ["registerTime", "unregisterTime"] {
        times(key, thread.rest.get(key).and_then(Value::as_f64), document)?;
    }
    if let Some(allocations) = &thread.native_allocations {
        samples("nativeAllocations", allocations, stacks)?;
        times("nativeAllocations", allocations.time.iter().copied(), document)?;
    }
    markers(&thread.markers, document)
}

fn samples(name: &str, samples: &Samples, stacks: usize) -> Result<()> {
    lengths!(name, samples, time, stack);
    let weights = samples.weight.as_ref().map_or(samples.length, Vec::len);
    ensure!(weights == samples.length, "{name} has the length {}, but a column of {weights}", samples.length);
    indexes(&format!("{name}.stack"), samples.stack.iter().flatten(), stacks)
}

fn markers(markers: &Markers, document: &Document) -> Result<()> {
    #[derive(Deserialize)]
    struct Data {
        cause: Option<Cause>,
    }
    #[derive(Deserialize)]
    struct Cause {
        stack: Option<u32>,
    }

    lengths!("markers", markers, name, phase, start_time, end_time, category, data);
    indexes("markers.name", &markers.name, document.shared.string_array.len())?;
    indexes("markers.category", &markers.category, document.meta.categories.len())?;
    times("markers", markers.start_time.iter().chain(&markers.end_time).filter_map(|time| time.get()), document)?;
    for row in 0..markers.length {
        let times = (markers.phase[row], markers.start_time[row].get(), markers.end_time[row].get());
        let whole = matches!(times, (0 | 2, Some(_), _) | (1, Some(_), Some(_)) | (3, _, Some(_)));
        ensure!(whole, "marker {row} lacks a time for its phase, {}", times.0);
        let data: Option<Data> =
            serde_json::from_str(markers.data[row].json()).with_context(|| format!("the data of marker {row}"))?;
        let stack = data.and_then(|data| data.cause?.stack);
        indexes("a marker's cause.stack", &stack, document.shared.stack_table.length)?;
    }
    Ok(())
}
