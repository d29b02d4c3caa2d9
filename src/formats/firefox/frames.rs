//! Turns code addresses and labels into frames, and writes the tables of frames, functions and libraries.

use std::borrow::Cow;
use std::io::Read;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::json::Json;
use super::table::{Strings, Table};
use crate::buffer::budget::{Budget, OutOfMemory, SMALL_ALLOCATION};
use crate::profile::catalog::Catalog;
use crate::symbols::{self, Located, Lookup, Module, NativeSymbol, SourceFrame, Usage};

/// Larger source files are not embedded.
const SOURCE_LIMIT: u64 = 4 << 20;
/// For what is read of a library's files in order to identify them.
const FILE_HEADERS: usize = 256 << 10;
/// Code is busy if one in this many samples of running threads ends in it, and at least this many do.
const BUSY: usize = 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Frame {
    function: u32,
    /// The library, and the address in it.
    place: Option<(u32, u32)>,
    symbol: Option<u32>,
    inline_depth: u32,
    line: Option<u32>,
    category: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    library: Option<u32>,
    source: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Symbol {
    library: u32,
    address: u32,
    name: u32,
    size: Option<u32>,
}

pub(super) struct Frames<'a> {
    catalog: &'a Catalog,
    budget: &'a Budget,
    pub(super) strings: Strings<'a>,
    frames: Table<'a, Frame>,
    functions: Table<'a, Function>,
    symbols: Table<'a, Symbol>,
    /// File names, in `strings`.
    sources: Table<'a, u32>,
    /// Where the modules that frames lie in start, and each with its symbols.
    libraries: Table<'a, u64>,
    loaded: Vec<Library<'a>>,
    chains: FxHashMap<u64, Rc<[u32]>>,
    /// How many samples of running threads there are.
    samples: usize,
}

struct Library<'a> {
    module: Cow<'a, Module>,
    symbols: Box<dyn Lookup>,
    /// What the names of its unnamed functions start with.
    unnamed_prefix: String,
    /// How many samples of running threads end in it, and in its code without names.
    samples: usize,
    unnamed_samples: usize,
}

impl Library<'_> {
    /// Code without a name is called after the start of its function or, if that is not known, its own address.
    fn look_up(&self, address: u32) -> (Option<NativeSymbol>, Vec<SourceFrame>) {
        if let Some(Located { symbol, frames }) = self.symbols.lookup(address) {
            return (Some(symbol), frames);
        }
        let bounds = self.symbols.unnamed_function(address);
        let function = format!("{}{:x}", self.unnamed_prefix, bounds.as_ref().map_or(address, |bounds| bounds.start));
        let symbol = bounds.map(|bounds| NativeSymbol {
            name: function.clone(),
            address: bounds.start,
            size: Some(bounds.len() as u32),
        });
        (symbol, vec![SourceFrame { function, file: None, line: None }])
    }
}

