//! `profiler symbolicate`

use std::collections::HashMap;
use std::path::{self, PathBuf};

use crate::viewer::{Code, Library, Located};
use anyhow::{Context, Result, ensure};

use crate::cli::document::{Edit, Frame, Reader, Symbol, Tables};
use crate::cli::output::Output;
use crate::cli::terminal::{note, with_progress};

/// Add names, lines and inlined functions to a profile of a stripped build
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler symbolicate profile.json.gz --binary target/release/server")]
pub struct Symbolicate {
    /// The profile
    file: PathBuf,
    /// The same build before it was stripped, or its debug file; may be repeated
    #[arg(long, required = true, value_name = "PATH")]
    binary: Vec<PathBuf>,
    /// Where to write the result [default: NAME.symbolicated.json.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reader: Reader,
}

impl Symbolicate {
    pub fn run(self) -> Result<()> {
        let output = Output::named_after(&self.file, "symbolicated.json.gz", self.output)?;
        let output = Output::new(output.path, &self.binary)?;
        let text = self.reader.read(&self.file)?;
        let mut document = text.parse()?;

        let mut found = Found::default();
        for binary in &self.binary {
            let name = binary.display();
            let mut matched = false;
            for (index, lib) in document.libs.iter_mut().enumerate() {
                if !lib.is_at(binary).with_context(|| format!("cannot read {name}"))? {
                    continue;
                }
                matched = true;
                // Later, `open` and `report --annotate` look there too.
                lib.debug_path = path::absolute(binary)?.to_string_lossy().into_owned();
                let frames = document.shared.frames().filter(|frame| frame.lib == Some(index));
                let added = with_progress(format_args!("Reading {name}"), || found.add(lib, frames));
                note(format_args!("{}: looked up {added} addresses", lib.name));
                if found.0.iter().any(|((lib, _), located)| *lib == index && has_lines(located)) {
                    let warnings = document.meta.extra.iter_mut().filter(|one| one.label.starts_with("Warnings"));
                    let about_lib = |text: &str| text.starts_with(&format!("{} ", lib.path));
                    warnings.for_each(|one| one.entries.retain(|entry| !entry.value.as_str().is_some_and(about_lib)));
                }
            }
            let wanted = document
                .libs
                .iter()
                .map(|lib| format!("{} {}", lib.name, lib.code_id.as_ref().unwrap_or(&lib.breakpad_id)));
            ensure!(
                matched,
                "{name} is another build: its id is none of the profile's ({})",
                Vec::from_iter(wanted).join(", ")
            );
        }
        ensure!(!found.0.is_empty(), "the binaries have no symbols that the profile lacks; are they stripped too?");
        document.meta.extra.retain(|section| !section.entries.is_empty());
        output.write_json(&with_progress("Symbolicating", || Tables::rewrite(document, &found))?)
    }
}

/// By library and address.
#[derive(Default)]
struct Found(HashMap<(usize, u32), Located>);

fn has_lines(located: &Located) -> bool {
    located.frames.iter().any(|frame| frame.file.is_some())
}

impl Found {
    /// Returns for how many addresses the files of `library` know at least as much as the profile.
    fn add<'a>(&mut self, library: &Library, frames: impl Iterator<Item = Frame<'a>>) -> usize {
        let (before, code) = (self.0.len(), Code::load(library));
        // A function whose bounds alone are known has a symbol, which is named after its address.
        let unnamed = format!("{}+0x", library.name);
        let is_unnamed = |frame: &Frame| frame.symbol.is_none_or(|symbol| symbol.name.starts_with(&unnamed));
        self.0.extend(frames.filter_map(|frame| {
            let located = code.lookup(frame.address?).filter(|new| is_unnamed(&frame) || has_lines(new))?;
            Some(((frame.lib?, frame.address?), located))
        }));
        self.0.len() - before
    }
}

impl Edit for Found {
    fn frame(&self, frame: Frame, emit: &mut dyn FnMut(Frame)) {
        let Some(Located { symbol, frames }) = frame.lib.zip(frame.address).and_then(|key| self.0.get(&key)) else {
            return emit(frame);
        };
        // The outermost frame of the old chain brings the whole new one.
        if frame.inline_depth > 0 {
            return;
        }
        let symbol = Some(Symbol { address: symbol.address, size: symbol.size, name: &symbol.name });
        for (inline_depth, new) in (0..).zip(frames) {
            let file = new.file.as_deref();
            let source = frame.source.filter(|_| file == frame.file);
            emit(Frame { function: &new.function, file, source, line: new.line, inline_depth, symbol, ..frame });
        }
    }
}
