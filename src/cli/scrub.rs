//! `profiler scrub`

use std::path::PathBuf;

use anyhow::Result;

use super::input::Reader;
use super::output::Output;
use super::terminal::with_progress;
use crate::analysis::scrub::scrub;

/// Remove run-time strings, paths and sources, for sharing
///
/// Times, numbers, function names, and marker names that are literals in the program stay.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler scrub profile.json.gz -o public.json.gz")]
pub struct Scrub {
    /// The profile
    file: PathBuf,
    /// Where to write the result [default: NAME.scrubbed.json.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the names of threads, gauges and counters
    #[arg(long)]
    keep_track_names: bool,
    #[command(flatten)]
    reader: Reader,
}

impl Scrub {
    pub fn run(self) -> Result<()> {
        let output = Output::named_after(&self.file, "scrubbed.json.gz", self.output)?;
        let mut timeline = self.reader.read(&self.file)?;
        with_progress("Scrubbing", || scrub(&mut timeline, self.keep_track_names))?;
        output.write_timeline(&timeline)
    }
}
