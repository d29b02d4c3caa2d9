//! The machine code and source files behind a profile's libraries.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disassembly::{Instruction, InstructionSet};
use crate::symbols::{Binary, Located, Symbols, breakpad_id, code_id, open_regular};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_CODE_BYTES: u32 = 4 << 20;
const MAX_INSTRUCTION_BYTES: u32 = 15;

/// A row of a profile's `libs`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "the viewer's format names the fields")]
pub struct Library {
    pub name: String,
    pub path: String,
    pub debug_name: String,
    pub debug_path: String,
    pub arch: Option<String>,
    pub breakpad_id: String,
    /// `None` for a binary without a build id.
    pub code_id: Option<String>,
}

impl Library {
    /// Whether the file at `path` is a build of this library, or its debug file.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        self.binary().is_at(path)
    }

    fn binary(&self) -> Binary {
        // The byte swaps of a Breakpad id undo themselves.
        let fingerprint = || from_hex(&breakpad_id(&from_hex(&self.breakpad_id)));
        let id = self.code_id.as_deref().map_or_else(fingerprint, from_hex);
        Binary {
            also_at: Vec::from_iter((self.debug_path != self.path).then(|| self.debug_path.clone().into())),
            ..Binary::new(self.path.clone().into(), id, self.code_id.is_some())
        }
    }
}

fn from_hex(hex: &str) -> Vec<u8> {
    hex.as_bytes().chunks_exact(2).map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// A library's files on this computer, if they have the recorded id.
pub struct Code {
    symbols: Symbols,
    binary: Binary,
}

impl Code {
    /// Finds the files. What is missing shows in the errors of the other methods.
    pub fn load(library: &Library) -> Code {
        let binary = library.binary();
        Code { symbols: Symbols::load(&binary), binary }
    }

    /// The function and lines at an address.
    pub fn lookup(&self, address: u32) -> Option<Located> {
        self.symbols.lookup(address)
    }

    /// The text of `file`, provided that the debug information names it for `address`.
    pub fn source(&self, address: u32, file: &str) -> io::Result<String> {
        let frames = self.lookup(address).map(|found| found.frames).unwrap_or_default();
        if !frames.iter().any(|frame| frame.file.as_deref() == Some(file)) {
            return Err(self.refusal(format!("its debug information does not name {file} at {address:#x}")));
        }
        let mut text = Vec::new();
        super::toolchain::locate(file)
            .and_then(|path| open_regular(&path))
            .and_then(|source| source.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut text))
            .map_err(|error| io::Error::other(format!("cannot read {file}: {error}")))?;
        if text.len() as u64 > MAX_SOURCE_BYTES {
            return Err(io::Error::other(format!("{file} is larger than {} MiB", MAX_SOURCE_BYTES >> 20)));
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Whether `file` was written after the binary, so that its lines may have moved.
    pub fn is_older_than(&self, file: &str) -> bool {
        let modified = |path: &PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
        let built = self.binary.also_at.iter().chain([&self.binary.path]).find_map(modified);
        built.is_some() && built < modified(&file.into())
    }

    /// The instructions that start within `size` bytes of `start`.
    pub fn disassemble(&self, start: u32, size: u32) -> io::Result<Vec<Instruction>> {
        let end = u64::from(start.saturating_add(size.min(MAX_CODE_BYTES)));
        let bytes = self.symbols.code(start, size.min(MAX_CODE_BYTES) + MAX_INSTRUCTION_BYTES);
        let bytes = bytes.ok_or_else(|| self.refusal(format!("no machine code at {start:#x}")))?;
        let decoded = self.instruction_set()?.decode(bytes, start);
        let instructions = decoded.take_while(|(one, _)| u64::from(one.address) < end).map(|(mut one, target)| {
            let elsewhere = target.filter(|target| !(start.into()..end).contains(target));
            if let Some(callee) = elsewhere.and_then(|target| self.symbols.symbol(target.try_into().ok()?)) {
                one.text = format!("{} <{}>", one.text, callee.name);
            }
            one
        });
        Ok(instructions.collect())
    }

    pub(super) fn instruction_set(&self) -> io::Result<InstructionSet> {
        let known = self.symbols.machine().and_then(InstructionSet::of_elf);
        known.ok_or_else(|| self.refusal("its code is neither x86-64 nor aarch64".into()))
    }

    /// A missing or rebuilt binary is the likelier cause, so it is named first.
    fn refusal(&self, otherwise: String) -> io::Error {
        let Binary { path, id, .. } = &self.binary;
        io::Error::other(match self.symbols.warning(false) {
            Some(_) if id.iter().all(|&byte| byte == 0) => {
                format!(
                    "{}: its code can be shown only if recorded on Linux; for source, see PROFILER_EMBED_SOURCES",
                    path.display()
                )
            }
            Some(_) => format!("{} is missing or was rebuilt: no file has the id {}", path.display(), code_id(id)),
            None => format!("{}: {otherwise}", path.display()),
        })
    }
}
