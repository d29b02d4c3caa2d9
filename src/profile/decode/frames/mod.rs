//! Finds the code addresses in a recording's stacks, and turns each into frames with names, files and lines.
//!
//! A library's debug information can take more memory than all the rest. So the addresses are collected first, and
//! each library's symbols are dropped before the next one's are read.

mod generated;

use std::io::Read;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::samples::Observations;
use super::tail_calls::Callees;
use super::trail::Trail;
use crate::buffer::budget::{Budget, OutOfMemory, SMALL_ALLOCATION};
use crate::buffer::cells::blob;
use crate::buffer::layout::Word;
use crate::buffer::wire::{Reader, kind, note};
use crate::profile::Profile;
use crate::profile::records::{Chunk, Items};
use crate::profile::timeline::{Frame, FrameId, FrameKind, Library, Stacks, Symbol};
use crate::symbols::perf_map::PerfMap;
use crate::symbols::{Located, Lookup, Module, NativeSymbol, SourceFrame, Usage, WarmSymbols};

/// Larger source files are not embedded.
const SOURCE_LIMIT: u64 = 4 << 20;
/// For what is read of a library's files in order to identify them.
const FILE_HEADERS: usize = 256 << 10;
/// Code is busy if one in this many samples of running threads ends in it, and at least this many do.
const BUSY: usize = 20;

/// For each code address, the frame of its function and then one for each function that is inlined there.
pub(super) type Chains = FxHashMap<u64, Rc<[FrameId]>>;

#[derive(Default)]
pub(super) struct Symbolicated {
    pub(super) chains: Chains,
    pub(super) callees: Callees,
    /// What the frames of a library lack: its path, and the warning.
    pub(super) warnings: Vec<(String, String)>,
}

/// A code address, and how it is used.
type Code = (u64, Uses);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Uses {
    /// How many samples of running threads end there.
    samples: usize,
    is_in_a_wait: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum StackOf {
    Running,
    Blocked,
    Event,
}

pub(super) fn look_up_all(
    profile: &Profile,
    mut warm: Option<&mut WarmSymbols>,
    stacks: &mut Stacks,
    budget: &Budget,
) -> Result<Symbolicated, OutOfMemory> {
    let codes = collect_codes(profile, budget)?;
    let all_samples = codes.iter().map(|(_, uses)| uses.samples).sum();
    let mut lookups = Lookups { stacks, budget, all_samples, found: Symbolicated::default() };
    // The program is the first library, even if no frame lies in it.
    let program = profile.catalog.modules.iter().find(|module| module.is_main);
    lookups.stacks.libraries.extend(program.map(|program| Library::new(&program.binary, true)));
    if let Some(program) = program {
        let warning = with_symbols(profile, program, &mut warm, |symbols| symbols.warning(true));
        lookups.found.warnings.extend(warning.map(|text| (lookups.stacks.libraries[0].path.clone(), text)));
    }

    let (mut rest, mut generated) = (&codes[..], Vec::new());
    while let Some(&(code, uses)) = rest.first() {
        let Some(module) = profile.catalog.module_of(code) else {
            budget.push(&mut generated, (code, uses));
            rest = &rest[1..];
            continue;
        };
        let is_within = |&&(code, _): &&Code| {
            profile.catalog.module_of(code).is_some_and(|its| its.codes.start == module.codes.start)
        };
        let (within, later) = rest.split_at(rest.iter().take_while(is_within).count().max(1));
        let is_program = program.is_some_and(|program| program.codes.start == module.codes.start);
        if !is_program {
            budget.take(4 * SMALL_ALLOCATION)?;
            lookups.stacks.libraries.push(Library::new(&module.binary, false));
        }
        let library = if is_program { 0 } else { lookups.stacks.libraries.len() as u32 - 1 };
        budget.take(FILE_HEADERS + size_of_val(within))?;
        with_symbols(profile, &module, &mut warm, |symbols| lookups.add_module(&module, symbols, library, within))?;
        rest = later;
    }
    if !generated.is_empty() {
        let mut unread = PerfMap::default();
        lookups.add_generated_code(profile, warm.map_or(&mut unread, WarmSymbols::perf_map), &generated)?;
    }
    if profile.contents.header(Word::EmbedSources) != 0 {
        embed_sources(lookups.stacks, budget);
    }
    budget.check().map(|()| lookups.found)
}

fn with_symbols<R>(
    profile: &Profile,
    module: &Module,
    warm: &mut Option<&mut WarmSymbols>,
    work: impl FnOnce(&mut dyn Lookup) -> R,
) -> R {
    let load = || profile.catalog.symbols_of(module);
    match warm {
        Some(warm) => work(warm.of(module, load)),
        None => work(&mut *load()),
    }
}

/// In order of their addresses.
fn collect_codes(profile: &Profile, budget: &Budget) -> Result<Vec<Code>, OutOfMemory> {
    let (index, catalog, clock) = (profile.index(), &profile.catalog, profile.clock());
    let mut uses_by_code: FxHashMap<u64, Uses> = FxHashMap::default();
    let mut collect = |trail: &mut Trail, of: StackOf| {
        let openings = trail.spans.iter().filter_map(|(_, opening)| *opening);
        for code in trail.codes[trail.collected..].iter().copied().chain(openings) {
            if budget.reserve_entry(&mut uses_by_code).is_ok() {
                uses_by_code.entry(code).or_default().is_in_a_wait |= of == StackOf::Blocked;
            }
        }
        trail.collected = trail.codes.len();
        if of == StackOf::Running
            && let Some(uses) = trail.codes.last().and_then(|leaf| uses_by_code.get_mut(leaf))
        {
            uses.samples += 1;
        }
    };
    for entry in index.chunks.iter().filter(|entry| entry.has_stacks) {
        let mut trail = Trail::default();
        for record in Chunk::open(profile.contents.chunk(entry.number as usize)).into_iter().flatten() {
            let is_held = index.holds(&record, clock);
            let is_known_stack = record.kind == kind::NOTE && record.site == note::KNOWN_STACK;
            if is_held || is_known_stack || Observations::wants(profile, &record, is_held) {
                let of = match (record.kind, record.site) {
                    (kind::NOTE, note::RUNNING) => StackOf::Running,
                    (kind::NOTE, note::SLICE | note::WAS_BLOCKED) => StackOf::Blocked,
                    _ => StackOf::Event,
                };
                trail.with_stack(record.items, |trail| collect(trail, of));
            } else {
                trail.skip(record.items);
            }
        }
        budget.check()?;
    }
    let open_spans = index.open_spans.iter().map(|&number| &catalog.open_spans[number]);
    let waits = index.earlier_waits.iter().map(|&number| &catalog.waits[number]);
    for blob in open_spans.chain(waits).chain(&catalog.live_allocations).chain(index.known_stacks(catalog)) {
        let of = if blob.kind == blob::WAIT { StackOf::Blocked } else { StackOf::Event };
        Trail::default().with_stack(Items(Reader(&blob.bytes)), |trail| collect(trail, of));
    }
    let mut codes = Vec::new();
    budget.reserve(&mut codes, uses_by_code.len())?;
    codes.extend(uses_by_code);
    codes.sort_unstable();
    Ok(codes)
}

struct Lookups<'a> {
    stacks: &'a mut Stacks,
    budget: &'a Budget,
    all_samples: usize,
    found: Symbolicated,
}

