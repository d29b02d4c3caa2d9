//! Prints what a profile lacks.

use crate::analysis::notices::Notice;
use crate::cli::terminal::Page;

/// A warning may have several lines, such as those to add to `Cargo.toml`.
pub fn notice_lines(notice: &Notice) -> Vec<String> {
    let process = notice.process.map(|process| format!(" ({process})")).unwrap_or_default();
    let value = notice.value.as_str().map_or_else(|| notice.value.to_string(), str::to_owned);
    format!("  {}{process}: {value}", notice.label).replace('\n', "\n    ").lines().map(str::to_owned).collect()
}

pub fn show_notices(notices: &[Notice], heading: &str, page: &mut Page) {
    if !notices.is_empty() {
        page.heading(heading);
        notices.iter().flat_map(notice_lines).for_each(|line| page.line(line));
    }
}
