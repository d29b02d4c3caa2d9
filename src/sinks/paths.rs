//! Paths with placeholders: `%p` for the process id, `%t` for the time, `%%` for a percent sign.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::files::series::NAME_LIMIT;
use crate::Error;

/// Makes a pattern absolute, so that a later change of directory does not move it.
pub(crate) fn absolute(pattern: &Path) -> Result<PathBuf, Error> {
    if pattern.is_absolute() {
        return Ok(pattern.to_owned());
    }
    let folder = std::env::current_dir().map_err(Error::io("find the current folder for", Some(pattern)))?;
    let escaped =
        folder.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
    // SAFETY: the pieces were split at ASCII, and joined with ASCII.
    Ok(PathBuf::from(unsafe { OsString::from_encoded_bytes_unchecked(escaped) }).join(pattern))
}

/// What `%t` stands for. The paths of one recording share it, so that they can be paired by name.
pub(crate) fn now() -> String {
    utc(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn expand(pattern: &Path, time: &str) -> PathBuf {
    expand_with(pattern, &std::process::id().to_string(), time)
}

fn expand_with(pattern: &Path, pid: &str, time: &str) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_encoded_bytes(), Vec::new());
    while !rest.is_empty() {
        let (text, len) = match rest {
            [b'%', b'p', ..] => (pid.as_bytes(), 2),
            [b'%', b't', ..] => (time.as_bytes(), 2),
            [b'%', b'%', ..] => (&rest[..1], 2),
            _ => (&rest[..1], 1),
        };
        path.extend_from_slice(text);
        rest = &rest[len..];
    }
    // SAFETY: only ASCII was replaced, and with UTF-8.
    unsafe { OsString::from_encoded_bytes_unchecked(path) }.into()
}

/// Adds `%p` to a pattern that lacks it, so that each process gets a path of its own.
pub(crate) fn per_process(pattern: &Path) -> PathBuf {
    let name = pattern.file_name().unwrap_or_default().as_encoded_bytes();
    if name.is_empty() || expand_with(pattern, "1", "") != expand_with(pattern, "2", "") {
        return pattern.to_owned();
    }
    let dot = name.iter().skip(1).position(|&byte| byte == b'.').map_or(name.len(), |dot| dot + 1);
    let (stem, extensions) = name.split_at(dot);
    // A name that the id would make too long loses the end of its stem.
    let room = NAME_LIMIT.saturating_sub(extensions.len() + ".4194304".len());
    let text = String::from_utf8_lossy(stem);
    let stem = if stem.len() > room { text[..text.floor_char_boundary(room)].as_bytes() } else { stem };
    // SAFETY: ASCII goes in before a dot, or at the end.
    pattern.with_file_name(unsafe { OsString::from_encoded_bytes_unchecked([stem, b".%p", extensions].concat()) })
}

#[cfg(not(portable))]
pub(crate) fn has_placeholder_in_name(pattern: &Path) -> bool {
    expand_with(pattern, "1", "1").file_name() != expand_with(pattern, "2", "2").file_name()
}

/// Whether some process at some time would make the last part of `path` from that of `pattern`.
#[cfg(not(portable))]
pub(crate) fn name_fits(pattern: &Path, path: &Path) -> bool {
    let [mut pattern, mut name] = [pattern, path].map(|path| path.file_name().unwrap_or_default().as_encoded_bytes());
    while !pattern.is_empty() {
        let (fitting, len) = match pattern {
            [b'%', b'p', ..] => (name.iter().take_while(|byte| byte.is_ascii_digit()).count(), 2),
            [b'%', b't', ..] => (if starts_with_time(name) { TIME_SHAPE.len() } else { 0 }, 2),
            [b'%', b'%', ..] => (name.starts_with(b"%").into(), 2),
            _ => (name.starts_with(&pattern[..1]).into(), 1),
        };
        if fitting == 0 {
            return false;
        }
        (pattern, name) = (&pattern[len..], &name[fitting..]);
    }
    name.is_empty()
}

/// What `%t` stands for, with each digit as 0.
const TIME_SHAPE: &[u8] = b"00000000T000000.000000Z";

pub(crate) fn starts_with_time(text: &[u8]) -> bool {
    let shape = text.iter().map(|byte| if byte.is_ascii_digit() { &b'0' } else { byte });
    shape.take(TIME_SHAPE.len()).eq(TIME_SHAPE)
}

/// Formats a time like `20261225T093753.004200Z`, which sorts by time. It has microseconds, since seconds would not
/// tell apart the programs before and after an `exec`, which share their id.
pub(crate) fn utc(since_epoch: Duration) -> String {
    let (mut days, seconds) = (since_epoch.as_secs() / 86_400, since_epoch.as_secs() % 86_400);
    let (mut year, mut month) = (1970, 1);
    loop {
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = [31, 28 + u64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        if days < length {
            break;
        }
        (days, year, month) = (days - length, year + month / 12, month % 12 + 1);
    }
    let (day, hour, minute, second) = (days + 1, seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{year}{month:02}{day:02}T{hour:02}{minute:02}{second:02}.{:06}Z", since_epoch.subsec_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_once() {
        assert_eq!(expand_with("a/%p-%t-%%p-%x%".as_ref(), "7", "T"), Path::new("a/7-T-%p-%x%"));
    }

    #[test]
    fn a_child_gets_its_pid_before_the_extensions() {
        for (parent, child) in
            [("/a.b/p.json.gz", "/a.b/p.%p.json.gz"), ("/%p/p", "/%p/p"), ("/%%p", "/%%p.%p"), ("/.p", "/.p.%p")]
        {
            assert_eq!(per_process(parent.as_ref()), Path::new(child));
        }
    }

    #[test]
    fn dates_know_leap_years() {
        assert_eq!(utc(Duration::new(951_868_799, 4_200_000)), "20000229T235959.004200Z");
        assert_eq!(utc(Duration::from_secs(1_798_761_600)), "20270101T000000.000000Z");
    }
}
