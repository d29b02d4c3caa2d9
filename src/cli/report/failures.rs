//! Prints crashes and panics, which head a report.

use crate::analysis::failures::{Call, Failure};
use crate::cli::figures::duration;
use crate::cli::terminal::Page;

const MOST_FRAMES: usize = 6;

pub fn show(failure: &Failure, page: &mut Page) {
    let Failure { kind, thread, reason, .. } = failure;
    page.heading(format_args!("{kind} after {} on {thread}: {reason}", duration(failure.at_ms)));
    if let Some(location) = &failure.location {
        page.line(format_args!("  at {location}"));
    }
    let is_full = page.is_full();
    let calls = failure.stack.iter().filter(|call| is_full || !call.is_standard);
    for Call { function, file, line, is_label, .. } in calls.take(if is_full { usize::MAX } else { MOST_FRAMES }) {
        let file = file.and_then(|file| file.rsplit('/').next());
        let place = file.zip(*line).map(|(file, line)| format!(" ({file}:{line})")).unwrap_or_default();
        page.line_with_name(if *is_label { "  during " } else { "  in " }, function, &place);
    }
}
