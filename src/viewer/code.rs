//! The machine code and source files behind a profile's libraries.

use std::io::{self, Read};

use super::disassembly::{Instruction, InstructionSet};
use crate::profile::timeline::Library;
use crate::symbols::source_paths::to_fetchable;
use crate::symbols::{Binary, Located, Symbols, code_id, open_regular};

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_CODE_BYTES: u32 = 4 << 20;
const MAX_INSTRUCTION_BYTES: u32 = 15;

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

    pub fn is_found(&self) -> bool {
        self.symbols.warning(false).is_none()
    }

    /// The function and lines at an address.
    pub fn lookup(&self, address: u32) -> Option<Located> {
        self.symbols.lookup(address)
    }

    /// The text of `file`, provided that the debug information names it for `address`.
    pub fn source(&self, address: u32, file: &str) -> io::Result<String> {
        let frames = self.lookup(address).map(|found| found.frames).unwrap_or_default();
        let mut named = frames.iter().filter_map(|frame| frame.file.as_deref());
        // A saved profile has the paths of published sources in another form.
        let Some(file) = named.find(|named| to_fetchable(named) == to_fetchable(file)) else {
            return Err(self.refusal(format!("its debug information does not name {file} at {address:#x}")));
        };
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
    #[cfg(feature = "cli")]
    pub fn is_older_than(&self, file: &str) -> bool {
        let modified = |path: &std::path::PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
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
