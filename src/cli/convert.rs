//! `profiler convert`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::input::Reader;
use super::output::{Gzip, Output};
use crate::formats::{PprofKind, folded, pprof};
use crate::profile::timeline::Time;

/// Write the samples for pprof, Pyroscope, Parca or a flame graph tool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler convert profile.json.gz --to pprof && go tool pprof -top profile.pb.gz
  profiler convert profile.json.gz --to folded | inferno-flamegraph > flame.svg")]
pub struct Convert {
    /// The profile, an endpoint's URL, or windows: FOLDER or FOLDER@FROM..TO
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
        let (timeline, _) = self.reader.read_profile_or_windows(&self.file)?;
        let has = |time| timeline.tracks.iter().any(|track| track.samples.of(time).next().is_some());
        ensure!(has(Time::Wall), "the profile has no samples, and these formats cannot hold markers");
        ensure!(has(self.time), "the profile has no samples of {}; try `--time wall`", self.time.name());
        match self.to {
            Format::Pprof => {
                output.refuse_terminal()?;
                let kind = match self.time {
                    Time::Cpu => PprofKind::Cpu,
                    Time::OffCpu => PprofKind::Waits,
                    Time::Wall => PprofKind::Wall,
                };
                output.write(Gzip::Always, |out| pprof::write(&timeline, kind, out))
            }
            Format::Folded => output.write(Gzip::ByName, |out| folded::write(&timeline, self.time, self.threads, out)),
        }
    }
}
