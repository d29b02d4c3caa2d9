//! `profiler diff`

mod commands;
mod outcome;
mod show;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::WrongCall;
use super::figures::{duration, parse_percent};
use super::input::Reader;
use super::report::{notice_lines, some_of};
use super::terminal::{Show, Style, note};
use crate::analysis::compare::Run;
use crate::analysis::notices::notices;
use crate::profile::timeline::{Time, milliseconds};
use outcome::Outcome;

/// Compare runs of the same work, and say what has become slower or faster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler diff --before old-*.json.gz --after new-*.json.gz --fail-above 5%
  profiler diff --run 'old/app input.txt' 'new/app input.txt' --runs 20 --markdown
  profiler diff --before old-*.json.gz --after new-*.json.gz --per request
  profiler diff before.json.gz after.json.gz --fail-above 10% --marker request
  profiler diff windows@40min..30min windows@10min")]
#[command(override_usage = "profiler diff [OPTIONS] --before <FILE>... --after <FILE>...
       profiler diff [OPTIONS] --run <BEFORE> <AFTER>
       profiler diff [OPTIONS] <BEFORE> <AFTER>")]
#[command(group = clap::ArgGroup::new("sides").required(true).args(["pair", "before", "commands"]))]
pub struct Diff {
    /// One run a side: a profile, or windows as FOLDER or FOLDER@FROM..TO
    #[arg(num_args = 1..=2, value_names = ["BEFORE", "AFTER"])]
    pair: Vec<PathBuf>,
    /// The runs of the baseline
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// The runs to judge
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before", conflicts_with_all = ["pair", "commands"])]
    after: Vec<PathBuf>,
    /// Record these two commands in turns. Each is one argument, which is split into words but given to no shell
    #[arg(long = "run", num_args = 2, value_names = ["BEFORE", "AFTER"], action = clap::ArgAction::Set)]
    commands: Vec<String>,
    /// How often --run runs each command, after once to warm up
    #[arg(long, value_name = "COUNT", default_value_t = 10, conflicts_with_all = ["pair", "before"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Keep the profiles of --run in this folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["pair", "before"])]
    keep: Option<PathBuf>,
    /// Exit with 1 if the whole interval of a change lies above this
    ///
    /// Judged are the total time, each function's self time as a share of the baseline's total, and the median of
    /// each marker that lasts at least 1% of a run in all.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Judge only the median of this marker; may be repeated
    #[arg(long, value_name = "NAME", requires = "fail_above")]
    marker: Vec<String>,
    /// Divide each run's times by its number of markers with this name, such as requests or frames
    #[arg(long, value_name = "MARKER")]
    per: Option<String>,
    /// Which samples count. With `wall`, the total that is judged is the elapsed time
    #[arg(long, value_enum, default_value = "cpu")]
    time: Time,
    /// The most rows in a table
    #[arg(short = 'n', long, default_value_t = 20)]
    limit: usize,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reader: Reader,
}

/// The runs before or those after, and what they lack.
#[derive(Default)]
struct Side {
    runs: Vec<Run>,
    /// One for each kind, from the first run that has it.
    losses: Vec<Loss>,
}

#[derive(Serialize)]
struct Loss {
    section: String,
    label: String,
    value: Value,
    #[serde(skip)]
    lines: Vec<String>,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let mut sides = [Side::default(), Side::default()];
        // How much time the first windows after cover. All others are scaled to that.
        let mut covered = None;
        let mut add = |side: usize, path: &Path| self.add_run(&mut sides[side], path, &mut covered);
        if let [before, after] = &self.commands[..] {
            commands::record_in_turns([before, after], self.runs, self.keep.as_deref(), add)?;
        } else {
            let (before, after) =
                if self.pair.is_empty() { (&self.before[..], &self.after[..]) } else { self.pair.split_at(1) };
            ensure!(!after.is_empty(), WrongCall("name the profile to compare with, too".into()));
            refuse_repeats(before).and(refuse_repeats(after))?;
            after.iter().try_for_each(|path| add(1, path))?;
            before.iter().try_for_each(|path| add(0, path))?;
        }
        let outcome = Outcome::new(sides, &self)?;
        if self.markdown {
            outcome.print_markdown()?
        } else {
            outcome.print(&self.style)?
        }
        let (failed, threshold) = (outcome.regressions.len(), self.fail_above.unwrap_or_default());
        ensure!(failed == 0, "{failed} of the times grew by more than {threshold}%");
        Ok(())
    }

    fn add_run(&self, side: &mut Side, path: &Path, covered: &mut Option<f64>) -> Result<()> {
        let (timeline, sums) = self.reader.read_profile_or_windows(path)?;
        let mut run = Run::measure(&timeline, self.time, sums.is_some())?;
        if let Some(name) = &self.per {
            let count = run.markers.get(name).map(|marker| marker.count).with_context(|| {
                match &Vec::from_iter(run.markers.keys().map(String::as_str))[..] {
                    [] => format!("{} has no markers to divide by", path.display()),
                    names => format!("{} has no marker named {name}; there are {}", path.display(), some_of(names)),
                }
            })?;
            run.scale(1.0 / count as f64);
        } else if let Some(sums) = sums {
            // A service that is watched for longer has not become slower.
            let own = milliseconds(sums.covered.max(1));
            let common = *covered.get_or_insert(own);
            run.scale(common / own);
            let [from, to] = [own, common].map(duration);
            if from != to {
                note(format_args!("The windows of {} cover {from}, and are scaled to {to}.", path.display()));
            }
        }
        side.runs.push(run);
        for notice in notices(&timeline) {
            // Counts differ from run to run, also within the text of a warning.
            let kind = |label: &str, value: &Value| format!("{label}{value}").replace(|c: char| c.is_ascii_digit(), "");
            if !side.losses.iter().any(|known| kind(&known.label, &known.value) == kind(notice.label, notice.value)) {
                let (lines, label, value) = (notice_lines(&notice), notice.label.to_owned(), notice.value.clone());
                side.losses.push(Loss { section: notice.section, label, value, lines });
            }
        }
        Ok(())
    }
}

/// A run that counted twice would make the runs seem to agree.
fn refuse_repeats(paths: &[PathBuf]) -> Result<()> {
    let mut seen = BTreeSet::new();
    for path in paths.iter().filter(|path| path.is_file()) {
        let message = || WrongCall(format!("{} is named twice on one side, but is only one run", path.display()));
        ensure!(seen.insert(path.canonicalize()?), message());
    }
    Ok(())
}
