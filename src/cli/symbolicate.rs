//! `profiler symbolicate`

use std::path::{self, Path, PathBuf};

use super::input::Reader;
use super::output::Output;
use super::symbols;
use super::terminal::{note, with_progress};
use crate::analysis::symbolicate::Found;
use crate::profile::timeline::Timeline;
use anyhow::{Context, Result, ensure};

/// Add names, lines and inlined functions to a profile of a stripped build
///
/// What no --binary names is looked for in debug files on this computer, in MiniDebugInfo, and on the servers in
/// DEBUGINFOD_URLS.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler symbolicate profile.json.gz --binary target/release/server")]
pub struct Symbolicate {
    /// The profile
    file: PathBuf,
    /// The same build before it was stripped, or its debug file; may be repeated
    #[arg(long, value_name = "PATH")]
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
        let mut timeline = self.reader.read(&self.file)?;
        let mut found = Found::default();
        for binary in &self.binary {
            look_up_in(binary, &mut timeline, &mut found)?;
        }
        if !found.is_empty() {
            with_progress("Symbolicating", || found.apply(&mut timeline));
        }
        let has_found_more = symbols::complete(&mut timeline);
        let why_nothing = match self.binary.is_empty() {
            true => "found no symbols that the profile lacks, here or through DEBUGINFOD_URLS; give --binary",
            false => "the binaries have no symbols that the profile lacks; are they stripped too?",
        };
        ensure!(has_found_more || !found.is_empty(), why_nothing);
        output.write_timeline(&timeline)
    }
}

/// Looks up the frames of each library that `binary` is a build of.
fn look_up_in(binary: &Path, timeline: &mut Timeline, found: &mut Found) -> Result<()> {
    let (name, mut has_matched) = (binary.display(), false);
    for index in 0..timeline.stacks.libraries.len() {
        let library = &mut timeline.stacks.libraries[index];
        if !library.binary().is_at(binary).with_context(|| format!("cannot read {name}"))? {
            continue;
        }
        has_matched = true;
        // Later, `open` and `report --annotate` look there too.
        library.debug_path = path::absolute(binary)?.to_string_lossy().into_owned();
        let added = with_progress(format_args!("Reading {name}"), || found.add(timeline, index as u32));
        note(format_args!("{}: looked up {added} addresses", timeline.stacks.libraries[index].name));
    }
    let libraries = timeline.stacks.libraries.iter();
    let ids = libraries.map(|one| format!("{} {}", one.name, one.code_id.as_ref().unwrap_or(&one.breakpad_id)));
    ensure!(
        has_matched,
        "{name} is another build: its id is none of the profile's ({})",
        Vec::from_iter(ids).join(", ")
    );
    Ok(())
}
