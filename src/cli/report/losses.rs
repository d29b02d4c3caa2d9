//! What a profile lacks.

use serde::Serialize;
use serde_json::Value;

use crate::cli::document::{Document, Entry, plain};
use crate::cli::terminal::Page;

/// The labels of the recorder's counts of what went wrong contain one of these.
const LOSS_WORDS: &[&str] = &["overwritten", "dropped", "lost", "missed", "damaged", "cut", "expired"];

/// A loss or a warning from `meta.extra`.
#[derive(Serialize)]
pub struct Notice<'a> {
    section: &'a str,
    label: &'a str,
    value: &'a Value,
}

pub fn notices<'a>(document: &'a Document) -> Vec<Notice<'a>> {
    let is_loss = |Entry { label, value, .. }: &Entry| {
        let label = label.to_lowercase();
        let mut words = label.split(|c: char| !c.is_alphabetic());
        words.any(|word| LOSS_WORDS.contains(&word)) && value.as_f64() != Some(0.0)
    };
    let sections = document.meta.extra.iter();
    let all = sections.flat_map(|section| section.entries.iter().map(move |entry| (section.label.as_str(), entry)));
    all.filter(|(section, entry)| section.starts_with("Warnings") || is_loss(entry))
        .map(|(section, entry)| Notice { section, label: &entry.label, value: &entry.value })
        .collect()
}

impl Notice<'_> {
    pub fn is_overwritten(&self) -> bool {
        self.label.ends_with("overwritten")
    }

    /// A warning may have several lines, such as those to add to `Cargo.toml`.
    pub fn lines(&self) -> Vec<String> {
        // `merge` adds the process to the name of each section.
        let process = self.section.split_once(" (").map(|(_, process)| format!(" ({process}")).unwrap_or_default();
        let text = format!("  {}{process}: {}", self.label, plain(self.value));
        text.replace('\n', "\n    ").lines().map(str::to_owned).collect()
    }

    pub fn show_all(notices: &[Notice], heading: &str, page: &mut Page) {
        if !notices.is_empty() {
            page.heading(heading);
            notices.iter().flat_map(Notice::lines).for_each(|line| page.line(line));
        }
    }
}
