//! `profiler convert`

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::WrongCall;
use super::figures::amount;
use super::input::Reader;
use super::output::{Gzip, Output};
use super::selection::{Selected, Selection};
use crate::analysis::groups::{OTHER_THREADS, by_thread};
use crate::analysis::paths::{CallKind, Detail, Origins, Paths};
use crate::formats::folded::Folded;
use crate::formats::{PprofKind, pprof};
use crate::profile::timeline::names::{shorten, without_generic_arguments};
use crate::profile::timeline::{Memory, Quantity, Time, Timeline, Weights, milliseconds};

/// A frame of a flame graph shows the end of its name, which must not be all generic arguments.
const ROOM_IN_FRAME: usize = 72;

/// Draw a flame graph, or write the samples for pprof, Pyroscope, Parca or another tool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler convert profile.json.gz --to svg
  profiler convert profile.json.gz --to svg --memory retained -o leaks.svg
  profiler convert before.json.gz after.json.gz --to svg -o change.svg
  profiler convert profile.json.gz --to pprof && go tool pprof -top profile.pb.gz
  profiler convert profile.json.gz --to folded --from 2s --until 3s")]
// Here `--to` names the format.
#[command(mut_arg("until", |until| until.long("until").visible_alias(None)))]
pub struct Convert {
    /// The profile, an endpoint's URL, or windows: FOLDER or FOLDER@FROM..TO
    file: PathBuf,
    /// A later profile, for a differential flame graph with the first as its baseline
    after: Option<PathBuf>,
    /// The format
    #[arg(long = "to", value_enum)]
    format: Format,
    /// Where to write the result [default: NAME.svg, NAME.pb.gz, or standard output for folded]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start each stack with its thread's name; pprof has threads as labels
    #[arg(long)]
    threads: bool,
    /// Give a flame graph whole names, every frame and idle threads, as the other formats have
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reader: Reader,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A flame graph for a browser, folded as `report` folds its tree
    Svg,
    /// Gzipped protocol buffers, in nanoseconds or bytes
    Pprof,
    /// One line for each stack, in microseconds or bytes
    Folded,
}

/// The paths of one profile.
struct Side {
    program: String,
    paths: Folded,
    total: f64,
    /// For windows, the time that they cover.
    covered_ms: Option<f64>,
}

impl Convert {
    pub fn run(self) -> Result<()> {
        let (last, chosen) = (self.after.as_ref().unwrap_or(&self.file), self.output.clone());
        let path = match self.format {
            Format::Svg => {
                Output::named_after(last, if self.after.is_some() { "diff.svg" } else { "svg" }, chosen)?.path
            }
            Format::Pprof => Output::named_after(last, "pb.gz", chosen)?.path,
            Format::Folded => chosen.unwrap_or("-".into()),
        };
        let output = Output::new(path, &[&self.file, last])?;
        if self.format == Format::Pprof {
            let advice = "a pprof file holds one profile; convert each, and compare them with pprof's -diff_base";
            ensure!(self.after.is_none(), WrongCall(advice.into()));
            return self.write_pprof(&output);
        }
        let side = self.fold(last, None)?;
        let baseline = self.after.as_ref().map(|_| self.fold(&self.file, side.covered_ms)).transpose()?;
        let paths_before = baseline.as_ref().map(|baseline| &baseline.paths);
        if self.format == Format::Folded {
            return output.write(Gzip::ByName, |out| side.paths.write(paths_before, out));
        }
        let quantity = self.selection.quantity();
        let (title, total) = (format!("{}: {}", side.program, quantity.name()), amount(side.total, quantity.unit()));
        let subtitle = match &baseline {
            Some(baseline) => {
                let before = amount(baseline.total, quantity.unit());
                format!("{before} before, {total} after. Widths are those after; red has grown, and blue has shrunk.")
            }
            None => format!("{total} in all"),
        };
        output.write(Gzip::ByName, |out| side.paths.draw(paths_before, [&title, &subtitle], out))
    }

    fn write_pprof(&self, output: &Output) -> Result<()> {
        let timeline = self.selection.read(&self.reader, &self.file)?.timeline;
        self.check_for_samples(&timeline)?;
        output.refuse_terminal()?;
        let kind = match self.selection.quantity() {
            Quantity::Time(Time::Cpu) => PprofKind::Cpu,
            Quantity::Time(Time::OffCpu) => PprofKind::Waits,
            Quantity::Time(Time::Wall) => PprofKind::Wall,
            Quantity::Memory(memory) => {
                return output.write(Gzip::Always, |out| pprof::write_heap(&timeline, memory, out));
            }
        };
        output.write(Gzip::Always, |out| pprof::write(&timeline, kind, out))
    }

    /// Windows are scaled to `covered_ms`, unless what counts is a level.
    fn fold(&self, path: &Path, covered_ms: Option<f64>) -> Result<Side> {
        let Selected { timeline, sums, idle } = self.selection.read(&self.reader, path)?;
        self.check_for_samples(&timeline).with_context(|| format!("cannot convert {}", path.display()))?;
        let (quantity, origins) = (self.selection.quantity(), Origins::new(&timeline.stacks));
        let is_folded = self.format == Format::Svg && !self.full;
        let paths = Paths::new(&origins, if is_folded { Detail::Folded } else { Detail::Whole });
        let own_ms = sums.map(|sums| milliseconds(sums.covered.max(1)));
        let is_level = quantity == Quantity::Memory(Memory::Retained);
        let factor = covered_ms.zip(own_ms).filter(|_| !is_level).map_or(1.0, |(wanted, own)| wanted / own);

        let roots = match self.threads {
            true => Vec::from_iter(by_thread(&timeline, quantity).into_iter().map(|(thread, it)| (Some(thread), it))),
            false => vec![(None, Weights::of_quantity(&timeline, quantity))],
        };
        let mut side = Side {
            program: timeline.program.clone(),
            paths: Folded::new(quantity.unit()),
            total: 0.0,
            covered_ms: own_ms,
        };
        for (thread, weights) in roots {
            let weights = if is_folded { idle.leave_out_of(weights) } else { weights };
            side.total += weights.total() * factor;
            for (path, amount) in paths.weighed(&weights) {
                let names = path.iter().map(|call| match call.title() {
                    name if call.kind == CallKind::Standard => without_generic_arguments(&name).into(),
                    Cow::Borrowed(name) if is_folded => shorten(name, ROOM_IN_FRAME),
                    title => title,
                });
                let root = thread.map(|track| Cow::Borrowed(track.map_or(OTHER_THREADS, |track| &*track.name)));
                side.paths.add(root.into_iter().chain(names), amount * factor);
            }
        }
        let advice = if is_folded && self.selection.memory.is_none() { "; --full has idle threads too" } else { "" };
        let is_blank = self.format == Format::Svg && side.paths.is_empty();
        ensure!(!is_blank, "{} has no {} to draw{advice}", path.display(), quantity.name());
        Ok(side)
    }

    fn check_for_samples(&self, timeline: &Timeline) -> Result<()> {
        if let Quantity::Time(time) = self.selection.quantity() {
            let has = |time| timeline.tracks.iter().any(|track| track.samples.of(time).next().is_some());
            ensure!(has(Time::Wall), "the profile has no samples, and these formats cannot hold markers");
            ensure!(has(time), "the profile has no samples of {}; try `--time wall`", time.name());
        }
        Ok(())
    }
}
