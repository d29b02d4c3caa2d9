//! `profiler recover`

use std::io;
use std::path::PathBuf;

use crate::Profile;
use anyhow::Result;

use crate::cli::output::Output;
use crate::cli::symbols;
use crate::cli::terminal::with_progress;

/// Turn a raw recording into a profile
///
/// The recording may be that of a crash, or the recording file of a process that was killed or still hangs. The
/// binaries must still be where they were.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler recover profile.json.gz.rec")]
pub struct Recover {
    /// The recording
    file: PathBuf,
    /// Where to write the profile [default: NAME.recovered.json.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Recover {
    pub fn run(self) -> Result<()> {
        let output = Output::named_after(&self.file, "recovered.json.gz", self.output)?;
        let name = self.file.display();
        let profile = with_progress(format_args!("Reading {name}"), || Profile::recover(&self.file))?;
        let mut timeline = with_progress("Finding symbols", || profile.timeline()).map_err(io::Error::from)?;
        symbols::complete(&mut timeline);
        output.write_timeline(&timeline)
    }
}
