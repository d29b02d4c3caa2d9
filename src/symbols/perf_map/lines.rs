//! The lines of a perf map. Each has an address and a size in hexadecimal, and then a name.

use std::borrow::Cow;
use std::ops::Range;

use crate::symbols::names;

pub(super) struct Entry<'a> {
    pub code: Range<u64>,
    pub name: &'a [u8],
}

impl Entry<'_> {
    pub fn readable_name(&self) -> Cow<'_, str> {
        let name = String::from_utf8_lossy(self.name);
        names::demangle(&name).map_or(name, Cow::Owned)
    }
}

/// Leaves out the lines that make no sense.
pub(super) fn entries(lines: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    lines.split(|&byte| byte == b'\n').filter_map(entry)
}

fn entry(line: &[u8]) -> Option<Entry<'_>> {
    let (start, rest) = split_number(line.trim_ascii())?;
    let (size, name) = split_number(rest)?;
    Some(Entry { code: start..start.checked_add(size)?, name })
}

/// The number that `text` begins with, and what follows the spaces after it.
fn split_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest.trim_ascii_start()))
}
