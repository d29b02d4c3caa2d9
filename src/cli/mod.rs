//! The `profiler` command: its arguments, its files and its printing. What it works out is in `analysis`.

mod convert;
mod debuginfod;
mod diff;
mod download;
mod explain;
mod figures;
mod input;
mod merge;
mod open;
mod output;
mod record;
mod recover;
mod report;
mod scrub;
mod selection;
mod symbolicate;
mod symbols;
mod terminal;
mod windows;
mod wrong_call;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use record::Libraries;
use wrong_call::WrongCall;

/// Records, shows and compares profiles of programs.
#[derive(Parser)]
#[command(name = "profiler", version)]
#[command(after_help = "Examples:
  profiler record -- cargo test
  profiler open profile.json.gz
  profiler report profile.json.gz --annotate parse
  profiler explain profile.json.gz request
  profiler diff before.json.gz after.json.gz --fail-above 5%
  profiler report windows@10min
  profiler open http://localhost:6060

Exit status: 0, 1 for a failure, 2 for a wrong call; `record` returns that of its command.")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Record),
    Open(open::Open),
    Report(report::Report),
    Explain(explain::Explain),
    Diff(diff::Diff),
    Recover(recover::Recover),
    Merge(merge::Merge),
    Symbolicate(symbolicate::Symbolicate),
    Scrub(scrub::Scrub),
    Convert(convert::Convert),
}

impl Arguments {
    /// Runs the command that they name. `libraries` are those for `record` to preload, or say why there are none.
    pub fn run(self, libraries: Result<Libraries, &str>) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Record(command) => return command.run(libraries),
            Command::Open(command) => command.run()?,
            Command::Report(command) => command.run()?,
            Command::Explain(command) => command.run()?,
            Command::Diff(command) => command.run()?,
            Command::Recover(command) => command.run()?,
            Command::Merge(command) => command.run()?,
            Command::Symbolicate(command) => command.run()?,
            Command::Scrub(command) => command.run()?,
            Command::Convert(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command that the process's arguments name, and reports its failure.
pub fn main(libraries: Result<Libraries, &str>) -> ExitCode {
    Arguments::parse().run(libraries).unwrap_or_else(|error| {
        terminal::complain(&error);
        ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
    })
}
