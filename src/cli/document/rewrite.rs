//! Copies profiles into fresh shared tables, with edits on the way.
//!
//! Equal rows become one, so merged processes share their functions. A string that nothing uses any more is not
//! copied, so nothing that was scrubbed stays behind.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::Hash;

use crate::viewer::Library;
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Counter, Document, Frame, Meta, Object, Payload, Schema, Schemas, Thread, upload};

/// The changes to make while copying. Indexes are those of the profile that is being copied.
pub trait Edit {
    /// Passes the frames that replace `frame` to `emit`, outermost first.
    fn frame(&self, frame: Frame, emit: &mut dyn FnMut(Frame)) {
        emit(frame);
    }

    /// Changes a marker. Its interned strings are text here.
    fn marker(&self, _name: &mut Cow<str>, _data: &mut Object, _schema: Option<&Schema>) {}
}

/// A profile that is ready to be written.
#[derive(Serialize)]
pub struct Rewritten<'a> {
    meta: Meta,
    libs: Vec<Library>,
    shared: Value,
    threads: Vec<Thread<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    counters: Vec<Counter>,
}

/// Distinct rows, numbered in the order of their arrival.
struct Rows<T>(HashMap<T, u32>);

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Rows(HashMap::new())
    }
}

impl<T: Eq + Hash> Rows<T> {
    fn index(&mut self, row: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(row).or_insert(next)
    }

