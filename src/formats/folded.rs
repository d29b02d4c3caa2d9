//! Folded stacks: `root;callee;leaf MICROSECONDS`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::text::escape;
use crate::profile::timeline::{NO_STACK, Time, Timeline, Weights};

/// `with_threads` starts each stack with its thread's name.
pub(crate) fn write(timeline: &Timeline, time: Time, with_threads: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut roots: BTreeMap<Option<&str>, Weights> = BTreeMap::new();
    for track in &timeline.tracks {
        let weights = roots.entry(with_threads.then_some(&track.name)).or_default();
        track.samples.of(time).for_each(|sample| weights.add(sample));
    }
    // Stacks that differ only in their addresses become one line.
    let mut lines: BTreeMap<String, f64> = BTreeMap::new();
    for (root, weights) in roots {
        for (stack, ms) in weights.milliseconds() {
            let names = match stack {
                Some(stack) => timeline.stacks.walk(stack).map(|frame| frame.function).collect(),
                None => vec![NO_STACK],
            };
            let path = Vec::from_iter(names.into_iter().chain(root).rev().map(frame_name));
            *lines.entry(path.join(";")).or_default() += ms;
        }
    }
    let lines = lines.into_iter().map(|(path, ms)| (path, (ms * 1e3).round() as u64));
    lines.filter(|(_, micros)| *micros > 0).try_for_each(|(path, micros)| writeln!(out, "{path} {micros}"))
}

/// The format has no quoting, so a name must not look like its syntax.
fn frame_name(name: &str) -> String {
    let mut name = escape(name.trim_matches(' ')).replace(';', ":");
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
