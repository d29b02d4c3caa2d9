//! What a timeline lacks: its losses and warnings.

use serde::Serialize;
use serde_json::Value;

use crate::profile::timeline::{Meaning, Timeline};

#[derive(Serialize)]
pub(crate) struct Notice<'a> {
    pub section: String,
    pub label: &'a str,
    pub value: &'a Value,
    /// In a merged timeline, the process that it is about.
    #[serde(skip)]
    pub process: Option<&'a str>,
    /// Whether it counts what made way for newer records.
    #[serde(skip)]
    pub is_overwritten: bool,
}

pub(crate) fn notices<'a>(timeline: &'a Timeline) -> Vec<Notice<'a>> {
    let all = timeline.facts.iter().filter(|fact| fact.is_loss_or_warning()).map(|fact| Notice {
        section: fact.heading(),
        label: &fact.label,
        value: &fact.value,
        process: fact.process.as_deref(),
        is_overwritten: fact.meaning == Meaning::Overwritten,
    });
    all.collect()
}
