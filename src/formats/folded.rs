//! Folded stacks, `root;callee;leaf COUNT`, and the flame graphs that `inferno` draws of them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::text::escape;
use crate::profile::timeline::Unit;

/// `inferno` adds the counts up in 64 bits.
const MOST_DRAWN: f64 = (1_u64 << 62) as f64;

/// The amount of each path, in microseconds or bytes.
pub(crate) struct Folded {
    unit: Unit,
    /// Stacks that differ only in their addresses become one line.
    lines: BTreeMap<String, f64>,
}

impl Folded {
    pub fn new(unit: Unit) -> Self {
        Self { unit, lines: BTreeMap::new() }
    }

    /// `path` begins at the root, and `amount` is in the unit.
    pub fn add(&mut self, path: impl IntoIterator<Item = impl AsRef<str>>, amount: f64) {
        let names = Vec::from_iter(path.into_iter().map(|name| frame_name(name.as_ref())));
        *self.lines.entry(names.join(";")).or_default() += amount * if self.unit == Unit::Bytes { 1.0 } else { 1e3 };
    }

    fn counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.lines.iter().map(|(path, amount)| (path.as_str(), amount.round() as u64)).filter(|(_, count)| *count > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.counts().next().is_none()
    }

    /// With a baseline, each line has that one's count before its own.
    fn text<'a>(&'a self, baseline: Option<&'a Folded>) -> impl Iterator<Item = String> {
        let mut lines = BTreeMap::from_iter(self.counts().map(|(path, count)| (path, (0, count))));
        for (path, count) in baseline.into_iter().flat_map(Folded::counts) {
            lines.entry(path).or_default().0 = count;
        }
        lines.into_iter().map(move |(path, (before, count))| match baseline {
            Some(_) => format!("{path} {before} {count}"),
            None => format!("{path} {count}"),
        })
    }

    pub fn write(&self, baseline: Option<&Folded>, out: &mut dyn Write) -> io::Result<()> {
        self.text(baseline).try_for_each(|line| writeln!(out, "{line}"))
    }

    /// With a baseline, a frame's colour says how its own amount has changed.
    pub fn draw(&self, baseline: Option<&Folded>, [title, subtitle]: [&str; 2], out: &mut dyn Write) -> io::Result<()> {
        let sum: f64 = self.lines.values().chain(baseline.into_iter().flat_map(|it| it.lines.values())).sum();
        if sum >= MOST_DRAWN {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the profile's amounts are too large to draw"));
        }
        let mut options = Options::default();
        (options.title, options.subtitle) = (as_xml_text(title), Some(as_xml_text(subtitle)));
        options.count_name = if self.unit == Unit::Bytes { "bytes" } else { "µs" }.to_owned();
        options.deterministic = true;
        // A name is told by its end, as its start is the crate's.
        options.text_truncate_direction = TextTruncateDirection::Left;
        let lines = Vec::from_iter(self.text(baseline).map(|line| as_xml_text(&line)));
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
    }
}

/// `inferno` escapes markup, but XML has no way to hold control characters or these two.
fn as_xml_text(text: &str) -> String {
    escape(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// The format has no quoting, so a name must not look like its syntax.
fn frame_name(name: &str) -> String {
    let mut name = escape(name).trim().replace(';', ":");
    // A line that starts with `#` is a comment.
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    // Two numbers at the end of a line are the before and after of a differential flame graph.
    if let Some((head, last)) = name.rsplit_once(' ')
        && last.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        name = format!("{head}_{last}");
    }
    name
}
