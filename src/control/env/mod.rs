//! Settings from `PROFILER_*` variables.

pub(crate) mod values;

use std::ffi::{OsStr, OsString};
use std::fmt;

use super::back_end::collector;
use super::{choices, recorder};
use crate::sinks::complain;
use crate::{Config, Error};
use values::{count, duration, flag, labels, list, path, preset, sampling, secret, signal, size, text};

const PREFIX: &str = "PROFILER_";

struct Variable {
    name: &'static str,
    help: &'static str,
    /// Whether its value may hold a credential, and so must not be repeated.
    is_secret: bool,
    set: fn(&mut Config, &OsStr) -> Result<(), String>,
}

macro_rules! variables {
    ($($name:ident => $field:ident = $parse:ident, $help:literal;)*) => {
        /// In the order in which they are applied.
        const VARIABLES: &[Variable] = &[
            PRESET,
            $(Variable {
                name: stringify!($name),
                help: $help,
                is_secret: matches!(stringify!($parse).as_bytes(), b"secret"),
                set: |config, value| $parse(value).map(|value| config.$field = value.into()),
            },)*
            HELP,
        ];
    };
}

const PRESET: Variable = Variable {
    name: "PRESET",
    help: "production: cheap enough to leave on; the other variables go on top",
    is_secret: false,
    set: |config, value| preset(value).map(|preset| *config = preset(config.clone())),
};

const HELP: Variable = Variable {
    name: "HELP",
    help: "print this list",
    is_secret: false,
    set: |_, value| flag(value).map(|is_wanted| is_wanted.then(print_help).unwrap_or_default()),
};

variables! {
    OUTPUT => output = path, "record, and save the profile here at the end; %p is the pid, %t the time";
    RECORDING_FILE => recording_file = path, "record into this file, which outlives SIGKILL";
    TRIGGER_FOLDER => trigger_folder = path, "record, and save the time around each trigger here";
    WINDOW_FOLDER => window_folder = path, "record, and keep the newest windows here";
    LISTEN => listen = text, "record, and serve /debug/pprof/ here, such as 127.0.0.1:6060";
    PUSH => push = secret, "record, and send each window to the Pyroscope at this URL";
    CAPACITY => capacity = size, "size of the buffer (64MiB)";
    SAMPLING => sampling = sampling, "wall, cpu or off (wall)";
    INTERVAL => interval = duration, "time between samples (1ms)";
    FRUGAL => frugal = flag, "keep the sampler within a CPU budget (no)";
    THREADS => threads = list, "only these threads, with commas between; * is any text";
    EXCLUDE_THREADS => exclude_threads = list, "not these threads";
    CATEGORIES => categories = list, "only these categories";
    EXCLUDE_CATEGORIES => exclude_categories = list, "not these categories";
    STACK_DEPTH => stack_depth = count, "most frames in a stack (512)";
    AWAITS => awaits = flag, "record where tasks wait, and what wakes them (yes)";
    MAX_AGE => max_age = duration, "leave out what is older than this";
    EMBED_SOURCES => embed_sources = flag, "put source text into the profile (no)";
    HOOKS => hooks = flag, "save at exit, on signals and on a crash (yes)";
    FOLLOW_FORKS => follow_forks = flag, "record forked children too, each to its own file (no)";
    TRIGGER_BEFORE => trigger_before = duration, "time saved before a trigger (5s)";
    TRIGGER_AFTER => trigger_after = duration, "time saved after a trigger (1s)";
    TRIGGER_GAP => trigger_gap = duration, "least time between saved triggers (30s)";
    TRIGGER_KEEP => trigger_keep = count, "trigger files to keep (10)";
    START_SIGNAL => start_signal = signal, "start recording only on this signal, such as USR1";
    SAVE_SIGNAL => save_signal = signal, "save a snapshot to the output on this signal";
    WINDOW => window = duration, "time that each window sums up (10s)";
    WINDOW_KEEP => window_keep = count, "windows to keep (360)";
    LISTEN_TOKEN => listen_token = secret, "what clients of the endpoint must send; needed beyond loopback";
    PUSH_USER => push_user = secret, "user for the push";
    PUSH_PASSWORD => push_password = secret, "that user's password";
    PUSH_TENANT => push_tenant = text, "tenant for the push";
    SERVICE => service = text, "name in the store (the program's)";
    LABELS => labels = labels, "labels in the store, such as region=eu,version=1.2";
}

fn print_help() {
    let lines = VARIABLES.iter().map(|Variable { name, help, .. }| format!("\n  {PREFIX}{name:<19} {help}"));
    complain(format_args!("variables, with their defaults:{}", lines.collect::<String>()));
}

