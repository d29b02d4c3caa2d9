//! The viewer's `/source/v1` and `/asm/v1` calls.

use std::io;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Code, Library};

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
