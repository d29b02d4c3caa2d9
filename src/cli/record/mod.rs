//! `profiler record`

mod assemble;
mod cargo;
mod collect;
#[cfg_attr(portable, path = "portable_preload.rs")]
mod preload;
mod save;
#[cfg_attr(portable, path = "portable_signals.rs")]
mod signals;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::process::{self, Child, Command, ExitCode, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::Config;
use crate::cli::input::Reader;
use crate::cli::output::Output;
use crate::cli::terminal::{complain, note};
use crate::cli::{WrongCall, open};
use crate::control::units::{parse_duration, parse_size};
use crate::sinks::files::{Destination, KEEP_ALL};
use crate::viewer::HOSTED_VIEWER;
use collect::Collector;
use preload::{HeldFiles, Preload, Unrecorded};
use save::{Ended, Saved};
pub use signals::Signals;

/// How often the folder of recordings is tidied while the command runs.
const SWEEP_EVERY: Duration = Duration::from_millis(100);

/// The files of the libraries that `record` preloads. The crate `marker-profiler-preload` builds them.
pub struct Libraries {
    /// A hash of the other fields.
    pub version: u64,
    /// The shim that loads the engine.
    pub loader: &'static [u8],
    /// The shim that does so too, and also sees the calls of `malloc`.
    pub malloc: &'static [u8],
    /// This crate as a shared library.
    pub engine: &'static [u8],
}

/// The limit is for other people's files.
const OWN_FILES: Reader = Reader { max_size: u64::MAX, token_file: None };

/// Run a program and its children, and save one profile of them all
///
/// On Linux, a dynamically linked program needs no change. With `cargo run`, `test` or `bench`, what Cargo runs is
/// recorded, and not the compiler. There is a profile however a recorded program ends. The exit status is the
/// command's, or 1 if that succeeds but nothing was recorded.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler record -- target/release/server --port 8080
  profiler record -o run.json.gz --no-open -- cargo test --release
  profiler record --memory -- python3 leak.py")]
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
    /// Also sample the calls of `malloc` and its relatives, to find what allocates and what leaks
    #[arg(long)]
    memory: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self, libraries: Result<Libraries, &str>) -> Result<ExitCode> {
        let output = Output::new(self.output.clone(), &self.command[..1])?;
        ensure!(!output.is_stdout(), WrongCall("standard output is the command's; name a file with -o".into()));
        let name = output.path.display();
        // The program would only warn of a setting that it cannot use, and record without it.
        let mut settings = Config::default().capacity(usize::try_from(self.capacity).unwrap_or(usize::MAX));
        settings.interval = self.interval.unwrap_or(settings.interval);
        if let Some(problem) = settings.problem() {
            bail!(WrongCall(problem));
        }

        let preload = match Preload::install(libraries) {
            Err(error) if self.memory => return Err(error.context("cannot sample memory")),
            preload => preload,
        };
        let mut signals = Signals::hold();
        let check = || Destination::new(path::absolute(&output.path)?).check();
        check().with_context(|| format!("cannot write {name}"))?;
        let mut scratch = scratch_folder()?;
        let (program, is_cargo) = (self.command[0].display(), cargo::builds_and_runs(&self.command));
        let mut command = self.command(scratch.path(), is_cargo);
        preload.iter().for_each(|preload| preload.add_to(&mut command, self.memory));
        let mut child = signals.spawn(&mut command).with_context(|| format!("cannot run {program}"))?;
        let (mut collector, mut unrecorded) = (Collector::new(scratch.path()), Unrecorded::default());
        let mut held_files = HeldFiles::default();
        let status = wait_for(&mut child, &mut signals, || {
            let runs = collector.sweep();
            held_files.look(runs.iter().filter(|(_, is_unfinished)| *is_unfinished).map(|(run, _)| run));
            unrecorded.look(process::id(), &runs.iter().map(|(run, _)| run.pid).chain([process::id()]).collect());
        })?;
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
        let ended = Ended {
            program: &self.command[0],
            pid: child.id(),
            status,
            is_cargo,
            samples_memory: self.memory,
            unrecorded: unrecorded.warnings(),
            lack_of_preload: preload.as_ref().err(),
            held_files,
        };
        match save::save(collector, &ended, &output, &mut signals) {
            Ok(Saved::All) => {}
            Ok(Saved::Nothing) => return Ok(failed),
            Err(error) => {
                scratch.disable_cleanup(true);
                complain(&error);
                note(format_args!("The recordings are kept in {}.", scratch.path().display()));
                return Ok(failed);
            }
        }
        // The viewer may stay open for long, so the recordings and the held files give their disk space back first.
        drop((scratch, ended));

        signals.drain();
        // In a script nobody is there to press Ctrl-C.
        let attended = io::stderr().is_terminal() || env::var_os("BROWSER").is_some();
        if attended && output.path.is_file() && !self.no_open && !signals.told_to_end {
            match show(&output.path) {
                Ok(()) => signals.wait_for_interrupt(),
                Err(error) => complain(&error),
            }
        }
        signals.end_as(status);
        Ok(code.into())
    }

    fn command(&self, scratch: &Path, is_cargo: bool) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(collect::variables(scratch));
        preload::name_folder(&mut command, scratch, is_cargo);
        if is_cargo {
            cargo::ask_for_debug_information(&mut command);
        }
        command.env("PROFILER_CAPACITY", self.capacity.to_string());
        command.envs(self.interval.iter().map(|interval| ("PROFILER_INTERVAL", format!("{}ns", interval.as_nanos()))));
        command.envs(self.sampling.iter().map(|sampling| ("PROFILER_SAMPLING", sampling)));
        command
    }
}

/// Waits for the command, and meanwhile has another thread `sweep` now and then.
fn wait_for(child: &mut Child, signals: &mut Signals, mut sweep: impl FnMut() + Send) -> io::Result<ExitStatus> {
    let (running, has_ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while has_ended.recv_timeout(SWEEP_EVERY) == Err(RecvTimeoutError::Timeout) {
                sweep();
            }
        });
        let status = signals.wait_for(child);
        drop(running);
        status
    })
}

/// A private folder for the recordings. It is not beside the output, where a command such as `git clean` or `tar` would
/// come across it. Unless the user has chosen another, it is in `/var/tmp`, as `/tmp` may be in memory.
fn scratch_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("profiler-record-");
    let is_chosen = cfg!(portable) || env::var_os("TMPDIR").is_some();
    let on_disk = if is_chosen { None } else { builder.tempdir_in("/var/tmp").ok() };
    let scratch = on_disk.map_or_else(|| builder.tempdir(), Ok).context("cannot make a folder for the recordings")?;
    File::create(scratch.path().join(KEEP_ALL))?;
    Ok(scratch)
}

fn show(profile: &Path) -> Result<()> {
    let server = open::bind(profile, &OWN_FILES, 0)?;
    open::announce(&server, HOSTED_VIEWER, true)?;
    thread::Builder::new().spawn(move || server.serve())?;
    Ok(())
}
