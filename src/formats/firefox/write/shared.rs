//! Writes the tables that all threads share: stacks, frames, functions, symbols, sources and libraries.

use std::rc::Rc;

use serde_json::json;

use super::categories::Categories;
use super::json::Json;
use super::strings::StringArray;
use crate::buffer::budget::Budget;
use crate::profile::timeline::table::Table;
use crate::profile::timeline::{Frame, Library, Stacks, Symbol};
use crate::symbols::source_paths::to_fetchable;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    library: Option<u32>,
    source: Option<u32>,
}

/// The members of `shared`, but for the strings.
pub(super) fn write_tables(
    out: &mut Json,
    stacks: &Stacks,
    categories: &Categories,
    strings: &mut StringArray,
    budget: &Rc<Budget>,
) {
    out.key("stackTable").object(|out| {
        let rows = stacks.stacks();
        out.column("frame", rows.iter().map(|(_, frame)| Some(*frame)));
        let offsets = (0_u32..).zip(rows).map(|(row, (caller, _))| Some(caller.map_or(0, |caller| row - caller)));
        out.column("prefixOffset", offsets);
        out.key("length").integer(rows.len());
    });

    let (mut functions, mut symbols, mut files) = (Table::new(budget), Table::new(budget), Table::new(budget));
    out.key("frameTable").object(|out| {
        let library = |frame: &Frame<&str>| frame.place.map(|(library, _)| library);
        let function_of = stacks.frames().map(|frame| {
            let (name, source) = (strings.add_lasting(frame.function), frame.file.map(|file| files.index_of(&file)));
            Some(functions.index_of(&Function { name, library: library(&frame), source }))
        });
        out.column("func", function_of);
        let symbol_of = stacks.frames().map(|frame| Some(symbols.index_of(&(library(&frame)?, frame.symbol?))));
        out.column("nativeSymbol", symbol_of);
        write_other_frame_columns(out, stacks, categories);
    });
    write_functions(out, functions.rows());
    write_symbols(out, symbols.rows(), strings);
    write_sources(out, files.rows(), stacks, strings);

    // A library's resource has the library's own index.
    out.key("resourceTable").object(|out| {
        let libraries = &stacks.libraries;
        out.column("name", libraries.iter().map(|library| Some(strings.add_lasting(&library.name))));
        out.constant_column("host", "null", libraries.len());
        out.constant_column("type", "1", libraries.len());
        out.key("length").integer(libraries.len());
    });
    out.key("sourceLocationTable").value(&json!({"source": [], "line": [], "column": [], "length": 0}));
}

fn or_minus_one(index: Option<u32>) -> Option<i64> {
    Some(index.map_or(-1, i64::from))
}

fn write_other_frame_columns(out: &mut Json, stacks: &Stacks, categories: &Categories) {
    out.column("lib", stacks.frames().map(|frame| or_minus_one(frame.place.map(|(library, _)| library))));
    out.column("address", stacks.frames().map(|frame| or_minus_one(frame.place.map(|(_, address)| address))));
    out.column("inlineDepth", stacks.frames().map(|frame| Some(frame.inline_depth)));
    out.column("category", stacks.frames().map(|frame| Some(categories.of_frame(&frame)?.0)));
    out.column("subcategory", stacks.frames().map(|frame| Some(categories.of_frame(&frame)?.1)));
    out.column("line", stacks.frames().map(|frame| frame.line));
    let len = stacks.frames().len();
    for (key, json) in [("column", "null"), ("innerWindowID", "0"), ("originalLocation", "null")] {
        out.constant_column(key, json, len);
    }
    out.key("length").integer(len);
}

fn write_functions(out: &mut Json, rows: &[Function]) {
    out.key("funcTable").object(|out| {
        out.column("name", rows.iter().map(|function| Some(function.name)));
        out.column("resource", rows.iter().map(|function| or_minus_one(function.library)));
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

/// Each symbol comes with the index of its library.
fn write_symbols(out: &mut Json, rows: &[(u32, Symbol<&str>)], strings: &mut StringArray) {
    out.key("nativeSymbols").object(|out| {
        out.column("libIndex", rows.iter().map(|(library, _)| Some(*library)));
        out.column("address", rows.iter().map(|(_, symbol)| Some(symbol.address)));
        out.column("name", rows.iter().map(|(_, symbol)| Some(strings.add_lasting(symbol.name))));
        out.column("functionSize", rows.iter().map(|(_, symbol)| symbol.size));
        out.key("length").integer(rows.len());
    });
}

fn write_sources(out: &mut Json, files: &[&str], stacks: &Stacks, strings: &mut StringArray) {
    out.key("sources").object(|out| {
        out.column("filename", files.iter().map(|file| Some(strings.add_lasting(&to_fetchable(file)))));
        for (key, json) in [("id", "null"), ("startLine", "1"), ("startColumn", "1"), ("sourceMapURL", "null")] {
            out.constant_column(key, json, files.len());
        }
        out.key("content").array(files, |out, file| match stacks.source(file) {
            Some(text) => out.string(text),
            None => out.raw("null"),
        });
        out.key("length").integer(files.len());
    });
}

pub(super) fn write_libs(out: &mut Json, libraries: &[Library]) {
    out.key("libs").array(libraries, |out, library| {
        let Library { name, path, debug_name, debug_path, arch, breakpad_id, code_id, is_main_program } = library;
        out.value(&json!({
            "name": name, "path": path, "debugName": debug_name, "debugPath": debug_path,
            "arch": arch.as_deref().unwrap_or_default(), "breakpadId": breakpad_id, "codeId": code_id,
            "isMainProgram": is_main_program,
        }));
    });
}
