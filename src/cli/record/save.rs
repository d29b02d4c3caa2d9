//! Writes the profile once the command has ended, and tells what it lacks.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Error, Result};

use super::collect::{Collector, Recorded};
use super::signals::Signals;
use super::{OWN_FILES, assemble, preload};
use crate::analysis::failures;
use crate::analysis::markers::Filter;
use crate::analysis::notices::notices;
use crate::cli::output::Output;
use crate::cli::report::notice_lines;
use crate::cli::symbols;
use crate::cli::terminal::{complain, note, with_progress};
use crate::profile::timeline::{Fact, Meaning, Time, Timeline, Weights};

/// What is known of the command, apart from its recordings.
pub struct Ended<'a> {
    pub program: &'a OsStr,
    pub pid: u32,
    pub status: ExitStatus,
    pub is_cargo: bool,
    pub samples_memory: bool,
    /// A warning for each program that was seen to run without a recording.
    pub unrecorded: Vec<String>,
    /// Why no library was preloaded, if none was.
    pub lack_of_preload: Option<&'a Error>,
    pub held_files: preload::HeldFiles,
}

pub enum Saved {
    All,
    Nothing,
}

/// Writes all that can be read, even if some process's file cannot.
pub fn save(collector: Collector, ended: &Ended, output: &Output, signals: &mut Signals) -> Result<Saved> {
    let all_cpu = preload::cpu_time_of_children();
    let (mut runs, mut failures) = collector.finish(&OWN_FILES)?;
    let unrecorded = ended.warnings(runs.keys().any(|run| run.pid == ended.pid));
    assemble::drop_gaps(&mut runs);
    let (mut raw, mut saved) = (BTreeMap::new(), BTreeMap::new());
    for (run, recorded) in runs {
        match recorded {
            Recorded::Raw(profile) => _ = raw.insert(run, profile),
            Recorded::Saved(timeline) => _ = saved.insert(run, timeline),
        }
    }
    ended.held_files.offer_to(raw.values_mut().map(Box::as_mut));
    let processes = with_progress("Finding symbols", || assemble::processes(&raw, saved, &mut failures))?;
    let result = if processes.is_empty() { Saved::Nothing } else { Saved::All };
    if !processes.is_empty() {
        let mut timeline = with_progress("Merging", || assemble::whole(processes, ended.pid))?;
        let lacks = [
            ended.lack_of_cpu_time(&timeline, all_cpu),
            ended.lack_of_allocations(&timeline),
            ended.lack_of_crash(&timeline),
        ];
        let warnings = unrecorded.into_iter().chain(lacks.into_iter().flatten());
        timeline.facts.extend(warnings.map(|text| Fact::warning(text, Meaning::Warning)));
        write(&mut timeline, output, signals)?;
    } else if failures.is_empty() {
        ended.explain_nothing(&unrecorded);
        if output.path.is_file() {
            note(format_args!("This run has not written {}.", output.path.display()));
        }
    }
    let last = failures.pop();
    failures.iter().for_each(complain);
    last.map_or(Ok(result), Err)
}

/// Downloads of symbols can take minutes. So Ctrl-C may end them, and a file has the profile without them by then.
fn write(timeline: &mut Timeline, output: &Output, signals: &mut Signals) -> Result<()> {
    let may_download = env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty());
    let is_written = may_download && output.path.metadata().map_or(true, |file| file.is_file());
    if is_written {
        output.write_timeline(timeline)?;
    }
    // The recordings' own decoding has found all that is on this computer.
    let has_changed = may_download && signals.obeyed_during(|| symbols::complete(timeline));
    tell_of_losses(timeline);
    if has_changed || !is_written { output.write_timeline(timeline) } else { Ok(()) }
}

fn tell_of_losses(timeline: &Timeline) {
    /// A build can have a loss in each of a thousand processes.
    const MOST_SHOWN: usize = 12;
    let losses = notices(timeline);
    if losses.iter().any(|loss| loss.is_overwritten) {
        note("In this profile the start of the run was overwritten; raise --capacity to keep it all:");
    } else if !losses.is_empty() {
        note("What this profile lacks:");
    }
    // A warning says what to do, which a count does not.
    let (warnings, counts): (Vec<_>, Vec<_>) = losses.iter().partition(|loss| loss.value.is_string());
    warnings.into_iter().chain(counts).take(MOST_SHOWN).flat_map(notice_lines).for_each(note);
    if losses.len() > MOST_SHOWN {
        note(format_args!("  and {} more, which `profiler report` lists", losses.len() - MOST_SHOWN));
    }
}