    fn into_vec(self) -> Vec<T> {
        let mut rows = Vec::from_iter(self.0);
        rows.sort_unstable_by_key(|(_, index)| *index);
        rows.into_iter().map(|(row, _)| row).collect()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FuncRow {
    name: u32,
    lib: Option<u32>,
    source: Option<u32>,
    relevant_for_js: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct SymbolRow {
    lib: u32,
    address: u32,
    name: u32,
    size: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct FrameRow {
    func: u32,
    lib: Option<u32>,
    address: Option<u32>,
    inline_depth: u32,
    symbol: Option<u32>,
    line: Option<u32>,
    category: Option<u32>,
    subcategory: Option<u32>,
}

/// The tables of the new profile.
#[derive(Default)]
pub struct Tables {
    libs: Vec<Library>,
    categories: Vec<Value>,
    strings: Rows<String>,
    /// By file name.
    sources: Rows<u32>,
    source_texts: HashMap<u32, String>,
    symbols: Rows<SymbolRow>,
    funcs: Rows<FuncRow>,
    frames: Rows<FrameRow>,
    /// Parent and frame.
    stacks: Rows<(Option<u32>, u32)>,
}

/// The index of the first item that is the `same` as `item`, which is added if there is none.
fn find_or_add<T: Clone>(items: &mut Vec<T>, item: &T, same: impl Fn(&T, &T) -> bool) -> u32 {
    items.iter().position(|known| same(known, item)).unwrap_or_else(|| {
        items.push(item.clone());
        items.len() - 1
    }) as u32
}

impl Tables {
    /// Rewrites one profile.
    pub fn rewrite<'a>(mut document: Document<'a>, edit: &impl Edit) -> Result<Rewritten<'a>> {
        let mut tables = Tables::default();
        tables.absorb(&mut document, edit)?;
        Ok(tables.finish(document.meta, document.threads, document.counters))
    }

    /// Copies what the threads of `document` refer to, and points them at the copies.
    pub fn absorb(&mut self, document: &mut Document, edit: &impl Edit) -> Result<()> {
        let Document { meta, libs, shared, threads, .. } = document;
        let same_lib = |a: &Library, b: &Library| (&a.breakpad_id, &a.debug_name) == (&b.breakpad_id, &b.debug_name);
        let libs = Vec::from_iter(libs.iter().map(|lib| find_or_add(&mut self.libs, lib, same_lib)));
        let same_category = |a: &Value, b: &Value| ["name", "subcategories"].iter().all(|key| a[key] == b[key]);
        let categories = meta.categories.iter().map(|one| find_or_add(&mut self.categories, one, same_category));
        let categories = Vec::from_iter(categories);

        let frames = Vec::from_iter(shared.frames().map(|frame| {
            let mut replacements = Vec::new();
            edit.frame(frame, &mut |frame| replacements.push(self.frame(frame, &libs, &categories)));
            replacements
        }));
        let mut stacks: Vec<Option<u32>> = Vec::with_capacity(shared.stack_table.length);
        for (stack, &frame) in shared.stack_table.frame.iter().enumerate() {
            let parent = shared.parent(stack as u32).and_then(|parent| stacks[parent as usize]);
            let push = |parent, &frame| Some(self.stacks.index((parent, frame)));
            stacks.push(frames[frame as usize].iter().fold(parent, push));
        }

        let schemas = Schemas::new(&meta.marker_schema);
        for Thread { samples, native_allocations, markers, .. } in threads {
            for stack in native_allocations.iter_mut().chain([samples]).flat_map(|table| &mut table.stack) {
                *stack = stack.and_then(|stack| stacks[stack as usize]);
            }
            for row in 0..markers.length {
                let mut name = Cow::from(shared.string(markers.name[row]));
                let (mut data, schema) = schemas.decode(&markers.data[row], shared)?;
                edit.marker(&mut name, &mut data, schema);
                markers.name[row] = self.string(&name);
                markers.category[row] = categories[markers.category[row] as usize];
                markers.data[row] = self.payload(data, schema, &stacks)?;
            }
        }
        Ok(())
    }

    fn string(&mut self, text: &str) -> u32 {
        self.strings.0.get(text).copied().unwrap_or_else(|| self.strings.index(text.to_owned()))
    }

    fn frame(&mut self, frame: Frame, libs: &[u32], categories: &[u32]) -> u32 {
        let lib = frame.lib.map(|lib| libs[lib]);
        let source = frame.file.map(|file| {
            let file = self.string(file);
            if let Some(text) = frame.source {
                self.source_texts.entry(file).or_insert_with(|| text.to_owned());
            }
            self.sources.index(file)
        });
        let symbol = lib.zip(frame.symbol).map(|(lib, symbol)| {
            let name = self.string(symbol.name);
            self.symbols.index(SymbolRow { lib, address: symbol.address, name, size: symbol.size })
        });
        let Frame { address, inline_depth, line, subcategory, relevant_for_js, .. } = frame;
        let name = self.string(frame.function);
        let func = self.funcs.index(FuncRow { name, lib, source, relevant_for_js });
        let category = frame.category.map(|category| categories[category as usize]);
        self.frames.index(FrameRow { func, lib, address, inline_depth, symbol, line, category, subcategory })
    }

    fn payload(
        &mut self,
        mut data: Object,
        schema: Option<&Schema>,
        stacks: &[Option<u32>],
    ) -> Result<Payload<'static>> {
        for field in schema.iter().flat_map(|schema| &schema.fields).filter(|field| field.is_interned()) {
            if let Some(value) = data.get_mut(&field.key)
                && let Some(text) = value.as_str()
            {
                *value = self.string(text).into();
            }
        }
        if let Some(stack) = data.get_mut("cause").and_then(|cause| cause.get_mut("stack")) {
            *stack = stack.as_u64().and_then(|stack| *stacks.get(stack as usize)?).into();
        }
        let data = (!data.is_empty()).then_some(data);
        Ok(Payload::Edited(Box::new(serde_json::value::to_raw_value(&data)?)))
    }

    /// `threads` must all have been through [`Tables::absorb`].
    pub fn finish(mut self, mut meta: Meta, mut threads: Vec<Thread>, mut counters: Vec<Counter>) -> Rewritten {
        /// A table from its rows, and for each column an expression that gives a row's value.
        macro_rules! table {
            ($rows:expr, |$row:pat_param| { $($column:literal: $value:expr),* $(,)? }) => {{
                let rows = $rows;
                #[allow(unused_variables, reason = "some columns are constant")]
                let table = json!({ "length": rows.len(), $($column: Vec::from_iter(rows.iter().map(|$row| $value))),* });
                table
            }};
        }
        let or_minus_one = |index: Option<u32>| index.map_or(-1, i64::from);
        // A library's resource has the library's own index.
        let resources = Vec::from_iter(self.libs.iter().map(|lib| self.strings.index(lib.name.clone())));
        let stacks = Vec::from_iter((0..).zip(self.stacks.into_vec()));
        let shared = json!({
            "stackTable": table!(stacks, |(own, (parent, frame))| {
                "frame": frame, "prefixOffset": parent.map_or(0, |parent| own - parent),
            }),
            "frameTable": table!(self.frames.into_vec(), |frame| {
                "address": or_minus_one(frame.address), "lib": or_minus_one(frame.lib),
                "inlineDepth": frame.inline_depth, "func": frame.func, "nativeSymbol": frame.symbol,
                "category": frame.category, "subcategory": frame.subcategory, "line": frame.line,
                "column": (), "innerWindowID": 0, "originalLocation": (),
            }),
            "funcTable": table!(self.funcs.into_vec(), |func| {
                "name": func.name, "isJS": false, "relevantForJS": func.relevant_for_js,
                "resource": or_minus_one(func.lib), "source": func.source,
                "lineNumber": (), "columnNumber": (), "originalLocation": (),
            }),
            "resourceTable": table!(resources, |name| { "name": name, "host": (), "type": 1 }),
            "nativeSymbols": table!(self.symbols.into_vec(), |symbol| {
                "libIndex": symbol.lib, "address": symbol.address, "name": symbol.name, "functionSize": symbol.size,
            }),
            "sources": table!(self.sources.into_vec(), |file| {
                "id": (), "filename": file, "startLine": 1, "startColumn": 1, "sourceMapURL": (),
                "content": self.source_texts.get(file),
            }),
            "sourceLocationTable": { "length": 0, "source": [], "line": [], "column": [] },
            "stringArray": self.strings.into_vec(),
        });
        meta.categories = self.categories;
        upload::prepare(&mut meta, &mut threads, &mut counters);
        Rewritten { meta, libs: self.libs, shared, threads, counters }
    }
}
