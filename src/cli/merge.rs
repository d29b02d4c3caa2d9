//! `profiler merge`

use std::path::PathBuf;

use anyhow::Result;

use super::input::Reader;
use super::output::Output;
use super::terminal::with_progress;
use crate::analysis::merge::merge;

/// Put several profiles on one timeline
#[derive(clap::Args)]
#[command(after_help = "Example:\n  profiler merge client.json.gz server.json.gz -o both.json.gz")]
pub struct Merge {
    /// The profiles
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the result
    #[arg(short, long, value_name = "FILE", default_value = "merged.json.gz")]
    output: PathBuf,
    #[command(flatten)]
    reader: Reader,
}

impl Merge {
    pub fn run(self) -> Result<()> {
        let output = Output::new(self.output, &self.files)?;
        let timelines = self.files.iter().map(|file| self.reader.read(file)).collect::<Result<_>>()?;
        output.write_timeline(&with_progress("Merging", || merge(timelines))?)
    }
}
