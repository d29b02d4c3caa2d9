//! Decodes a recording's blobs: sites, modules, messages, open spans, live allocations and the levels of graphs.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::records::Items;
use crate::buffer::budget::{Budget, OutOfMemory};
use crate::buffer::cells::blob;
use crate::buffer::copy::{BlobCopy, Contents};
use crate::buffer::layout::Word;
use crate::buffer::wire::{Identity, Reader};
#[cfg(portable)]
use crate::symbols::loaded::{Loaded, Loader};
use crate::symbols::{Binary, Lookup, Module, Symbols, path_from};

const GRAPHS: [&str; 3] = ["line", "line-filled", "bar"];
const COLORS: [&str; 10] = ["blue", "green", "grey", "ink", "magenta", "orange", "purple", "red", "teal", "yellow"];

pub(crate) struct Key {
    pub(crate) key: String,
    pub(crate) label: String,
    pub(crate) format: String,
    pub(crate) graph: String,
    pub(crate) color: String,
}

pub(crate) struct Site {
    /// A `wire::site`.
    pub(crate) kind: u8,
    /// `None` if each event brings its own.
    pub(crate) name: Option<String>,
    pub(crate) category: String,
    pub(crate) file: String,
    pub(crate) line: u32,
    pub(crate) keys: Vec<Key>,
}

impl Site {
    /// Its name, if it is one of the profiler's own sites, which are those without a category.
    pub(crate) fn name_if_profilers(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| self.category.is_empty())
    }

    /// Its name or, if each event brings its own, its file and line.
    pub(crate) fn name_or_place(&self) -> Cow<'_, str> {
        self.name.as_deref().map_or_else(|| format!("{}:{}", self.file, self.line).into(), Cow::Borrowed)
    }
}

/// Where one lane had brought one graph when the recording was copied.
pub(crate) struct Level {
    pub(crate) key: u64,
    pub(crate) blob: BlobCopy,
}

impl Level {
    pub(crate) fn first_point(&self) -> Items<'_> {
        Items(Reader(&self.blob.bytes[size_of::<u64>()..]))
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) sites: FxHashMap<u32, Site>,
    /// In order of their codes.
    pub(crate) modules: Vec<Module>,
    /// Knows the modules instead, if this process made the recording.
    #[cfg(portable)]
    pub(crate) loader: Option<Loader>,
    /// With the time at which each had that name.
    pub(crate) threads: Vec<(u64, Identity)>,
    pub(crate) open_spans: Vec<BlobCopy>,
    pub(crate) late_tasks: Vec<BlobCopy>,
    pub(crate) known_stacks: Vec<BlobCopy>,
    pub(crate) waits: Vec<BlobCopy>,
    pub(crate) live_allocations: Vec<BlobCopy>,
    pub(crate) levels: Vec<Level>,
    /// Since when points have counted towards no level, if any have.
    pub(crate) levels_missing: Option<u64>,
    pub(crate) warnings: Vec<String>,
    pub(crate) facts: Vec<(String, String)>,
}

fn string(from: &mut Reader, budget: &Budget) -> Option<String> {
    let bytes = from.text()?.0;
    if !bytes.is_empty() {
        // A byte that is not UTF-8 becomes three.
        budget.take(3 * bytes.len() + budget.overhead()).ok()?;
    }
    Some(String::from_utf8_lossy(bytes).into_owned())
}

impl Catalog {
    /// Takes the blobs out of `contents`.
    pub(super) fn read(contents: &mut Contents) -> Result<Self, OutOfMemory> {
        let (mut catalog, budget) = (Self::default(), Budget::new());
        let pid = contents.header(Word::Pid);
        for blob in std::mem::take(&mut contents.blobs) {
            contents.damaged += u64::from(catalog.add(blob, pid, &budget).is_none());
            budget.check()?;
        }
        budget.sort_by_key(&mut catalog.modules, |module| module.codes.start);
        catalog.modules.dedup_by_key(|module| module.codes.start);
        budget.check().map(|()| catalog)
    }