impl Ended<'_> {
    /// The warnings about programs that were not recorded.
    fn warnings(&self, is_command_recorded: bool) -> Vec<String> {
        if let Some(why) = self.lack_of_preload {
            let text = format!("only programs that link marker-profiler were recorded: {why:#}");
            return Vec::from_iter((!cfg!(portable) || !is_command_recorded).then_some(text));
        }
        let own = if is_command_recorded || self.is_cargo { None } else { preload::why_not_recorded(self.program) };
        // A command that has run for long is among the others too, under its whole path.
        let cause = |warning: &str| warning.split_once(" was not recorded").map(|(_, cause)| cause.to_owned());
        let others = self.unrecorded.iter().filter(|other| cause(other) != own.as_deref().and_then(cause));
        own.iter().chain(others).cloned().collect()
    }

    fn explain_nothing(&self, unrecorded: &[String]) {
        note("error: nothing was recorded.");
        unrecorded.iter().flat_map(|warning| warning.lines()).for_each(note);
        if self.is_cargo && unrecorded.is_empty() {
            return note(match self.status.success() {
                true => "Cargo has run nothing that can be recorded. Doctests and static programs cannot.",
                false => "Cargo has failed before it ran a program that can be recorded.",
            });
        }
        if unrecorded.is_empty() || self.lack_of_preload.is_some() {
            note("A Rust program can record itself. Add the crate marker-profiler, and this first line of `main`:");
            note("    profiler::start_from_env()?;");
        }
        if cfg!(portable) {
            let or_exits = if cfg!(windows) { ", calls `process::exit`" } else { "" };
            note(format_args!("On this system, a process that crashes{or_exits} or is killed leaves nothing."));
            note("One that calls `profiler::start` keeps its profile to itself: give its file to `profiler open`.");
        }
    }

    /// Checks the profile's CPU time against the kernel's figure for the whole command.
    fn lack_of_cpu_time(&self, timeline: &Timeline, all: Option<Duration>) -> Option<String> {
        let (all, shown) = (all?.as_secs_f64() * 1e3, Weights::of(timeline, Time::Cpu).total());
        let is_cut =
            timeline.facts.iter().any(|fact| fact.is_loss_or_warning() && fact.meaning == Meaning::Overwritten);
        let has_samples = timeline.tracks.iter().any(|track| track.samples.iter().next().is_some());
        (has_samples && !self.is_cargo && !is_cut && all - shown > (all / 10.0).max(200.0)).then(|| {
            format!(
                "{:.0} ms of the command's {all:.0} ms of CPU time are not in the profile. They went to loading and \
                 ending programs, to the profiler itself, or to programs that were not recorded",
                all - shown
            )
        })
    }

    /// The preloaded library has no handler that could mark a crash.
    fn lack_of_crash(&self, timeline: &Timeline) -> Option<String> {
        #[cfg(unix)]
        let has_crashed = std::os::unix::process::ExitStatusExt::signal(&self.status).is_some_and(|signal| {
            [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT].contains(&signal)
        });
        #[cfg(windows)]
        let has_crashed = false;
        (has_crashed && failures::list(timeline, Filter::ALL.times, 1).is_ok_and(|(marked, _)| marked.is_empty())).then(
            || {
                let (program, status) = (self.program.display(), self.status);
                format!(
                    "{program} crashed, with {status}. Only a program that calls `start_from_env` has a stack for that"
                )
            },
        )
    }

    fn lack_of_allocations(&self, timeline: &Timeline) -> Option<String> {
        let has_none = timeline.processes.iter().all(|process| process.allocations.is_empty());
        (self.samples_memory && has_none).then(|| {
            "no allocation was sampled: the program allocates very little, or has an allocator of its own in place of \
             `malloc`. In Rust, wrap that in `profiler::Allocator`"
                .to_owned()
        })
    }
}
