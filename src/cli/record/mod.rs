//! `profiler record`

mod collect;
#[cfg_attr(portable, path = "portable_signals.rs")]
mod signals;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::Config;
use crate::analysis::merge::merge;
use crate::analysis::notices::notices;
use crate::cli::input::Reader;
use crate::cli::output::Output;
use crate::cli::report::notice_lines;
use crate::cli::terminal::{complain, note, with_progress};
use crate::cli::{WrongCall, open};
use crate::control::units::{parse_duration, parse_size};
use crate::sinks::files::{Destination, KEEP_ALL};
use crate::viewer::HOSTED_VIEWER;
use signals::Signals;

/// The limit is for other people's files.
const OWN_FILES: Reader = Reader { max_size: u64::MAX, token_file: None };

/// Run a program and its children, and save one profile of them all
///
/// Each program to be recorded must call `profiler::start_from_env()` or have `#[profiler::main]`. There is a profile
/// however the command ends. The exit status is the command's.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler record -- target/release/server --port 8080
  profiler record -o run.json.gz --no-open -- cargo run --release")]
pub struct Record {
    /// Where to write the profile
    #[arg(short, long, value_name = "FILE", default_value = "profile.json.gz")]
    output: PathBuf,
    /// Do not show the profile afterwards
    #[arg(long)]
    no_open: bool,
    /// How much each process keeps; beyond it, the oldest events are overwritten
    #[arg(long, value_name = "SIZE", env = "PROFILER_CAPACITY", default_value = "256MiB", value_parser = parse_size)]
    capacity: u64,
    /// The time between samples, such as 500us [default: 1ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    interval: Option<Duration>,
    /// Which threads are sampled: all, those on a CPU, or none [default: wall]
    #[arg(long, value_parser = ["wall", "cpu", "off"])]
    sampling: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        let output = Output::new(self.output.clone(), &self.command[..1])?;
        ensure!(!output.is_stdout(), WrongCall("standard output is the command's; name a file with -o".into()));
        let name = output.path.display();
        // The program would only warn of a setting that it cannot use, and record without it.
        let mut settings = Config::default().capacity(usize::try_from(self.capacity).unwrap_or(usize::MAX));
        settings.interval = self.interval.unwrap_or(settings.interval);
        if let Some(problem) = settings.problem() {
            bail!(WrongCall(problem));
        }

        let mut signals = Signals::hold();
        let mut scratch = scratch_folder(&output.path).with_context(|| format!("cannot write {name}"))?;
        let (program, modified_before) = (self.command[0].display(), modified(&output.path));
        let mut child =
            signals.spawn(&mut self.command(scratch.path())).with_context(|| format!("cannot run {program}"))?;
        let status = signals.wait_for(&mut child)?;
        #[cfg(unix)]
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        #[cfg(windows)]
        let signal = None::<i32>;
        let code = status.code().or(signal.map(|signal| 128 + signal)).and_then(|code| u8::try_from(code).ok());
        if signal.is_some() || code.is_none() {
            note(format_args!("{program} ended with {status}"));
        }
        let code = code.unwrap_or(u8::MAX);

        // The command's own failure matters more than ours.
        let failed = ExitCode::from(code.max(1));
        match save(scratch.path(), child.id(), &output) {
            Ok(Saved::All) => {}
            Ok(Saved::Nothing) => {
                explain_nothing(&output.path, modified(&output.path) != modified_before);
                if cfg!(portable) {
                    let or_exits = if cfg!(windows) { ", calls `process::exit`" } else { "" };
                    note(format_args!("On this system, a process that crashes{or_exits} or is killed leaves nothing."));
                }
                return Ok(failed);
            }
            Err(error) => {
                scratch.disable_cleanup(true);
                complain(&error);
                note(format_args!("The recordings are kept in {}.", scratch.path().display()));
                return Ok(failed);
            }
        }
        drop(scratch);

