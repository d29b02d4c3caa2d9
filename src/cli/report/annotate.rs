//! `report --annotate`: one function's time by source line and by instruction.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::some_of;
use crate::analysis::function_costs::{Cost, Hit, hits, matching};
use crate::cli::figures::{duration, percent};
use crate::cli::terminal::{Page, Show};
use crate::profile::timeline::{Stacks, Symbol, Time, Timeline};
use crate::viewer::Code;

/// Lines and instructions without samples are shown this far around those that have some.
const CONTEXT_LINES: u32 = 2;
const CONTEXT_INSTRUCTIONS: usize = 4;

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

pub fn annotate<'a>(timeline: &'a Timeline, wanted: &str, time: Time) -> Result<Annotation<'a>> {
    let stacks = &timeline.stacks;
    let function = match matching(stacks, wanted)[..] {
        [] => bail!("no function in the profile matches {wanted}"),
        [only] => only,
        ref several => bail!("{wanted} matches several functions: {}", some_of(several)),
    };
    let hits = hits(timeline, function, time);
    ensure!(!hits.is_empty(), "{function} has no samples of {}; try `--time wall`", time.name());

    let mut cost = Cost::default();
    let mut code = HashMap::new();
    let mut files: BTreeMap<&str, Vec<Hit>> = BTreeMap::new();
    let mut symbols: BTreeMap<(u32, Symbol<&str>), Vec<Hit>> = BTreeMap::new();
    for hit @ (frame, own) in hits {
        cost += own;
        if let Some(file) = frame.file {
            files.entry(file).or_default().push(hit);
        }
        if let Some((lib, _)) = frame.place {
            code.entry(lib).or_insert_with(|| Code::load(&stacks.libraries[lib as usize]));
            if let Some(symbol) = frame.symbol {
                symbols.entry((lib, symbol)).or_default().push(hit);
            }
        }
    }
    ensure!(!files.is_empty() || !symbols.is_empty(), "{function} has no symbol; run `profiler symbolicate` first");
    let files = files.into_iter().map(|(file, hits)| by_line(file, &hits, stacks, &code)).collect();
    let symbols = symbols.into_iter().map(|((lib, symbol), hits)| by_instruction(symbol, &hits, &code[&lib]));
    let mut symbols = Vec::from_iter(symbols);
    let total = |listing: &Listing<Instruction>| listing.rows.iter().map(|row| row.cost.total_ms).sum::<f64>();
    symbols.sort_by(|a, b| total(b).total_cmp(&total(a)));
    Ok(Annotation { function, time, cost, files, symbols })
}

/// Line 0 collects the code that the compiler gave no line.
fn by_line(file: &str, hits: &[Hit], stacks: &Stacks, code: &HashMap<u32, Code>) -> Listing<Line> {
    let (first, _) = hits[0];
    let (source, note) = match (stacks.source(file), first.place.map(|(lib, address)| (&code[&lib], address))) {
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

fn by_instruction(symbol: Symbol<&str>, hits: &[Hit], code: &Code) -> Listing<Instruction> {
    let mut at: BTreeMap<u32, (Cost, Option<u32>)> = BTreeMap::new();
    for (frame, cost) in hits {
        at.entry(frame.place.map_or(symbol.address, |(_, address)| address))
            .or_insert((Cost::default(), frame.line))
            .0 += *cost;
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
