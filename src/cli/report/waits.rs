//! Prints the longest waits.

use crate::analysis::waits::Wait;
use crate::cli::terminal::{Page, duration};
use crate::profile::timeline::names::last_segment;

pub fn show(waits: &[Wait], page: &mut Page) {
    if !waits.is_empty() {
        page.heading("Longest waits");
        let rows = waits.iter().map(|wait| {
            let call = wait.call.map_or("-", last_segment).into();
            [duration(wait.duration_ms), duration(wait.start_ms), wait.thread.clone(), call, wait.function.into()]
        });
        page.function_table(["blocked", "from", "thread", "in", "called by"], rows);
    }
}
