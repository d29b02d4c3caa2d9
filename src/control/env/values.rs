//! Reads the values of variables as people type them. An error says what would have been right.
#![allow(missing_docs, reason = "these are public only for the fuzzer")]

use std::ffi::{OsStr, c_int};
use std::path::PathBuf;
use std::time::Duration;

use crate::config::Secret;
use crate::control::choices::one_of;
use crate::control::signals;
use crate::control::units::{parse_duration, parse_size};
use crate::{Config, Sampling};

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

/// `name=value` pairs, with commas between.
pub fn labels(value: &OsStr) -> Parsed<Vec<(String, String)>> {
    let split = |pair: &String| pair.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()));
    let pairs = list(value)?.iter().map(split).collect::<Option<_>>();
    pairs.ok_or_else(|| "write names and values, such as region=eu,version=1.2".to_owned())
}

pub fn text(value: &OsStr) -> Parsed<String> {
    value.to_str().map(|text| text.trim().to_owned()).ok_or_else(|| "it is not UTF-8".to_owned())
}

pub(super) fn secret(value: &OsStr) -> Parsed<Secret> {
    text(value).map(Secret::from)
}

pub(super) fn preset(value: &OsStr) -> Parsed<fn(Config) -> Config> {
    let choices = [("production", Config::with_production_preset as fn(_) -> _), ("default", |config| config)];
    one_of(&normalized(value), &choices)
        .map_err(|nearest| format!("write production or default; did you mean {nearest}?"))
}

#[cfg(portable)]
pub fn signal(_: &OsStr) -> Parsed<c_int> {
    Err(signals::NEEDS_LINUX.to_owned())
}

#[cfg(not(portable))]
pub fn signal(value: &OsStr) -> Parsed<c_int> {
    let text = normalized(value);
    text.parse().or_else(|_| one_of(text.trim_start_matches("sig"), &signals::NAMED)).map_err(|nearest| {
        let nearest = nearest.to_uppercase();
        format!("write USR1, USR2, HUP, QUIT, PROF or a real-time signal's number; did you mean {nearest}?")
    })
}
