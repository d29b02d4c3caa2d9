//! The strings, functions, frames and stacks that all threads share.

use std::iter;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shared {
    pub string_array: Vec<String>,
    pub stack_table: StackTable,
    pub frame_table: FrameTable,
    pub(super) func_table: FuncTable,
    pub(super) native_symbols: NativeSymbols,
    pub(super) sources: Sources,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTable {
    pub length: usize,
    pub frame: Vec<u32>,
    pub(super) prefix_offset: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameTable {
    pub length: usize,
    pub(super) address: Vec<i64>,
    pub(super) lib: Vec<i64>,
    pub(super) inline_depth: Vec<u32>,
    pub(super) func: Vec<u32>,
    pub(super) native_symbol: Vec<Option<u32>>,
    pub(super) category: Vec<Option<u32>>,
    pub(super) subcategory: Vec<Option<u32>>,
    pub(super) line: Vec<Option<u32>>,
}

#[derive(Deserialize)]
pub(super) struct FuncTable {
    pub length: usize,
    pub name: Vec<u32>,
    #[serde(rename = "relevantForJS")]
    pub relevant_for_js: Vec<bool>,
    pub source: Vec<Option<u32>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NativeSymbols {
    pub length: usize,
    pub address: Vec<u32>,
    pub name: Vec<u32>,
    pub function_size: Vec<Option<u32>>,
}

#[derive(Deserialize)]
pub(super) struct Sources {
    pub length: usize,
    pub filename: Vec<u32>,
    pub content: Vec<Option<String>>,
}

/// A frame with its indexes followed.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub function: &'a str,
    pub lib: Option<usize>,
    /// `None` for a label, such as a span.
    pub address: Option<u32>,
    pub inline_depth: u32,
    pub symbol: Option<Symbol<'a>>,
    pub file: Option<&'a str>,
    /// The text of `file`, if it is embedded.
    pub source: Option<&'a str>,
    pub line: Option<u32>,
    pub category: Option<u32>,
    pub subcategory: Option<u32>,
    pub relevant_for_js: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol<'a> {
    pub address: u32,
    pub size: Option<u32>,
    pub name: &'a str,
}

impl Shared {
    pub fn string(&self, index: u32) -> &str {
        &self.string_array[index as usize]
    }

    pub fn frame(&self, index: u32) -> Frame<'_> {
        let (frames, symbols, row) = (&self.frame_table, &self.native_symbols, index as usize);
        let func = frames.func[row] as usize;
        let source = self.func_table.source[func].map(|source| source as usize);
        Frame {
            function: self.string(self.func_table.name[func]),
            lib: frames.lib[row].try_into().ok(),
            address: frames.address[row].try_into().ok(),
            inline_depth: frames.inline_depth[row],
            symbol: frames.native_symbol[row].map(|symbol| Symbol {
                address: symbols.address[symbol as usize],
                size: symbols.function_size[symbol as usize],
                name: self.string(symbols.name[symbol as usize]),
            }),
            file: source.map(|source| self.string(self.sources.filename[source])),
            source: source.and_then(|source| self.sources.content[source].as_deref()),
            line: frames.line[row],
            category: frames.category[row],
            subcategory: frames.subcategory[row],
            relevant_for_js: self.func_table.relevant_for_js[func],
        }
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        (0..self.frame_table.length as u32).map(|index| self.frame(index))
    }

    pub fn leaf(&self, stack: u32) -> Frame<'_> {
        self.frame(self.stack_table.frame[stack as usize])
    }

    pub fn parent(&self, stack: u32) -> Option<u32> {
        let offset = self.stack_table.prefix_offset[stack as usize];
        (offset > 0).then(|| stack - offset)
    }

    /// `stack` and its parents, up to the root.
    pub fn ancestry(&self, stack: u32) -> impl Iterator<Item = u32> {
        iter::successors(Some(stack), |&stack| self.parent(stack))
    }

    /// The frames of `stack`, leaf first.
    pub fn walk(&self, stack: u32) -> impl Iterator<Item = Frame<'_>> {
        self.ancestry(stack).map(|stack| self.leaf(stack))
    }
}