impl Lookups<'_> {
    fn add_module(
        &mut self,
        module: &Module,
        symbols: &mut dyn Lookup,
        library: u32,
        codes: &[Code],
    ) -> Result<(), OutOfMemory> {
        let addresses = Vec::from_iter(codes.iter().map(|(code, _)| (code - module.codes.start) as u32));
        symbols.expect_only(&addresses);
        let (mut named_samples, mut unnamed_samples) = (0, 0);
        for (&(code, Uses { samples, is_in_a_wait }), &address) in codes.iter().zip(&addresses) {
            symbols.make_room(address, module.is_main, self.budget)?;
            let (symbol, frames) = match symbols.lookup(address) {
                Some(Located { symbol, frames }) => {
                    named_samples += samples;
                    (Some(symbol), frames)
                }
                None => {
                    unnamed_samples += samples;
                    unnamed(&*symbols, &self.stacks.libraries[library as usize], address)
                }
            };
            let symbol = symbol.as_ref().map(|one| Symbol { address: one.address, size: one.size, name: &*one.name });
            let chain = (0..).zip(&frames).map(|(inline_depth, SourceFrame { function, file, line })| {
                let (place, file) = (Some((library, address)), file.as_deref());
                let frame = Frame::named(FrameKind::Code, function.as_str());
                self.stacks.add_frame(Frame { place, inline_depth, symbol, file, line: *line, ..frame })
            });
            let chain = chain.collect();
            self.add_chain(code, chain)?;
            if is_in_a_wait && module.is_main && library == 0 {
                self.found.callees.add(address, &*symbols, self.stacks, self.budget)?;
            }
        }

        let usage = Usage {
            is_main_program: module.is_main,
            is_busy: self.is_busy(named_samples + unnamed_samples),
            is_busy_in_unnamed_code: self.is_busy(unnamed_samples),
        };
        // What the main program's files lack has been noted already.
        let about_files = if module.is_main { None } else { symbols.warning(false) };
        let path = &self.stacks.libraries[library as usize].path;
        let warnings = about_files.into_iter().chain(symbols.warnings_of_lookups(usage));
        self.found.warnings.extend(warnings.map(|warning| (path.clone(), warning)));
        Ok(())
    }

    fn is_busy(&self, samples: usize) -> bool {
        samples >= BUSY && samples >= self.all_samples / BUSY
    }

    fn add_chain(&mut self, code: u64, chain: Rc<[FrameId]>) -> Result<(), OutOfMemory> {
        self.budget.take(4 * SMALL_ALLOCATION)?;
        self.budget.reserve_entry(&mut self.found.chains)?;
        self.found.chains.insert(code, chain);
        Ok(())
    }
}

/// Code without a name is called after the start of its function or, if that is not known, its own address.
fn unnamed(symbols: &dyn Lookup, library: &Library, address: u32) -> (Option<NativeSymbol>, Vec<SourceFrame>) {
    let bounds = symbols.unnamed_function(address);
    let function = library.name_for_address(bounds.as_ref().map_or(address, |bounds| bounds.start));
    let symbol = bounds.map(|bounds| NativeSymbol {
        name: function.clone(),
        address: bounds.start,
        size: Some(bounds.len() as u32),
    });
    (symbol, vec![SourceFrame { function, file: None, line: None }])
}

fn embed_sources(stacks: &mut Stacks, budget: &Budget) {
    let files = std::collections::BTreeSet::from_iter(stacks.frames().filter_map(|frame| frame.file));
    for file in Vec::from_iter(files.into_iter().map(str::to_owned)) {
        if let Some(text) = read_source(&file, budget) {
            stacks.embed_source(&file, text);
        }
    }
}

fn read_source(path: &str, budget: &Budget) -> Option<String> {
    let file = std::fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= SOURCE_LIMIT)?;
    // The bytes, the text, and that with its escapes in a writer's buffer.
    budget.take(8 * file.len() as usize).ok()?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(SOURCE_LIMIT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