    fn add(&mut self, blob: BlobCopy, pid: u64, budget: &Budget) -> Option<()> {
        let from = &mut Reader(&blob.bytes);
        match blob.kind {
            blob::SITE => {
                budget.reserve_entry(&mut self.sites).ok()?;
                self.sites.insert(blob.index, read_site(from, budget)?);
            }
            blob::MODULE => {
                budget.take(blob.bytes.len() + 4 * budget.overhead()).ok()?;
                budget.push(&mut self.modules, read_module(from, blob.index == 0, pid)?);
            }
            blob::THREAD => budget.push(&mut self.threads, (blob.stamp, Identity::read(from)?)),
            blob::SPAN | blob::TASK => budget.push(&mut self.open_spans, blob),
            blob::LATE_TASK => budget.push(&mut self.late_tasks, blob),
            blob::KNOWN_STACK => budget.push(&mut self.known_stacks, blob),
            blob::WAIT => budget.push(&mut self.waits, blob),
            blob::ALLOCATION => budget.push(&mut self.live_allocations, blob),
            blob::LEVEL | blob::NOTE_LEVEL => budget.push(&mut self.levels, Level { key: from.u64()?, blob }),
            blob::LEVELS_MISSING => self.levels_missing = self.levels_missing.or(Some(blob.stamp)),
            blob::LABEL => {}
            blob::WARNING => budget.push(&mut self.warnings, string(from, budget)?),
            blob::FACT => {
                let (label, text) = (string(from, budget)?, string(from, budget)?);
                match self.facts.iter_mut().take(64).find(|(known, _)| *known == label) {
                    Some(fact) => fact.1 = text,
                    None => budget.push(&mut self.facts, (label, text)),
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Finds sites by their numbers. It remembers the last, as a chunk's records often repeat it.
    #[inline]
    pub(crate) fn site_finder<'a>(&'a self) -> impl FnMut(u32) -> Option<&'a Site> {
        let mut last = None;
        move |number| {
            if last.is_none_or(|(known, _)| known != number) {
                last = Some((number, self.sites.get(&number)));
            }
            last?.1
        }
    }

    pub(crate) fn module_of(&self, code: u64) -> Option<Cow<'_, Module>> {
        #[cfg(portable)]
        if let Some(loader) = self.loader {
            return loader.module_of(code).map(Cow::Owned);
        }
        let index = self.modules.partition_point(|module| module.codes.start <= code).checked_sub(1)?;
        self.modules[index].codes.contains(&code).then(|| Cow::Borrowed(&self.modules[index]))
    }

    pub(crate) fn symbols_of(&self, module: &Module) -> Box<dyn Lookup> {
        #[cfg(portable)]
        if self.loader.is_some() {
            return Box::new(Loaded::new(module));
        }
        Box::new(Symbols::load(&module.binary))
    }
}

fn read_site(from: &mut Reader, budget: &Budget) -> Option<Site> {
    let string = |from: &mut Reader| string(from, budget);
    let (kind, is_unnamed, line) = (from.byte()?, from.byte()? != 0, from.u32()?);
    let (name, category, file) = (string(from)?, string(from)?, string(from)?);
    let mut keys = Vec::new();
    while !from.is_empty() {
        let (key, label, format) = (string(from)?, string(from)?, string(from)?);
        let (graph, color) = (string(from)?, string(from)?);
        // The viewer cannot draw any other.
        let known = |word: String, all: &[&str]| if all.contains(&word.as_str()) { word } else { String::new() };
        budget.push(&mut keys, Key { key, label, format, graph: known(graph, &GRAPHS), color: known(color, &COLORS) });
    }
    Some(Site { kind, name: (!is_unnamed).then_some(name), category, file, line, keys })
}

fn read_module(from: &mut Reader, is_main: bool, pid: u64) -> Option<Module> {
    let (codes, has_build_id) = (from.u64()?..from.u64()?, from.byte()? != 0);
    let (id, path) = (from.text()?.0.to_vec(), path_from(from.text()?.0));
    // A running program is still there after a deployment has replaced its file.
    let also_at = is_main.then(|| format!("/proc/{pid}/exe").into()).into_iter().collect();
    Some(Module { codes, binary: Binary { also_at, ..Binary::new(path, id, has_build_id) }, is_main })
}
