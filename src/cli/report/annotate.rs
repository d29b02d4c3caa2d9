//! `report --annotate`: one function's time by source line and by instruction.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{AddAssign, Range};

use crate::viewer::Code;
use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::some_of;
use crate::cli::document::{Document, Frame, Symbol};
use crate::cli::names::without_generic_arguments;
use crate::cli::samples::{Time, Weights};
use crate::cli::terminal::{Page, Show, duration, percent};

/// Lines and instructions without samples are shown this far around those that have some.
const CONTEXT_LINES: u32 = 2;
const CONTEXT_INSTRUCTIONS: usize = 4;

#[derive(Clone, Copy, Default, Serialize)]
struct Cost {
    self_ms: f64,
    total_ms: f64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        self.self_ms += other.self_ms;
        self.total_ms += other.total_ms;
    }
}

#[derive(Serialize)]
pub struct Annotation<'a> {
    function: &'a str,
    time: Time,
    #[serde(flatten)]
    cost: Cost,
    files: Vec<Listing<Line>>,
    /// One for each native function that it is, or was inlined into.
    symbols: Vec<Listing<Instruction>>,
}

#[derive(Serialize)]
struct Listing<T> {
    name: String,
    /// Why the text is missing, or may be wrong.
    note: Option<String>,
    rows: Vec<T>,
}

#[derive(Serialize)]
struct Line {
    line: u32,
    #[serde(flatten)]
    cost: Cost,
    text: Option<String>,
}

#[derive(Serialize)]
struct Instruction {
    address: u32,
    size: Option<u32>,
    #[serde(flatten)]
    cost: Cost,
    line: Option<u32>,
    text: Option<String>,
}

/// A frame of the function, and the time for which it was the innermost such frame.
type Hit<'a> = (Frame<'a>, Cost);

pub fn annotate<'a>(document: &'a Document, wanted: &str, time: Time) -> Result<Annotation<'a>> {
    let function = find_function(document, wanted)?;
    let hits = hits(document, function, time);
    ensure!(!hits.is_empty(), "{function} has no samples of {}; try `--time wall`", time.name());

    let mut cost = Cost::default();
    let mut code = HashMap::new();
    let mut files: BTreeMap<&str, Vec<Hit>> = BTreeMap::new();
    let mut symbols: BTreeMap<(usize, Symbol), Vec<Hit>> = BTreeMap::new();
    for hit @ (frame, own) in hits {
        cost += own;
        if let Some(file) = frame.file {
            files.entry(file).or_default().push(hit);
        }
        if let Some(lib) = frame.lib {
            code.entry(lib).or_insert_with(|| Code::load(&document.libs[lib]));
            if let Some(symbol) = frame.symbol {
                symbols.entry((lib, symbol)).or_default().push(hit);
            }
        }
    }
    ensure!(!files.is_empty() || !symbols.is_empty(), "{function} has no symbol; run `profiler symbolicate` first");
    let files = files.into_iter().map(|(file, hits)| by_line(file, &hits, &code)).collect();
    let symbols = symbols.into_iter().map(|((lib, symbol), hits)| by_instruction(symbol, &hits, &code[&lib]));
    let mut symbols = Vec::from_iter(symbols);
    let total = |listing: &Listing<Instruction>| listing.rows.iter().map(|row| row.cost.total_ms).sum::<f64>();
    symbols.sort_by(|a, b| total(b).total_cmp(&total(a)));
    Ok(Annotation { function, time, cost, files, symbols })
}

/// By its whole name, else by the end of its path, else by any part.
fn find_function<'a>(document: &'a Document, wanted: &str) -> Result<&'a str> {
    let native = document.shared.frames().filter(|frame| frame.address.is_some());
    let names = BTreeSet::from_iter(native.map(|frame| frame.function));
    let suffix = format!("::{wanted}");
    let is_instance = |name: &str| format!("::{}", without_generic_arguments(name)).ends_with(&suffix);
    let tests: [&dyn Fn(&str) -> bool; 4] =
        [&|name| name == wanted, &|name| name.ends_with(&suffix), &is_instance, &|name| name.contains(wanted)];
    for test in tests {
        match Vec::from_iter(names.iter().copied().filter(|name| test(name)))[..] {
            [] => {}
            [only] => return Ok(only),
            ref several => bail!("{wanted} matches several functions: {}", some_of(several)),
        }
    }
    bail!("no function in the profile matches {wanted}")
}

fn hits<'a>(document: &'a Document, function: &str, time: Time) -> Vec<Hit<'a>> {
    let shared = &document.shared;
    // For each stack: the function's innermost frame in it, and whether only labels are below that.
    let mut innermost: Vec<Option<(u32, bool)>> = Vec::with_capacity(shared.stack_table.length);
    for (stack, &index) in (0..).zip(&shared.stack_table.frame) {
        let above = shared.parent(stack).and_then(|parent| innermost[parent as usize]);
        innermost.push(match shared.frame(index) {
            Frame { address: None, .. } => above,
            frame if frame.function == function => Some((index, true)),
            _ => above.map(|(index, _)| (index, false)),
        });
    }
    let mut costs: BTreeMap<u32, Cost> = BTreeMap::new();
    for (stack, ms) in Weights::of_document(document, time).0 {
        if let Some((frame, is_leaf)) = stack.and_then(|stack| innermost[stack as usize]) {
            *costs.entry(frame).or_default() += Cost { self_ms: if is_leaf { ms } else { 0.0 }, total_ms: ms };
        }
    }
    costs.into_iter().map(|(frame, cost)| (shared.frame(frame), cost)).collect()
}

