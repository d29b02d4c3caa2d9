//! The viewer's calls: `/source/v1`, `/asm/v1`, and `/symbolicate/v5` for a profile that has only addresses.

use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Code;
use crate::profile::timeline::Library;
use crate::symbols::source_paths::to_fetchable;
use crate::symbols::{Located, SourceFrame};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SourceRequest {
    debug_name: String,
    debug_id: String,
    module_offset: String,
    file: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AsmRequest {
    debug_name: String,
    debug_id: String,
    start_address: String,
    size: String,
    #[serde(default)]
    continue_until_function_end: bool,
}

#[derive(Deserialize)]
struct SymbolRequest {
    jobs: Vec<SymbolJob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SymbolJob {
    /// The name and id of each library.
    memory_map: Vec<(String, String)>,
    /// Each frame is an index into those, and an address.
    stacks: Vec<Vec<(usize, u32)>>,
}

pub(super) fn symbolicate(libraries: &[Library], body: &[u8]) -> io::Result<Value> {
    let request: SymbolRequest = serde_json::from_slice(body)?;
    let results = request.jobs.iter().map(|SymbolJob { memory_map, stacks }| {
        let codes =
            Vec::from_iter(memory_map.iter().map(|(name, id)| load(libraries, name, id).ok().filter(Code::is_found)));
        let found = memory_map.iter().zip(&codes).map(|((name, id), code)| (format!("{name}/{id}"), code.is_some()));
        let describe = |(frame, &(library, address)): (usize, &(usize, u32))| {
            let located = codes.get(library).and_then(|code| code.as_ref()?.lookup(address));
            let mut described = located.map_or(json!({}), |located| describe_frames(&located, address));
            described["frame"] = frame.into();
            described["module"] = memory_map.get(library).map(|(name, _)| name.as_str()).into();
            described["module_offset"] = format!("{address:#x}").into();
            described
        };
        let stacks =
            Value::from_iter(stacks.iter().map(|stack| Value::from_iter(stack.iter().enumerate().map(describe))));
        json!({ "found_modules": Value::from_iter(found), "stacks": stacks })
    });
    Ok(json!({ "results": Value::from_iter(results) }))
}

fn describe_frames(Located { symbol, frames }: &Located, address: u32) -> Value {
    let mut frames = frames.iter().map(|SourceFrame { function, file, line }| {
        let mut frame = json!({ "function": function });
        if let Some((file, line)) = file.as_deref().zip(*line) {
            (frame["file"], frame["line"]) = (to_fetchable(file).into(), line.into());
        }
        frame
    });
    let mut outermost = frames.next().unwrap_or_default();
    outermost["function_offset"] = format!("{:#x}", address.saturating_sub(symbol.address)).into();
    if let Some(size) = symbol.size {
        outermost["function_size"] = format!("{size:#x}").into();
    }
    outermost["inlines"] = frames.rev().collect();
    outermost
}

pub(super) fn source(libraries: &[Library], body: &[u8]) -> io::Result<Value> {
    let request: SourceRequest = serde_json::from_slice(body)?;
    let code = load(libraries, &request.debug_name, &request.debug_id)?;
    let source = code.source(hex(&request.module_offset)?, &request.file)?;
    Ok(json!({ "file": request.file, "source": source }))
}

pub(super) fn asm(libraries: &[Library], body: &[u8]) -> io::Result<Value> {
    let request: AsmRequest = serde_json::from_slice(body)?;
    let code = load(libraries, &request.debug_name, &request.debug_id)?;
    let (start, mut size) = (hex(&request.start_address)?, hex(&request.size)?);
    if request.continue_until_function_end
        && let Some(symbol) = code.lookup(start).map(|found| found.symbol)
    {
        size = size.max(symbol.size.unwrap_or(0).saturating_sub(start - symbol.address));
    }
    let instructions = code.disassemble(start, size)?;
    let [arch, syntax] = code.instruction_set()?.names();
    Ok(json!({
        "startAddress": format!("{start:#x}"),
        "size": format!("{:#x}", instructions.iter().map(|instruction| instruction.size).sum::<u32>()),
        "arch": arch,
        "syntax": [syntax],
        "instructions": Vec::from_iter(instructions.iter().map(|one| json!([one.address - start, one.text]))),
    }))
}

/// Loaded for each request, so that a build in the meantime is noticed.
fn load(libraries: &[Library], name: &str, id: &str) -> io::Result<Code> {
    let library = libraries.iter().find(|lib| lib.debug_name == name && lib.breakpad_id.eq_ignore_ascii_case(id));
    library.map(Code::load).ok_or_else(|| io::Error::other(format!("the profile has no library {name} with id {id}")))
}

fn hex(text: &str) -> io::Result<u32> {
    let number = text.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok());
    number.ok_or_else(|| io::Error::other(format!("{text:?} is not a 32-bit number that starts with 0x")))
}
