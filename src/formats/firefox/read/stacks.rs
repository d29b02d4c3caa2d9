//! Reads the tables of stacks, frames and functions, which threads share or, in older versions, each has for itself.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::columns::{Index, StringColumn};
use super::document::{FrameTable, FuncTable, Meta, NativeSymbols, ResourceTable, Shared, StackTable, Thread};
use super::{Origin, check_index, check_lengths, earlier_releases, item};
use crate::formats::firefox::meanings;
use crate::profile::timeline::table::StringList;
use crate::profile::timeline::{Category, CategoryId, Frame, FrameId, FrameKind, StackId, Stacks, Symbol};
use crate::symbols::source_paths::from_fetchable;

/// The bits of `frameTable.flags`, and then those of `funcTable.flags`.
const IS_INLINED: u32 = 1;
const HAS_ADDRESS: u32 = 2;
const HAS_CATEGORY: u32 = 4;
const HAS_SYMBOL: u32 = 8;
const HAS_LINE: u32 = 16;
const HAS_SOURCE: u32 = 8;

/// The timeline's id for each row of a table of stacks.
pub(super) type StackIds = Rc<[StackId]>;

struct Tables<'a> {
    strings: &'a StringList,
    stacks: &'a StackTable,
    frames: &'a FrameTable,
    funcs: &'a FuncTable,
    resources: &'a ResourceTable,
    symbols: &'a NativeSymbols,
}

impl<'a> Tables<'a> {
    fn string(&self, place: &str, index: u32) -> Result<&'a str> {
        check_index(place, index, self.strings.len()).map(|()| self.strings.get(index))
    }

    fn check_lengths(&self) -> Result<()> {
        fn len<T>(column: &Option<Vec<T>>) -> Option<usize> {
            column.as_ref().map(Vec::len)
        }
        let Self { stacks, frames, funcs, symbols, .. } = self;
        let prefixes = len(&stacks.prefix_offset).or(len(&stacks.prefix)).unwrap_or(0);
        check_lengths("stackTable", stacks.length, [stacks.frame.len(), prefixes])?;
        let always = [&frames.address, &frames.native_symbol, &frames.category, &frames.subcategory, &frames.line];
        let optional = [len(&frames.lib), len(&frames.inline_depth), len(&frames.flags)].into_iter().flatten();
        check_lengths("frameTable", frames.length, always.map(Vec::len).into_iter().chain(optional))?;
        check_lengths("frameTable", frames.length, [frames.func.len()])?;
        let optional = [len(&funcs.file_name), len(&funcs.source), len(&funcs.flags)].into_iter().flatten();
        check_lengths("funcTable", funcs.length, optional.chain([funcs.name.len(), funcs.resource.len()]))?;
        let columns = [symbols.address.len(), symbols.name.len(), symbols.function_size.len()];
        check_lengths("nativeSymbols", symbols.length, columns)
    }
}

pub(super) struct StackReader<'a> {
    meta: &'a Meta,
    shared: &'a Shared,
    /// For the shared table of stacks, if there is one.
    shared_ids: Option<StackIds>,
    /// The timeline's id for each of the file's categories.
    categories: Vec<CategoryId>,
}

impl<'a> StackReader<'a> {
    pub(super) fn new(meta: &'a Meta, shared: &'a Shared, stacks: &mut Stacks) -> Result<Self> {
        let categories = meta.categories.iter().map(|one| {
            stacks.add_category(&Category { name: one.name.clone(), color: one.color.clone(), subcategory: None })
        });
        let mut reader = Self { meta, shared, shared_ids: None, categories: categories.collect() };
        let sources = &shared.sources;
        let content = sources.content.as_ref().map(Vec::len);
        check_lengths("sources", sources.length, content.into_iter().chain([sources.filename.len()]))?;
        if let Some(stack_table) = &shared.stack_table {
            let tables = Tables {
                strings: &shared.string_array.as_ref().context("shared.stringArray is missing")?.0,
                stacks: stack_table,
                frames: &shared.frame_table,
                funcs: &shared.func_table,
                resources: &shared.resource_table,
                symbols: &shared.native_symbols,
            };
            reader.shared_ids = Some(reader.read_tables(&tables, stacks)?);
        }
        Ok(reader)
    }

