//! Crashes and panics, which head a report.

use anyhow::Result;
use serde::Serialize;

use crate::cli::document::{Document, Schemas, plain};
use crate::cli::markers;
use crate::cli::names::is_standard;
use crate::cli::terminal::{Page, duration};

const MOST_FAILURES: usize = 3;
const MOST_FRAMES: usize = 6;

#[derive(Serialize)]
pub struct Failure<'a> {
    /// `Crash` or `Panic`.
    kind: &'a str,
    at_ms: f64,
    thread: String,
    /// The signal, or the panic's message.
    reason: String,
    location: Option<String>,
    /// Leaf first.
    stack: Vec<Call<'a>>,
}

#[derive(Serialize)]
struct Call<'a> {
    function: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    is_label: bool,
    #[serde(skip)]
    is_standard: bool,
}

/// Crashes come first, then panics in order of time, as one often causes the next. Also returns how many are left out.
pub fn list<'a>(document: &'a Document) -> Result<(Vec<Failure<'a>>, usize)> {
    let mut found = Vec::new();
    for thread in &document.threads {
        for row in 0..thread.markers.length {
            let kind = document.shared.string(thread.markers.name[row]);
            if matches!(kind, "Crash" | "Panic") && markers::is_ours(document, thread, row) {
                found.push((kind, thread.markers.start_time[row].0, thread, row));
            }
        }
    }
    found.sort_by(|a, b| a.0.cmp(b.0).then(a.1.total_cmp(&b.1)));
    let schemas = Schemas::new(&document.meta.marker_schema);
    let failures = found.iter().take(MOST_FAILURES).map(|&(kind, at_ms, thread, row)| {
        let (data, _) = schemas.decode(&thread.markers.data[row], &document.shared)?;
        let stack = data.get("cause").and_then(|cause| cause["stack"].as_u64());
        let stack = stack.into_iter().flat_map(|stack| document.shared.walk(stack as u32)).map(|frame| Call {
            function: frame.function,
            file: frame.file,
            line: frame.line,
            is_label: frame.address.is_none(),
            is_standard: is_standard(document, &frame),
        });
        Ok(Failure {
            kind,
            at_ms,
            thread: thread.label(),
            reason: data.get("signal").or(data.get("message")).map(plain).unwrap_or_default(),
            location: data.get("location").map(plain),
            stack: stack.collect(),
        })
    });
    Ok((failures.collect::<Result<_>>()?, found.len().saturating_sub(MOST_FAILURES)))
}

impl Failure<'_> {
    pub fn show(&self, page: &mut Page) {
        let Failure { kind, thread, reason, .. } = self;
        page.heading(format_args!("{kind} after {} on {thread}: {reason}", duration(self.at_ms)));
        if let Some(location) = &self.location {
            page.line(format_args!("  at {location}"));
        }
        let is_full = page.is_full();
        let calls = self.stack.iter().filter(|call| is_full || !call.is_standard);
        for Call { function, file, line, is_label, .. } in calls.take(if is_full { usize::MAX } else { MOST_FRAMES }) {
            let file = file.and_then(|file| file.rsplit('/').next());
            let place = file.zip(*line).map(|(file, line)| format!(" ({file}:{line})")).unwrap_or_default();
            page.line_with_name(if *is_label { "  during " } else { "  in " }, function, &place);
        }
    }
}
