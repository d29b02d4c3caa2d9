//! Files that the command writes: whole or not at all, and never over an input.

use std::ffi::OsStr;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use crate::sinks::files::{Destination, file_id};
use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::cli::download::as_url;
use crate::cli::windows::Windows;
use crate::cli::{WrongCall, terminal};
use crate::formats::firefox;
use crate::profile::timeline::Timeline;

/// Where a result goes. `-` is standard output.
pub struct Output {
    pub path: PathBuf,
}

impl Output {
    pub fn new(path: PathBuf, inputs: &[impl AsRef<Path>]) -> Result<Output> {
        let id = identity(&path);
        let is_input = id.is_some() && inputs.iter().any(|input| identity(input.as_ref()) == id);
        ensure!(!is_input, WrongCall(format!("{} is an input; name another output with -o", path.display())));
        Ok(Output { path })
    }

    /// `chosen`, or a file in the current folder named after `input`: `a.json.gz` gives `a.SUFFIX`.
    pub fn named_after(input: &Path, suffix: &str, chosen: Option<PathBuf>) -> Result<Output> {
        // A URL may hold a token.
        let is_file = input != "-" && as_url(input).is_none() && Windows::named_by(input).is_none();
        let mut stem = Path::new(input.file_name().filter(|_| is_file).unwrap_or(OsStr::new("profile")));
        for extension in ["rec", "gz", "json"] {
            if stem.extension() == Some(OsStr::new(extension)) {
                stem = stem.file_stem().map_or(stem, Path::new);
            }
        }
        Output::new(chosen.unwrap_or_else(|| stem.with_added_extension(suffix)), &[input])
    }

    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn write_timeline(&self, timeline: &Timeline) -> Result<()> {
        self.refuse_terminal()?;
        self.write(Gzip::ByName, |out| firefox::write_timeline(timeline, out))
    }

    /// For formats whose text is not escaped for a terminal.
    pub fn refuse_terminal(&self) -> Result<()> {
        let message = "this output is not for a terminal; redirect it, or name a file with -o";
        ensure!(!(self.is_stdout() && io::stdout().is_terminal()), WrongCall(message.into()));
        Ok(())
    }

    pub fn write(&self, gzip: Gzip, body: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let buffered = |sink: &mut dyn Write| {
            let mut buffer = BufWriter::with_capacity(1 << 16, sink);
            body(&mut buffer)?;
            buffer.flush()
        };
        if self.is_stdout() {
            return terminal::unless_pipe_closed(match gzip {
                Gzip::ByName => buffered(&mut io::stdout().lock()),
                Gzip::Always => {
                    let mut encoder = GzEncoder::new(io::stdout().lock(), Compression::fast());
                    buffered(&mut encoder).and_then(|()| encoder.finish()?.flush())
                }
            });
        }
        let destination = match gzip {
            Gzip::ByName => Destination::new(&self.path),
            Gzip::Always => Destination::new(&self.path).gzipped(),
        };
        let name = self.path.display();
        terminal::with_progress(format_args!("Writing {name}"), || destination.write(buffered))
            .with_context(|| format!("cannot write {name}"))?;
        terminal::note(format_args!("Wrote {name}"));
        Ok(())
    }
}

/// When an output is gzipped.
pub enum Gzip {
    ByName,
    Always,
}

/// What tells a file from all others, under any name. Where the system does not say, hard links pass for different
/// files, which is harmless: an output is renamed into place.
fn identity(path: &Path) -> Option<impl Eq + use<>> {
    let id = file_id(&path.metadata().ok()?);
    Some((id, id.is_none().then(|| path.canonicalize().ok())))
}
