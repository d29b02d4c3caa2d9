//! Crashes and panics.

use std::io;
use std::ops::RangeInclusive;

use serde::Serialize;

use crate::profile::Ns;
use crate::profile::timeline::origin::is_standard;
use crate::profile::timeline::{Marker, Role, Timeline, Track, Value, milliseconds};

#[derive(Serialize)]
pub(crate) struct Failure<'a> {
    /// `Crash` or `Panic`.
    pub kind: &'static str,
    pub at_ms: f64,
    pub thread: String,
    /// The signal, or the panic's message.
    pub reason: String,
    pub location: Option<String>,
    /// Leaf first.
    pub stack: Vec<Call<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Call<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub is_label: bool,
    #[serde(skip)]
    pub is_standard: bool,
}

/// Crashes come first, then panics in order of time, as one often causes the next. Also returns how many are left out.
pub(crate) fn list<'a>(
    timeline: &'a Timeline,
    times: RangeInclusive<Ns>,
    limit: usize,
) -> io::Result<(Vec<Failure<'a>>, usize)> {
    let (mut failures, mut count) = (Vec::new(), 0);
    for track in &timeline.tracks {
        let is_failure = |role| matches!(role, Role::Crash | Role::Panic);
        timeline.for_each_marker_of(track, is_failure, |marker| {
            if !times.contains(&marker.when.time()) {
                return;
            }
            let kind = if marker.marker_type.role == Role::Crash { "Crash" } else { "Panic" };
            count += 1;
            failures.push(describe(timeline, track, marker, kind));
            failures.sort_by(|a, b| a.kind.cmp(b.kind).then(a.at_ms.total_cmp(&b.at_ms)));
            failures.truncate(limit);
        })?;
    }
    let omitted = count - failures.len();
    Ok((failures, omitted))
}

fn describe<'a>(timeline: &'a Timeline, track: &Track, marker: &Marker, kind: &'static str) -> Failure<'a> {
    let text = |key| match marker.value(key)? {
        Value::Text(text) => Some(text.to_string()),
        _ => None,
    };
    let frames = marker.cause.into_iter().flat_map(|cause| timeline.stacks.walk(cause.stack));
    let stack = frames.map(|frame| Call {
        function: frame.function,
        file: frame.file,
        line: frame.line,
        is_label: !frame.kind.is_code(),
        is_standard: is_standard(&timeline.stacks, &frame),
    });
    Failure {
        kind,
        at_ms: milliseconds(marker.when.time()),
        thread: track.label(),
        reason: text("signal").or_else(|| text("message")).unwrap_or_default(),
        location: text("location"),
        stack: stack.collect(),
    }
}