    pub(super) fn of_thread(&mut self, thread: &Thread, stacks: &mut Stacks) -> Result<StackIds> {
        if let Some(ids) = &self.shared_ids {
            return Ok(ids.clone());
        }
        let StringColumn(strings) =
            thread.string_array.as_ref().or(self.shared.string_array.as_ref()).context("stringArray is missing")?;
        let tables = Tables {
            strings,
            stacks: thread.stack_table.as_ref().context("stackTable is missing")?,
            frames: thread.frame_table.as_ref().context("frameTable is missing")?,
            funcs: thread.func_table.as_ref().context("funcTable is missing")?,
            resources: thread.resource_table.as_ref().context("resourceTable is missing")?,
            symbols: thread.native_symbols.as_ref().context("nativeSymbols is missing")?,
        };
        self.read_tables(&tables, stacks)
    }

    /// Returns the timeline's id for each of the file's categories.
    pub(super) fn finish(self) -> Vec<CategoryId> {
        self.categories
    }

    fn read_tables(&self, tables: &Tables, stacks: &mut Stacks) -> Result<StackIds> {
        tables.check_lengths()?;
        let mut subcategories = FxHashMap::default();
        let frames = (0..tables.frames.length).map(|row| self.read_frame(tables, row, &mut subcategories, stacks));
        let frames = frames.collect::<Result<Vec<FrameId>>>()?;

        let mut ids: Vec<StackId> = Vec::with_capacity(tables.stacks.length);
        for (row, &frame) in (0_u32..).zip(&tables.stacks.frame) {
            let caller = match (&tables.stacks.prefix_offset, &tables.stacks.prefix) {
                (Some(offsets), _) => {
                    let offset = offsets[row as usize];
                    ensure!(offset <= row, "stackTable.prefixOffset is out of range in row {row}");
                    (offset != 0).then(|| ids[(row - offset) as usize])
                }
                (None, Some(prefixes)) => {
                    prefixes[row as usize].0.map(|prefix| item("stackTable.prefix", &ids, prefix)).transpose()?.copied()
                }
                (None, None) => None,
            };
            let mut frame = *item("stackTable.frame", &frames, frame)?;
            // With flags, a frame says only that it is inlined into its caller, and not how deep.
            if tables.frames.flags.is_some() && stacks.frame(frame).inline_depth != 0 {
                let depth = caller.map_or(0, |caller| stacks.leaf(caller).inline_depth + 1);
                frame = stacks.frame_at_depth(frame, depth);
            }
            ids.push(stacks.add_stack(caller, frame));
        }
        Ok(ids.into())
    }