/// Line 0 collects the code that the compiler gave no line.
fn by_line(file: &str, hits: &[Hit], code: &HashMap<usize, Code>) -> Listing<Line> {
    let (first, _) = hits[0];
    let (source, note) = match (first.source, first.lib.map(|lib| &code[&lib]).zip(first.address)) {
        (Some(embedded), _) => (embedded.to_owned(), None),
        (None, Some((code, address))) => match code.source(address, file) {
            Ok(text) => (text, code.is_older_than(file).then(|| "the file is newer than the binary".into())),
            Err(error) => (String::new(), Some(error.to_string())),
        },
        (None, None) => (String::new(), None),
    };
    let source = Vec::from_iter(source.lines());
    let text = |line: u32| source.get(line.checked_sub(1)? as usize).map(|text| text.replace('\t', "    "));
    let mut costs: BTreeMap<u32, Cost> = BTreeMap::new();
    for (frame, cost) in hits {
        let line = frame.line.unwrap_or(0);
        *costs.entry(line).or_default() += *cost;
        let near = line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES);
        for near in near.filter(|&near| line != 0 && text(near).is_some()) {
            costs.entry(near).or_default();
        }
    }
    let rows = costs.into_iter().map(|(line, cost)| Line { line, cost, text: text(line) }).collect();
    Listing { name: file.to_owned(), note, rows }
}

fn by_instruction(symbol: Symbol, hits: &[Hit], code: &Code) -> Listing<Instruction> {
    let mut at: BTreeMap<u32, (Cost, Option<u32>)> = BTreeMap::new();
    for (frame, cost) in hits {
        at.entry(frame.address.unwrap_or(symbol.address)).or_insert((Cost::default(), frame.line)).0 += *cost;
    }
    let name = symbol.name.to_owned();
    let reach = at.keys().last().map_or(0, |last| last.saturating_sub(symbol.address).saturating_add(1));
    let decoded = match code.disassemble(symbol.address, symbol.size.unwrap_or(0).max(reach)) {
        Ok(decoded) => decoded,
        Err(error) => {
            let bare = |(address, (cost, line))| Instruction { address, size: None, cost, line, text: None };
            return Listing { name, note: Some(error.to_string()), rows: at.into_iter().map(bare).collect() };
        }
    };
    let mut near = BTreeSet::new();
    let all = Vec::from_iter(decoded.into_iter().enumerate().map(|(index, one)| {
        let (mut cost, mut line) = (Cost::default(), None);
        // A caller's address is the last byte of its call.
        let bytes: Range<u32> = one.address..one.address.saturating_add(one.size);
        for (_, &(own, own_line)) in at.range(bytes) {
            cost += own;
            line = own_line;
            near.extend(index.saturating_sub(CONTEXT_INSTRUCTIONS)..=index + CONTEXT_INSTRUCTIONS);
        }
        Instruction { address: one.address, size: Some(one.size), cost, line, text: Some(one.text) }
    }));
    let rows = all.into_iter().enumerate().filter(|(index, _)| near.contains(index)).map(|(_, row)| row).collect();
    Listing { name, note: None, rows }
}

impl Annotation<'_> {
    fn shares(&self, cost: Cost) -> [String; 2] {
        [cost.self_ms, cost.total_ms].map(|ms| if ms == 0.0 { String::new() } else { percent(ms, self.cost.total_ms) })
    }
}

impl<T> Listing<T> {
    /// Prints the rows, with dots where one does not `follow` the one before.
    fn show<const N: usize>(
        &self,
        page: &mut Page,
        header: [&str; N],
        follows: impl Fn(&T, &T) -> bool,
        cells: impl Fn(&T) -> [String; N],
    ) {
        page.heading(&self.name);
        if let Some(note) = &self.note {
            page.line(format_args!("  note: {note}"));
        }
        let dots = || std::array::from_fn(|column| if column == 2 { "...".into() } else { String::new() });
        let rows = self.rows.iter().enumerate().flat_map(|(index, row)| {
            let gap = index > 0 && !follows(&self.rows[index - 1], row);
            gap.then(dots).into_iter().chain([cells(row)])
        });
        page.table(header, rows);
    }
}

impl Show for Annotation<'_> {
    fn show(&self, page: &mut Page) {
        let (own, total) = (duration(self.cost.self_ms), duration(self.cost.total_ms));
        page.line(format_args!("{}: {own} self and {total} total {}", self.function, self.time.name()));
        for file in &self.files {
            let follows = |a: &Line, b: &Line| a.line + 1 == b.line;
            file.show(page, ["self", "total", "line", "source"], follows, |row| {
                let [own, total] = self.shares(row.cost);
                let text = if row.line == 0 { "(no line)" } else { row.text.as_deref().unwrap_or_default() };
                [own, total, row.line.to_string(), text.into()]
            });
        }
        for symbol in &self.symbols {
            let follows = |a: &Instruction, b: &Instruction| a.size.is_none_or(|size| a.address + size == b.address);
            symbol.show(page, ["self", "total", "address", "line", "instruction"], follows, |row| {
                let [own, total] = self.shares(row.cost);
                let line = row.line.map(|line| line.to_string()).unwrap_or_default();
                [own, total, format!("{:#x}", row.address), line, row.text.clone().unwrap_or_default()]
            });
        }
    }
}
