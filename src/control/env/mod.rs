//! Settings from `PROFILER_*` variables.

#[cfg_attr(portable, path = "portable_signals.rs")]
mod signals;
pub(crate) mod values;

use std::ffi::{OsStr, OsString, c_int};

use super::{choices, recorder};
use crate::sinks::complain;
use crate::{Config, Error};
use values::{count, duration, flag, list, path, sampling, signal, size};

const PREFIX: &str = "PROFILER_";

#[derive(Default)]
struct Settings {
    config: Config,
    start_signal: Option<c_int>,
    save_signal: Option<c_int>,
    wants_help: bool,
}

struct Variable {
    name: &'static str,
    help: &'static str,
    set: fn(&mut Settings, &OsStr) -> Result<(), String>,
}

macro_rules! variables {
    ($($name:ident => $($field:ident).+ = $parse:ident, $help:literal;)*) => {
        const VARIABLES: &[Variable] = &[$(Variable {
            name: stringify!($name),
            help: $help,
            set: |settings, value| $parse(value).map(|value| settings.$($field).+ = value.into()),
        }),*];
    };
}

variables! {
    OUTPUT => config.output = path, "record, and save the profile here at the end; %p is the pid, %t the time";
    RECORDING_FILE => config.recording_file = path, "record into this file, which outlives SIGKILL";
    TRIGGER_FOLDER => config.trigger_folder = path, "record, and save the time around each trigger here";
    CAPACITY => config.capacity = size, "size of the buffer (64MiB)";
    SAMPLING => config.sampling = sampling, "wall, cpu or off (wall)";
    INTERVAL => config.interval = duration, "time between samples (1ms)";
    THREADS => config.threads = list, "only these threads, with commas between; * is any text";
    EXCLUDE_THREADS => config.exclude_threads = list, "not these threads";
    CATEGORIES => config.categories = list, "only these categories";
    EXCLUDE_CATEGORIES => config.exclude_categories = list, "not these categories";
    STACK_DEPTH => config.stack_depth = count, "most frames in a stack (512)";
    AWAITS => config.awaits = flag, "record where tasks wait, and what wakes them (yes)";
    MAX_AGE => config.max_age = duration, "leave out what is older than this";
    EMBED_SOURCES => config.embed_sources = flag, "put source text into the profile (no)";
    HOOKS => config.hooks = flag, "save at exit, on signals and on a crash (yes)";
    FOLLOW_FORKS => config.follow_forks = flag, "record forked children too, each to its own file (no)";
    TRIGGER_BEFORE => config.trigger_before = duration, "time saved before a trigger (5s)";
    TRIGGER_AFTER => config.trigger_after = duration, "time saved after a trigger (1s)";
    TRIGGER_GAP => config.trigger_gap = duration, "least time between saved triggers (30s)";
    TRIGGER_KEEP => config.trigger_keep = count, "trigger files to keep (10)";
    START_SIGNAL => start_signal = signal, "start recording only on this signal, such as USR1";
    SAVE_SIGNAL => save_signal = signal, "save a snapshot to the output on this signal";
    HELP => wants_help = flag, "print this list";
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
    if crate::os::process::is_privileged() {
        return Ok(false);
    }
    let (Settings { mut config, start_signal, save_signal, wants_help }, is_any_set) = read(std::env::vars_os());
    if wants_help {
        let lines = VARIABLES.iter().map(|Variable { name, help, .. }| format!("\n  {PREFIX}{name:<19} {help}"));
        complain(format_args!("variables, with their defaults:{}", lines.collect::<String>()));
    }
    let has_destination = config.has_sinks() || config.recording_file.is_some();
    if save_signal.is_some() || (start_signal.is_some() && !has_destination) {
        config.output.get_or_insert_with(|| "profile-%p-%t.json.gz".into());
    } else if !has_destination {
        if is_any_set {
            complain("not recording, as there is nowhere to save to: set PROFILER_OUTPUT=profile.json.gz");
        }
        return Ok(false);
    }
    signals::listen("SAVE_SIGNAL", save_signal);
    let started = match start_signal {
        Some(signal) => config.with_absolute_paths().map(|config| {
            signals::set_start(signal, config);
            signals::listen("START_SIGNAL", start_signal.filter(|_| start_signal != save_signal));
            false
        }),
        None => recorder::start(config).map(|()| true),
    };
    match started {
        Err(error @ (Error::InvalidConfig { .. } | Error::Io { .. })) => {
            complain(format_args!("not recording: {error}"));
            Ok(false)
        }
        result => result,
    }
}

/// Returns the settings, and whether any variable gave one. A bad value is reported and ignored.
fn read(variables: impl Iterator<Item = (OsString, OsString)>) -> (Settings, bool) {
    let (mut settings, mut is_any_set) = (Settings::default(), false);
    for (name, value) in variables {
        let name = name.to_string_lossy();
        // `PROFILER_CLI_*` belongs to the Firefox Profiler's command-line front end.
        let Some(short) = name.strip_prefix(PREFIX).filter(|short| !short.starts_with("CLI_")) else { continue };
        let Some(variable) = VARIABLES.iter().find(|variable| variable.name == short) else {
            let nearest = choices::nearest(short, VARIABLES.iter().map(|variable| variable.name));
            complain(format_args!("{} is unknown, and ignored; did you mean {PREFIX}{nearest}?", name.escape_debug()));
            continue;
        };
        if value.as_encoded_bytes().trim_ascii().is_empty() {
            continue;
        }
        let before = settings.config.clone();
        let checked =
            (variable.set)(&mut settings, &value).and_then(|()| settings.config.problem().map_or(Ok(()), Err));
        match checked {
            Ok(()) => is_any_set |= short != "HELP",
            Err(why) => {
                settings.config = before;
                complain(format_args!("{name}={value:?} is ignored: {why}"));
            }
        }
    }
    (settings, is_any_set)
}
