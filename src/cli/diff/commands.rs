//! `diff --run`: records two commands in turns.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::cli::WrongCall;
use crate::cli::record::Signals;
use crate::cli::terminal::{note, with_progress};

const SIDES: [&str; 2] = ["before", "after"];
/// How pipes, lists and redirections begin.
const SHELL_OPERATORS: [&str; 6] = ["|", "&", ";", "<", ">", "2>"];
/// How much of the standard error of a command that has failed is shown.
const LAST_LINES: usize = 20;

/// Gives each profile to `add`, with 0 for the first command and 1 for the second.
pub fn record_in_turns(
    commands: [&str; 2],
    runs: u16,
    keep: Option<&Path>,
    mut add: impl FnMut(usize, &Path) -> Result<()>,
) -> Result<()> {
    let words = [split(commands[0])?, split(commands[1])?];
    let name = |side: usize, round: u16| format!("{}-{round}.json.gz", SIDES[side]);
    if let Some(folder) = keep {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        // Earlier profiles would be replaced, or later be taken for runs of these commands.
        let is_used = folder.join(name(0, 1)).exists() || folder.join(name(1, 1)).exists();
        ensure!(!is_used, WrongCall(format!("{} holds earlier runs; name another folder", folder.display())));
    }
    let mut signals = Signals::hold();
    let scratch = tempfile::tempdir().context("cannot make a folder for the profiles")?;
    // Round 0 fills the caches, and has Cargo build. The order alternates, so that a drift hits both sides alike.
    for round in 0..=runs {
        for side in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
            let is_kept = keep.is_some() && round != 0;
            let profile = keep.filter(|_| is_kept).unwrap_or(scratch.path()).join(name(side, round));
            let step = if round == 0 { "Warming up".to_owned() } else { format!("Run {round} of {runs}") };
            with_progress(format_args!("{step}, {}", SIDES[side]), || record(&words[side], &profile, &mut signals))
                .with_context(|| format!("cannot measure `{}`", commands[side]))?;
            if round != 0 {
                add(side, &profile)?;
            }
            if !is_kept {
                fs::remove_file(&profile)?;
            }
        }
    }
    Ok(())
}

fn split(command: &str) -> Result<Vec<String>> {
    let Some(words) = shlex::split(command).filter(|words| !words.is_empty()) else {
        bail!(WrongCall(format!("`{command}` is empty, or has a quote that is not closed")));
    };
    let is_unquoted = |word: &String| command.split_whitespace().any(|typed| typed == word);
    let is_operator = |word: &String| SHELL_OPERATORS.iter().any(|start| word.starts_with(start)) && is_unquoted(word);
    let needs_shell = words[0].contains('=') || words.iter().any(is_operator);
    ensure!(!needs_shell, WrongCall(format!("`{command}` needs a shell; write it as \"sh -c '...'\"")));
    Ok(words)
}

/// Each run has a `profiler record` of its own, whose children and their CPU time are that run's alone.
fn record(words: &[String], profile: &Path, signals: &mut Signals) -> Result<()> {
    // A pipe would have to be drained, and a daemon that the command leaves behind could keep it open.
    let mut errors = tempfile::tempfile()?;
    let mut command = Command::new(env::current_exe()?);
    command.args(["record", "--no-open", "-o"]).arg(profile).arg("--").args(words);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
    let mut child = signals.spawn(&mut command)?;
    let status = signals.wait_for(&mut child)?;
    ensure!(!signals.is_interrupted, "it was interrupted");
    if !status.success() {
        last_lines(&mut errors)?.iter().for_each(note);
        bail!("it ended with {status}");
    }
    Ok(())
}

fn last_lines(file: &mut File) -> io::Result<Vec<String>> {
    let (mut bytes, length) = (Vec::new(), file.metadata()?.len());
    file.seek(io::SeekFrom::Start(length.saturating_sub(16 << 10)))?;
    file.read_to_end(&mut bytes)?;
    let lines = Vec::from_iter(String::from_utf8_lossy(&bytes).lines().map(str::to_owned));
    Ok(lines[lines.len().saturating_sub(LAST_LINES)..].to_vec())
}