    fn read_frame(
        &self,
        tables: &Tables,
        row: usize,
        subcategories: &mut FxHashMap<(u32, u32), CategoryId>,
        stacks: &mut Stacks,
    ) -> Result<FrameId> {
        let (frames, func) = (tables.frames, tables.frames.func[row]);
        let flags = frames.flags.as_ref().map(|flags| flags[row]);
        let cell = |column: &[Index], flag: u32| column[row].0.filter(|_| flags.is_none_or(|flags| flags & flag != 0));
        let name = tables.string("funcTable.name", *item("frameTable.func", &tables.funcs.name, func)?)?;

        let library = match &frames.lib {
            Some(libraries) => cell(libraries, HAS_ADDRESS),
            None => match tables.funcs.resource[func as usize].0 {
                Some(resource) => item("funcTable.resource", &tables.resources.lib, resource)?.0,
                None => None,
            },
        };
        let address = cell(&frames.address, HAS_ADDRESS);
        let mut unnamed = None;
        if let Some(library) = library {
            let library = item("frameTable.lib", &stacks.libraries, library)?;
            // Without symbols a function is named after its address, which says nothing without its library.
            unnamed = address.filter(|_| name.starts_with("0x")).map(|address| library.name_for_address(address));
        }
        let place = library.zip(address);

        let mut symbol = None;
        if let Some(index) = cell(&frames.native_symbol, HAS_SYMBOL) {
            let name = *item("frameTable.nativeSymbol", &tables.symbols.name, index)?;
            let (address, size) =
                (tables.symbols.address[index as usize].0, tables.symbols.function_size[index as usize].0);
            symbol =
                Some(Symbol { address: address.unwrap_or(0), size, name: tables.string("nativeSymbols.name", name)? });
        }

        let (file, text) = self.source_of(tables, func as usize)?;
        let file = file.map(from_fetchable);
        if let Some((file, text)) = file.as_deref().zip(text).filter(|(file, _)| stacks.source(file).is_none()) {
            stacks.embed_source(file, text.to_owned());
        }

        let stored_category =
            cell(&frames.category, HAS_CATEGORY).map(|index| (index, frames.subcategory[row].0.unwrap_or(0)));
        let (category, stated_kind) = match stored_category {
            Some(indexes) => self.read_category(indexes, subcategories, stacks)?,
            None => (None, None),
        };
        let kind = match (self.meta.origin(), stated_kind) {
            _ if place.is_some() => FrameKind::Code,
            (Origin::WithMeanings, Some(kind)) => kind,
            _ if address.is_some() => FrameKind::UnknownCode,
            (Origin::WithMeanings, None) => FrameKind::Label,
            _ => earlier_releases::kind_of_frame(name),
        };
        Ok(stacks.add_frame(Frame {
            kind,
            function: unnamed.as_deref().unwrap_or(name),
            place,
            inline_depth: frames.inline_depth.as_ref().map_or(flags.unwrap_or(0) & IS_INLINED, |depths| depths[row]),
            symbol: symbol.filter(|_| place.is_some()),
            file: file.as_deref(),
            line: cell(&frames.line, HAS_LINE),
            category,
        }))
    }

    /// A function's file, and the text of that if it is embedded.
    fn source_of<'t>(&'t self, tables: &Tables<'t>, func: usize) -> Result<(Option<&'t str>, Option<&'t str>)> {
        let (funcs, sources) = (tables.funcs, &self.shared.sources);
        if let Some(names) = &funcs.file_name {
            return Ok((names[func].0.map(|name| tables.string("funcTable.fileName", name)).transpose()?, None));
        }
        let has_source = funcs.flags.as_ref().is_none_or(|flags| flags[func] & HAS_SOURCE != 0);
        let Some(source) = funcs.source.as_ref().and_then(|column| column[func].0).filter(|_| has_source) else {
            return Ok((None, None));
        };
        let file = tables.string("sources.filename", *item("funcTable.source", &sources.filename, source)?)?;
        Ok((Some(file), sources.content.as_ref().and_then(|texts| texts[source as usize].as_deref())))
    }

    /// A subcategory either has a meaning, or is one of the timeline's categories.
    fn read_category(
        &self,
        (index, subindex): (u32, u32),
        subcategories: &mut FxHashMap<(u32, u32), CategoryId>,
        stacks: &mut Stacks,
    ) -> Result<(Option<CategoryId>, Option<FrameKind>)> {
        let category = item("frameTable.category", &self.meta.categories, index)?;
        if subindex == 0 {
            return Ok((Some(self.categories[index as usize]), None));
        }
        let Some(name) = category.subcategories.get(subindex as usize) else {
            bail!("frameTable.subcategory has the index {subindex}, which is out of range");
        };
        let word = category.meanings.get(name).and_then(|word| word.as_str());
        if let Some(meaning) = meanings::FRAMES.iter().find(|meaning| Some(meaning.word) == word) {
            return Ok((None, Some(meaning.kind)));
        }
        let id = subcategories.entry((index, subindex)).or_insert_with(|| {
            let (color, subcategory) = (category.color.clone(), Some(name.clone()));
            stacks.add_category(&Category { name: category.name.clone(), color, subcategory })
        });
        Ok((Some(*id), None))
    }
}