/// Starts recording if `PROFILER_*` variables say so, and returns whether it did. `PROFILER_HELP=1` lists them.
///
/// A bad value, an unknown name or a path that cannot be written is reported on stderr, and is no error: the program
/// should still run. The variables are ignored in a setuid program.
///
/// ```
/// // PROFILER_OUTPUT=profile.json.gz ./server
/// profiler::start_from_env()?;
/// # Ok::<(), profiler::Error>(())
/// ```
pub fn start_from_env() -> Result<bool, Error> {
    let (mut config, is_any_set) = apply(Config::default());
    if collector::is_collected() {
        (config.is_for_collector, config.follow_forks) = (true, true);
    }
    let waits_for_signal = config.start_signal.is_some();
    if !config.has_destination() && !waits_for_signal && config.save_signal.is_none() {
        if is_any_set && !collector::is_below_collector() {
            complain(
                "not recording, as there is nowhere to save to: set PROFILER_OUTPUT=profile.json.gz or, to leave it on, \
                 PROFILER_WINDOW_FOLDER=windows",
            );
        }
        return Ok(false);
    }
    match recorder::start(config.clone()) {
        Err(error @ (Error::InvalidConfig { .. } | Error::Io { .. })) => {
            let lacking = start_without_network(config);
            match lacking {
                Some(what) => complain(format_args!("recording without {what}: {error}")),
                None => complain(format_args!("not recording: {error}")),
            }
            Ok(lacking.is_some() && !waits_for_signal)
        }
        result => result.map(|()| !waits_for_signal),
    }
}

/// A port that is taken, or a mistake in the push, must not cost the files too. Returns what it has had to leave out.
fn start_without_network(config: Config) -> Option<&'static str> {
    let (listens, pushes) = (config.listen.is_some(), config.push.is_some());
    let choices = [
        ("the endpoint", listens, Config { listen: None, ..config.clone() }),
        ("the push", pushes, Config { push: None, ..config.clone() }),
        ("the endpoint and the push", listens && pushes, Config { listen: None, push: None, ..config }),
    ];
    let mut usable = choices.into_iter().filter(|(_, differs, config)| *differs && config.has_destination());
    usable.find_map(|(lacking, _, config)| recorder::start(config).is_ok().then_some(lacking))
}

/// Returns the settings with the variables on top, and whether any variable gave one. A bad value is reported and
/// ignored.
pub(crate) fn apply(config: Config) -> (Config, bool) {
    apply_and_report(config, |problem| complain(problem))
}

/// For a program that has not asked for the variables to be read.
#[cfg(not(portable))]
pub(crate) fn apply_quietly(config: Config) -> Config {
    apply_and_report(config, |_| ()).0
}

type Report = fn(fmt::Arguments);

fn apply_and_report(mut config: Config, report: Report) -> (Config, bool) {
    let mut is_any_set = false;
    for (variable, value) in given_variables(report) {
        let mut changed = config.clone();
        // A problem that the settings came with is not this variable's, and is for `start` to report.
        let new_problem =
            |changed: &Config| changed.problem().filter(|problem| config.problem().as_ref() != Some(problem));
        match (variable.set)(&mut changed, &value).and_then(|()| new_problem(&changed).map_or(Ok(()), Err)) {
            Ok(()) => (config, is_any_set) = (changed, is_any_set || variable.name != HELP.name),
            Err(why) if variable.is_secret => report(format_args!("{PREFIX}{} is ignored: {why}", variable.name)),
            Err(why) => report(format_args!("{PREFIX}{}={value:?} is ignored: {why}", variable.name)),
        }
    }
    (config, is_any_set)
}

/// The variables that have a value, in the order of [`VARIABLES`]. An unknown one is reported.
fn given_variables(report: Report) -> Vec<(&'static Variable, OsString)> {
    // `profiler record` sets these for the copies of this crate that cannot find its folder by themselves.
    let skipped: &[&str] =
        if collector::is_below_collector() { &["OUTPUT", "RECORDING_FILE", "FOLLOW_FORKS", "HELP"] } else { &[] };
    let mut given = Vec::new();
    for (name, value) in std::env::vars_os().filter(|_| !crate::os::process::is_privileged()) {
        let name = name.to_string_lossy();
        // `PROFILER_CLI_*` belongs to the Firefox Profiler's command-line front end.
        let Some(short) = name.strip_prefix(PREFIX).filter(|short| !short.starts_with("CLI_")) else { continue };
        match VARIABLES.iter().position(|variable| variable.name == short) {
            Some(_) if value.as_encoded_bytes().trim_ascii().is_empty() || skipped.contains(&short) => {}
            Some(index) => given.push((index, value)),
            None => {
                let nearest = choices::nearest(short, VARIABLES.iter().map(|variable| variable.name));
                report(format_args!(
                    "{} is unknown, and ignored; did you mean {PREFIX}{nearest}?",
                    name.escape_debug()
                ));
            }
        }
    }
    given.sort();
    given.into_iter().map(|(index, value)| (&VARIABLES[index], value)).collect()
}
