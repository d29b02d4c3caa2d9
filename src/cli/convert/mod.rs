//! `profiler convert`

mod folded;
mod pprof;
mod protobuf;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::document::Reader;
use crate::cli::output::{Gzip, Output};
use crate::cli::samples::{self, Time};

/// Write the samples for pprof, Pyroscope, Parca or a flame graph tool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler convert profile.json.gz --to pprof && go tool pprof -top profile.pb.gz
  profiler convert profile.json.gz --to folded | inferno-flamegraph > flame.svg")]
pub struct Convert {
    /// The profile
    file: PathBuf,
    /// The format
    #[arg(long, value_enum)]
    to: Format,
    /// Where to write the result [default: NAME.pb.gz for pprof, standard output for folded]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Which samples count
    #[arg(long, value_enum, default_value = "cpu")]
    time: Time,
    /// Start each folded stack with its thread's name; pprof has threads as labels
    #[arg(long)]
    threads: bool,
    #[command(flatten)]
    reader: Reader,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Gzipped protocol buffers, in nanoseconds
    Pprof,
    /// One line for each stack, in microseconds
    Folded,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let output = match self.to {
            Format::Pprof => Output::named_after(&self.file, "pb.gz", self.output)?,
            Format::Folded => Output::new(self.output.unwrap_or("-".into()), &[&self.file])?,
        };
        let text = self.reader.read(&self.file)?;
        let document = text.parse()?;
        let has = |time| document.threads.iter().any(|one| samples::of_thread(&document, one, time).next().is_some());
        ensure!(has(Time::Wall), "the profile has no samples, and these formats cannot hold markers");
        ensure!(has(self.time), "the profile has no samples of {}; try `--time wall`", self.time.name());
        match self.to {
            Format::Pprof => {
                output.refuse_terminal()?;
                output.write(Gzip::Always, |out| out.write_all(&pprof::encode(&document, self.time)))
            }
            Format::Folded => output.write(Gzip::ByName, |out| folded::write(&document, self.time, self.threads, out)),
        }
    }
}
