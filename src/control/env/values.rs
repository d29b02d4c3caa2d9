//! Reads the values of variables as people type them. An error says what would have been right.
#![allow(missing_docs, reason = "these are public only for the fuzzer")]

use std::ffi::{OsStr, c_int};
use std::path::PathBuf;
use std::time::Duration;

use crate::Sampling;
use crate::control::choices::one_of;
use crate::control::units::{parse_duration, parse_size};

type Parsed<T> = Result<T, String>;

fn normalized(value: &OsStr) -> String {
    value.to_string_lossy().trim().to_lowercase()
}

pub fn path(value: &OsStr) -> Parsed<PathBuf> {
    // SAFETY: only ASCII is cut off, so the rest is still valid.
    Ok(unsafe { OsStr::from_encoded_bytes_unchecked(value.as_encoded_bytes().trim_ascii()) }.into())
}

pub fn list(value: &OsStr) -> Parsed<Vec<String>> {
    Ok(value.to_string_lossy().split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

pub fn flag(value: &OsStr) -> Parsed<bool> {
    let choices = [
        ["true", "yes", "on", "y", "1"].map(|name| (name, true)),
        ["false", "no", "off", "n", "0"].map(|name| (name, false)),
    ];
    one_of(&normalized(value), choices.as_flattened())
        .map_err(|nearest| format!("write yes or no; did you mean {nearest}?"))
}

pub fn sampling(value: &OsStr) -> Parsed<Sampling> {
    let choices = [("wall", Sampling::Wall), ("cpu", Sampling::Cpu), ("off", Sampling::Off)];
    let mode = one_of(&normalized(value), &choices)
        .map_err(|nearest| format!("write wall, cpu or off; did you mean {nearest}?"));
    mode.or_else(|why| flag(value).map(|is_on| if is_on { Sampling::Wall } else { Sampling::Off }).map_err(|_| why))
}

pub fn count(value: &OsStr) -> Parsed<usize> {
    normalized(value).replace('_', "").parse().map_err(|_| "write a whole number".to_owned())
}

pub fn size(value: &OsStr) -> Parsed<usize> {
    parse_size(&value.to_string_lossy()).map(|bytes| bytes as usize)
}

pub fn duration(value: &OsStr) -> Parsed<Duration> {
    parse_duration(&value.to_string_lossy())
}

#[cfg(portable)]
pub fn signal(_: &OsStr) -> Parsed<c_int> {
    Err("starting and saving on a signal need Linux".to_owned())
}

/// Accepts only signals that mean nothing else to the system or to us.
#[cfg(not(portable))]
pub fn signal(value: &OsStr) -> Parsed<c_int> {
    let choices = [
        ("usr1", libc::SIGUSR1),
        ("usr2", libc::SIGUSR2),
        ("hup", libc::SIGHUP),
        ("quit", libc::SIGQUIT),
        ("prof", libc::SIGPROF),
    ];
    let text = normalized(value);
    let is_usable = |number: &c_int| {
        choices.iter().any(|(_, signal)| signal == number) || (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(number)
    };
    match text.parse().ok().filter(is_usable) {
        Some(number) => Ok(number),
        None => one_of(text.trim_start_matches("sig"), &choices).map_err(|nearest| {
            format!(
                "write USR1, USR2, HUP, QUIT, PROF or a real-time signal's number; did you mean {}?",
                nearest.to_uppercase()
            )
        }),
    }
}
