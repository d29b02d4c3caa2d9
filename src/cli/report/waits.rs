//! Prints the longest waits, and where threads were idle.

use super::calls::remark_on;
use crate::analysis::waits::{Parking, Wait};
use crate::cli::figures::duration;
use crate::cli::terminal::Page;

pub fn show(waits: &[Wait], page: &mut Page) {
    if !waits.is_empty() {
        page.heading("Longest waits");
        let rows = waits.iter().map(|it| {
            let cells = [
                duration(it.total_ms),
                duration(it.duration_ms),
                duration(it.start_ms),
                it.thread.clone(),
                it.function.into(),
            ];
            (cells, remark_on(it.function, it.call))
        });
        page.function_table_with_remarks(["in all", "longest", "from", "thread", "function"], rows);
    }
}

pub fn show_idle(parkings: &[Parking], page: &mut Page) {
    if !parkings.is_empty() {
        page.heading("Idle threads, parked until there is work");
        let rows = parkings.iter().map(|it| {
            let cells = [duration(it.total_ms), it.threads.to_string(), it.thread.into(), it.function.into()];
            (cells, remark_on(it.function, it.call))
        });
        page.function_table_with_remarks(["idle", "threads", "such as", "function"], rows);
    }
}
