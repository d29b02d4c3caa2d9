//! Finds the windows that an argument names: one file, a folder, or `FOLDER@FROM..TO`.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::WrongCall;
use super::terminal::note;
use crate::control::units::parse_duration;
use crate::formats::pprof::read::{Sums, Window, WindowReader};
use crate::profile::timeline::Timeline;
use crate::sinks::files::series;
use crate::sinks::windows::folder::{PREFIX, SUFFIX};

/// The path of a file or a folder, and what follows its `@`.
pub struct Windows<'a>(&'a Path, Option<&'a str>);

impl<'a> Windows<'a> {
    /// `None` if the argument names something else.
    pub fn named_by(argument: &'a Path) -> Option<Self> {
        if argument.is_dir() || argument.as_os_str().as_encoded_bytes().ends_with(SUFFIX.as_bytes()) {
            return Some(Self(argument, None));
        }
        let (folder, range) = argument.to_str().filter(|_| !argument.exists())?.rsplit_once('@')?;
        Path::new(folder).is_dir().then(|| Self(folder.as_ref(), Some(range)))
    }

    /// A window counts, as a whole, if its middle lies in the range. So ranges that meet share none.
    pub fn read(&self, max_size: u64) -> Result<(Timeline<'static>, Sums)> {
        let Self(path, range) = *self;
        let wanted = range.map_or(Ok(i64::MIN..i64::MAX), parse_range).map_err(WrongCall)?;
        let (mut reader, mut held, mut is_any_wanted) = (WindowReader::new(), None, false);
        for file in files(path)? {
            let window = match File::open(&file).map(|opened| Window::read(opened, max_size)) {
                Ok(Ok(window)) => window,
                // The program removes the oldest as it goes.
                Err(error) if error.kind() == ErrorKind::NotFound && file != path => continue,
                Ok(Err(error)) if file != path => {
                    note(format_args!("Leaving out {}: {error:#}", file.display()));
                    continue;
                }
                Ok(Err(error)) => return Err(error),
                Err(error) => return Err(error).with_context(|| format!("cannot open {}", file.display())),
            };
            let (start, end) = window.times();
            held = Some((held.map_or(start, |(first, _)| first), end));
            if wanted.contains(&start.midpoint(end)) {
                reader.add(&window)?;
                is_any_wanted = true;
            }
        }
        let Some((first, last)) = held else {
            bail!("it is a folder, and has no windows yet; for another profile, name its file")
        };
        ensure!(is_any_wanted, "no window lies in that range; the folder has {} to {}", date(first), date(last));
        Ok(reader.finish())
    }
}

/// Oldest first.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    Ok(series::dated(path, PREFIX, SUFFIX)?.iter().map(|name| path.join(name)).collect())
}

/// In nanoseconds since 1970. A time alone is the start of a range that has no end.
fn parse_range(text: &str) -> Result<Range<i64>, String> {
    let (from, to) = text.split_once("..").unwrap_or((text, ""));
    let now = SystemTime::now();
    let parse = |text: &str, if_empty: i64| {
        let ago = parse_duration(text).ok().map(|ago| now.checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH));
        let dated =
            || [text.to_owned(), format!("{text}:00")].iter().find_map(|it| humantime::parse_rfc3339_weak(it).ok());
        match ago.or_else(dated) {
            Some(time) => {
                Ok(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos().min(i64::MAX as u128)
                    as i64)
            }
            None if text.is_empty() => Ok(if_empty),
            None => Err(format!(
                "{text:?} is neither how long ago, such as 10min, nor a time in UTC, such as 2027-01-31T14:05"
            )),
        }
    };
    let range = parse(from, i64::MIN)?..parse(to, i64::MAX)?;
    if range.is_empty() { Err(format!("{from} is not before {to}; write the earlier time first")) } else { Ok(range) }
}

/// Formats nanoseconds since 1970.
pub fn date(unix_ns: i64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns.max(0) as u64)).to_string()
}
