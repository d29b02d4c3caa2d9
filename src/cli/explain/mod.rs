//! `profiler explain`

mod parts;
mod show;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

pub use parts::describe_reason;

use super::input::Reader;
use super::report::some_of;
use super::terminal::{Show, Style, with_progress};
use crate::analysis::condition::Condition;
use crate::analysis::explain::{Explainer, NoInterval};

/// Say where the time of the slowest span, task or request of a name went
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profiler explain profile.json.gz request
  profiler explain profile.json.gz request --where route=/checkout --where status=200
  profiler explain profile.json.gz request --tail")]
pub struct Explain {
    /// The profile, or an endpoint's URL
    file: PathBuf,
    /// The name of a span, a task or another interval
    name: String,
    /// Only intervals that have this field, or hold a task or a `tracing` span that does
    #[arg(long = "where", value_name = "KEY=VALUE")]
    conditions: Vec<Condition>,
    /// Set the slowest 1% beside the median
    #[arg(long)]
    tail: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reader: Reader,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        const WORKING: &str = "Following the waits";
        let timeline = self.reader.read(&self.file)?;
        let explainer = with_progress(WORKING, || Explainer::new(&timeline))?;
        let chosen = with_progress(WORKING, || explainer.choose(&self.name, &self.conditions))?;
        let chosen = chosen.map_err(|lack| self.complaint(lack))?;
        if self.tail {
            ensure!(chosen.len() > 1, "there is only one such interval, so it has no tail; leave out --tail");
            with_progress(WORKING, || explainer.tail(&chosen))?.print(&self.style)
        } else {
            with_progress(WORKING, || explainer.explain(&chosen))?.print(&self.style)
        }
    }

    fn complaint(&self, lack: NoInterval) -> anyhow::Error {
        let (name, list) =
            (&self.name, |all: BTreeSet<String>| some_of(&Vec::from_iter(all.iter().map(String::as_str))));
        match lack {
            NoInterval::Named(names) if names.is_empty() => anyhow!("the profile has no spans or tasks"),
            NoInterval::Named(names) => anyhow!("no span or task is named {name}; there are {}", list(names)),
            NoInterval::WithKey(key, keys) if keys.is_empty() => {
                anyhow!("no span or task has the field {key}, or any other")
            }
            NoInterval::WithKey(key, keys) => anyhow!("no span or task has the field {key}; there are {}", list(keys)),
            NoInterval::Matching(values) => {
                let describe = |(it, values): (&Condition, _)| format!("{it} (seen: {})", list(values));
                let wanted = Vec::from_iter(self.conditions.iter().zip(values).map(describe));
                anyhow!("no interval named {name} has {}", wanted.join(" and "))
            }
        }
    }
}