fn file_name(module: &Module) -> String {
    module.binary.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl<'a> Frames<'a> {
    pub(super) fn new(catalog: &'a Catalog, budget: &'a Budget) -> Self {
        Self {
            catalog,
            budget,
            strings: Strings::new(budget),
            frames: Table::new(budget),
            functions: Table::new(budget),
            symbols: Table::new(budget),
            sources: Table::new(budget),
            libraries: Table::new(budget),
            loaded: Vec::new(),
            chains: FxHashMap::default(),
            samples: 0,
        }
    }

    /// A frame that is no code. Without a category, it has its caller's.
    pub(super) fn label(&mut self, name: &str, category: Option<u32>) -> u32 {
        let function =
            self.functions.index(Function { name: self.strings.index_of(name), library: None, source: None });
        self.frames.index(Frame { function, category, ..Frame::default() })
    }

    pub(super) fn is_label(&self, frame: u32) -> bool {
        self.frames.rows[frame as usize].place.is_none()
    }

    /// The same frame at another depth of inlining.
    pub(super) fn at_depth(&mut self, frame: u32, inline_depth: u32) -> u32 {
        let row = self.frames.rows[frame as usize];
        if row.inline_depth == inline_depth { frame } else { self.frames.index(Frame { inline_depth, ..row }) }
    }

    /// The frames at a code address: its function's, then one for each that is inlined there.
    pub(super) fn chain(&mut self, code: u64) -> Rc<[u32]> {
        if let Some(chain) = self.chains.get(&code) {
            return chain.clone();
        }
        // Without memory any frame will do, as the export is about to fail.
        let Ok(chain) = self.look_up(code).map(Rc::<[u32]>::from) else { return Rc::new([self.label("", None)]) };
        self.chains.insert(code, chain.clone());
        chain
    }

    pub(super) fn name(&self, frame: u32) -> &str {
        self.strings.get(self.functions.rows[self.frames.rows[frame as usize].function as usize].name)
    }

    /// How many functions two chains share from the outside in.
    pub(super) fn shared_functions(&self, one: &[u32], other: &[u32]) -> usize {
        let name = |frame: &u32| self.functions.rows[self.frames.rows[*frame as usize].function as usize].name;
        one.iter().zip(other).take_while(|(one, other)| name(one) == name(other)).count()
    }

    /// Also makes room for the result in `chains`.
    fn look_up(&mut self, code: u64) -> Result<Vec<u32>, OutOfMemory> {
        self.budget.reserve_entry(&mut self.chains)?;
        self.budget.take(4 * SMALL_ALLOCATION)?;
        let Some(module) = self.catalog.module_of(code) else {
            return Ok(vec![self.label(&format!("{code:#x}"), None)]);
        };
        let (library, address) = (self.libraries.index(module.codes.start), (code - module.codes.start) as u32);
        if library as usize == self.loaded.len() {
            self.budget.take(FILE_HEADERS)?;
            let (symbols, unnamed_prefix) = (self.catalog.symbols_of(&module), format!("{}+0x", file_name(&module)));
            self.loaded.push(Library { module, symbols, unnamed_prefix, samples: 0, unnamed_samples: 0 });
        }
        let loaded = &mut self.loaded[library as usize];
        loaded.symbols.make_room(address, loaded.module.is_main, self.budget)?;
        let (symbol, frames) = loaded.look_up(address);
        let symbol = symbol.map(|NativeSymbol { name, address, size }| {
            self.symbols.index(Symbol { library, address, name: self.strings.index_of(name.as_str()), size })
        });
        let frame = |(inline_depth, frame): (u32, SourceFrame)| {
            let source = frame.file.map(|file| self.sources.index(self.strings.index_of(file.as_str())));
            let name = self.strings.index_of(frame.function.as_str());
            let function = self.functions.index(Function { name, library: Some(library), source });
            let place = Some((library, address));
            self.frames.index(Frame { function, place, symbol, inline_depth, line: frame.line, category: None })
        };
        Ok((0..).zip(frames).map(frame).collect())
    }

    fn modules(&self) -> impl Iterator<Item = &Module> {
        self.loaded.iter().map(|library| &*library.module)
    }

    /// Notes that a sample of a running thread ends in `frame`, which shows whose missing names matter.
    pub(super) fn count_sample(&mut self, frame: u32) {
        self.samples += 1;
        if let Some((library, _)) = self.frames.rows[frame as usize].place {
            let is_unnamed = self.name(frame).starts_with(&self.loaded[library as usize].unnamed_prefix);
            let library = &mut self.loaded[library as usize];
            library.samples += 1;
            library.unnamed_samples += usize::from(is_unnamed);
        }
    }

    /// What the frames lack, but for the warning about the main program's files, which `Profile::warnings` has.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let is_busy = |samples: usize| samples >= BUSY && samples >= self.samples / BUSY;
        self.loaded.iter().flat_map(move |Library { module, symbols, samples, unnamed_samples, .. }| {
            let usage = Usage {
                is_main_program: module.is_main,
                is_busy: is_busy(*samples),
                is_busy_in_unnamed_code: is_busy(*unnamed_samples),
            };
            let about_files = if module.is_main { None } else { symbols.warning(false) };
            about_files.into_iter().chain(symbols.warnings_of_lookups(usage))
        })
    }

    pub(super) fn write_libs(&self, out: &mut Json) {
        let library = |module: &Module| {
            let (name, path, id) = (file_name(module), module.binary.path.to_string_lossy(), &module.binary.id);
            json!({
                "arch": std::env::consts::ARCH, "name": name, "path": path, "debugName": name, "debugPath": path,
                "breakpadId": symbols::breakpad_id(id),
                "codeId": module.binary.has_build_id.then(|| symbols::code_id(id)),
            })
        };
        out.array(self.modules(), |out, module| out.value(&library(module)));
    }

    /// The members of `shared`, but for the stacks.
    pub(super) fn write(&mut self, out: &mut Json, embed_sources: bool) {
        self.write_frames(out);
        self.write_functions(out);
        let names: Vec<String> = self.modules().map(file_name).collect();
        out.key("resourceTable").object(|out| {
            out.column("name", names.iter().map(|name| Some(self.strings.index_of(name.as_str()))));
            out.constant_column("host", "null", names.len());
            out.constant_column("type", "1", names.len());
            out.key("length").integer(names.len());
        });
        out.key("nativeSymbols").object(|out| {
            let rows = &self.symbols.rows;
            out.column("libIndex", rows.iter().map(|symbol| Some(symbol.library)));
            out.column("address", rows.iter().map(|symbol| Some(symbol.address)));
            out.column("name", rows.iter().map(|symbol| Some(symbol.name)));
            out.column("functionSize", rows.iter().map(|symbol| symbol.size));
            out.key("length").integer(rows.len());
        });
        self.write_sources(out, embed_sources);
        out.key("sourceLocationTable").value(&json!({"source": [], "line": [], "column": [], "length": 0}));
        out.key("stringArray").array(self.strings.iter(), |out, string| out.string(string));
    }

    fn write_frames(&self, out: &mut Json) {
        let rows = &self.frames.rows;
        out.key("frameTable").object(|out| {
            out.column("address", rows.iter().map(|frame| Some(frame.place.map_or(-1, |place| i64::from(place.1)))));
            out.column("lib", rows.iter().map(|frame| Some(frame.place.map_or(-1, |place| i64::from(place.0)))));
            out.column("inlineDepth", rows.iter().map(|frame| Some(frame.inline_depth)));
            out.column("func", rows.iter().map(|frame| Some(frame.function)));
            out.column("nativeSymbol", rows.iter().map(|frame| frame.symbol));
            out.column("category", rows.iter().map(|frame| frame.category));
            out.column("subcategory", rows.iter().map(|frame| frame.category.map(|_| 0)));
            out.column("line", rows.iter().map(|frame| frame.line));
            for (key, json) in [("column", "null"), ("innerWindowID", "0"), ("originalLocation", "null")] {
                out.constant_column(key, json, rows.len());
            }
            out.key("length").integer(rows.len());
        });
    }

    fn write_functions(&self, out: &mut Json) {
        let rows = &self.functions.rows;
        out.key("funcTable").object(|out| {
            out.column("name", rows.iter().map(|function| Some(function.name)));
            out.column("resource", rows.iter().map(|function| Some(function.library.map_or(-1, i64::from))));
            out.column("source", rows.iter().map(|function| function.source));
            for key in ["isJS", "relevantForJS"] {
                out.constant_column(key, "false", rows.len());
            }
            for key in ["lineNumber", "columnNumber", "originalLocation"] {
                out.constant_column(key, "null", rows.len());
            }
            out.key("length").integer(rows.len());
        });
    }

    fn write_sources(&self, out: &mut Json, embed: bool) {
        let rows = &self.sources.rows;
        out.key("sources").object(|out| {
            out.column("filename", rows.iter().copied().map(Some));
            for (key, json) in [("id", "null"), ("startLine", "1"), ("startColumn", "1"), ("sourceMapURL", "null")] {
                out.constant_column(key, json, rows.len());
            }
            out.key("content").array(rows, |out, &name| {
                match embed.then(|| read_source(self.strings.get(name), self.budget)).flatten() {
                    Some(text) => out.string(&text),
                    None => out.raw("null"),
                }
            });
            out.key("length").integer(rows.len());
        });
    }
}

fn read_source(path: &str, budget: &Budget) -> Option<String> {
    let file = std::fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= SOURCE_LIMIT)?;
    // The bytes, the text, and that with its escapes in the writer's buffer.
    budget.take(8 * file.len() as usize).ok()?;
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(SOURCE_LIMIT).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