        signals.drain();
        // In a script nobody is there to press Ctrl-C.
        let attended = io::stderr().is_terminal() || env::var_os("BROWSER").is_some();
        if attended && output.path.is_file() && !self.no_open && !signals.told_to_end {
            match show(&output.path) {
                Ok(()) => signals.wait_for_interrupt(),
                Err(error) => complain(&error),
            }
        }
        Ok(code.into())
    }

    fn command(&self, scratch: &Path) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(collect::variables(scratch));
        command.envs((!cfg!(portable)).then_some(("PROFILER_FOLLOW_FORKS", "1")));
        command.env("PROFILER_CAPACITY", self.capacity.to_string());
        command.envs(self.interval.iter().map(|interval| ("PROFILER_INTERVAL", format!("{}ns", interval.as_nanos()))));
        command.envs(self.sampling.iter().map(|sampling| ("PROFILER_SAMPLING", sampling)));
        command
    }
}

/// A private folder for the recordings, if the output can be written. It is beside that where possible, as the
/// temporary folder may be in memory.
fn scratch_folder(output: &Path) -> io::Result<TempDir> {
    let mut destination = Destination::new(path::absolute(output)?);
    destination.check()?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let parent = destination.folder_for_others().map_or_else(env::temp_dir, Path::to_owned);
    let scratch = builder.prefix("profiler-record-").tempdir_in(parent)?;
    File::create(scratch.path().join(KEEP_ALL))?;
    Ok(scratch)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn explain_nothing(output: &Path, has_changed: bool) {
    let name = output.display();
    if has_changed && output.exists() {
        note(format_args!("error: nothing was recorded, but the program wrote {name} itself. To see that:"));
        note(format_args!("    profiler open {name}"));
        note("To use `record`, replace the program's `profiler::start`, `stop` and `save` with:");
        note("    profiler::start_from_env()?;");
    } else {
        note("error: nothing was recorded. Add this as the first line of `main`:");
        note("    profiler::start_from_env()?;");
        note("or put `#[profiler::main]` on `main`.");
        note("A program that calls `profiler::start` keeps its profile to itself: replace that call,");
        note("or run the program alone and give the file that it saves to `profiler open`.");
    }
}

enum Saved {
    All,
    Nothing,
}

/// Writes all that can be read, even if some process's file cannot.
fn save(scratch: &Path, command_pid: u32, output: &Output) -> Result<Saved> {
    let collect::Collected { saved, recovered, mut failures } = collect::profiles(scratch, &OWN_FILES)?;
    let mut timelines = Vec::from_iter(saved);
    for profile in &recovered {
        match with_progress("Finding symbols", || profile.timeline()) {
            Ok(timeline) => timelines.push(timeline),
            Err(error) => failures.push(anyhow::Error::from(io::Error::from(error)).context("cannot read a recording")),
        }
    }
    timelines.sort_by(|a, b| {
        let [a_is_child, b_is_child] = [a, b].map(|timeline| timeline.processes[0].pid != command_pid.into());
        a_is_child.cmp(&b_is_child).then(a.start_unix_ms.total_cmp(&b.start_unix_ms))
    });
    for timeline in &timelines {
        let (losses, process) = (notices(timeline), format!("{} ({})", timeline.program, timeline.processes[0].pid));
        if losses.iter().any(|loss| loss.is_overwritten) {
            note(format_args!("{process}: the start of the run was overwritten; raise --capacity to keep it all"));
        } else if !losses.is_empty() {
            note(format_args!("{process}:"));
        }
        losses.iter().flat_map(notice_lines).for_each(note);
    }
    let saved = if timelines.is_empty() { Saved::Nothing } else { Saved::All };
    if !timelines.is_empty() {
        output.write_timeline(&with_progress("Merging", || merge(timelines))?)?;
    }
    let last = failures.pop();
    failures.iter().for_each(complain);
    last.map_or(Ok(saved), Err)
}

fn show(profile: &Path) -> Result<()> {
    let server = open::bind(profile, &OWN_FILES, 0)?;
    open::announce(&server, HOSTED_VIEWER, true)?;
    thread::Builder::new().spawn(move || server.serve())?;
    Ok(())
}
